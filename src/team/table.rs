//! A worker's teams.

use std::sync::Arc;

use foldhash::HashMap;
use selvedge_core::NOBODY;
use selvedge_transports::{Key, Network, identity_of};
use slab::Slab;

use super::run::Run;
use super::{Call, Members, Team, invalid};
use crate::region::Registry;
use crate::snapshot::TeamState;
use crate::worker::Protocol;
use crate::{Address, Buffer, Error, ErrorKind, Peer, Request};

#[derive(Default)]
pub(crate) struct Teams {
    /// The regions of the worker's context.
    pub(super) regions: Arc<Registry>,
    runs: Slab<Run>,
    /// How many teams have been made of each list of members.
    made: HashMap<[u8; 16], u64>,
    /// The slots of those that have had an operation end, and have not advanced since.
    stirred: Vec<usize>,
    broken: Vec<usize>,
    /// The network would compute a hash at each look, which is too slow for each access.
    peers: HashMap<(u128, u32), Peer>,
}

impl Teams {
    pub fn new(regions: Arc<Registry>) -> Self {
        Self { regions, ..Self::default() }
    }

    /// The secret of the next team of the members that `key` stands for.
    pub(super) fn next_secret(&mut self, key: &Key) -> Key {
        let made = self.made.entry(key.derive(&[b"selvedge members"])).or_default();
        *made += 1;
        Key::new(&key.derive::<32>(&[b"selvedge team", &made.to_le_bytes()]))
    }

    pub(super) fn add(&mut self, members: Arc<Members>, network: &mut Network<Buffer>) -> usize {
        self.serve(&mut network.protocol);
        self.runs.retain(|_, run| !run.is_spent());
        self.broken.retain(|&slot| self.runs.contains(slot));
        self.runs.insert(Run::new(members, self.runs.vacant_key(), network))
    }

    /// A link that lost accesses keeps its handle until a flush has said so, or none ever would.
    #[inline]
    pub fn peer(&mut self, network: &mut Network<Buffer>, address: &Address) -> Peer {
        let peer = self.peers.entry(identity_of(address)).or_insert(NOBODY);
        if network.protocol.link_mut(*peer).is_none() && !network.protocol.has_lost_accesses(*peer)
        {
            *peer = network.peer(address);
        }
        *peer
    }

    /// The same on all ranks, and different for each of a team's collectives. It is the next one's.
    pub(super) fn secret_of_next(&mut self, team: &Team) -> Result<u64, Error> {
        let number = self.run_of(team)?.next_number().to_le_bytes();
        Ok(u64::from_le_bytes(team.members.secret.derive(&[b"selvedge region", &number])))
    }

    #[inline]
    fn run_of(&mut self, team: &Team) -> Result<&mut Run, Error> {
        let text = "the team is another worker's; use the worker that it was made with";
        let run = self.runs.get_mut(team.slot);
        run.filter(|run| Arc::ptr_eq(&run.members, &team.members)).ok_or_else(|| invalid(text))
    }

    #[inline]
    pub fn start(
        &mut self,
        network: &mut Network<Buffer>,
        team: &Team,
        mut call: Call,
        token: u64,
    ) -> Request {
        let run = match self.run_of(team) {
            Ok(run) => run,
            Err(error) => return network.protocol.refuse(token, call.buffer, error),
        };
        let request = network.protocol.delegate(token);
        call.request = Some(request);
        run.accept(call, network);
        self.serve(&mut network.protocol);
        request
    }

    /// The same for a caller that blocks. `None` if the collective has succeeded already.
    #[inline]
    pub fn rush(
        &mut self,
        network: &mut Network<Buffer>,
        team: &Team,
        call: Call,
        polls: u32,
    ) -> Option<Request> {
        match self.run_of(team) {
            Ok(run) if run.can_rush(&call) => {
                let request = run.rush(&mut network.protocol, call, polls)?;
                self.serve(&mut network.protocol);
                Some(request)
            }
            _ => Some(self.start(network, team, call, 0)),
        }
    }

    /// Says whether there was any work.
    #[inline(always)]
    pub fn serve(&mut self, protocol: &mut Protocol) -> bool {
        (protocol.has_ended_for_team() || !self.broken.is_empty()) && self.serve_each(protocol)
    }

    #[inline(never)]
    fn serve_each(&mut self, protocol: &mut Protocol) -> bool {
        self.broken.retain(|&slot| {
            self.runs[slot].discard_messages(protocol);
            !self.runs[slot].is_spent()
        });
        let worked = protocol.has_ended_for_team();
        while protocol.has_ended_for_team() {
            // All are noted first, since a notice may be just behind the error that it explains.
            while let Some(finished) = protocol.next_for_team() {
                let slot = Run::slot_in(finished.token);
                if let Some(run) = self.runs.get_mut(slot) {
                    run.note(finished);
                    self.stirred.push(slot);
                }
            }
            while let Some(slot) = self.stirred.pop() {
                self.runs[slot].advance(protocol);
                if self.runs[slot].is_broken() && !self.broken.contains(&slot) {
                    self.broken.push(slot);
                }
            }
            // The program may stop driving now, and a peer's send waits to hear that it arrived.
            protocol.flush_batches();
        }
        worked
    }

    pub fn survey(&self) -> Vec<TeamState> {
        self.runs.iter().filter(|(_, run)| !run.is_spent()).map(|(_, run)| run.survey()).collect()
    }

    /// Ends a collective early, if `request` is one.
    #[cold]
    pub fn cancel(&mut self, protocol: &mut Protocol, request: Request, kind: ErrorKind) {
        if self.runs.iter_mut().any(|(_, run)| run.cancel(protocol, request, kind)) {
            self.serve(protocol);
        }
    }
}
