//! A link's queue pairs: the main one, which has the frames, and rails that share its long RDMA.
//!
//! They break together. So a rail needs no failover of its own, and a frame can rely on them all.

mod accesses;
mod reads;
mod speed;
pub(crate) mod stripes;

use selvedge_core::body::Body;
use selvedge_core::frame::Header;
use selvedge_core::link::{Link, Put};

use self::accesses::RailPieces;
use self::reads::StripedRead;
use self::speed::{Gauge, Hearsay};
use super::choice::Occupied;
use super::link::VerbsLink;
use super::queues::Remains;
use crate::QueuePair;
use crate::rails::MAX_LANES;

struct Rail {
    pair: VerbsLink,
    /// The peer is known to have it, so it can be offered.
    is_shared: bool,
    /// The work-request id of its last piece, and of the last that it was asked to make visible.
    last_piece: u64,
    hastened: u64,
}

pub(crate) struct Bundle {
    pub main: VerbsLink,
    /// A rail has a write, or a stopped read, that no frame may overtake.
    is_fenced: bool,
    /// One waits for that, so the rails take no more writes.
    frames_wait: bool,
    rails: Vec<Rail>,
    pieces: RailPieces,
    reads: Vec<StripedRead>,
    /// Those of the last payload that was exposed.
    stripes: Vec<u8>,
    /// How fast this side reads on each pair, and how fast the peer does. It is empty until there is a rail.
    speeds: Vec<(Gauge, Hearsay)>,
    speeds_to_tell: Vec<(u64, u64)>,
}

impl Bundle {
    pub fn new(main: VerbsLink) -> Self {
        let (is_fenced, frames_wait, rails, pieces, reads, stripes) = Default::default();
        let (speeds, speeds_to_tell) = Default::default();
        Self { main, is_fenced, frames_wait, rails, pieces, reads, stripes, speeds, speeds_to_tell }
    }

    /// The main one first.
    pub(crate) fn all(&self) -> impl Iterator<Item = &VerbsLink> {
        std::iter::once(&self.main).chain(self.rails.iter().map(|rail| &rail.pair))
    }

    fn all_mut(&mut self) -> impl Iterator<Item = &mut VerbsLink> {
        std::iter::once(&mut self.main).chain(self.rails.iter_mut().map(|rail| &mut rail.pair))
    }

    pub fn count(&self) -> usize {
        1 + self.rails.len()
    }

    /// Whether it could take a rail: there is room, and the peer has answered for the last.
    pub fn is_open(&self) -> bool {
        self.count() < MAX_LANES
            && self.rails.iter().all(|rail| rail.is_shared)
            && !self.has_fault()
    }

    /// False if the pair's name is taken.
    pub fn add_rail(&mut self, mut pair: VerbsLink, is_shared: bool) -> bool {
        let is_new = self.all().all(|other| other.name() != pair.name());
        if is_new {
            pair.become_rail(self.main.is_sealed);
            self.rails.push(Rail { pair, is_shared, last_piece: 0, hastened: 0 });
            self.speeds.resize_with(self.count(), Default::default);
        }
        is_new
    }

    /// The peer has the rail with this name too.
    pub fn share_rail(&mut self, name: u64) {
        self.rails.iter_mut().for_each(|rail| rail.is_shared |= rail.pair.name() == name);
    }

    /// The ports that a further pair is not to use.
    pub fn occupied(&self) -> Occupied {
        Occupied::by(self.all().map(|pair| pair.candidate().clone()).collect())
    }

    pub fn describe(&self) -> Vec<QueuePair> {
        self.all().map(VerbsLink::describe).collect()
    }

    #[inline(always)]
    pub fn put(&mut self, header: Header, body: impl Body, batch: bool) -> Put {
        if self.is_fenced && !self.lift_fence() {
            return Put::Full;
        }
        self.main.put(header, body, batch)
    }

    pub fn has_room(&mut self) -> bool {
        (!self.is_fenced || self.lift_fence()) && self.main.has_room()
    }

    #[cold]
    #[inline(never)]
    fn lift_fence(&mut self) -> bool {
        self.is_fenced = self.has_writes_on_rails() || self.has_stopped_stripes();
        self.frames_wait = self.is_fenced;
        !self.is_fenced
    }

    /// Breaks every pair that has not broken.
    pub fn fail(&self, why: &str) {
        self.all().for_each(|pair| pair.fail(why));
    }

    pub fn has_fault(&self) -> bool {
        self.all().any(VerbsLink::has_fault)
    }

    /// Which pair has broken and why, if one has. It breaks the others.
    pub fn spread_fault(&self) -> Option<String> {
        let broken = self.all().find(|pair| pair.has_fault())?;
        let loss = format!("the queue pair on {} was lost: {}", broken.candidate(), broken.cause());
        self.fail(&loss);
        Some(loss)
    }

    pub fn has_destroyed_any(&self) -> bool {
        self.all().any(VerbsLink::is_destroyed)
    }

    /// Whether nothing more can come by any of them.
    pub fn is_destroyed(&self) -> bool {
        self.all().all(VerbsLink::is_destroyed)
    }

    /// They must be destroyed. `None` if the peer turns out to have broken the rules.
    pub fn remains(&mut self) -> Option<Remains> {
        let mut remains = Remains { wr_ids: self.merge_wr_ids(), ..self.main.remains()? };
        for rail in &mut self.rails {
            // No frame has followed a write that a rail has not had acknowledged.
            let writes = rail.pair.remains()?.unsent.writes.into_iter();
            remains
                .unsent
                .writes
                .extend(writes.map(|it| super::LostWrite { after: u64::MAX, ..it }));
        }
        Some(remains)
    }

    /// Has the driver report the next news, or not.
    pub fn set_parked(&mut self, parked: bool) {
        self.all_mut().for_each(|pair| pair.set_parked(parked));
    }

    pub fn is_delivered(&mut self) -> bool {
        self.all_mut().fold(true, |all, pair| all & pair.is_delivered())
    }

    pub fn drain(&mut self) -> bool {
        self.all_mut().fold(false, |any, pair| any | pair.drain())
    }

    pub fn could_lose(&self) -> bool {
        self.all().any(VerbsLink::could_lose)
    }

    pub fn trim(&mut self) -> bool {
        // It frees the registrations of the rails' last pieces.
        self.merge_wr_ids();
        self.all_mut().fold(true, |all, pair| all & pair.trim()) && self.pieces.is_empty()
    }
}
