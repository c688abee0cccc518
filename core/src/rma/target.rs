//! The target's side of one peer's accesses that come in frames.

use std::sync::atomic::Ordering::Release;
use std::sync::atomic::fence;

use super::answers::Answers;
use super::arrays::Arrays;
use super::grants::{Grants, Heir, NOT_ALLOWED};
use super::{Extent, RmaOp, Verb, table};
use crate::access::Signal;
use crate::copy::copy_once;
use crate::frame::{Header, flag, kind, words};
use crate::gate::claims::{Claimant, Turn};
use crate::link::Link;
use crate::memory::Span;
use crate::port::{Class, Motion, Port};
use crate::segments::{Batch, Position, Segment};
use crate::{ArrayAtomic, Atomic, RemoteKey, Rights, Violation};

const UNKNOWN_ATOMIC: Violation = "it asked for an unknown atomic";

pub(super) fn deny<L: Link>(port: &mut Port<L>, id: u64) {
    port.control(Header::new(kind::FETCHED, id, 0).with_flags(flag::DECLINED), None);
}

/// The places that a list's next data frames fill.
struct Landing {
    key: RemoteKey,
    /// That of its grant. It has no places without one.
    serial: Option<u32>,
    len: usize,
    position: Position,
    /// The list that is to be answered afterwards.
    id: Option<u64>,
}

#[derive(Default)]
pub(crate) struct Target {
    grants: Grants,
    answers: Answers,
    arrays: Arrays,
    landing: Option<Landing>,
    places: Vec<Segment>,
    claimant: Claimant,
}

impl Target {
    /// # Safety
    /// `bytes` must be valid for all that `rights` allow, until the key is revoked or forgotten.
    pub unsafe fn grant(&mut self, key: RemoteKey, bytes: Span, rights: Rights) {
        self.grants.add(key, bytes, rights);
    }

    /// Denies the peer's accesses from now on, but for the writes and atomics that go to an `heir`. It takes
    /// back what answers to its gets have lent.
    pub fn revoke<L: Link>(
        &mut self,
        port: &mut Port<L>,
        key: RemoteKey,
        heir: Option<Box<dyn Heir>>,
    ) {
        if self.grants.revoke(key, heir) {
            port.link().into_iter().for_each(|link| link.reclaim(key.0));
        }
    }

    pub fn is_revoked(&self, key: RemoteKey) -> bool {
        self.grants.is_revoked(key)
    }

    /// Whether a report for this key may be of a write that was dropped.
    #[inline]
    pub fn has_lost_writes(&self, key: RemoteKey) -> bool {
        self.grants.has_lost_writes(key)
    }

    /// The peer has said that no more accesses with this key will come.
    pub fn forget<L: Link>(&mut self, port: &mut Port<L>, key: RemoteKey) {
        self.revoke(port, key, None);
        self.grants.remove(key);
    }

    pub fn owes_answers(&self) -> bool {
        !self.answers.is_empty() || self.arrays.owes()
    }

    /// Puts answers on the link, and says whether there were any.
    #[inline]
    pub fn answer<L: Link>(&mut self, port: &mut Port<L>) -> bool {
        (self.arrays.owes() && self.arrays.send(port))
            | (!self.answers.is_empty() && self.answers.send(port, &self.grants))
    }

    pub fn on_pause(&mut self, id: u64) {
        self.answers.remove(id);
    }

    /// Whether this side is to carry out a frame that its initiator could take over.
    #[inline]
    pub fn turn<L: Link>(&mut self, port: &mut Port<L>, header: Header) -> Turn {
        let is_relayed = header.has(flag::COUNTED)
            && matches!(header.kind(), kind::PUT | kind::DATA | kind::NUDGE);
        match port.direct().filter(|_| is_relayed) {
            Some(direct) => {
                self.claimant.turn(&direct.inbound_gate().claims, || direct.peer_is_gone())
            }
            None => Turn::Perform,
        }
    }

    /// Call it after each run of frames.
    #[inline(always)]
    pub fn end_turn<L: Link>(&mut self, port: &mut Port<L>) {
        if self.claimant.has_lock
            && let Some(direct) = port.direct()
            && self.claimant.let_go(&direct.inbound_gate().claims)
        {
            direct.nudge();
        }
    }

    /// Passes a frame that its initiator has carried out.
    pub fn skip<L: Link>(&mut self, port: &mut Port<L>, header: Header) {
        if header.kind() != kind::NUDGE {
            port.counters.count_received(Class::Access, header.body_len());
            port.counters.count_served(Motion::Put, header.body_len());
        }
        self.landing.take_if(|_| header.kind() == kind::DATA);
    }

    /// Carries out a put, a signal or an atomic, or takes the places of a get or a list of puts.
    ///
    /// # Safety
    /// `body` must be valid for reading.
    #[inline(always)]
    pub unsafe fn on_access<L: Link>(
        &mut self,
        port: &mut Port<L>,
        (header, body): (Header, Span),
    ) -> Result<(), Violation> {
        // A put that stands for an RDMA write was never counted by its sender.
        if !header.has(flag::REMOTE) && header.kind() != kind::PUT_LIST {
            let len = if header.kind() == kind::PUT { body.len() } else { 0 };
            port.counters.count_received(Class::Access, len);
        }
        let key = RemoteKey(header.a);
        match header.kind() {
            kind::GET => match self.grants.find(key, Rights::READ)? {
                Some(region) => {
                    // SAFETY: the caller vouches for `body`.
                    let len = unsafe { self.answers.add((header, body), region) }?;
                    port.counters.count_served(Motion::Get, len);
                    port.set_busy(true);
                }
                None => deny(port, header.b),
            },
            // SAFETY: the caller vouches for `body`.
            kind::PUT_LIST => unsafe { self.on_table(header, body) }?,
            // SAFETY: the caller vouches for `body`, and the grant for its region.
            _ => unsafe {
                match self.grants.region(key)? {
                    Some(region) => perform(port, &mut self.arrays, (header, body), region)?
                        .ok_or(NOT_ALLOWED)?,
                    None => self.on_revoked(port, header, body)?,
                }
            },
        }
        Ok(())
    }

    /// Takes a put, a signal or an atomic for a region that has been revoked.
    ///
    /// # Safety
    /// `body` must be valid for reading.
    #[cold]
    unsafe fn on_revoked<L: Link>(
        &mut self,
        port: &mut Port<L>,
        header: Header,
        body: Span,
    ) -> Result<(), Violation> {
        let (key, mut performed) = (RemoteKey(header.a), Ok(None));
        if let Some(heir) = self.grants.heir(key) {
            heir.visit(&mut |bytes, rights| {
                // SAFETY: the caller vouches for `body`, and the heir for its region.
                performed =
                    unsafe { perform(port, &mut self.arrays, (header, body), (bytes, rights)) };
            });
        }
        if performed?.is_none() {
            // SAFETY: the caller vouches for `body`.
            match unsafe { id_of(header, body) }? {
                Some(id) => deny(port, id),
                None => self.grants.drop_write(port, key),
            }
        }
        Ok(())
    }

    /// It replaces a table whose bytes have not followed.
    ///
    /// # Safety
    /// `body` must be valid for reading.
    unsafe fn on_table(&mut self, header: Header, body: Span) -> Result<(), Violation> {
        let key = RemoteKey(header.a);
        let (region, serial) = self.grants.find(key, Rights::WRITE)?.unzip();
        self.places.clear();
        self.landing = None;
        // SAFETY: the caller vouches for `body`.
        let (_, len) = unsafe { table::read(body, region, |place| self.places.push(place)) }?;
        let id = header.has(flag::CALL).then_some(header.b);
        self.landing = Some(Landing { key, serial, len, position: Position::default(), id });
        Ok(())
    }

    /// Has `write` put a data frame's bytes where the last table said. It is given no places if the
    /// region has been revoked, and says how many bytes it has taken.
    pub fn land<L: Link>(
        &mut self,
        port: &mut Port<L>,
        header: Header,
        write: impl FnOnce(&mut L, Option<Batch>) -> usize,
    ) -> Result<(), Violation> {
        let fits = |it: &&mut Landing| {
            header.b == it.position.done as u64 && header.body_len() <= it.len - it.position.done
        };
        let landing =
            self.landing.as_mut().filter(fits).ok_or("it sent data that no list has places for")?;
        let Some(link) = port.link() else { return Ok(()) };
        landing.serial.take_if(|serial| !self.grants.is_open(landing.key, *serial));
        if landing.serial.is_some() {
            // As for a single put.
            fence(Release);
            let count = write(link, Some(landing.position.batch(&self.places, header.body_len())));
            landing.position.advance(&self.places, count);
        } else {
            landing.position.done += write(link, None);
        }
        if let Some(Landing { key, serial, len, id, .. }) =
            self.landing.take_if(|it| it.position.done == it.len)
        {
            port.counters.count_received(Class::Access, len);
            serial.inspect(|_| port.counters.count_served(Motion::Put, len));
            match (serial, id) {
                (Some(_), Some(id)) => port.control(Header::new(kind::FETCHED, id, 0), None),
                (Some(_), None) => {}
                (None, Some(id)) => deny(port, id),
                (None, None) => self.grants.drop_write(port, key),
            }
        }
        Ok(())
    }

    pub fn trim(&mut self) {
        if self.landing.is_none() {
            self.places = Vec::new();
        }
        self.answers.trim();
        self.arrays.trim();
        self.grants.trim();
    }
}

/// The id that an atomic's old values go back under, if they are wanted.
///
/// # Safety
/// `body` must be valid for reading.
#[inline(always)]
unsafe fn id_of(header: Header, body: Span) -> Result<Option<u64>, Violation> {
    if !(header.has(flag::CALL) && matches!(header.kind(), kind::ATOMIC | kind::ARRAY_ATOMIC)) {
        return Ok(None);
    }
    // SAFETY: the caller vouches for `body`, whose last word this is.
    let [id] = unsafe { words(body.part(body.len().saturating_sub(8), 8)) }?;
    Ok(Some(id))
}

/// Carries out a put, a signal or an atomic. `None` if the region does not allow it.
///
/// # Safety
/// `body` must be valid for reading, and the region for all that its rights allow.
#[inline(always)]
unsafe fn perform<L: Link>(
    port: &mut Port<L>,
    arrays: &mut Arrays,
    (header, body): (Header, Span),
    (region, rights): (Span, Rights),
) -> Result<Option<()>, Violation> {
    let locate = |verb, len| {
        let op = RmaOp {
            key: RemoteKey(header.a),
            offset: header.b,
            verb,
            immediate: None,
            is_acknowledged: false,
        };
        Extent::of(region, rights)
            .allows(&op, len)
            .then(|| region.as_ptr().wrapping_add(op.offset as usize))
    };
    // SAFETY: the caller vouches for `body`.
    let id = unsafe { id_of(header, body) }?;
    match header.kind() {
        kind::PUT => Ok(locate(Verb::Put(None), body.len()).map(|to| {
            // The initiator's fence sends nothing, so other threads must see frames in order.
            fence(Release);
            // SAFETY: the caller vouches for `body`, and the destination lies in the region.
            unsafe { copy_once(body.as_ptr(), to, body.len()) };
            port.counters.count_served(Motion::Put, body.len());
        })),
        kind::SIGNAL => {
            // SAFETY: the caller vouches for `body`.
            let [add] = unsafe { words(body) }?;
            let word = locate(Verb::Put(Some(Signal { offset: header.b, add })), 0);
            // SAFETY: it is an aligned word of the region.
            Ok(word.map(|word| _ = unsafe { Atomic::add(add).apply(word) }))
        }
        kind::ATOMIC => {
            // SAFETY: the caller vouches for `body`.
            let [operand, expected, _] = unsafe { words(body) }?;
            let atomic =
                Atomic::decode(header.channel(), operand, expected).ok_or(UNKNOWN_ATOMIC)?;
            Ok(locate(Verb::Update(atomic), 0).map(|word| {
                // SAFETY: it is an aligned word of the region.
                let old = unsafe { atomic.apply(word) };
                port.counters.count_served(Motion::Atomic, atomic.width());
                id.inspect(|&id| port.control(Header::new(kind::FETCHED, id, old), None));
            }))
        }
        _ => {
            let operands = body.part(0, body.len() - if id.is_some() { 8 } else { 0 });
            let atomic =
                ArrayAtomic::decode(header.channel()).filter(|it| it.takes(operands.len()));
            let atomic = atomic.ok_or(UNKNOWN_ATOMIC)?;
            let verb =
                if id.is_some() { Verb::FetchArray(atomic) } else { Verb::UpdateArray(atomic) };
            let update = |to| {
                port.counters.count_served(Motion::Atomic, atomic.reach(operands.len()));
                // SAFETY: the operands' length has been checked, and their reach lies in the region.
                unsafe { arrays.perform(port, (atomic, to, operands), id) }
            };
            locate(verb, operands.len()).map(update).transpose()
        }
    }
}
