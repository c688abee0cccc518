//! Pieces of long puts and gets that rails take when the main pair has enough in flight.
//!
//! The protocol sees one order of work-request ids. Each piece on a rail takes an id between two of
//! the main pair's, and holds back the later ones until it has ended itself.
//!
//! Rails are used once the owner has given its keys for them, and by a list only from registered
//! memory. Frames wait for the puts in flight on rails, until a read has pushed those into memory.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::Arc;

use selvedge_core::memory::Span;
use selvedge_core::remote::{
    Chain, Chained, Chunk, Pinned, Rdma, RemotePlace, Update, Usage, Way, WrIds,
};

use super::{Bundle, Rail};
use crate::verbs::pinning::REGISTER_FROM;

struct RailPiece {
    /// The main pair's id of the last piece before it.
    after: u64,
    rail: usize,
    wr_id: u64,
    is_put: bool,
    _pin: Option<Arc<dyn Send + Sync>>,
}

#[derive(Default)]
pub(super) struct RailPieces {
    /// Those that are not yet visible, oldest first.
    all: VecDeque<RailPiece>,
    /// How many came before those.
    past: u64,
    /// The main pair's id of its last piece, and of the last that it was asked to make visible.
    last_main: u64,
    hastened: u64,
}

impl RailPieces {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// The id of the main pair's request.
    fn id_of(&self, main: u64) -> u64 {
        main + self.past + self.all.partition_point(|piece| piece.after < main) as u64
    }

    /// Each with its id.
    fn numbered(&self) -> impl Iterator<Item = (u64, &RailPiece)> {
        (self.past + 1..).zip(&self.all).map(|(count, piece)| (piece.after + count, piece))
    }

    /// The main pair's id of its last request up to this one.
    fn main_up_to(&self, id: u64) -> u64 {
        let on_rails = self.numbered().take_while(|&(own, _)| own <= id).count();
        id.saturating_sub(self.past + on_rails as u64)
    }

    /// The id up to which all is done, if the main pair has got to `main`, and how many pieces here that covers.
    fn reached(&self, main: u64, of_rail: impl Fn(usize) -> u64) -> (u64, usize) {
        let is_done =
            |piece: &&RailPiece| piece.after <= main && piece.wr_id <= of_rail(piece.rail);
        let count = self.all.iter().take_while(is_done).count();
        let main = self.all.get(count).map_or(main, |next| main.min(next.after));
        (main + self.past + count as u64, count)
    }
}

impl Bundle {
    pub(super) fn has_writes_on_rails(&mut self) -> bool {
        self.merge_wr_ids();
        let is_unseen = |piece: &RailPiece, rails: &mut [Rail]| {
            piece.is_put && piece.wr_id > rails[piece.rail].pair.wr_ids().visible
        };
        self.pieces.all.iter().any(|piece| is_unseen(piece, &mut self.rails))
    }

    pub(super) fn merge_wr_ids(&mut self) -> WrIds {
        let main = self.main.wr_ids();
        let Self { pieces, rails, .. } = self;
        let rail_ids: Vec<WrIds> = match pieces.is_empty() {
            true => Vec::new(),
            false => rails.iter_mut().map(Rail::follow).collect(),
        };
        // Nothing else might tell of the main pair's earlier pieces.
        if pieces.all.back().is_some_and(|last| last.after > pieces.hastened)
            && pieces.hastened <= main.visible
        {
            pieces.hastened = pieces.last_main;
            self.main.hasten();
        }
        let reach = |part: fn(&WrIds) -> u64| pieces.reached(part(&main), |at| part(&rail_ids[at]));
        let (visible, count) = reach(|ids| ids.visible);
        let (succeeded, ended) = (reach(|ids| ids.succeeded).0, reach(|ids| ids.ended).0);
        pieces.all.drain(..count);
        pieces.past += count as u64;
        WrIds { visible, succeeded, ended }
    }

    /// Whether a rail may be given a piece now.
    fn may_use_rails(&mut self, way: Way) -> bool {
        // The frames get one turn before the rails are busy again.
        if way == Way::Put && self.frames_wait {
            self.frames_wait = self.has_writes_on_rails();
            return false;
        }
        // The piece ends only after the main pair's earlier ones, so those must not need the peer's program.
        self.main.wr_ids().ended >= self.pieces.last_main || self.main.hurry_earlier()
    }

    /// Gives the id of what a rail has just taken, whose own id is `wr_id`.
    fn note_on_rail(&mut self, rail: usize, wr_id: u64, way: Way, pinned: Pinned) -> u64 {
        let (after, is_put, _pin) = (self.pieces.last_main, way == Way::Put, Some(pinned.keeper));
        self.rails[rail].last_piece = wr_id;
        self.pieces.all.push_back(RailPiece { after, rail, wr_id, is_put, _pin });
        self.is_fenced |= is_put;
        after + self.pieces.past + self.pieces.all.len() as u64
    }

    fn note_main(&mut self, wr_id: u64) -> u64 {
        self.pieces.last_main = wr_id;
        self.pieces.id_of(wr_id)
    }
}

impl Rail {
    /// The region's key on this rail.
    fn key_among(&self, keys: &[u64]) -> Option<u32> {
        keys.iter()
            .find(|&&key| u64::from(key as u32) == self.pair.name())
            .map(|key| (key >> 32) as u32)
    }

    /// Gives its ids, and has its pieces become visible. Asking anew each time would put that off for ever.
    fn follow(&mut self) -> WrIds {
        let wr_ids = self.pair.wr_ids();
        if self.hastened <= wr_ids.visible && self.hastened < self.last_piece {
            self.hastened = self.last_piece;
            self.pair.hasten();
        }
        wr_ids
    }
}

// SAFETY: each pair keeps the promise, and an id ends only when all up to it have, on every pair.
// Frames wait for the rails' puts.
unsafe impl Rdma for Bundle {
    fn pin(&mut self, local: Span, usage: Usage) -> Option<Pinned> {
        self.main.pin(local, usage)
    }

    fn room(&mut self, way: Way, wanted: usize, is_pinned: bool) -> usize {
        self.main.room(way, wanted, is_pinned)
    }

    unsafe fn start(&mut self, piece: Chunk) -> u64 {
        // SAFETY: the caller has found room for the piece, and keeps its memory.
        let wr_id = unsafe { self.main.start(piece) };
        self.note_main(wr_id)
    }

    fn rails(&self) -> usize {
        self.rails.iter().filter(|rail| rail.is_shared).count()
    }

    unsafe fn start_on_rail(&mut self, piece: Chunk, keys: &[u64]) -> Option<(usize, u64)> {
        let Chunk { way, local, remote, .. } = piece;
        if local.len() < REGISTER_FROM || !self.may_use_rails(way) {
            return None;
        }
        let (at, piece, pinned) = self.rails.iter_mut().enumerate().find_map(|(at, rail)| {
            let remote = RemotePlace { key: rail.key_among(keys)?, ..remote };
            let local = local.part(0, rail.pair.room(way, local.len(), true));
            let usage = Usage { way, len: local.len(), whole: None };
            let pinned = (!local.is_empty()).then(|| rail.pair.pin(local, usage))??;
            Some((at, Chunk { local, key: Some(pinned.key), remote, ..piece }, pinned))
        })?;
        // SAFETY: there is room, the pin is kept below, and the caller keeps the memory.
        let wr_id = unsafe { self.rails[at].pair.start(piece) };
        Some((piece.local.len(), self.note_on_rail(at, wr_id, way, pinned)))
    }

    unsafe fn start_chain(&mut self, chain: Chain, rail_keys: &[u64]) -> Chained {
        // SAFETY: the caller keeps the segments' memory.
        match unsafe { self.main.start_chain(chain, &[]) } {
            Chained::Posted { count, len, wr_id } => {
                return Chained::Posted { count, len, wr_id: self.note_main(wr_id) };
            }
            Chained::Full if !rail_keys.is_empty() && self.may_use_rails(chain.way) => {}
            other => return other,
        }
        for at in 0..self.rails.len() {
            let rail = &mut self.rails[at];
            // A registration for this chain alone would cost more than the rail saves.
            let found = rail.key_among(rail_keys).zip(rail.pair.find_pin(chain.segments[0].local));
            let Some((key, pinned)) = found else { continue };
            let region = RemotePlace { key, ..chain.region };
            let chain = Chain { key: pinned.key, covers: pinned.covers, region, ..chain };
            // SAFETY: the pin is kept below, and the caller keeps the memory.
            let chained = unsafe { rail.pair.start_chain(chain, &[]) };
            if let Chained::Posted { count, len, wr_id } = chained {
                return Chained::Posted {
                    count,
                    len,
                    wr_id: self.note_on_rail(at, wr_id, chain.way, pinned),
                };
            }
        }
        Chained::Full
    }

    fn has_atomics(&self) -> bool {
        self.main.has_atomics()
    }

    fn update(&mut self, word: RemotePlace, update: Update, fetches: bool) -> Option<u64> {
        self.main.update(word, update, fetches).map(|wr_id| self.note_main(wr_id))
    }

    fn next_old(&mut self) -> Option<u64> {
        self.main.next_old()
    }

    fn wr_ids(&mut self) -> WrIds {
        self.merge_wr_ids()
    }

    fn hasten(&mut self) {
        self.main.hasten();
    }

    fn release(&mut self, wr_ids: RangeInclusive<u64>) -> Option<u64> {
        let pieces = &self.pieces;
        let first = pieces.main_up_to(wr_ids.start().saturating_sub(1)) + 1;
        let on_main = self.main.release(first..=pieces.main_up_to(*wr_ids.end()));
        let on_rails = pieces.numbered().map(|(id, _)| id).filter(|id| wr_ids.contains(id)).last();
        on_main.map(|wr_id| pieces.id_of(wr_id)).max(on_rails)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The order is: main 1, main 2, rail 1, rail 2, main 3, rail 3.
    fn pieces() -> RailPieces {
        let piece = |(after, wr_id)| RailPiece { after, rail: 0, wr_id, is_put: true, _pin: None };
        RailPieces { all: [(2, 1), (2, 2), (3, 3)].map(piece).into(), ..RailPieces::default() }
    }

    #[test]
    fn ids_follow_the_order_of_posting_and_end_only_in_it() {
        let pieces = pieces();
        assert_eq!([1, 2, 3, 4].map(|main| pieces.id_of(main)), [1, 2, 5, 7]);
        assert!(pieces.numbered().map(|(id, _)| id).eq([3, 4, 6]));
        assert_eq!([1, 2, 3, 4, 5, 6, 7].map(|id| pieces.main_up_to(id)), [1, 2, 2, 2, 3, 3, 4]);
        let reached = |(main, rail)| pieces.reached(main, |_| rail).0;
        assert_eq!(
            [(1, 3), (4, 0), (4, 1), (2, 3), (3, 2), (4, 3)].map(reached),
            [1, 2, 3, 4, 5, 7]
        );
    }
}
