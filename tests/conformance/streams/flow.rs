//! Streams carry any amount, queue a bounded amount, and do not hold each other up.

use super::*;

pub fn a_stream_carries_many_times_its_buffer_each_way(link: Link) {
    let mut p = link.pair();
    let (a, b) = p.stream();
    for len in [1, SHORT, 70_001, 3 * LONG] {
        p.carry(&a, &b, len);
        p.carry(&b, &a, len);
    }
}

pub fn the_largest_buffer_takes_a_long_write_at_once(link: Link) {
    let mut p = link.pair_with(&[("stream_buffer", "1GiB")]);
    let (a, b) = p.stream();
    let sent = pattern(1, 3 * LONG);
    assert_eq!(write_some(&a, &sent), sent.len());
    drop(a);
    p.expect_rest(&b, &sent, Ok(()));
}

pub fn a_stream_that_nobody_reads_queues_a_bounded_amount(link: Link) {
    for (setting, size) in [("4KiB", RING), ("256KiB", 256 << 10)] {
        let mut p = link.pair_with(&[("stream_buffer", setting)]);
        let (a, b) = p.stream();
        for (from, to) in [(&a, &b), (&b, &a)] {
            let queued = p.fill(from, 2 * size);
            assert!(queued.len() >= size, "only {} bytes were taken", queued.len());
            from.shutdown(Shutdown::Write).unwrap();
            p.expect_rest(to, &queued, Ok(()));
        }
    }
}

pub fn a_stalled_reader_holds_up_neither_other_streams_nor_messages(link: Link) {
    const EACH: usize = 100_003;
    let mut p = link.pair_with(&[("stream_buffer", "64KiB"), ("memory_budget", "0")]);
    let (stalled, unread) = p.stream();
    let queued = p.fill(&stalled, 128 << 10);
    let lane = |seed| (p.stream(), pattern(seed, EACH), 0, Vec::new());
    let mut lanes: Vec<_> = (0..20).map(lane).collect();
    let (long, short) = (p.b.get(1, LONG), p.b.get(2, SHORT));
    p.a.put(1, pattern(1, LONG));
    p.try_send(p.a.to(2), &pattern(2, SHORT));
    p.until(|_| {
        for ((from, to), sent, count, got) in &mut lanes {
            *count += write_some(from, &sent[*count..]);
            assert_eq!(read_some(to, got), None);
        }
        lanes.iter().all(|(.., got)| got.len() >= EACH)
    });
    assert!(lanes.iter().all(|(_, sent, _, got)| sent == got));
    check(p.on_b(long), 1, LONG);
    check(p.on_b(short), 2, SHORT);
    p.carry(&unread, &stalled, EACH);
    drop(stalled);
    p.expect_rest(&unread, &queued, Ok(()));
}

pub fn a_stream_that_never_pauses_starves_no_other(link: Link) {
    let mut p = link.pair();
    let ((hog, drain), (a, b)) = (p.stream(), p.stream());
    let (plenty, mut room) = (vec![0; 1 << 20], vec![0; 1 << 20]);
    let receive = p.b.get(1, LONG);
    write_some(&hog, &plenty);
    p.a.put(1, pattern(1, LONG));
    assert_eq!(write_some(&a, b"hello"), 5);
    p.until(|p| {
        write_some(&hog, &plenty);
        unless_blocked((&drain).read(&mut room)).transpose().unwrap();
        p.b.has_ended(receive) && b.available() == 5
    });
}

pub fn streams_flow_while_unwanted_messages_have_spent_the_budget(link: Link) {
    let mut p = link.pair_with(&[("memory_budget", "0")]);
    (0..200).for_each(|tag| _ = p.a.put(tag, pattern(tag, 1000)));
    let (a, b) = p.stream();
    p.carry(&a, &b, LONG);
    (0..200).for_each(|tag| _ = check(p.take(Selector::any()), tag, 1000));
}

pub fn what_was_flushed_needs_no_further_progress_from_its_writer(link: Link) {
    let mut p = link.pair();
    let (a, b) = p.stream();
    assert_eq!(write_some(&a, &pattern(1, 3000)), 3000);
    p.until_some(|_| unless_blocked((&a).flush())).unwrap();
    spin_until(|| {
        p.b.step();
        b.available() == 3000
    });
}

pub fn a_worker_streams_to_itself(link: Link) {
    let mut p = link.pair_with(SMALL_RINGS);
    p.a.other = p.a.worker.peer(&p.a.address().clone());
    assert_eq!(p.open(9).unwrap_err().kind(), ErrorKind::Unreachable);
    let listener = p.a.bind(9).unwrap();
    let (near, far) = (p.open(9).unwrap(), p.resolve(listener.accept()).unwrap());
    assert_eq!([near.peer(), far.peer()], [p.a.other; 2]);
    p.carry(&near, &far, 100_001);
    p.carry(&far, &near, 100_001);
    assert_eq!(write_some(&near, b"last"), 4);
    drop(near);
    p.expect_rest(&far, b"last", Ok(()));
    assert_eq!(p.write_failure(&far).kind(), io::ErrorKind::BrokenPipe);
}
