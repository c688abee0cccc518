//! Each wall that a container puts up leaves the best path that works, and the reason for it.

use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::Command;

use crate::namespaces::{Hosts, is_root, say_path};
use crate::process::{Process, assert_has, context};
use crate::{needs, tour};

const ALL: &[&str] = &["--pid", "--ipc", "--uts", "--net", "--user", "--map-root-user"];
const UNSEEN: &str = "share a pid namespace";

/// A process with new namespaces, of which one is always for mounts, where `script` has run.
fn contained(hosts: &Hosts, namespaces: &[&str], script: &str) -> Process {
    let unshare = ["unshare", "--kill-child", "--mount", "--propagation=private"];
    let mut process = hosts.enter(0, &[&unshare, namespaces].concat());
    process.set("script", script).run(|me| {
        let output = Command::new("sh").args(["-ec", &me.values["script"]]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    });
    process
}

/// Links the two, tries everything, and kills the second. Each path is shm, with long messages
/// streamed for the reason given or not at all.
fn check_shm(mut sides: [Process; 2], reasons: [Option<&str>; 2]) {
    let [a, b] = &mut sides;
    a.link(b);
    tour::everything(a, b);
    for (side, reason) in sides.iter_mut().zip(reasons) {
        let path = side.run(say_path);
        assert_has(&path, &[" by shm", reason.unwrap_or_default()]);
        assert_eq!(path.contains("streamed"), reason.is_some(), "{path}");
    }
    let [mut a, b] = sides;
    tour::death(&mut a, b);
}

/// Tries a container with another, and with its host as dialler and as listener. The host can see
/// into it, so only the container has a reason.
fn check(namespaces: &[&str], script: &str, reason: Option<&str>) {
    let Some(hosts) = Hosts::new() else { return };
    let inside = || tour::furnished(contained(&hosts, namespaces, script), "");
    let outside = || tour::furnished(hosts.enter(0, &[]), "");
    check_shm([inside(), inside()], [reason, reason]);
    check_shm([inside(), outside()], [reason, None]);
    check_shm([outside(), inside()], [None, reason]);
}

#[test]
fn a_pid_namespace_costs_only_kernel_copies() {
    check(&["--pid"], "", Some(UNSEEN));
}

#[test]
fn a_user_namespace_costs_only_kernel_copies() {
    check(&["--user", "--map-root-user"], "", Some("share a user namespace"));
}

#[test]
fn an_ipc_namespace_costs_nothing() {
    check(&["--ipc"], "", None);
}

#[test]
fn a_tiny_or_read_only_dev_shm_costs_nothing() {
    for options in ["size=4k", "ro"] {
        check(&[], &format!("mount -nt tmpfs -o {options} none /dev/shm"), None);
    }
}

#[test]
fn having_no_proc_or_sys_costs_nothing() {
    check(&[], "mount -nt tmpfs none /sys; mount -nt tmpfs none /proc", None);
}

/// Needs root. The process keeps no privilege.
pub fn as_user(mut process: Process, id: u32) -> Process {
    process.set("id", id).run(|me| {
        let id = me.get("id");
        // SAFETY: no memory is involved.
        assert_eq!(unsafe { libc::setresuid(id, id, id) }, 0);
    });
    process
}

#[test]
fn different_users_share_only_the_rings() {
    if !needs::that(is_root(), "root") {
        return;
    }
    for ids in [[0, 60_001], [60_001, 0], [60_001, 60_002]] {
        let sides = ids.map(|id| tour::furnished(as_user(Process::under(&[]), id), "devices=lo"));
        check_shm(sides, [Some("another user"); 2]);
    }
}

const NOBODY: u32 = 65534;

/// A change of user also makes a process undumpable, which a program that starts so is not.
fn dumpable(mut process: Process) -> Process {
    // SAFETY: no memory is involved.
    process.run(|_| assert_eq!(unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 1_usize) }, 0));
    process
}

#[test]
fn processes_that_really_run_as_nobody_are_one_user() {
    if needs::that(is_root(), "root") {
        let nobody = || dumpable(as_user(Process::under(&[]), NOBODY));
        check_shm([(); 2].map(|()| tour::furnished(nobody(), "devices=lo")), [None; 2]);
    }
}

#[test]
fn where_strangers_also_show_as_nobody_only_a_process_of_the_same_namespace_is_trusted() {
    let unshare = ["unshare", "--user", "--map-user=65534", "--map-group=65534"];
    if !needs::command(&[&unshare[..], &["true"]].concat()) {
        return;
    }
    let start = |wrapper: &[&str]| tour::furnished(Process::under(wrapper), "devices=lo");
    check_shm([start(&unshare), start(&unshare)], [Some("another user"); 2]);

    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let version: Vec<u32> = release.split('.').map_while(|part| part.parse().ok()).collect();
    if !needs::that(version >= vec![6, 5], "Linux 6.5") {
        return;
    }
    let first = start(&unshare);
    let target = first.pid.to_string();
    let second = start(&["nsenter", "--user", "--preserve-credentials", "--target", &target]);
    check_shm([first, second], [None; 2]);
}

#[test]
fn no_kernel_copy_is_promised_that_a_peer_would_be_refused() {
    if !needs::that(is_root(), "root") {
        return;
    }
    for is_dumpable in [false, true] {
        let [mut a, mut b] = [(); 2].map(|()| {
            let process = as_user(Process::under(&[]), 60_001);
            if is_dumpable { dumpable(process) } else { process }.with_worker("devices=lo")
        });
        a.link(&mut b);
        a.run(|me| assert_eq!(context().transports()[0].sizes, me.path().sizes));
        assert!(is_dumpable || a.run(say_path).contains("process_vm_readv is refused"));
    }
}

#[test]
fn with_every_namespace_and_only_a_wire_in_common_tcp_is_taken() {
    let Some(hosts) = Hosts::new() else { return };
    let but_net: Vec<_> = ALL.iter().copied().filter(|&flag| flag != "--net").collect();
    let mut inside = tour::furnished(contained(&hosts, &but_net, ""), "");
    let mut outside = tour::furnished(hosts.enter(1, &[]), "");
    inside.link(&mut outside);
    tour::everything(&mut inside, &mut outside);
    for side in [&mut inside, &mut outside] {
        assert_has(&side.run(say_path), &["not shm", "SELVEDGE_SOCKET_DIR"]);
    }
    tour::death(&mut outside, inside);
}

fn files_in(folder: &Path) -> usize {
    folder.read_dir().unwrap().count()
}

#[test]
fn with_every_namespace_and_only_a_folder_in_common_shm_is_taken() {
    let Some(hosts) = Hosts::new() else { return };
    let folder = tempfile::tempdir().unwrap();
    let sides = ["/dev/shm", "/sys"].map(|place| {
        let script = format!("mount -n --bind {} {place}", folder.path().display());
        tour::furnished(contained(&hosts, ALL, &script), &format!("socket_dir={place}"))
    });
    assert_eq!(files_in(folder.path()), 2);
    check_shm(sides, [Some(UNSEEN); 2]);
}

#[test]
fn killed_workers_sockets_do_not_pile_up_and_nothing_else_is_removed() {
    let folder = tempfile::tempdir().unwrap();
    let settings = format!("socket_dir={}", folder.path().display());
    drop(UnixListener::bind(folder.path().join("selvedge-of-another-program")).unwrap());
    std::fs::write(folder.path().join(format!("selvedge-{:032}", 0)), "no socket").unwrap();
    let (_running, stopped) = (Process::new(&settings), Process::new(&settings));
    stopped.stop();
    for _ in 0..5 {
        drop(Process::new(&settings));
        assert_eq!(files_in(folder.path()), 5);
    }
}
