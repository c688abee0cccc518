//! A worker that sleeps, in its own loop or the host's, misses nothing.

use std::io;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use selvedge::*;

use crate::rig::*;

fn echo(mut end: End, count: u64) -> std::thread::JoinHandle<End> {
    std::thread::spawn(move || {
        for _ in 0..count {
            let receive = end.receive_vec(Selector::any(), 0);
            let buffer = end.finish(receive).buffer;
            let send = end.put(1, buffer);
            end.finish(send).result.unwrap();
        }
        end
    })
}

fn length(round: u64) -> usize {
    if round % 50 == 7 { LONG } else { SHORT }
}

pub fn is_readable(worker: &Worker, timeout: Duration) -> bool {
    let mut entry = libc::pollfd { fd: worker.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    loop {
        // SAFETY: the call is given one valid entry.
        match unsafe { libc::poll(&mut entry, 1, timeout.as_millis() as i32) } {
            -1 => assert_eq!(io::Error::last_os_error().kind(), io::ErrorKind::Interrupted),
            ready => return ready > 0,
        }
    }
}

/// The loop of a host that has its own `poll`.
pub fn poll_for(end: &mut End, request: Request) -> Completion {
    spin_until(|| {
        end.step();
        if !end.has_ended(request) && end.arm() {
            assert!(end.next_completion().is_none(), "arm said to sleep on a completion");
            assert!(is_readable(end, PATIENCE), "the descriptor never turned readable");
        }
        end.has_ended(request)
    });
    end.finish(request)
}

pub fn workers_that_sleep_for_every_message_miss_none(link: Link) {
    let Pair { mut a, b, .. } = link.pair_with(NO_SPIN);
    let echo = echo(b, 300);
    for round in 0..300 {
        a.put(1, pattern(round, length(round)));
        let receive = a.get(1, length(round));
        check(a.finish(receive), round, length(round));
    }
    echo.join().unwrap();
}

pub fn wait_reports_an_unwanted_message_once_and_then_times_out(link: Link) {
    let mut p = link.pair_with(NO_SPIN);
    while p.b.wait(Some(Duration::ZERO)) {}
    p.try_send(p.a.to(1), &[1]);
    assert!(p.b.wait(Some(PATIENCE)));
    assert_eq!(p.b.counts().arrived_unmatched, 1);
    let (start, timeout) = (Instant::now(), Duration::from_millis(20));
    assert!(!p.b.wait(Some(timeout)));
    assert!(start.elapsed() >= timeout);
}

pub fn a_waker_ends_the_current_wait_or_the_next(link: Link) {
    let mut p = link.pair_with(NO_SPIN);
    while p.b.wait(Some(Duration::ZERO)) {}
    for delay in [0, 0, 1, 10] {
        let waker = p.b.waker();
        let thread = std::thread::spawn(move || {
            std::thread::sleep(Duration::from_millis(delay));
            waker.wake();
        });
        assert!(p.b.wait(Some(PATIENCE)));
        thread.join().unwrap();
        assert!(!p.b.wait(Some(Duration::ZERO)));
    }
    // A blocking call neither ends for the waker nor swallows its call.
    p.b.waker().wake();
    let error = p.b.receive_blocking(Selector::any().deadline(soon()), &mut []).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut);
    assert!(p.b.wait(Some(Duration::ZERO)));
}

pub fn a_link_that_was_quiet_for_long_still_works(link: Link) {
    let mut p = link.pair_with(NO_SPIN);
    for seed in 0..2 {
        for len in [SHORT, p.eager_max(), LONG] {
            p.a.put(1, pattern(seed, len));
            check(p.take(Selector::any()), seed, len);
        }
        // Long enough for both ends to give their memory back.
        let until = Instant::now() + Duration::from_millis(900 * (1 - seed));
        while Instant::now() < until {
            p.step();
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

pub fn a_hosts_own_poll_sees_every_message(link: Link) {
    let Pair { mut a, b, .. } = link.pair_with(NO_SPIN);
    let echo = echo(b, 300);
    for round in 0..300 {
        a.put(1, pattern(round, length(round)));
        let receive = a.get(1, length(round));
        check(poll_for(&mut a, receive), round, length(round));
    }
    echo.join().unwrap();
}

pub fn a_hosts_own_poll_sees_deadlines_and_the_waker(link: Link) {
    let mut p = link.pair();
    let receive = p.b.receive_vec(Selector::any().deadline(soon()), 0);
    assert_eq!(failure(poll_for(&mut p.b, receive)).0, ErrorKind::TimedOut);
    spin_until(|| p.b.arm());
    p.b.waker().wake();
    assert!(is_readable(&p.b, PATIENCE));
    assert!(!p.b.arm());
    // An idle worker's descriptor must go quiet again, or the host would spin.
    spin_until(|| p.b.arm() && !is_readable(&p.b, Duration::from_millis(10)));
}

pub fn arm_never_says_to_sleep_on_what_it_has_just_received(link: Link) {
    let mut p = link.pair();
    p.settle();
    for _ in 0..2 {
        let receive = p.b.get(1, SHORT);
        // A link this quiet is parked in passing, after one last look at it.
        let until = Instant::now() + Duration::from_millis(20);
        p.until(|_| Instant::now() >= until);
        while p.b.wait(Some(Duration::ZERO)) {}
        std::thread::sleep(Duration::from_millis(450));
        p.try_send(p.a.to(1), &pattern(1, SHORT));
        if p.b.arm() {
            assert!(p.b.next_completion().is_none(), "arm said to sleep on a completion");
        }
        check(poll_for(&mut p.b, receive), 1, SHORT);
    }
}
