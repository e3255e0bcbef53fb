//! What each broker keeps for itself.

use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::protocol::StrBytes;

use super::session::Sessions;

pub(super) struct Broker {
    pub(super) id: i32,
    pub(super) host: StrBytes,
    pub(super) port: u16,
    pub(super) rack: StrBytes,
    pub(super) up: bool,
    pub(super) sessions: Sessions,
    /// The topics as this broker last heard of them, while it hears nothing new.
    pub(super) stale_topics: Option<Vec<MetadataResponseTopic>>,
}

pub(super) struct Brokers(Vec<Broker>);

impl Brokers {
    pub(super) fn new(count: u8) -> Self {
        let brokers = (1..=i32::from(count)).map(|id| Broker {
            id,
            // No resolver knows this domain, so a real client cannot dial anything by mistake.
            host: format!("broker-{id}.invalid").into(),
            port: 9092,
            rack: format!("rack-{id}").into(),
            up: true,
            sessions: Sessions::default(),
            stale_topics: None,
        });
        Self(brokers.collect())
    }

    pub(super) fn get(&self, id: i32) -> Option<&Broker> {
        self.0.iter().find(|broker| broker.id == id)
    }

    pub(super) fn get_mut(&mut self, id: i32) -> Option<&mut Broker> {
        self.0.iter_mut().find(|broker| broker.id == id)
    }

    /// The broker behind a connection.
    pub(super) fn serving(&mut self, id: i32) -> &mut Broker {
        self.get_mut(id).expect("connections lead to brokers")
    }

    pub(super) fn is_up(&self, id: i32) -> bool {
        self.get(id).is_some_and(|broker| broker.up)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Broker> {
        self.0.iter()
    }

    pub(super) fn running(&self) -> impl Iterator<Item = &Broker> {
        self.all().filter(|broker| broker.up)
    }
}
