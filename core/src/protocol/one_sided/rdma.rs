//! Puts and gets that the adapters carry out, with no help from the target's processor.
//!
//! An access stays at the head of its backlog until the link has taken its last piece. It ends once
//! the adapter has let go of its buffer, even if it is cancelled or the peer dies.

use std::collections::VecDeque;
use std::mem;

use super::{Deed, Verb};
use crate::link::Link;
use crate::memory::{Memory, Span, copy};
use crate::protocol::Protocol;
use crate::protocol::ops::{Shape, Stage};
use crate::protocol::peers::PeerState;
use crate::remote::{Piece, Pinned, RemotePlace, RemoteRegion, Way};
use crate::{Error, ErrorKind, Outcome, Peer, RemoteKey, Status, error};

/// An access that has begun.
pub(super) struct Move {
    op: u32,
    /// That of the last piece which refers to its buffer or fetches for it, or zero.
    ticket: u64,
    pinned: Option<Pinned>,
    /// What it fails with, once it is stopped.
    error: Option<Error>,
}

impl Move {
    pub fn new(op: u32, ticket: u64, pinned: Option<Pinned>) -> Self {
        Self { op, ticket, pinned, error: None }
    }
}

#[derive(Default)]
pub(in crate::protocol) struct Moves {
    /// Oldest first. Only the last can still be in the backlog.
    all: VecDeque<Move>,
    /// The last piece's ticket, or zero once it is visible.
    awaited: u64,
    hastened: u64,
    /// How many messages had been sent before the last piece.
    sent_before: u64,
    /// An atomic may be under way, which a later frame could overtake.
    pub(super) is_updating: bool,
    /// What a try that was refused needs, until the program has been told of room.
    pub(super) refused: Option<(Way, usize)>,
    /// The region of the try that was copied last. Only one at a time is in the backlog.
    pub(super) region_of_try: RemotePlace,
}

impl Moves {
    #[inline(always)]
    pub fn have_landed(&self) -> bool {
        self.awaited == 0
    }

    pub fn hold_buffers(&self) -> bool {
        !self.all.is_empty()
    }
}

impl<L: Link> PeerState<L> {
    fn room_for(&mut self, way: Way, wanted: usize, is_pinned: bool) -> usize {
        let rdma = self.link.as_mut().and_then(L::rdma);
        rdma.map_or(0, |rdma| rdma.room(way, wanted, is_pinned))
    }

    /// # Safety
    /// As for [`Rdma::start`](crate::remote::Rdma::start).
    unsafe fn start_piece(&mut self, piece: Piece) -> u64 {
        let rdma = self.link.as_mut().and_then(L::rdma).expect("only such a link has room");
        // SAFETY: the caller's promise.
        let ticket = unsafe { rdma.start(piece) };
        self.await_ticket(ticket);
        ticket
    }

    pub(super) fn await_ticket(&mut self, ticket: u64) {
        let moves = &mut self.reach.moves;
        (moves.awaited, moves.sent_before) = (ticket, self.counters.messages_sent);
        self.steps += 1;
    }
}

impl<L: Link, M: Memory> Protocol<L, M> {
    /// Says where the peer's adapter has a region that was just attached.
    pub fn reach_by_rdma(&mut self, peer: Peer, key: RemoteKey, region: RemoteRegion) {
        let PeerState { link, reach, .. } = &mut self.peers[peer.slot()];
        if let Some(attachment) = reach.attachments.get_mut(&key) {
            attachment.remote = link.as_mut().and_then(L::rdma).map(|rdma| RemoteRegion {
                has_atomics: region.has_atomics && rdma.has_atomics(),
                ..region
            });
        }
    }

    /// Whether an RDMA access to the peer is not yet known to have taken effect.
    pub fn has_accesses_in_flight(&self, peer: Peer) -> bool {
        self.peers.get(peer).is_some_and(|state| !state.reach.moves.have_landed())
    }

    /// Does a whole put that has been checked, if the link can copy it as one piece.
    ///
    /// # Safety
    /// `local` must be valid for reading.
    pub(super) unsafe fn write_now(
        &mut self,
        slot: u32,
        deed: &Deed,
        (local, region): (Span, RemotePlace),
        batch: bool,
    ) -> bool {
        let state = &mut self.peers[slot];
        if !local.is_empty() {
            if state.room_for(Way::Put, local.len(), false) < local.len() {
                return false;
            }
            let remote = region.plus(deed.offset as usize);
            // SAFETY: there is room, and with no key the bytes are needed only for the call.
            unsafe { state.start_piece(Piece { way: Way::Put, local, key: None, remote }) };
        }
        self.list_as_unsettled(slot);
        self.send_signal(slot, deed, batch);
        true
    }

    /// Queues a copy of a try that takes several pieces, unless it would have to wait.
    pub(super) fn write_copy(
        &mut self,
        peer: Peer,
        deed: &Deed,
        (bytes, region): (&[u8], RemotePlace),
    ) -> Result<(), Error> {
        let state = &mut self.peers[peer.slot()];
        let has_room = state.clear && state.room_for(Way::Put, bytes.len(), false) > 0;
        if !has_room {
            (state.out.refused, state.reach.moves.refused) =
                (true, Some((Way::Put, bytes.len().max(1))));
            return Err(error::plain(ErrorKind::WouldBlock));
        }
        state.reach.moves.region_of_try = region;
        let mut memory = M::allocate(bytes.len()).ok_or(error::plain(ErrorKind::OutOfMemory))?;
        let room = memory.single_sink().expect("new memory is in one part");
        // SAFETY: it was allocated to hold that many bytes, which are then written.
        unsafe {
            copy(bytes.as_ptr(), room.as_ptr(), bytes.len());
            memory.set_single_filled(bytes.len());
        }
        let queue = |protocol: &mut Self, op| protocol.queue_access(op, *deed);
        self.post_by(Status::of_peer(peer), None, memory, queue)
    }

    /// Hands the link the pieces of a put or a get that has been checked. False if it has to wait.
    pub(super) fn launch_move(&mut self, slot: u32, access: u32, region: RemotePlace) -> bool {
        let (state, op) = (&mut self.peers[slot], &mut self.ops[access]);
        let (deed, len) = (op.deed, op.span.len());
        let way = if let Verb::Get = deed.verb { Way::Get } else { Way::Put };
        let all = &mut state.reach.moves.all;
        let begun = all.back().is_some_and(|it| it.op == access).then(|| all.pop_back()).flatten();
        let mut this = begun.unwrap_or_else(|| {
            let rdma = state.link.as_mut().and_then(L::rdma).filter(|_| op.shape == Shape::Single);
            let pinned = rdma.and_then(|rdma| rdma.pin(way, op.span));
            Move::new(access, 0, pinned)
        });
        let (key, cursor) = (this.pinned.as_ref().map(|it| it.key), &mut op.transfer.cursor);
        while cursor.done < len {
            let run = cursor.run(len - cursor.done, |part| op.memory.source(part));
            let local = run.part(0, state.room_for(way, run.len(), key.is_some()));
            if local.is_empty() {
                state.reach.moves.all.push_back(this);
                return false;
            }
            let remote = region.plus(deed.offset as usize + cursor.done);
            // SAFETY: the operation owns the memory, and its move outlasts the ticket below.
            let ticket = unsafe { state.start_piece(Piece { way, local, key, remote }) };
            if way == Way::Get || key.is_some() {
                this.ticket = ticket;
            }
            cursor.advance(local.len());
        }
        self.send_signal(slot, &deed, true);
        self.leave_backlog(slot, this);
        true
    }

    /// The link has all of an access, which ends now unless it has a ticket to wait for.
    pub(super) fn leave_backlog(&mut self, slot: u32, this: Move) {
        let access = this.op;
        if this.ticket == 0 {
            self.end_access(slot, access, Ok(()));
        } else {
            self.unlist_access(slot, access);
            self.ops[access].stage = Stage::Moving;
            self.peers[slot].reach.moves.all.push_back(this);
        }
    }

    /// Has an access fail once the adapter has let go of it. False if it has not begun.
    pub(super) fn stop_move(&mut self, slot: u32, access: u32, error: &Error) -> bool {
        let PeerState { link, reach, .. } = &mut self.peers[slot];
        let all = &mut reach.moves.all;
        let Some(at) = all.iter().rposition(|it| it.op == access) else { return false };
        let op = &self.ops[access];
        if let Some(rdma) = link.as_mut().and_then(L::rdma) {
            let first = at.checked_sub(1).map_or(0, |before| all[before].ticket) + 1;
            let last = all[at].ticket;
            // An old value that has come must still be taken, in its turn.
            if !(matches!(op.deed.verb, Verb::Fetch(_)) && last <= rdma.tickets().succeeded) {
                all[at].ticket = rdma.release(first..=last).unwrap_or(0);
            }
        }
        let has_written = match op.deed.verb {
            Verb::Put(_) => op.transfer.cursor.done > 0,
            verb => matches!(verb, Verb::Fetch(_)),
        };
        let error =
            error.with_outcome(if has_written { Outcome::Unknown } else { Outcome::NotDone });
        let is_free = all[at].ticket == 0;
        all[at].error = Some(error.clone());
        if op.stage == Stage::Accessing {
            self.unlist_access(slot, access);
        }
        if is_free {
            self.peers[slot].reach.moves.all.remove(at);
            self.ops.fail(access, error);
        } else {
            self.ops[access].stage = Stage::Stopping;
            self.stir(slot);
        }
        true
    }

    /// Ends the accesses that the adapter has finished with, and says whether there was news.
    pub(in crate::protocol) fn advance_moves(&mut self, slot: u32) -> bool {
        let state = &mut self.peers[slot];
        let moves = &mut state.reach.moves;
        if moves.have_landed() && !moves.hold_buffers() && moves.refused.is_none() {
            return false;
        }
        let Some(rdma) = state.link.as_mut().and_then(L::rdma) else { return false };
        let has_room = |&mut (way, len): &mut _| state.clear && rdma.room(way, len, false) > 0;
        let mut any = moves.refused.take_if(has_room).is_some();
        self.news |= any;
        let tickets = rdma.tickets();
        while let Some(&Move { op, ticket, .. }) = moves.all.front() {
            // One that has failed waits for the link's end, which has the cause and stops it.
            let is_over = match self.ops[op].stage {
                Stage::Moving => ticket <= tickets.succeeded,
                Stage::Stopping => ticket <= tickets.ended,
                _ => false,
            };
            if !is_over {
                break;
            }
            if let Verb::Fetch(_) = self.ops[op].deed.verb {
                self.ops[op].status.immediate = rdma.next_old();
            }
            let error = moves.all.pop_front().and_then(|it| it.error);
            self.ops.finish(op, error.map_or(Ok(()), Err));
            any = true;
        }
        if !moves.have_landed() && moves.awaited <= tickets.visible {
            (moves.awaited, moves.is_updating, any) = (0, false, true);
        }
        any
    }

    /// Whether every piece so far is visible. If that is not known, the link is asked to tell.
    pub(in crate::protocol) fn settle_moves(&mut self, slot: u32) -> bool {
        self.advance_moves(slot);
        let PeerState { link, reach, .. } = &mut self.peers[slot];
        let moves = &mut reach.moves;
        if !moves.have_landed() && mem::replace(&mut moves.hastened, moves.awaited) != moves.awaited
        {
            link.as_mut().and_then(L::rdma).into_iter().for_each(|rdma| rdma.hasten());
        }
        moves.have_landed()
    }

    /// Stops all the moves of a peer that has ended.
    pub(super) fn fail_moves(&mut self, slot: u32, error: &Error) {
        self.advance_moves(slot);
        let state = &mut self.peers[slot];
        let moves = &mut state.reach.moves;
        // A message that arrived vouches for the puts before it, but it may have passed an atomic.
        let is_vouched_for = state.out.acknowledged > moves.sent_before && !moves.is_updating;
        state.closing.lost |= !(moves.have_landed() || is_vouched_for);
        moves.refused = None;
        let going = moves.all.iter().filter(|it| it.error.is_none());
        for op in going.map(|it| it.op).collect::<Vec<_>>() {
            self.peers[slot].closing.lost |= self.ops[op].stage == Stage::Accessing;
            self.stop_move(slot, op, error);
        }
        self.advance_moves(slot);
    }
}
