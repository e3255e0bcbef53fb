//! Large buffers: reusing them, and counting those that are alive.

use std::collections::VecDeque;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use memmap2::MmapMut;

/// The allocator already recycles anything smaller without touching the kernel.
const SMALLEST_POOLED: usize = 32 << 10;

/// Steady reading goes round a few buffers. More than this are left over from some burst.
const MOST_IDLE: usize = 8;

/// Recycles large buffers, because faulting in fresh pages costs as much as filling them.
///
/// Clones share one pool.
#[derive(Clone)]
pub struct Pool(Arc<Shelf>);

struct Shelf {
    /// Least recently used first.
    idle: Mutex<VecDeque<MmapMut>>,
    lent: Meter,
    frozen: Meter,
    limit: usize,
}

impl Pool {
    /// A pool that keeps idle buffers while they and the lent ones fit in `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self(Arc::new(Shelf {
            idle: Mutex::default(),
            lent: Meter::default(),
            frozen: Meter::default(),
            limit,
        }))
    }

    /// Lends a buffer of `len` bytes. It may hold bytes from an earlier use.
    pub fn take(&self, len: usize) -> Buffer {
        let pages = (len >= SMALLEST_POOLED).then(|| self.reuse(len).or_else(|| map(len)));
        let memory = match pages.flatten() {
            Some(pages) => Memory::Pages(pages),
            None => Memory::Heap(vec![0; len]),
        };
        Buffer {
            _lent: self.0.lent.charge(memory.len()),
            _frozen: None,
            memory,
            len,
            pool: self.clone(),
        }
    }

    /// The memory held by buffers that have been taken and not yet dropped.
    pub fn lent(&self) -> usize {
        self.0.lent.get()
    }

    /// The part of [`Self::lent`] that has been filled and shared.
    pub(crate) fn frozen(&self) -> usize {
        self.0.frozen.get()
    }

    /// Frees every idle buffer.
    pub(crate) fn trim(&self) {
        self.idle().clear();
    }

    fn reuse(&self, len: usize) -> Option<MmapMut> {
        let mut idle = self.idle();
        // The most recently used one is the likeliest to be in a cache.
        let fits = |pages: &MmapMut| (len..=len + len / 2).contains(&pages.len());
        if let Some(index) = idle.iter().rposition(fits) {
            return idle.remove(index);
        }
        let mut total = len + self.lent() + idle.iter().map(|pages| pages.len()).sum::<usize>();
        while total > self.0.limit
            && let Some(oldest) = idle.pop_front()
        {
            total -= oldest.len();
        }
        None
    }

    fn give_back(&self, pages: MmapMut) {
        if self.lent() <= self.0.limit {
            let mut idle = self.idle();
            if idle.len() == MOST_IDLE {
                idle.pop_front();
            }
            idle.push_back(pages);
        }
    }

    fn idle(&self) -> MutexGuard<'_, VecDeque<MmapMut>> {
        self.0.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Pages straight from the system, which gets them back when they are dropped. An allocator keeps
/// freed blocks for each thread that read some, which was measured to double the resident size.
fn map(len: usize) -> Option<MmapMut> {
    // Rounded up, by an eighth at most, so that similar frames share buffers.
    let pages = MmapMut::map_anon(len.next_multiple_of(1 << (len.ilog2() - 3))).ok()?;
    #[cfg(target_os = "linux")]
    pages.advise(memmap2::Advice::HugePage).ok();
    Some(pages)
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("lent", &self.lent()).finish()
    }
}

enum Memory {
    Heap(Vec<u8>),
    Pages(MmapMut),
}

impl Memory {
    fn len(&self) -> usize {
        match self {
            Self::Heap(bytes) => bytes.len(),
            Self::Pages(pages) => pages.len(),
        }
    }
}

/// Bytes lent by a [`Pool`], which gets them back on drop.
pub struct Buffer {
    memory: Memory,
    len: usize,
    pool: Pool,
    _lent: Charge,
    _frozen: Option<Charge>,
}

impl Buffer {
    /// Shares the bytes. The pool gets them back when the last slice is dropped.
    pub fn freeze(mut self) -> Bytes {
        self._frozen = Some(self.pool.0.frozen.charge(self.memory.len()));
        Bytes::from_owner(self)
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.memory {
            Memory::Heap(bytes) => bytes,
            Memory::Pages(pages) => &pages[..self.len],
        }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        match &mut self.memory {
            Memory::Heap(bytes) => bytes,
            Memory::Pages(pages) => &mut pages[..self.len],
        }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Memory::Pages(pages) = std::mem::replace(&mut self.memory, Memory::Heap(Vec::new()))
        {
            self.pool.give_back(pages);
        }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer").field("len", &self.len).finish()
    }
}

/// Counts bytes for as long as their [`Charge`]s live.
#[derive(Clone, Debug, Default)]
pub(crate) struct Meter(Arc<AtomicUsize>);

impl Meter {
    pub(crate) fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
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
