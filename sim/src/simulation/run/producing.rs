//! The producer's part in a scenario.

use std::time::Duration;

use tracing::debug;

use super::Run;
use super::recovery::{GLANCE, PATIENCE};
use crate::ProducerStep;
use crate::simulation::messages::LARGE_BYTES;
use crate::simulation::setup::DELIVERY_TIMEOUT;
use crate::simulation::writer::Writer;
use crate::violation::{Checked, ensure};

impl Run<'_> {
    pub(super) fn change_writer(&mut self, step: ProducerStep) -> Checked {
        if let ProducerStep::Send { .. } = step {
            self.start_writer()?;
        }
        let (stage, Some(writer)) = (&mut self.stage, &mut self.writer) else {
            return Ok(());
        };
        let (now, time) = (stage.world.now(), |millis: u16| {
            Duration::from_millis(millis.into())
        });
        match step {
            ProducerStep::Latency { millis } => {
                stage.world.set_latency(&writer.producer, time(millis))
            }
            ProducerStep::Cut { socket } => stage.world.cut(&writer.producer, socket.into()),
            ProducerStep::Silence { socket } => {
                stage.world.silence(&writer.producer, socket.into())
            }
            ProducerStep::Block { broker, millis } => {
                stage
                    .world
                    .block(&writer.producer, stage.setup.broker(broker), time(millis));
            }
            ProducerStep::Crash => {
                debug!("the producer crashes");
                if let Some(crashed) = self.writer.take() {
                    stage.world.crash(crashed.producer);
                }
            }
            _ if !writer.is_awake(now) => {}
            ProducerStep::Send {
                partition,
                placed,
                records,
                bytes,
            } => {
                let partitions = stage.world.cluster().partitions();
                let target = &partitions[usize::from(partition) % partitions.len()];
                for _ in 0..records {
                    writer.send(
                        &mut stage.sends,
                        (target.clone(), placed),
                        LARGE_BYTES.min(bytes.into()),
                    );
                }
            }
            ProducerStep::Flush => writer.flush(now),
            ProducerStep::Close { millis } => writer.close(now, time(millis)),
            ProducerStep::Freeze { millis } => {
                stage.world.freeze(&writer.producer, time(millis));
                writer.freeze(now + time(millis));
            }
        }
        Ok(())
    }

    pub(super) fn work_writer(&mut self) -> Checked<bool> {
        let Some(writer) = &mut self.writer else {
            return Ok(false);
        };
        let worked = writer.work(self.stage.world.now(), &mut self.stage.sends)?;
        self.writer.take_if(|writer| writer.has_closed());
        Ok(worked)
    }

    /// Call it whenever the brokers may have served a request.
    pub(super) fn follow_produced(&mut self) -> Checked {
        let batches = self.cluster().take_produced();
        if !batches.is_empty() {
            self.stage.oracle.follow_logs(self.stage.world.cluster());
        }
        for batch in batches {
            let values = batch.records.iter().filter_map(|it| it.value.as_ref());
            self.largest_batch = values
                .map(|it| it.len() + 50)
                .sum::<usize>()
                .max(self.largest_batch);
            self.stage.sends.appended(batch)?;
        }
        Ok(())
    }

    /// Whatever it has been through, the producer must get a record to each reachable partition.
    pub(super) fn recover_writer(&mut self) -> Checked {
        let Some(writer) = &mut self.writer else {
            return Ok(());
        };
        writer.planned.clear();
        self.stage
            .world
            .set_latency(&writer.producer, Duration::ZERO);
        let deadline = self.stage.world.now() + PATIENCE;
        let partitions = self.cluster().partitions().into_iter();
        let mut owed: Vec<_> = partitions
            .filter(|it| self.is_reachable(it))
            .map(|it| (it, None))
            .collect();
        while let Some(writer) = &mut self.writer {
            let (now, sends) = (self.stage.world.now(), &mut self.stage.sends);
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
            self.pass(GLANCE, |_| false)?;
        }
        Ok(())
    }

    fn start_writer(&mut self) -> Checked {
        if let (None, Some(setup)) = (&self.writer, self.stage.setup.producer) {
            self.writer_starts += 1;
            self.writer = Some(Writer::start(self.writer_starts, setup, &mut self.stage)?);
        }
        Ok(())
    }
}
