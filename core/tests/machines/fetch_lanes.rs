//! Which partitions a [`Fetcher`] puts in one request.

use std::collections::BTreeSet;

use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::{FetchRequest, FetchResponse, TopicName};
use klamm_core::fetch::{Fetcher, Route};
use klamm_core::{BrokerId, Leader, Position, Time};

use crate::fetch::ROOMY;
use crate::support::*;

/// The one partition with a backlog.
const BEHIND: i32 = 1;

struct Reader {
    fetcher: Fetcher,
    now: Time,
}

impl Reader {
    /// Partition 0 holds the tail lane with a long poll that is never answered.
    fn with_a_busy_tail() -> Self {
        let (fetcher, now) = (Fetcher::new(&config(&[]), 1), Time::ZERO);
        let mut reader = Self { fetcher, now };
        reader.start(0);
        let tail = reader.fetcher.due_lanes(now)[0];
        let request = reader.fetcher.poll_request(now, tail, &versions(), ROOMY);
        assert!(request.is_some());
        reader
    }

    fn start(&mut self, partition: i32) {
        let (broker, epoch) = (BrokerId::new(1), None);
        let (topic_id, leader) = (None, Leader { broker, epoch });
        let route = Route { topic_id, leader };
        (self.fetcher).start(&at(partition), Position::before(0), route);
    }

    /// Answers the next request with no session and no records, and returns what it named.
    fn fetch(&mut self) -> BTreeSet<i32> {
        // Past any backoff, and short of retiring a lane.
        self.now = self.now + ms(2000);
        let [lane] = self.fetcher.due_lanes(self.now)[..] else {
            panic!("one lane should be due");
        };
        let request = (self.fetcher).poll_request(self.now, lane, &versions(), ROOMY);
        let request = request.unwrap();
        let asks = &decode::<FetchRequest>(&request).topics[0].partitions;
        let named = BTreeSet::from_iter(asks.iter().map(|ask| ask.partition));

        let answers = named.iter().map(|&partition| {
            let end = if partition == BEHIND { 100 } else { 0 };
            PartitionData::default()
                .with_partition_index(partition)
                .with_high_watermark(end)
                .with_last_stable_offset(end)
        });
        let topic = FetchableTopicResponse::default()
            .with_topic(TopicName("t".into()))
            .with_partitions(answers.collect());
        let response = FetchResponse::default().with_responses(vec![topic]);
        (self.fetcher).handle_reply(self.now, lane, answer(&request, &response));
        named
    }
}

#[test]
fn caught_up_partitions_take_turns_beside_a_backlog() {
    let mut reader = Reader::with_a_busy_tail();
    let all = BTreeSet::from_iter(1..=25);
    all.iter().for_each(|&partition| reader.start(partition));
    assert_eq!(reader.fetch(), all);

    let turns = [reader.fetch(), reader.fetch(), reader.fetch()];

    for named in &turns {
        assert!(named.contains(&BEHIND) && named.len() == 1 + 8, "{named:?}");
    }
    assert_eq!(BTreeSet::from_iter(turns.into_iter().flatten()), all);
}
