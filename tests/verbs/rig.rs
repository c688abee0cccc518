//! Takes the adapters for a test, and looks at the links on them.

use std::time::Duration;

use selvedge::Transport;

use crate::fabric::Fabric;
pub use crate::fabric::{assert_on_verbs, link_by_verbs};
use crate::needs;
use crate::node::Node;

/// Longer than the probe of a new link waits, and than twice the shortest peer timeout.
pub const LONG_STALL: Duration = Duration::from_secs(5);

pub fn adapters() -> Option<Fabric> {
    Fabric::share().inspect_err(|what| _ = needs::that(false, what)).ok()
}

pub fn whole_lab() -> Option<Fabric> {
    Fabric::take_lab().inspect_err(|what| _ = needs::that(false, what)).ok()
}

pub fn say_adapter(me: &mut Node) {
    let adapter = me.path().adapter.unwrap();
    me.say(adapter);
}

/// Checks that the newest peer is reached by TCP, and says why it is not by verbs.
pub fn say_why_tcp(me: &mut Node) {
    let path = me.path();
    assert!(matches!(path.transport, Transport::Uring | Transport::Epoll), "{path}");
    assert_eq!(path.adapter, None);
    let verbs = path.passed_over.iter().find(|passed| passed.transport == Transport::Verbs);
    me.say(&verbs.unwrap().reason);
}

/// How many of the newest peer's messages came by RDMA read.
pub fn reads(me: &mut Node) -> u64 {
    let peer = me.peer();
    me.worker().counters(peer).unwrap().received_directly
}
