//! The records that a simulation writes.

use std::rc::Rc;

use bytes::Bytes;

use crate::Message;

/// The value of a large record. Eight of them nearly fill a fetch under the smallest budget.
pub(super) const LARGE_BYTES: usize = 1000;

/// Few enough that compaction finds older values.
const KEYS: u64 = 11;

pub(super) struct Messages {
    written: u64,
    custom: Option<Rc<dyn Fn(u64) -> Message>>,
}

impl Messages {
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
        let name = Bytes::from(number.to_string());
        let mut value = name.to_vec();
        if large {
            value.resize(LARGE_BYTES, b'.');
        }
        let mut message = Message::from(value);
        // Null and empty must stay apart everywhere, and a header's key may repeat.
        let (null, empty) = (None, Some(Bytes::new()));
        if number.is_multiple_of(7) {
            let values = [Some(name), empty.clone(), null.clone()];
            message.headers = values.map(|value| ("trace".to_owned(), value)).into();
            message.value =
                [message.value, empty.clone(), null.clone()][number as usize % 3].take();
        }
        message.key = match number % 10 {
            0 => null,
            5 => empty,
            _ => Some(vec![b'a' + (number % KEYS) as u8].into()),
        };
        message
    }
}
