//! The producer's part in a scenario.

use std::time::Duration;

use tracing::debug;

use crate::ProducerStep;
use crate::simulation::app::Stage;
use crate::simulation::messages::LARGE_BYTES;
use crate::simulation::writer::Writer;
use crate::violation::Checked;

pub(super) struct Producing {
    /// `None` until a send starts one, and once that has closed or crashed.
    pub(super) writer: Option<Writer>,
    starts: u32,
    /// The most that one batch takes once it is decompressed, roughly.
    pub(super) largest_batch: usize,
}

impl Producing {
    pub(super) fn new() -> Self {
        Self {
            writer: None,
            starts: 0,
            largest_batch: 9 * LARGE_BYTES,
        }
    }

    pub(super) fn change(&mut self, stage: &mut Stage, step: ProducerStep) -> Checked {
        if let ProducerStep::Send { .. } = step {
            self.start(stage)?;
        }
        let Some(writer) = &mut self.writer else {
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

    pub(super) fn work(&mut self, stage: &mut Stage) -> Checked<bool> {
        let Some(writer) = &mut self.writer else {
            return Ok(false);
        };
        let worked = writer.work(stage.world.now(), &mut stage.sends)?;
        self.writer.take_if(|writer| writer.has_closed());
        Ok(worked)
    }

    /// Call it whenever the brokers may have served a request.
    pub(super) fn follow_produced(&mut self, stage: &mut Stage) -> Checked {
        let batches = stage.world.cluster().take_produced();
        if !batches.is_empty() {
            stage.oracle.follow_logs(stage.world.cluster());
        }
        for batch in batches {
            let values = batch.records.iter().filter_map(|it| it.value.as_ref());
            self.largest_batch = values
                .map(|it| it.len() + 50)
                .sum::<usize>()
                .max(self.largest_batch);
            stage.sends.appended(batch)?;
        }
        Ok(())
    }

    fn start(&mut self, stage: &mut Stage) -> Checked {
        if let (None, Some(setup)) = (&self.writer, stage.setup.producer) {
            self.starts += 1;
            self.writer = Some(Writer::start(self.starts, setup, stage)?);
        }
        Ok(())
    }
}
