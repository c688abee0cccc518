//! The pieces of a plan that are under way.
//!
//! The sender cuts a piece into *fragments*, as suits its link, and the receiver takes whatever
//! lengths come. On shm they are eager, so that one core fills the ring while the other empties it.
//!
//! A plan starts before the ranks know that they agree. So each fragment has a *stamp*, a hash of
//! the call and the piece's length, and any with another stamp is passed over.

use selvedge_core::copy::copy;
use selvedge_core::memory::Span;
use selvedge_core::{Attempt, Finished};

use crate::buffer::Protocol;
use crate::reduce::Fold;
use crate::team::channel::{self, Channel, NOTICE, Partner, Role};
use crate::team::fault::Fault;
use crate::{Buffer, Error, ErrorKind, Outcome, Request};

/// A fragment is a multiple of this, and so of every number's size.
const GRAIN: usize = 4096;

/// The bytes that are left of a piece.
pub(super) struct Runs {
    first: Span,
    /// The last comes first. Most pieces have no more.
    rest: Vec<Span>,
}

impl FromIterator<Span> for Runs {
    fn from_iter<I: IntoIterator<Item = Span>>(runs: I) -> Self {
        let mut runs = runs.into_iter().filter(|run| !run.is_empty());
        let (first, mut rest) = (runs.next().unwrap_or(Span::EMPTY), runs.collect::<Vec<_>>());
        rest.reverse();
        Self { first, rest }
    }
}

impl From<Span> for Runs {
    #[inline]
    fn from(first: Span) -> Self {
        Self { first, rest: Vec::new() }
    }
}

impl Runs {
    pub fn len(&self) -> usize {
        self.rest.iter().fold(self.first.len(), |sum, run| sum + run.len())
    }

    /// There must be that many.
    fn skip(&mut self, mut len: usize) {
        while len >= self.first.len()
            && let Some(next) = self.rest.pop()
        {
            len -= std::mem::replace(&mut self.first, next).len();
        }
        self.first = self.first.part(len, usize::MAX);
    }

    /// # Safety
    /// The runs must be writable, and `payload` readable, apart from them, and no longer.
    unsafe fn fill(&mut self, mut payload: Span) {
        while !payload.is_empty() {
            let len = payload.len().min(self.first.len());
            // SAFETY: the caller vouches for both.
            unsafe { copy(payload.as_ptr(), self.first.as_ptr(), len) };
            self.skip(len);
            payload = payload.part(len, usize::MAX);
        }
    }

    /// # Safety
    /// As for [`Buffer::borrowed`].
    unsafe fn lend(&self) -> Buffer {
        // SAFETY: the caller keeps the runs valid for as long as the buffer.
        let lend = |run: &Span| unsafe { Buffer::borrowed(*run) };
        match self.rest.is_empty() {
            true => lend(&self.first),
            false => [&self.first].into_iter().chain(self.rest.iter().rev()).map(lend).collect(),
        }
    }
}

pub(super) enum Way {
    Out(Runs),
    /// The same in one message, which on shm the receiver copies directly.
    OutWhole(Runs),
    In(Runs),
    Folded(Fold),
}

impl Way {
    fn is_out(&self) -> bool {
        matches!(self, Self::Out(_) | Self::OutWhole(_))
    }

    fn is_done(&self) -> bool {
        match self {
            Self::Out(runs) | Self::OutWhole(runs) | Self::In(runs) => runs.first.is_empty(),
            Self::Folded(fold) => fold.room.is_empty(),
        }
    }
}

/// Invariant: its spans stay valid for as long as it is among the `Flows`.
struct Flow {
    partner: Partner,
    stamp: u64,
    way: Way,
    /// The one fragment that is under way.
    request: Option<Request>,
    /// Why the last look for a fragment found none, if no receive has been posted since.
    missed: Option<Attempt>,
}

/// Why a flow has stopped short.
pub(super) enum Trouble {
    Failed(Error),
    Notice(Fault),
    /// A fragment had the right stamp and an impossible length.
    Misfit,
}

pub(super) struct Flows {
    channel: Channel,
    /// How many of the team's collectives have failed.
    era: u64,
    all: Vec<Flow>,
    is_abandoned: bool,
    trouble: Option<(Partner, Trouble)>,
    /// Discards what the last collective to fail had sent.
    strays: Option<Request>,
}

impl Flows {
    pub fn new(channel: Channel) -> Self {
        Self { channel, era: 0, all: Vec::new(), is_abandoned: false, trouble: None, strays: None }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn tag(&self) -> u64 {
        self.channel.plan_tag(self.era)
    }

    pub fn partners(&self) -> impl Iterator<Item = Partner> {
        self.all.iter().map(|flow| flow.partner)
    }

    pub fn is_sending(&self) -> bool {
        self.all.iter().any(|flow| flow.way.is_out())
    }

    pub fn is_sending_from(&self, bytes: Span) -> bool {
        self.all
            .iter()
            .any(|flow| matches!(&flow.way, Way::Out(runs) if bytes.contains(runs.first)))
    }

    /// The worst reason why a flow that has no receive posted is waiting.
    #[inline]
    pub fn missed(&self) -> Option<Attempt> {
        self.all.iter().filter_map(|flow| flow.missed).max()
    }

    pub fn has_trouble(&self) -> bool {
        self.trouble.is_some()
    }

    /// Before the meeting has ended, it gives only a notice.
    pub fn take_trouble(&mut self, has_met: bool) -> Option<(Partner, Trouble)> {
        self.trouble.take_if(|(_, trouble)| has_met || matches!(trouble, Trouble::Notice(_)))
    }

    /// # Safety
    /// The spans must stay valid until `is_empty`, and nothing else may use those that are written.
    pub unsafe fn start(
        &mut self,
        protocol: &mut Protocol,
        partner: Partner,
        stamp: u64,
        way: Way,
    ) {
        // Fragments are taken only once the step's sends have started, which their peers are waiting for.
        let missed = (!way.is_out()).then_some(Attempt::Nothing);
        let mut flow = Flow { partner, stamp, way, request: None, missed };
        if flow.way.is_out() {
            flow.send(protocol, self.channel, self.tag());
        }
        if !flow.way.is_done() {
            self.all.push(flow);
        }
    }

    /// Sends the fragments that can go, and takes those that are at hand.
    pub fn go_on(&mut self, protocol: &mut Protocol) {
        let (channel, tag, mut at) = (self.channel, self.tag(), 0);
        while let Some(flow) = self.all.get_mut(at) {
            let result = match flow.request {
                Some(_) => Ok(()),
                None if flow.way.is_out() => {
                    flow.send(protocol, channel, tag);
                    Ok(())
                }
                None => flow.take(protocol, tag),
            };
            at += usize::from(self.keeps(at, result));
        }
    }

    /// Removes a flow that is done or in trouble, and then gives false.
    #[inline]
    fn keeps(&mut self, at: usize, result: Result<(), Trouble>) -> bool {
        let flow = &self.all[at];
        let is_kept = result.is_ok() && !flow.way.is_done() && !self.is_abandoned;
        if let (Err(trouble), None, false) = (result, &self.trouble, self.is_abandoned) {
            self.trouble = Some((flow.partner, trouble));
        }
        if !is_kept {
            self.all.remove(at);
        }
        is_kept
    }

    pub fn post_receives(&mut self, protocol: &mut Protocol) {
        let (channel, tag) = (self.channel, self.tag());
        for flow in &mut self.all {
            let buffer = match (flow.missed.take(), &flow.way) {
                // SAFETY: the flow's invariant, and it stays until its operation has ended.
                (Some(_), Way::In(runs)) => unsafe { runs.lend() },
                // SAFETY: likewise.
                (Some(_), Way::Folded(fold)) => unsafe { Buffer::folding(*fold) },
                _ => continue,
            };
            let wanted = Channel::next_from(flow.partner.peer, tag);
            flow.request = Some(channel.receive(protocol, Role::Flow, wanted, buffer));
        }
    }

    /// Books the end of a fragment. One that is a notice has already been heard.
    #[inline]
    pub fn note(&mut self, finished: Finished<Buffer>) {
        if let Some(at) = self.all.iter().position(|flow| flow.request == Some(finished.request)) {
            let result = self.all[at].note(finished);
            self.keeps(at, result);
        }
    }

    /// Stops them all. Each stays until its operation has ended.
    #[cold]
    pub fn abandon(&mut self, protocol: &mut Protocol) {
        if !std::mem::replace(&mut self.is_abandoned, true) {
            self.trouble = None;
            self.all.retain(|flow| flow.request.is_some());
            for request in self.all.iter().filter_map(|flow| flow.request) {
                protocol.cancel(request, ErrorKind::Cancelled);
            }
        }
    }

    /// A collective has failed, as it does on every rank, and no flow is left.
    #[cold]
    pub fn begin_era(&mut self, protocol: &mut Protocol) {
        self.keep_strays(protocol);
        (self.era, self.is_abandoned) = (self.era + 1, false);
        self.await_stray(protocol);
    }

    fn await_stray(&mut self, protocol: &mut Protocol) {
        let wanted = self.channel.strays(self.era - 1);
        self.strays = Some(self.channel.await_word(protocol, Role::Stray, wanted));
    }

    #[cold]
    pub fn note_stray(
        &mut self,
        protocol: &mut Protocol,
        Finished { request, result, .. }: Finished<Buffer>,
    ) {
        let is_closed =
            result.is_err_and(|it| it.kind() == ErrorKind::Closed && it.peer().is_none());
        if self.strays.take_if(|it| *it == request).is_some() && !is_closed {
            self.await_stray(protocol);
        }
    }

    /// Stops discarding them.
    pub fn keep_strays(&mut self, protocol: &mut Protocol) {
        if let Some(request) = self.strays.take() {
            protocol.cancel(request, ErrorKind::Cancelled);
        }
    }
}

impl Flow {
    /// Sends the fragments that can leave at once, and starts a send for the next.
    fn send(&mut self, protocol: &mut Protocol, channel: Channel, tag: u64) {
        let (peer, is_whole) = (self.partner.peer, matches!(self.way, Way::OutWhole(_)));
        let (Way::Out(runs) | Way::OutWhole(runs)) = &mut self.way else { return };
        let to = channel::to(peer, tag, self.stamp);
        let most = protocol.eager_max_in_memory(peer).map(|most| most / GRAIN * GRAIN);
        let most = most.filter(|&most| most > 0 && !is_whole && runs.rest.is_empty());
        while !runs.first.is_empty() {
            let bytes = match most.map(|most| runs.first.part(0, most)) {
                // SAFETY: the type's invariant.
                Some(fragment) if protocol.put_unbatched(&to, unsafe { fragment.as_slice() }) => {
                    runs.skip(fragment.len());
                    continue;
                }
                // SAFETY: likewise, and the flow stays until its operation has ended.
                Some(fragment) => unsafe { Buffer::borrowed(fragment) },
                // SAFETY: likewise.
                None => unsafe { runs.lend() },
            };
            self.request = Some(channel.send(protocol, Role::Flow, to, bytes));
            return;
        }
    }

    /// Takes a fragment straight from its link, if one is at hand.
    fn take(&mut self, protocol: &mut Protocol, tag: u64) -> Result<(), Trouble> {
        let (wanted, mut result) = (Channel::next_from(self.partner.peer, tag), Ok(()));
        let attempt = protocol.try_receive(&wanted, |status, payload| {
            result = match &mut self.way {
                _ if status.tag & NOTICE != 0 => {
                    Err(Trouble::Notice(Fault(status.immediate.unwrap_or(0))))
                }
                _ if status.immediate != Some(self.stamp) => Ok(()),
                Way::Folded(fold) => {
                    // SAFETY: the protocol keeps the payload readable, and the type's invariant.
                    let fits = unsafe { fold.absorb(status.immediate, payload) };
                    fits.then_some(()).ok_or(Trouble::Misfit)
                }
                Way::In(runs) if payload.len() <= runs.len() => {
                    // SAFETY: likewise.
                    unsafe { runs.fill(payload) };
                    Ok(())
                }
                _ => Err(Trouble::Misfit),
            };
        });
        self.missed = Some(attempt.max(Attempt::Nothing));
        result
    }

    #[inline]
    fn note(&mut self, Finished { result, memory, .. }: Finished<Buffer>) -> Result<(), Trouble> {
        self.request = None;
        if let Way::Out(runs) | Way::OutWhole(runs) = &mut self.way {
            return match result {
                Err(error) if error.outcome() == Outcome::NotDone => Err(Trouble::Failed(error)),
                // A rank that has all that it needs may leave before it has said so.
                _ => {
                    runs.skip(memory.len());
                    Ok(())
                }
            };
        }
        let status = match result {
            Ok(status) => status,
            // Its sender has found a fault, which the meeting or a notice will name.
            Err(error) if error.kind() == ErrorKind::Withdrawn => return Ok(()),
            Err(error) => error.status().ok_or(Trouble::Failed(error))?,
        };
        if status.immediate != Some(self.stamp) {
            return Ok(());
        }
        match (&mut self.way, memory.as_fold()) {
            (Way::Folded(fold), Some(after)) if after.room.len() < fold.room.len() => {
                *fold = *after
            }
            (Way::Folded(fold), _) if status.len <= fold.room.len() => {
                // SAFETY: the type's invariant, and the fragment has landed at the start of the room.
                if !unsafe { fold.absorb(status.immediate, fold.room.part(0, status.len)) } {
                    return Err(Trouble::Misfit);
                }
            }
            (Way::In(runs), _) if status.len <= runs.len() => runs.skip(status.len),
            _ => return Err(Trouble::Misfit),
        }
        Ok(())
    }
}
