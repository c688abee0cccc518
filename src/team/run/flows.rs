//! The pieces of a plan that are under way.
//!
//! The sender cuts a piece into *fragments*, as suits its link, and the receiver takes whatever
//! lengths come. On shm they are eager, so that one core fills the ring while the other empties it.
//!
//! A plan starts before the ranks know that they agree. So each fragment has a *stamp*, a hash of
//! the call and the piece's length, and any with another stamp is passed over.

use selvedge_core::Finished;
use selvedge_core::memory::Span;

use crate::team::Fold;
use crate::team::channel::{self, Channel, Partner, Role};
use crate::worker::Protocol;
use crate::{Buffer, Envelope, Error, ErrorKind, Outcome, Peer, Request};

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
    In(Runs),
    Folded(Fold),
}

impl Way {
    fn is_done(&self) -> bool {
        match self {
            Self::Out(runs) | Self::In(runs) => runs.first.is_empty(),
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
}

/// Why a flow has stopped short.
pub(super) enum Trouble {
    Failed(Error),
    /// A fragment had the right stamp and an impossible length.
    Misfit,
}

pub(super) struct Flows {
    channel: Channel,
    /// How many of the team's collectives have failed.
    era: u64,
    all: Vec<Flow>,
    is_abandoned: bool,
    /// Discards what the last collective to fail had sent.
    strays: Option<Request>,
}

impl Flows {
    pub fn new(channel: Channel) -> Self {
        Self { channel, era: 0, all: Vec::new(), is_abandoned: false, strays: None }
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
        self.all.iter().any(|flow| matches!(flow.way, Way::Out(_)))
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
        let mut flow = Flow { partner, stamp, way, request: None };
        if flow.go_on(protocol, self.channel, self.tag()) {
            self.all.push(flow);
        }
    }

    /// Starts the next fragments. Receives go first, since a send may read the link.
    #[inline]
    pub fn go_on(&mut self, protocol: &mut Protocol) {
        let (channel, tag) = (self.channel, self.tag());
        for is_out in [false, true] {
            self.all.retain_mut(|flow| {
                flow.request.is_some()
                    || matches!(flow.way, Way::Out(_)) != is_out
                    || flow.go_on(protocol, channel, tag)
            });
        }
    }

    /// Books the end of a fragment. One that is a notice has already been heard.
    #[inline]
    pub fn note(&mut self, finished: Finished<Buffer>) -> Option<(Partner, Trouble)> {
        let at = self.all.iter().position(|flow| flow.request == Some(finished.request))?;
        let flow = &mut self.all[at];
        let (partner, trouble) = (flow.partner, flow.note(finished).err());
        if trouble.is_some() || self.is_abandoned {
            self.all.remove(at);
        }
        trouble.filter(|_| !self.is_abandoned).map(|trouble| (partner, trouble))
    }

    /// Stops them all. Each stays until its operation has ended.
    #[cold]
    pub fn abandon(&mut self, protocol: &mut Protocol) {
        if !std::mem::replace(&mut self.is_abandoned, true) {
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
    /// Goes on until a fragment has to wait. False if the piece is done.
    fn go_on(&mut self, protocol: &mut Protocol, channel: Channel, tag: u64) -> bool {
        if self.way.is_done() {
            return false;
        }
        let peer = self.partner.peer;
        let buffer = match &mut self.way {
            Way::Out(runs) => {
                let to = channel::to(peer, tag, self.stamp);
                // SAFETY: the type's invariant, and the flow stays until its operation has ended.
                let waiting = unsafe { put_fragments(protocol, peer, &to, runs) };
                self.request = waiting.map(|bytes| channel.send(protocol, Role::Flow, to, bytes));
                return self.request.is_some();
            }
            // SAFETY: likewise.
            Way::In(runs) => unsafe { runs.lend() },
            // SAFETY: likewise.
            Way::Folded(fold) => unsafe { Buffer::folding(*fold) },
        };
        let wanted = Channel::next_from(peer, tag);
        self.request = Some(channel.receive(protocol, Role::Flow, wanted, buffer));
        true
    }

    #[inline]
    fn note(&mut self, Finished { result, memory, .. }: Finished<Buffer>) -> Result<(), Trouble> {
        self.request = None;
        if let Way::Out(runs) = &mut self.way {
            return match result {
                Err(error) if error.outcome() == Outcome::NotDone => Err(Trouble::Failed(error)),
                // A rank that has all that it needs may leave before it has said so.
                _ => Ok(runs.skip(memory.len())),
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

/// Sends the fragments that can leave at once, and gives the next one if there is more.
///
/// # Safety
/// The runs must stay valid and unchanged for as long as that buffer.
unsafe fn put_fragments(
    protocol: &mut Protocol,
    peer: Peer,
    to: &Envelope,
    runs: &mut Runs,
) -> Option<Buffer> {
    if !runs.rest.is_empty() {
        // SAFETY: the caller keeps the runs.
        return Some(unsafe { runs.lend() });
    }
    let most = protocol.eager_max_in_memory(peer).filter(|&most| most >= GRAIN);
    let most = most.map_or(usize::MAX, |most| most / GRAIN * GRAIN);
    while !runs.first.is_empty() {
        let fragment = runs.first.part(0, most);
        // SAFETY: the caller keeps the runs.
        if !protocol.put_unbatched(to, unsafe { fragment.as_slice() }) {
            // SAFETY: likewise.
            return Some(unsafe { Buffer::borrowed(fragment) });
        }
        runs.skip(fragment.len());
    }
    None
}
