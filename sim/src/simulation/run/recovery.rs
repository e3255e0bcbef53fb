//! The end of a scenario: the faults stop, and everything must catch up.

use std::time::Duration;

use klamm_core::TopicPartition;
use tracing::debug;

use super::Run;
use crate::simulation::app::{App, Stage};
use crate::simulation::setup::{DELIVERY_TIMEOUT, GROUP};
use crate::violation::{Checked, ensure};
use crate::{Call, Cluster, ControlError, Finish, Invariant, Outcome, timeline};

/// How long the group may take to catch up once the faults have ended.
const PATIENCE: Duration = Duration::from_secs(60);
const GLANCE: Duration = Duration::from_millis(100);

/// Ends the faults in two rounds, after each of which every reachable partition must catch up.
pub(super) fn recover(run: &mut Run<'_>) -> Checked {
    timeline::focus(run.stage.world.now(), "step");
    debug!("The steps are over. Pauses, silent sockets and missing leaders or brokers remain.");
    mend_cluster(&mut run.stage).map_err(|it| Invariant::Errors.broken(it))?;
    for app in run.apps.iter_mut().flatten() {
        app.behave_well();
        run.stage.world.set_latency(&app.consumer, Duration::ZERO);
    }
    run.stage.oracle.follow_logs(run.stage.world.cluster());
    recover_writer(run)?;
    catch_up(run)?;

    let partitions = run.cluster().partitions();
    let paused = partitions.iter().any(|it| run.stage.oracle.is_paused(it));
    let elected = elect_leaders(run.cluster()).map_err(|it| Invariant::Errors.broken(it))?;
    if run.stage.isolated.is_some() || paused || elected {
        debug!("Every partition is resumed and led, and every running broker can be reached.");
        run.stage.isolate(None);
        for app in run.apps.iter_mut().flatten() {
            app.order(Call::ResumeAll);
        }
        catch_up(run)?;
    }

    let deadline = run.stage.world.now() + PATIENCE;
    run.apps
        .iter_mut()
        .flatten()
        .for_each(|app| app.order(Call::Close));
    while run.apps.iter().any(Option::is_some) {
        ensure!(
            run.stage.world.now() < deadline,
            Deadlines,
            "a consumer never closed"
        );
        run.pass(GLANCE / 10, |_| false)?;
    }
    Ok(())
}

fn mend_cluster(stage: &mut Stage) -> Result<(), ControlError> {
    let (setup, isolated) = (stage.setup, stage.isolated);
    let cluster = stage.world.cluster();
    cluster.clear_injections();
    if cluster.coordinator().is_none() {
        cluster.start_broker(1)?;
    }
    (1..=setup.brokers.into()).try_for_each(|broker| cluster.thaw_metadata(broker))?;
    for partition in cluster.partitions() {
        cluster.set_offset_pending(GROUP, &partition, false);
        for producer in cluster
            .log(&partition)
            .map_or_else(Vec::new, |log| log.open_producers())
        {
            let outcome = if producer == 0 {
                Outcome::Abort
            } else {
                Outcome::Commit
            };
            cluster.end_transaction(&partition, producer, outcome)?;
        }
    }
    // No client gets round a coordinator or a recommended follower that it cannot reach.
    if setup.racks || cluster.coordinator() == isolated {
        stage.isolate(None);
    }
    Ok(())
}

/// Says whether any partition lacked a leader.
fn elect_leaders(cluster: &mut Cluster) -> Result<bool, ControlError> {
    let mut elected = false;
    for partition in cluster.partitions() {
        if let (None, Some(running)) =
            (cluster.partition(&partition)?.leader, cluster.coordinator())
        {
            cluster.move_leader(partition, running)?;
            elected = true;
        }
    }
    Ok(elected)
}

/// Whatever it has been through, the producer must get a record to each reachable partition.
fn recover_writer(run: &mut Run<'_>) -> Checked {
    let Some(writer) = &mut run.producing.writer else {
        return Ok(());
    };
    writer.planned.clear();
    run.stage
        .world
        .set_latency(&writer.producer, Duration::ZERO);
    let deadline = run.stage.world.now() + PATIENCE;
    let partitions = run.cluster().partitions().into_iter();
    let mut owed: Vec<_> = partitions
        .filter(|it| is_reachable(&mut run.stage, it))
        .map(|it| (it, None))
        .collect();
    while let Some(writer) = &mut run.producing.writer {
        let (now, sends) = (run.stage.world.now(), &mut run.stage.sends);
        ensure!(
            now < deadline,
            Progress,
            "the producer has yet to write to {owed:?}"
        );
        owed.retain(|(_, sent)| sent.and_then(|it| sends.has_arrived(it)) != Some(true));
        if writer.is_awake(now) {
            for (partition, sent) in &mut owed {
                if sent.is_none_or(|it| sends.has_arrived(it).is_some()) {
                    *sent = Some(writer.send(sends, (partition.clone(), true), 0));
                }
            }
            if owed.is_empty() {
                writer.close(now, DELIVERY_TIMEOUT);
            }
        }
        run.pass(GLANCE, |_| false)?;
    }
    Ok(())
}

/// Writes one more record to each partition, and waits until it is finished and committed.
fn catch_up(run: &mut Run<'_>) -> Checked {
    let deadline = run.stage.world.now() + PATIENCE;
    let mut behind: Vec<_> = run
        .cluster()
        .partitions()
        .into_iter()
        .map(|it| (it, 0))
        .collect();
    loop {
        // A record that a seek to the end has skipped proves nothing, so another is written.
        for (partition, end) in &mut behind {
            if run.stage.oracle.is_waived(partition, *end - 1) {
                let message = run.messages.next(false);
                let written = run.cluster().append(&*partition, [message]);
                *end = written.map_err(|it| Invariant::Errors.broken(it))?.end;
            }
        }
        run.stage.oracle.follow_logs(run.stage.world.cluster());
        let now = run.stage.world.now();
        if run.apps.iter().all(Option::is_none) {
            run.start(0)?;
        }
        for app in run
            .apps
            .iter_mut()
            .flatten()
            .filter(|app| now >= app.busy_until)
        {
            while app.finish_held(&mut run.stage, usize::MAX, Finish::Ack) {}
            if run.stage.setup.manual_commits && app.calls.is_empty() && !app.closing {
                app.calls.commit(now, app.consumer.commit_acknowledged());
            }
        }
        run.pass(GLANCE, |_| false)?;
        behind.retain(|(partition, end)| {
            is_behind(&mut run.stage, partition, *end, deadline - PATIENCE)
        });
        let Some((partition, end)) = behind.first() else {
            return Ok(());
        };
        ensure!(
            now < deadline,
            Progress,
            "{partition} ends at {end}, is committed at {:?} and is unfinished from {:?}; {}",
            run.cluster().committed(GROUP, partition),
            run.stage.oracle.first_unfinished(partition),
            account_for(&run.apps, partition),
        );
    }
}

fn is_reachable(stage: &mut Stage, partition: &TopicPartition) -> bool {
    let leader = stage
        .world
        .cluster()
        .partition(partition)
        .ok()
        .and_then(|it| it.leader);
    leader.is_some() && leader != stage.isolated
}

fn is_behind(stage: &mut Stage, partition: &TopicPartition, end: i64, began: Duration) -> bool {
    let is_manual = stage.setup.manual_assignment;
    let cluster = stage.world.cluster();
    // Without a generation, a predecessor's late commit may replace the one that counts.
    let mut since = (cluster.commits(GROUP).iter().rev()).take_while(|it| it.at >= began);
    let is_committed = cluster.committed(GROUP, partition) >= Some(end)
        || is_manual && since.any(|it| it.partition == *partition && it.offset >= end);
    is_reachable(stage, partition)
        && !stage.oracle.is_paused(partition)
        && (!is_committed || stage.oracle.first_unfinished(partition).is_some())
}

/// What the consumers say of a partition that is stuck.
fn account_for(apps: &[Option<App>], partition: &TopicPartition) -> String {
    let accounts = apps.iter().flatten().map(|app| {
        let status = app.consumer.status();
        match status.partitions.get(partition) {
            Some(it) => format!(
                "{} waits for {:?} at {:?}",
                app.name, it.waiting, it.position
            ),
            None => format!(
                "{} is {:?} without it",
                app.name,
                status.group.map(|it| it.state)
            ),
        }
    });
    accounts.collect::<Vec<_>>().join(", ")
}
