use std::sync::Arc;
use std::task::{Poll, Waker};

use arbitrary::{Result, Unstructured};
use klamm_core::{Api, Error, Event, NewTopic, Pending, Position, ProducerRecord, Seek};
use klamm_sim::{ClusterConfig, Release};

use crate::edit::Edit;
use crate::rig::{Rig, TOPIC};

/// The corpus chooses by position, from this list and from the others, so add only at the end.
const APIS: [Api; 21] = [
    Api::Fetch,
    Api::Metadata,
    Api::ListOffsets,
    Api::OffsetFetch,
    Api::OffsetCommit,
    Api::JoinGroup,
    Api::SyncGroup,
    Api::Heartbeat,
    Api::ConsumerGroupHeartbeat,
    Api::LeaveGroup,
    Api::FindCoordinator,
    Api::ApiVersions,
    Api::OffsetForLeaderEpoch,
    Api::Produce,
    Api::InitProducerId,
    Api::CreateTopics,
    Api::DeleteTopics,
    Api::CreatePartitions,
    Api::ListGroups,
    Api::DescribeGroups,
    Api::ConsumerGroupDescribe,
];

/// A key, and the values to choose from.
type Setting = (&'static str, &'static [&'static str]);
type Pairs = Vec<(&'static str, &'static str)>;

/// CRCs are mostly off, so that damage to a batch gets further.
const CONSUMER_SETTINGS: [Setting; 8] = [
    ("group.id", &["g", "g", "g", ""]),
    ("group.protocol", &["classic", "consumer"]),
    (
        "partition.assignment.strategy",
        &["range", "cooperative-sticky", "sticky"],
    ),
    (
        "auto.offset.reset",
        &["earliest", "latest", "none", "by_duration:PT1S"],
    ),
    ("check.crcs", &["false", "false", "false", "true"]),
    ("client.rack", &["", "rack-2"]),
    ("max.poll.records", &["500", "1"]),
    ("heartbeat.interval.ms", &["100"]),
];

const PRODUCER_SETTINGS: [Setting; 6] = [
    ("acks", &["all", "all", "1", "0"]),
    ("compression.type", &["none", "snappy"]),
    ("batch.size", &["", "300"]),
    ("buffer.memory", &["33554432", "4096"]),
    ("retries", &["1000", "1"]),
    ("delivery.timeout.ms", &["120000", "300"]),
];

/// Enough to join, read and commit.
const STEPS: usize = 40;

/// Whatever brokers answer, an engine neither panics nor spins, ends each call, and closes in time.
///
/// The responses are a simulated cluster's, damaged after their correlation ids. A consumer is
/// there from the start, and a producer and an admin client from their first calls.
pub fn responses(data: &[u8]) -> Result<()> {
    let mut input = Unstructured::new(data);
    let release = *input.choose(&[Release::V4_4, Release::V3_9, Release::V3_3])?;
    let mut run = Run {
        rig: Rig::new(ClusterConfig {
            release,
            ..ClusterConfig::default()
        }),
        consumer_settings: choose(&mut input, &CONSUMER_SETTINGS)?,
        producer_settings: None,
        lies: Lies::default(),
        calls: Arc::new(()),
    };
    run.start(input.arbitrary()?);
    for _ in 0..24 {
        if !input.is_empty() {
            run.act(&mut input)?;
        }
    }
    run.go_on(STEPS);

    run.rig.close_all(|key, frame| run.lies.tell(key, frame));
    assert_eq!(Arc::strong_count(&run.calls), 1, "a call has not ended");
    Ok(())
}

fn choose(input: &mut Unstructured<'_>, settings: &[Setting]) -> Result<Pairs> {
    let pair = |&(key, values): &Setting| Ok((key, *input.choose(values)?));
    settings.iter().map(pair).collect()
}

struct Run {
    rig: Rig,
    consumer_settings: Pairs,
    producer_settings: Option<Pairs>,
    lies: Lies,
    /// Each call that has not ended holds a clone.
    calls: Arc<()>,
}

impl Run {
    fn start(&mut self, by_pattern: bool) {
        let consumer = self.rig.start(&self.consumer_settings).unwrap();
        let subscribed = match by_pattern {
            true => consumer.subscribe_pattern(".*"),
            false => consumer.subscribe([TOPIC]),
        };
        if subscribed.is_err() {
            consumer.assign([(TOPIC, 0), (TOPIC, 1)]).unwrap();
        }
    }

    fn act(&mut self, input: &mut Unstructured<'_>) -> Result<()> {
        let Rig {
            cluster, members, ..
        } = &mut self.rig;
        let consumer = members[0].consumer.clone();
        let action = input.int_in_range(0..=31_u8)?;
        let at = (TOPIC, input.int_in_range(0..=1)?);
        // Calls and controls may well fail, after what has gone before.
        match action {
            0..=9 => self.lies.0.push(Lie::read(input)?),
            10..=12 => self.go_on(input.int_in_range(1..=STEPS)?),
            13 if members.len() == 1 => self.start(false),
            13 => drop(members[1].consumer.unsubscribe()),
            14 => {
                let offset = Seek::To(Position::before(input.arbitrary::<u8>()?.into()));
                let to = [Seek::Beginning, Seek::End, Seek::Time(0), offset];
                let _ = consumer.seek(at, *input.choose(&to)?);
            }
            15 if consumer.paused().is_empty() => drop(consumer.pause([at])),
            15 => drop(consumer.resume(consumer.paused())),
            16 => {
                self.watch(consumer.watermarks([at]));
                self.watch(consumer.offsets_for_times([(at, 0)]));
                self.watch(consumer.partitions(TOPIC));
            }
            17 => {
                self.watch(consumer.committed([at]));
                self.watch(consumer.position(at));
            }
            18 => drop(cluster.append(at, ["more"])),
            19 => drop(cluster.move_leader(at, input.int_in_range(1..=3)?)),
            20 => drop(cluster.move_coordinator(input.int_in_range(1..=3)?)),
            21 => drop(cluster.truncate(at, 3)),
            22 => drop(cluster.expire(at, 4)),
            23 => drop(cluster.recreate_topic(TOPIC)),
            24 => drop(cluster.limit_batches(TOPIC, 200)),
            25 => drop(cluster.forget_producers(at)),
            26..=28 => self.produce(input, at.1)?,
            _ => self.administer(input, at)?,
        }
        Ok(())
    }

    fn produce(&mut self, input: &mut Unstructured<'_>, partition: i32) -> Result<()> {
        let settings = match &self.producer_settings {
            Some(settings) => settings,
            None => (self.producer_settings).insert(choose(input, &PRODUCER_SETTINGS)?),
        };
        let producer = self.rig.producer(settings);
        let count = input.int_in_range(1..=8_u8)?;
        let is_placed: bool = input.arbitrary()?;
        // The whole burst may wait this long, for metadata or for memory.
        let mut patience = 0..STEPS;
        for _ in 0..count {
            let mut record = ProducerRecord::to(TOPIC).value(&[b'.'; 100]);
            record.partition = is_placed.then_some(partition);
            let mut sending = producer.send(&mut record);
            loop {
                match sending.poll(self.rig.now(), Waker::noop()) {
                    Poll::Pending if patience.next().is_some() => self.go_on(1),
                    Poll::Ready(Ok(receipt)) => break self.watch(receipt),
                    Poll::Ready(Err(_)) | Poll::Pending => break,
                }
            }
        }
        if input.arbitrary()? {
            self.watch(producer.flush());
        }
        Ok(())
    }

    fn administer(&mut self, input: &mut Unstructured<'_>, at: (&str, i32)) -> Result<()> {
        let admin = self.rig.admin();
        let topic = *input.choose(&[TOPIC, "other"])?;
        match input.int_in_range(0..=5_u8)? {
            0 => self.watch(admin.create_topics([NewTopic::new(topic).partitions(2)])),
            1 => self.watch(admin.grow_topics([(topic, 3)])),
            2 => self.watch(admin.delete_topics([topic])),
            3 => {
                self.watch(admin.list_topics());
                self.watch(admin.describe_topics([topic]));
            }
            4 => {
                self.watch(admin.list_groups());
                self.watch(admin.describe_groups(["g", "other"]));
            }
            _ => {
                self.watch(admin.set_group_offsets("other", [(at, Position::before(1))]));
                self.watch(admin.group_offsets("g"));
            }
        }
        Ok(())
    }

    fn go_on(&mut self, steps: usize) {
        for _ in 0..steps {
            (0..self.rig.members.len()).for_each(|member| self.poll(member));
            self.rig.step_with(|key, frame| self.lies.tell(key, frame));
        }
        let status = self.rig.members[0].consumer.status();
        assert!(status.memory_bytes <= 256 << 20, "{status:?}");
    }

    fn poll(&mut self, member: usize) {
        match self.rig.poll(member) {
            Poll::Ready(Ok(Event::Records(records))) => {
                assert!(!records.is_empty());
                assert_eq!(records.iter().count(), records.len());
                self.watch(records.commit());
            }
            Poll::Ready(Err(error)) => {
                assert!(!error.to_string().is_empty());
                if let Error::Corrupt { partition, .. } = error {
                    let _ = self.rig.members[member].consumer.skip_corrupt(partition);
                }
            }
            Poll::Ready(Ok(_)) | Poll::Pending => {}
        }
    }

    fn watch<T: 'static>(&self, call: Pending<T>) {
        let token = self.calls.clone();
        call.then(move |_| drop(token));
    }
}

#[derive(Default)]
struct Lies(Vec<Lie>);

struct Lie {
    key: i16,
    /// How many responses pass first, and how many are then damaged.
    after: u8,
    times: u8,
    edit: Edit,
}

impl Lie {
    fn read(input: &mut Unstructured<'_>) -> Result<Self> {
        Ok(Self {
            key: input.choose(&APIS)?.key(),
            after: input.int_in_range(0..=3)?,
            times: *input.choose(&[1, 2, u8::MAX])?,
            edit: Edit::read(input)?,
        })
    }
}

impl Lies {
    fn tell(&mut self, key: i16, frame: &mut Vec<u8>) {
        for lie in self.0.iter_mut().filter(|lie| lie.key == key) {
            if lie.after > 0 {
                lie.after -= 1;
            } else if lie.times > 0 {
                lie.times -= 1;
                lie.edit.apply(frame, size_of::<i32>());
            }
        }
    }
}
