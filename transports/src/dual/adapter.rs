//! RDMA over whichever queue pair the link has now. With none it declines, and frames are used.

use std::ops::RangeInclusive;

use selvedge_core::memory::Span;
use selvedge_core::remote::{
    Chain, Chained, Chunk, Pinned, Rdma, Remote, RemotePlace, Update, Usage, Way, WrIds,
};

use super::DualLink;
use crate::verbs::Bundle;

impl DualLink {
    /// An older pair's key could name other memory on this one.
    fn pair_of(&mut self, place: RemotePlace) -> Option<&mut Bundle> {
        self.pair.as_mut().filter(|_| place.generation == self.generation)
    }
}

// SAFETY: a pair keeps the promise, and is taken from the link only once it is destroyed.
unsafe impl Remote for DualLink {
    fn expose(&mut self, send: u64, bytes: Span) -> Option<RemotePlace> {
        let place = self.pair.as_mut()?.expose(send, bytes)?;
        self.note_payload(bytes.len());
        Some(RemotePlace { generation: self.generation, ..place })
    }

    fn stripes(&self) -> &[u8] {
        self.pair.as_ref().map_or(&[], Remote::stripes)
    }

    fn conceal(&mut self, send: u64) {
        self.pair.iter_mut().for_each(|pair| pair.conceal(send));
    }

    fn withdraw(&mut self) -> u32 {
        let [withdrawals, commits] = &mut self.rest.epoch;
        self.pair.as_mut().map(Remote::withdraw).unwrap_or_else(|| {
            *withdrawals = withdrawals.wrapping_add(1);
            *commits
        })
    }

    unsafe fn start_read(&mut self, id: u32, from: RemotePlace, buffer: Span) -> bool {
        // SAFETY: the caller vouches for the buffer.
        self.pair_of(from).is_some_and(|pair| unsafe { pair.start_read(id, from, buffer) })
    }

    unsafe fn start_striped_read(
        &mut self,
        id: u32,
        from: RemotePlace,
        stripes: &[u8],
        buffer: Span,
    ) -> bool {
        // SAFETY: the caller vouches for the buffer.
        self.pair_of(from)
            .is_some_and(|it| unsafe { it.start_striped_read(id, from, stripes, buffer) })
    }

    fn in_flight(&self) -> usize {
        self.pair.as_ref().map_or(1, Remote::in_flight)
    }

    fn stop_read(&mut self, id: u32) -> bool {
        self.pair.as_mut().is_none_or(|pair| pair.stop_read(id))
    }

    fn next_landed(&mut self) -> Option<u32> {
        let pair = self.pair.as_mut()?;
        let landed = pair.next_landed();
        if pair.has_speeds_to_tell() {
            self.alert();
        }
        landed
    }

    fn ask_epoch(&mut self, commits: u32) {
        self.pair.iter_mut().for_each(|pair| pair.ask_epoch(commits));
    }

    fn epoch_answer(&mut self) -> Option<u32> {
        self.pair.as_mut()?.epoch_answer()
    }

    fn abort(&mut self) {
        self.rest.is_final = true;
        self.pair.iter_mut().for_each(Remote::abort);
    }
}

// SAFETY: as above. A destroyed pair's requests have all ended, and what is replayed of them is a copy.
unsafe impl Rdma for DualLink {
    fn pin(&mut self, local: Span, usage: Usage) -> Option<Pinned> {
        self.pair.as_mut()?.pin(local, usage).inspect(|_| self.note_payload(usage.len))
    }

    fn room(&mut self, way: Way, wanted: usize, is_pinned: bool) -> usize {
        self.pair.as_mut().map_or(0, |pair| pair.room(way, wanted, is_pinned))
    }

    unsafe fn start(&mut self, piece: Chunk) -> u64 {
        // SAFETY: the caller has found room for the piece, and keeps its memory.
        self.last_wr_id + unsafe { self.pair.as_mut().expect("only a pair has room").start(piece) }
    }

    unsafe fn start_chain(&mut self, chain: Chain, rail_keys: &[u64]) -> Chained {
        // SAFETY: the caller keeps the segments' memory.
        match self.pair.as_mut().map(|pair| unsafe { pair.start_chain(chain, rail_keys) }) {
            Some(Chained::Posted { count, len, wr_id }) => {
                Chained::Posted { count, len, wr_id: self.last_wr_id + wr_id }
            }
            other => other.unwrap_or(Chained::Full),
        }
    }

    fn rails(&self) -> usize {
        self.pair.as_ref().map_or(0, Rdma::rails)
    }

    unsafe fn start_on_rail(&mut self, piece: Chunk, keys: &[u64]) -> Option<(usize, u64)> {
        // SAFETY: the caller keeps the piece's memory.
        let (len, wr_id) = unsafe { self.pair.as_mut()?.start_on_rail(piece, keys) }?;
        Some((len, self.last_wr_id + wr_id))
    }

    fn has_atomics(&self) -> bool {
        self.pair.as_ref().is_some_and(Rdma::has_atomics)
    }

    fn update(&mut self, word: RemotePlace, update: Update, fetches: bool) -> Option<u64> {
        Some(self.last_wr_id + self.pair.as_mut()?.update(word, update, fetches)?)
    }

    fn next_old(&mut self) -> Option<u64> {
        self.pair.as_mut()?.next_old()
    }

    fn wr_ids(&mut self) -> WrIds {
        let last = self.last_wr_id;
        if let Some(succeeded) = self.rest.unsettled_from {
            return WrIds { visible: succeeded, succeeded, ended: last };
        }
        let WrIds { visible, succeeded, ended } =
            self.pair.as_mut().map(Rdma::wr_ids).unwrap_or_default();
        WrIds { visible: last + visible, succeeded: last + succeeded, ended: last + ended }
    }

    fn hasten(&mut self) {
        self.pair.iter_mut().for_each(Rdma::hasten);
    }

    fn release(&mut self, wr_ids: RangeInclusive<u64>) -> Option<u64> {
        let [first, last] =
            [wr_ids.start(), wr_ids.end()].map(|it| it.saturating_sub(self.last_wr_id));
        Some(self.last_wr_id + self.pair.as_mut()?.release(first..=last)?)
    }
}
