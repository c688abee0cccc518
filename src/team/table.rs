//! A worker's teams.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use selvedge_core::frame::Header;
use selvedge_core::{NOBODY, Violation, status_of};
use selvedge_transports::{Key, Network, WorkerId, identity_of};
use slab::Slab;

use super::channel::{QUEUE, slot_in};
use super::fault::Fault;
use super::run::{Blame, Run};
use super::{Call, Members, Team, invalid};
use crate::buffer::Protocol;
use crate::region::Registry;
use crate::snapshot::TeamState;
use crate::{Address, Buffer, Error, ErrorKind, Peer, Request};

/// The most Blame frames that are kept for teams which this rank has yet to make.
const MAX_EARLY: usize = 1024;
/// How many broken teams have their messages discarded at a time.
const BROKEN_AT_ONCE: usize = 4;
/// Each new team pays for looking at this many in the sweep for spent ones.
const SWEPT_PER_TEAM: usize = 64;

#[derive(Default)]
pub(crate) struct Teams {
    /// The regions of the worker's context.
    pub(super) regions: Arc<Registry>,
    runs: Slab<Run>,
    /// How many teams have been made of each list of members.
    made: HashMap<[u8; 16], u64>,
    /// The slots of those that have had an operation end, and have not advanced since.
    stirred: Vec<usize>,
    /// They take turns to discard their messages.
    broken: VecDeque<usize>,
    /// How many of them have yet to do so since the worker had this many arrivals.
    unchecked: usize,
    arrivals: u64,
    added_since_sweep: usize,
    /// The collectives that succeeded in the teams which have been swept.
    succeeded: u64,
    /// Blame frames whose tags no team has, oldest first.
    early: VecDeque<(u64, Peer, Blame)>,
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
        network.watch_failures();
        self.serve(network);
        self.added_since_sweep += 1;
        if self.added_since_sweep * SWEPT_PER_TEAM >= self.runs.len() {
            self.sweep(&mut network.protocol);
        }
        let mut run = Run::new(members, self.runs.vacant_key(), network);
        for &(tag, peer, blame) in &self.early {
            if run.has_tag(tag) {
                run.on_blame(peer, blame);
            }
        }
        self.runs.insert(run)
    }

    /// Drops the spent teams. A broken one may not have had its turn to discard its messages.
    fn sweep(&mut self, protocol: &mut Protocol) {
        self.added_since_sweep = 0;
        self.runs.retain(|_, run| {
            if run.is_spent() && run.is_broken() {
                run.discard_messages(protocol);
            }
            let is_spent = run.is_spent();
            if is_spent {
                run.retire(protocol);
                self.succeeded += run.succeeded;
            }
            !is_spent
        });
        self.broken.retain(|&slot| self.runs.contains(slot));
    }

    #[cold]
    pub fn on_blame(
        &mut self,
        peer: Peer,
        header: Header,
        word: Option<u64>,
    ) -> Result<(), Violation> {
        let expiry = word.ok_or("it sent a control frame of the wrong length")?;
        let (tag, blame) = (header.a, Blame { fault: Fault(header.b), expiry });
        if let Some((_, run)) = self.runs.iter_mut().find(|(_, run)| run.has_tag(tag)) {
            run.on_blame(peer, blame);
        } else {
            if self.early.len() == MAX_EARLY {
                self.early.pop_front();
            }
            self.early.push_back((tag, peer, blame));
        }
        Ok(())
    }

    #[cold]
    fn on_failure(&mut self, network: &mut Network<Buffer>, peer: Peer, id: WorkerId) {
        self.runs.iter_mut().for_each(|(_, run)| run.on_failure(network, peer, id));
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

    #[inline(always)]
    pub fn start(
        &mut self,
        network: &mut Network<Buffer>,
        team: &Team,
        mut call: Call,
        token: u64,
    ) -> Request {
        if self.run_now(network, team, &mut call, 1) {
            let status = status_of(NOBODY, call.output_len());
            return network.protocol.succeed_at_once(token, call.buffer, &status);
        }
        self.queue(network, team, call, (token, 1))
    }

    /// Tries to carry a call out at once, polling `polls` times for each message. Unless that
    /// succeeds, the call has to be queued next.
    #[inline(never)]
    pub fn run_now(
        &mut self,
        network: &mut Network<Buffer>,
        team: &Team,
        call: &mut Call,
        polls: u32,
    ) -> bool {
        let run = self.runs.get_mut(team.slot);
        let run = run.filter(|run| Arc::ptr_eq(&run.members, &team.members));
        run.is_some_and(|run| {
            run.can_meet_now(call) && run.meet_now(&mut network.protocol, call, polls)
        })
    }

    #[inline(never)]
    pub fn queue(
        &mut self,
        network: &mut Network<Buffer>,
        team: &Team,
        mut call: Call,
        (token, polls): (u64, u32),
    ) -> Request {
        let run = match self.run_of(team) {
            Ok(run) => run,
            Err(error) => return network.protocol.refuse(token, call.buffer, error),
        };
        let request = network.protocol.delegate(token, (team.slot as u32, run.next_number()));
        call.request = Some(request);
        // A meeting that has begun has had its polls.
        let polls = if call.has_plan(&run.members.layout) { polls } else { 1 };
        run.accept(call, network, polls);
        self.serve(network);
        request
    }

    /// Fails unless the team is this worker's.
    pub fn check(&mut self, team: &Team) -> Result<(), Error> {
        self.run_of(team).map(drop)
    }

    /// Queues a refusal that is no operation, and so has no completion.
    #[cold]
    pub fn refuse(&mut self, network: &mut Network<Buffer>, team: &Team) -> Result<(), Error> {
        let run = self.run_of(team)?;
        network.protocol.use_above();
        run.accept(Call::refused(), network, 1);
        self.serve(network);
        Ok(())
    }

    /// Says whether there was any work.
    #[inline(always)]
    pub fn serve(&mut self, network: &mut Network<Buffer>) -> bool {
        let has_news = network.protocol.has_finished(QUEUE) | network.has_failures();
        (has_news || !self.broken.is_empty()) && self.serve_each(network)
    }

    #[inline(never)]
    fn serve_each(&mut self, network: &mut Network<Buffer>) -> bool {
        while let Some((peer, id)) = network.next_failure() {
            self.on_failure(network, peer, id);
        }
        let is_discarding = self.discard_messages(&mut network.protocol);
        let worked = is_discarding | network.protocol.has_finished(QUEUE);
        while network.protocol.has_finished(QUEUE) {
            // All are noted first, since a notice may be just behind the error that it explains.
            while let Some(finished) = network.protocol.next_finished(QUEUE) {
                let slot = slot_in(finished.token);
                if let Some(run) = self.runs.get_mut(slot) {
                    run.note(&mut network.protocol, finished);
                    self.stirred.extend((self.stirred.last() != Some(&slot)).then_some(slot));
                }
            }
            while let Some(slot) = self.stirred.pop() {
                self.runs[slot].advance(network, 1);
                if self.runs[slot].is_newly_broken() {
                    self.broken.push_front(slot);
                    self.unchecked += 1;
                    // The dead rank may be in other teams, and have no link with this one.
                    if let Some(id) = self.runs[slot].dead_member() {
                        self.on_failure(network, NOBODY, id);
                    }
                }
            }
            // The program may stop driving now, and a peer's send waits to hear that it arrived.
            network.protocol.flush_batches();
        }
        worked
    }

    /// Gives a few broken teams their turns, and says whether others still need theirs. Turns go on
    /// without arrivals too, since they are how a team that has been dropped leaves the list.
    fn discard_messages(&mut self, protocol: &mut Protocol) -> bool {
        let arrivals = protocol.arrivals();
        if std::mem::replace(&mut self.arrivals, arrivals) != arrivals
            || protocol.has_finished(QUEUE)
        {
            self.unchecked = self.broken.len();
        }
        for _ in 0..self.broken.len().min(BROKEN_AT_ONCE) {
            let Some(slot) = self.broken.pop_front() else { break };
            self.runs[slot].discard_messages(protocol);
            self.broken.extend((!self.runs[slot].is_spent()).then_some(slot));
        }
        self.unchecked = self.unchecked.saturating_sub(BROKEN_AT_ONCE);
        self.unchecked > 0
    }

    /// How many collectives have succeeded, in all the teams that there have been.
    pub fn succeeded(&self) -> u64 {
        self.succeeded + self.runs.iter().map(|(_, run)| run.succeeded).sum::<u64>()
    }

    pub fn survey(&self) -> Vec<TeamState> {
        self.runs.iter().filter(|(_, run)| !run.is_spent()).map(|(_, run)| run.survey()).collect()
    }

    /// Ends a collective early, if `request` is one.
    #[cold]
    pub fn cancel(&mut self, network: &mut Network<Buffer>, request: Request, kind: ErrorKind) {
        if let Some((slot, number)) = network.protocol.label_of_delegated(request) {
            self.runs[slot as usize].cancel(network, number, kind);
            self.serve(network);
        }
    }
}
