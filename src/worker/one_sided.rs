//! Puts, gets and atomics, and the ways to learn that they have happened.

use std::sync::Arc;

use selvedge_core::memory::Span;
use selvedge_core::peer_of;

use crate::region::Memory;
use crate::{
    Access, AccessList, Accessed, ArrayAtomic, Atomic, Buffer, Error, Notify, Peer, Region,
    RemoteKey, Request, Rights, Tally, Worker,
};

impl Worker {
    /// Learns a region's length, which is the completion's [`Status::len`](crate::Status::len), and
    /// its rights, and maps it if it can.
    ///
    /// First use does the same. Either needs the progress of the peer's worker, once.
    pub fn attach(&mut self, peer: Peer, key: RemoteKey, token: u64) -> Request {
        self.start(token, |network| network.protocol.attach_region(peer, key, token))
    }

    /// Writes up to [`MAX_TRY_SEND`](crate::MAX_TRY_SEND) bytes, with no request and no completion.
    ///
    /// It gives [`WouldBlock`](crate::ErrorKind::WouldBlock) while the region is being attached,
    /// earlier accesses are queued or the link is full. [`wait`](Self::wait) returns when that may
    /// have changed.
    ///
    /// A loop of tries hears of an owner's death and answers revocations, but runs no handler.
    ///
    /// It also gives `WouldBlock` while the last messages of a dead owner wait for progress.
    ///
    /// Accesses to a mapped region succeed until the worker learns of the owner's death. In a loop
    /// of tries or blocking calls that takes a few milliseconds, or up to 256 calls if a fast loop
    /// has just become slow.
    #[inline(always)]
    pub fn try_put(&mut self, access: Access, bytes: &[u8]) -> Result<(), Error> {
        if self.pacer.is_due() {
            self.look_before_try(peer_of(&access))?;
        }
        self.network.protocol.try_put(access, bytes)
    }

    /// Updates a word in the same way, and does not fetch its old value.
    #[inline(always)]
    pub fn try_atomic(&mut self, access: Access, atomic: Atomic) -> Result<(), Error> {
        if self.pacer.is_due() {
            self.look_before_try(peer_of(&access))?;
        }
        self.network.protocol.try_atomic(access, atomic)
    }

    /// Starts a write of any length.
    ///
    /// Its end is *local* completion: the buffer is free, and the bytes may still be on their way,
    /// or wait in a batch until the next progress. [`flush_memory`](Self::flush_memory) tells when
    /// they have arrived. A bad key, range, alignment or right gives
    /// [`Denied`](crate::ErrorKind::Denied), and harms nothing else.
    #[inline(always)]
    pub fn put(
        &mut self,
        access: Access,
        buffer: impl Into<Buffer>,
        notify: impl Into<Notify>,
    ) -> Request {
        if self.birth.is_inherited() {
            return self.refuse_access(buffer.into(), notify.into());
        }
        self.network.protocol.put(access, buffer.into(), notify.into())
    }

    /// Starts a read that fills the buffer's *length*. It ends when the bytes are there.
    #[inline(always)]
    pub fn get(
        &mut self,
        access: Access,
        buffer: impl Into<Buffer>,
        notify: impl Into<Notify>,
    ) -> Request {
        if self.birth.is_inherited() {
            return self.refuse_access(buffer.into(), notify.into());
        }
        self.network.protocol.get(access, buffer.into(), notify.into())
    }

    /// Starts the writes of a list, which has one completion, one deadline and one cancellation.
    ///
    /// Its pieces land in any order, and a [signal](Access::signal) follows them all. The completion is
    /// local, as a put's is, and its length is the sum of theirs. One bad piece fails the list before any moves.
    pub fn put_list(
        &mut self,
        access: Access,
        buffer: impl Into<Buffer>,
        list: impl Into<AccessList>,
        notify: impl Into<Notify>,
    ) -> Request {
        if self.birth.is_inherited() {
            return self.refuse_access(buffer.into(), notify.into());
        }
        // SAFETY: the maker of a raw list has vouched for its pieces.
        unsafe {
            self.network.protocol.put_list(access, buffer.into(), list.into().0, notify.into())
        }
    }

    /// The same for reads. They go within the buffer's *length*, and the rest of it stays as it is.
    pub fn get_list(
        &mut self,
        access: Access,
        buffer: impl Into<Buffer>,
        list: impl Into<AccessList>,
        notify: impl Into<Notify>,
    ) -> Request {
        if self.birth.is_inherited() {
            return self.refuse_access(buffer.into(), notify.into());
        }
        // SAFETY: the maker of a raw list has vouched for its pieces.
        unsafe {
            self.network.protocol.get_list(access, buffer.into(), list.into().0, notify.into())
        }
    }

    /// Starts an update that does not fetch. As a put's, its end is local.
    #[inline(always)]
    pub fn atomic(&mut self, access: Access, atomic: Atomic, notify: impl Into<Notify>) -> Request {
        if self.birth.is_inherited() {
            return self.refuse_access(Buffer::default(), notify.into());
        }
        self.network.protocol.atomic(access, atomic, notify.into())
    }

    /// Starts an update, and completes with the word's old bits as
    /// [`Status::immediate`](crate::Status::immediate).
    ///
    /// The old value is zero-extended to 64 bits.
    #[inline(always)]
    pub fn fetch(&mut self, access: Access, atomic: Atomic, token: u64) -> Request {
        self.start(
            token,
            #[inline(always)]
            |network| network.protocol.fetch_atomic(access, atomic, token),
        )
    }

    /// Updates an array as [`try_put`](Self::try_put) writes one.
    #[inline]
    pub fn try_array_atomic(
        &mut self,
        access: Access,
        atomic: ArrayAtomic,
        operands: &[u8],
    ) -> Result<(), Error> {
        if self.pacer.is_due() {
            self.look_before_try(peer_of(&access))?;
        }
        self.network.protocol.try_array_atomic(access, atomic, operands)
    }

    /// Starts an update of an array that does not fetch. As a put's, its end is local.
    pub fn array_atomic(
        &mut self,
        access: Access,
        atomic: ArrayAtomic,
        operands: impl Into<Buffer>,
        notify: impl Into<Notify>,
    ) -> Request {
        if self.birth.is_inherited() {
            return self.refuse_access(operands.into(), notify.into());
        }
        self.network.protocol.array_atomic(access, (atomic, false), operands.into(), notify.into())
    }

    /// Starts an update of an array, and completes with the old values in the operands' place. It needs the
    /// right to read too.
    pub fn array_fetch(
        &mut self,
        access: Access,
        atomic: ArrayAtomic,
        operands: impl Into<Buffer>,
        token: u64,
    ) -> Request {
        if self.birth.is_inherited() {
            return self.refuse(operands.into(), token);
        }
        self.network.protocol.array_atomic(access, (atomic, true), operands.into(), token.into())
    }

    #[cold]
    fn refuse_access(&mut self, buffer: Buffer, notify: Notify) -> Request {
        self.refuse(buffer, if let Notify::Token(token) = notify { token } else { 0 })
    }

    /// Writes borrowed bytes, and returns when [`put`](Self::put) would end.
    #[inline]
    pub fn put_blocking(&mut self, access: Access, bytes: &[u8]) -> Result<(), Error> {
        if self.pacer.is_due() {
            self.look_before_write()?;
        }
        if self.network.protocol.put_bytes_now(&access, bytes) {
            return Ok(());
        }
        // SAFETY: the put only reads, and has ended before the borrow does.
        let request = self.put(access, unsafe { Buffer::borrowed(Span::of(bytes)) }, 0);
        let result = self.see_out(request).map(drop);
        self.network.protocol.flush_batches();
        result
    }

    /// Fills a borrowed buffer.
    #[inline]
    pub fn get_blocking(&mut self, access: Access, destination: &mut [u8]) -> Result<(), Error> {
        if self.pacer.is_due() {
            self.look_before_read()?;
        }
        if self.network.protocol.get_now(&access, destination) {
            return Ok(());
        }
        // SAFETY: the get has ended before the borrow does.
        let buffer =
            unsafe { Buffer::borrowed(Span::new(destination.as_mut_ptr(), destination.len())) };
        let request = self.get(access, buffer, 0);
        self.see_out(request).map(drop)
    }

    /// Updates a word, and gives its old bits.
    #[inline(always)]
    pub fn fetch_blocking(&mut self, access: Access, atomic: Atomic) -> Result<u64, Error> {
        if self.pacer.is_due() {
            self.look_before_read()?;
        }
        match self.network.protocol.fetch_now(&access, atomic) {
            Some(old) => Ok(old),
            None => self.fetch_slowly(access, atomic),
        }
    }

    #[inline(never)]
    fn fetch_slowly(&mut self, access: Access, atomic: Atomic) -> Result<u64, Error> {
        let request = self.fetch(access, atomic, 0);
        Ok(self.wait_for(request).result?.immediate.unwrap_or_default())
    }

    /// Has the puts and atomics so far take effect at a peer before any later access to it does.
    /// `None` does that for each peer. It does not wait.
    #[inline]
    pub fn fence(&mut self, peer: Option<Peer>) {
        if !self.birth.is_inherited() {
            self.network.protocol.fence(peer);
        }
    }

    /// *Remote* completion: completes once this worker's accesses so far, to one peer or with `None`
    /// to all, have taken effect. Unlike [`flush`](Self::flush) it does not wait for messages, so
    /// for mapped regions it needs nothing of the peer.
    ///
    /// A flush of all fails as soon as one peer has, or if a link has ended with accesses that may
    /// not have arrived. Each such peer is reported once, and an error names one, so flush again
    /// until it succeeds to learn of them all.
    ///
    /// Later operations to a peer wait behind its flush.
    #[inline]
    pub fn flush_memory(&mut self, peer: Option<Peer>, token: u64) -> Request {
        self.start(token, |network| network.protocol.flush_memory(peer, token))
    }

    /// Completes once the puts and atomics to one region that have completed *locally* so far have taken effect.
    ///
    /// Unlike [`flush_memory`](Self::flush_memory) it holds up nothing that comes after it, so many can be
    /// under way, and the revocation of another region does not fail it. If this region's owner has dropped a
    /// write, it fails until the key is attached afresh.
    #[inline]
    pub fn flush_region(&mut self, peer: Peer, key: RemoteKey, token: u64) -> Request {
        self.start(token, |network| network.protocol.flush_region(peer, key, token))
    }

    /// Has the peers that attach through this worker from now on report their accesses, for
    /// [`next_accessed`](Self::next_accessed): with `READ` those that read, with `WRITE` those that write, and
    /// with `ATOMIC` the atomics. It adds to what earlier calls asked for.
    ///
    /// A report is a frame that follows its access. Atomics that an adapter performs have none.
    ///
    /// Similar reports are merged by adding them up. A reported access waits for space on the link,
    /// which on shared memory holds about a thousand reports. On shared memory, a reported put of
    /// more than 16 KiB is copied by the kernel alone, where that is permitted.
    pub fn report_accesses(&mut self, effects: Rights) {
        let reported = self.network.protocol.reported();
        *reported = *reported | effects;
    }

    /// Takes the oldest report: of accesses that [`report_accesses`](Self::report_accesses) has asked for, or of one
    /// with [immediate data](Access::immediate). It makes no progress itself.
    ///
    /// While 65,536 are unread, nothing more is read from a peer that sends another.
    #[inline(always)]
    pub fn next_accessed(&mut self) -> Option<Accessed> {
        self.network.protocol.next_accessed()
    }

    /// Makes a counter, to give to accesses in place of a token.
    pub fn new_tally(&mut self) -> Tally {
        self.network.protocol.new_tally()
    }

    /// Whether a tally is this worker's, and has not been freed.
    #[inline(always)]
    pub fn has_tally(&self, tally: Tally) -> bool {
        !self.birth.is_inherited() && self.network.protocol.has_tally(tally)
    }

    /// How many of a tally's accesses have succeeded, or once any has failed, the first failure.
    pub fn tally(&mut self, tally: Tally) -> Result<u64, Error> {
        self.birth.check()?;
        self.network.protocol.tally(tally)
    }

    /// Completes when `count` of a tally's accesses have ended, with the first failure if any failed.
    pub fn watch_tally(&mut self, tally: Tally, count: u64, token: u64) -> Request {
        self.start(token, |network| network.protocol.watch_tally(tally, count, token))
    }

    /// Frees a tally. Its unfinished accesses go on, uncounted.
    pub fn free_tally(&mut self, tally: Tally) {
        self.network.protocol.free_tally(tally);
    }

    /// Completes when the aligned `u64` at `offset` in one of this side's regions is `at_least`
    /// that.
    ///
    /// A worker that polls sees any change. One that sleeps is woken by a
    /// [signal](Access::signal) that is addressed to it.
    pub fn watch(&mut self, region: &Region, offset: u64, at_least: u64, token: u64) -> Request {
        self.watch_memory(&region.0, (offset, at_least), token)
    }

    pub(crate) fn watch_memory(
        &mut self,
        memory: &Arc<Memory>,
        word: (u64, u64),
        token: u64,
    ) -> Request {
        if self.birth.is_inherited() {
            return self.refuse(Buffer::default(), token);
        }
        self.guests.hosting.watch(&mut self.network.protocol, memory, word, token)
    }

    /// Shuts peers out of a region. Once it completes, none can touch the memory, and the key gives
    /// [`Denied`](crate::ErrorKind::Denied).
    ///
    /// It needs the progress of the workers here that peers attached through, and nothing of the peers.
    /// One that does not answer is shut out after 0.1 s at most, which on verbs costs it a failover. If it is
    /// cancelled or times out, the outcome is [`Unknown`](crate::Outcome::Unknown): the revocation still goes on.
    ///
    /// A responsive peer's racing accesses are either carried out or denied. A peer on this host
    /// that is between accesses is shut out at once. If such a peer is stopped in the middle of a
    /// store to its mapping, the owner makes a private copy of the pages under that store, up to 1
    /// MiB. Shutting out a peer on TCP costs nothing.
    ///
    /// After a cancellation or a timeout the key is gone, but peers that had attached may still use
    /// the memory. Revoke again to wait for them. After success a chosen key can be given to a new
    /// region, and peers that still have the key then reach the new region.
    pub fn revoke(&mut self, region: &Region, token: u64) -> Request {
        self.revoke_memory(&region.0, None, token)
    }

    /// The same for one peer. The others go on using the region.
    ///
    /// That peer's worker stays shut out until [`readmit`](Self::readmit), through every worker of this
    /// context, and also if it connects again.
    ///
    /// If the peer is stopped in the middle of a store to an allocated region, the other peers on
    /// this host lose their mappings and use kernel copies instead. If an adapter or the kernel
    /// holds that region's pages for another peer, the call waits until the stopped peer runs or
    /// dies. A registered region has neither limitation.
    pub fn revoke_peer(&mut self, region: &Region, peer: Peer, token: u64) -> Request {
        self.revoke_memory(&region.0, Some(peer), token)
    }

    /// Lets a peer use a region again, once [`revoke_peer`](Self::revoke_peer) has completed. It does
    /// nothing for a peer that was not shut out.
    pub fn readmit(&mut self, region: &Region, peer: Peer) -> Result<(), Error> {
        self.readmit_to(&region.0, peer)
    }

    pub(crate) fn readmit_to(&mut self, memory: &Memory, peer: Peer) -> Result<(), Error> {
        memory.readmit(self.network.protocol.identity(peer)?)
    }

    pub(crate) fn revoke_memory(
        &mut self,
        memory: &Arc<Memory>,
        only: Option<Peer>,
        token: u64,
    ) -> Request {
        if self.birth.is_inherited() {
            return self.refuse(Buffer::default(), token);
        }
        self.guests.hosting.revoke(&mut self.network.protocol, memory, only, token)
    }
}
