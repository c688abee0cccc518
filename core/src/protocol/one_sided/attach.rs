//! What an initiator knows of a region, how it learns it, and how it lets go.

use std::sync::atomic::AtomicU32;

use super::{Attachment, Deed, Verb};
use crate::frame::{Header, flag, kind};
use crate::link::Link;
use crate::memory::{Memory, Span};
use crate::protocol::ops::{Owner, Stage};
use crate::protocol::{Protocol, Violation};
use crate::{Error, ErrorKind, Peer, RemoteKey, Rights, allows, error};

/// All that an access is checked against.
#[derive(Clone, Copy)]
pub struct Extent {
    len: u64,
    rights: Rights,
    /// How far the region's start is past a multiple of 8.
    skew: u8,
    /// An adapter that this link does not reach performs the atomics that adapters have.
    refuses_updates: bool,
}

/// A region that this process can load from and store to.
pub struct Mapped {
    pub(super) bytes: Span,
    /// How many watches its owner has on it.
    pub(super) watches: *const AtomicU32,
    _keeper: Box<dyn Send>,
}

// SAFETY: the pointers are into shared memory, which the keeper keeps.
unsafe impl Send for Mapped {}

impl Mapped {
    /// # Safety
    /// `bytes` must be valid for all that the region's rights allow, and `watches` for reading, until
    /// the region is detached or its peer has ended.
    pub unsafe fn new(bytes: Span, watches: *const AtomicU32, keeper: Box<dyn Send>) -> Self {
        Self { bytes, watches, _keeper: keeper }
    }
}

impl Extent {
    pub fn of(bytes: Span, rights: Rights) -> Self {
        let skew = (bytes.as_ptr().addr() % 8) as u8;
        Self { len: bytes.len() as u64, rights, skew, refuses_updates: false }
    }

    /// The same, for a peer whose 64-bit adds and compare-and-swaps could not be atomic.
    pub fn refusing_updates(self, refuses_updates: bool) -> Self {
        Self { refuses_updates, ..self }
    }

    /// The frame that tells a peer of it.
    pub fn header(self) -> Header {
        let bits = u16::from(self.rights.0) | u16::from(self.skew) << 8;
        let flags = if self.refuses_updates { flag::GATED } else { 0 };
        Header::new(kind::ATTACHED, 0, self.len).with_channel(bits).with_flags(flags)
    }

    pub fn from_header(header: Header) -> Self {
        let [rights, skew] = header.channel().to_le_bytes();
        let (rights, refuses_updates) = (Rights(rights & Rights::ALL.0), header.has(flag::GATED));
        Self { len: header.b, rights, skew: skew % 8, refuses_updates }
    }

    pub fn size(self) -> u64 {
        self.len
    }

    pub(super) fn rights(self) -> Rights {
        self.rights
    }

    #[inline(always)]
    fn holds(self, offset: u64, len: usize) -> bool {
        offset.checked_add(len as u64).is_some_and(|end| end <= self.len)
    }

    #[inline(always)]
    fn is_aligned(self, offset: u64, width: usize) -> bool {
        offset.wrapping_add(self.skew.into()) & (width as u64 - 1) == 0
    }

    /// The word that must be aligned, if there is one.
    #[inline(always)]
    fn word(deed: &Deed) -> Option<(u64, usize)> {
        match deed.verb {
            Verb::Put(signal) => signal.map(|signal| (signal.offset, 8)),
            Verb::Update(atomic) | Verb::Fetch(atomic) => Some((deed.offset, atomic.width())),
            Verb::Attach | Verb::Get => None,
        }
    }

    #[inline(always)]
    pub(super) fn allows(self, deed: &Deed, len: usize) -> bool {
        let is_word = |(at, width)| self.holds(at, width) && self.is_aligned(at, width);
        allows(self.rights, deed.right())
            && self.holds(deed.offset, len)
            && Self::word(deed).is_none_or(is_word)
            && !self.refuses(deed)
    }

    #[inline(always)]
    fn refuses(self, deed: &Deed) -> bool {
        self.refuses_updates
            && matches!(deed.verb, Verb::Update(it) | Verb::Fetch(it) if it.for_adapter().is_some())
    }

    /// Says why `allows` is false.
    #[cold]
    pub(super) fn denial(self, peer: Peer, deed: &Deed, len: usize) -> Error {
        let ranges = [(deed.offset, len)].into_iter().chain(Self::word(deed));
        let text = if !allows(self.rights, deed.right()) {
            format!(
                "the region does not grant {:?}; its owner gave {:?}",
                deed.right(),
                self.rights
            )
        } else if self.refuses(deed) {
            "another of the owner's RDMA adapters performs this region's 64-bit adds and \
             compare-and-swaps, and this one would not be atomic with them; give the owner one \
             adapter in SELVEDGE_DEVICES, or make the region without adapter atomics"
                .into()
        } else if let Some((at, len)) = ranges.clone().find(|&(at, len)| !self.holds(at, len)) {
            format!("{len} bytes at offset {at} do not lie in the region, which has {}", self.len)
        } else {
            let (at, width) = ranges.last().unwrap_or_default();
            format!("the word at offset {at} is not aligned to its {width} bytes")
        };
        error::about(peer, ErrorKind::Denied, text)
    }
}

impl<L: Link, M: Memory> Protocol<L, M> {
    #[cold]
    pub(super) fn unknown_key(&self, peer: Peer) -> Error {
        let name = self.name(peer);
        let text = format!("{name} has no region with that key, or has revoked it; get a new key");
        error::about(peer, ErrorKind::Denied, text)
    }

    /// Asks about the key of the access at the head of a backlog, once.
    pub(super) fn ask_to_attach(&mut self, slot: u32, access: u32) {
        let (state, op) = (&mut self.peers[slot], &self.ops[access]);
        let key = op.deed.key;
        if state.reach.asking.is_none() && state.put(Header::new(kind::ATTACH, key.0, 0), &[]) {
            state.reach.asking = Some((key, op.request));
        }
    }

    /// The key that the peer's next answer is about.
    pub fn key_asked_of(&self, peer: Peer) -> Result<RemoteKey, Violation> {
        let asking = self.peers.get(peer).and_then(|state| state.reach.asking);
        asking.map(|(key, _)| key).ok_or("it described a region that was not asked about")
    }

    /// Takes that answer.
    pub fn attached(&mut self, peer: Peer, answer: Option<(Extent, Option<Mapped>)>) {
        let (slot, reach) = (peer.slot(), &mut self.peers[peer.slot()].reach);
        let Some((key, request)) = reach.asking.take() else { return };
        if let Some((mut extent, mapped)) = answer {
            // What this side touches itself is checked against what it has mapped.
            mapped.iter().for_each(|mapped| extent = Extent::of(mapped.bytes, extent.rights));
            reach.attachments.insert(key, Attachment { extent, mapped, remote: None });
            reach.unknown.remove(&key);
        } else if let Some(op) = self.ops.named_by(peer, request.0, Stage::Accessing) {
            reach.unknown.extend((self.ops[op].owner == Owner::Nobody).then_some(key));
            self.end_access(slot, op, Err(self.unknown_key(peer)));
        }
        self.stir(slot);
    }

    /// Stops using a region that its owner is revoking, and says so once nothing is in flight.
    pub fn detach(&mut self, peer: Peer, key: RemoteKey) -> Result<(), Violation> {
        let reach = &mut self.peers[peer.slot()].reach;
        reach.cool();
        reach.attachments.remove(&key).ok_or("it revoked a region that this side did not have")?;
        // If the peer granted the key again, a move that has begun could end by other means, while
        // the adapter still had its buffer. A try that succeeded never looks at its key again.
        let stops = |&op: &u32| self.ops[op].deed.key == key && self.ops[op].owner != Owner::Nobody;
        if let Some(head) = self.peers[peer.slot()].out.backlog.front().filter(stops) {
            self.stop_move(peer.slot(), head, &self.unknown_key(peer));
        }
        self.queue_settling(peer.slot(), Owner::Detach, key.0);
        Ok(())
    }
}
