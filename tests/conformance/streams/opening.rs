//! Ports, listeners, and opens that succeed, fail or are given up.

use std::time::Duration;

use super::*;
use crate::alone::in_a_process_of_its_own;

const BACKLOG: usize = 1024;

pub fn a_stream_reaches_the_listener_on_its_port_and_knows_its_peer(link: Link) {
    let mut p = link.pair();
    let listeners = [1, u16::MAX, 0, 0].map(|port| p.b.bind(port).unwrap());
    assert_eq!([listeners[0].port(), listeners[1].port()], [1, u16::MAX]);
    let opened = listeners.each_ref().map(|listener| p.open(listener.port()).unwrap());
    for (listener, a) in listeners.iter().zip(opened).rev() {
        let b = p.resolve(listener.accept()).unwrap();
        assert_eq!((a.peer(), a.port()), (p.a.other, listener.port()));
        assert_eq!((b.peer(), b.port()), (p.b.other, listener.port()));
        p.carry(&a, &b, SHORT);
    }
}

pub fn streams_opened_from_both_sides_at_once_stay_apart(link: Link) {
    let mut p = link.pair_with(SMALL_RINGS);
    let listeners = [p.a.bind(1).unwrap(), p.b.bind(1).unwrap()];
    for _ in 0..4 {
        let opens = [&mut p.b, &mut p.a].map(|end| end.worker.open_stream(end.other, 1));
        for (open, listener) in opens.into_iter().zip(&listeners) {
            let (near, far) = (p.resolve(open).unwrap(), p.resolve(listener.accept()).unwrap());
            p.carry(&near, &far, 10_001);
            p.carry(&far, &near, 10_002);
        }
    }
}

pub fn a_port_is_in_use_until_its_listener_is_dropped(link: Link) {
    let mut p = link.pair();
    assert_eq!(p.open(7).unwrap_err().kind(), ErrorKind::Unreachable);
    let listener = p.b.bind(7).unwrap();
    let error = p.b.bind(7).unwrap_err();
    assert!(error.to_string().contains('7'), "{error}");
    let (a, b) = (p.open(7).unwrap(), p.resolve(listener.accept()).unwrap());
    drop(listener);
    let error = p.open(7).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unreachable);
    assert!(error.to_string().contains("port 7"), "{error}");
    p.carry(&a, &b, SHORT);
    // The port is free at once, with no progress in between.
    drop(p.b.bind(7).unwrap());
    let _listener = p.b.bind(7).unwrap();
    p.open(7).unwrap();
}

pub fn a_stream_that_ended_before_it_was_accepted_is_still_read(link: Link) {
    let mut p = link.pair();
    let listener = p.b.bind(1).unwrap();
    for seed in 0..3 {
        assert_eq!(write_some(&p.open(1).unwrap(), &pattern(seed, 5000)), 5000);
    }
    let close = p.a.close_other();
    p.on_a(close).result.unwrap();
    for seed in 0..3 {
        let stream = p.resolve(listener.accept()).unwrap();
        p.expect_rest(&stream, &pattern(seed, 5000), Ok(()));
    }
}

pub fn a_full_backlog_refuses_until_a_stream_is_accepted(link: Link) {
    let mut p = link.pair_with(SMALL_RINGS);
    let listener = p.b.bind(1).unwrap();
    let opens: Vec<_> = (0..BACKLOG).map(|_| p.a.worker.open_stream(p.a.other, 1)).collect();
    let opened: Vec<_> = opens.into_iter().map(|open| p.resolve(open).unwrap()).collect();
    assert_eq!(p.open(1).unwrap_err().kind(), ErrorKind::Unreachable);
    let oldest = p.resolve(listener.accept()).unwrap();
    p.carry(&opened[0], &oldest, SHORT);
    p.open(1).unwrap();
}

pub fn a_dropped_listener_ends_its_backlog_and_its_accepts(link: Link) {
    let mut p = link.pair();
    let [busy, idle] = [1, 2].map(|port| p.b.bind(port).unwrap());
    let (waiting, mut accept) = (p.open(1).unwrap(), idle.accept());
    assert!(poll_once(&mut accept).is_none());
    drop((busy, idle));
    assert!(p.resolve(accept).is_err());
    p.expect_rest(&waiting, &[], Err(io::ErrorKind::ConnectionReset));
    assert_eq!(p.write_failure(&waiting).kind(), io::ErrorKind::ConnectionReset);
}

pub fn a_dropped_accept_loses_no_stream(link: Link) {
    let mut p = link.pair();
    let listener = p.b.bind(1).unwrap();
    let mut given_up = listener.accept();
    assert!(poll_once(&mut given_up).is_none());
    let error = listener.accept().wait_on(&mut p.b, Some(Duration::from_millis(5))).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut);
    let a = p.open(1).unwrap();
    drop((given_up, listener.accept()));
    let b = p.resolve(listener.accept()).unwrap();
    p.carry(&a, &b, SHORT);
}

pub fn an_open_dropped_at_any_stage_leaves_no_live_stream(link: Link) {
    let mut p = link.pair();
    let listener = p.b.bind(1).unwrap();
    for rounds in crate::cancelling::ROUNDS {
        let open = p.a.worker.open_stream(p.a.other, 1);
        (0..rounds).for_each(|_| p.step());
        drop(open);
        assert_eq!(write_some(&p.open(1).unwrap(), b"kept"), 4);
        let mut got = Vec::new();
        while got.is_empty() {
            let stream = p.resolve(listener.accept()).unwrap();
            _ = p.until_some(|_| read_some(&stream, &mut got));
        }
        assert_eq!(got, b"kept");
    }
}

pub fn an_open_fails_with_its_peer(link: Link) {
    let mut p = link.pair();
    let _listener = p.a.bind(1).unwrap();
    let pending = p.b.worker.open_stream(p.b.other, 1);
    p.fail_a();
    assert_eq!(p.resolve(pending).unwrap_err().kind(), ErrorKind::PeerFailed);
    let late = p.b.worker.open_stream(p.b.other, 1);
    assert_eq!(p.resolve(late).unwrap_err().kind(), ErrorKind::PeerFailed);
    let made_up = p.b.open_stream(Peer::from_bits(u64::MAX - 1), 1);
    assert!(p.resolve(made_up).is_err());
}

pub fn an_open_that_meets_a_close_at_any_stage_ends_and_so_does_the_close(link: Link) {
    for (rounds, opener_closes) in (0..5).flat_map(|rounds| [(rounds, true), (rounds, false)]) {
        let mut p = link.pair();
        let listener = p.b.bind(1).unwrap();
        let opens =
            [1, 2].repeat(10).into_iter().map(|port| p.a.worker.open_stream(p.a.other, port));
        let opens: Vec<_> = opens.collect();
        (0..rounds).for_each(|_| p.step());
        let close = if opener_closes { p.a.close_other() } else { p.b.close_other() };
        if opener_closes { p.on_a(close) } else { p.on_b(close) }.result.unwrap();
        let mut streams: Vec<_> = opens.into_iter().flat_map(|open| p.resolve(open)).collect();
        streams.extend(std::iter::from_fn(|| poll_once(&mut listener.accept())?.ok()));
        for stream in streams {
            _ = p.until_some(|_| read_some(&stream, &mut Vec::new()));
            assert_eq!(p.write_failure(&stream).kind(), io::ErrorKind::BrokenPipe);
        }
    }
}

pub fn the_streams_of_an_old_link_do_not_touch_those_of_a_new_one(link: Link) {
    let mut p = link.strangers();
    let old = p.stream();
    let closes = (p.a.close_other(), p.b.close_other());
    p.on_a(closes.0).result.unwrap();
    p.on_b(closes.1).result.unwrap();
    p.a.other = p.a.worker.peer(p.b.address());
    let (a, b) = p.stream();
    assert_ne!(a.peer(), old.0.peer());
    drop(old);
    p.carry(&a, &b, LONG);
    p.carry(&b, &a, SHORT);
}

pub fn an_open_makes_the_link_or_says_that_it_cannot(link: Link) {
    let mut p = link.strangers();
    let (a, b) = p.stream();
    p.carry(&a, &b, LONG);
    let gone = p.contexts[1].worker().unwrap().address().clone();
    p.a.other = p.a.peer(&gone);
    assert_eq!(p.open(1).unwrap_err().kind(), ErrorKind::Unreachable);
}

/// Descriptors, and bytes of shared mappings.
fn holdings() -> (usize, u64) {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let shared = maps.lines().filter_map(|line| {
        let (range, rest) = line.split_once(' ')?;
        let (start, end) = range.split_once('-')?;
        let [start, end] = [start, end].map(|hex| u64::from_str_radix(hex, 16).unwrap());
        rest.starts_with("rw-s").then_some(end - start)
    });
    (std::fs::read_dir("/proc/self/fd").unwrap().count(), shared.sum())
}

pub fn thousands_of_streams_leave_nothing_behind(link: Link) {
    in_a_process_of_its_own(|| {
        let mut p = link.pair();
        let churn = |p: &mut Pair, round: usize| {
            let (a, b) = p.stream();
            p.carry(&a, &b, SHORT);
            drop(if round.is_multiple_of(2) { (a, b) } else { (b, a) });
            let unaccepted = p.b.bind(1).unwrap();
            drop((p.a.worker.open_stream(p.a.other, 1), p.open(1), p.open(2), unaccepted));
        };
        (0..10).for_each(|round| churn(&mut p, round));
        p.settle();
        let before = holdings();
        (0..600).for_each(|round| churn(&mut p, round));
        println!("there were {before:?}, and now are {:?}", holdings());
        p.until(|_| holdings().0 <= before.0 && holdings().1 <= before.1);
    });
}

fn limit_descriptors(most: libc::rlim_t) {
    let limit = libc::rlimit { rlim_cur: most, rlim_max: 256 };
    // SAFETY: the call reads one valid limit.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) }, 0);
}

pub fn a_stream_opens_though_either_end_has_no_descriptor_left(link: Link) {
    in_a_process_of_its_own(|| {
        let mut p = link.pair_with(SMALL_RINGS);
        let listener = p.b.bind(1).unwrap();
        for openers_limit in [0, 256] {
            limit_descriptors(openers_limit);
            let open = p.a.worker.open_stream(p.a.other, 1);
            p.a.step();
            limit_descriptors(0);
            let (a, b) = (p.resolve(open).unwrap(), p.resolve(listener.accept()).unwrap());
            limit_descriptors(256);
            p.carry(&a, &b, 100_001);
            let queued = p.fill(&b, 2 * RING);
            drop(b);
            p.expect_rest(&a, &queued, Ok(()));
        }
    });
}

pub fn an_open_whose_wait_timed_out_goes_on(link: Link) {
    let mut p = link.pair();
    let listener = p.b.bind(1).unwrap();
    let mut open = p.a.worker.open_stream(p.a.other, 1);
    let briefly = Duration::from_millis(2);
    for result in [open.wait_timeout(briefly), open.wait_on(&mut p.a, Some(briefly))] {
        assert_eq!(result.unwrap_err().kind(), ErrorKind::TimedOut);
    }
    let (a, b) = (p.resolve(open).unwrap(), p.resolve(listener.accept()).unwrap());
    p.carry(&a, &b, SHORT);
}
