//! What a rank does when it cannot go on: it tells every rank that could be waiting for it.
//!
//! Those are its partners in the meeting, which every later collective has, and in the
//! plan of the present one. Each of them does the same, so the news reaches all that need it.

use std::mem;
use std::time::{Duration, Instant};

use selvedge_core::NOBODY;
use selvedge_core::error::{self, partly_done};
use selvedge_transports::Network;

use super::Run;
use super::flows::Trouble;
use crate::buffer::Protocol;
use crate::team::channel::{self, Channel, Partner, QUEUE, Role};
use crate::team::fault::{Cause, Fault};
use crate::team::plan::Plan;
use crate::{Buffer, Error, ErrorKind, Peer};

/// How long an error waits for notices to leave. One that needs a new link needs its peer's
/// progress, and that peer may have had its own error already, and stopped.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Health {
    /// What breaks the team, and the error that showed it, unless a notice did.
    fault: Option<(Fault, Option<Error>)>,
    /// Whom that fault names, while it is only this rank's own finding. `NOBODY` is this rank.
    suspect: Option<Peer>,
    /// What its collectives end with, once it is broken.
    error: Option<Error>,
    /// Notices that no link has yet. The program may stop driving once it has the error.
    untold: usize,
    /// The program has cancelled, or patience has run out, so nothing waits for those.
    is_hurried: bool,
    /// What the first call ends with instead, if it was cancelled.
    cancelled: Option<Error>,
}

impl Health {
    #[inline]
    pub fn is_good(&self) -> bool {
        self.fault.is_none()
    }

    pub fn fault(&self) -> Option<Fault> {
        self.fault.as_ref().map(|&(fault, _)| fault)
    }

    pub fn is_telling(&self) -> bool {
        self.untold > 0
    }

    pub fn hurry(&mut self) {
        self.is_hurried = true;
    }

    pub fn told_one(&mut self) {
        self.untold -= 1;
    }

    /// A notice beats an error, since a rank that has gone may have gone because of another.
    #[cold]
    pub fn hear(&mut self, fault: Fault) {
        if self.suspect.take().is_some() || self.is_good() {
            self.fault = Some((fault, None));
        }
    }

    fn find(&mut self, suspect: Peer, fault: Fault, error: Option<Error>) {
        if self.is_good() {
            (self.fault, self.suspect) = (Some((fault, error)), Some(suspect));
        }
    }
}

impl Run {
    #[cold]
    pub(super) fn on_trouble(&mut self, partner: Partner, trouble: Trouble) {
        match trouble {
            Trouble::Failed(error) => self.suspect(partner, error),
            Trouble::Notice(fault) => self.health.hear(fault),
            Trouble::Misfit => {
                self.health.hear(Fault::mismatch(self.members.layout.rank(), partner.rank as usize))
            }
        }
    }

    /// A transfer with a rank has failed.
    #[cold]
    pub(super) fn suspect(&mut self, Partner { rank, peer }: Partner, error: Error) {
        let (health, rank, own_rank) =
            (&mut self.health, rank as usize, self.members.layout.rank());
        match error.kind() {
            ErrorKind::Closed | ErrorKind::Cancelled => {
                health.find(NOBODY, Fault::new(Cause::Left, own_rank), None)
            }
            ErrorKind::PeerClosed => health.find(peer, Fault::new(Cause::Left, rank), Some(error)),
            _ => health.find(peer, Fault::new(Cause::Died, rank), Some(error)),
        }
    }

    /// Ends the call with this number early.
    pub fn cancel(&mut self, network: &mut Network<Buffer>, number: u64, kind: ErrorKind) {
        let at = (number - self.count) as usize;
        let error = if kind == ErrorKind::TimedOut {
            self.overdue(network, at)
        } else {
            error::plain(kind)
        };
        if at == 0 {
            self.health.cancelled.get_or_insert(error);
            self.give_up(network);
        } else if let Some(request) = self.calls[at].request.take() {
            // Its place stays, and breaks the team once those before it have ended.
            self.calls[at].refusal = None;
            let buffer = mem::take(&mut self.calls[at].buffer);
            network.protocol.finish_delegated(request, Err(error), buffer);
        }
    }

    /// Names the call at `at` in the queue, and the first rank that the team is waiting for.
    fn overdue(&self, network: &Network<Buffer>, at: usize) -> Error {
        let (mut text, awaited) = (self.calls[at].kind.name().to_owned(), self.awaited().next());
        let peer = awaited.map(|Partner { rank, peer }| {
            let (rank, name) = (self.members.name(rank as usize), network.protocol.name(peer));
            text += &format!(" while it waited for {rank}, {name}");
            peer
        });
        error::overdue(peer, &text)
    }

    /// The others are in the middle of the plan, so the team breaks.
    #[cold]
    pub(super) fn starve(&mut self) {
        self.health.find(NOBODY, Fault::new(Cause::NoScratch, self.members.layout.rank()), None);
    }

    #[cold]
    pub(super) fn give_up(&mut self, network: &mut Network<Buffer>) {
        let fault = Fault::new(Cause::Cancelled, self.members.layout.rank());
        self.health.find(NOBODY, fault, None);
        self.health.hurry();
        self.wind_up(network);
    }

    /// Fails the calls, once their buffers are free and the others have been told.
    #[cold]
    pub(super) fn wind_up(&mut self, network: &mut Network<Buffer>) {
        if self.health.error.is_none() {
            self.break_up(network);
        }
        let protocol = &mut network.protocol;
        let is_still = self.transfers.is_empty() && self.flows.is_empty();
        let may_end = is_still && (self.health.is_hurried || self.health.untold == 0);
        if may_end {
            self.stop_watching(protocol);
            self.scratch = Vec::new();
        }
        while let Some(error) =
            self.health.error.clone().filter(|_| may_end && !self.calls.is_empty())
        {
            let cancelled = self.health.cancelled.take().map(|cancelled| partly_done(&cancelled));
            let refusal = self.calls[0].refusal.take().filter(|_| self.has_begun);
            self.finish(protocol, Err(cancelled.or(refusal).unwrap_or(error)));
        }
    }

    fn break_up(&mut self, network: &mut Network<Buffer>) {
        self.review_meeting(&mut network.protocol);
        if let Ok(Some(notice)) = network.protocol.probe_for(QUEUE, &self.channel.any_notice()) {
            self.health.hear(Fault(notice.immediate.unwrap_or(0)));
        }
        if let Some(earlier) =
            self.health.suspect.take().and_then(|peer| self.earlier_fault_of(peer))
        {
            self.health.fault = Some((earlier, None));
        }
        let Some((fault, seen)) = self.health.fault.clone() else { return };
        self.health.error = Some(fault.error(&self.members, true, seen.as_ref()));
        self.members.broken_by.get_or_init(|| fault.rank());
        // It goes before the withdrawals, which it explains.
        self.spread_verdict(network, fault);
        let protocol = &mut network.protocol;
        for transfer in &self.transfers {
            protocol.cancel(transfer.request, ErrorKind::Cancelled);
        }
        self.flows.abandon(protocol);
        self.flows.keep_strays(protocol);
        for (Partner { rank, peer }, tag) in self.partners() {
            // The rank that is blamed may have lost only one link, but is not waited for.
            let is_blamed = rank as usize == fault.rank() && !fault.is_mistake();
            let role = if is_blamed { Role::Unheeded } else { Role::Notice };
            let to = channel::to(peer, Channel::notice_tag(tag, self.count), fault.0);
            self.channel.send(protocol, role, to, Buffer::default());
            self.health.untold += usize::from(!is_blamed);
        }
        protocol.flush_batches();
        self.stop_watching(protocol);
        let timer = self.channel.await_word(protocol, Role::Timer, self.channel.nothing());
        protocol.set_deadline(*self.watch.insert(timer), Instant::now() + PATIENCE);
    }

    /// The ranks that could be waiting for this one, each with the tag that it is waiting for.
    fn partners(&self) -> Vec<(Partner, u64)> {
        let mut all: Vec<_> = self.moves.iter().map(|it| (it.partner, self.channel.tag)).collect();
        if let Some(call) = self.calls.front().filter(|_| self.has_begun && self.meeting.has_plan) {
            Plan { layout: &self.members.layout, call, steps: &mut Vec::new() }.partners(|rank| {
                all.push((Partner { rank, peer: self.peers[&rank] }, self.flows.tag()));
            });
        }
        all.sort_unstable_by_key(|&(partner, tag)| (partner.rank, tag));
        all.dedup_by_key(|&mut (partner, tag)| (partner.rank, tag));
        all
    }

    pub fn is_broken(&self) -> bool {
        self.health.error.is_some()
    }

    /// Drops what has come for a broken team, which would otherwise hold credit for ever.
    pub fn discard_messages(&self, protocol: &mut Protocol) {
        let all = self.channel.anything_from(NOBODY);
        while let Ok(Some(_)) = protocol.probe_for(QUEUE, &all) {
            self.channel.await_word(protocol, Role::Unheeded, all);
        }
    }
}
