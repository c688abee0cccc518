//! The target's side of one peer's accesses that come in frames.

use std::sync::atomic::Ordering::Release;
use std::sync::atomic::fence;

use foldhash::HashMap;

use super::answers::Answers;
use super::claims::{Claimant, Turn};
use super::{Extent, RmaOp, Verb, table};
use crate::access::Signal;
use crate::frame::{Header, flag, kind, words};
use crate::link::Link;
use crate::memory::{Span, copy_once};
use crate::peer::Port;
use crate::segments::{Batch, Position, Segment};
use crate::{Atomic, RemoteKey, Rights, Violation, allows};

pub(super) const NOT_ALLOWED: Violation = "it tried an access that its key does not allow";

enum Grant {
    /// The serial tells it from earlier regions that had its key.
    Open { bytes: Span, rights: Rights, serial: u32 },
    /// The peer has been shut out, and has yet to say that it knows.
    Revoked { has_lost_writes: bool },
}

/// The regions that one peer has attached to.
#[derive(Default)]
pub(super) struct Grants {
    all: HashMap<RemoteKey, Grant>,
    last_serial: u32,
}

impl Grants {
    /// The region and its serial, or `None` if it has been revoked.
    #[inline(always)]
    fn find(&self, key: RemoteKey, right: Rights) -> Result<Option<(Span, u32)>, Violation> {
        match self.all.get(&key) {
            Some(&Grant::Open { bytes, rights, serial }) if allows(rights, right) => {
                Ok(Some((bytes, serial)))
            }
            Some(Grant::Revoked { .. }) => Ok(None),
            _ => Err(NOT_ALLOWED),
        }
    }

    pub fn is_open(&self, key: RemoteKey, serial: u32) -> bool {
        matches!(self.find(key, Rights(0)), Ok(Some((_, now))) if now == serial)
    }

    /// Where the operation's offset is, if the whole operation is allowed. `None` if it has been revoked.
    #[inline(always)]
    fn locate(&self, op: &RmaOp, len: usize) -> Result<Option<*mut u8>, Violation> {
        let Some((bytes, _)) = self.find(op.key, op.right())? else { return Ok(None) };
        match Extent::of(bytes, Rights::ALL).allows(op, len) {
            true => Ok(Some(bytes.as_ptr().wrapping_add(op.offset as usize))),
            false => Err(NOT_ALLOWED),
        }
    }

    /// Tells the peer, once, that a write which it counts as done has been dropped.
    #[cold]
    fn drop_write<L: Link>(&mut self, port: &mut Port<L>, key: RemoteKey) {
        if let Some(Grant::Revoked { has_lost_writes }) = self.all.get_mut(&key)
            && !std::mem::replace(has_lost_writes, true)
        {
            port.control(Header::new(kind::DROPPED, 0, 0), None);
        }
    }
}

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
    landing: Option<Landing>,
    places: Vec<Segment>,
    claimant: Claimant,
}

impl Target {
    /// # Safety
    /// `bytes` must be valid for all that `rights` allow, until the key is revoked or forgotten.
    pub unsafe fn grant(&mut self, key: RemoteKey, bytes: Span, rights: Rights) {
        let Grants { all, last_serial } = &mut self.grants;
        *last_serial = last_serial.wrapping_add(1);
        all.entry(key).or_insert(Grant::Open { bytes, rights, serial: *last_serial });
    }

    /// Denies the peer's accesses from now on, and takes back what answers to its gets have lent.
    pub fn revoke<L: Link>(&mut self, port: &mut Port<L>, key: RemoteKey) {
        if let Some(grant @ Grant::Open { .. }) = self.grants.all.get_mut(&key) {
            *grant = Grant::Revoked { has_lost_writes: false };
            port.link().into_iter().for_each(|link| link.reclaim(key.0));
        }
    }

    pub fn is_revoked(&self, key: RemoteKey) -> bool {
        matches!(self.grants.all.get(&key), Some(Grant::Revoked { .. }))
    }

    /// The peer has said that no more accesses with this key will come.
    pub fn forget<L: Link>(&mut self, port: &mut Port<L>, key: RemoteKey) {
        self.revoke(port, key);
        self.grants.all.remove(&key);
    }

    pub fn owes_answers(&self) -> bool {
        !self.answers.is_empty()
    }

    /// Puts data frames on the link, and says whether there were any.
    #[inline]
    pub fn answer<L: Link>(&mut self, port: &mut Port<L>) -> bool {
        self.owes_answers() && self.answers.send(port, &self.grants)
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
            port.counters.count_received(header.body_len());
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
            port.counters.count_received(if header.kind() == kind::PUT { body.len() } else { 0 });
        }
        let key = RemoteKey(header.a);
        let op = |verb| RmaOp { key, offset: header.b, verb };
        match header.kind() {
            kind::PUT => match self.grants.locate(&op(Verb::Put(None)), body.len())? {
                Some(to) => {
                    // The initiator's fence sends nothing, so other threads must see frames in order.
                    fence(Release);
                    // SAFETY: the caller vouches for `body`, and the destination lies in a granted region.
                    unsafe { copy_once(body.as_ptr(), to, body.len()) };
                }
                None => self.grants.drop_write(port, key),
            },
            kind::SIGNAL => {
                // SAFETY: the caller vouches for `body`.
                let [add] = unsafe { words(body) }?;
                let signal = Signal { offset: header.b, add };
                match self.grants.locate(&op(Verb::Put(Some(signal))), 0)? {
                    // SAFETY: it is an aligned word of a granted region.
                    Some(word) => _ = unsafe { Atomic::add(add).apply(word) },
                    None => self.grants.drop_write(port, key),
                }
            }
            kind::ATOMIC => {
                // SAFETY: the caller vouches for `body`.
                let [operand, expected, id] = unsafe { words(body) }?;
                let atomic = Atomic::decode(header.channel(), operand, expected);
                let atomic = atomic.ok_or("it asked for an unknown atomic")?;
                let word = self.grants.locate(&op(Verb::Update(atomic)), 0)?;
                // SAFETY: it is an aligned word of a granted region.
                match (word.map(|word| unsafe { atomic.apply(word) }), header.has(flag::CALL)) {
                    (Some(old), true) => port.control(Header::new(kind::FETCHED, id, old), None),
                    (Some(_), false) => {}
                    (None, true) => deny(port, id),
                    (None, false) => self.grants.drop_write(port, key),
                }
            }
            kind::GET => match self.grants.find(key, Rights::READ)? {
                Some(region) => {
                    // SAFETY: the caller vouches for `body`.
                    unsafe { self.answers.add((header, body), region) }?;
                    port.set_busy(true);
                }
                None => deny(port, header.b),
            },
            // SAFETY: the caller vouches for `body`.
            _ => unsafe { self.on_table(header, body) }?,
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
            port.counters.count_received(len);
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
        self.grants.all.shrink_to_fit();
    }
}
