//! A host's signals interrupt the library's system calls all the time, and nothing comes of it.

use std::io::{self, Read, Write};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use selvedge::{Engine, Envelope, ErrorKind, Selector, Transport};

use crate::manners::of_progress_threads;
use crate::node::{LENGTHS, Node, deadline, payload};
use crate::process::{PATIENCE, Process};

on_each! {
    handshakes_and_traffic_go_on_in_a_storm,
    waits_in_a_storm_end_at_their_deadlines,
    calls_on_an_engine_go_on_in_a_storm,
    streams_go_on_in_a_storm
    => shm, uring, epoll
}

const WHILE: Duration = Duration::from_millis(20);
static CAUGHT: AtomicU64 = AtomicU64::new(0);

/// Has this thread interrupted every 200 µs from now on, with no `SA_RESTART`.
fn start_storm(_: &mut Node) {
    extern "C" fn count(_: i32) {
        CAUGHT.fetch_add(1, Relaxed);
    }
    let every = libc::timespec { tv_sec: 0, tv_nsec: 200_000 };
    // SAFETY: zeros are valid for these structs, and the handler only counts.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = count as *const () as usize;
        assert_eq!(libc::sigaction(libc::SIGUSR1, &action, std::ptr::null_mut()), 0);
        let (mut event, mut timer): (libc::sigevent, libc::timer_t) = std::mem::zeroed();
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, libc::SIGUSR1);
        event.sigev_notify_thread_id = libc::gettid();
        assert_eq!(libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer), 0);
        let times = libc::itimerspec { it_interval: every, it_value: every };
        assert_eq!(libc::timer_settime(timer, 0, &times, std::ptr::null_mut()), 0);
    }
}

/// It sleeps for every message, so that there is a call to interrupt.
fn in_storm(transport: Transport) -> Process {
    let mut process = Process::under(&[]);
    process.run(start_storm);
    process.with_worker(&format!("devices=lo transports={transport} spin=0 pin=off"))
}

/// Checks that `wait` is interrupted, and lasts until the time that it is given all the same.
#[track_caller]
fn assert_outlasts<T>(wait: impl FnOnce(Instant) -> T) -> T {
    let (caught, until) = (CAUGHT.load(Relaxed), Instant::now() + WHILE);
    let result = wait(until);
    assert!(Instant::now() >= until && CAUGHT.load(Relaxed) > caught);
    result
}

fn handshakes_and_traffic_go_on_in_a_storm(transport: Transport) {
    let (mut server, mut client) = (in_storm(transport), in_storm(transport));
    let port = server.listen("127.0.0.1");
    for _ in 0..5 {
        client.dial("127.0.0.1", port);
        server.welcome();
        client.talk(&mut server);
        client.run(|me| {
            let peer = me.peer();
            let close = me.worker().close(peer, 0);
            me.outcome(close).unwrap();
            assert!(CAUGHT.swap(0, Relaxed) > 0);
        });
    }
}

fn waits_in_a_storm_end_at_their_deadlines(transport: Transport) {
    let (mut a, mut b) = (in_storm(transport), Process::on(transport));
    a.link(&mut b);
    a.run(|me| {
        let (peer, worker) = (me.peer(), me.worker());
        while worker.wait(Some(Duration::ZERO)) {}
        assert!(!assert_outlasts(|_| worker.wait(Some(WHILE))));
        let by = |until| Selector::any().deadline(until);
        let unmatched = Envelope::new(peer, 0).synchronous();
        let errors = [
            assert_outlasts(|until| worker.receive_blocking(by(until), &mut []).unwrap_err()),
            assert_outlasts(|until| worker.probe_blocking(by(until)).unwrap_err()),
            assert_outlasts(|until| {
                worker.send_blocking(unmatched.deadline(until), &[1]).unwrap_err()
            }),
        ];
        assert_eq!(errors.map(|error| error.kind()), [ErrorKind::TimedOut; 3]);
    });
}

fn calls_on_an_engine_go_on_in_a_storm(transport: Transport) {
    in_storm(transport).run(|me| {
        let engine = Engine::with_threads(&me.context(), 2).unwrap();
        let [one, other] = engine.handles() else { unreachable!() };
        let peer = one.peer(other.address()).wait().unwrap();
        for (len, tag) in LENGTHS.into_iter().zip(0..) {
            let receive = other.receive_vec(Selector::tag(tag).deadline(deadline()));
            one.send(Envelope::new(peer, tag), payload(tag, len)).wait().result.unwrap();
            assert!(receive.wait().buffer.into_vec() == payload(tag, len));
        }
        let late = assert_outlasts(|until| one.receive_vec(Selector::any().deadline(until)).wait());
        assert_eq!(late.result.unwrap_err().kind(), ErrorKind::TimedOut);
    });
}

/// `read_exact` and `write_all` would hide an `Interrupted`, so this makes single calls.
fn streams_go_on_in_a_storm(transport: Transport) {
    in_storm(transport).run(|me| {
        let engine = Engine::with_threads(&me.context(), 2).unwrap();
        let [one, other] = engine.handles() else { unreachable!() };
        let (peer, listener) = (one.peer(other.address()).wait(), other.bind(1).wait().unwrap());
        let nobody = assert_outlasts(|_| listener.accept().wait_timeout(WHILE));
        assert_eq!(nobody.unwrap_err().kind(), ErrorKind::TimedOut);
        let mut near = one.open_stream(peer.unwrap(), 1).wait().unwrap();
        let far = listener.accept().wait().unwrap();
        near.set_read_timeout(Some(WHILE));
        let silence = assert_outlasts(|_| near.read(&mut [0]));
        assert_eq!(silence.unwrap_err().kind(), io::ErrorKind::TimedOut);
        near.set_read_timeout(Some(PATIENCE));

        let echo = std::thread::spawn(move || io::copy(&mut &far, &mut &far).unwrap());
        for (len, seed) in [1, 1000, 200_001].into_iter().cycle().zip(0..30) {
            let (sent, mut received) = (payload(seed, len), vec![0; len]);
            let (mut written, mut read) = (0, 0);
            while read < len {
                written += near.write(&sent[written..]).unwrap();
                near.flush().unwrap();
                read += near.read(&mut received[read..]).unwrap();
            }
            assert!(received == sent);
        }
        near.shutdown(std::net::Shutdown::Write).unwrap();
        echo.join().unwrap();
    });
}

#[test]
fn progress_threads_take_none_of_the_hosts_signals() {
    let mut host = Process::new("pin=off");
    let before = host.status("SigBlk");
    host.run(|me| {
        let _engine = Engine::new(&me.context()).unwrap();
        let blocked = u64::from_str_radix(&of_progress_threads("SigBlk")[0], 16).unwrap();
        let is_blocked = |signal: i32| blocked >> (signal - 1) & 1 == 1;
        let hosts = [libc::SIGINT, libc::SIGTERM, libc::SIGCHLD, libc::SIGALRM, libc::SIGRTMIN()];
        assert_eq!((hosts.map(is_blocked), is_blocked(libc::SIGSEGV)), ([true; 5], false));
    });
    assert_eq!(host.status("SigBlk"), before);
}
