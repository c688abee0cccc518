//! The receiver's side of a rendezvous by RDMA: has the adapter read the payload, and then checks
//! that the sender had not taken it back.

use super::Protocol;
use super::ops::Stage;
use super::peers::PeerState;
use crate::Error;
use crate::frame::flag;
use crate::link::Link;
use crate::matching::Source;
use crate::memory::Memory;

/// No further read starts while this many are under way, or this much is still to come.
/// Each may have its buffer registered, which counts against the locked-memory limit.
const MOST_READS: usize = 64;
const ENOUGH_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(super) struct Reads {
    all: Vec<Read>,
    /// Reads that have completed their receives.
    commits: u32,
    asking: bool,
}

struct Read {
    receive: u32,
    len: usize,
    state: State,
}

enum State {
    Moving,
    Landed,
    /// The question that is on its way to the gate counts it among the commits.
    Asked,
    /// It is good unless it is among the sender's first so many withdrawals.
    Answered(u32),
    /// Once the adapter has let go of its buffer, the receive fails, unless it is returning.
    Stopped(Error),
}

impl Reads {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    fn has_room(&self) -> bool {
        let moving = self.all.iter().filter(|read| matches!(read.state, State::Moving));
        self.all.len() < MOST_READS
            && moving.fold(0, |sum, read| read.len.saturating_add(sum)) < ENOUGH_BYTES
    }

    fn position(&self, receive: u32) -> Option<usize> {
        self.all.iter().position(|read| read.receive == receive)
    }
}

impl<L: Link> PeerState<L> {
    pub(super) fn awaits_adapter(&self) -> bool {
        !self.inb.reads.is_empty() || self.reach.moves.hold_buffers()
    }

    /// Takes the gate's answer, and asks about what has landed since.
    fn consult_gate(&mut self) -> bool {
        let (Some(remote), reads) = (self.link.as_mut().and_then(L::remote), &mut self.inb.reads)
        else {
            return false;
        };
        let answer = remote.gate_answer();
        if let Some(withdrawals) = answer {
            reads.asking = false;
            let asked = reads.all.iter_mut().filter(|read| matches!(read.state, State::Asked));
            asked.for_each(|read| read.state = State::Answered(withdrawals));
        }
        if reads.asking || !reads.all.iter().any(|read| matches!(read.state, State::Landed)) {
            return answer.is_some();
        }
        let mut commits = reads.commits;
        for read in &mut reads.all {
            if matches!(read.state, State::Landed) {
                read.state = State::Asked;
            }
            let may_commit = matches!(read.state, State::Asked | State::Answered(_));
            commits = commits.wrapping_add(may_commit.into());
        }
        reads.asking = true;
        remote.ask_gate(commits);
        true
    }

    /// A read that no withdrawal still on its way can be about.
    fn take_good_read(&mut self) -> Option<Read> {
        let (reads, seen) = (&mut self.inb.reads, self.inb.withdrawals_seen);
        let is_good = |read: &Read| match read.state {
            State::Answered(withdrawals) => seen.wrapping_sub(withdrawals).cast_signed() >= 0,
            _ => false,
        };
        let at = reads.all.iter().position(is_good)?;
        reads.commits = reads.commits.wrapping_add(1);
        self.counters.received_directly += 1;
        Some(reads.all.remove(at))
    }
}

impl<L: Link, M: Memory> Protocol<L, M> {
    pub(super) fn advance_reads(&mut self, slot: u32) -> bool {
        // The question goes first, so that it does not wait behind more payload.
        let mut worked = self.collect_landed(slot) | self.peers[slot].consult_gate();
        while let Some(Read { receive, len, .. }) = self.peers[slot].take_good_read() {
            self.finish_offer(slot, self.ops[receive].transfer.message, flag::GATED);
            // SAFETY: the adapter wrote all of it.
            unsafe { self.finish_receive(receive, len) };
            worked = true;
        }
        worked | self.start_reads(slot)
    }

    fn collect_landed(&mut self, slot: u32) -> bool {
        let mut any = false;
        while let Some(remote) = self.peers[slot].link.as_mut().and_then(L::remote)
            && let Some(receive) = remote.next_landed()
        {
            let reads = &mut self.peers[slot].inb.reads;
            let Some(at) = reads.position(receive) else { continue };
            let state = std::mem::replace(&mut reads.all[at].state, State::Landed);
            if let State::Stopped(error) = state {
                reads.all.remove(at);
                match self.ops[receive].stage {
                    Stage::Returning => self.wait_again(receive),
                    _ => self.ops.fail(receive, error),
                }
            }
            any = true;
        }
        any
    }

    fn start_reads(&mut self, slot: u32) -> bool {
        let mut any = false;
        while self.peers[slot].inb.reads.has_room()
            && let Some((_, Source::Remote(from), receive)) = self.next_to_pull(slot)
        {
            let (state, op) = (&mut self.peers[slot], &mut self.ops[receive]);
            let room = op.span.part(0, op.transfer.wanted);
            let remote = state.link.as_mut().and_then(L::remote);
            // SAFETY: the receive owns the room, and does not end before the link has freed it.
            if remote.is_some_and(|remote| unsafe { remote.start_read(receive, from, room) }) {
                op.stage = Stage::Reading;
                state.inb.reads.all.push(Read { receive, len: room.len(), state: State::Moving });
            } else {
                self.fetch(slot, receive);
            }
            any = true;
        }
        any
    }

    /// Stops a receive's read. False if the adapter is still writing: the receive then fails with
    /// `error` when that ends.
    pub(super) fn stop_read(&mut self, slot: u32, receive: u32, error: &Error) -> bool {
        let PeerState { link, inb, .. } = &mut self.peers[slot];
        let Some(at) = inb.reads.position(receive) else { return true };
        let secured = !matches!(inb.reads.all[at].state, State::Moving)
            || link.as_mut().and_then(L::remote).is_none_or(|remote| remote.stop_read(receive));
        if secured {
            inb.reads.all.remove(at);
        } else {
            inb.reads.all[at].state = State::Stopped(error.clone());
            self.ops[receive].stage = Stage::Stopping;
        }
        self.stir(slot);
        secured
    }

    /// Has a receive whose read was just stopped wait again when that ends, instead of failing.
    pub(super) fn return_when_landed(&mut self, slot: u32, receive: u32) {
        if self.peers[slot].inb.reads.position(receive).is_some() {
            self.ops[receive].stage = Stage::Returning;
        }
    }

    /// Has a returning receive fail with `error` after all.
    pub(super) fn stop_returning(&mut self, slot: u32, receive: u32, error: Error) {
        let reads = &mut self.peers[slot].inb.reads;
        if let Some(at) = reads.position(receive) {
            (reads.all[at].state, self.ops[receive].stage) =
                (State::Stopped(error), Stage::Stopping);
        }
    }

    /// Has an ended peer's RDMA end soon, whatever the network does.
    pub(super) fn abort_reads(&mut self, slot: u32) {
        let state = &mut self.peers[slot];
        if state.awaits_adapter()
            && let Some(remote) = state.link.as_mut().and_then(L::remote)
        {
            remote.abort();
        }
    }

    /// Whether an adapter is still using any operation's buffer.
    pub fn awaits_adapter(&self) -> bool {
        self.peers.iter().any(PeerState::awaits_adapter)
    }
}
