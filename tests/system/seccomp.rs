//! Containers that refuse the system calls behind the fastest paths.

use libc::{SYS_io_uring_enter, SYS_io_uring_setup, SYS_membarrier, SYS_memfd_create};
use libc::{SYS_process_vm_readv, SYS_process_vm_writev, c_long};
use selvedge::{ErrorKind, Method, Transport};

use crate::process::{Process, assert_has};
use crate::sleeping::ping_pong;
use crate::{needs, tour};

/// Has `calls` fail with EPERM in a process from now on.
fn refuse(process: &mut Process, calls: &[c_long]) {
    for call in calls {
        process.set("call", call).run(|me| {
            let op = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
            let mut filter = [
                op(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
                op(libc::BPF_JMP | libc::BPF_JEQ, me.get("call"), 1),
                op(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
                op(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
            ];
            let program = libc::sock_fprog { len: 4, filter: filter.as_mut_ptr() };
            // SAFETY: the kernel copies the program, which is as long as it says.
            unsafe {
                assert_eq!(
                    libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_usize, 0_usize, 0_usize, 0_usize),
                    0
                );
                let mode = libc::SECCOMP_MODE_FILTER as usize;
                assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program), 0);
            }
        });
    }
}

fn without(calls: &[c_long], settings: &str) -> Process {
    let mut process = Process::under(&[]);
    refuse(&mut process, calls);
    tour::furnished(process, &format!("devices=lo {settings}"))
}

#[test]
fn without_io_uring_epoll_is_taken_with_the_reason() {
    for call in [SYS_io_uring_setup, SYS_io_uring_enter] {
        let (mut a, mut b) = (without(&[call], "transports=tcp"), without(&[], ""));
        a.link(&mut b);
        tour::everything(&mut a, &mut b);
        a.run(|me| {
            let path = me.path();
            let passed = path.passed_over.last().unwrap();
            assert_eq!((path.transport, passed.transport), (Transport::Epoll, Transport::Uring));
            assert_has(&passed.reason, &["io_uring is refused", "seccomp"]);
        });
        tour::death(&mut a, b);
    }
}

#[test]
fn without_io_uring_asking_for_it_alone_is_an_error() {
    without(&[SYS_io_uring_setup], "").set("settings", "devices=lo transports=uring").run(|me| {
        let error = me.context().worker().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidSetting);
        assert_has(&error.to_string(), &["io_uring is refused", "seccomp"]);
        assert!(me.context().transports().iter().all(|one| one.unusable.is_some()));
    });
}

#[test]
fn without_kernel_copies_shm_streams_and_says_why() {
    let calls = [SYS_process_vm_readv, SYS_process_vm_writev];
    for theirs in [&calls[..], &[]] {
        let (mut a, mut b) = (without(&calls, "spin=0"), without(theirs, "spin=0"));
        a.link(&mut b);
        a.talk(&mut b);
        a.run(|me| {
            let (path, peer) = (me.path(), me.peer());
            assert_eq!(
                (path.transport, path.sizes.last().unwrap().plain),
                (Transport::Shm, Method::Streamed)
            );
            assert_has(&path.why_streamed.unwrap(), &["process_vm_readv is refused", "seccomp"]);
            let counters = me.worker().counters(peer).unwrap();
            assert!(counters.rendezvous_received > 0 && counters.received_directly == 0);
        });
        tour::everything(&mut a, &mut b);
        tour::death(&mut a, b);
    }
}

#[test]
fn without_membarrier_shm_still_sleeps_and_wakes() {
    for theirs in [&[SYS_membarrier][..], &[]] {
        let (mut a, mut b) = (without(&[SYS_membarrier], "spin=0"), without(theirs, "spin=0"));
        a.link(&mut b);
        a.run(|me| assert_eq!(me.path().transport, Transport::Shm));
        ping_pong(&mut a, &mut b, 5000);
        a.talk(&mut b);
    }
}

#[test]
fn without_memory_files_tcp_is_taken_with_the_reason() {
    let (mut a, mut b) = (Process::under(&[]), Process::new(""));
    refuse(&mut a, &[SYS_memfd_create]);
    a = a.with_worker("devices=lo");
    a.link(&mut b);
    a.talk(&mut b);
    a.run(|me| assert_has(&me.path().to_string(), &["not shm", "memfd_create"]));
}

/// Servers often lock themselves down once they are set up.
#[test]
fn a_filter_that_comes_after_the_link_loses_nothing() {
    let shm = [SYS_process_vm_writev, SYS_membarrier, SYS_process_vm_readv];
    for (transport, calls) in
        [(Transport::Shm, &shm[..]), (Transport::Uring, &[SYS_io_uring_enter])]
    {
        if !needs::transport(transport) {
            continue;
        }
        let (mut a, mut b) = crate::process::pair(transport);
        for &call in calls {
            a.talk(&mut b);
            refuse(&mut a, &[call]);
            ping_pong(&mut a, &mut b, 2000);
        }
        a.talk(&mut b);
        a.run(|me| assert_eq!(me.path().sizes.last().unwrap().plain, Method::Streamed));
    }
}
