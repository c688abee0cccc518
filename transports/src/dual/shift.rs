//! Moves a link from a broken queue pair to its lanes, and from those to a new pair.

use std::time::Instant;

use selvedge_core::Violation;
use selvedge_core::frame::{Header, kind};
use selvedge_core::link::{Incoming, Link};

use super::renewal::Advice;
use super::replay::{self, Replay, handover, step};
use super::{DualLink, Inbound};
use crate::verbs::{Bundle, RETRY_TIME, VerbsLink};

/// A change that the protocol has to hear of.
pub(crate) enum Shift {
    /// The pair has broken. Call `hand_over` once the protocol has taken its last results.
    Loss,
    Gain,
}

impl DualLink {
    /// Whether the link has asked for `shift`, since the last time that this said so.
    pub fn take_alert(&mut self) -> bool {
        std::mem::take(&mut self.rest.has_alerted)
    }

    /// Reads the peer's handover frames, as far as the next change. `is_open` is false once the
    /// protocol has ended the peer.
    pub fn shift(&mut self, is_open: bool, now: Instant) -> Option<Shift> {
        self.rest.is_final |= !is_open;
        if self.rest.is_final {
            return None;
        }
        self.tell_of_appetite();
        self.tell_of_speeds();
        self.next_shift(now).unwrap_or_else(|violation| {
            self.end(violation);
            None
        })
    }

    fn end(&mut self, cause: &str) {
        self.rest.is_final = true;
        self.tcp().ruin(cause);
        self.pair.iter().for_each(|pair| pair.fail(cause));
    }

    fn next_shift(&mut self, now: Instant) -> Result<Option<Shift>, Violation> {
        loop {
            let head = self.tcp().peek();
            if let Some(pair) = &self.pair {
                if matches!(head, Incoming::Ended) || pair.main.is_breached() {
                    // What the pair has brought is still read, and its end is the link's.
                    pair.fail(&self.tcp_ref().cause());
                    self.rest.is_final = true;
                    return Ok(None);
                }
                if self.rest.why_no_pair.is_empty() {
                    self.rest.why_no_pair = pair.spread_fault().unwrap_or_default();
                }
                if pair.is_destroyed() {
                    return Ok(Some(Shift::Loss));
                }
            }
            if self.inbound == Inbound::Replay && self.rest.replay.is_spent()? {
                (self.inbound, self.rest.replay) = (Inbound::Lanes, Replay::default());
                self.tell(handover(step::SETTLED, 0));
            }
            let is_own = |header: &Header| header.kind() == kind::HANDOVER;
            match (self.inbound, head) {
                (_, Incoming::Nothing | Incoming::Ended) => return Ok(None),
                (Inbound::Replay, _) if !self.rest.replay.wants_more() => return Ok(None),
                (Inbound::Pair | Inbound::Replay, Incoming::Frame(header, _))
                    if is_own(&header)
                        && (step::RAIL..=step::SPEED).contains(&header.channel()) =>
                {
                    self.tcp().consume(header);
                    self.on_rail_word(header, now)?;
                }
                (Inbound::Pair, Incoming::Frame(header, _)) if is_own(&header) => {
                    // Its replay is read once this side's end can bring nothing more.
                    self.pair
                        .iter()
                        .for_each(|it| it.main.fail("the other side's end of it broke"));
                    if self.rest.why_no_pair.is_empty() {
                        continue;
                    }
                    return Ok(None);
                }
                (Inbound::Replay, Incoming::Frame(header, body)) if is_own(&header) => {
                    // SAFETY: the lanes keep a body as it is until it is consumed.
                    self.rest.replay.take(header, unsafe { body.as_slice() })?;
                    self.tcp().consume(header);
                    if self.rest.replay.is_whole() {
                        let cause = self.rest.why_no_pair.clone();
                        self.tcp().upkeep.note_failover(cause);
                    }
                }
                (Inbound::Lanes, Incoming::Frame(header, _)) if is_own(&header) => {
                    self.tcp().consume(header);
                    if self.on_word(header, now)? {
                        return Ok(Some(Shift::Gain));
                    }
                }
                (Inbound::Lanes, _) => return Ok(None),
                _ => return Err("it sent frames on TCP without leaving its queue pair"),
            }
        }
    }

    /// Says whether this side has moved to a new pair.
    fn on_word(&mut self, header: Header, now: Instant) -> Result<bool, Violation> {
        match header.channel() {
            step::SETTLED if self.rest.unsettled_from.take().is_some() => Ok(false),
            step::MOVED if self.rest.renewal.take_answer() => {
                self.inbound = if self.pair.is_some() { Inbound::Pair } else { Inbound::Replay };
                Ok(false)
            }
            step::MOVED if self.is_on_lanes() => {
                let standby = self.rest.standby.take().filter(|pair| pair.name() == header.a);
                self.move_to(standby.ok_or("it moved to a queue pair that was not made")?, now);
                self.inbound = Inbound::Pair;
                Ok(true)
            }
            _ => Err("it sent a handover frame out of turn"),
        }
    }

    pub(super) fn tell(&mut self, header: Header) {
        self.lanes().slip_in(header, &[][..]);
        self.lanes_hold_frames = !self.tcp().flush();
    }

    /// Whether all of the last pair is behind the two sides.
    fn is_on_lanes(&self) -> bool {
        self.pair.is_none() && self.inbound == Inbound::Lanes && self.rest.unsettled_from.is_none()
    }

    fn move_to(&mut self, mut pair: VerbsLink, now: Instant) {
        pair.continue_from(self.rest.epoch, self.rest.is_sealed);
        self.tell(handover(step::MOVED, pair.name()));
        (self.pair, self.generation) = (Some(Bundle::new(pair)), self.generation + 1);
        self.rest.why_no_pair.clear();
        self.rest.renewal.note_pair(now);
    }

    /// Replays what the broken pair may not have delivered, and says why it broke.
    pub fn hand_over(&mut self, now: Instant) -> &str {
        let mut pair = self.pair.take().expect("a loss has just been reported");
        let Some(remains) = pair.remains() else {
            self.inbound = Inbound::Lanes;
            self.end("it sent a packet that holds no whole frames");
            return "its queue pair broke";
        };
        self.rest.appetite.note_bundle(&pair);
        self.rest.unsettled_from = Some(self.last_wr_id + remains.wr_ids.succeeded);
        self.last_wr_id += remains.wr_ids.ended;
        (self.rest.epoch, self.rest.replay) = (remains.epoch, Replay::after(remains.arrived));
        if self.inbound == Inbound::Pair {
            self.inbound = Inbound::Replay;
        }
        replay::send(remains.unsent, self.lanes());
        self.tcp().flush();
        self.rest.renewal.note_loss(now);
        &self.rest.why_no_pair
    }

    /// Whether to dial for a new pair now. If not, the time to ask again, unless only news matters.
    pub fn wants_pair(&mut self, traffic: u64, now: Instant) -> Result<(), Option<Instant>> {
        let is_leaving = self.rest.is_final || self.rest.is_sealed || self.tcp().has_cause();
        let Self { rest, .. } = &self;
        let (traffic, is_missed) = match &self.pair {
            _ if is_leaving => return Err(None),
            Some(pair) if self.inbound == Inbound::Pair => {
                let is_missing = rest.appetite.is_missing(pair).ok_or(None)?;
                (Some(traffic), is_missing && !rest.renewal.is_flapping())
            }
            _ if self.is_on_lanes() => (self.has_tcp.then_some(traffic), self.has_had_a_pair()),
            _ => return Err(None),
        };
        match self.rest.renewal.advise(traffic, is_missed, now) {
            Advice::Try => Ok(()),
            Advice::WaitUntil(when) => Err(Some(when)),
            Advice::Wait => Err(None),
        }
    }

    /// Takes a pair that a handshake has made, and says whether this side has moved to it.
    ///
    /// The dialler learns last that the pair works, so it moves first.
    pub fn add_pair(&mut self, pair: VerbsLink, now: Instant) -> bool {
        let is_dialler = self.rest.renewal.is_dialler();
        let moves = is_dialler && self.is_on_lanes() && !self.rest.is_final;
        if moves {
            self.move_to(pair, now);
        } else if !is_dialler {
            self.rest.standby = Some(pair);
        } else if !self.add_further(pair, now) {
            self.rest.renewal.note_failure(now);
        }
        moves
    }

    /// A try for a new pair has failed. With no TCP either, the link ends after the peer timeout.
    pub fn note_no_pair(&mut self, why: &str, now: Instant) {
        let without = self.rest.renewal.note_failure(now) + RETRY_TIME;
        if !self.has_tcp && self.pair.is_none() && without > self.tcp().upkeep.timing().timeout() {
            let cause = format!(
                "{}. No other could be made for {} s, which is past SELVEDGE_PEER_TIMEOUT ({why}), \
                 and SELVEDGE_TRANSPORTS leaves out TCP",
                self.rest.why_no_pair,
                without.as_secs()
            );
            self.end(&cause);
        }
    }
}
