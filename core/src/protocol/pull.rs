//! The receiver's side of a direct copy: reads chunks from the front while the sender writes
//! them from the back.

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
    chunk: usize,
    next: usize,
    /// How often others were copied for while this was the oldest, and waited for the sender.
    passed_over: u8,
    /// The ticket on the board, if the sender was invited to help.
    shared: Option<usize>,
    /// Stands in for it otherwise.
    own: Ticket,
    /// Why the pull is to stop, once the sender is no longer writing.
    stop: Option<Stop>,
}

enum Stop {
    /// A read failed, so the payload has to come in frames.
    Fetch,
    Fail(Error),
}

impl Pull {
    fn ticket<'a>(&'a self, direct: &'a dyn Direct) -> &'a Ticket {
        self.shared.map_or(&self.own, |index| &direct.inbound().tickets[index])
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
        self.ticket(direct).is_written_from(self.next)
            && direct.inbound().gate.commit(withdrawals_seen)
    }

    /// Takes the next chunk, if it starts before `limit`.
    fn take_chunk(&mut self, direct: &dyn Direct, limit: usize, pieces: &mut Pieces) -> bool {
        let at = self.next * self.chunk;
        let taken = self.stop.is_none()
            && at < limit
            && !pieces.is_full()
            && self.ticket(direct).take_front(self.next);
        if taken {
            self.next += 1;
            pieces.push(self.source.plus(at), self.room.part(at, self.chunk));
        }
        taken
    }

    /// The part that is this side's to copy if the sender does its share.
    fn own_share(&self) -> usize {
        if self.shared.is_some() && self.passed_over < PATIENCE {
            self.room.len().div_ceil(2)
        } else {
            self.room.len()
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
        for limit in [Pull::own_share, |pull: &Pull| pull.room.len()] {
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
    fn invite(&mut self, send: u64, pull: &Pull, chunks: usize) -> Option<usize> {
        let inb = &self.inb;
        let index = (0..TICKETS).find(|&i| inb.pulls.iter().all(|pull| pull.shared != Some(i)))?;
        let serial = inb.invitation_serial.wrapping_add(1);
        let direct = self.link.as_mut()?.direct()?;
        let (flags, place) = Place::encode(Some(direct.expose(pull.room)?));
        direct.inbound().tickets[index].open(serial, chunks);
        let header = Header::new(kind::INVITE, send, u64::from(serial) << 32 | index as u64);
        let body = encode_words([place, pull.room.len() as u64, pull.chunk as u64]);
        self.put(header.with_flags(flags), &body).then(|| {
            self.inb.invitation_serial = serial;
            index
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
                chunk,
                next: 0,
                passed_over: 0,
                shared: None,
                own,
                stop: None,
            };
            if chunks > 1 && op.memory.peers_may_write() {
                pull.shared = state.invite(send, &pull, chunks);
            }
            state.inb.pulls.push(pull);
        }
    }

    /// Stops a receive's pull, if it has one. False if the sender is still writing a chunk: the
    /// receive then fails with `error` when that ends.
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
        }
        self.stir(slot);
        secured
    }

    /// Whether a peer is still writing into a buffer that `chosen` picks, though its receive
    /// has been stopped.
    pub fn awaits_writer(&mut self, chosen: impl Fn(&M) -> bool) -> bool {
        self.ops.iter_mut().any(|op| op.stage == Stage::Stopping && chosen(&op.memory))
    }
}
