//! Pairs this host's addresses with a peer's.

use std::net::{IpAddr, SocketAddr};

use crate::interfaces::Interface;
use crate::socket::Ends;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Route {
    /// `None` leaves it to the kernel.
    pub source: Option<IpAddr>,
    pub remote: SocketAddr,
}

/// Where a peer says that it listens.
#[derive(Clone, Debug, Default)]
pub(crate) struct Whereabouts {
    pub port: u16,
    pub ips: Vec<IpAddr>,
}

/// The routes besides `first`, best first. One is marked as a rail if it leaves by an interface that
/// no better one does, and so adds bandwidth.
pub(super) fn survey(
    first: Ends,
    peer: &Whereabouts,
    interfaces: &[Interface],
    source_for: impl Fn(IpAddr) -> Option<IpAddr>,
) -> Vec<(Route, bool)> {
    let with_ip = |ip: IpAddr| interfaces.iter().find(|interface| interface.ip == ip);
    let mut used: Vec<&str> = with_ip(first.local.ip()).map(|it| &*it.name).into_iter().collect();
    // Hosts often have the same address on a bridge of their own.
    let is_other =
        |&&ip: &&IpAddr| ip != first.remote.ip() && !ip.is_loopback() && with_ip(ip).is_none();
    let mut routes = Vec::new();
    for &ip in peer.ips.iter().filter(is_other).filter(|_| peer.port != 0) {
        let neighbours = || interfaces.iter().filter(|interface| interface.has_in_subnet(ip));
        let unused = neighbours().find(|interface| !used.contains(&&*interface.name));
        let routed = || source_for(ip).and_then(with_ip);
        if let Some(interface) = unused.or_else(|| neighbours().next()).or_else(routed) {
            let is_rail = !used.contains(&&*interface.name);
            used.push(&interface.name);
            routes.push((
                Route { source: Some(interface.ip), remote: (ip, peer.port).into() },
                is_rail,
            ));
        }
    }
    routes
}
