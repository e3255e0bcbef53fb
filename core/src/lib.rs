//! A Kafka client as state machines over bytes.

pub mod group;
mod memory;
mod offset;
pub mod record;
mod topic;

pub use memory::{Buffer, Pool};
pub use offset::{LeaderEpoch, Offset, Position};
pub use topic::{Topic, TopicId, TopicPartition};
