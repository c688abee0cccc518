//! A dual link's life cycle, which is its pair's and its lanes' together. The calls are those of
//! [`transport::Driver`](crate::transport::Driver).

use rustix::event::epoll::EventFlags;

use super::{DualLink, Inbound};
use crate::driver::{Driver, Trimmed, Undelivered};
use crate::path::size_ranges;
use crate::poller::Token;
use crate::tcp::{self, TcpLink};
use crate::{Method, Path, Transport};

/// Lanes that say goodbye when they are dropped.
struct Parting(Box<TcpLink>);

impl Drop for Parting {
    fn drop(&mut self) {
        self.0.take_leave();
    }
}

impl DualLink {
    /// Whether its lanes carry nothing, and so need not be listened to closely.
    pub fn is_standing_by(&self) -> bool {
        self.inbound == Inbound::Pair
    }

    /// Whether the pair has broken, and what it had is about to go on the lanes.
    pub(super) fn awaits_handover(&self) -> bool {
        !self.rest.is_final && self.pair.as_ref().is_some_and(|pair| pair.has_fault())
    }

    pub fn describe(&self, tcp: &tcp::Driver, path: &mut Path) {
        let no_shm = path.passed_over.first().map(|it| it.reason.clone()).unwrap_or_default();
        let name = std::mem::take(&mut path.peer_name);
        *path = match &self.pair {
            Some(pair) => {
                let (sizes, why_streamed) = pair.main.methods();
                let path = Path::new(name, Transport::Verbs, sizes).passing_over([no_shm]);
                let adapter = Some(pair.main.candidate().to_string());
                Path { adapter, why_streamed, queue_pairs: pair.describe(), ..path }
            }
            None => {
                let sizes = size_ranges(self.rest.eager_max, Method::Streamed, Method::Streamed);
                match self.has_tcp {
                    true => Path::new(name, Transport::Uring, sizes)
                        .passing_over([no_shm, self.rest.why_no_pair.clone()]),
                    false => Path::new(name, Transport::Verbs, sizes).passing_over([no_shm]),
                }
            }
        };
        tcp.describe(self.tcp_ref(), path);
        if path.transport == Transport::Verbs {
            path.lanes.clear();
        }
    }

    pub fn on_link_event(&mut self, tcp: &mut tcp::Driver, token: Token, flags: EventFlags) {
        tcp.on_link_event(self.lanes(), token, flags);
    }

    pub fn watch(&mut self, _: &mut tcp::Driver) {
        self.pair.iter_mut().for_each(|pair| pair.set_parked(true));
    }

    pub fn park(&mut self, tcp: &mut tcp::Driver, key: u64, is_warm: bool) -> bool {
        tcp.park(self.tcp(), key, is_warm)
    }

    pub fn unpark(&mut self, _: &mut tcp::Driver) {
        self.pair.iter_mut().for_each(|pair| pair.set_parked(false));
    }

    pub fn trim_link(&mut self, _: &mut tcp::Driver) -> Trimmed {
        Trimmed::all_if(self.pair.as_mut().is_none_or(|pair| pair.trim()) & self.tcp().trim())
    }

    pub fn is_delivered(&mut self, _: &mut tcp::Driver) -> bool {
        self.pair.as_mut().is_none_or(|pair| pair.is_delivered())
            && !self.awaits_handover()
            && self.tcp().is_delivered()
    }

    pub fn drain(&mut self, tcp: &mut tcp::Driver) -> Undelivered {
        self.rest.is_sealed = true;
        let is_delivering = self.pair.as_mut().is_some_and(|pair| pair.drain());
        match tcp.drain(self.tcp()) {
            _ if is_delivering || self.awaits_handover() => Undelivered::AwaitingRoom,
            on_lanes => on_lanes,
        }
    }

    pub fn could_lose(&mut self, _: &mut tcp::Driver) -> bool {
        !self.tcp().has_peer_left() && self.pair.as_ref().is_some_and(|pair| pair.could_lose())
            || self.tcp().could_lose()
    }

    pub fn dismiss(&mut self, tcp: &mut tcp::Driver, key: u64) {
        tcp.dismiss(self.tcp(), key);
    }

    /// As [`TcpLink::take_leave`]. The goodbye must not overtake a pair's last packets, so that waits.
    pub fn take_leave(&mut self) -> Option<Vec<u8>> {
        if self.pair.is_some() { None } else { self.tcp().take_leave() }
    }
}

impl Drop for DualLink {
    fn drop(&mut self) {
        if let Some((pair, lanes)) = self.pair.as_mut().zip(self.lanes.take()) {
            pair.main.keep_to_the_end(Box::new(Parting(lanes)));
        }
    }
}
