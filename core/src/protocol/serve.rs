//! The sender's side of a rendezvous: streams the payload, or helps to copy it.

use super::ops::Stage;
use super::peers::PeerState;
use super::{Protocol, Violation};
use crate::board::TICKETS;
use crate::envelope::ACTIVE_CHANNEL;
use crate::frame::{Header, flag, kind};
use crate::link::{Direct, Link, Pieces, Place, Put};
use crate::list::Chained;
use crate::memory::{Memory, Span};
use crate::{Outcome, Request};

/// The most data frames put on one link before the others get their turn.
const FRAMES_PER_TURN: usize = 8;

/// The receiver's leave to write chunks of a payload straight into its buffer.
#[derive(Clone, Copy)]
pub(super) struct Invitation {
    send: Request,
    ticket: usize,
    serial: u32,
    destination: Place,
    /// The part of the payload that `destination` is for.
    start: usize,
    len: usize,
    chunk: usize,
}

impl Invitation {
    /// After success, the caller has to put the ticket down.
    fn take_chunk(&self, payload: Span, direct: &mut dyn Direct, pieces: &mut Pieces) -> bool {
        let ticket = &direct.outbound().tickets[self.ticket];
        let index = direct.reaches(self.destination).then(|| ticket.take_back(self.serial));
        let Some(index) = index.flatten() else { return false };
        let Some(at) = index.checked_mul(self.chunk).filter(|&at| at < self.len) else {
            ticket.put_down(false);
            direct.nudge();
            return false;
        };
        let bytes = payload.part(self.start, self.len).part(at, self.chunk);
        pieces.push(self.destination.plus(at), bytes);
        pieces.count_chunk();
        true
    }
}

impl<L: Link, M: Memory> Protocol<L, M> {
    /// The send that a frame names. A cancelled one is gone, and frames about it are ignored.
    fn offered(&self, slot: u32, id: u64) -> Option<u32> {
        self.ops.named_by(self.peers[slot].peer, id, Stage::Offered)
    }

    pub(super) fn on_fetch(
        &mut self,
        slot: u32,
        header: Header,
        len: u64,
    ) -> Result<(), Violation> {
        let Some(send) = self.offered(slot, header.a) else { return Ok(()) };
        let op = &mut self.ops[send];
        if len > op.status.len as u64 {
            return Err("it asked for more than a message holds");
        }
        op.transfer.cursor = Default::default();
        (op.transfer.wanted, op.transfer.taker) = (len as usize, Some(header.b));
        if !std::mem::replace(&mut op.transfer.streaming, true) {
            self.peers[slot].out.streams.push_back(op.request);
        }
        self.stir(slot);
        Ok(())
    }

    pub(super) fn on_pause(&mut self, slot: u32, id: u64) {
        if let Some(send) = self.offered(slot, id) {
            self.ops[send].transfer.taker = None;
        }
    }

    /// Puts data frames on the link for the sends that were fetched.
    pub(super) fn stream(&mut self, slot: u32) -> bool {
        let mut frames = 0;
        while let Some(&request) = self.peers[slot].out.streams.front()
            && frames < FRAMES_PER_TURN
        {
            let send = self.offered(slot, request.0);
            let state = &mut self.peers[slot];
            let Some(send) = send else {
                state.out.streams.pop_front();
                continue;
            };
            let op = &mut self.ops[send];
            let (transfer, memory) = (&mut op.transfer, &op.memory);
            if let (Some(taker), Some(link)) = (transfer.taker, &mut state.link) {
                let done = transfer.cursor.done;
                let most = state.limits.chunk.min(transfer.wanted - done);
                let run = transfer.cursor.run(most, |part| memory.source(part));
                // SAFETY: the send owns the bytes, and `unoffer` ends the loan before it completes.
                match unsafe { link.lend(Header::new(kind::DATA, taker, done as u64), run) } {
                    Put::Full => break,
                    put => state.held |= put == Put::Held,
                }
                state.out.lender = Some(request);
                transfer.cursor.advance(run.len());
                frames += 1;
                if transfer.cursor.done < transfer.wanted {
                    continue;
                }
                transfer.all_sent = true;
            }
            (transfer.streaming, transfer.taker) = (false, None);
            state.out.streams.pop_front();
        }
        frames > 0
    }

    pub(super) fn on_invite(
        &mut self,
        slot: u32,
        header: Header,
        [place, len, chunk]: [u64; 3],
    ) -> Result<(), Violation> {
        let (ticket, start) = (header.b as u8 as usize, (header.b as u32 >> 8) as usize);
        let serial = (header.b >> 32) as u32;
        self.peers[slot].out.invitations.retain(|old| old.ticket != ticket);
        let Some(send) = self.offered(slot, header.a) else { return Ok(()) };
        let op = &self.ops[send];
        let sound = op.transfer.exposed
            && ticket < TICKETS
            && (1..len).contains(&chunk)
            && len <= op.status.len.saturating_sub(start) as u64;
        let destination = Place::decode(&header, place).filter(|_| sound);
        let destination = destination.ok_or("it sent an invitation that fits no message")?;
        let (len, chunk) = (len as usize, chunk as usize);
        let send = op.request;
        let invitation = Invitation { send, ticket, serial, destination, start, len, chunk };
        self.peers[slot].out.invitations.push_back(invitation);
        self.stir(slot);
        Ok(())
    }

    /// Writes a few chunks into receivers' buffers, one for each invitation.
    pub(super) fn help(&mut self, slot: u32) -> bool {
        let PeerState { peer, link, out, .. } = &mut self.peers[slot];
        let Some(direct) =
            link.as_mut().filter(|_| !out.invitations.is_empty()).and_then(L::direct)
        else {
            out.invitations.clear();
            return false;
        };
        direct.prepare_write();
        let mut pieces = Pieces::new();
        // Those that give a chunk stay, at the front. Those that have none left go.
        out.invitations.retain(|invitation| {
            let send = self.ops.named_by(*peer, invitation.send.0, Stage::Offered);
            pieces.is_full()
                || send.is_some_and(|send| {
                    invitation.take_chunk(self.ops[send].span, direct, &mut pieces)
                })
        });
        let taken = pieces.as_slice().len();
        if taken == 0 {
            return false;
        }
        // SAFETY: the sends own these bytes, and the tickets gave us these chunks.
        let written = unsafe { direct.write(&pieces) };
        for invitation in out.invitations.iter().take(taken) {
            direct.outbound().tickets[invitation.ticket].put_down(written);
        }
        direct.nudge();
        if !written {
            out.invitations.drain(..taken);
        }
        true
    }

    pub(super) fn on_finish(&mut self, slot: u32, header: Header) {
        let PeerState { link, out, .. } = &mut self.peers[slot];
        out.commits_seen = out.commits_seen.wrapping_add(header.has(flag::GATED).into());
        if let Some(remote) = link.as_mut().and_then(L::remote) {
            remote.conceal(header.a);
        }
        let Some(send) = self.offered(slot, header.a) else { return };
        self.unoffer(slot, send);
        if header.has(flag::DECLINED) {
            self.ops.fail(send, self.peers[slot].declined(&self.ops[send].status));
        } else {
            self.ops.succeed(send);
        }
        self.finish_flushes(slot);
    }

    /// Takes an offered send's buffer back from the link. The caller completes it.
    fn unoffer(&mut self, slot: u32, send: u32) {
        let state = &mut self.peers[slot];
        self.ops.slots.unlink(&mut state.out.offered, send);
        state.out.offered_count -= 1;
        if state.out.lender.take_if(|lender| *lender == self.ops[send].request).is_some()
            && let Some(link) = &mut state.link
        {
            link.reclaim();
        }
    }

    /// Takes an offer back at once, whatever the receiver is doing, and says what that leaves.
    pub(super) fn revoke(&mut self, slot: u32, send: u32) -> Outcome {
        self.unoffer(slot, send);
        let (state, transfer) = (&mut self.peers[slot], &self.ops[send].transfer);
        let commits = state.link.as_mut().filter(|_| transfer.exposed).and_then(|link| {
            let direct = link.direct().map(|direct| direct.outbound().gate.withdraw());
            direct.or_else(|| Some(link.remote()?.withdraw()))
        });
        // An active message's handler may have seen its header.
        let is_active = self.ops[send].status.channel == ACTIVE_CHANNEL;
        if is_active
            || transfer.all_sent
            || commits.is_some_and(|count| count != state.out.commits_seen)
        {
            Outcome::Unknown
        } else {
            Outcome::NotDone
        }
    }
}
