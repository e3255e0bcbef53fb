//! What each step does to the cluster or to an application.

use std::time::Duration;

use tracing::debug;

use crate::simulation::app::{App, Stage};
use crate::simulation::messages::Messages;
use crate::simulation::setup::GROUP;
use crate::{Append, Cluster, ControlError, Fault, Flavour, Injection, Release, Step, timeline};

const MAX_PARTITIONS: usize = 10;

pub(super) fn change_cluster(
    stage: &mut Stage,
    messages: &mut Messages,
    step: Step,
) -> Result<(), ControlError> {
    let Stage {
        setup,
        world,
        sends,
        ..
    } = stage;
    let cluster = world.cluster();
    let partitions = cluster.partitions();
    let nth = |nth: u8| &partitions[usize::from(nth) % partitions.len()];
    let id = |broker: u8| setup.broker(broker);
    let before_end = |cluster: &Cluster, partition: u8, back: u8| {
        cluster
            .partition(nth(partition))
            .map(|it| it.end - i64::from(back))
    };
    match step {
        Step::Append {
            partition,
            batches,
            records,
            large,
            codec,
            transaction,
        } => {
            for _ in 0..batches {
                let batch = (0..records).map(|_| messages.next(large));
                cluster.append_with(
                    nth(partition),
                    Append {
                        compression: codec,
                        transaction,
                    },
                    batch,
                )?;
            }
        }
        Step::EndTransaction {
            partition,
            producer,
            outcome,
        } => cluster.end_transaction(nth(partition), producer, outcome)?,
        Step::Compact { partition } => {
            sends.cleaned(nth(partition));
            cluster.compact(nth(partition))?;
        }
        Step::Expire { partition, keep } => {
            sends.cleaned(nth(partition));
            cluster.expire(nth(partition), before_end(cluster, partition, keep)?)?
        }
        Step::Truncate { partition, lose } if setup.flavour != Flavour::EventHubs => {
            let end = cluster.truncate(nth(partition), before_end(cluster, partition, lose)?)?;
            sends.cut(nth(partition), end);
        }
        Step::Corrupt { partition, back } => {
            _ = cluster.corrupt(nth(partition), before_end(cluster, partition, back)? - 1)?
        }
        Step::Grow { partition } if partitions.len() < MAX_PARTITIONS => {
            let topic = &nth(partition).topic;
            let count = partitions.iter().filter(|it| it.topic == *topic).count();
            cluster.grow_topic(topic, count as i32 + 1)?;
        }
        Step::Recreate { partition }
            if (setup.flavour, setup.release) == (Flavour::Kafka, Release::V4_4) =>
        {
            let topic = &nth(partition).topic;
            cluster.recreate_topic(topic)?;
            (partitions.iter().filter(|it| it.topic == *topic)).for_each(|it| sends.cut(it, 0));
        }
        Step::ForgetProducers { partition } => {
            cluster.forget_producers(nth(partition))?;
            sends.forgot(nth(partition));
        }
        Step::LimitBatches { partition, bytes } => {
            let bytes = usize::from(bytes).max(200);
            cluster.limit_batches(&nth(partition).topic, bytes)?;
            sends.limit = sends.limit.into_iter().chain([bytes]).min();
        }
        Step::ToggleBroker { broker } if cluster.is_running(id(broker)) => {
            cluster.stop_broker(id(broker))?
        }
        Step::ToggleBroker { broker } => cluster.start_broker(id(broker))?,
        Step::MoveLeader { partition, broker } => {
            cluster.move_leader(nth(partition), id(broker))?
        }
        Step::Unseat { partition } => cluster.unseat_leader(nth(partition))?,
        Step::Readdress { broker, address } if setup.moving_brokers => {
            let host = format!("broker-{}.invalid", address % 5 + 1);
            if cluster.addresses().all(|(_, at)| !at.starts_with(&host)) {
                cluster.cut_connections(id(broker))?;
                cluster.advertise(id(broker), &host, 9092)?;
            }
        }
        Step::MoveCoordinator { broker } => cluster.move_coordinator(id(broker))?,
        Step::StaleMetadata {
            broker,
            stale: true,
        } => cluster.freeze_metadata(id(broker))?,
        Step::StaleMetadata {
            broker,
            stale: false,
        } => cluster.thaw_metadata(id(broker))?,
        Step::StallFollower { partition, broker } => {
            cluster.stall_follower(nth(partition), id(broker))?
        }
        Step::EvictSessions { broker } => cluster.evict_fetch_sessions(id(broker))?,
        Step::PendingOffset { partition, pending } => {
            cluster.set_offset_pending(GROUP, nth(partition), pending)
        }
        // A fetch with no epoch to fence it would give Redpanda no way to report a truncation.
        Step::Inject {
            fault: Fault::LeaderEpoch(-1),
            ..
        } if setup.flavour == Flavour::Redpanda => {}
        Step::Inject { api, fault, times } => {
            cluster.inject(Injection::new(api, fault).times(times.into()))
        }
        Step::Isolate { broker } => {
            let broker = id(broker);
            stage.isolate(Some(broker));
        }
        _ => {}
    }
    Ok(())
}

pub(super) fn change_app(stage: &mut Stage, apps: &mut [Option<App>], step: Step) {
    let mut running: Vec<_> = apps.iter_mut().filter(|slot| slot.is_some()).collect();
    let Some(nth) = step
        .consumer()
        .and_then(|nth| usize::from(nth).checked_rem(running.len()))
    else {
        return;
    };
    let slot = running.swap_remove(nth);
    let Some(mut app) = slot.take() else {
        return;
    };
    let (now, time) = (stage.world.now(), |millis: u16| {
        Duration::from_millis(millis.into())
    });
    timeline::focus(now, &app.name);
    match step {
        Step::Crash { .. } => {
            debug!("crashes");
            stage.oracle.vanish(&app.name);
            return stage.world.crash(app.consumer);
        }
        Step::Panic { .. } => {
            debug!("panics");
            // Its successor may start while it is still closing.
            stage.oracle.disturbed |= stage.setup.static_members;
            return stage.oracle.vanish(&app.name);
        }
        Step::Latency { millis, .. } => stage.world.set_latency(&app.consumer, time(millis)),
        Step::SplitReplies { .. } => stage.world.split_replies(&app.consumer),
        Step::Cut { socket, .. } => stage.world.cut(&app.consumer, socket.into()),
        Step::Silence { socket, .. } => stage.world.silence(&app.consumer, socket.into()),
        Step::Block { broker, millis, .. } => {
            let broker = stage.setup.broker(broker);
            stage.world.block(&app.consumer, broker, time(millis));
        }
        Step::Freeze { millis, .. } if now >= app.frozen_until => {
            stage.world.freeze(&app.consumer, time(millis));
            app.frozen_until = now + time(millis);
            app.busy_until = app.busy_until.max(app.frozen_until);
            app.calls.extend_deadlines(app.frozen_until);
        }
        Step::Stall { millis, .. } if now >= app.busy_until => app.busy_until = now + time(millis),
        Step::Slow { millis, .. } => app.work_time = time(millis),
        Step::Linger { millis, .. } => app.linger = time(millis),
        Step::Behave { habit, .. } => app.habit = habit,
        Step::Finish { delivery, how, .. } if now >= app.frozen_until => {
            _ = app.finish_held(stage, delivery.into(), how)
        }
        Step::Call { call, .. } => app.order(call),
        Step::FailStore { after, .. } => app.store.fail_after = Some(after),
        _ => {}
    }
    *slot = Some(app);
}
