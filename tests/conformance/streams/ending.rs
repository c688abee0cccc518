//! Half-close, dropping, closing the link, and a peer that fails.

use std::io::ErrorKind::{BrokenPipe, ConnectionReset};

use super::*;

pub fn a_half_closed_stream_still_carries_the_other_way(link: Link) {
    let mut p = link.pair_with(SMALL_RINGS);
    for opener_first in [true, false] {
        let (a, b) = p.stream();
        let (mut first, second) = if opener_first { (&a, &b) } else { (&b, &a) };
        let queued = p.fill(first, 2 * RING);
        (0..2).for_each(|_| first.shutdown(Shutdown::Write).unwrap());
        assert_eq!(first.write(b"x").unwrap_err().kind(), BrokenPipe);
        p.carry(second, first, 5 * RING);
        p.expect_rest(second, &queued, Ok(()));
        p.expect_rest(second, &[], Ok(()));
        p.carry(second, first, 5 * RING);
        second.shutdown(Shutdown::Write).unwrap();
        p.expect_rest(first, &[], Ok(()));
    }
}

pub fn shutting_the_reading_half_fails_the_peers_writes_alone(link: Link) {
    let mut p = link.pair_with(SMALL_RINGS);
    for is_full in [false, true] {
        let (a, b) = p.stream();
        if is_full {
            p.fill(&a, 2 * RING);
        }
        b.shutdown(Shutdown::Read).unwrap();
        assert!(read_some(&b, &mut Vec::new()).is_some(), "a read would wait for good");
        assert_eq!(p.write_failure(&a).kind(), BrokenPipe);
        // Bytes that nobody will read cannot hold up a flush.
        _ = p.until_some(|_| unless_blocked((&a).flush()));
        p.carry(&b, &a, 5 * RING);
    }
}

pub fn the_last_clone_to_be_dropped_ends_a_stream_after_its_queued_bytes(link: Link) {
    let mut p = link.pair_with(SMALL_RINGS);
    let (a, b) = p.stream();
    let clone = a.clone();
    drop(a);
    p.carry(&b, &clone, 3 * RING);
    // Unread bytes at the dropped end must not reset what it has written.
    p.fill(&b, 2 * RING);
    let queued = p.fill(&clone, 2 * RING);
    drop(clone);
    assert_eq!(p.write_failure(&b).kind(), BrokenPipe);
    p.expect_rest(&b, &queued, Ok(()));
}

pub fn a_close_delivers_queued_bytes_and_ends_the_streams(link: Link) {
    let mut p = link.pair();
    let ((a, b), (idle_a, idle_b)) = (p.stream(), p.stream());
    let sent = pattern(1, 500_001);
    assert_eq!(write_some(&a, &sent), sent.len());
    let close = p.a.close_other();
    p.on_a(close).result.unwrap();
    p.expect_rest(&b, &sent, Ok(()));
    p.expect_rest(&idle_b, &[], Ok(()));
    for stream in [&a, &idle_a, &idle_b] {
        assert!(read_some(stream, &mut Vec::new()).is_some(), "a read would wait for good");
        assert_eq!(p.write_failure(stream).kind(), BrokenPipe);
    }
    assert_eq!(p.open(1).unwrap_err().kind(), ErrorKind::Closed);
}

pub fn a_close_delivers_to_a_reader_that_is_behind(link: Link) {
    let mut p = link.pair_with(SMALL_RINGS);
    let (a, b) = p.stream();
    let queued = p.fill(&a, 2 * RING);
    let close = p.a.close_other();
    (0..100).for_each(|_| p.step());
    p.expect_rest(&b, &queued, Ok(()));
    p.on_a(close).result.unwrap();
}

pub fn crossed_closes_with_full_buffers_both_end(link: Link) {
    let mut p = link.pair_with(SMALL_RINGS);
    let (a, b) = p.stream();
    let (from_a, from_b) = (p.fill(&a, 2 * RING), p.fill(&b, 2 * RING));
    let closes = (p.a.close_other(), p.b.close_other());
    p.on_a(closes.0).result.unwrap();
    p.on_b(closes.1).result.unwrap();
    for (stream, sent) in [(a, from_b), (b, from_a)] {
        let mut got = Vec::new();
        let end = p.until_some(|_| read_some(&stream, &mut got));
        assert!(sent.starts_with(&got) && got.len() >= RING);
        assert!(end.is_err() || got == sent, "lost bytes passed for a clean end");
    }
}

pub fn dropping_a_worker_delivers_queued_bytes(link: Link) {
    for stream_goes_first in [true, false] {
        let mut p = link.pair_with(&[("linger", "60s"), ("stream_buffer", "64KiB")]);
        let (from, to) = p.stream();
        let mut queued = p.fill(&from, 128 << 10);
        let survivor = (!stream_goes_first).then_some(from);
        let Pair { a, mut b, .. } = p;
        let dropper = std::thread::spawn(move || drop(a));
        let mut got = Vec::new();
        spin_until(|| {
            b.step();
            read_some(&to, &mut got).map(Result::unwrap).is_some() && dropper.is_finished()
        });
        assert!(got == queued, "{} of {} bytes came", got.len(), queued.len());
        if let Some(mut stream) = survivor {
            assert!(read_some(&stream, &mut queued).is_some());
            assert!(unless_blocked(stream.write(b"x")).unwrap().is_err());
        }
    }
}

pub fn what_outlives_its_worker_fails_and_never_waits(link: Link) {
    let mut p = link.pair();
    let (a, mut b) = p.stream();
    assert_eq!(write_some(&a, b"early"), 5);
    p.until(|_| b.available() == 5);
    let listener = p.b.bind(1).unwrap();
    let pending = [listener.accept(), p.b.worker.open_stream(p.b.other, 1)];
    drop(p.b);
    for mut new in pending.into_iter().chain([listener.accept()]) {
        assert!(poll_once(&mut new).unwrap().is_err());
    }
    let mut got = Vec::new();
    assert!(read_some(&b, &mut got).is_some());
    assert_eq!(got, b"early");
    assert!(unless_blocked(b.write(b"x")).unwrap().is_err());
    assert!(unless_blocked(b.flush()).is_some());
}

pub fn a_failed_peer_ends_its_streams_after_the_bytes_that_had_arrived(link: Link) {
    let mut p = link.pair();
    let ((a, b), (finished_a, finished_b)) = (p.stream(), p.stream());
    let sent = pattern(1, 5000);
    assert_eq!([&a, &finished_a].map(|stream| write_some(stream, &sent)), [5000; 2]);
    finished_a.shutdown(Shutdown::Write).unwrap();
    p.expect_rest(&finished_b, &sent, Ok(()));
    p.until(|_| b.available() == 5000);
    p.fail_a();
    p.until(|p| p.b.has_seen_a_failure());
    // The close that `a` began needs no link to end a ring that both map.
    let is_mapped = link.transport() == Transport::Shm;
    p.expect_rest(&b, &sent, if is_mapped { Ok(()) } else { Err(ConnectionReset) });
    p.expect_rest(&finished_b, &[], Ok(()));
    let error = p.write_failure(&b);
    let cause = error.get_ref().unwrap().downcast_ref::<Error>().unwrap();
    assert_eq!((cause.kind(), cause.peer()), (ErrorKind::PeerFailed, Some(p.b.other)));
}

pub fn a_reader_that_was_busy_gets_what_a_worker_flushed_before_it_went(link: Link) {
    let mut p = link.pair_with(SMALL_RINGS);
    let (from, to) = p.stream();
    let Pair { mut a, mut b, .. } = p;
    let sent = pattern(1, RING);
    assert_eq!(write_some(&from, &sent), RING);
    from.set_nonblocking(false);
    from.driven_by(&mut a).flush().unwrap();
    drop(a);
    let mut got = Vec::new();
    spin_until(|| {
        b.step();
        read_some(&to, &mut got).is_some()
    });
    assert!(got == sent, "{} bytes came", got.len());
}

pub fn an_abort_resets_one_stream_and_spares_the_link(link: Link) {
    let mut p = link.pair_with(SMALL_RINGS);
    let (a, b) = p.stream();
    assert_eq!(write_some(&a, b"early"), 5);
    p.until(|_| b.available() == 5);
    a.abort().unwrap();
    assert_eq!(read_some(&a, &mut Vec::new()), Some(Err(BrokenPipe)));
    assert_eq!(p.write_failure(&a).kind(), BrokenPipe);
    drop(a);
    p.expect_rest(&b, b"early", Err(ConnectionReset));
    let error = p.write_failure(&b);
    let cause = error.get_ref().unwrap().downcast_ref::<Error>().unwrap();
    assert_eq!((error.kind(), cause.kind()), (ConnectionReset, ErrorKind::Reset));
    let (a, b) = p.stream();
    p.carry(&a, &b, SHORT);
}

pub fn an_abort_waits_for_no_reader_and_lost_bytes_are_no_clean_end(link: Link) {
    for was_shut in [false, true] {
        let mut p = link.pair_with(SMALL_RINGS);
        let (a, b) = p.stream();
        let queued = p.fill(&a, 2 * RING);
        if was_shut {
            a.shutdown(Shutdown::Write).unwrap();
        }
        a.abort().unwrap();
        let close = p.a.close_other();
        p.on_a(close).result.unwrap();
        let is_whole = was_shut && queued.len() == RING;
        p.expect_rest(&b, &queued[..RING], if is_whole { Ok(()) } else { Err(ConnectionReset) });
    }
}

pub fn a_close_resets_streams_that_were_being_written_or_not_yet_accepted(link: Link) {
    let mut p = link.pair_with(SMALL_RINGS);
    let (a, b) = p.stream();
    let listener = p.b.bind(1).unwrap();
    let unaccepted = p.open(listener.port()).unwrap();
    let sent = pattern(1, 3 * RING);
    assert_eq!(write_some(&b, &sent), RING);
    p.b.close_other();
    p.expect_rest(&a, &sent[..RING], Err(ConnectionReset));
    p.expect_rest(&unaccepted, &[], Err(ConnectionReset));
}

pub fn a_writer_that_gives_up_on_an_ended_link_leaves_no_clean_end(link: Link) {
    for is_failure in [false, true] {
        let mut p = link.pair();
        let (a, b) = p.stream();
        if is_failure {
            p.fail_a();
        } else {
            p.a.close_other();
        }
        p.write_failure(&b);
        drop(b);
        (0..100).for_each(|_| p.step());
        assert!(p.until_some(|_| read_some(&a, &mut Vec::new())).is_err());
    }
}
