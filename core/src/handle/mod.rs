//! The only place with a lock or a waker: what the application and the driver hold.

mod admin;
mod backlog;
mod calls;
mod consumer;
mod engine;
mod event;
mod owned;
mod pending;
mod poller;
mod producer;
mod records;
mod shared;

pub use self::admin::{AdminClient, AdminHandle};
pub use self::consumer::{ConsumerHandle, TimedPosition, Watermarks};
pub use self::engine::{Engine, Job};
pub use self::event::{Assigned, Event, Revoking};
pub use self::owned::OwnedRecord;
pub use self::pending::Pending;
pub use self::poller::Poller;
pub use self::producer::{ProducerHandle, Sender, Sending};
pub use self::records::{Records, RecordsIter};
