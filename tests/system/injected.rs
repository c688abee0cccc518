//! Errors that sandboxes give, injected with `strace`. A reason names the call that failed, and
//! gives no remedy for a cause that is not there.

use selvedge::{Engine, Transport};

use crate::namespaces::say_path;
use crate::process::{Process, assert_has};
use crate::{needs, tour};

/// `injection` is in strace's form, and starts with the call's name.
fn under_strace(injection: &str, wrapper: &[&str]) -> Option<Process> {
    let trace = format!("trace={}", injection.split(':').next().unwrap());
    let inject = format!("inject={injection}");
    let strace =
        [&["strace", "-f", "-qq", "-o", "/dev/null", "-e", &trace, "-e", &inject], wrapper];
    needs::command(&[&strace.concat()[..], &["true"]].concat())
        .then(|| Process::under(&strace.concat()))
}

fn why_no_ring(injection: &str, wrapper: &[&str]) -> Option<String> {
    needs::transport(Transport::Uring).then_some(())?;
    let mut process = under_strace(injection, wrapper)?;
    let reason = process.set("settings", "devices=lo").run(|me| {
        let mut all = me.context().transports().into_iter();
        me.say(all.find(|one| one.transport == Transport::Uring).unwrap().unusable.unwrap());
    });
    process.end();
    Some(reason)
}

#[test]
fn a_ring_that_a_new_kernel_finds_invalid_is_not_blamed_on_its_age() {
    for call in ["io_uring_setup", "io_uring_register", "io_uring_enter"] {
        let Some(reason) = why_no_ring(&format!("{call}:error=EINVAL"), &[]) else { return };
        assert_eq!(reason, format!("io_uring is refused ({call}: Invalid argument (os error 22))"));
    }
}

#[test]
fn an_old_kernel_is_named() {
    let old = ["setarch", "--uname-2.6"];
    let Some(reason) = why_no_ring("io_uring_setup:error=EINVAL", &old) else { return };
    assert_has(&reason, &["io_uring_setup", "needs Linux 6.1 or later, and this is 2.6"]);
}

#[test]
fn a_descriptor_that_is_withheld_is_not_blamed_on_the_limit() {
    // A `msghdr` with no control messages, and `MSG_CTRUNC` in its flags.
    let flags: String = libc::MSG_CTRUNC.to_ne_bytes().map(|byte| format!("{byte:02x}")).concat();
    let header = "00".repeat(std::mem::offset_of!(libc::msghdr, msg_flags)) + &flags;
    for dials in [true, false] {
        let injection = format!("recvmsg:poke_exit=@arg2={header}");
        let Some(confined) = under_strace(&injection, &[]) else { return };
        let (mut confined, mut other) = (confined.with_worker("devices=lo"), Process::new(""));
        let (dialler, acceptor) =
            if dials { (&mut confined, &mut other) } else { (&mut other, &mut confined) };
        dialler.link(acceptor);
        dialler.talk(acceptor);
        let path = dialler.run(say_path);
        assert_has(&path, &["not shm", "recvmsg", "MSG_CTRUNC"]);
        assert!(!path.contains("ulimit"), "{path}");
        confined.end();
    }
}

/// gVisor refuses it for the unconnected datagram socket that claims a CPU.
#[test]
fn a_shutdown_that_fails_is_survived() {
    let Some(confined) = under_strace("shutdown:error=ENOTCONN", &[]) else { return };
    let mut confined = tour::furnished(confined, "devices=lo pin=on");
    confined
        .run(|_| assert!(Engine::new(tour::context()).unwrap().placements()[0].cpu().is_some()));
    let mut other = tour::furnished(Process::under(&[]), "devices=lo");
    confined.link(&mut other);
    tour::everything(&mut confined, &mut other);
    confined.end();
}
