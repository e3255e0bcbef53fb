//! Large buffers: reusing them, and counting those that are alive.

use std::collections::VecDeque;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;

/// The allocator already recycles anything smaller without touching the kernel.
const SMALLEST_POOLED: usize = 32 << 10;

/// Recycles large buffers, because faulting in fresh pages costs as much as filling them.
///
/// Clones share one pool.
#[derive(Clone)]
pub struct Pool(Arc<Shelf>);

struct Shelf {
    /// Least recently used first.
    idle: Mutex<VecDeque<Vec<u8>>>,
    lent: Meter,
    limit: usize,
}

impl Pool {
    /// A pool that keeps idle buffers while they and the lent ones fit in `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self(Arc::new(Shelf {
            idle: Mutex::default(),
            lent: Meter::default(),
            limit,
        }))
    }

    /// Lends a buffer of `len` bytes. It may hold bytes from an earlier use.
    pub fn take(&self, len: usize) -> Buffer {
        let size = Self::footprint(len);
        let charge = self.0.lent.charge(size);
        let bytes = self.reuse(size).unwrap_or_else(|| vec![0; size]);
        Buffer {
            bytes,
            len,
            pool: self.clone(),
            _charge: charge,
        }
    }

    /// The memory held by buffers that have been taken and not yet dropped.
    pub fn lent(&self) -> usize {
        self.0.lent.get()
    }

    /// Frees every idle buffer.
    pub(crate) fn trim(&self) {
        self.idle().clear();
    }

    /// The memory behind a buffer of `len` bytes.
    ///
    /// Sizes are rounded up, by an eighth at most, so that similar frames share buffers.
    pub(crate) fn footprint(len: usize) -> usize {
        if len < SMALLEST_POOLED {
            return len;
        }
        len.next_multiple_of(1 << (len.ilog2() - 3))
    }

    fn reuse(&self, size: usize) -> Option<Vec<u8>> {
        if size < SMALLEST_POOLED {
            return None;
        }
        let mut idle = self.idle();
        // The most recently used one is the likeliest to be in a cache.
        if let Some(index) = idle.iter().rposition(|bytes| bytes.len() == size) {
            return idle.remove(index);
        }
        let mut total = self.lent() + idle.iter().map(Vec::len).sum::<usize>();
        while total > self.0.limit
            && let Some(oldest) = idle.pop_front()
        {
            total -= oldest.len();
        }
        None
    }

    fn idle(&self) -> MutexGuard<'_, VecDeque<Vec<u8>>> {
        self.0.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("lent", &self.lent()).finish()
    }
}

/// Bytes lent by a [`Pool`], which gets them back on drop.
pub struct Buffer {
    bytes: Vec<u8>,
    len: usize,
    pool: Pool,
    _charge: Charge,
}

impl Buffer {
    /// Shares the bytes. The pool gets them back when the last slice is dropped.
    pub fn freeze(self) -> Bytes {
        Bytes::from_owner(self)
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[..self.len]
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.bytes.len() >= SMALLEST_POOLED && self.pool.lent() <= self.pool.0.limit {
            self.pool.idle().push_back(std::mem::take(&mut self.bytes));
        }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer").field("len", &self.len).finish()
    }
}

/// Counts the bytes of buffers for as long as anything refers to them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Meter(Arc<AtomicUsize>);

impl Meter {
    pub(crate) fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    /// Counts the whole of `frame` until its last slice is dropped, since any slice pins it.
    pub(crate) fn track(&self, frame: Bytes) -> Bytes {
        let charge = self.charge(Pool::footprint(frame.len()));
        Bytes::from_owner(Tracked {
            frame,
            _charge: charge,
        })
    }

    pub(crate) fn charge(&self, bytes: usize) -> Charge {
        self.0.fetch_add(bytes, Ordering::Relaxed);
        Charge {
            meter: self.clone(),
            bytes,
        }
    }
}

/// Bytes that count on a [`Meter`] until this is dropped.
#[derive(Debug)]
pub(crate) struct Charge {
    meter: Meter,
    bytes: usize,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.meter.0.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

struct Tracked {
    frame: Bytes,
    _charge: Charge,
}

impl AsRef<[u8]> for Tracked {
    fn as_ref(&self) -> &[u8] {
        &self.frame
    }
}
