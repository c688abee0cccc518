//! Long payloads that are read over several queue pairs at once.
//!
//! The sender cuts a payload into a stripe for each, by their speeds, and registers each stripe only
//! with its own adapter. Registering all of it with every adapter would cost more than the rails save.
//!
//! The speeds are at first those that the ports report, and then those that the receiver measures.
//! A message that was sent before a rail was made does not use that rail.

use std::time::Instant;

use selvedge_core::memory::Span;
use selvedge_core::remote::{Remote, RemotePlace};

use super::Bundle;
use super::speed::{Hearsay, cut};
use super::stripes::{Stripe, read_stripes};
use crate::verbs::pinning::REGISTER_FROM;

pub(super) struct StripedRead {
    id: u32,
    /// A bit for each pair whose stripe has yet to end.
    left: u32,
    is_stopped: bool,
}

impl Bundle {
    pub(super) fn has_stopped_stripes(&mut self) -> bool {
        self.reads.iter().any(|read| read.is_stopped)
    }

    /// The peer has measured the pair with this name.
    pub fn hear_of_speed(&mut self, name: u64, rate: u64, now: Instant) {
        let at = self.all().position(|pair| pair.name() == name);
        if let Some((_, hearsay)) = at.and_then(|at| self.speeds.get_mut(at)) {
            *hearsay = Hearsay::new(now, rate);
        }
    }

    /// The names and rates of the pairs that the peer should hear of.
    pub fn take_speeds(&mut self) -> Vec<(u64, u64)> {
        std::mem::take(&mut self.speeds_to_tell)
    }

    pub fn has_speeds_to_tell(&self) -> bool {
        !self.speeds_to_tell.is_empty()
    }

    fn expose_stripes(&mut self, send: u64, bytes: Span) -> Option<RemotePlace> {
        let count = 1 + self.rails.iter().take_while(|rail| rail.is_shared).count();
        let now = Instant::now();
        let measured: Option<Vec<u64>> =
            self.speeds[..count].iter().map(|(_, hearsay)| hearsay.rate(now)).collect();
        let stated = || self.all().take(count).map(|pair| pair.gbps.into()).collect();
        let lens = cut(bytes.len(), &measured.unwrap_or_else(stated));
        let mut at = lens[0];
        let place = match at {
            0 => RemotePlace::new(bytes.as_ptr().addr() as u64, 0),
            _ => self.main.expose(send, bytes.part(0, at))?,
        };
        for (rail, &len) in self.rails.iter_mut().zip(&lens[1..]).filter(|(_, len)| **len > 0) {
            let key = rail.pair.expose(send, bytes.part(at, len))?.key;
            let words = [rail.pair.name() | u64::from(key) << 32, len as u64];
            self.stripes.extend(words.map(u64::to_le_bytes).as_flattened());
            at += len;
        }
        Some(place)
    }

    /// Notes the end of a read's stripe on one pair, and says whether that was its last.
    fn end_stripe(&mut self, read: usize, at: usize) -> bool {
        let pair = self.all().nth(at).expect("a stripe's pair stays");
        let (name, count, now) = (pair.name(), pair.bytes_landed(), Instant::now());
        let (gauge, _) = &mut self.speeds[at];
        gauge.end(now, count);
        self.speeds_to_tell.extend(gauge.take_news(now).map(|rate| (name, rate)));
        self.reads[read].left &= !(1 << at);
        self.reads[read].left == 0
    }
}

// SAFETY: each pair keeps the promise for its stripe, and a read is named only when all of them have.
unsafe impl Remote for Bundle {
    fn expose(&mut self, send: u64, bytes: Span) -> Option<RemotePlace> {
        self.stripes.clear();
        if !self.rails.is_empty() && bytes.len() >= 2 * REGISTER_FROM {
            if let Some(place) = self.expose_stripes(send, bytes) {
                return Some(place);
            }
            self.stripes.clear();
            self.conceal(send);
        }
        self.main.expose(send, bytes)
    }

    fn stripes(&self) -> &[u8] {
        &self.stripes
    }

    fn conceal(&mut self, send: u64) {
        self.all_mut().for_each(|pair| pair.conceal(send));
    }

    fn withdraw(&mut self) -> u32 {
        self.main.withdraw()
    }

    unsafe fn start_read(&mut self, id: u32, from: RemotePlace, buffer: Span) -> bool {
        // SAFETY: the caller vouches for the buffer.
        unsafe { self.main.start_read(id, from, buffer) }
    }

    unsafe fn start_striped_read(
        &mut self,
        id: u32,
        from: RemotePlace,
        stripes: &[u8],
        buffer: Span,
    ) -> bool {
        let names = Vec::from_iter(self.all().map(|pair| pair.name()));
        let Some(stripes) = read_stripes(stripes, buffer.len(), &names) else { return false };
        let parts = Vec::from_iter(stripes.into_iter().map(|Stripe { pair, key, bytes }| {
            let place = RemotePlace { key: key.unwrap_or(from.key), ..from.plus(bytes.start) };
            (pair, place, buffer.part(bytes.start, bytes.len()))
        }));
        let pin = |&(pair, _, part): &(usize, _, Span)| self.all().nth(pair)?.pin_for_read(part);
        let Some(pins) = parts.iter().map(pin).collect::<Option<Vec<_>>>() else { return false };
        let (left, now) = (parts.iter().map(|(at, ..)| 1 << at).sum(), Instant::now());
        self.reads.push(StripedRead { id, left, is_stopped: false });
        for ((at, from, part), pin) in parts.into_iter().zip(pins) {
            let pair = self.all_mut().nth(at).expect("it was just found");
            let count = pair.bytes_landed();
            // SAFETY: the pin covers this part of the buffer, for which the caller vouches.
            unsafe { pair.start_pinned_read((id, from), part, pin) };
            self.speeds[at].0.begin(now, count);
        }
        true
    }

    fn in_flight(&self) -> usize {
        self.all().map(Remote::in_flight).sum()
    }

    fn stop_read(&mut self, id: u32) -> bool {
        let Some(read) = self.reads.iter().position(|read| read.id == id) else {
            return self.main.stop_read(id);
        };
        for at in 0..self.count() {
            let is_left = self.reads[read].left & 1 << at != 0;
            if is_left && self.all_mut().nth(at).is_some_and(|pair| pair.stop_read(id)) {
                self.end_stripe(read, at);
            }
        }
        let is_over = self.reads[read].left == 0;
        self.reads[read].is_stopped = true;
        self.reads.retain(|read| read.left != 0);
        self.is_fenced |= !is_over;
        is_over
    }

    fn next_landed(&mut self) -> Option<u32> {
        if self.reads.is_empty() {
            return self.main.next_landed();
        }
        loop {
            let (at, id) = self
                .all_mut()
                .enumerate()
                .find_map(|(at, pair)| Some((at, pair.next_landed()?)))?;
            let Some(read) = self.reads.iter().position(|read| read.id == id) else {
                return Some(id);
            };
            if self.end_stripe(read, at) {
                return Some(self.reads.swap_remove(read).id);
            }
        }
    }

    fn ask_epoch(&mut self, commits: u32) {
        self.main.ask_epoch(commits);
    }

    fn epoch_answer(&mut self) -> Option<u32> {
        self.main.epoch_answer()
    }

    fn abort(&mut self) {
        self.all_mut().for_each(Remote::abort);
    }
}
