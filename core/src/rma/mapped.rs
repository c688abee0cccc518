//! Loads and stores straight into a mapped region.

use std::ptr;
use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::sync::atomic::{AtomicU32, fence};

use super::{Extent, RmaOp, Verb};
use crate::frame::{Header, kind};
use crate::link::Link;
use crate::memory::{Span, copy_once};
use crate::peer::Port;
use crate::{Atomic, RemoteKey, Rights};

/// A region that this process can load from and store to.
pub struct Mapped {
    pub(super) bytes: Span,
    /// How many watches its owner has on it.
    pub(super) watches: *const AtomicU32,
    _keeper: Box<dyn Send>,
}

// SAFETY: the pointers are into shared memory, which the keeper keeps.
unsafe impl Send for Mapped {}

impl Mapped {
    /// # Safety
    /// `bytes` must be valid for all that the region's rights allow, and `watches` for reading, until
    /// the region is detached or its peer has ended.
    pub unsafe fn new(bytes: Span, watches: *const AtomicU32, keeper: Box<dyn Send>) -> Self {
        Self { bytes, watches, _keeper: keeper }
    }
}

/// The mapped region that was used last, while nothing stands in the way of using it again.
///
/// Invariant: the pointers are those of the key's attachment, unless every limit is zero.
#[derive(Clone, Copy)]
pub(super) struct Hot {
    key: RemoteKey,
    base: *mut u8,
    /// For each right, one more than the region's length, or zero. One test then checks both.
    read_limit: u64,
    write_limit: u64,
    atomic_limit: u64,
    watches: *const AtomicU32,
}

// SAFETY: as for `Mapped`.
unsafe impl Send for Hot {}

impl Default for Hot {
    fn default() -> Self {
        let (key, base, watches) = (RemoteKey(0), ptr::null_mut(), ptr::null());
        Self { key, base, read_limit: 0, write_limit: 0, atomic_limit: 0, watches }
    }
}

impl Hot {
    pub fn new(key: RemoteKey, extent: Extent, mapped: &Mapped) -> Self {
        let limit =
            |right| if crate::allows(extent.rights(), right) { extent.size() + 1 } else { 0 };
        let [read_limit, write_limit, atomic_limit] =
            [Rights::READ, Rights::WRITE, Rights::ATOMIC].map(limit);
        let (base, watches) = (mapped.bytes.as_ptr(), mapped.watches);
        Self { key, base, read_limit, write_limit, atomic_limit, watches }
    }

    #[inline(always)]
    fn bytes(&self, limit: u64, offset: u64, len: usize) -> Option<*mut u8> {
        let end = offset.checked_add(len as u64)?;
        (end < limit).then(|| self.base.wrapping_add(offset as usize))
    }

    #[inline(always)]
    fn word(&self, limit: u64, offset: u64, width: usize) -> Option<*mut u8> {
        self.bytes(limit, offset, width).filter(|word| word.addr() & (width - 1) == 0)
    }

    /// Does the whole operation, and gives the old value if it is an atomic. `None` if this is another
    /// region, or does not allow it.
    ///
    /// # Safety
    /// This must keep its invariant. `local` must be valid for reading for a put, and for writing
    /// for a get.
    #[inline(always)]
    pub(super) unsafe fn act<L: Link>(
        &self,
        port: &mut Port<L>,
        op: &RmaOp,
        local: Span,
    ) -> Option<u64> {
        let &RmaOp { key, offset, verb } = op;
        if key != self.key {
            return None;
        }
        // SAFETY: each place has been checked against the mapping, and the caller vouches for `local`.
        unsafe {
            match verb {
                Verb::Attach => {}
                Verb::Get => {
                    let from = self.bytes(self.read_limit, offset, local.len())?;
                    copy_once(from, local.as_ptr(), local.len());
                    // It may have seen a signal, and the next get must then see that put's bytes.
                    fence(Acquire);
                }
                Verb::Put(None) => {
                    let to = self.bytes(self.write_limit, offset, local.len())?;
                    copy_once(local.as_ptr(), to, local.len());
                }
                Verb::Put(Some(signal)) => {
                    let word = self.word(self.write_limit, signal.offset, 8)?;
                    let to = self.bytes(self.write_limit, offset, local.len())?;
                    copy_once(local.as_ptr(), to, local.len());
                    Atomic::add(signal.add).apply(word);
                    if (*self.watches).load(SeqCst) != 0 {
                        nudge(port);
                    }
                }
                Verb::Update(atomic) | Verb::Fetch(atomic) => {
                    return Some(atomic.apply(self.word(
                        self.atomic_limit,
                        offset,
                        atomic.width(),
                    )?));
                }
            }
        }
        Some(0)
    }
}

/// Any frame wakes the peer, so a full link needs no more.
#[inline(never)]
fn nudge<L: Link>(port: &mut Port<L>) {
    port.put_frame(Header::new(kind::NUDGE, 0, 0), &[]);
}
