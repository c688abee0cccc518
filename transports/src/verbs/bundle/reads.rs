//! Long payloads that are read over several queue pairs at once.
//!
//! The sender cuts a payload into one stripe for each, by their speeds, and registers each stripe only
//! with its own adapter. Registering all of it with every adapter would cost more than the rails save.

use selvedge_core::memory::Span;
use selvedge_core::remote::{Remote, RemotePlace};

use super::Bundle;
use crate::verbs::pinning::REGISTER_FROM;

/// A stripe in an RTS: its rail's name and its key, in 4 bytes each, and its length in 8. They lie
/// end to end at the payload's end, and the main pair has what is before them.
const STRIPE_LEN: usize = 16;
const PAGE: usize = 4096;

pub(super) struct StripedRead {
    id: u32,
    /// The stripes that have yet to end.
    left: usize,
    is_stopped: bool,
}

/// The lengths of the rails' stripes. The first speed is the main pair's, which gets the rest.
fn cut(len: usize, speeds: &[u16]) -> Vec<usize> {
    let shares = |count: usize| {
        let speeds = speeds[..count].iter().map(|&speed| usize::from(speed.max(1)));
        let unit = len / speeds.clone().sum::<usize>();
        speeds.map(move |speed| unit * speed / PAGE * PAGE)
    };
    let count = (2..=speeds.len()).rfind(|&count| shares(count).all(|it| it >= REGISTER_FROM));
    count.map(|count| shares(count).skip(1).collect()).unwrap_or_default()
}

impl Bundle {
    pub(super) fn has_stopped_stripes(&mut self) -> bool {
        self.reads.iter().any(|read| read.is_stopped)
    }

    fn expose_stripes(&mut self, send: u64, bytes: Span) -> Option<RemotePlace> {
        let shared = self.rails.iter().take_while(|rail| rail.is_shared).count();
        let speeds: Vec<u16> = self.all().take(1 + shared).map(|pair| pair.gbps).collect();
        let lens = cut(bytes.len(), &speeds);
        let mut at = bytes.len() - lens.iter().sum::<usize>();
        let place = self.main.expose(send, bytes.part(0, at))?;
        for (rail, len) in self.rails.iter_mut().zip(lens) {
            let key = rail.pair.expose(send, bytes.part(at, len))?.key;
            let words = [rail.pair.name() | u64::from(key) << 32, len as u64];
            self.stripes.extend(words.map(u64::to_le_bytes).as_flattened());
            at += len;
        }
        Some(place)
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
        let (mut end, mut parts) = (buffer.len(), Vec::<(usize, RemotePlace, Span)>::new());
        for stripe in stripes.as_chunks::<STRIPE_LEN>().0.iter().rev() {
            let stripe = u128::from_le_bytes(*stripe);
            let (name, key, len) = (stripe as u32, (stripe >> 32) as u32, (stripe >> 64) as usize);
            let pair = self.all().position(|pair| pair.name() == u64::from(name));
            let is_new = |at: &usize| *at > 0 && parts.iter().all(|(other, ..)| other != at);
            let Some((pair, start)) = pair.filter(is_new).zip(end.checked_sub(len)) else {
                return false;
            };
            parts.push((pair, RemotePlace { key, ..from.plus(start) }, buffer.part(start, len)));
            end = start;
        }
        parts.push((0, from, buffer.part(0, end)));
        let pin = |&(pair, _, part): &(usize, _, Span)| self.all().nth(pair)?.pin_for_read(part);
        let Some(pins) = parts.iter().map(pin).collect::<Option<Vec<_>>>() else { return false };
        self.reads.push(StripedRead { id, left: parts.len(), is_stopped: false });
        for ((pair, from, part), pin) in parts.into_iter().zip(pins) {
            let pair = self.all_mut().nth(pair).expect("it was just found");
            // SAFETY: the pin covers this part of the buffer, for which the caller vouches.
            unsafe { pair.start_pinned_read((id, from), part, pin) };
        }
        true
    }

    fn in_flight(&self) -> usize {
        self.all().map(Remote::in_flight).sum()
    }

    fn stop_read(&mut self, id: u32) -> bool {
        let Some(at) = self.reads.iter().position(|read| read.id == id) else {
            return self.main.stop_read(id);
        };
        let left = self.all_mut().map(|pair| usize::from(!pair.stop_read(id))).sum();
        self.reads[at] = StripedRead { id, left, is_stopped: true };
        self.reads.retain(|read| read.left > 0);
        self.is_fenced |= left > 0;
        left == 0
    }

    fn next_landed(&mut self) -> Option<u32> {
        if self.reads.is_empty() {
            return self.main.next_landed();
        }
        loop {
            let id = self.all_mut().find_map(Remote::next_landed)?;
            let Some(at) = self.reads.iter().position(|read| read.id == id) else {
                return Some(id);
            };
            self.reads[at].left -= 1;
            if self.reads[at].left == 0 {
                return Some(self.reads.swap_remove(at).id);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stripes_go_by_speed_and_none_is_too_short_to_register() {
        const K: usize = 1 << 10;
        assert_eq!(cut(3200 * K, &[100; 4]), [800 * K; 3]);
        assert_eq!(cut(3000 * K, &[200, 100]), [1000 * K]);
        assert_eq!(cut(800 * K, &[400; 8]), [264 * K; 2]);
        assert_eq!(cut(800 * K, &[400, 100]), []);
        assert_eq!(cut(1 << 30, &[400]), []);
    }
}
