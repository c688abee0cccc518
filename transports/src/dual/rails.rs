//! Further queue pairs for a link that has one: rails for long payloads, or a faster port that is back.

use std::time::Instant;

use selvedge_core::Violation;
use selvedge_core::frame::Header;

use super::replay::{handover, step};
use super::{DualLink, Inbound};
use crate::verbs::{Bundle, Occupied, VerbsLink};

/// Payloads from this length count towards rails, which are sought once they come to `RAILS_FROM`.
const LONG: usize = 512 << 10;
const RAILS_FROM: u64 = 2 << 20;
const LONGEST_STRIDE: u64 = 1 << 30;

/// What a link wants beyond its first pair.
#[derive(Default)]
pub(super) struct Appetite {
    long_bytes: u64,
    /// At this count the worker is told again, since a quiet link stops trying.
    noticed_at: u64,
    has_news: bool,
    wants_rails: bool,
    /// The most pairs, and the fastest main pair, that the link has had.
    most_pairs: usize,
    best_gbps: u16,
}

impl Appetite {
    pub fn note_bundle(&mut self, bundle: &Bundle) {
        self.most_pairs = self.most_pairs.max(bundle.count());
        self.best_gbps = self.best_gbps.max(bundle.main.gbps());
    }

    /// `None` if no further pair is wanted. Otherwise whether the link has had more than it has.
    pub fn is_missing(&self, bundle: &Bundle) -> Option<bool> {
        let is_slower = bundle.main.gbps() < self.best_gbps;
        (bundle.is_open() && (self.wants_rails || is_slower))
            .then(|| is_slower || bundle.count() < self.most_pairs)
    }
}

impl DualLink {
    pub fn occupied(&self) -> Occupied {
        self.pair.as_ref().map(Bundle::occupied).unwrap_or_default()
    }

    /// Notes a payload that the adapters are to move.
    pub(super) fn note_payload(&mut self, len: usize) {
        let appetite = &mut self.rest.appetite;
        appetite.long_bytes += if len >= LONG { len as u64 } else { 0 };
        if appetite.long_bytes >= appetite.noticed_at.max(RAILS_FROM) {
            appetite.noticed_at = appetite.long_bytes + appetite.long_bytes.min(LONGEST_STRIDE);
            (appetite.has_news, appetite.wants_rails) = (true, true);
            self.alert();
        }
    }

    /// The dialler, which makes the pairs, does not see this side's accesses.
    pub(super) fn tell_of_appetite(&mut self) {
        let has_news = std::mem::take(&mut self.rest.appetite.has_news);
        if has_news && !self.rest.renewal.is_dialler() && self.pair.is_some() {
            self.tell(handover(step::WANT, 0));
        }
    }

    pub(super) fn tell_of_speeds(&mut self) {
        for (name, rate) in self.pair.as_mut().map(Bundle::take_speeds).unwrap_or_default() {
            let mut header = handover(step::SPEED, name);
            header.b = rate;
            self.tell(header);
        }
    }

    /// The dialler takes a further pair, and says whether it was of use.
    pub(super) fn add_further(&mut self, pair: VerbsLink, now: Instant) -> bool {
        let (name, appetite) = (pair.name(), &mut self.rest.appetite);
        let is_ready = |bundle: &&mut Bundle| self.inbound == Inbound::Pair && bundle.is_open();
        let Some(bundle) = self.pair.as_mut().filter(is_ready) else { return false };
        if pair.gbps().min(appetite.best_gbps) > bundle.main.gbps() {
            // The handshake for the next main pair should choose it. If it does not, once is enough.
            appetite.best_gbps = 0;
            bundle.main.fail("a faster port works");
            return false;
        }
        if !(appetite.wants_rails && bundle.add_rail(pair, false)) {
            return false;
        }
        appetite.note_bundle(bundle);
        self.rest.renewal.note_rail(now);
        self.tell(handover(step::RAIL, name));
        true
    }

    pub(super) fn on_rail_word(&mut self, header: Header, now: Instant) -> Result<(), Violation> {
        match (header.channel(), self.rest.renewal.is_dialler(), &mut self.pair) {
            (step::WANT, ..) => self.rest.appetite.wants_rails = true,
            (step::SPEED, _, bundle) => {
                bundle.iter_mut().for_each(|it| it.hear_of_speed(header.a, header.b, now));
            }
            (step::RAIL, true, Some(bundle)) => bundle.share_rail(header.a),
            (step::RAIL, false, Some(bundle)) if bundle.is_open() => {
                let standby = self.rest.standby.take().filter(|pair| pair.name() == header.a);
                if !standby.is_some_and(|pair| bundle.add_rail(pair, true)) {
                    return Err("it added a queue pair that was not made");
                }
                self.tell(header);
            }
            // The pairs that it was to join have broken meanwhile.
            _ => self.rest.standby = None,
        }
        Ok(())
    }
}
