//! Follows the plan for a long payload.

use selvedge_core::memory::Span;

use super::Run;
use super::flows::{Runs, Way};
use crate::buffer::Protocol;
use crate::reduce::Fold;
use crate::team::call::within;
use crate::team::channel::Partner;
use crate::team::kind::stir;
use crate::team::plan::{Piece, Plan, Step};

/// How far the first call's plan has got.
#[derive(Default)]
pub(super) struct Progress {
    steps: Vec<Step>,
    next: usize,
    batch: usize,
    /// The same on all ranks that agree about the call.
    stamp: u64,
    is_written: bool,
    /// For numbers that are landing in its room, because those that it replaces are still being sent.
    postponed: Option<Fold>,
}

impl Run {
    pub(super) fn open_plan(&mut self, signature: u64) {
        let plan = &mut self.plan;
        (plan.next, plan.batch, plan.is_written, plan.postponed) = (0, 0, false, None);
        plan.stamp = stir(signature, self.count);
        plan.steps.clear();
    }

    /// Goes on until there is something to wait for. True if the plan has been carried out.
    pub(super) fn follow(&mut self, protocol: &mut Protocol) -> bool {
        while self.plan.next < self.plan.steps.len() || self.next_batch() {
            match self.plan.steps[self.plan.next].clone() {
                Step::Send(rank, piece) => self.start_flow(protocol, rank, &piece, Way::Out),
                Step::Receive(rank, piece) => self.start_flow(protocol, rank, &piece, Way::In),
                Step::SendWhole(rank, piece) => {
                    self.start_flow(protocol, rank, &piece, Way::OutWhole)
                }
                Step::Fold { from, own, into, room } => {
                    self.start_fold(protocol, from, [own, into, room])
                }
                // SAFETY: no flow uses this rank's own block until it has been copied.
                Step::KeepOwn => unsafe { self.calls[0].keep_own(&self.members.layout) },
                _ if !self.has_drained(protocol) => return false,
                Step::Wait => {}
                Step::Reserve(len) if self.reserve(len) => {}
                Step::Reserve(_) => {
                    self.starve();
                    return false;
                }
                Step::Pack { first, stride, count, to } => {
                    for run in 0..count {
                        let from = first.start + run * stride..first.end + run * stride;
                        self.scratch.copy_within(from, to + run * first.len());
                    }
                }
            }
            self.plan.next += 1;
        }
        self.has_drained(protocol)
    }

    /// Moves the flows on, and says whether they have all ended well.
    fn has_drained(&mut self, protocol: &mut Protocol) -> bool {
        self.flows.go_on(protocol);
        if self.flows.is_sending() {
            self.watch_for_notice(protocol);
        }
        let has_drained = self.flows.is_empty() && !self.flows.has_trouble();
        if let Some(mut fold) = self.plan.postponed.take_if(|_| has_drained) {
            // SAFETY: the call and the scratch space have the spans, and no flow is using them.
            unsafe { fold.absorb(Some(fold.stamp), fold.room) };
        }
        has_drained
    }

    fn start_fold(&mut self, protocol: &mut Protocol, from: u32, pieces: [Piece; 3]) {
        let [own, into, room] = pieces.map(|piece| self.span(&piece));
        let (how, stamp) = (self.calls[0].arithmetic(), self.stamp_for(into.len()));
        let fold = Fold { how, stamp, own, into, room };
        self.plan.postponed = self.flows.is_sending_from(into).then_some(fold);
        let way =
            if self.plan.postponed.is_some() { Way::In(room.into()) } else { Way::Folded(fold) };
        // SAFETY: as in `start_flow`.
        unsafe { self.flows.start(protocol, self.partner(from), stamp, way) };
    }

    fn next_batch(&mut self) -> bool {
        let (call, layout, plan) = (&self.calls[0], &self.members.layout, &mut self.plan);
        if !plan.is_written {
            plan.is_written = !Plan { layout, call, steps: &mut plan.steps }.write(plan.batch);
            (plan.next, plan.batch) = (0, plan.batch + 1);
        }
        !plan.is_written
    }

    /// Ranks can agree about an uneven call, and yet differ about a piece.
    fn stamp_for(&self, len: usize) -> u64 {
        stir(self.plan.stamp, len as u64)
    }

    fn start_flow(
        &mut self,
        protocol: &mut Protocol,
        rank: u32,
        piece: &Piece,
        way: fn(Runs) -> Way,
    ) {
        let runs = self.runs(piece);
        let (partner, stamp) = (self.partner(rank), self.stamp_for(runs.len()));
        // SAFETY: the call and the scratch space stay until the flows have ended, and a plan never
        // writes bytes that another of its flows is using.
        unsafe { self.flows.start(protocol, partner, stamp, way(runs)) };
    }

    fn partner(&self, rank: u32) -> Partner {
        Partner { rank, peer: self.peers[&rank] }
    }

    /// Makes the scratch space at least this long, unless there is no memory. No flow may be using it.
    fn reserve(&mut self, len: usize) -> bool {
        if self.scratch.len() < len {
            self.scratch = Vec::new();
            if self.scratch.try_reserve_exact(len).is_err() {
                return false;
            }
            self.scratch.resize(len, 0);
        }
        true
    }

    /// A piece's bytes. For blocks, it is all of those that they lie among.
    fn span(&mut self, piece: &Piece) -> Span {
        match piece.clone() {
            Piece::Data(bytes) => within(self.calls[0].data, bytes),
            Piece::Source(bytes) => within(self.calls[0].source, bytes),
            Piece::Scratch(bytes) => {
                within(Span::new(self.scratch.as_mut_ptr(), self.scratch.len()), bytes)
            }
            Piece::Blocks(_) => self.calls[0].data,
            Piece::SourceBlocks(_) => self.calls[0].source,
        }
    }

    fn runs(&mut self, piece: &Piece) -> Runs {
        let all = self.span(piece);
        let (Piece::Blocks(places) | Piece::SourceBlocks(places)) = piece else {
            return all.into();
        };
        let (call, layout) = (&self.calls[0], &self.members.layout);
        let block = |place| call.block(layout.rank_at(place) as usize);
        let mut blocks = places.clone().map(block).peekable();
        let adjoining = std::iter::from_fn(|| {
            let mut bytes = blocks.next()?;
            while let Some(next) = blocks.next_if(|next| next.start == bytes.end) {
                bytes.end = next.end;
            }
            Some(within(all, bytes))
        });
        adjoining.collect()
    }
}
