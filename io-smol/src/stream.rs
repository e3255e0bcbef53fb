//! Polling as a stream.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use klamm_core::Poller;
use smol::stream::Stream;

use crate::{Consumer, Error, Records, Result};

/// A consumer's deliveries and errors. It ends after an error that [is fatal](Error::is_fatal), and
/// goes on after any other.
///
/// It holds no records, so it may be dropped at any point. To seek or commit while it lives, clone
/// the consumer's handle first:
///
/// ```no_run
/// use klamm_smol::{Consumer, ConsumerHandle, Result};
/// use smol::stream::StreamExt;
///
/// async fn count(consumer: &mut Consumer) -> Result<()> {
///     let handle = ConsumerHandle::clone(consumer);
///     let mut stream = consumer.stream();
///     while let Some(records) = stream.try_next().await? {
///         println!("{} records", records.len());
///         records.ack();
///         handle.commit_acknowledged().detach();
///     }
///     Ok(())
/// }
/// ```
#[derive(Debug)]
#[must_use = "a stream does nothing until it is polled"]
pub struct RecordStream<'a> {
    /// `None` once the stream has ended.
    consumer: Option<&'a mut Consumer>,
}

impl<'a> RecordStream<'a> {
    pub(crate) fn new(consumer: &'a mut Consumer) -> Self {
        let consumer = Some(consumer);
        Self { consumer }
    }
}

impl Stream for RecordStream<'_> {
    type Item = Result<Records>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Some(consumer) = &mut self.consumer else {
            return Poll::Ready(None);
        };
        let item = ready!(consumer.poll_with(cx, Poller::poll_records));
        if item.as_ref().is_err_and(Error::is_fatal) {
            self.consumer = None;
        }
        Poll::Ready(Some(item))
    }
}
