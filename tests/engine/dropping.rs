//! Operations that are dropped or forgotten, at any moment.

use std::thread;
use std::time::{Duration, Instant};

use selvedge::*;

use crate::rig::*;

#[test]
fn a_receive_dropped_before_or_after_it_matched_loses_nothing() {
    Pair::on_each_transport(|p| {
        for len in [0, SHORT, LONG] {
            drop(p.b.receive(Selector::tag(1), Vec::with_capacity(LONG)));
            // Answered only after the drop has taken effect.
            block_on(p.b.probe(Selector::any())).unwrap();
            let first = p.b.receive(Selector::tag(1), Vec::with_capacity(LONG));
            let second = p.b.receive_vec(Selector::any());
            drop((p.put(1, len), p.put(2, len), p.put(3, SHORT)));
            until_done(&first);
            until_done(&second);
            drop((second, first));
            [(1, len), (2, len), (3, SHORT)].into_iter().for_each(|(b, len)| p.expect(b, len));
            assert_eq!(block_on(p.b.probe(Selector::any())).unwrap(), None);
        }
    });
}

#[test]
fn receives_dropped_at_any_moment_keep_the_order() {
    Pair::on_each_transport(|p| {
        let length = |byte: u8| if byte.is_multiple_of(3) { LONG } else { SHORT };
        for byte in 0..90 {
            drop((p.put(byte, length(byte)), p.put(!byte, SHORT)));
            for turns in [u32::from(byte) % 7, u32::from(byte)] {
                let receive = p.b.receive(Selector::tag(1), Vec::with_capacity(LONG));
                (0..turns).for_each(|_| thread::yield_now());
                drop(receive);
            }
            p.expect(byte, length(byte));
            p.expect(!byte, SHORT);
        }
    });
}

#[test]
fn a_dropped_receive_that_truncated_still_tells_the_true_length() {
    let p = Pair::new("shm");
    drop(p.put(1, SHORT));
    let receive = p.b.receive(Selector::tag(1), Vec::with_capacity(8));
    until_done(&receive);
    drop(receive);
    let done = block_on(p.b.receive_vec(Selector::tag(1)));
    let error = done.result.unwrap_err();
    assert_eq!((error.kind(), error.status().unwrap().len), (ErrorKind::Truncated, SHORT));
    assert_eq!(done.buffer.into_vec(), [1; 8]);
}

#[test]
fn a_dropped_claim_leaves_its_message_in_place() {
    let p = Pair::new("shm");
    for len in [SHORT, LONG] {
        drop((p.put(1, len), p.put(2, len)));
        p.settle();
        drop(p.b.claim(Selector::tag(1)));
        let claim = p.b.claim(Selector::tag(1));
        until_done(&claim);
        drop(claim);
        p.expect(1, len);
        p.expect(2, len);
    }
}

#[test]
fn a_receive_of_a_claim_that_is_dropped_at_any_moment_frees_the_message() {
    Pair::on_each_transport(|p| {
        for (len, waits) in [(SHORT, false), (SHORT, true), (LONG, false), (LONG, true)] {
            drop((p.put(1, len), p.put(2, SHORT)));
            p.settle();
            let claim = block_on(p.b.claim(Selector::tag(1))).unwrap().unwrap();
            let receive = p.b.receive_vec(Selector::claimed(claim));
            if waits {
                until_done(&receive);
            }
            drop(receive);
            p.expect(1, len);
            p.expect(2, SHORT);
        }
    });
}

#[test]
fn a_receive_of_a_claim_that_is_dropped_while_the_sender_writes_keeps_the_order() {
    const HUGE: usize = 8 << 20;
    let p = Pair::new("shm");
    for pause in (0..40).map(|step| Duration::from_micros(25 * step)) {
        drop((p.put(1, HUGE), p.put(2, SHORT)));
        p.settle();
        let claim = block_on(p.b.claim(Selector::tag(1))).unwrap().unwrap();
        let receive = p.b.receive_vec(Selector::claimed(claim));
        thread::sleep(pause);
        drop(receive);
        p.expect(1, HUGE);
        p.expect(2, SHORT);
    }
}

#[test]
fn a_dropped_receive_of_a_claim_leaves_another_threads_claim_alone() {
    let p = Pair::new("shm");
    let claim = || p.b.claim(Selector::tag(1));
    for _ in 0..1000 {
        drop(p.put(1, SHORT));
        p.settle();
        let receive = p.b.receive_vec(Selector::claimed(block_on(claim()).unwrap().unwrap()));
        until_done(&receive);
        let rival = thread::scope(|scope| {
            scope.spawn(|| drop(receive));
            let give_up = Instant::now() + PATIENCE;
            std::iter::repeat_with(claim)
                .take_while(|_| Instant::now() < give_up)
                .find_map(|claim| block_on(claim).unwrap())
                .expect("the message never came back")
        });
        assert_eq!(block_on(p.b.probe(Selector::tag(1))).unwrap(), None);
        block_on(p.b.receive_vec(Selector::claimed(rival))).result.unwrap();
    }
}

#[test]
fn forgotten_operations_run_to_their_end() {
    let p = Pair::new("shm");
    std::mem::forget(p.b.receive(Selector::tag(1), Vec::with_capacity(LONG)));
    std::mem::forget(p.put(1, LONG));
    std::mem::forget(p.put(2, LONG));
    p.expect(2, LONG);
    block_on(p.a.flush(p.to_b)).result.unwrap();
}

#[test]
fn events_come_in_order_even_if_their_waiters_are_dropped() {
    Pair::on_each_transport(|p| {
        block_on(p.a.close(p.to_b)).result.unwrap();
        for reversed in [true, false] {
            let mut waiters = [p.a.next_event(), p.a.next_event()];
            waiters.iter().for_each(until_done);
            if reversed {
                waiters.reverse();
            }
        }
        until_done(&p.a.next_event());
        drop(p.a.next_event());
        let events = [(); 2].map(|()| block_on(p.a.next_event()).unwrap());
        let ok = matches!(events, [Event::Arrived { peer: x, .. }, Event::Closed { peer: y, .. }] if [x, y] == [p.to_b; 2]);
        assert!(ok, "{events:?}");
    });
}
