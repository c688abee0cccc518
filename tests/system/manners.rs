//! The library leaves the process as it found it.

use std::os::fd::AsRawFd;

use selvedge::{Engine, Envelope, ErrorKind, Transport};

use crate::node::Node;
use crate::process::{Process, pair};

on_each! {
    signals_threads_and_output_are_left_alone,
    a_dead_peer_raises_no_sigpipe
    => shm, uring, epoll
}

/// A Rust program starts with it ignored, and a C program does not.
fn die_of_sigpipe(_: &mut Node) {
    // SAFETY: the default action needs no handler.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
}

pub fn redirect(to: &impl AsRawFd, descriptors: &[i32]) {
    for &fd in descriptors {
        // SAFETY: nothing owns the standard descriptors.
        assert_eq!(unsafe { libc::dup2(to.as_raw_fd(), fd) }, fd);
    }
}

fn state_of(process: &Process) -> [String; 6] {
    let fields = ["SigBlk", "SigIgn", "SigCgt", "SigPnd", "Threads", "Cpus_allowed_list"];
    fields.map(|field| process.status(field))
}

fn signals_threads_and_output_are_left_alone(transport: Transport) {
    let mut host = Process::under(&[]);
    host.run(die_of_sigpipe);
    host.run(|_| redirect(&tempfile::tempfile().unwrap(), &[1, 2]));
    let before = state_of(&host);
    let mut host = host.with_worker(&format!("devices=lo transports={transport} linger=0"));
    let mut peer = Process::on(transport);
    host.link(&mut peer);
    host.talk(&mut peer);
    host.run(|me| drop((me.context().topology(), me.context().transports())));
    assert_eq!(state_of(&host), before);
    peer.stop();
    host.run(|me| {
        // A worker that ends with a message undelivered has a warning to give.
        let envelope = Envelope::new(me.peer(), 0).synchronous();
        me.worker().send(envelope, vec![0], 0);
        me.worker = None;
        assert_eq!(std::fs::read_to_string("/proc/self/fd/1").unwrap(), "");
    });
    assert_eq!(state_of(&host), before);
}

fn a_dead_peer_raises_no_sigpipe(transport: Transport) {
    let (mut host, peer) = pair(transport);
    host.run(die_of_sigpipe);
    host.run(|me| me.busy = true);
    // A sleeping peer has to be woken, so on shm too a send writes to a socket.
    peer.await_state('S');
    peer.signal(libc::SIGKILL);
    peer.await_death();
    host.run(|me| {
        let envelope = Envelope::new(me.peer(), 0);
        // With no progress between them, these find out only by writing.
        while me.worker().try_send(envelope, &[1; 500]).is_ok() {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        assert_eq!(me.receive(me.peer(), 0, 8).unwrap_err().kind(), ErrorKind::PeerFailed);
    });
}

#[test]
fn logging_to_a_pipe_with_no_reader_raises_no_sigpipe() {
    let mut host = Process::new("log=debug");
    host.run(die_of_sigpipe);
    host.run(|_| redirect(&std::io::pipe().unwrap().1, &[2]));
    let before = state_of(&host);
    let mut peer = Process::new("");
    host.link(&mut peer);
    host.run(|me| me.busy = true);
    assert_eq!(state_of(&host), before);
}

/// A field of the status of each of the library's threads.
pub fn of_progress_threads(field: &str) -> Vec<String> {
    let tasks = std::fs::read_dir("/proc/self/task").unwrap();
    let all = tasks.map(|task| std::fs::read_to_string(task.unwrap().path().join("status")));
    let ours = all.map(Result::unwrap).filter(|status| status.starts_with("Name:\tselvedge-"));
    ours.map(|status| crate::process::field_of(&status, field)).collect()
}

#[test]
fn progress_threads_stay_on_the_cpus_that_the_process_was_given() {
    Process::new("pin=on").run(|me| {
        // SAFETY: the set is plain bits, and as long as the call is told.
        let cpu = unsafe {
            let (cpu, mut set) = (libc::sched_getcpu(), std::mem::zeroed());
            libc::CPU_SET(cpu as usize, &mut set);
            assert_eq!(libc::sched_setaffinity(0, size_of_val(&set), &set), 0);
            cpu.to_string()
        };
        let _engine = Engine::with_threads(&me.context(), 3).unwrap();
        assert_eq!(of_progress_threads("Cpus_allowed_list"), [&*cpu; 3]);
    });
}
