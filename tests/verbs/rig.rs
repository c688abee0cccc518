//! Child processes whose workers are on the adapters.

use std::time::Duration;

use selvedge::Transport;

use crate::fabric::{Fabric, devices_setting};
use crate::needs;
use crate::node::Node;
use crate::process::Process;

/// Longer than the probe of a new link waits, and than twice the shortest peer timeout.
pub const LONG_STALL: Duration = Duration::from_secs(5);

pub fn adapters() -> Option<Fabric> {
    Fabric::share().inspect_err(|what| _ = needs::that(false, what)).ok()
}

pub fn whole_lab() -> Option<Fabric> {
    Fabric::take_lab().inspect_err(|what| _ = needs::that(false, what)).ok()
}

impl Fabric {
    /// Verbs alone, on one end's adapter, unless `more` says otherwise.
    pub fn settings(&self, end: usize, more: &str) -> String {
        // A site's network may work only with these, and children do not inherit them.
        let site = std::env::vars().filter(|(name, _)| name.starts_with("SELVEDGE_VERBS_"));
        let site: String = site.map(|(name, value)| format!("{name}={value} ")).collect();
        format!("{site}transports=verbs devices={} {more}", devices_setting(end))
    }

    pub fn start(&self, end: usize, more: &str) -> Process {
        Process::under(&[]).with_worker(&self.settings(end, more))
    }

    pub fn start_both(&self, more: &str) -> (Process, Process) {
        (self.start(0, more), self.start(1, more))
    }

    pub fn pair(&self, more: &str) -> (Process, Process) {
        let (mut a, mut b) = self.start_both(more);
        link_by_verbs(&mut a, &mut b);
        (a, b)
    }
}

#[track_caller]
pub fn link_by_verbs(a: &mut Process, b: &mut Process) {
    a.link(b);
    a.run(assert_on_verbs);
    b.run(assert_on_verbs);
}

pub fn assert_on_verbs(me: &mut Node) {
    let path = me.path();
    assert_eq!(path.transport, Transport::Verbs, "{path}");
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
