//! The receiving half of a link of lanes. The calls are those of [`Link`](crate::link::Link).

use super::inbound::{Head, READ_LEN};
use super::{Connection, Lanes};
use crate::Violation;
use crate::frame::{Header, flag};
use crate::link::Incoming;
use crate::segments::Batch;

pub const PEER_LEFT: &str = "its process ended, or dropped the link, without closing it";

impl<C: Connection> Lanes<C> {
    /// Reads the connections, and sends what is due. Says whether anything happened.
    pub fn poll(&mut self) -> bool {
        self.notice_losses();
        let wants_bytes = matches!(self.peek(), Incoming::Nothing | Incoming::Bulk(_));
        let mut worked = std::mem::take(&mut self.has_news);
        if self.is_blocked || self.owes_acknowledgement() {
            worked |= self.flush();
        }
        if wants_bytes {
            worked |= self.fill();
        }
        worked
    }

    /// Takes the acknowledgements that have come, even from behind a grant of credit or a message.
    pub(super) fn hear_acknowledgements(&mut self) {
        if self.all.iter().all(|lane| lane.inbound.queue.len() < READ_LEN) {
            self.has_news |= self.fill();
        }
        let heard = self.all.iter().filter_map(|lane| Some(lane.inbound.foresee_sequence()?.b));
        if let Some(Err(violation)) = heard.max().map(|it| self.outbound.on_acknowledgement(it)) {
            self.ruin(violation);
        }
    }

    /// A lane whose frames are early is read too, since what is missing may have been sent again there.
    #[inline]
    fn fill(&mut self) -> bool {
        let (mut any, mut queued) = (false, 0);
        for lane in &mut self.all {
            let inbound = &mut lane.inbound;
            let most = inbound.read_len();
            if inbound.bulk_len(self.received).is_none()
                && lane.connection.fill(&mut inbound.queue, most)
            {
                inbound.note_filled();
                any = true;
            }
            queued += if lane.is_lost { 0 } else { inbound.queue.len() };
        }
        if queued > 4 * self.sizes.window.max(super::MAX_WHOLE_BODY) {
            self.ruin("it sent far more than it had had acknowledged");
        }
        any
    }

    #[inline]
    pub fn peek(&mut self) -> Incoming {
        match self.next_in_order() {
            _ if self.is_ruined => Incoming::Ended,
            Ok(Incoming::Nothing) if self.cause.is_some() && self.has_had_all() => Incoming::Ended,
            Ok(incoming) => incoming,
            Err(violation) => {
                self.ruin(violation);
                Incoming::Ended
            }
        }
    }

    #[inline]
    fn next_in_order(&mut self) -> Result<Incoming, Violation> {
        let (mut found, mut at) = (Incoming::Nothing, 0);
        while let Some(lane) = self.all.get_mut(at) {
            match lane.inbound.head(&mut self.received)? {
                Head::Frame(header, body) => {
                    self.current = at;
                    return Ok(Incoming::Frame(header, body));
                }
                Head::Sequence(header) => {
                    self.on_sequence(header)?;
                    continue;
                }
                Head::Bulk(header) if !lane.connection.has_ended() => {
                    found = Incoming::Bulk(header)
                }
                Head::Bulk(_) | Head::Nothing => {}
            }
            at += 1;
        }
        Ok(found)
    }

    #[cold]
    fn has_had_all(&self) -> bool {
        self.last_offset.is_some_and(|last| self.received >= last)
            || self.all.iter().all(|lane| lane.connection.has_ended())
    }

    fn on_sequence(&mut self, header: Header) -> Result<(), Violation> {
        self.has_news = true;
        if header.has(flag::CALL) {
            self.acknowledger.ask_at(header.a);
        }
        if header.has(flag::DECLINED) {
            self.last_offset = Some(header.a);
            self.give_up(PEER_LEFT.into());
        }
        self.outbound.on_acknowledgement(header.b)
    }

    #[inline]
    pub fn consume(&mut self, header: Header) {
        let lane = &mut self.all[self.current];
        let end = lane.inbound.consume(header);
        lane.traffic.received += end - std::mem::replace(&mut self.received, end);
    }

    /// # Safety
    /// `room` must be valid for writing.
    pub unsafe fn read_bulk(&mut self, room: Option<Batch>) -> Option<usize> {
        for lane in &mut self.all {
            let Some(len) = lane.inbound.bulk_len(self.received) else { continue };
            let (connection, queue) = lane.inlet();
            let Some(room) = room.filter(|room| room.suits_vectors()) else {
                // The bytes then come as frames.
                match connection.fill(queue, READ_LEN) {
                    true => return Some(0),
                    false => continue,
                }
            };
            // SAFETY: the caller vouches for the room.
            let count = unsafe { connection.read(room.first(len), queue) };
            if count > 0 {
                self.received = lane.inbound.note_bulk_read(count);
                lane.traffic.received += count as u64;
                return Some(count);
            }
        }
        None
    }
}
