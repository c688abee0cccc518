//! The adapters that the tests use, whose turn it is to use them, and processes on them.

use std::sync::{LazyLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use selvedge::{Context, Transport};

use crate::node::Node;
use crate::process::Process;

/// The error is what the tests need.
static DEVICES: LazyLock<Result<[String; 2], String>> = LazyLock::new(find_devices);
static TURNS: RwLock<()> = RwLock::new(());

/// A test's leave to use the adapters.
pub struct Fabric {
    _shared: Option<RwLockReadGuard<'static, ()>>,
    _sole: Option<RwLockWriteGuard<'static, ()>>,
}

pub fn is_lab() -> bool {
    std::env::var_os("RDMA_LAB").is_some()
}

/// The adapter of one end of a link. A host's other adapters may be on other networks, so outside
/// the lab both ends have the same.
pub fn device(end: usize) -> &'static str {
    &DEVICES.as_ref().unwrap()[end % 2]
}

/// `SELVEDGE_DEVICES` for one end. The handshake keeps to loopback.
pub fn devices_setting(end: usize) -> String {
    format!("lo,{}", device(end))
}

fn find_devices() -> Result<[String; 2], String> {
    if is_lab() {
        return Ok(["rxe0", "rxe1"].map(String::from));
    }
    let all = Context::builder().force("transports", "all").build().unwrap().transports();
    let verbs = all.into_iter().find(|one| one.transport == Transport::Verbs).unwrap();
    if let Some(why) = verbs.unusable {
        return Err(format!("an RDMA adapter, or the emulated ones of scripts/test ({why})"));
    }
    let port = verbs.adapters[0].split(' ').next().unwrap();
    Ok([port, port].map(String::from))
}

impl Fabric {
    pub fn share() -> Result<Self, String> {
        DEVICES.as_ref()?;
        let turn = TURNS.read().unwrap_or_else(PoisonError::into_inner);
        Ok(Self { _shared: Some(turn), _sole: None })
    }

    /// For a test that changes or watches the whole network.
    pub fn take_lab() -> Result<Self, String> {
        if !is_lab() {
            return Err("the network of scripts/rdma-lab, where scripts/test runs it".into());
        }
        let turn = TURNS.write().unwrap_or_else(PoisonError::into_inner);
        Ok(Self { _shared: None, _sole: Some(turn) })
    }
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
