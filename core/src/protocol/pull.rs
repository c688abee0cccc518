//! The receiver's side of a direct copy: reads chunks from the front while the sender writes
//! them from the back.

use std::ops::Range;

use super::Protocol;
use super::ops::Stage;
use super::peers::PeerState;
use crate::Error;
use crate::board::{MAX_CHUNKS, TICKETS, Ticket};
use crate::frame::{Header, encode_words, flag, kind};
use crate::link::{Direct, Link, Pieces, Place};
use crate::matching::Source;
use crate::memory::{Memory, Span};

/// After this many, the sender is taken not to be helping.
const PATIENCE: u8 = 4;

pub(super) struct Pull {
    receive: u32,
    source: Place,
    room: Span,
    /// The part of the room that is cut into chunks.
    body: Range<usize>,
    /// The bytes before and after `body` are the receiver's alone, and it has yet to read them.
    owes_edges: bool,
    chunk: usize,
    next: usize,
    /// How often others were copied for while this was the oldest, and waited for the sender.
    passed_over: u8,
    /// The ticket on the board, if the sender was invited to help.
    shared: Option<Shared>,
    /// Stands in for it otherwise.
    own: Ticket,
    /// Why the pull is to stop, once the sender is no longer writing.
    stop: Option<Stop>,
}

struct Shared {
    ticket: usize,
    /// The sender's name for the pull's `body`.
    place: Place,
}

enum Stop {
    /// A read failed, so the payload has to come in frames.
    Fetch,
    Fail(Error),
}

impl Pull {
    fn ticket<'a>(&'a self, direct: &'a dyn Direct) -> &'a Ticket {
        self.shared.as_ref().map_or(&self.own, |shared| &direct.inbound().tickets[shared.ticket])
    }

    fn chunks(&self) -> usize {
        self.body.len().div_ceil(self.chunk)
    }

    /// The chunk that starts `at` bytes into the body.
    fn chunk_at(&self, at: usize) -> Span {
        self.room.part(self.body.start, self.body.len()).part(at, self.chunk)
    }

    /// After success the ticket is the sender's alone, and `secure` no longer looks at it.
    fn evict(&mut self, direct: &mut dyn Direct) {
        let held = self.ticket(direct).chunk_in_hand().filter(|&index| index < self.chunks());
        let held = held.map(|index| self.chunk_at(index * self.chunk));
        let (Some(shared), Some(chunk)) = (&self.shared, held) else { return };
        // SAFETY: it is a chunk of the admitted body, which the receive owns until the pull ends.
        if unsafe { direct.evict(shared.ticket, shared.place, chunk) } {
            self.shared = None;
        }
    }

    /// Keeps the sender from taking more chunks, and says whether the buffer is ours alone.
    fn secure(&self, direct: &dyn Direct) -> bool {
        !self.ticket(direct).close() || direct.peer_is_gone()
    }

    /// Whether the pull is over, with or without its payload. It says so only once.
    fn settle(&self, direct: &dyn Direct, withdrawals_seen: u32) -> bool {
        if self.stop.is_some() {
            return self.secure(direct);
        }
        !self.owes_edges
            && self.ticket(direct).is_written_from(self.next)
            && direct.inbound().gate.commit(withdrawals_seen)
    }

    /// Takes the edges, and the next chunk if it starts before `limit`.
    fn take_chunk(&mut self, direct: &dyn Direct, limit: usize, pieces: &mut Pieces) -> bool {
        if self.stop.is_some() || pieces.is_full() {
            return false;
        }
        let (at, before) = (self.next * self.chunk, pieces.as_slice().len());
        if std::mem::take(&mut self.owes_edges) {
            for edge in [0..self.body.start, self.body.end..self.room.len()] {
                if !edge.is_empty() {
                    pieces
                        .push(self.source.plus(edge.start), self.room.part(edge.start, edge.len()));
                }
            }
        }
        if at < limit && self.ticket(direct).take_front(self.next) {
            self.next += 1;
            pieces.push(self.source.plus(self.body.start + at), self.chunk_at(at));
        }
        let taken = pieces.as_slice().len() > before;
        if taken {
            pieces.count_chunk();
        }
        taken
    }

    /// The part that is this side's to copy if the sender does its share.
    fn own_share(&self) -> usize {
        if self.shared.is_some() && self.passed_over < PATIENCE {
            self.body.len().div_ceil(2)
        } else {
            self.body.len()
        }
    }
}

impl<L: Link> PeerState<L> {
    /// Copies a few chunks. It takes from the sender's share only when its own is done, so that
    /// the same core keeps copying the same part of a buffer that is used again.
    fn copy_chunks(&mut self) -> bool {
        let (Some(direct), pulls) = (self.link.as_mut().and_then(L::direct), &mut self.inb.pulls)
        else {
            return false;
        };
        if pulls.is_empty() || !direct.inbound().gate.is_open(self.inb.withdrawals_seen) {
            return false;
        }
        let (mut pieces, mut taken) = (Pieces::new(), [false; TICKETS]);
        for limit in [Pull::own_share, |pull: &Pull| pull.body.len()] {
            for (pull, taken) in pulls.iter_mut().zip(&mut taken) {
                *taken = pull.take_chunk(direct, limit(pull), &mut pieces);
            }
            if taken.contains(&true) {
                pulls[0].passed_over = pulls[0].passed_over.saturating_add((!taken[0]).into());
                // SAFETY: the receives own the rooms, and the tickets gave us these parts of them.
                if !unsafe { direct.read(&pieces) } {
                    let failed = pulls.iter_mut().zip(taken).filter(|&(_, taken)| taken);
                    failed.for_each(|(pull, _)| pull.stop = Some(Stop::Fetch));
                }
                return true;
            }
        }
        false
    }

    /// Asks the sender to write its share. Without room on the link, the receiver copies alone.
    fn invite(&mut self, send: u64, pull: &mut Pull) -> Option<()> {
        let (inb, direct) = (&self.inb, self.link.as_mut()?.direct()?);
        let is_in_use = |ticket| {
            let mut invited = inb.pulls.iter().filter_map(|pull| pull.shared.as_ref());
            // An evicted sender still puts its ticket down when it resumes.
            invited.any(|it| it.ticket == ticket) || direct.inbound().is_being_written(ticket)
        };
        let ticket = (0..TICKETS).find(|&ticket| !is_in_use(ticket))?;
        let serial = inb.invitation_serial.wrapping_add(1);
        // SAFETY: the receive owns the room, and is about to fill it.
        let (body, place) = unsafe { direct.admit(pull.room) }?;
        let chunks = Some(body.len().div_ceil(pull.chunk)).filter(|&chunks| chunks > 1)?;
        direct.inbound().tickets[ticket].open(serial, chunks);
        let (flags, word) = Place::encode(Some(place));
        let names = u64::from(serial) << 32 | (body.start as u64) << 8 | ticket as u64;
        let words = encode_words([word, body.len() as u64, pull.chunk as u64]);
        self.put(Header::new(kind::INVITE, send, names).with_flags(flags), &words).then(|| {
            self.inb.invitation_serial = serial;
            (pull.owes_edges, pull.body) = (body.len() < pull.room.len(), body);
            pull.shared = Some(Shared { ticket, place });
        })
    }
}

impl<L: Link, M: Memory> Protocol<L, M> {
    /// Starts the pulls that there are tickets for, copies a little, and ends those that are over.
    pub(super) fn advance_pulls(&mut self, slot: u32) -> bool {
        let ended = self.end_pulls(slot);
        self.start_pulls(slot);
        // Once a receive is complete, the program hears of it before another copy starts.
        ended || self.peers[slot].copy_chunks() | self.end_pulls(slot)
    }

    fn end_pulls(&mut self, slot: u32) -> bool {
        let (mut at, mut any) = (0, false);
        loop {
            let PeerState { link, inb, counters, .. } = &mut self.peers[slot];
            let Some(pull) = inb.pulls.get(at) else { return any };
            if !link
                .as_mut()
                .and_then(L::direct)
                .is_some_and(|d| pull.settle(d, inb.withdrawals_seen))
            {
                at += 1;
                continue;
            }
            let Pull { receive, room, stop, .. } = inb.pulls.remove(at);
            match stop {
                Some(Stop::Fail(error)) => self.ops.fail(receive, error),
                Some(Stop::Fetch) => self.fetch(slot, receive),
                None => {
                    counters.received_directly += 1;
                    self.finish_offer(slot, self.ops[receive].transfer.message, flag::GATED);
                    // SAFETY: every chunk was read by this side or written by the other.
                    unsafe { self.finish_receive(receive, room.len()) };
                }
            }
            any = true;
        }
    }

    fn start_pulls(&mut self, slot: u32) {
        while self.peers[slot].inb.pulls.len() < TICKETS
            && let Some((send, Source::Direct(source), receive)) = self.next_to_pull(slot)
        {
            let state = &mut self.peers[slot];
            let Some(direct) = state.link.as_mut().and_then(L::direct) else { return };
            let op = &mut self.ops[receive];
            op.stage = Stage::Pulling;
            let room = op.span.part(0, op.transfer.wanted);
            let chunk = direct.chunk(room.len()).max(room.len() / MAX_CHUNKS + 1);
            let chunks = room.len().div_ceil(chunk);
            let own = Ticket::default();
            own.open(0, chunks);
            let mut pull = Pull {
                receive,
                source,
                room,
                body: 0..room.len(),
                owes_edges: false,
                chunk,
                next: 0,
                passed_over: 0,
                shared: None,
                own,
                stop: None,
            };
            if chunks > 1 && op.memory.peers_may_write() {
                state.invite(send, &mut pull);
            }
            state.inb.pulls.push(pull);
        }
    }

    /// Stops a receive's pull, if it has one. False if the sender is still writing a chunk: the
    /// receive then fails with `error` when that ends, or `evict_writer` has shut the sender out.
    pub(super) fn stop_pull(&mut self, slot: u32, receive: u32, error: &Error) -> bool {
        let PeerState { link, inb, .. } = &mut self.peers[slot];
        let Some(at) = inb.pulls.iter().position(|pull| pull.receive == receive) else {
            return true;
        };
        let secured = link.as_mut().and_then(L::direct).is_none_or(|d| inb.pulls[at].secure(d));
        if secured {
            inb.pulls.remove(at);
        } else {
            inb.pulls[at].stop = Some(Stop::Fail(error.clone()));
            self.ops[receive].stage = Stage::Stopping;
            self.schedule_eviction(slot, receive);
        }
        self.stir(slot);
        secured
    }

    /// Tries to take a stopped receive's buffer back from a sender that has not ended its chunk.
    pub(super) fn evict_writer(&mut self, receive: u32) {
        let slot = self.ops[receive].status.peer.slot();
        let PeerState { link, inb, .. } = &mut self.peers[slot];
        let pull = inb.pulls.iter_mut().find(|pull| pull.receive == receive);
        let (Some(pull), Some(direct)) = (pull, link.as_mut().and_then(L::direct)) else { return };
        pull.evict(direct);
        self.schedule_eviction(slot, receive);
        self.stir(slot);
    }

    /// A sender that has been stopped sends no wake-up, so the receive's deadline is the timer.
    fn schedule_eviction(&mut self, slot: u32, receive: u32) {
        let direct = self.peers[slot].link.as_mut().and_then(L::direct);
        if let Some(when) = direct.and_then(|direct| direct.eviction_time()) {
            self.time(receive, when);
        }
    }

    /// Whether a peer is still writing into a buffer that `chosen` picks, though its receive
    /// has been stopped.
    pub fn awaits_writer(&mut self, chosen: impl Fn(&M) -> bool) -> bool {
        self.ops.iter_mut().any(|op| op.stage == Stage::Stopping && chosen(&op.memory))
    }
}
