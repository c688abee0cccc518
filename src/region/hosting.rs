//! Lets a worker's peers into the context's regions and out again, and maps theirs.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::Instant;

use foldhash::{HashMap, HashSet};
use selvedge_core::frame::{Header, flag, kind};
use selvedge_core::remote::{RemotePlace, RemoteRegion};
use selvedge_core::{Extent, Mapped, NOBODY, Violation};
use selvedge_transports::region_memory::RegionMemory;
use selvedge_transports::{Backoff, explain, note};

use super::registry::{Change, Notice};
use super::watches::Watches;
use super::{Memory, Registry};
use crate::worker::Protocol;
use crate::{Outcome, Peer, RemoteKey, Request, Waker};

/// A region that peers have attached to through this worker.
struct Held {
    memory: Arc<Memory>,
    /// Each with whether it was given the file.
    peers: HashMap<Peer, bool>,
    is_revoking: bool,
    is_exposed: bool,
    notice: Arc<Notice>,
}

impl Drop for Held {
    fn drop(&mut self) {
        self.memory.release(&self.notice, self.is_exposed || self.peers.values().any(|&maps| maps));
    }
}

pub(crate) struct Hosting {
    registry: Arc<Registry>,
    notice: Arc<Notice>,
    held: HashMap<RemoteKey, Held>,
    /// The keys of the held regions that each peer uses.
    keys_of: HashMap<Peer, HashSet<RemoteKey>>,
    revocations: HashMap<Request, Arc<Memory>>,
    watches: Watches,
    /// The attaches whose files cannot be passed for now. A peer asks for one region at a time.
    unanswered: HashMap<Peer, RemoteKey>,
    transit: Backoff,
}

fn note_unmapped(protocol: &Protocol, peer: Peer, cause: io::Error) {
    let name = protocol.name(peer);
    note!(Warn, "a region is not mapped with {name}, which is slower: {}", explain(cause));
}

fn note_unpinned(protocol: &Protocol, peer: Peer, why: &str) {
    let name = protocol.name(peer);
    note!(
        Warn,
        "{name} needs this side's progress to use a region, which is not registered: {why}"
    );
}

impl Hosting {
    pub fn new(registry: Arc<Registry>, waker: Waker) -> Self {
        let notice = Arc::new(Notice::new(waker));
        Self {
            registry,
            notice,
            held: HashMap::default(),
            keys_of: HashMap::default(),
            revocations: HashMap::default(),
            watches: Watches::default(),
            unanswered: HashMap::default(),
            transit: Backoff::default(),
        }
    }

    pub fn watch(
        &mut self,
        protocol: &mut Protocol,
        memory: &Arc<Memory>,
        word: (u64, u64),
        token: u64,
    ) -> Request {
        let request = protocol.begin_for_above(token, Outcome::NotDone);
        if let Err(error) = self.watches.add(protocol, request, memory, word) {
            protocol.finish_external(request, Err(error));
        }
        request
    }

    pub fn revoke(&mut self, protocol: &mut Protocol, memory: &Arc<Memory>, token: u64) -> Request {
        // A revocation goes on if it is given up.
        let request = protocol.begin_for_above(token, Outcome::Unknown);
        if let Err(error) = memory.place(0, 0, 1) {
            protocol.finish_external(request, Err(error));
            return request;
        }
        memory.begin_revoking(Some((self.notice.clone(), request)));
        self.revocations.insert(request, memory.clone());
        self.on_notice(protocol);
        request
    }

    /// Each of its operations, with its kind and what it waits for.
    pub fn survey(&self) -> impl Iterator<Item = (Request, (&'static str, &'static str))> {
        let watch = |request| (request, ("watch", "its word to reach the value"));
        let revoke = |&request| (request, ("revoke", "every user of the region to let go"));
        self.watches.requests().map(watch).chain(self.revocations.keys().map(revoke))
    }

    /// Lets go of what a cancelled operation refers to, if it is a watch or a revocation.
    pub fn forget(&mut self, request: Request) {
        self.watches.forget(request);
        self.revocations.remove(&request);
    }

    /// Does what `serve` spreads over several calls, before a sleep. Says whether there was work.
    pub fn catch_up(&mut self, protocol: &mut Protocol) -> bool {
        self.watches.catch_up(protocol)
    }

    #[inline(always)]
    pub fn is_in_use(&self) -> bool {
        !(self.held.is_empty()
            && self.watches.is_empty()
            && self.revocations.is_empty()
            && self.unanswered.is_empty())
    }

    /// When an unanswered attach is next to be tried.
    pub fn next_timer(&self) -> Option<Instant> {
        (!self.unanswered.is_empty()).then(|| self.transit.due())
    }

    /// Says whether it answered any.
    #[cold]
    fn retry_attaches(&mut self, protocol: &mut Protocol) -> bool {
        if self.transit.is_pausing() {
            return false;
        }
        let before = self.unanswered.len();
        for (peer, key) in std::mem::take(&mut self.unanswered) {
            self.on_attach(protocol, peer, key);
        }
        self.unanswered.len() < before
    }

    /// Says whether there was any work.
    #[inline(always)]
    pub fn serve(&mut self, protocol: &mut Protocol) -> bool {
        let is_due = self.notice.take_due();
        if is_due {
            self.on_notice(protocol);
        }
        is_due
            | (!self.unanswered.is_empty() && self.retry_attaches(protocol))
            | (!self.watches.is_empty() && self.watches.take_turn(protocol))
    }

    #[inline(never)]
    fn on_notice(&mut self, protocol: &mut Protocol) {
        for change in self.notice.take_changes() {
            match change {
                Change::Revoking(key) => self.tell_users(protocol, key),
                Change::Revoked(request) => {
                    if let Some(result) =
                        self.revocations.remove(&request).and_then(|it| it.revocation())
                    {
                        protocol.finish_external(request, result.map(|()| NOBODY));
                    }
                }
            }
        }
    }

    fn tell_users(&mut self, protocol: &mut Protocol, key: RemoteKey) {
        // The key may be a later region's by now.
        let is_news = |held: &&mut Held| !held.is_revoking && held.memory.is_revoking();
        if let Some(held) = self.held.get_mut(&key).filter(is_news) {
            held.is_revoking = true;
            for &peer in held.peers.keys() {
                protocol.tell(peer, Header::new(kind::REVOKE, key.to_bits(), 0), None);
            }
        }
    }

    /// `word` is the frame's body, if it has one.
    pub fn on_frame(
        &mut self,
        protocol: &mut Protocol,
        peer: Peer,
        header: Header,
        word: Option<u64>,
    ) -> Result<(), Violation> {
        let key = RemoteKey::from_bits(header.a);
        match header.kind() {
            kind::ATTACH => self.on_attach(protocol, peer, key),
            kind::ATTACHED => return self.on_attached(protocol, peer, header, word),
            kind::ASK_RAILS => self.on_ask_rails(protocol, peer, key),
            kind::RAIL_KEY => protocol.add_rail_key(peer, key, header.b),
            kind::REVOKE => return protocol.detach(peer, key),
            kind::DETACHED => {
                let held = self.held.get_mut(&key).filter(|held| held.is_revoking);
                let held = held.and_then(|held| held.peers.remove(&peer).map(|_| held));
                if held.ok_or("it let go of a region that was not revoked")?.peers.is_empty() {
                    protocol.conceal(key);
                    self.held.remove(&key);
                }
                self.keys_of.get_mut(&peer).into_iter().for_each(|keys| _ = keys.remove(&key));
            }
            _ => return Err("it sent an unknown kind of frame"),
        }
        Ok(())
    }

    fn hold(&mut self, protocol: &mut Protocol, key: RemoteKey) -> Option<&mut Held> {
        if !self.held.contains_key(&key) {
            let (memory, notice) = (self.registry.hold(key, &self.notice)?, self.notice.clone());
            // SAFETY: the memory is held until the key is concealed, or the protocol has no peers.
            unsafe { protocol.expose(key, memory.bytes, memory.rights) };
            let peers = HashMap::default();
            self.held
                .insert(key, Held { memory, peers, is_revoking: false, is_exposed: false, notice });
        }
        self.held.get_mut(&key).filter(|held| {
            !(held.is_revoking || !held.peers.is_empty() && held.memory.is_revoking())
        })
    }

    fn on_attach(&mut self, protocol: &mut Protocol, peer: Peer, key: RemoteKey) {
        let Some(memory) = self.hold(protocol, key).map(|held| held.memory.clone()) else {
            return protocol.tell(
                peer,
                Header::new(kind::ATTACHED, 0, 0).with_flags(flag::DECLINED),
                None,
            );
        };
        protocol.follow(peer);
        let ends = memory.file().zip(protocol.link_mut(peer));
        let file = match ends.and_then(|(file, link)| file.share(link, &mut self.transit)) {
            Some(Err(cause)) if cause.kind() == io::ErrorKind::WouldBlock => {
                return self.defer_attach(protocol, peer, key);
            }
            shared => {
                shared.and_then(|it| it.map_err(|cause| note_unmapped(protocol, peer, cause)).ok())
            }
        };
        let peers = &mut self.held.get_mut(&key).expect("it was just held").peers;
        *peers.entry(peer).or_default() |= file.is_some();
        self.keys_of.entry(peer).or_default().insert(key);
        let pinned = protocol.link_mut(peer).and_then(|link| memory.pin_for(link));
        let refuses = protocol.link_mut(peer).is_some_and(|link| memory.refuses_updates(link));
        let header = Extent::of(memory.bytes, memory.rights).refusing_updates(refuses).header();
        let place =
            pinned.and_then(|it| it.map_err(|why| note_unpinned(protocol, peer, &why)).ok());
        if let Some(RemoteRegion { start, has_atomics }) = place {
            let mut header =
                header.with_flags(flag::REMOTE | if has_atomics { flag::CALL } else { 0 });
            header.a = start.key.into();
            return protocol.tell(peer, header, Some(start.address));
        }
        protocol.tell(peer, header.with_flags(if file.is_some() { flag::MAPPED } else { 0 }), file);
    }

    fn on_ask_rails(&mut self, protocol: &mut Protocol, peer: Peer, key: RemoteKey) {
        let held = self.held.get(&key).filter(|it| !it.is_revoking && it.peers.contains_key(&peer));
        let words =
            held.zip(protocol.link(peer)).map(|(held, link)| held.memory.pin_for_rails(link));
        for word in words.unwrap_or_default() {
            protocol.tell(peer, Header::new(kind::RAIL_KEY, key.to_bits(), word), None);
        }
    }

    /// The peer does not count as a user meanwhile, so a revocation does not wait for it.
    fn defer_attach(&mut self, protocol: &mut Protocol, peer: Peer, key: RemoteKey) {
        self.unanswered.insert(peer, key);
        if self.held.get(&key).is_some_and(|held| held.peers.is_empty()) {
            protocol.conceal(key);
            self.held.remove(&key);
        }
    }

    fn on_attached(
        &mut self,
        protocol: &mut Protocol,
        peer: Peer,
        header: Header,
        word: Option<u64>,
    ) -> Result<(), Violation> {
        let (key, extent) = (protocol.key_asked_of(peer)?, Extent::from_header(header));
        let mapped = match (protocol.link_mut(peer), word.filter(|_| header.has(flag::MAPPED))) {
            (Some(link), _) if link.is_local() => self.held.get(&key).map(|held| {
                // This worker looks at its own watches before it sleeps.
                static NO_WATCHES: AtomicU32 = AtomicU32::new(0);
                // SAFETY: the keeper is the region's memory, which is held until this side detaches.
                unsafe {
                    Mapped::new(held.memory.bytes, &NO_WATCHES, Box::new(held.memory.clone()))
                }
            }),
            (Some(link), Some(file)) => {
                let adopted = RegionMemory::adopt(link, file, extent.size());
                adopted.map_err(|cause| note_unmapped(protocol, peer, cause)).ok().map(|memory| {
                    // SAFETY: both lie in the keeper's mapping.
                    unsafe { Mapped::new(memory.bytes(), memory.watches(), Box::new(memory)) }
                })
            }
            _ => None,
        };
        protocol.attached(peer, (!header.has(flag::DECLINED)).then_some((extent, mapped)));
        if let Some(address) = word.filter(|_| header.has(flag::REMOTE)) {
            let start = RemotePlace::new(address, header.a as u32);
            protocol.reach_by_rdma(
                peer,
                key,
                RemoteRegion { start, has_atomics: header.has(flag::CALL) },
            );
        }
        Ok(())
    }

    /// A peer that closed, or has gone, has stopped using its mappings. Any other may not know yet.
    pub fn on_peer_ended(&mut self, protocol: &mut Protocol, peer: Peer) {
        self.unanswered.remove(&peer);
        let has_stopped = protocol.has_stopped(peer);
        for key in self.keys_of.remove(&peer).unwrap_or_default() {
            let Some(held) = self.held.get_mut(&key) else { continue };
            held.is_exposed |= held.peers.remove(&peer) == Some(true) && !has_stopped;
            if held.peers.is_empty() {
                protocol.conceal(key);
                self.held.remove(&key);
            }
        }
    }
}
