//! One queue pair's traffic in both directions, and how it ends.

use std::time::Instant;

use selvedge_core::Peer;
use selvedge_core::frame::Header;
use selvedge_core::link::{self, Take};
use selvedge_core::memory::Span;
use selvedge_core::remote::RemotePlace;

use super::incoming::{Incoming, Label, Packet, Violation};
use super::outgoing::Outgoing;
use super::pieces::Pieces;
use super::plan::enough_in_flight;
use super::reads::Reads;
use super::recall::Recall;
use super::send_queue::{Hold, SendQueue};
use super::shared::SharedQueues;
use super::visibility::Visibility;
use super::{Action, Adapter, CancelEpoch, Done};

/// Why a connection ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// A completion had this status.
    Status(u32),
    /// A post failed with this error number.
    Refused(i32),
    Other(String),
}

/// Who is to hear of a connection's news.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    Handshake(u64),
    Peer(Peer),
    /// The link is dropped. The connection stays until the peer has what was posted.
    Nobody,
}

/// What the handshake has settled.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Agreement {
    /// The other side's index for the connection.
    pub index: u32,
    /// The packets that it takes at once, and the longest one that both sides' buffers hold.
    pub window: u32,
    pub packet: usize,
    /// The slower port's speed.
    pub gbps: u16,
    /// The longest send that this side's queue pair copies at once.
    pub inline: usize,
    /// The longest read or write.
    pub chunk: usize,
    pub epoch: RemotePlace,
    /// The other side's registrations have relaxed PCIe ordering.
    pub is_relaxed: bool,
}

pub(super) struct Connection<A: Adapter> {
    /// First, so that the pair is destroyed before anything that its requests refer to.
    pub queue: SendQueue<A>,
    pub pair_number: u32,
    pub generation: u16,
    pub incoming: Incoming,
    pub outgoing: Outgoing,
    pub reads: Reads<A::Pin>,
    pub pieces: Pieces,
    pub recall: Recall,
    pub visibility: Visibility,
    pub owner: Owner,
    /// The owner does not poll, and has to be told of the next news.
    pub is_parked: bool,
    /// The two ends of a probe that waits for a place.
    probe: Option<Box<(Span, u32, RemotePlace)>>,
    pub has_crossed: bool,
    /// The work-request id that covers the last message, once it is known that no other follows.
    pub last_message: Option<u64>,
    /// Someone waits to hear that all has been delivered.
    settling: bool,
    /// The peer has broken the rules, so the link is not to go on by another path.
    pub is_breached: bool,
    /// The adapter has said that it takes no more receives for this pair.
    pub is_quiet: bool,
    /// When to stop waiting for deliveries, or for the flush.
    pub deadline: Option<Instant>,
    /// The deadline is the flush's.
    pub is_flushing: bool,
}

impl<A: Adapter> Connection<A> {
    pub fn new(queue: SendQueue<A>, pair_number: u32, generation: u16, epoch: CancelEpoch) -> Self {
        Self {
            queue,
            pair_number,
            generation,
            incoming: Incoming::new(),
            outgoing: Outgoing::default(),
            reads: Reads::new(epoch),
            pieces: Pieces::default(),
            recall: Recall::default(),
            visibility: Visibility::default(),
            owner: Owner::Nobody,
            is_parked: true,
            probe: None,
            has_crossed: false,
            last_message: None,
            settling: false,
            is_breached: false,
            is_quiet: false,
            deadline: None,
            is_flushing: false,
        }
    }

    pub fn agree(&mut self, agreement: Agreement) {
        let Agreement { index, window, packet, inline, chunk, epoch, .. } = agreement;
        self.visibility.is_relaxed = agreement.is_relaxed;
        self.reads.enough_bytes = enough_in_flight(agreement.gbps);
        self.outgoing.open(Label::of(index), window, packet, inline);
        (self.reads.chunk, self.reads.epoch.theirs) = (chunk, epoch);
    }

    /// Writes and then reads a whole packet's worth, so that a path which drops long packets in
    /// either direction is found out. Neither needs the peer's processor, or a receive buffer.
    ///
    /// # Safety
    /// `page` must be registered under `key`, and outlive the pair.
    pub unsafe fn probe(
        &mut self,
        shared: &mut SharedQueues<A>,
        page: Span,
        key: u32,
        to: RemotePlace,
    ) {
        self.probe = Some(Box::new((page, key, to)));
        self.resume(shared);
    }

    /// The end is reported only when the pair is destroyed, and all that came has been read.
    #[inline(always)]
    pub fn peek(&self) -> link::Incoming {
        match self.incoming.peek() {
            Some((header, body)) => link::Incoming::Frame(header, body),
            None if self.queue.pair.is_none() => link::Incoming::Ended,
            None => link::Incoming::Nothing,
        }
    }

    /// Shows `take` the frames of one packet, and says whether it would take more.
    #[inline(always)]
    pub fn take_packet(
        &mut self,
        shared: &mut SharedQueues<A>,
        take: impl FnMut(Header, Span) -> Take,
    ) -> bool {
        let result = self.incoming.take_packet(shared, &mut self.outgoing.owed, take);
        self.after_reading(shared, result.map(drop));
        result == Ok(true)
    }

    #[inline(always)]
    fn after_reading(&mut self, shared: &mut SharedQueues<A>, result: Result<(), Violation>) {
        match result {
            Err(violation) => self.expel(shared, violation),
            Ok(()) if self.is_credit_due(shared) => self.resume(shared),
            Ok(()) => {}
        }
    }

    #[inline(always)]
    fn is_credit_due(&self, shared: &SharedQueues<A>) -> bool {
        self.outgoing.owed * 2 >= shared.plan.window
    }

    #[cold]
    fn expel(&mut self, shared: &mut SharedQueues<A>, violation: Violation) {
        self.incoming.discard(shared);
        self.stop_hearing(shared, Fault::Other(violation.text().into()));
    }

    /// Leaves what has come, since the protocol may be looking at it.
    #[cold]
    pub fn stop_hearing(&mut self, shared: &mut SharedQueues<A>, fault: Fault) {
        // No packet carries this number, so nothing that follows a gap is delivered.
        self.pair_number = u32::MAX;
        self.is_breached |= matches!(fault, Fault::Other(_));
        self.queue.fail(shared, fault);
    }

    #[inline(always)]
    pub fn on_packet(&mut self, shared: &mut SharedQueues<A>, buffer: u32, done: &Done) {
        let label = Label(done.immediate);
        let unrepaid = self.incoming.held() + self.outgoing.owed as usize;
        let is_sound = self.outgoing.add_credit(label.credit());
        if done.len == 0 || !is_sound || unrepaid >= shared.plan.window as usize {
            return self.on_odd_packet(shared, buffer, is_sound && done.len == 0);
        }
        let packet = Packet { buffer, len: done.len, is_fragment: label.is_fragment() };
        if self.owner == Owner::Nobody {
            return shared.give_back(buffer);
        }
        let result = self.incoming.arrive(shared, packet, &mut self.outgoing.owed);
        if packet.is_fragment || result.is_err() {
            self.after_reading(shared, result);
        }
    }

    /// An empty packet only returns credit, and needs none.
    #[inline(never)]
    fn on_odd_packet(&mut self, shared: &mut SharedQueues<A>, buffer: u32, is_credit: bool) {
        shared.give_back(buffer);
        if !is_credit {
            let violation = "it sent a packet without credit, or returned too much";
            self.stop_hearing(shared, Fault::Other(violation.into()));
        }
    }

    pub fn on_sent(&mut self, shared: &mut SharedQueues<A>, done: &Done) {
        if done.status != 0 {
            self.queue.fail(shared, Fault::Status(done.status));
        }
        self.queue.retire(shared, done.id, done.status == 0);
        self.release_holds(shared, done.status == 0);
        self.resume(shared);
    }

    fn release_holds(&mut self, shared: &mut SharedQueues<A>, succeeded: bool) {
        if !succeeded {
            self.queue.journal.secure();
        }
        while let Some(hold) = self.queue.next_released() {
            match hold {
                Hold::Buffer(buffer) => self.free_stage(shared, buffer),
                Hold::Chunk(read) => self.reads.on_chunk(read, succeeded),
                Hold::Got(buffer, room) => self.on_got(shared, buffer, room, succeeded),
                Hold::Fetched(buffer) => self.on_fetched(shared, buffer, succeeded),
                Hold::Pinned(len) => self.pieces.pinned_in_flight -= len,
                Hold::EpochAnswer(is_late) if succeeded => self.reads.on_answer(is_late),
                Hold::Visible(wr_id) if succeeded => self.visibility.reached = wr_id,
                Hold::EpochAnswer(_) | Hold::Visible(_) => {}
                Hold::Probe => self.has_crossed = succeeded,
            }
        }
    }

    /// Whether a posted send may find the peer without a receive buffer. It would then hold up
    /// every later request until the peer's worker is driven.
    pub fn may_be_refused(&self) -> bool {
        let queue = &self.queue;
        queue.is_in_flight(queue.last_send)
            && (queue.is_in_flight(queue.last_credit) || !self.outgoing.is_all_consumed())
    }

    /// Posts whatever is due that is not a frame.
    #[inline(never)]
    pub fn resume(&mut self, shared: &mut SharedQueues<A>) {
        if self.queue.fault.is_some() || (self.queue.is_paused() && self.reads.has_stopped()) {
            return;
        }
        self.queue.end_pause(shared);
        let mut lacks_place = self.reads.post_question(&mut self.queue, shared);
        let awaits_acknowledgement = self.reads.has_chunk_due() && self.may_be_refused();
        if awaits_acknowledgement {
            self.outgoing.post_staged(&mut self.queue, shared);
            self.settling = true;
        } else {
            lacks_place |= self.reads.post_chunks(&mut self.queue, shared);
            if self.is_credit_due(shared) && self.queue.has_place(shared) {
                let action = self.outgoing.send_action(false);
                // SAFETY: it refers to no memory.
                unsafe { self.queue.post_one(shared, action, (Span::EMPTY, None), None) };
                self.queue.last_credit = self.queue.last_send;
            }
        }
        if let Some(probe) = self.probe.take_if(|_| self.queue.has_place(shared)) {
            let (page, key, to) = *probe;
            // SAFETY: the probe's `page` is registered under `key`, and outlives the queue set.
            unsafe {
                self.queue.post_one(shared, Action::Write(to), (page, Some(key)), None);
                self.queue.post_one(shared, Action::Read(to), (page, Some(key)), Some(Hold::Probe));
            }
        }
        lacks_place |= self.post_flushing_read(shared);
        if self.settling && self.queue.has_silent_tail() && self.queue.has_place(shared) {
            self.queue.reserve(shared);
            let (word, to) = self.reads.epoch.any_write();
            let work = self.queue.request(shared, Action::Write(to), word, true);
            // SAFETY: the cancellation epoch outlives the pair.
            unsafe { self.queue.post(shared, &[work]) };
        }
        self.settling &= self.queue.has_silent_tail();
        let is_waiting =
            lacks_place || self.probe.is_some() || self.settling || self.is_credit_due(shared);
        if is_waiting && self.queue.lacks_entries(shared) {
            self.queue.watch(shared);
        }
        if awaits_acknowledgement {
            // Further sends would keep the reads waiting for as long as they went on.
            self.queue.pause();
        }
    }

    /// Whether the peer's adapter has all that was posted, or never will. If that is not known, a
    /// completion that tells is asked for.
    pub fn settle(&mut self, shared: &mut SharedQueues<A>) -> bool {
        self.settling = true;
        self.resume(shared);
        let is_delivered = !(self.queue.has_silent_tail() || self.queue.awaits_completion());
        is_delivered || self.queue.fault.is_some()
    }

    pub fn is_short(&self, shared: &SharedQueues<A>) -> bool {
        self.queue.lacks_entries(shared)
            || self.outgoing.lacks_buffers(shared)
            || (self.pieces.wants_buffer && !self.outgoing.may_take_buffer(shared))
    }

    /// Frees what the requests held. The pair must be destroyed, and its completions polled.
    pub fn write_off(&mut self, shared: &mut SharedQueues<A>) {
        self.outgoing.copy_unposted(shared, &mut self.queue.journal.secure().frames);
        self.outgoing.discard(shared);
        self.queue.write_off(shared);
        self.release_holds(shared, false);
    }

    /// Gives back what only past traffic needed, and says whether that was all of it.
    pub fn trim(&mut self, shared: &mut SharedQueues<A>) -> bool {
        // Unsignalled requests would keep their entries in the completion queue for good.
        self.settle(shared);
        self.queue.trim();
        self.reads.trim();
        self.pieces.olds.shrink_to_fit();
        self.incoming.trim() & self.outgoing.trim() & self.queue.journal.trim()
    }
}
