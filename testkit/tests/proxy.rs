//! The proxy, in front of a server that answers each request with its own body.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use klamm_testkit::proxy::{Action, Proxy, api};
use klamm_testkit::wait_until;

fn echo_proxy() -> Proxy {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = Proxy::start(listener.local_addr().unwrap());
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            thread::spawn(move || {
                while let Ok(request) = receive(&stream) {
                    send(&stream, &[&request[4..8], &request[10..]].concat());
                }
            });
        }
    });
    proxy
}

fn send(mut stream: &TcpStream, frame: &[u8]) {
    let length = (frame.len() as u32).to_be_bytes();
    // A test that cuts the connection notices when it reads.
    let _ = stream.write_all(&[&length, frame].concat());
}

fn receive(mut stream: &TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let mut frame = vec![0; u32::from_be_bytes(length) as usize];
    stream.read_exact(&mut frame)?;
    Ok(frame)
}

fn connect(proxy: &Proxy) -> TcpStream {
    TcpStream::connect(proxy.address()).unwrap()
}

fn call(stream: &TcpStream, api: i16, body: &str) -> io::Result<String> {
    let version_correlation_and_null_client = [0, 0, 0, 0, 0, 7, 0xff, 0xff];
    let header = [&api.to_be_bytes()[..], &version_correlation_and_null_client].concat();
    send(stream, &[&header, body.as_bytes()].concat());
    Ok(String::from_utf8(receive(stream)?.split_off(4)).unwrap())
}

fn is_closed(stream: &TcpStream) -> bool {
    call(stream, api::FETCH, "ping").is_err()
}

fn is_silent(stream: &TcpStream) -> bool {
    let timeout = Duration::from_millis(200);
    stream.set_read_timeout(Some(timeout)).unwrap();
    call(stream, api::FETCH, "ping").is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

#[test]
fn a_hook_rewrites_only_the_responses_of_its_api() {
    let proxy = echo_proxy();
    proxy.on_response(api::FETCH, |frame| {
        frame.replace(b"good", b"spoilt");
        Action::Forward
    });
    let client = connect(&proxy);

    assert_eq!(call(&client, api::FETCH, "a good").unwrap(), "a spoilt");
    assert_eq!(call(&client, api::METADATA, "a good").unwrap(), "a good");
    assert_eq!(proxy.requests(api::FETCH), 1);
}

#[test]
fn a_delay_holds_each_request() {
    let proxy = echo_proxy();
    let delay = Duration::from_millis(50);
    proxy.delay_requests(delay);
    let client = connect(&proxy);
    let start = Instant::now();

    for body in ["one", "two"] {
        assert_eq!(call(&client, api::FETCH, body).unwrap(), body);
    }

    assert!(start.elapsed() >= 2 * delay);
}

#[test]
fn a_held_request_goes_on_when_released() {
    let proxy = echo_proxy();
    proxy.on_request(api::FETCH, |_| Action::Hold);
    let client = connect(&proxy);

    let caller = thread::spawn(move || call(&client, api::FETCH, "late"));
    wait_until("the request is held", || proxy.held() == 1);
    assert!(!caller.is_finished());
    proxy.release();

    assert_eq!(caller.join().unwrap().unwrap(), "late");
}

#[test]
fn a_cut_closes_old_connections_and_new_ones_only_if_asked() {
    let proxy = echo_proxy();
    let old = connect(&proxy);
    assert!(!is_closed(&old));

    proxy.cut();
    assert!(is_closed(&old));
    assert!(!is_closed(&connect(&proxy)));

    proxy.cut_all();
    assert!(is_closed(&connect(&proxy)));
    proxy.heal();
    assert!(!is_closed(&connect(&proxy)));
    wait_until("all are closed", || proxy.open_connections() == 0);
}

#[test]
fn a_silenced_connection_stays_open_and_carries_nothing() {
    let proxy = echo_proxy();
    let old = connect(&proxy);
    assert!(!is_closed(&old));

    proxy.silence_all();
    assert!(is_silent(&old));
    assert!(is_silent(&connect(&proxy)));

    proxy.heal();
    assert!(is_silent(&old));
    assert!(!is_closed(&connect(&proxy)));
}
