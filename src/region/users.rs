//! The peers that may be using one region through any of the context's workers, and what is left of
//! those that were shut out in the middle of an access.

use std::io;

use foldhash::{HashMap, HashSet};
use selvedge_core::gate::{Store, Touch};
use selvedge_transports::region_memory::RegionMemory;
use selvedge_transports::{Gatekeeper, PairsInUse};

use crate::Peer;

/// A worker's own name for itself, and its handle for the peer.
pub(super) type UserId = (usize, Peer);
/// Names a peer's worker, whichever link and handle it has.
pub(super) type Identity = u128;

/// How a user reaches the region's pages, beyond frames.
#[derive(Clone, Default)]
pub(super) enum Reach {
    #[default]
    Frames,
    Maps,
    /// It has been told to unmap them, and may be in the middle of one last store.
    Unmapped(Gatekeeper),
    /// An adapter or the kernel pins them for it.
    Pins,
}

/// Something of a user's that may still write, after its worker here has done with it.
pub(super) enum Remnant {
    Store(Gatekeeper, Store),
    /// A store that will report its failure, and whose pages have yet to be taken away.
    Cut(Store),
    Pairs(PairsInUse),
}

impl Remnant {
    fn has_ended(&self) -> bool {
        match self {
            Self::Store(keeper, store) => {
                !matches!(keeper.gate().touch(), Touch::Store(now) if now == *store)
                    || keeper.has_died()
            }
            Self::Cut(_) => false,
            Self::Pairs(pairs) => pairs.are_gone(),
        }
    }
}

/// What keeps a revocation from completing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Obstacle {
    /// A worker has yet to shut its peer out, and will say when it has.
    Users,
    /// Nothing tells when these end.
    Remnants,
    /// The other peers have to unmap the region first.
    Mappers,
}

#[derive(Default)]
pub(super) struct Users {
    present: HashMap<UserId, (Identity, Reach)>,
    remnants: Vec<(Identity, Remnant)>,
    pub barred: HashSet<Identity>,
}

fn overlap(one: &Store, other: &Store) -> bool {
    let page = rustix::param::page_size() as u64;
    let pages =
        |it: &Store| it.ranges.clone().map(|range| range.start / page..range.end.div_ceil(page));
    let meet = |a: &std::ops::Range<u64>| {
        pages(other).iter().any(|b| a.start.max(b.start) < a.end.min(b.end))
    };
    one.key == other.key && pages(one).iter().any(meet)
}

impl Users {
    pub fn add(&mut self, user: UserId, identity: Identity) {
        self.present.entry(user).or_insert((identity, Reach::Frames));
    }

    pub fn set_reach(&mut self, user: UserId, reach: Reach) {
        self.present.get_mut(&user).into_iter().for_each(|(_, old)| *old = reach.clone());
    }

    pub fn remove(&mut self, user: UserId, remnant: Option<Remnant>) {
        self.remnants.retain(|(_, remnant)| !remnant.has_ended());
        self.remnants.extend(self.present.remove(&user).map(|(identity, _)| identity).zip(remnant));
    }

    pub fn has_pinners(&self) -> bool {
        self.present.values().any(|(_, reach)| matches!(reach, Reach::Pins))
    }

    /// Those that are still in, of one peer or with `None` of all.
    pub fn holding_up(&self, only: Option<Identity>) -> Vec<Identity> {
        let present = self.present.values().map(|(identity, _)| *identity);
        let remnants = self.remnants.iter().filter(|(_, remnant)| !remnant.has_ended());
        let mut all: Vec<_> = present.chain(remnants.map(|(identity, _)| *identity)).collect();
        all.retain(|&identity| only.is_none_or(|only| only == identity));
        all.sort_unstable();
        all.dedup();
        all
    }

    /// A peer whose pages are about to be swapped. A new user must not have pinned or mapped those.
    pub fn next_to_sever(&self) -> Option<Identity> {
        let is_due = |(identity, remnant): &&(Identity, Remnant)| {
            !matches!(remnant, Remnant::Pairs(_))
                && self.barred.contains(identity)
                && !remnant.has_ended()
        };
        self.remnants.iter().find(is_due).filter(|_| !self.has_pinners()).map(|(it, _)| *it)
    }

    /// Says what stands between now and the moment when one peer, or with `None` every peer, can touch
    /// the region no more. It takes the pages under a stopped store away, once no other peer shares them.
    pub fn shut_out(
        &mut self,
        only: Option<Identity>,
        file: Option<&RegionMemory>,
        mut unpin: impl FnMut(),
    ) -> io::Result<Option<Obstacle>> {
        let is_meant = |identity: &Identity| only.is_none_or(|only| only == *identity);
        if self.present.values().any(|(identity, _)| is_meant(identity)) {
            return Ok(Some(Obstacle::Users));
        }
        self.remnants.retain(|(_, remnant)| !remnant.has_ended());
        while let Some(at) = self.remnants.iter().position(|(identity, _)| is_meant(identity)) {
            match &self.remnants[at].1 {
                // The region's keys go with the region.
                Remnant::Pairs(_) if only.is_none() => {}
                Remnant::Pairs(_) => return Ok(Some(Obstacle::Remnants)),
                Remnant::Store(_, store) | Remnant::Cut(store) => {
                    if let obstacle @ Some(_) = self.keeps_pages(store) {
                        return Ok(obstacle);
                    }
                    unpin();
                    let (store, remnant) = (store.clone(), &mut self.remnants[at].1);
                    let has_ended =
                        matches!(remnant, Remnant::Store(keeper, _) if !keeper.gate().cut(&store));
                    if let Some(file) = file.filter(|_| !has_ended) {
                        *remnant = Remnant::Cut(store.clone());
                        store.ranges.into_iter().try_for_each(|range| file.sever(range))?;
                    }
                }
            }
            self.remnants.swap_remove(at);
        }
        Ok(None)
    }

    /// Why the pages under a store cannot be swapped yet, if they cannot.
    fn keeps_pages(&self, store: &Store) -> Option<Obstacle> {
        if self.has_pinners() {
            return Some(Obstacle::Remnants);
        }
        let obstacles = self.present.values().filter_map(|(_, reach)| match reach {
            Reach::Maps => Some(Obstacle::Mappers),
            Reach::Unmapped(keeper) => {
                (matches!(keeper.gate().touch(), Touch::Store(it) if overlap(&it, store))
                    && !keeper.has_died())
                .then_some(Obstacle::Remnants)
            }
            Reach::Frames | Reach::Pins => None,
        });
        obstacles.max_by_key(|&obstacle| obstacle == Obstacle::Mappers)
    }
}
