//! The records that a simulation writes.

use std::rc::Rc;

use bytes::Bytes;

use crate::Message;

/// The value of a large record. Eight of them nearly fill a fetch under the smallest budget.
pub(super) const LARGE_BYTES: usize = 1000;

/// Few enough that compaction finds older values.
const KEYS: u64 = 11;

pub(super) struct Producer {
    written: u64,
    custom: Option<Rc<dyn Fn(u64) -> Message>>,
}

impl Producer {
    pub(super) fn new(custom: Option<Rc<dyn Fn(u64) -> Message>>) -> Self {
        Self { written: 0, custom }
    }

    /// A record unlike any other, so that it cannot be mistaken for one that it replaced.
    pub(super) fn next(&mut self, large: bool) -> Message {
        let number = self.written;
        self.written += 1;
        if let Some(custom) = &self.custom {
            return custom(number);
        }
        let mut value = number.to_string().into_bytes();
        if large {
            value.resize(LARGE_BYTES, b'.');
        }
        let header = number
            .is_multiple_of(7)
            .then(|| ("trace".to_owned(), Some(Bytes::new())));
        Message {
            key: (!number.is_multiple_of(5)).then(|| vec![b'a' + (number % KEYS) as u8].into()),
            headers: Vec::from_iter(header),
            ..value.into()
        }
    }
}
