//! Gives peers their links, and takes the links back when the peers end.

use std::net::SocketAddr;

use selvedge_core::link::Link;
use selvedge_core::local::LocalLink;
use selvedge_core::memory::Memory;
use selvedge_core::{Error, ErrorKind, Peer, Request, error};

use super::Network;
use crate::driver::Driver;
use crate::handshake::{Established, Goal, Outcome};
use crate::identity::WorkerId;
use crate::os_error::explain;
use crate::path::size_ranges;
use crate::stack::with_large_stack;
use crate::tcp::HasLanes;
use crate::transport::{AnyLink, Kind};
use crate::{Address, Method, Path, Transport};

impl<M: Memory> Network<M> {
    /// The handle for the worker at `address`. The link is made on first use.
    pub fn peer(&mut self, address: &Address) -> Peer {
        self.release_ended();
        let id = address.id();
        // The peer may have come, sent and gone already, and a new handle would not find that.
        let is_unseen = |old| self.roster.get(old).is_some_and(|entry| !entry.looked_up);
        let departed = self.roster.departed(id);
        let departed =
            departed.filter(|&old| is_unseen(old) && self.protocol.has_messages_from(old));
        let known = self.roster.present(id).or(departed);
        let peer = known.unwrap_or_else(|| self.add_peer(id, Some(address.clone())));
        self.roster.get_mut(peer).into_iter().for_each(|entry| entry.looked_up = true);
        peer
    }

    /// The handle that the worker at `address` had on its last link, if that has ended.
    pub fn departed(&mut self, address: &Address) -> Option<Peer> {
        self.release_ended();
        self.roster.departed(address.id())
    }

    fn add_peer(&mut self, id: WorkerId, address: Option<Address>) -> Peer {
        let peer = self.protocol.add_peer(format!("peer {id}"));
        self.protocol.set_identity(peer, u128::from_ne_bytes(id.0));
        self.roster.add(peer, id, address);
        peer
    }

    pub fn path(&self, peer: Peer) -> Option<Path> {
        let mut path = self.roster.get(peer)?.path.clone()?;
        if let Some(link) = self.protocol.link(peer) {
            self.connector.drivers.describe(link, &mut path);
        }
        Some(path)
    }

    /// Calls `report` at once, or from a later poll if a name has to be looked up.
    pub fn listen(
        &mut self,
        host_port: &str,
        report: impl FnOnce(Result<SocketAddr, Error>) + Send + 'static,
    ) {
        self.connector.listen_named(host_port, Box::new(report), &self.roster);
    }

    /// Whether a peer may already count as up a link that this side does not have yet.
    pub fn awaits_go(&self) -> bool {
        self.connector.awaits_go()
    }

    pub fn stop_listening(&mut self) {
        self.connector.stop_listening();
    }

    /// Completes with the peer that listens at `host_port`.
    pub fn dial(&mut self, host_port: &str, token: u64) -> Request {
        let request = self.protocol.begin_external(token, format!("dial to {host_port}").into());
        self.connector.dial_named(request, host_port, &self.roster);
        self.apply_outcomes();
        self.expect_news();
        request
    }

    #[inline(never)]
    pub(super) fn run_errands(&mut self) {
        self.release_ended();
        for peer in self.protocol.take_wanted() {
            let entry = self.roster.get(peer).filter(|_| self.protocol.needs_link(peer));
            match entry.map(|entry| (entry.id, &entry.address)) {
                Some((id, _)) if id == self.connector.id => self.link_to_self(peer),
                Some((_, Some(address))) => {
                    self.connector.dial_address(peer, address, &self.roster)
                }
                _ => {}
            }
        }
        self.apply_outcomes();
        self.drop_needless_dials();
        self.expect_news();
    }

    pub(super) fn release_ended(&mut self) {
        for (peer, link) in self.protocol.take_ended() {
            self.roster.forget(peer);
            self.note_if_failed(peer);
            self.log_ending(peer);
            if let Some(mut link) = link {
                self.note_shortfall(peer, &mut link);
                if let Some(id) = link.lanes().map(|lanes| lanes.id) {
                    self.connector.links.remove(id, link.take_leave());
                }
                if let Some(entry) = self.roster.get_mut(peer) {
                    entry
                        .path
                        .iter_mut()
                        .for_each(|path| self.connector.drivers.describe(&link, path));
                    self.connector.drivers.dismiss(&mut link, entry.key);
                }
            }
        }
    }

    /// Has the peers that fail from now on kept for `next_failure`.
    pub fn watch_failures(&mut self) {
        self.roster.failed.get_or_insert_default();
    }

    #[inline(always)]
    pub fn has_failures(&self) -> bool {
        self.roster.failed.as_ref().is_some_and(|failed| !failed.is_empty())
    }

    /// The oldest peer that died or could not be reached.
    pub fn next_failure(&mut self) -> Option<(Peer, WorkerId)> {
        self.roster.failed.as_mut()?.pop_front()
    }

    /// The handle of that worker's link. It starts none.
    pub fn linked(&self, id: WorkerId) -> Option<Peer> {
        self.roster.linked(id)
    }

    /// `peer` has ended, one way or another.
    fn note_if_failed(&mut self, peer: Peer) {
        let id = self.roster.get(peer).map(|entry| entry.id);
        if let (Some(id), Some(failed)) = (id, &mut self.roster.failed)
            && self.protocol.has_failed(peer)
        {
            failed.push_back((peer, id));
            self.protocol.use_above();
        }
    }

    fn log_ending(&self, peer: Peer) {
        let (id, Some(error)) = (self.connector.id, self.protocol.ending(peer)) else { return };
        match error.kind() {
            ErrorKind::Closed | ErrorKind::PeerClosed => {
                crate::note!(Info, "worker {id} parted from {}", self.protocol.name(peer))
            }
            _ => crate::note!(Info, "worker {id} lost a peer: {error}"),
        }
    }

    pub(super) fn apply_outcomes(&mut self) {
        for outcome in std::mem::take(&mut self.connector.outcomes) {
            let (goal, peer) = match outcome {
                Outcome::Linked(established, goal) => {
                    (goal, with_large_stack(|| self.install(*established)))
                }
                Outcome::Known(id, goal, remote) => {
                    let peer = self.known_peer(id);
                    remote.into_iter().for_each(|remote| self.offer_route(peer, remote));
                    (Some(goal), peer)
                }
                Outcome::Lane { peer, dial, handed } => {
                    self.add_lane(peer, *handed, dial);
                    continue;
                }
                Outcome::Pair(peer, made) => {
                    self.add_pair(peer, made);
                    continue;
                }
                Outcome::NoLane { peer, dial, rebuff } => {
                    self.note_rebuff(peer, dial, rebuff);
                    continue;
                }
                Outcome::Unresolved(request, error) => {
                    self.protocol.finish_external(request, Err(error));
                    continue;
                }
                Outcome::Failed { goal, target, kind, text } => {
                    self.give_up(goal, kind, format!("cannot reach {target}: {text}"));
                    continue;
                }
            };
            if let Some(Goal::Named(request)) = goal {
                self.protocol.finish_external(request, Ok(peer));
            }
        }
    }

    fn known_peer(&mut self, id: WorkerId) -> Peer {
        self.roster.present(id).unwrap_or_else(|| self.peer(&self.address().clone()))
    }

    fn give_up(&mut self, goal: Goal, kind: ErrorKind, text: String) {
        match goal {
            Goal::Named(request) => {
                crate::note!(Info, "worker {} {text}", self.connector.id);
                self.protocol.finish_external(request, Err(error::new(kind, text)))
            }
            Goal::Peer(peer) if self.protocol.needs_link(peer) => {
                self.protocol.fail_peer(peer, kind, text)
            }
            Goal::Peer(_) | Goal::Lane(_) | Goal::Pair(_) => crate::note!(Debug, "{text}"),
        }
    }

    fn install(&mut self, Established { id, name, parts, is_full }: Established) -> Peer {
        self.release_ended();
        // An older link to the same worker is left to drain, and ends by itself.
        let waiting = self.roster.present(id).filter(|&peer| self.protocol.needs_link(peer));
        let peer = waiting.unwrap_or_else(|| self.add_peer(id, None));
        let key = self.roster.get(peer).map_or(0, |entry| entry.key);
        let link_key = parts.lanes.0.clone();
        let (mut link, path, watched) = self.connector.drivers.enlist(parts, peer, key, name);
        if link.lanes().is_some() {
            let id = link_key.id;
            self.connector.links.add(peer, link_key);
            link.dual()
                .into_iter()
                .for_each(|it| self.connector.links.set_occupied(id, it.occupied()));
        }
        self.attach(peer, link, path);
        self.protocol.set_first_credit(peer, !is_full[0], !is_full[1]);
        if let Err(cause) = watched {
            let text = format!(
                "cannot watch the link to {}: {}",
                self.protocol.name(peer),
                explain(cause)
            );
            self.protocol.fail_peer(peer, ErrorKind::System, text);
        }
        self.drop_needless_dials();
        peer
    }

    fn attach(&mut self, peer: Peer, link: AnyLink, path: Path) {
        crate::note!(Info, "worker {} linked to {path}", self.connector.id);
        self.protocol.attach(peer, link, path.peer_name.clone());
        if let Some(entry) = self.roster.get_mut(peer) {
            (entry.path, entry.address) = (Some(path), None);
        }
    }

    fn attach_in_process(&mut self, peer: Peer, link: Kind, name: String) {
        let link = AnyLink(link);
        let sizes = size_ranges(link.limits().eager_max, Method::Streamed, Method::Streamed);
        self.attach(peer, link, Path::new(name, Transport::Local, sizes));
    }

    fn link_to_self(&mut self, peer: Peer) {
        let link = Kind::Local(LocalLink::new(self.host.config.eager_max.shm));
        self.attach_in_process(peer, link, format!("peer {} (this worker)", self.connector.id));
    }

    /// Uses one end of a simulated link for the worker at `address`, which has no link yet.
    #[cfg(feature = "simulation")]
    pub fn link_simulated(&mut self, address: &Address, link: selvedge_core::sim::SimLink) -> Peer {
        let peer = self.peer(address);
        let name = format!("peer {} (simulated)", address.id());
        self.attach_in_process(peer, Kind::Simulated(Box::new(link)), name);
        peer
    }
}

impl<M: Memory> Drop for Network<M> {
    fn drop(&mut self) {
        self.protocol.abandon_all();
        self.release_ended();
    }
}
