//! Pinning where the kernel refuses it. `strace` stands for the sandbox.

use selvedge::{Engine, Envelope, ErrorKind, Selector};

use crate::needs;
use crate::node::Node;
use crate::process::{Process, assert_has};

/// What systemd's `~@resources` filter covers, of the calls that the library makes.
const RESOURCES: &str = "sched_setaffinity,set_mempolicy,mbind";
/// Hides other tests' claims, and with the cgroups any quota: either keeps `auto` from pinning.
const OWN_CLAIMS: [&str; 5] = ["unshare", "--map-root-user", "--net", "--mount", "--"];

/// A process in which `calls` meet `fault`, as strace's `inject` spells it.
fn faulty(calls: &str, fault: &str, pin: &str) -> Option<Process> {
    let (trace, inject) = (format!("trace={calls}"), format!("inject={calls}:{fault}"));
    let setup = "ip link set lo up && mount -t tmpfs none /sys/fs/cgroup && exec \"$@\"";
    let strace = ["strace", "-f", "-qq", "-o", "/dev/null", "-e", &trace, "-e", &inject];
    let wrapper = [&OWN_CLAIMS[..], &["sh", "-c", setup, "sh"], &strace].concat();
    needs::command(&[&wrapper[..], &["true"]].concat()).then_some(())?;
    let mut process = Process::under(&wrapper);
    process.set("settings", format!("devices=lo transports=shm pin={pin}"));
    Some(process)
}

/// Passes a message between an engine's threads, and says where the first is.
fn use_an_engine(me: &mut Node) {
    let context = me.context();
    assert!(context.topology().cpus > 0);
    let engine = Engine::with_threads(&context, 2).unwrap();
    let [a, b] = engine.handles() else { unreachable!() };
    let peer = a.peer(b.address()).wait().unwrap();
    let sent = a.send(Envelope::new(peer, 1), vec![7; 100]);
    assert_eq!(b.receive_vec(Selector::tag(1)).wait().buffer.into_vec(), [7; 100]);
    sent.wait().result.unwrap();
    let placement = &engine.placements()[0];
    me.say(format_args!("pinned: {}; {}", placement.cpu().is_some(), placement.reason()));
}

#[test]
fn auto_goes_on_unpinned_and_says_why() {
    for error in ["error=EPERM", "error=EINVAL"] {
        let Some(mut process) = faulty(RESOURCES, error, "auto") else { return };
        assert_has(&process.run(use_an_engine), &["pinned: false", "sched_setaffinity refused"]);
    }
}

#[test]
fn a_cpu_that_has_left_the_set_is_replaced() {
    for pin in ["auto", "on"] {
        let Some(mut process) = faulty("sched_setaffinity", "error=EINVAL:when=1", pin) else {
            return;
        };
        assert_has(&process.run(use_an_engine), &["pinned: true"]);
    }
}

#[test]
fn a_refused_memory_policy_leaves_the_thread_pinned() {
    let Some(mut process) = faulty("set_mempolicy,mbind", "error=EPERM", "on") else { return };
    assert_has(&process.run(use_an_engine), &["pinned: true"]);
}

#[test]
fn on_fails_and_names_the_call() {
    let Some(mut process) = faulty(RESOURCES, "error=EPERM", "on") else { return };
    process.run(|me| {
        let error = me.context().pin_thread().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::System);
        assert_has(&error.to_string(), &["sched_setaffinity", "SELVEDGE_PIN"]);
    });
}

#[test]
fn off_makes_none_of_the_calls_that_a_filter_kills_for() {
    let Some(mut process) = faulty(RESOURCES, "signal=SIGSYS", "off") else { return };
    assert_has(&process.run(use_an_engine), &["pinned: false", "is off"]);
}
