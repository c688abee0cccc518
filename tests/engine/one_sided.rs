//! Puts, gets, atomics, watches and revocations through handles.

use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use selvedge::*;

use crate::rig::*;

/// Runs the test on an allocated region and a registered one, with threads that sleep when idle.
fn on_each_region(len: usize, test: impl Fn(&Pair, Region)) {
    Pair::on_each_transport_with(SLEEPY, |p| {
        test(&p, p.context.allocate_region(len, Rights::ALL).unwrap());
        test(&p, p.context.register_region(&mut vec![0; len], Rights::ALL).unwrap());
    });
}

#[test]
fn a_handle_has_each_one_sided_call() {
    on_each_region(8 + LONG, |Pair { a, b, to_b, .. }, region| {
        let at = |offset| Access::new(*to_b, region.key(), offset);
        assert_eq!(block_on(a.attach(*to_b, region.key())).result.unwrap().len, 8 + LONG);
        for (round, len) in (1..).zip([SHORT, LONG]) {
            let watch = b.watch(&region, 0, round);
            check(block_on(a.put(at(8).signal(0, 1), pattern(round, len))), round, len);
            block_on(watch).result.unwrap();
            check(block_on(a.get(at(8), vec![0; len])), round, len);
        }
        block_on(a.atomic(at(0), Atomic::add(5_u64))).result.unwrap();
        block_on(a.fence(None)).unwrap();
        let old = block_on(a.fetch(at(0), Atomic::swap(9_u64))).result.unwrap().immediate;
        assert_eq!(old, Some(7));
        block_on(b.revoke(&region)).result.unwrap();
        let denied = block_on(a.put(at(0), vec![1]));
        assert_eq!(denied.result.unwrap_err().kind(), ErrorKind::Denied);
        assert_eq!(denied.buffer.into_vec(), [1]);
        assert_eq!(region.into_vec().unwrap()[..8], 9_u64.to_ne_bytes());
    });
}

#[test]
fn the_dropped_writes_of_many_threads_all_land_by_the_next_flush() {
    const EACH: u64 = 2000;
    on_each_region(16, |Pair { a, to_b, .. }, region| {
        let place = Access::new(*to_b, region.key(), 0);
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for _ in 0..EACH {
                        drop(a.atomic(place, Atomic::add(1_u64)));
                        drop(a.put(place.signal(8, 1), Vec::new()));
                    }
                });
            }
        });
        block_on(a.flush_memory(None)).result.unwrap();
        assert_eq!([0, 8].map(|at| region.atomic_u64(at).unwrap().load(SeqCst)), [4 * EACH; 2]);
    });
}

#[test]
fn a_handle_wakes_its_own_watch() {
    on_each_region(8, |Pair { a, .. }, region| {
        let myself = block_on(a.peer(a.address())).unwrap();
        for round in 1..100 {
            let watch = a.watch(&region, 0, round);
            drop(a.put(Access::new(myself, region.key(), 0).signal(0, 1), Vec::new()));
            block_on(watch).result.unwrap();
        }
    });
}

#[test]
fn a_dropped_watch_lets_go_of_its_region() {
    on_each_region(8, |Pair { b, .. }, region| {
        let watch = b.watch(&region, 0, 1);
        block_on(b.revoke(&region)).result.unwrap();
        let mut region = Some(region.into_vec().unwrap_err());
        drop(watch);
        eventually(|| {
            region = region.take().unwrap().into_vec().err();
            region.is_none()
        });
    });
}

#[test]
fn stopping_an_engine_ends_its_watches_and_frees_its_regions() {
    Pair::on_each_transport(|Pair { engine, context, a, b, to_b }| {
        let region = context.allocate_region(8, Rights::ALL).unwrap();
        block_on(a.attach(to_b, region.key())).result.unwrap();
        let watch = b.watch(&region, 0, 1);
        drop(engine);
        assert!(block_on(watch).result.is_err());
        let mut worker = context.worker().unwrap();
        let revoke = worker.revoke(&region, 0);
        assert!(worker.next_completion().is_some_and(|done| done.request == revoke));
        assert_eq!(region.into_vec().unwrap(), [0; 8]);
    });
}

#[test]
fn a_watch_that_has_timed_out_reads_its_word_no_more() {
    const LEN: usize = 4096;
    let context = context_with("shm", SLEEPY);
    let mut worker = context.worker().unwrap();
    let page = context.allocate_region(LEN, Rights::READ).unwrap();
    let start = std::ptr::NonNull::new(page.as_ptr()).unwrap();
    // SAFETY: the page can be read until the region has gone and its watch has ended.
    let region = unsafe { context.register_region_raw(start, LEN, Rights::READ) }.unwrap();
    let watch = worker.watch(&region, 0, 1, 0);
    drop(region);
    worker.set_deadline(watch, std::time::Instant::now());
    // Arming looks at the deadlines after it has looked at the watches.
    eventually(|| !worker.arm() && worker.next_completion().is_some());
    // SAFETY: nothing refers to the page.
    assert_eq!(unsafe { libc::mprotect(page.as_ptr().cast(), LEN, libc::PROT_NONE) }, 0);
    worker.progress();
    assert!(worker.next_completion().is_none());
}

/// Each thread counts in its own word and reads the other's. Of any two rounds, one came first.
#[test]
fn no_get_passes_a_fenced_put() {
    const ROUNDS: u64 = 200_000;
    let context = context_with("shm", SLEEPY);
    let region = context.allocate_region(4096, Rights::ALL).unwrap();
    let both_ready = std::sync::Barrier::new(2);
    let count = |own, others| {
        let mut worker = context.worker().unwrap();
        let myself = worker.peer(&worker.address().clone());
        let at = |offset| Access::new(myself, region.key(), offset);
        worker.get_blocking(at(own), &mut []).unwrap();
        both_ready.wait();
        let round = |round: u64| {
            let mut seen = [0; 8];
            worker.put_blocking(at(own), &round.to_ne_bytes()).unwrap();
            worker.fence(Some(myself));
            worker.get_blocking(at(others), &mut seen).unwrap();
            u64::from_ne_bytes(seen)
        };
        (1..=ROUNDS).map(round).collect::<Vec<_>>()
    };
    let (ours, theirs) = std::thread::scope(|scope| {
        let other = scope.spawn(|| count(0, 128));
        (count(128, 0), other.join().unwrap())
    });
    for (round, seen) in (1..).zip(ours) {
        let first_unseen = theirs.get(seen as usize);
        assert!(first_unseen.is_none_or(|&their_view| their_view >= round), "in round {round}");
    }
}

#[test]
fn a_handle_moves_lists_of_registered_memory_and_shuts_out_one_peer() {
    on_each_region(64, |Pair { a, b, to_b, context, .. }, region| {
        let to_a = &block_on(b.peer(a.address())).unwrap();
        let place = Access::new(*to_b, region.key(), 8);
        let pieces =
            vec![Piece { local: 0, remote: 20, len: 2 }, Piece { local: 2, remote: 0, len: 1 }];
        let mut pool = context.register(b"abc...".to_vec()).unwrap();
        let room = pool.split_off(3);
        let list = AccessList::from(pieces.clone()).then_send(Envelope::new(*to_b, 4), vec![7]);
        block_on(a.put_list(place, pool, list)).result.unwrap();
        assert_eq!(block_on(b.receive(Selector::tag(4), vec![0])).buffer.into_vec(), [7]);
        assert_eq!(block_on(a.get_list(place, room, pieces)).buffer.into_vec(), b"abc");
        block_on(b.revoke_peer(&region, *to_a)).result.unwrap();
        let get = || block_on(a.get(place, vec![0]));
        assert_eq!(get().result.unwrap_err().kind(), ErrorKind::Denied);
        block_on(b.readmit(&region, *to_a)).unwrap();
        assert_eq!(get().buffer.into_vec(), b"c");
    });
}

#[test]
fn a_dropped_get_is_cancelled_and_its_raw_memory_is_told_that_it_is_free() {
    Pair::on_each_transport_with(SLEEPY, |Pair { a, context, .. }| {
        // Nothing drives the target, so only a cancellation could end the get.
        let target = context.worker().unwrap();
        let peer = block_on(a.peer(target.address())).unwrap();
        let (mut room, (guard, is_free)) = ([0_u8; 8], std::sync::mpsc::channel::<()>());
        // SAFETY: `room` is left alone until the guard has been dropped.
        let raw = unsafe {
            Buffer::from_raw_with_guard(std::ptr::NonNull::from(&mut room).cast(), 8, guard)
        };
        drop(a.get(Access::new(peer, RemoteKey::from_bits(1), 0), raw));
        let ended = is_free.recv_timeout(std::time::Duration::from_secs(5));
        assert_eq!(ended, Err(std::sync::mpsc::RecvTimeoutError::Disconnected));
    });
}

#[test]
fn a_symmetric_allocation_gives_its_part_or_an_error_even_from_a_stopped_engine() {
    let Pair { engine, a, b, to_b, .. } = Pair::new("shm");
    let addresses = vec![a.address().clone(), b.address().clone()];
    let team =
        |rank, it: &Handle| it.team(&Job::new(rank, addresses.clone()).unwrap()).wait().unwrap();
    let (of_a, of_b) = (team(0, &a), team(1, &b));
    let started =
        [a.allocate_symmetric(&of_a, 8, Rights::ALL), b.allocate_symmetric(&of_b, 8, Rights::ALL)];
    let [near, far] = started.map(|(part, all)| block_on(all).result.and(block_on(part)).unwrap());
    let word = Access::new(to_b, near.key(1).unwrap(), 0);
    block_on(a.fetch(word, Atomic::add(5_u64))).result.unwrap();
    assert_eq!(far.region().atomic_u64(0).unwrap().load(std::sync::atomic::Ordering::Acquire), 5);

    drop(engine);
    let (part, all) = a.allocate_symmetric(&of_a, 8, Rights::ALL);
    assert!(block_on(part).is_err());
    assert_eq!(block_on(all).result.unwrap_err().kind(), ErrorKind::Closed);
}
