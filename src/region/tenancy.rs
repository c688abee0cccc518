//! Lets one worker's peers into the context's regions, and out again.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use foldhash::{HashMap, HashSet};
use selvedge_core::frame::{Header, flag, kind};
use selvedge_core::remote::RemoteRegion;
use selvedge_core::{Extent, Violation};
use selvedge_transports::fork::Birth;
use selvedge_transports::{Backoff, Gatekeeper, note};

use super::attaching::note_unmapped;
use super::registry::{Admission, Notice, Successor};
use super::tenant::{RECHECK, Tenant, Verdict};
use super::users::{Identity, Reach, Remnant};
use super::{Memory, Registry};
use crate::buffer::Protocol;
use crate::{Peer, RemoteKey};

/// A region that peers have attached to through this worker.
struct Held {
    memory: Arc<Memory>,
    tenants: HashMap<Peer, Tenant>,
}

pub(super) struct Tenancy {
    registry: Arc<Registry>,
    notice: Arc<Notice>,
    allows_kernel_copy: bool,
    held: HashMap<RemoteKey, Held>,
    /// The keys of the held regions that each peer uses.
    keys_of: HashMap<Peer, HashSet<RemoteKey>>,
    /// When to look at each tenant that is leaving. One that has left leaves its entry behind.
    looks: BinaryHeap<Reverse<(Instant, u64, Peer)>>,
    /// The attaches that cannot be answered for now. A peer asks for one region at a time.
    unanswered: HashMap<Peer, RemoteKey>,
    retry_at: Option<Instant>,
    transit: Backoff,
    birth: Birth,
}

impl Tenancy {
    pub fn new(registry: Arc<Registry>, notice: Arc<Notice>, allows_kernel_copy: bool) -> Self {
        let (held, keys_of, looks, unanswered, retry_at, transit) = Default::default();
        let birth = Birth::now();
        Self {
            registry,
            notice,
            allows_kernel_copy,
            held,
            keys_of,
            looks,
            unanswered,
            retry_at,
            transit,
            birth,
        }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.held.is_empty() && self.unanswered.is_empty()
    }

    pub fn memory(&self, key: RemoteKey) -> Option<&Arc<Memory>> {
        self.held.get(&key).map(|held| &held.memory)
    }

    #[inline(always)]
    pub fn has_timers(&self) -> bool {
        !self.looks.is_empty() || self.retry_at.is_some()
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.looks.peek().map(|look| look.0.0).into_iter().chain(self.retry_at).min()
    }

    /// Says whether that changed anything.
    pub fn run_timers(&mut self, protocol: &mut Protocol, now: Instant) -> bool {
        let mut any = false;
        if self.retry_at.take_if(|at| *at <= now).is_some() {
            let before = self.unanswered.len();
            for (peer, key) in std::mem::take(&mut self.unanswered) {
                self.on_attach(protocol, peer, key);
            }
            any = self.unanswered.len() < before;
        }
        while let Some(&Reverse((_, key, peer))) = self.looks.peek().filter(|look| look.0.0 <= now)
        {
            self.looks.pop();
            any |= self.look_at(protocol, (RemoteKey::from_bits(key), peer), now);
        }
        any
    }

    fn tenant(&mut self, key: RemoteKey, peer: Peer) -> Option<&mut Tenant> {
        self.held.get_mut(&key)?.tenants.get_mut(&peer)
    }

    pub fn on_attach(&mut self, protocol: &mut Protocol, peer: Peer, key: RemoteKey) {
        let is_leaving = self.tenant(key, peer).is_some_and(|it| it.leaving.is_some());
        if !self.held.contains_key(&key)
            && let Some(memory) = self.registry.hold(key, &self.notice)
        {
            self.held.insert(key, Held { memory, tenants: HashMap::default() });
        }
        let (identity, keeper) =
            (protocol.identity(peer).unwrap_or(0), protocol.link(peer).and_then(Gatekeeper::of));
        let held = self.held.get(&key).filter(|_| !is_leaving && !protocol.is_revoked(peer, key));
        let admit = |held: &Held| {
            held.memory.admit(
                (self.notice.name(), peer),
                identity,
                keeper.as_ref().map(|_| Reach::Maps),
            )
        };
        match held.map_or(Admission::Refused, admit) {
            Admission::Refused => protocol.tell(
                peer,
                Header::new(kind::ATTACHED, 0, 0).with_flags(flag::DECLINED),
                None,
            ),
            Admission::Later => self.defer(peer, key, Instant::now() + RECHECK),
            Admission::Granted { may_map } => {
                let is_local = protocol.link(peer).is_some_and(|link| link.is_local());
                return self.let_in(
                    protocol,
                    (key, peer),
                    Tenant::new(identity, keeper, is_local),
                    may_map,
                );
            }
        }
        self.release_if_unused(key);
    }

    fn defer(&mut self, peer: Peer, key: RemoteKey, until: Instant) {
        self.unanswered.insert(peer, key);
        self.retry_at = Some(self.retry_at.map_or(until, |at| at.min(until)));
    }

    fn let_in(
        &mut self,
        protocol: &mut Protocol,
        (key, peer): (RemoteKey, Peer),
        new: Tenant,
        may_map: bool,
    ) {
        let Held { memory, tenants } = self.held.get_mut(&key).expect("it was just held");
        let user = (self.notice.name(), peer);
        protocol.follow(peer);
        let ends = memory.file().filter(|_| may_map).zip(protocol.link_mut(peer));
        let file = match ends.and_then(|(file, link)| file.share(link, &mut self.transit)) {
            Some(Err(cause))
                if cause.kind() == io::ErrorKind::WouldBlock && !tenants.contains_key(&peer) =>
            {
                // The peer does not count as a user meanwhile, so a revocation does not wait for it.
                memory.dismiss(user, None);
                self.defer(peer, key, self.transit.due());
                return self.release_if_unused(key);
            }
            shared => {
                shared.and_then(|it| it.map_err(|cause| note_unmapped(protocol, peer, cause)).ok())
            }
        };
        let tenant = tenants.entry(peer).or_insert(new);
        self.keys_of.entry(peer).or_default().insert(key);
        // SAFETY: the memory is held until the grant has been revoked or forgotten, or the peer has ended.
        unsafe { protocol.grant(peer, key, memory.bytes, memory.rights) };
        let extent = Extent::of(memory.bytes, memory.rights).reporting(*protocol.reported());
        let Some(link) = protocol.link(peer) else { return };
        let (pinned, refuses) = (memory.pin_for(link), memory.refuses_updates(link));
        let mut header = extent.refusing_updates(refuses).header();
        let (flags, word) = match (file, pinned, &tenant.keeper) {
            (Some(file), ..) => (flag::MAPPED, Some(file)),
            (_, Some(Ok(RemoteRegion { start, has_atomics })), _) => {
                tenant.pairs.add(link);
                header.a = start.key.into();
                (flag::REMOTE | if has_atomics { flag::CALL } else { 0 }, Some(start.address))
            }
            (_, Some(Err(why)), _) => {
                let name = protocol.name(peer);
                note!(
                    Warn,
                    "{name} needs this side's progress to use a region, which is not registered: {why}"
                );
                (0, None)
            }
            (.., Some(keeper)) if self.allows_kernel_copy => {
                tenant.writes_by_kernel = keeper.sees_threads();
                let address = memory.bytes.as_ptr().expose_provenance() as u64;
                (
                    flag::PRIVATE | if tenant.writes_by_kernel { flag::CALL } else { 0 },
                    Some(address),
                )
            }
            _ => (0, None),
        };
        tenant.maps = file.is_some();
        if !tenant.maps {
            memory.set_reach(user, if word.is_some() { Reach::Pins } else { Reach::Frames });
        }
        protocol.tell(peer, header.with_flags(flags), word);
    }

    pub fn on_ask_rails(&mut self, protocol: &mut Protocol, peer: Peer, key: RemoteKey) {
        let Some((held, link)) = self.held.get_mut(&key).zip(protocol.link(peer)) else { return };
        let Some(tenant) = held.tenants.get_mut(&peer).filter(|it| it.leaving.is_none()) else {
            return;
        };
        tenant.pairs.add(link);
        for word in held.memory.pin_for_rails(link) {
            protocol.tell(peer, Header::new(kind::RAIL_KEY, key.to_bits(), word), None);
        }
    }

    /// Tells one peer, or with `None` all, to stop using a region.
    pub fn evict(&mut self, protocol: &mut Protocol, key: RemoteKey, only: Option<Identity>) {
        // The key may be a later region's by now, and the peer may have been let in again.
        let Some(held) = self.held.get_mut(&key).filter(|held| held.memory.is_revoking(only))
        else {
            return;
        };
        let (now, is_abrupt) = (Instant::now(), held.memory.is_abrupt());
        for (&peer, tenant) in &mut held.tenants {
            if tenant.leaving.is_none() && only.is_none_or(|only| only == tenant.identity) {
                let flags = if tenant.close_gate() { flag::COUNTED } else { 0 };
                protocol.tell(
                    peer,
                    Header::new(kind::REVOKE, key.to_bits(), 0).with_flags(flags),
                    None,
                );
                tenant.give_notice(now, is_abrupt);
                self.looks.extend((!tenant.is_local).then_some(Reverse((
                    now,
                    key.to_bits(),
                    peer,
                ))));
            }
        }
    }

    /// Tells the peers that map a region to attach to it again.
    pub fn unmap(&mut self, protocol: &mut Protocol, key: RemoteKey) {
        let Some(Held { memory, tenants }) = self.held.get_mut(&key) else { return };
        for (&peer, tenant) in tenants.iter_mut().filter(|(_, it)| it.maps && it.leaving.is_none())
        {
            let Some(keeper) = &tenant.keeper else { continue };
            keeper.close();
            tenant.maps = false;
            memory.set_reach((self.notice.name(), peer), Reach::Unmapped(keeper.clone()));
            let revoke = Header::new(kind::REVOKE, key.to_bits(), 0);
            protocol.tell(peer, revoke.with_flags(flag::COUNTED | flag::MAPPED), None);
        }
    }

    /// Shuts out a tenant that is leaving, if the time has come, and says whether it did.
    fn look_at(
        &mut self,
        protocol: &mut Protocol,
        (key, peer): (RemoteKey, Peer),
        now: Instant,
    ) -> bool {
        let Some(tenant) = self.tenant(key, peer).filter(|it| it.leaving.is_some()) else {
            return false;
        };
        match tenant.judge(key, now, || protocol.has_frame_from(peer)) {
            Verdict::LookAgain(at) => {
                self.looks.push(Reverse((at, key.to_bits(), peer)));
                false
            }
            Verdict::Out(remnant) => {
                let (registry, identity) =
                    (self.registry.clone(), protocol.identity(peer).unwrap_or(0));
                let is_abrupt = self.memory(key).is_some_and(|memory| memory.is_abrupt());
                let heir = is_abrupt.then(|| Box::new(Successor { registry, key, identity }) as _);
                protocol.revoke(peer, key, heir);
                if let (Some(Remnant::Pairs(pairs)), true) = (&remnant, protocol.is_open(peer)) {
                    protocol.link_mut(peer).into_iter().for_each(|link| pairs.cut(link));
                    protocol.activate(peer);
                }
                self.remove(key, peer, remnant);
                true
            }
        }
    }

    pub fn on_detached(
        &mut self,
        protocol: &mut Protocol,
        peer: Peer,
        key: RemoteKey,
    ) -> Result<(), Violation> {
        let is_leaving = self.tenant(key, peer).is_some_and(|it| it.leaving.is_some());
        if !is_leaving && !protocol.is_revoked(peer, key) {
            return Err("it let go of a region that was not revoked");
        }
        protocol.forget(peer, key);
        self.remove(key, peer, None);
        Ok(())
    }

    /// A peer that closed, or has gone, has stopped using the regions. Any other may not know yet.
    pub fn on_peer_ended(&mut self, protocol: &mut Protocol, peer: Peer) {
        self.unanswered.remove(&peer);
        let (has_stopped, now, mut is_closed) = (protocol.has_stopped(peer), Instant::now(), false);
        for key in self.keys_of.remove(&peer).unwrap_or_default() {
            match self.tenant(key, peer) {
                Some(tenant) if !has_stopped => {
                    is_closed = is_closed || tenant.close_gate();
                    tenant.leaving = Some(now);
                    self.look_at(protocol, (key, peer), now);
                }
                _ => self.remove(key, peer, None),
            }
        }
    }

    fn remove(&mut self, key: RemoteKey, peer: Peer, remnant: Option<Remnant>) {
        if let Some(held) = self.held.get_mut(&key)
            && held.tenants.remove(&peer).is_some()
        {
            held.memory.dismiss((self.notice.name(), peer), remnant);
            self.keys_of.get_mut(&peer).into_iter().for_each(|keys| _ = keys.remove(&key));
            self.release_if_unused(key);
        }
    }

    fn release_if_unused(&mut self, key: RemoteKey) {
        if let Some(held) = self.held.get(&key).filter(|held| held.tenants.is_empty()) {
            held.memory.release(&self.notice);
            self.held.remove(&key);
        }
    }
}

impl Drop for Tenancy {
    /// The links have gone by now. It waits only for a write that the kernel is in the middle of.
    fn drop(&mut self) {
        if self.birth.is_inherited() {
            return;
        }
        let mut closed = HashSet::default();
        for (key, Held { memory, tenants }) in self.held.drain() {
            for (peer, mut tenant) in tenants {
                if closed.insert(peer) {
                    tenant.close_gate();
                }
                tenant.leaving = None;
                let remnant = loop {
                    match tenant.judge(key, Instant::now(), || false) {
                        Verdict::Out(remnant) => break remnant,
                        Verdict::LookAgain(_) => std::thread::sleep(RECHECK),
                    }
                };
                memory.dismiss((self.notice.name(), peer), remnant);
            }
            memory.release(&self.notice);
        }
    }
}
