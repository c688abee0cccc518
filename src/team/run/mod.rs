//! Carries out one team's collectives, one after another.
//!
//! Messages between two members keep their order, so they need no numbers: a receive takes the
//! next that its peer sent for the team's meetings, or its plans. That may be a *notice*, which says
//! that the team is broken. A call's meeting and its plan go on side by side.

mod attend;
mod blame;
mod breaking;
mod flows;
mod follow;

use std::collections::VecDeque;
use std::sync::Arc;

use attend::Item;
pub(super) use blame::Blame;
use flows::Flows;
use foldhash::HashMap;
use selvedge_core::{Attempt, Finished, NOBODY, status_of};
use selvedge_transports::Network;

use super::channel::{Channel, NOTICE, Partner, QUEUE, Role};
use super::fault::Fault;
use super::meeting::{self, Needs};
use super::plan::{Plan, Step};
use super::{Call, Members};
use crate::buffer::Protocol;
use crate::snapshot::{AwaitedRank, Collective, TeamState};
use crate::{Address, Buffer, Error, ErrorKind, Outcome, Peer, Request, Status};

/// After so many messages, a team lets the worker serve its other peers.
const MESSAGES_AT_ONCE: u64 = 32;

/// A send or a receive of the meeting.
#[derive(Clone, Copy)]
struct Transfer {
    request: Request,
    partner: Partner,
    role: Role,
}

pub(super) struct Run {
    pub members: Arc<Members>,
    channel: Channel,
    moves: Box<[Item]>,
    /// The root that the moves' needs are for, and whether the payload comes from it.
    last_root: Option<(usize, bool)>,
    /// The partners so far. A handle is kept, so that a link which ends is not made again.
    peers: HashMap<u32, Peer>,
    calls: VecDeque<Call>,
    /// Whether the first of them has.
    has_begun: bool,
    /// How many collectives have ended.
    count: u64,
    /// How many of those had no root, and so waited for every rank.
    unrooted: u64,
    /// How many ended well.
    pub succeeded: u64,
    meeting: attend::Minutes,
    /// They borrow the first call's buffer, and the two spaces below.
    transfers: Vec<Transfer>,
    /// For a short payload that is longer than its call's output.
    staging: Vec<u8>,
    /// For a message of the meeting.
    landing: Vec<u8>,
    /// How many messages the moves' partners owe in all.
    owed: usize,
    plan: follow::Progress,
    /// Where a queued call's steps are written, to find its partners.
    draft: Vec<Step>,
    /// The signature of the last call that was.
    drafted: u64,
    /// They borrow the first call's buffer, and the scratch space.
    flows: Flows,
    scratch: Vec<u8>,
    watch: Option<Request>,
    health: breaking::Health,
    evidence: blame::Evidence,
    is_known_broken: bool,
}

/// A member may have sent all that it had to and left, and only its old handle finds those messages.
fn peer_of(network: &mut Network<Buffer>, channel: Channel, member: &Address) -> Peer {
    let has_sent = network.departed(member).filter(|&old| {
        matches!(network.protocol.probe_for(QUEUE, &channel.anything_from(old)), Ok(Some(_)))
    });
    has_sent.unwrap_or_else(|| network.peer(member))
}

impl Run {
    pub fn new(members: Arc<Members>, slot: usize, network: &mut Network<Buffer>) -> Self {
        let secret = u64::from_le_bytes(members.secret.derive(&[b"selvedge tag"]));
        let channel = Channel::new(secret, slot);
        let item = |(what, rank)| {
            let partner = Partner { rank, peer: peer_of(network, channel, members.address(rank)) };
            Item { what, partner, needs: Needs::BOTH, owed: VecDeque::new() }
        };
        let moves: Box<[_]> = meeting::moves(&members.layout).into_iter().map(item).collect();
        Self {
            peers: moves.iter().map(|it| (it.partner.rank, it.partner.peer)).collect(),
            moves,
            members,
            channel,
            last_root: None,
            drafted: 0,
            calls: VecDeque::new(),
            has_begun: false,
            count: 0,
            unrooted: 0,
            succeeded: 0,
            meeting: attend::Minutes::NONE,
            transfers: Vec::new(),
            staging: Vec::new(),
            landing: Vec::new(),
            owed: 0,
            plan: Default::default(),
            draft: Vec::new(),
            flows: Flows::new(channel),
            scratch: Vec::new(),
            watch: None,
            health: Default::default(),
            evidence: Default::default(),
            is_known_broken: false,
        }
    }

    /// The number of the next collective to be accepted, which is the same on every rank.
    #[inline]
    pub fn next_number(&self) -> u64 {
        self.count + self.calls.len() as u64
    }

    /// True only once.
    pub fn is_newly_broken(&mut self) -> bool {
        self.is_broken() && !std::mem::replace(&mut self.is_known_broken, true)
    }

    /// Whether the program has dropped the team, and nothing of it is under way.
    pub fn is_spent(&self) -> bool {
        Arc::strong_count(&self.members) == 1
            && self.calls.is_empty()
            && self.watch.is_none()
            && !self.health.is_telling()
    }

    /// For a spent team, which is about to be dropped.
    pub fn retire(&mut self, protocol: &mut Protocol) {
        self.flows.keep_strays(protocol);
        if !self.is_broken() {
            self.discard_owed(protocol);
        }
    }

    /// The ranks that the first call is waiting for.
    fn awaited(&self) -> impl Iterator<Item = Partner> {
        let meeting = self.transfers.iter().map(|transfer| transfer.partner);
        // A plan's partner may itself be waiting for this rank's word in the meeting.
        let plan = self.flows.partners().filter(|_| self.transfers.is_empty());
        meeting.chain(plan)
    }

    pub fn survey(&self) -> TeamState {
        let mut waits_for: Vec<_> = self.awaited().map(|it| (it.rank as usize, it.peer)).collect();
        waits_for.sort_unstable();
        waits_for.dedup();
        let collectives = self
            .calls
            .iter()
            .filter_map(|call| Some(Collective { request: call.request?, kind: call.kind.name() }));
        TeamState {
            rank: self.members.layout.rank(),
            size: self.members.layout.size(),
            ended: self.count,
            collectives: collectives.collect(),
            waits_for: waits_for
                .into_iter()
                .map(|(rank, peer)| AwaitedRank { rank, peer })
                .collect(),
            broken_by: self.members.broken_by.get().copied(),
        }
    }

    #[inline]
    pub fn accept(&mut self, call: Call, network: &mut Network<Buffer>, polls: u32) {
        let Self { members, peers, channel, draft, drafted, .. } = self;
        let signature = || call.signature(members.layout.rank());
        if call.has_plan(&members.layout) && std::mem::replace(drafted, signature()) != *drafted {
            Plan { layout: &members.layout, call: &call, steps: draft }.partners(|rank| {
                peers
                    .entry(rank)
                    .or_insert_with(|| peer_of(network, *channel, members.address(rank)));
            });
        }
        self.calls.push_back(call);
        self.advance(network, polls);
    }

    /// Goes on until there is something to wait for, which `polls` looks have not found.
    pub fn advance(&mut self, network: &mut Network<Buffer>, polls: u32) {
        while self.health.is_good() {
            match self.calls.front() {
                _ if self.has_begun => {}
                None => return,
                Some(Call { request: None, refusal: None, .. }) => return self.give_up(network),
                Some(_) => self.begin(),
            }
            if !self.proceed(&mut network.protocol, polls) && self.health.is_good() {
                return;
            }
        }
        self.wind_up(network);
    }

    #[inline]
    fn begin(&mut self) {
        // The queue is set aside, so that the call is not moved.
        let mut calls = std::mem::take(&mut self.calls);
        self.open_meeting(&mut calls[0]);
        self.calls = calls;
        if self.meeting.has_plan {
            self.open_plan(self.meeting.verdict);
        }
    }

    /// Moves the first call's meeting on, and its plan. True if the call has ended. Messages are taken
    /// from their links for as long as they come, and receives are posted only for the rest.
    #[inline]
    fn proceed(&mut self, protocol: &mut Protocol, polls: u32) -> bool {
        let (first, mut left) = (protocol.arrivals(), polls);
        loop {
            let before = protocol.arrivals();
            let word = match self.transfers.is_empty() {
                true => self.make_moves(protocol, 1),
                false if self.is_listening() => Attempt::Received,
                // The partner's send may be waiting too, for this rank's receive.
                false => Attempt::NeedsReceive,
            };
            let is_settled =
                self.health.is_good() && (!self.meeting.has_plan || self.settle_plan(protocol));
            if !self.health.is_good() {
                return false;
            }
            if is_settled && self.has_met() {
                self.close(protocol);
                return true;
            }
            let word = Some(word).filter(|&it| it != Attempt::Received && self.has_moves());
            let arrivals = protocol.arrivals();
            left = match word.max(self.flows.missed()) {
                None => return false,
                Some(_) if arrivals - first >= MESSAGES_AT_ONCE => 0,
                Some(_) if arrivals != before => polls,
                Some(Attempt::Nothing) => left - 1,
                // What is in the way may be for the other of the two, and have only just come.
                Some(_) => left.min(2) - 1,
            };
            if left == 0 {
                if word.is_some() {
                    self.post_receive(protocol);
                }
                self.flows.post_receives(protocol);
                return false;
            }
            std::hint::spin_loop();
        }
    }

    /// True if the plan has been carried out, or given up over a mistake.
    fn settle_plan(&mut self, protocol: &mut Protocol) -> bool {
        let has_met = self.has_met();
        // SAFETY: the meeting has ended. With a plan, this only checks what that carried.
        let agreement =
            || unsafe { self.calls[0].take(&self.members.layout, self.meeting.carried) };
        let is_done = if self.meeting.fault().is_some() || has_met && agreement().is_err() {
            self.flows.abandon(protocol);
            self.flows.is_empty()
        } else {
            self.follow(protocol)
        };
        protocol.flush_batches();
        // A rank that has left may have left over a mistake, which the meeting would name.
        if let Some((partner, trouble)) = self.flows.take_trouble(has_met) {
            self.on_trouble(partner, trouble);
        } else if is_done && self.meeting.is_rooted {
            self.leave_early(protocol);
        }
        is_done
    }

    /// Ends the first call as its meeting has decided. Nothing of it is under way.
    #[inline]
    fn close(&mut self, protocol: &mut Protocol) {
        let call = &mut self.calls[0];
        let result = match self.meeting.fault() {
            Some(fault) => {
                Err(call.refusal.take().unwrap_or_else(|| fault.error(&self.members, false, None)))
            }
            // SAFETY: no transfer is under way, and the call gave those bytes to be carried.
            None => unsafe { call.take(&self.members.layout, self.meeting.carried) },
        };
        if result.is_err() {
            self.flows.begin_era(protocol);
        }
        self.finish(protocol, result);
    }

    /// Ends the first call. Nothing of it is under way.
    #[inline]
    fn finish(&mut self, protocol: &mut Protocol, result: Result<(), Error>) {
        self.count_ended(protocol, result.is_ok());
        let Some(mut call) = self.calls.pop_front() else { return };
        if result.is_ok() {
            // SAFETY: no transfer is under way.
            unsafe { call.conclude(&self.members.layout) };
        }
        if let Some(request) = call.request {
            let result = result.map(|()| status_of(NOBODY, call.output_len()));
            protocol.finish_delegated(request, result, call.buffer);
        }
    }

    #[inline(always)]
    fn count_ended(&mut self, protocol: &mut Protocol, has_succeeded: bool) {
        (self.has_begun, self.count) = (false, self.count + 1);
        self.unrooted += u64::from(self.health.is_good() && !self.meeting.is_rooted);
        self.succeeded += u64::from(has_succeeded);
        self.stop_watching(protocol);
    }

    #[inline(always)]
    fn stop_watching(&mut self, protocol: &mut Protocol) {
        if let Some(watch) = self.watch.take() {
            protocol.cancel(watch, ErrorKind::Cancelled);
        }
    }

    /// Listens for a notice from any rank, until the first call ends.
    fn watch_for_notice(&mut self, protocol: &mut Protocol) {
        let (channel, wanted) = (self.channel, self.channel.notice_about(self.count));
        self.watch.get_or_insert_with(|| channel.await_word(protocol, Role::Watch, wanted));
    }

    /// Books the end of one of the team's operations. The caller then has the team advance.
    #[inline]
    pub fn note(&mut self, protocol: &mut Protocol, finished: Finished<Buffer>) {
        let (role, request) = (Role::in_token(finished.token), finished.request);
        let status = finished.result.as_ref().map_or_else(Error::status, |status| Some(*status));
        // An operation of the slot's last team has another tag.
        let is_notice = status.is_some_and(|it| it.tag & NOTICE != 0 && self.channel.owns(it.tag));
        match role {
            Role::Notice => return self.health.told_one(),
            Role::Unheeded => return,
            _ if is_notice => {
                self.health.hear(Fault(status.and_then(|it| it.immediate).unwrap_or(0)))
            }
            _ => {}
        }
        match role {
            Role::Flow => self.flows.note(finished),
            Role::Stray => self.flows.note_stray(protocol, finished),
            Role::Timer
                if finished.result.as_ref().is_err_and(|it| it.kind() == ErrorKind::TimedOut) =>
            {
                self.health.hurry()
            }
            Role::Send | Role::Spare | Role::Receive => {
                if let Some(at) = self.transfers.iter().position(|it| it.request == request) {
                    let transfer = self.transfers.swap_remove(at);
                    self.note_transfer(transfer, status, finished.result);
                }
            }
            _ => {}
        }
    }

    #[inline(always)]
    fn note_transfer(
        &mut self,
        transfer: Transfer,
        status: Option<Status>,
        result: Result<Status, Error>,
    ) {
        match (transfer.role, status, result) {
            (Role::Receive, Some(_), _) => self.meeting.landed = status,
            // A rank that has all that it needs may leave before it has said so.
            (Role::Send, _, Err(error)) if error.outcome() != Outcome::NotDone => {}
            (Role::Send | Role::Receive, None, Err(error)) => self.suspect(transfer.partner, error),
            _ => {}
        }
    }
}
