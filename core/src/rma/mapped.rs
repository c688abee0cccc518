//! Loads and stores straight into a mapped region.
//!
//! Each peer's state caches the last mapped region that was used, with a limit for each right. A
//! put is then a comparison of the key, a comparison of the limit, and a store. A get checks the
//! gate's count of revocations after it has copied.

use std::ptr;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;

use super::pending::Pending;
use super::{Extent, RmaOp, Verb};
use crate::copy::copy_once;
use crate::frame::{Header, kind};
use crate::gate::{LONGEST_STORE, Pass};
use crate::link::Link;
use crate::memory::Span;
use crate::port::Port;
use crate::segments::{MOST_PER_BATCH, Segment};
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
pub(super) struct Hot {
    key: RemoteKey,
    base: *mut u8,
    /// For each right, one more than the region's length, or zero. One test then checks both.
    read_limit: u64,
    write_limit: u64,
    atomic_limit: u64,
    watches: *const AtomicU32,
    pass: Pass,
    /// The owner has taken the pages of the last store away, so that may not have landed.
    pub was_cut: bool,
}

// SAFETY: as for `Mapped`.
unsafe impl Send for Hot {}

impl Default for Hot {
    fn default() -> Self {
        let (key, base, watches) = (RemoteKey(0), ptr::null_mut(), ptr::null());
        let (pass, was_cut) = (Pass::none(), false);
        Self { key, base, read_limit: 0, write_limit: 0, atomic_limit: 0, watches, pass, was_cut }
    }
}

impl Hot {
    pub fn new(key: RemoteKey, extent: Extent, mapped: &Mapped, pass: Pass) -> Self {
        pass.aim_at(key);
        let limit =
            |right| if crate::allows(extent.rights(), right) { extent.size() + 1 } else { 0 };
        let [read_limit, write_limit, atomic_limit] =
            [Rights::READ, Rights::WRITE, Rights::ATOMIC].map(limit);
        let (base, watches) = (mapped.bytes.as_ptr(), mapped.watches);
        Self { key, base, read_limit, write_limit, atomic_limit, watches, pass, was_cut: false }
    }

    /// Sends every access the slow way, which looks at how things stand.
    #[inline]
    pub fn cool(&mut self) {
        (self.read_limit, self.write_limit, self.atomic_limit) = (0, 0, 0);
    }

    #[inline(always)]
    fn bytes(&self, limit: u64, offset: u64, len: usize) -> Option<*mut u8> {
        let end = offset.checked_add(len as u64)?;
        (end < limit && len <= LONGEST_STORE).then(|| self.base.wrapping_add(offset as usize))
    }

    #[inline(always)]
    fn word(&self, limit: u64, offset: u64, width: usize) -> Option<*mut u8> {
        self.bytes(limit, offset, width).filter(|word| word.addr() & (width - 1) == 0)
    }

    #[inline(always)]
    fn leave(&mut self) -> Option<()> {
        if self.pass.leave() {
            return Some(());
        }
        crate::cold();
        self.was_cut = true;
        None
    }

    /// Does the whole operation, and gives the old value if it is an atomic. `None` if this is another
    /// region, or does not allow it, or if its owner is revoking something.
    ///
    /// # Safety
    /// This must keep its invariant. `local` must be valid for reading for a put, and for writing
    /// for a get.
    #[inline(always)]
    pub(super) unsafe fn act<L: Link>(
        &mut self,
        port: &mut Port<L>,
        op: &RmaOp,
        local: Span,
    ) -> Option<u64> {
        let &RmaOp { key, offset, verb, immediate, .. } = op;
        if key != self.key || immediate.is_some() {
            return None;
        }
        // SAFETY: each place has been checked against the mapping, and the caller vouches for `local`.
        unsafe {
            match verb {
                Verb::Attach => {}
                Verb::UpdateArray(_) | Verb::FetchArray(_) => return None,
                Verb::Get => {
                    let from = self.bytes(self.read_limit, offset, local.len())?;
                    copy_once(from, local.as_ptr(), local.len());
                    // It also lets the next get see the bytes of a put whose signal this one saw.
                    self.pass.vouches_for_loads().then_some(())?;
                }
                Verb::Put(None) => {
                    let to = self.bytes(self.write_limit, offset, local.len())?;
                    self.pass.enter_store(offset, local.len(), None).then_some(())?;
                    copy_once(local.as_ptr(), to, local.len());
                    self.leave()?;
                }
                Verb::Put(Some(signal)) => {
                    let word = self.word(self.write_limit, signal.offset, 8)?;
                    let to = self.bytes(self.write_limit, offset, local.len())?;
                    self.pass.enter_store(offset, local.len(), Some(signal.offset)).then_some(())?;
                    copy_once(local.as_ptr(), to, local.len());
                    Atomic::add(signal.add).apply(word);
                    self.leave()?;
                    if (*self.watches).load(SeqCst) != 0 {
                        nudge(port);
                    }
                }
                Verb::Update(atomic) | Verb::Fetch(atomic) => {
                    let word = self.word(self.atomic_limit, offset, atomic.width())?;
                    self.pass.enter_store(offset, atomic.width(), None).then_some(())?;
                    let old = atomic.apply(word);
                    return self.leave().map(|()| old);
                }
            }
        }
        Some(0)
    }

    /// Does one turn of an access that has been checked against this region. `None` until it is over.
    pub(super) fn act_on_pending<L: Link>(
        &mut self,
        port: &mut Port<L>,
        access: &mut Pending,
    ) -> Option<u64> {
        let (turn_end, last_segment) =
            (access.sent.done + LONGEST_STORE, access.sent.at + 16 * MOST_PER_BATCH);
        while access.sent.done < turn_end && access.sent.at < last_segment {
            let Segment { local, offset } = access.sent.run(&access.segments, LONGEST_STORE);
            let is_last = access.sent.done + local.len() == access.len;
            let verb = match access.op.verb {
                Verb::Put(_) if !is_last => Verb::Put(None),
                verb => verb,
            };
            // SAFETY: the access owns its memory, and a get's can be written.
            let old = unsafe {
                self.act(port, &RmaOp { offset, verb, immediate: None, ..access.op }, local)
            }?;
            access.advance(local.len());
            port.note_step();
            if is_last {
                return Some(old);
            }
        }
        None
    }
}

/// Any frame wakes the peer, so a full link needs no more.
#[inline(never)]
fn nudge<L: Link>(port: &mut Port<L>) {
    port.put_frame(Header::new(kind::NUDGE, 0, 0), &[]);
}
