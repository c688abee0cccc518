//! The sender's side of a rendezvous: puts the RTS, and then streams the payload or helps to copy it.

use std::collections::VecDeque;

use crate::board::CURSORS;
use crate::body::Joined;
use crate::direct::{Direct, Pieces, Place};
use crate::envelope::ACTIVE_CHANNEL;
use crate::frame::{Header, encode_words, flag, kind};
use crate::link::{Link, Put};
use crate::list::{Chained, List};
use crate::memory::{Cursor, Memory, Span};
use crate::port::{Class, Port};
use crate::request::{Record, Requests, SendState, Side, Slot, State};
use crate::{MAX_RENDEZVOUS, Outcome, Peer, Request, Violation};

/// The most data frames put on one link before the others get their turn.
const FRAMES_PER_TURN: usize = 8;
const AWAITING_FIN: State = State::Send(SendState::Rendezvous);

#[derive(Default)]
struct Transfer {
    cursor: Cursor,
    /// How much of the payload the CTS asked for.
    wanted: usize,
    /// The receive that the data frames are for.
    receive: Option<u64>,
    /// The receiver may read the buffer directly.
    is_exposed: bool,
    /// It is among the sender's `streams`.
    is_streaming: bool,
    /// The receiver has been sent all that it asked for.
    has_sent_all: bool,
    /// The link may still be reading the buffer.
    has_lent: bool,
}

/// The receiver's leave to write chunks of a payload straight into its buffer.
#[derive(Clone, Copy)]
struct Invitation {
    send: Request,
    cursor: usize,
    serial: u32,
    destination: Place,
    /// The part of the payload that `destination` is for.
    start: usize,
    len: usize,
    chunk: usize,
}

impl Invitation {
    /// After success, the caller has to put the chunk cursor down.
    fn take_chunk(&self, payload: Span, direct: &mut dyn Direct, pieces: &mut Pieces) -> bool {
        let cursor = &direct.outbound().cursors[self.cursor];
        let index = direct.reaches(self.destination).then(|| cursor.take_back(self.serial));
        let Some(index) = index.flatten() else { return false };
        let Some(at) = index.checked_mul(self.chunk).filter(|&at| at < self.len) else {
            cursor.put_down(false);
            direct.nudge();
            return false;
        };
        let bytes = payload.part(self.start, self.len).part(at, self.chunk);
        pieces.push(self.destination.plus(at), bytes);
        pieces.count_chunk();
        true
    }
}

/// One peer's rendezvous sends.
#[derive(Default)]
pub(crate) struct Sender {
    /// Oldest first.
    sends: List,
    transfers: Side<Transfer>,
    /// The sends that have had a CTS, in turn.
    streams: VecDeque<Request>,
    invitations: VecDeque<Invitation>,
    /// The FINs so far that were also counted in the cancellation epoch.
    commits_seen: u32,
}

/// Puts a send's RTS on the link, and says whether it tells the receiver where the payload is.
fn put_rts<L: Link, M: Memory>(port: &mut Port<L>, send: &Record<M>, header: &[u8]) -> (Put, bool) {
    let (id, status) = (send.request().0, send.status());
    let frame = match status.channel {
        ACTIVE_CHANNEL => Header::of_active(kind::ACTIVE_RTS, &status, header.len()),
        _ => Header::of_message(kind::RTS, &status),
    };
    let counted = (Class::of_send(&status), status.len);
    if port.remote().is_some() && !port.has_room() {
        // Exposing may register the buffer, which is too costly to do for nothing.
        return (Put::Full, false);
    }
    if let Some(place) = port.remote().and_then(|remote| remote.expose(id, send.whole()?)) {
        let key = u64::from(place.generation) << 32 | u64::from(place.key);
        let words = [id, status.len as u64, place.address, key].map(u64::to_le_bytes);
        let stripes = port.remote().map(|remote| remote.stripes().to_vec()).unwrap_or_default();
        let body = Joined(header, Joined(words.as_flattened(), &stripes[..]));
        let put = port.put_message(frame.with_flags(flag::REMOTE), body, counted, true);
        if let Some(remote) = port.remote().filter(|_| put == Put::Full) {
            remote.conceal(id);
        }
        return (put, true);
    }
    let source = port.direct().and_then(|direct| direct.expose(send.whole()?));
    let (flags, place) = Place::encode(source);
    let words = encode_words([id, status.len as u64, place]);
    let body = Joined(header, &words[..]);
    (port.put_message(frame.with_flags(flags), body, counted, true), source.is_some())
}

impl Sender {
    pub fn is_idle(&self) -> bool {
        self.sends.is_empty()
    }

    pub fn has_work(&self) -> bool {
        !(self.streams.is_empty() && self.invitations.is_empty())
    }

    pub fn oldest(&self) -> Option<Slot> {
        self.sends.front()
    }

    /// How many messages were sent before the oldest unfinished rendezvous.
    pub fn sent_before_oldest<M>(&self, requests: &Requests<M>) -> u64 {
        self.oldest().map_or(u64::MAX, |send| requests[send].order - 1)
    }

    /// Starts a send, with its header if it is an active message. False if it has to wait.
    pub fn start<L: Link, M: Memory>(
        &mut self,
        port: &mut Port<L>,
        requests: &mut Requests<M>,
        send: Slot,
        header: &[u8],
    ) -> bool {
        if self.transfers.len() >= MAX_RENDEZVOUS {
            return false;
        }
        let (put, is_exposed) = put_rts(port, &requests[send], header);
        if put == Put::Full {
            return false;
        }
        port.counters.rendezvous_sent += 1;
        let record = &mut requests[send];
        (record.state, record.order) = (AWAITING_FIN, port.counters.messages_sent);
        record.side = self.transfers.insert(Transfer { is_exposed, ..Transfer::default() });
        requests.push_back(&mut self.sends, send);
        true
    }

    /// A frame about a send that has been cancelled is ignored, here and below.
    pub fn on_cts<M: Memory>(
        &mut self,
        requests: &Requests<M>,
        peer: Peer,
        frame: Header,
        len: u64,
    ) -> Result<(), Violation> {
        let Some(send) = requests.named_by(peer, frame.a, AWAITING_FIN) else { return Ok(()) };
        if len > requests[send].len as u64 {
            return Err("it asked for more than a message holds");
        }
        let transfer = &mut self.transfers[requests[send].side];
        (transfer.cursor, transfer.wanted) = (Cursor::default(), len as usize);
        transfer.receive = Some(frame.b);
        if !std::mem::replace(&mut transfer.is_streaming, true) {
            self.streams.push_back(requests[send].request());
        }
        Ok(())
    }

    pub fn on_pause<M: Memory>(&mut self, requests: &Requests<M>, peer: Peer, id: u64) {
        if let Some(send) = requests.named_by(peer, id, AWAITING_FIN) {
            self.transfers[requests[send].side].receive = None;
        }
    }

    /// Puts data frames on the link for the sends that have had a CTS, and says whether any went.
    pub fn stream<L: Link, M: Memory>(
        &mut self,
        port: &mut Port<L>,
        requests: &Requests<M>,
    ) -> bool {
        let mut frames = 0;
        while let Some(&request) = self.streams.front()
            && frames < FRAMES_PER_TURN
        {
            let Some(send) = requests.pending(request).map(|send| &requests[send]) else {
                self.streams.pop_front();
                continue;
            };
            let transfer = &mut self.transfers[send.side];
            if let Some(receive) = transfer.receive {
                let done = transfer.cursor.done;
                let most = port.chunk().min(transfer.wanted - done);
                let run = transfer.cursor.run(most, |part| send.memory.source(part));
                // SAFETY: the send owns the bytes, and `remove` ends the loan before it completes.
                if !unsafe {
                    port.lend(Header::new(kind::DATA, receive, done as u64), run, request.0)
                } {
                    break;
                }
                (transfer.has_lent, frames) = (true, frames + 1);
                transfer.cursor.advance(run.len());
                if transfer.cursor.done < transfer.wanted {
                    let is_turn_over = transfer.cursor.done % port.limits().turn() < run.len();
                    self.streams.rotate_left(is_turn_over.into());
                    continue;
                }
                transfer.has_sent_all = true;
            }
            (transfer.is_streaming, transfer.receive) = (false, None);
            self.streams.pop_front();
        }
        frames > 0
    }

    pub fn on_invite<M: Memory>(
        &mut self,
        requests: &Requests<M>,
        peer: Peer,
        frame: Header,
        [place, len, chunk]: [u64; 3],
    ) -> Result<(), Violation> {
        let (cursor, start) = (frame.b as u8 as usize, (frame.b as u32 >> 8) as usize);
        let serial = (frame.b >> 32) as u32;
        self.invitations.retain(|old| old.cursor != cursor);
        let Some(send) = requests.named_by(peer, frame.a, AWAITING_FIN) else { return Ok(()) };
        let record = &requests[send];
        let is_sound = self.transfers[record.side].is_exposed
            && cursor < CURSORS
            && (1..len).contains(&chunk)
            && len <= record.len.saturating_sub(start) as u64;
        let destination = Place::decode(&frame, place).filter(|_| is_sound);
        let destination = destination.ok_or("it sent an invitation that fits no message")?;
        let (send, len, chunk) = (record.request(), len as usize, chunk as usize);
        self.invitations.push_back(Invitation {
            send,
            cursor,
            serial,
            destination,
            start,
            len,
            chunk,
        });
        Ok(())
    }

    /// Writes a few chunks into receivers' buffers, one for each invitation.
    pub fn help<L: Link, M: Memory>(&mut self, port: &mut Port<L>, requests: &Requests<M>) -> bool {
        if self.invitations.is_empty() {
            return false;
        }
        let Some(direct) = port.direct() else {
            self.invitations.clear();
            return false;
        };
        direct.prepare_write();
        let mut pieces = Pieces::new();
        // Those that give a chunk stay, at the front. Those that have none left go.
        self.invitations.retain(|invitation| {
            let payload = requests.pending(invitation.send).and_then(|send| requests[send].whole());
            pieces.is_full()
                || payload.is_some_and(|it| invitation.take_chunk(it, direct, &mut pieces))
        });
        let taken = pieces.as_slice().len();
        if taken == 0 {
            return false;
        }
        // SAFETY: the sends own these bytes, and the chunk cursors gave us these chunks.
        let is_written = unsafe { direct.write(&pieces) };
        for invitation in self.invitations.iter().take(taken) {
            direct.outbound().cursors[invitation.cursor].put_down(is_written);
        }
        direct.nudge();
        if !is_written {
            self.invitations.drain(..taken);
        }
        true
    }

    /// Gives the send that the FIN is for, which the caller completes.
    pub fn on_fin<L: Link, M: Memory>(
        &mut self,
        port: &mut Port<L>,
        requests: &mut Requests<M>,
        peer: Peer,
        frame: Header,
    ) -> Option<Slot> {
        self.commits_seen = self.commits_seen.wrapping_add(frame.has(flag::COUNTED).into());
        if let Some(remote) = port.remote() {
            remote.conceal(frame.a);
        }
        let send = requests.named_by(peer, frame.a, AWAITING_FIN)?;
        self.remove(port, requests, send);
        Some(send)
    }

    /// Takes a send's buffer back from the link.
    fn remove<L: Link, M>(
        &mut self,
        port: &mut Port<L>,
        requests: &mut Requests<M>,
        send: Slot,
    ) -> Transfer {
        requests.unlink(&mut self.sends, send);
        let transfer = self.transfers.remove(requests[send].side);
        if let Some(link) = port.link().filter(|_| transfer.has_lent) {
            link.reclaim(requests[send].request().0);
        }
        transfer
    }

    /// Takes a send back at once, whatever the receiver is doing. It gives how far the message got,
    /// and the frame that tells the receiver. The caller fails the send.
    pub fn withdraw<L: Link, M>(
        &mut self,
        port: &mut Port<L>,
        requests: &mut Requests<M>,
        send: Slot,
    ) -> (Outcome, Header) {
        let Transfer { is_exposed, has_sent_all, .. } = self.remove(port, requests, send);
        let commits = port.link().filter(|_| is_exposed).and_then(|link| {
            let direct = link.direct().map(|direct| direct.outbound().epoch.withdraw());
            direct.or_else(|| Some(link.remote()?.withdraw()))
        });
        // An active message's handler may have seen its header.
        let may_have_arrived = requests[send].channel == ACTIVE_CHANNEL
            || has_sent_all
            || commits.is_some_and(|count| count != self.commits_seen);
        let frame = Header::new(kind::WITHDRAW, requests[send].request().0, 0);
        (
            if may_have_arrived { Outcome::Unknown } else { Outcome::NotDone },
            frame.with_flags(if is_exposed { flag::COUNTED } else { 0 }),
        )
    }

    /// Forgets the turns of sends that have all been withdrawn.
    pub fn clear(&mut self) {
        (self.streams, self.invitations) = Default::default();
    }
}
