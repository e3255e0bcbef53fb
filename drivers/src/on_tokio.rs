//! A driver on Tokio: a task for each socket, and the blocking pool for all that is slow.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::{Duration, Instant, UNIX_EPOCH};

use bytes::Bytes;
use klamm_core::{
    Address, Callback, CloseReason, ConnId, Engine, Exchange, Input, Job, Link, Output, Time,
};
use tokio::net::{TcpStream, lookup_host};
use tokio::sync::Notify;
use tokio::sync::mpsc::{self, Sender, UnboundedReceiver};
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};

/// Runs `engine` until its client has closed and the last callback has run. The application must
/// count its [`Time`] from the same `origin`.
///
/// # Panics
///
/// If a job does, since the client would otherwise wait for it for ever.
pub async fn drive(engine: Engine, origin: Instant) {
    let now = || Time::new(origin.elapsed());
    let wall_clock = || Input::wall_clock(UNIX_EPOCH.elapsed().unwrap_or_default());
    let wakeup = Arc::new(Wakeup(Notify::new()));
    let waker = Waker::from(wakeup.clone());

    let (inputs, mut inbox) = mpsc::channel(16);
    let (callbacks, queued) = mpsc::unbounded_channel();
    let calling = tokio::spawn(run_in_order(queued));
    let mut sockets = HashMap::new();
    // Dropping a set aborts its tasks, so no socket outlives the driver.
    let (mut socket_tasks, mut jobs) = (JoinSet::new(), JoinSet::new());

    engine.handle(now(), wall_clock());
    loop {
        match engine.poll(now(), &waker) {
            Output::Connect {
                conn,
                address,
                link,
            } => {
                let (frames, outgoing) = mpsc::unbounded_channel();
                let inputs = inputs.clone();
                let task = socket_tasks.spawn(async move {
                    let Err(reason) = serve(conn, address, link, outgoing, &inputs).await;
                    _ = inputs.send(Input::Closed(conn, reason)).await;
                });
                sockets.insert(conn, (frames, task));
            }
            Output::Send { conn, frame } => {
                if let Some((frames, _)) = sockets.get(&conn) {
                    // If the task has ended, its `Closed` is on the way.
                    _ = frames.send(frame);
                }
            }
            Output::Close(conn) => {
                if let Some((_, task)) = sockets.remove(&conn) {
                    task.abort();
                }
            }
            Output::Call(callback) => _ = callbacks.send(callback),
            Output::Errand(errand) => drop(spawn_blocking(|| errand.run())),
            Output::Sleep { until } => {
                while jobs.len() < Job::MOST_AT_ONCE
                    && let Some(job) = engine.take_job()
                {
                    jobs.spawn_blocking(|| job.run());
                }
                let rest = until.map_or(Duration::MAX, |until| until - now());
                tokio::select! {
                    Some(input) = inbox.recv() => engine.handle(now(), input),
                    Some(job) = jobs.join_next() => {
                        // A runtime that shuts down cancels jobs, which is no cause for alarm.
                        assert!(!job.is_err_and(|error| error.is_panic()), "a job panicked");
                    }
                    Some(_) = socket_tasks.join_next() => {}
                    () = wakeup.0.notified() => {}
                    () = sleep(rest) => engine.handle(now(), wall_clock()),
                }
            }
            Output::Done => break,
        }
    }
    drop(callbacks);
    _ = calling.await;
}

/// One socket's whole life.
async fn serve(
    conn: ConnId,
    address: Address,
    mut link: Link,
    mut outgoing: UnboundedReceiver<Bytes>,
    inputs: &Sender<Input>,
) -> Result<!, CloseReason> {
    let stream = connect(&address).await?;
    stream.set_nodelay(true)?;
    _ = inputs.send(Input::Connected(conn)).await;
    loop {
        match link.exchange(|buf| stream.try_read(buf), |buf| stream.try_write(buf))? {
            Exchange::Frame(frame) => _ = inputs.send(Input::Frame(conn, frame)).await,
            Exchange::Blocked { writing } => tokio::select! {
                ready = stream.readable() => ready?,
                ready = stream.writable(), if writing => ready?,
                Some(frame) = outgoing.recv() => link.send(frame),
            },
        }
    }
}

async fn connect(address: &Address) -> io::Result<TcpStream> {
    let candidates = lookup_host((address.host(), address.port())).await?;
    let mut outcome = Err(io::ErrorKind::AddrNotAvailable.into());
    for (candidate, patience) in Address::attempts(candidates) {
        let attempt = timeout(patience, TcpStream::connect(candidate)).await;
        outcome = attempt.unwrap_or_else(|elapsed| Err(elapsed.into()));
        if outcome.is_ok() {
            break;
        }
    }
    outcome
}

/// Callbacks may block or panic, and those that follow are still owed their results.
async fn run_in_order(mut callbacks: UnboundedReceiver<Callback>) {
    while let Some(callback) = callbacks.recv().await {
        _ = spawn_blocking(|| callback.run()).await;
    }
}

struct Wakeup(Notify);

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}
