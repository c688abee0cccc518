//! Finds the rank that a broken team is blamed on.
//!
//! A rank that learns of a failure may withdraw its transfers, close its links or exit, and to its
//! partners that looks like a failure of its own. So it first names the culprit to every member
//! that it has a link with, in a Blame frame. That is a control frame: it needs no credit, passes
//! queued messages, and is read before whatever it explains. It breaks nothing by itself.

use std::cell::OnceCell;

use foldhash::HashMap;
use selvedge_core::NOBODY;
use selvedge_core::frame::{Header, kind};
use selvedge_transports::{Network, WorkerId, id_of};

use super::Run;
use crate::team::fault::{Cause, Fault};
use crate::{Buffer, Peer};

/// The expiry of a fault that has broken the team at some rank.
const NEVER: u64 = u64::MAX;
/// Of the collectives that have no root, a rank that dies may be one ahead, so the third from now
/// cannot succeed. If it does, only a link had failed.
const COLLECTIVES_TO_DOUBT: u64 = 3;

/// What a Blame frame says.
#[derive(Clone, Copy)]
pub(in crate::team) struct Blame {
    pub fault: Fault,
    /// It no longer holds once this many collectives with no root have ended.
    pub expiry: u64,
}

#[derive(Default)]
pub(super) struct Evidence {
    /// The first fault that is known to have broken the team elsewhere.
    verdict: Option<Fault>,
    /// The failure that each peer has seen, and so may leave over. `NOBODY` is this rank.
    seen_by: HashMap<Peer, Blame>,
    /// The members' ids by rank. Each takes a hash, so they wait for the first failure.
    ids: OnceCell<Box<[WorkerId]>>,
}

impl Run {
    fn ids(&self) -> &[WorkerId] {
        let ranks = 0..self.members.layout.size() as u32;
        self.evidence.ids.get_or_init(|| ranks.map(|it| id_of(self.members.address(it))).collect())
    }

    pub fn has_tag(&self, tag: u64) -> bool {
        self.channel.tag == tag
    }

    /// The worker whose death has broken the team, if that is what did.
    pub fn dead_member(&self) -> Option<WorkerId> {
        let fault = self.health.fault().filter(|fault| fault.is_death())?;
        self.ids().get(fault.rank()).copied()
    }

    /// The earlier fault, if any, that accounts for `peer`'s leaving.
    pub(super) fn earlier_fault_of(&self, peer: Peer) -> Option<Fault> {
        let seen = self.evidence.seen_by.get(&peer).filter(|blame| self.unrooted < blame.expiry);
        self.evidence.verdict.or(seen.map(|blame| blame.fault))
    }

    pub fn on_blame(&mut self, peer: Peer, blame: Blame) {
        let (evidence, size) = (&mut self.evidence, self.members.layout.size());
        if blame.fault.rank() >= size {
        } else if blame.expiry == NEVER {
            evidence.verdict.get_or_insert(blame.fault);
        } else {
            if evidence.seen_by.len() > size {
                // Some are of links that have ended, and the table must not grow with those.
                evidence.seen_by.retain(|&peer, _| peer == NOBODY);
            }
            evidence.seen_by.insert(peer, blame);
        }
    }

    /// The worker `id` has failed, if only in other traffic. The program may leave over that.
    pub fn on_failure(&mut self, network: &mut Network<Buffer>, peer: Peer, id: WorkerId) {
        let own = self.evidence.seen_by.get(&NOBODY);
        if self.is_broken() || self.is_spent() || own.is_some_and(|it| self.unrooted < it.expiry) {
            return;
        }
        let Some(rank) = self.ids().iter().position(|&member| member == id) else { return };
        let fault = self.earlier_fault_of(peer).unwrap_or(Fault::new(Cause::Died, rank));
        let blame = Blame { fault, expiry: self.unrooted + COLLECTIVES_TO_DOUBT };
        self.evidence.seen_by.insert(NOBODY, blame);
        self.spread(network, blame);
    }

    pub(super) fn spread_verdict(&self, network: &mut Network<Buffer>, fault: Fault) {
        self.spread(network, Blame { fault, expiry: NEVER });
    }

    fn spread(&self, network: &mut Network<Buffer>, Blame { fault, expiry }: Blame) {
        for &id in self.ids() {
            if let Some(peer) = network.linked(id) {
                let header = Header::new(kind::BLAME, self.channel.tag, fault.0);
                network.protocol.tell(peer, header, Some(expiry));
            }
        }
        network.protocol.flush_batches();
    }
}
