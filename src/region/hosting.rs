//! A worker's part in the context's regions: its peers' use of them, its watches and its revocations.

use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;
use selvedge_core::frame::{Header, kind};
use selvedge_core::{NOBODY, Violation};
use selvedge_transports::{Network, WorkerId};

use super::registry::{Change, Notice};
use super::tenancy::Tenancy;
use super::tenant::RECHECK;
use super::users::{Identity, Obstacle};
use super::watches::Watches;
use super::{Memory, Registry, attaching};
use crate::buffer::Protocol;
use crate::snapshot::{Pending, region_name};
use crate::{Buffer, Outcome, Peer, RemoteKey, Request, Waker};

pub(crate) struct Hosting {
    notice: Arc<Notice>,
    tenancy: Tenancy,
    /// Each with the one peer that it is about, if it is not about all.
    revocations: HashMap<Request, (Arc<Memory>, Option<Identity>)>,
    /// Those that nothing would tell of, and when to look at them again.
    polled: Vec<Request>,
    poll_at: Option<Instant>,
    watches: Watches,
}

impl Hosting {
    pub fn new(registry: Arc<Registry>, waker: Waker, allows_kernel_copy: bool) -> Self {
        let notice = Arc::new(Notice::new(waker));
        let tenancy = Tenancy::new(registry, notice.clone(), allows_kernel_copy);
        let (revocations, polled, poll_at, watches) = Default::default();
        Self { notice, tenancy, revocations, polled, poll_at, watches }
    }

    pub fn watch(
        &mut self,
        protocol: &mut Protocol,
        memory: &Arc<Memory>,
        word: (u64, u64),
        token: u64,
    ) -> Request {
        let request =
            protocol.begin_for_above(token, Outcome::NotDone, "watch on a word of a region".into());
        if let Err(error) = self.watches.add(protocol, request, memory, word) {
            protocol.finish_external(request, Err(error));
        }
        request
    }

    /// Shuts out one peer, or with `None` all.
    pub fn revoke(
        &mut self,
        protocol: &mut Protocol,
        memory: &Arc<Memory>,
        only: Option<Peer>,
        token: u64,
    ) -> Request {
        let from = only.map_or("every peer", |peer| protocol.name(peer));
        let what = format!("revocation of region {} from {from}", region_name(memory.key));
        // A revocation goes on if it is given up.
        let request = protocol.begin_for_above(token, Outcome::Unknown, what.into());
        match memory
            .place(0, 0, 1)
            .and_then(|_| only.map(|peer| protocol.identity(peer)).transpose())
        {
            Err(error) => protocol.finish_external(request, Err(error)),
            Ok(only) => {
                memory.begin_revoking(only);
                self.revocations.insert(request, (memory.clone(), only));
                self.serve(protocol);
                self.look_at(protocol, request);
            }
        }
        request
    }

    /// Completes a revocation if it can.
    fn look_at(&mut self, protocol: &mut Protocol, request: Request) {
        let Some((memory, only)) = self.revocations.get(&request) else { return };
        match memory.revocation(*only, Some((&self.notice, request))) {
            Ok(Some(Obstacle::Users)) => {}
            Ok(Some(Obstacle::Remnants | Obstacle::Mappers)) => {
                self.polled.push(request);
                self.poll_at.get_or_insert_with(|| Instant::now() + RECHECK);
            }
            result => {
                self.revocations.remove(&request);
                protocol.finish_external(request, result.map(|_| NOBODY));
            }
        }
    }

    /// Fills in what the protocol does not know of an operation, if it is a watch or a revocation.
    pub fn describe(&self, network: &Network<Buffer>, it: &mut Pending) {
        let Some(request) = it.request else { return };
        if let Some((key, offset)) = self.watches.place_of(request) {
            (it.kind, it.waits_for) = ("watch", "its word to reach the value");
            (it.region, it.offset) = (Some(key), Some(offset));
        } else if let Some((memory, only)) = self.revocations.get(&request) {
            (it.kind, it.waits_for) = ("revoke", "every user of the region to let go");
            let name = |identity: Identity| {
                let id = WorkerId(identity.to_ne_bytes());
                let known = network.linked(id).map(|peer| network.protocol.name(peer).into());
                known.unwrap_or_else(|| format!("peer {id} (with no link to this worker)"))
            };
            it.region = Some(memory.key);
            it.held_up_by = memory.holding_up(*only).into_iter().map(name).collect();
        }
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
        !(self.tenancy.is_empty() && self.watches.is_empty() && self.revocations.is_empty())
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.tenancy.next_timer().into_iter().chain(self.poll_at).min()
    }

    /// Says whether there was any work.
    #[inline(always)]
    pub fn serve(&mut self, protocol: &mut Protocol) -> bool {
        (self.notice.take_due() && self.on_notice(protocol))
            | ((self.tenancy.has_timers() || self.poll_at.is_some()) && self.run_timers(protocol))
            | (!self.watches.is_empty() && self.watches.take_turn(protocol))
    }

    #[inline(never)]
    fn run_timers(&mut self, protocol: &mut Protocol) -> bool {
        let (now, before) = (Instant::now(), self.revocations.len());
        if self.poll_at.take_if(|at| *at <= now).is_some() {
            std::mem::take(&mut self.polled)
                .into_iter()
                .for_each(|request| self.look_at(protocol, request));
        }
        self.tenancy.run_timers(protocol, now) | (self.revocations.len() < before)
    }

    #[inline(never)]
    fn on_notice(&mut self, protocol: &mut Protocol) -> bool {
        for change in self.notice.take_changes() {
            match change {
                Change::Revoking(key, only) => self.tenancy.evict(protocol, key, only),
                Change::Unmapping(key) => self.tenancy.unmap(protocol, key),
                Change::Released(request) => self.look_at(protocol, request),
            }
        }
        true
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
            kind::ATTACH => self.tenancy.on_attach(protocol, peer, key),
            kind::ATTACHED => {
                let own = self.tenancy.memory(protocol.key_asked_of(peer)?);
                attaching::on_attached(protocol, peer, (header, word), own);
            }
            kind::ASK_RAILS => self.tenancy.on_ask_rails(protocol, peer, key),
            kind::RAIL_KEY => protocol.add_rail_key(peer, key, header.b),
            kind::REVOKE => return protocol.detach(peer, header),
            kind::DETACHED => return self.tenancy.on_detached(protocol, peer, key),
            _ => return Err("it sent an unknown kind of frame"),
        }
        Ok(())
    }

    pub fn on_peer_ended(&mut self, protocol: &mut Protocol, peer: Peer) {
        self.tenancy.on_peer_ended(protocol, peer);
    }
}
