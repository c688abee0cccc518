//! Child processes whose workers are on the adapters.

use std::sync::OnceLock;
use std::time::Duration;

use selvedge::{Context, Transport};

use crate::fabric::{Fabric, devices_setting};
use crate::needs;
use crate::node::Node;
use crate::process::Process;

/// Longer than the probe of a new link waits, and than twice the shortest peer timeout.
pub const LONG_STALL: Duration = Duration::from_secs(5);

/// In a child, the context of its worker. Only that one's buffers are the library's to the worker.
static CONTEXT: OnceLock<Context> = OnceLock::new();

pub fn context() -> &'static Context {
    CONTEXT.get().unwrap()
}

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
        with_worker(Process::under(&[]), &self.settings(end, more))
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

pub fn with_worker(mut process: Process, settings: &str) -> Process {
    process.address = process.set("settings", settings).run(|me| {
        let worker = CONTEXT.get_or_init(|| me.context()).worker().unwrap();
        me.say(worker.address().to_text());
        me.worker = Some(worker);
    });
    process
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
