//! Carries out one team's collectives, one after another.
//!
//! Messages between two members keep their order, so they need no numbers: a receive takes the
//! next that its peer sent for the team. That may be a *notice*, which says that the team is broken.

mod attend;
mod blame;
mod breaking;
mod follow;

use std::collections::VecDeque;
use std::sync::Arc;

pub(super) use blame::Blame;
use foldhash::HashMap;
use selvedge_core::memory::Span;
use selvedge_core::{Finished, NOBODY, Target, status_of};
use selvedge_transports::Network;

use super::channel::{self, QUEUE};
use super::fault::Fault;
use super::meeting::{self, Move};
use super::plan::{Plan, Step};
use super::{Call, Members};
use crate::snapshot::{AwaitedRank, Collective, TeamState};
use crate::worker::Protocol;
use crate::{Buffer, Error, ErrorKind, Outcome, Peer, Request};

/// The low bits of a tag. The rest of it names the team.
const NOTICE: u64 = 1;
/// Of the number of the collective that a notice is about. No rank is two ahead of another.
const PARITY: u64 = 2;

/// What one of the protocol's operations is for.
#[derive(Clone, Copy)]
enum Role {
    Send,
    Receive,
    Notice,
    /// Waits for a notice, while a send waits for a rank that may never receive it.
    Watch,
    /// Matches nothing, and has a deadline.
    Timer,
    /// A notice to the rank that is blamed, which may have lost only one link. Nothing waits for it.
    Unheeded,
}

const ROLES: [Role; 6] =
    [Role::Send, Role::Receive, Role::Notice, Role::Watch, Role::Timer, Role::Unheeded];

#[derive(Clone, Copy)]
struct Partner {
    rank: u32,
    peer: Peer,
}

/// A send or a receive that is under way.
struct Transfer {
    request: Request,
    partner: Partner,
    /// What a receive expects.
    len: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Idle,
    Meeting,
    Following,
}

pub(super) struct Run {
    pub members: Arc<Members>,
    slot: usize,
    tag: u64,
    moves: Box<[(Move, Partner)]>,
    /// Looked up before they can have left, since a later handle would not find their messages.
    peers: HashMap<u32, Peer>,
    calls: VecDeque<Call>,
    stage: Stage,
    /// How many collectives have ended.
    count: u64,
    /// How many of those ended well.
    pub succeeded: u64,
    /// The next move or step.
    next: usize,
    meeting: attend::Minutes,
    steps: Vec<Step>,
    batch: usize,
    scratch: Vec<u8>,
    /// For a short payload that is longer than its call's output.
    staging: Vec<u8>,
    /// They borrow the first call's buffer.
    transfers: Vec<Transfer>,
    watch: Option<Request>,
    health: breaking::Health,
    evidence: blame::Evidence,
    is_known_broken: bool,
}

impl Run {
    pub fn new(members: Arc<Members>, slot: usize, network: &mut Network<Buffer>) -> Self {
        let partner =
            |(what, rank)| (what, Partner { rank, peer: network.peer(members.address(rank)) });
        Self {
            moves: meeting::moves(&members.layout).into_iter().map(partner).collect(),
            tag: u64::from_le_bytes(members.secret.derive(&[b"selvedge tag"])) & !(NOTICE | PARITY),
            members,
            slot,
            peers: HashMap::default(),
            calls: VecDeque::new(),
            stage: Stage::Idle,
            count: 0,
            succeeded: 0,
            next: 0,
            meeting: attend::Minutes::NONE,
            steps: Vec::new(),
            batch: 0,
            scratch: Vec::new(),
            staging: Vec::new(),
            transfers: Vec::new(),
            watch: None,
            health: Default::default(),
            evidence: Default::default(),
            is_known_broken: false,
        }
    }

    /// The number of the next collective to be accepted, which is the same on every rank.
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

    pub fn survey(&self) -> TeamState {
        let partners = self.transfers.iter().map(|transfer| transfer.partner);
        let mut waits_for: Vec<_> = partners.map(|it| (it.rank as usize, it.peer)).collect();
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
    pub fn accept(&mut self, call: Call, network: &mut Network<Buffer>) {
        if call.has_plan() {
            let Self { members, peers, .. } = self;
            Plan::partners(&members.layout, &call, |rank| {
                peers.entry(rank).or_insert_with(|| network.peer(members.address(rank)));
            });
        }
        self.calls.push_back(call);
        self.advance(network);
    }

    /// Goes on until there is something to wait for.
    pub fn advance(&mut self, network: &mut Network<Buffer>) {
        while self.health.is_good() {
            if !self.transfers.is_empty() {
                return;
            }
            match (self.stage, self.calls.front()) {
                (_, None) => return,
                (Stage::Idle, Some(Call { request: None, .. })) => return self.give_up(network),
                (Stage::Idle, _) => self.open_meeting(),
                (Stage::Meeting, _) => self.attend(&mut network.protocol),
                (Stage::Following, _) => self.follow(&mut network.protocol),
            }
        }
        self.wind_up(network);
    }

    /// Ends the first call. No transfer is under way.
    #[inline]
    fn finish(&mut self, protocol: &mut Protocol, result: Result<(), Error>) {
        (self.stage, self.count) = (Stage::Idle, self.count + 1);
        self.stop_watching(protocol);
        self.succeeded += u64::from(result.is_ok());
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

    #[inline]
    fn stop_watching(&mut self, protocol: &mut Protocol) {
        if let Some(watch) = self.watch.take() {
            protocol.cancel(watch, ErrorKind::Cancelled);
        }
    }

    /// Posts a receive for no bytes from any rank, until the first call ends.
    fn watch_for(&mut self, protocol: &mut Protocol, tag: u64, role: Role) -> Request {
        self.stop_watching(protocol);
        let (destination, token) = (Target::Buffer(Buffer::default()), self.token(role, 0));
        *self.watch.insert(protocol.receive_on(
            QUEUE,
            channel::from(NOBODY, tag, 0),
            destination,
            token,
        ))
    }

    fn token(&self, role: Role, rank: u32) -> u64 {
        (self.slot as u64) << 32 | u64::from(rank) << 3 | role as u64
    }

    pub fn slot_in(token: u64) -> usize {
        (token >> 32) as usize
    }

    /// Books the end of one of the team's operations. The caller then has the team advance.
    #[inline]
    pub fn note(&mut self, Finished { request, token, result, .. }: Finished<Buffer>) {
        let (role, rank) = (ROLES[token as usize % 8], token as u32 as usize >> 3);
        let at = self.transfers.iter().position(|transfer| transfer.request == request);
        let transfer = at.map(|at| self.transfers.swap_remove(at));
        let (expected_len, peer) =
            transfer.map_or((None, NOBODY), |it| (Some(it.len), it.partner.peer));
        let status = result.as_ref().map_or_else(Error::status, |status| Some(*status));
        match (role, status, result) {
            (Role::Notice, ..) => self.health.told_one(),
            (Role::Timer, _, Err(error)) if error.kind() == ErrorKind::TimedOut => {
                self.health.hurry()
            }
            // The slot's last team was discarding it.
            (Role::Watch, Some(status), _) if status.tag & !(NOTICE | PARITY) != self.tag => {}
            (Role::Receive | Role::Watch, Some(status), _) if status.tag & NOTICE != 0 => {
                self.health.hear(Fault(status.immediate.unwrap_or(0)));
            }
            (Role::Receive, Some(status), _) if self.stage == Stage::Meeting => {
                self.meeting.heard = Some((status.immediate.unwrap_or(0), status.len));
            }
            (Role::Receive, Some(status), _) if Some(status.len) != expected_len => {
                self.health.hear(Fault::mismatch(self.members.layout.rank(), rank));
            }
            // A rank that has all that it needs may leave before it has said so.
            (Role::Send, _, Err(error)) if error.outcome() != Outcome::NotDone => {}
            (Role::Send | Role::Receive, None, Err(error)) => self.suspect(rank, peer, error),
            _ => {}
        }
    }

    /// # Safety
    /// The bytes must stay valid and unchanged until `transfers` is empty.
    #[inline]
    unsafe fn send(
        &mut self,
        protocol: &mut Protocol,
        to: Partner,
        word: Option<u64>,
        bytes: Span,
    ) {
        // SAFETY: the caller keeps the bytes valid and unchanged.
        let payload = unsafe { bytes.as_slice() };
        if !protocol.put_unbatched(&channel::to(to.peer, self.tag, word), payload) {
            // SAFETY: the caller keeps them so until the send has left `transfers`.
            self.start_send(protocol, to, word, unsafe { Buffer::borrowed(bytes) });
        }
    }

    #[inline(never)]
    fn start_send(
        &mut self,
        protocol: &mut Protocol,
        to: Partner,
        word: Option<u64>,
        bytes: Buffer,
    ) {
        let token = self.token(Role::Send, to.rank);
        let send = protocol.send_on(QUEUE, channel::to(to.peer, self.tag, word), bytes, token);
        self.transfers.push(Transfer { request: send, partner: to, len: 0 });
        protocol.flush_batches();
        if self.watch.is_none() && protocol.is_pending(send) {
            self.watch_for(protocol, self.notice_tag(), Role::Watch);
        }
    }

    #[inline]
    fn receive(&mut self, protocol: &mut Protocol, from: Partner, destination: Buffer) {
        let (len, token) = (destination.len(), self.token(Role::Receive, from.rank));
        let destination = Target::Buffer(destination);
        let next = channel::from(from.peer, self.tag, NOTICE | PARITY);
        let receive = protocol.receive_on(QUEUE, next, destination, token);
        self.transfers.push(Transfer { request: receive, partner: from, len });
    }

    fn notice_tag(&self) -> u64 {
        self.tag | NOTICE | (self.count % 2 * PARITY)
    }

    /// Makes the scratch space at least this long, unless there is no memory. No transfer may be using it.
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

    /// The start of the scratch space, which no transfer may be using. `len` is short, or reserved.
    #[inline]
    fn scratch(&mut self, len: usize) -> Span {
        if self.scratch.len() < len {
            self.scratch = vec![0; len];
        }
        Span::new(self.scratch.as_mut_ptr(), len)
    }
}
