//! The sending half of a link of lanes. The calls are those of [`Link`](crate::link::Link).

use super::log::{ALIGN, OutOfMemory};
use super::{Connection, Lanes, NO_MEMORY};
use crate::body::Body;
use crate::frame::{HEADER_LEN, Header, flag, kind};
use crate::link::Put;
use crate::memory::Span;
use crate::segments::{Batch, Gathered, Segment};

/// Stands for a body that is lent only for one call.
const THIS_CALL: u64 = u64::MAX;
/// A sender hears this often in each window, so that it seldom has to copy what it has lent.
const ACKNOWLEDGEMENTS_PER_WINDOW: usize = 32;

impl<C: Connection> Lanes<C> {
    /// Whether a frame of any length would be taken now.
    #[inline(always)]
    pub fn has_room(&mut self) -> bool {
        (!self.is_blocked || self.flush())
            && self.primary.is_some()
            && self.outbound.unacknowledged() < self.sizes.window
    }

    /// The connection that the next frame will take if its body has this length.
    #[inline]
    pub fn connection_for(&mut self, len: usize) -> Option<&mut C> {
        let at = self.lane_for(len)?;
        Some(&mut self.all[at].connection)
    }

    /// A long frame goes where it will arrive first. So the lanes' queues all take about as long to
    /// drain: a faster one carries more, and no transfer ends by waiting for a slow one.
    #[inline]
    fn lane_for(&mut self, len: usize) -> Option<usize> {
        if len < self.sizes.long || !self.is_striping() {
            return self.primary;
        }
        if self.chosen.is_none() {
            let working = self.all.iter_mut().enumerate().filter(|(_, lane)| !lane.is_lost);
            let timed = working.map(|(at, lane)| (lane.connection.delay(len), lane.rank, at));
            self.chosen = timed.min().map(|(.., at)| at);
        }
        self.chosen
    }

    /// The bytes that have been put, and have yet to be given to a lane.
    #[inline]
    pub fn batched(&self) -> usize {
        self.outbound.undealt()
    }

    #[inline]
    pub fn unacknowledged(&self) -> usize {
        self.outbound.unacknowledged()
    }

    /// The offset after the last frame that was put.
    #[inline]
    pub fn end(&self) -> u64 {
        self.outbound.log.end()
    }

    #[inline]
    pub fn acknowledged(&self) -> u64 {
        self.end() - self.unacknowledged() as u64
    }

    #[inline]
    pub fn is_blocked(&self) -> bool {
        self.is_blocked
    }

    /// The lane that has to take more before anything else can go.
    pub fn blocker(&self) -> Option<usize> {
        self.outbound.writer()
    }

    #[inline(always)]
    pub fn put(&mut self, header: Header, body: impl Body, batch: bool) -> Put {
        if body.size() >= self.sizes.long {
            return self.put_long(header, body);
        }
        if !self.has_room() {
            return Put::Full;
        }
        match self.outbound.log.push_short(header, body) {
            Ok(()) if batch && self.batched() < self.sizes.batch => Put::Held,
            pushed => self.send(pushed),
        }
    }

    /// Adds a frame to the batch, whether there is room or not.
    pub fn slip_in(&mut self, header: Header, body: impl Body) {
        if self.outbound.log.push_short(header, body).is_err() {
            self.ruin(NO_MEMORY);
        }
    }

    /// The copy for a replay is made after the write, while the bytes are on their way.
    #[inline(never)]
    fn put_long(&mut self, header: Header, body: impl Body) -> Put {
        if let Some(bytes) = body.contiguous() {
            // SAFETY: the loan ends before the borrow does.
            let put = unsafe { self.lend(header, Span::of(bytes), THIS_CALL) };
            if put != Put::Full {
                self.reclaim(THIS_CALL);
            }
            return put;
        }
        if !self.has_room() {
            return Put::Full;
        }
        let pushed = self.outbound.log.push_long(header, body);
        self.send(pushed)
    }

    /// # Safety
    /// `body` must stay valid and unchanged until `reclaim` is called for `lender`.
    pub unsafe fn lend(&mut self, header: Header, body: Span, lender: u64) -> Put {
        // SAFETY: the caller keeps the bytes for as long.
        unsafe { self.lend_batch(header, Batch::of(&Segment { local: body, offset: 0 }), lender) }
    }

    /// # Safety
    /// The segments must stay valid until `reclaim` is called for `lender`.
    pub unsafe fn lend_batch(&mut self, header: Header, body: Batch, lender: u64) -> Put {
        if body.len() < self.sizes.long || !body.suits_vectors() {
            // SAFETY: the caller keeps the bytes valid.
            return self.put(header, unsafe { Gathered::new(body) }, true);
        }
        if !self.has_room() {
            return Put::Full;
        }
        // The body is to lie in the kernel's pages as it does in its own. Some processors copy at
        // half speed when the two are a header's length apart.
        let start = body.iter().next().map_or(0, |first| first.local.as_ptr().addr());
        let padding = start.wrapping_sub(self.batched() + HEADER_LEN) % ALIGN;
        // SAFETY: the caller keeps the bytes for as long as the log needs.
        unsafe { self.outbound.log.push_lent(header.with_padding(padding as u8), body, lender) };
        self.send(Ok(()))
    }

    /// The same as `reclaim`, but first it looks for an acknowledgement that would spare the copy.
    pub fn settle(&mut self, lender: u64) {
        if self.outbound.log.has_loans_of(lender) {
            self.hear_acknowledgements();
            self.reclaim(lender);
        }
    }

    pub fn reclaim(&mut self, lender: u64) {
        if self.outbound.log.reclaim(lender).is_err() {
            self.ruin(NO_MEMORY);
        }
    }

    fn send(&mut self, pushed: Result<(), OutOfMemory>) -> Put {
        match pushed {
            Ok(()) if self.flush() => Put::Sent,
            Ok(()) => Put::Held,
            Err(OutOfMemory) => {
                self.ruin(NO_MEMORY);
                Put::Full
            }
        }
    }

    /// Offers the lanes all that waits, and says whether they took it.
    pub fn flush(&mut self) -> bool {
        self.is_blocked = !self.write_all();
        !self.is_blocked
    }

    #[inline]
    fn write_all(&mut self) -> bool {
        loop {
            self.notice_losses();
            if self.primary.is_none() {
                return false;
            }
            if !self.outbound.finish_write(&mut self.all) {
                match self.blocker().is_some_and(|at| self.all[at].connection.is_broken()) {
                    true => continue,
                    false => return false,
                }
            }
            let len = match self.outbound.undealt() {
                0 if self.owes_acknowledgement() => 0,
                0 => return true,
                _ if self.is_striping() => self.outbound.next_run(),
                all => all,
            };
            let is_long = len > 0 && self.is_striping() && self.outbound.is_at_long_frame();
            let Some(at) = self.lane_for(if is_long { len } else { 0 }) else { return false };
            self.chosen.take_if(|_| is_long);
            let is_needed = len == 0
                || self.outbound.has_skipped(&self.all[at])
                || self.acknowledger.may_ride(self.received);
            self.deal(at, len, is_needed.then_some(0));
        }
    }

    /// Whether one has to go even by itself.
    #[inline]
    pub(super) fn owes_acknowledgement(&self) -> bool {
        self.acknowledger.is_due(self.received, self.sizes.window / ACKNOWLEDGEMENTS_PER_WINDOW)
    }

    /// With `flags`, a sequence frame goes first.
    #[inline]
    fn deal(&mut self, lane: usize, len: usize, flags: Option<u8>) {
        let sequence = flags.map(|flags| {
            self.acknowledger.note_told(self.received);
            self.outbound.sequence(self.received).with_flags(flags)
        });
        self.outbound.deal(&mut self.all, lane, len, sequence);
    }

    /// Sends a sequence frame by itself, after all that waits. False if it could not begin.
    fn send_sequence(&mut self, flags: u8) -> bool {
        let Some(lane) = self.flush().then_some(self.primary).flatten() else { return false };
        self.deal(lane, 0, Some(flags));
        self.flush();
        true
    }

    /// Has the peer say when it has read all that was put, unless it has been asked.
    pub fn ask_for_acknowledgement(&mut self) {
        let end = self.outbound.log.end();
        if self.asked_at < end && self.unacknowledged() > 0 {
            self.asked_at = end;
            if !self.send_sequence(flag::CALL) {
                self.asked_at = 0;
            }
        }
    }

    /// Tells the peer, if that can be done at once, that the link is being dropped and is not worth mending.
    pub fn say_goodbye(&mut self) {
        if !self.is_blocked && self.batched() == 0 {
            self.send_sequence(flag::DECLINED);
        }
    }

    /// What a new lane would have to carry for the peer to have everything and a goodbye. `None` if the
    /// peer lacks nothing or has gone, or if that is more than `most` bytes.
    pub fn tail(&self, most: usize) -> Option<Vec<u8>> {
        let log = &self.outbound.log;
        let start = log.frame_at(self.acknowledged());
        if self.cause.is_some() || self.unacknowledged() == 0 || log.end() - start > most as u64 {
            return None;
        }
        let sequence = |at| Header::new(kind::SEQUENCE, at, self.received);
        let mut tail = sequence(start).to_bytes().to_vec();
        tail.extend(log.copy_of(start..log.end()));
        tail.extend(sequence(log.end()).with_flags(flag::DECLINED).to_bytes());
        Some(tail)
    }
}
