//! Reads a link's frames, and hands each to the code for its kind.

use super::peers::Phase;
use super::{Protocol, Violation};
use crate::credit::MAX_OFFERS;
use crate::frame::{Header, flag, kind};
use crate::link::{Incoming, Link, Place};
use crate::matching::{Offer, Source};
use crate::memory::{Memory, Span, copy};
use crate::remote::RemotePlace;

/// The most frames read from one link before the others, and the program, get their turn.
pub(super) const BATCH: usize = 256;
/// No peer that reads its link causes this many control frames to queue up.
const MAX_CONTROLS: usize = 8 * MAX_OFFERS;

/// What became of a frame.
pub(super) enum Fate {
    /// It completed a receive.
    Delivered,
    /// The same, and it is off the link already.
    Consumed,
    Handled,
    /// No receive wants it yet. It stays on the link, since the program is about to post more, or
    /// there is no memory to keep it in.
    Left,
}

impl<L: Link, M: Memory> Protocol<L, M> {
    pub(super) fn drain(&mut self, slot: u32) -> bool {
        let (Some(link), false) = (&mut self.peers[slot].link, self.raising.is_lending) else {
            return false;
        };
        let polled = link.poll();
        if matches!(link.peek(), Incoming::Nothing) {
            return polled;
        }
        let delivered = self.is_in_turn() && self.deliver_express(slot);
        // Looking further could cost a cache miss, and the program is waiting for these.
        delivered || self.read_frames(slot) | polled
    }

    #[inline(never)]
    fn read_frames(&mut self, slot: u32) -> bool {
        let mut delivered = false;
        for count in 0..BATCH {
            if self.peers[slot].phase != Phase::Open {
                return count > 0;
            }
            let incoming = self.peers[slot].link.as_mut().map_or(Incoming::Nothing, L::peek);
            let (header, body) = match incoming {
                Incoming::Frame(header, body) => (header, body),
                Incoming::Nothing => break,
                Incoming::Bulk(header) => match self.on_bulk(slot, header) {
                    Ok(moved) => return moved || count > 0,
                    Err(violation) => return self.expel(slot, violation),
                },
                Incoming::Ended => return self.on_link_ended(slot),
            };
            let fate = match header.kind() {
                kind::EAGER | kind::EAGER_ACKED => self.on_eager(slot, header, body, delivered),
                _ if header.is_raised() => {
                    self.raise(slot);
                    break;
                }
                _ => self.on_other(slot, header, body).map(|()| Fate::Handled),
            };
            let consumed = matches!(fate, Ok(Fate::Consumed));
            match fate {
                Ok(Fate::Delivered | Fate::Consumed) => delivered = true,
                Ok(Fate::Handled) => {}
                Ok(Fate::Left) => break,
                Err(violation) => return self.expel(slot, violation),
            }
            if let Some(link) = self.peers[slot].link.as_mut().filter(|_| !consumed) {
                link.consume(header);
            }
            // What is left is for the express path, or for receives that are yet to be posted.
            if delivered && self.is_in_turn() || consumed && self.express.is_empty() {
                break;
            }
        }
        true
    }

    /// Call it for any frame that may be answered.
    pub(super) fn check_controls(&self, slot: u32) -> Result<(), Violation> {
        if self.peers[slot].out.control.len() > MAX_CONTROLS {
            return Err("it asks for answers and reads none");
        }
        Ok(())
    }

    #[inline(never)]
    fn on_other(&mut self, slot: u32, header: Header, body: Span) -> Result<(), Violation> {
        self.check_controls(slot)?;
        let amount = usize::try_from(header.a).unwrap_or(usize::MAX);
        match header.kind() {
            kind::OFFER => return self.on_offer(slot, header, body),
            kind::FETCH => return self.on_fetch(slot, header, own_words::<1>(body)?[0]),
            kind::DATA => return self.on_data(slot, header, body),
            kind::PAUSE => self.on_pause(slot, header.a),
            kind::INVITE => return self.on_invite(slot, header, own_words(body)?),
            kind::FINISH => self.on_finish(slot, header),
            kind::WITHDRAW => self.on_withdraw(slot, header),
            kind::CREDIT => self.on_credit(slot, amount, header.has(flag::DECLINED)),
            kind::HUNGER => self.on_hunger(slot),
            kind::RECALL => self.on_recall(slot),
            kind::RELEASE => return self.on_release(slot, amount),
            kind::PUT..=kind::GET => return self.on_access(slot, header, body),
            kind::FETCHED => self.on_fetched(slot, header),
            kind::NUDGE => {}
            kind::ACTIVE_CREDIT => self.on_active_credit(slot, header),
            kind::FLUSH => self.on_flush(slot, header.a),
            kind::RECEIPT => return self.on_receipt(slot, header.a),
            kind::CLOSE => return self.on_close(slot, header.a),
            _ => return Err("it sent an unknown kind of frame"),
        }
        Ok(())
    }
}

/// An offer, and the length of its payload.
pub(super) fn parse_offer(header: Header, body: Span) -> Result<(Offer, usize), Violation> {
    let (send, len, source) = if header.has(flag::REMOTE) {
        let [send, len, address, key] = own_words(body)?;
        (send, len, Some(Source::Remote(RemotePlace { address, key: key as u32 })))
    } else {
        let [send, len, place] = own_words(body)?;
        (send, len, Place::decode(&header, place).map(Source::Direct))
    };
    let len = usize::try_from(len).map_err(|_| "it offered more than an address can count")?;
    Ok((Offer { send, source, taker: None }, len))
}

pub(super) fn own_words<const N: usize>(body: Span) -> Result<[u64; N], Violation> {
    // SAFETY: the link keeps the body readable until it is consumed.
    unsafe { words(body) }
}

/// Copies a control frame's body out of memory that the peer can still change.
///
/// # Safety
/// `body` must be valid for reading.
pub unsafe fn words<const N: usize>(body: Span) -> Result<[u64; N], Violation> {
    let mut words = [0_u64; N];
    if body.len() != size_of_val(&words) {
        return Err("it sent a control frame of the wrong length");
    }
    // SAFETY: the caller's promise, and the lengths are the same.
    unsafe { copy(body.as_ptr(), words.as_mut_ptr().cast(), body.len()) };
    Ok(words.map(u64::from_le))
}
