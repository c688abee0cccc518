//! Every length arrives intact, by every form of call.

use selvedge::*;

use crate::rig::*;

/// Every short length, and those around each power of two and the link's own switch.
pub fn lengths(eager_max: usize, most: usize) -> Vec<usize> {
    let edges = (7..23).map(|bits| 1 << bits).chain([eager_max]);
    let around = edges.flat_map(|edge| [edge - 32, edge - 1, edge, edge + 1]);
    (0..=130).chain(around).filter(|&len| len <= most).collect()
}

pub fn every_length_reaches_a_receive_that_waits(link: Link) {
    let mut p = link.pair();
    for len in lengths(p.eager_max(), usize::MAX).into_iter().chain([(40 << 20) + 3]) {
        let receive = p.b.get(1, len + 5);
        let send = p.a.put(1, pattern(len as u64, len));
        check(p.on_b(receive), len as u64, len);
        check(p.on_a(send), len as u64, len);
    }
}

pub fn every_length_waits_for_a_late_receive(link: Link) {
    let mut p = link.pair();
    for len in lengths(p.eager_max(), 2 << 20) {
        let send = p.a.put(1, pattern(len as u64, len));
        p.until(|p| p.b.probe(Selector::tag(1)).unwrap().is_some());
        let receive = p.b.get(1, len);
        check(p.on_b(receive), len as u64, len);
        p.on_a(send).result.unwrap();
    }
}

pub fn every_length_is_received_without_knowing_it(link: Link) {
    let mut p = link.pair();
    for len in lengths(p.eager_max(), 2 << 20) {
        p.a.put(1, pattern(len as u64, len));
        check(p.take(Selector::any()), len as u64, len);
    }
}

pub fn every_length_crosses_both_ways_at_once(link: Link) {
    let mut p = link.pair();
    let lengths = lengths(p.eager_max(), 2 << 20);
    let mut receives = Vec::new();
    for &len in &lengths {
        p.a.put(1, pattern(1, len));
        p.b.put(1, pattern(2, len));
        receives.push((p.a.get(1, len), p.b.get(1, len), len));
    }
    for (on_a, on_b, len) in receives {
        check(p.on_a(on_a), 2, len);
        check(p.on_b(on_b), 1, len);
    }
}

pub fn the_eager_limit_can_be_set_to_either_extreme(link: Link) {
    for most in ["0", "16MiB"] {
        let mut p = link.pair_with(&[("eager_max", most)]);
        let edge = p.eager_max();
        // Credit has to grow before the longest messages go eagerly.
        for len in [0, 1, edge.saturating_sub(1), edge, edge + 1].repeat(6) {
            p.a.put(1, pattern(3, len));
            check(p.take(Selector::any()), 3, len);
        }
    }
}

pub fn a_try_send_takes_every_length_up_to_its_limit(link: Link) {
    let mut p = link.pair();
    for len in lengths(p.eager_max(), MAX_TRY_SEND) {
        let envelope = if len % 2 == 0 { p.a.to(1) } else { p.a.to(1).more() };
        p.try_send(envelope, &pattern(len as u64, len));
        check(p.take(Selector::tag(1)), len as u64, len);
    }
    let to = p.a.to(1);
    for (envelope, len) in [(to, MAX_TRY_SEND + 1), (to.synchronous(), 1)] {
        let error = p.a.try_send(envelope, &vec![0; len]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
    }
}

pub fn a_try_send_needs_no_further_progress_from_its_sender(link: Link) {
    let mut p = link.pair();
    p.try_send(p.a.to(1), &pattern(1, SHORT));
    let receive = p.b.get(1, SHORT);
    check(p.b.finish(receive), 1, SHORT);

    // On TCP the kernel gathers a run of them.
    for tag in 0..20 {
        p.try_send(p.a.to(tag), &pattern(tag, 8));
    }
    for tag in 0..20 {
        let receive = p.b.get(tag, 8);
        check(p.b.finish(receive), tag, 8);
    }
}

pub fn blocking_calls_echo_every_length(link: Link) {
    let p = link.pair();
    let lengths = lengths(p.eager_max(), 2 << 20);
    let Pair { mut a, mut b, .. } = p;
    let count = lengths.len();
    let echo = std::thread::spawn(move || {
        let mut room = vec![0; 2 << 20];
        for _ in 0..count {
            let len = b.receive_blocking(Selector::any().deadline(far()), &mut room).unwrap().len;
            b.worker.send_blocking(b.to(2).deadline(far()), &room[..len]).unwrap();
        }
        b
    });
    for len in lengths {
        let (bytes, mut room) = (pattern(len as u64, len), vec![0xEE; len + 1]);
        a.worker.send_blocking(a.to(1).deadline(far()), &bytes).unwrap();
        let status = a.receive_blocking(Selector::tag(2).deadline(far()), &mut room).unwrap();
        assert!(status.len == len && room[..len] == bytes && room[len] == 0xEE, "{len}");
    }
    echo.join().unwrap();
}

pub fn truncation_keeps_the_front_and_reports_the_true_length(link: Link) {
    let mut p = link.pair();
    let cases =
        [(SHORT, 0), (SHORT, 7), (SHORT, SHORT - 1), (LONG, 0), (LONG, 7), (LONG, LONG - 1)];
    for ((len, room), late) in cases.into_iter().flat_map(|case| [(case, false), (case, true)]) {
        let send = p.a.worker.send(p.a.to(1).immediate(9), pattern(1, len), 0);
        if late {
            p.settle();
        }
        let mut memory = vec![0xEE; room + 64];
        // SAFETY: the memory outlives the buffer, and is not looked at before the completion.
        let buffer =
            unsafe { Buffer::from_raw(std::ptr::NonNull::new(memory.as_mut_ptr()).unwrap(), room) };
        let receive = p.b.receive(Selector::tag(1), buffer, 0);
        let Completion { result, buffer, .. } = p.on_b(receive);
        assert_eq!(buffer.len(), room);
        drop(buffer);
        let error = result.unwrap_err();
        assert_eq!((error.kind(), error.outcome()), (ErrorKind::Truncated, Outcome::Done));
        let status = error.status().unwrap();
        assert_eq!((status.len, status.immediate, status.peer), (len, Some(9), p.b.other));
        assert!(memory[..room] == pattern(1, room) && memory[room..] == [0xEE; 64]);
        p.on_a(send).result.unwrap();
        assert_eq!(p.b.probe(Selector::any()).unwrap(), None);
    }
}

pub fn a_worker_sends_every_length_to_itself(link: Link) {
    let mut end = link.lone_end(&[]);
    let myself = end.other;
    for len in lengths(1024, 2 << 20) {
        let (send, receive) = (end.put(1, pattern(4, len)), end.get(1, len));
        assert_eq!(check(end.finish(receive), 4, len).peer, myself);
        end.finish(send).result.unwrap();
    }
    assert_eq!(end.path(myself).unwrap().transport, Transport::Local);
    for start in [End::flush_other, End::close_other] {
        let request = start(&mut end);
        end.finish(request).result.unwrap();
    }
}
