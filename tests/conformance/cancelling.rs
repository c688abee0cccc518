//! Cancellation and deadlines, at each stage of an operation.

use std::time::Instant;

use selvedge::Outcome::NotDone;
use selvedge::*;

use crate::rig::*;

type Stop = fn(&mut Worker, Request);

pub const STOPS: [(Stop, ErrorKind); 2] = [
    (Worker::cancel, ErrorKind::Cancelled),
    (|worker, request| worker.set_deadline(request, soon()), ErrorKind::TimedOut),
];

/// Stages of a transfer, as rounds of progress before it is interrupted.
pub const ROUNDS: [usize; 9] = [0, 1, 2, 3, 4, 6, 10, 30, 100];

pub fn a_stopped_receive_returns_its_buffer_and_takes_nothing(link: Link) {
    let mut p = link.pair();
    for (stop, kind) in STOPS {
        let receive = p.b.get(1, 777);
        stop(&mut p.b, receive);
        let done = p.b.finish(receive);
        let error = done.result.unwrap_err();
        assert_eq!((error.kind(), error.outcome()), (kind, NotDone));
        assert_eq!(done.buffer.into_vec().capacity(), 777);
        p.a.put(1, pattern(1, SHORT));
        check(p.take(Selector::tag(1)), 1, SHORT);
    }
}

pub fn only_a_receive_without_a_message_is_cancelled_as_unmatched(link: Link) {
    let mut p = link.pair();
    let receive = p.b.get(1, LONG);
    assert!(p.b.cancel_unmatched(receive) && !p.b.cancel_unmatched(receive));
    assert_eq!(failure(p.b.finish(receive)), (ErrorKind::Cancelled, NotDone));

    let send = p.a.put(1, pattern(1, LONG));
    p.settle();
    let receive = p.b.get(1, LONG);
    assert!(!p.a.cancel_unmatched(send) && !p.b.cancel_unmatched(receive));
    check(p.on_b(receive), 1, LONG);
}

pub fn a_stopped_send_that_was_not_matched_is_withdrawn(link: Link) {
    let mut p = link.pair();
    for (stop, kind) in STOPS {
        for len in [SHORT, LONG] {
            let send = p.a.worker.send(p.a.to(1).synchronous(), pattern(1, len), 0);
            p.settle();
            stop(&mut p.a, send);
            // The receiver is not driven meanwhile, since its progress must not be needed.
            assert_eq!(failure(p.a.finish(send)), (kind, NotDone));
            p.a.put(1, pattern(2, SHORT));
            check(p.take(Selector::tag(1)), 2, SHORT);
        }
    }
}

pub fn a_claim_whose_send_was_cancelled_is_withdrawn(link: Link) {
    let mut p = link.pair();
    let send = p.a.put(1, pattern(1, LONG));
    p.settle();
    let claim = p.b.claim(Selector::any()).unwrap().unwrap();
    p.a.cancel(send);
    assert_eq!(failure(p.take(Selector::claimed(claim))), (ErrorKind::Withdrawn, NotDone));
}

pub fn cancelling_what_has_ended_changes_nothing(link: Link) {
    let mut p = link.pair();
    let old = p.b.get(1, SHORT);
    p.a.put(1, pattern(1, SHORT));
    check(p.on_b(old), 1, SHORT);
    // The new receive is likely to reuse the old one's slot.
    let new = p.b.get(1, SHORT);
    p.b.cancel(old);
    p.b.set_deadline(old, Instant::now());
    assert_eq!(failure(p.b.wait_for(old)).0, ErrorKind::InvalidInput);
    p.a.put(1, pattern(2, SHORT));
    p.until(|p| {
        p.b.progress();
        p.b.counts().messages_received == 2
    });
    p.b.cancel(new);
    check(p.on_b(new), 2, SHORT);
}

pub fn a_receive_cancelled_at_any_stage_leaves_its_message_in_place(link: Link) {
    let mut p = link.pair();
    for rounds in ROUNDS {
        let send = p.a.put(1, pattern(1, 3 * LONG));
        p.a.put(1, pattern(2, SHORT));
        p.settle();
        let receive = p.b.get(1, 3 * LONG);
        (0..rounds).for_each(|_| p.step());
        p.b.cancel(receive);
        let mut done = p.b.finish(receive);
        assert!(rounds > 0 || done.result.is_err());
        if done.result.is_err() {
            assert_eq!(failure(done), (ErrorKind::Cancelled, NotDone));
            done = p.take(Selector::tag(1));
        }
        check(done, 1, 3 * LONG);
        check(p.take(Selector::tag(1)), 2, SHORT);
        p.on_a(send).result.unwrap();
    }
}

pub fn a_send_cancelled_at_any_stage_arrives_whole_or_not_at_all(link: Link) {
    let mut p = link.pair();
    for rounds in ROUNDS {
        let (receive, send) = (p.b.get(1, 3 * LONG), p.a.put(1, pattern(1, 3 * LONG)));
        (0..rounds).for_each(|_| p.step());
        p.a.cancel(send);
        let Completion { result, mut buffer, .. } = p.a.finish(send);
        // The buffer is the program's again, and what it writes must reach nobody.
        buffer.as_mut_slice().unwrap().fill(0);
        let outcome = result.map_or_else(|error| error.outcome(), |_| Outcome::Done);
        assert!(rounds > 0 || outcome == NotDone);
        p.a.put(1, pattern(2, SHORT));
        let mut done = p.on_b(receive);
        if done.result.as_ref().unwrap().len > SHORT {
            assert_ne!(outcome, NotDone);
            check(done, 1, 3 * LONG);
            done = p.take(Selector::tag(1));
        } else {
            assert_ne!(outcome, Outcome::Done);
        }
        check(done, 2, SHORT);
    }
}

pub fn a_receive_keeps_no_buffer_that_it_allocated_for_a_withdrawn_message(link: Link) {
    let mut p = link.pair();
    for rounds in ROUNDS {
        let receive = p.b.receive_vec(Selector::tag(1), 0);
        let send = p.a.put(1, pattern(1, 3 * LONG));
        (0..rounds).for_each(|_| p.step());
        p.a.cancel(send);
        p.a.put(1, pattern(2, SHORT));
        let bytes = p.on_b(receive).buffer.into_vec();
        assert_eq!(bytes.capacity(), bytes.len());
        if bytes.len() > SHORT {
            check(p.take(Selector::tag(1)), 2, SHORT);
        }
    }
}

pub fn the_outcomes_of_cancelled_short_sends_tell_which_arrive(link: Link) {
    let mut p = link.pair();
    // Enough to be batched, to run out of credit, and to queue behind a full link.
    let sends: Vec<_> = (0..20_000).map(|tag| p.a.put(tag, pattern(tag, SHORT))).collect();
    sends.iter().rev().for_each(|&send| p.a.cancel(send));
    let results: Vec<_> = sends.into_iter().map(|send| p.a.finish(send).result).collect();
    p.settle();
    assert!(results.iter().any(Result::is_err));
    for (tag, result) in (0..).zip(results) {
        let arrived = p.b.probe(Selector::tag(tag)).unwrap().is_some();
        match result.map_err(|error| error.outcome()) {
            Ok(_) => assert!(arrived, "{tag}"),
            Err(outcome) => assert!(!arrived || outcome == Outcome::Unknown, "{tag}"),
        }
    }
}

pub fn blocking_calls_end_at_their_deadlines_and_not_before(link: Link) {
    let mut p = link.pair();
    let when = soon();
    let error = p.a.worker.send_blocking(p.a.to(1).deadline(when), &pattern(1, LONG)).unwrap_err();
    assert_eq!((error.kind(), error.outcome()), (ErrorKind::TimedOut, NotDone));
    assert!(Instant::now() >= when);
    let when = soon();
    let error = p.b.receive_blocking(Selector::tag(2).deadline(when), &mut [0; 8]).unwrap_err();
    assert_eq!((error.kind(), error.outcome()), (ErrorKind::TimedOut, NotDone));
    assert!(Instant::now() >= when);
    p.settle();
    assert_eq!(p.b.probe(Selector::any()).unwrap(), None);
}

pub fn a_new_deadline_replaces_the_old(link: Link) {
    let mut p = link.pair();
    let extended = p.b.receive_vec(Selector::tag(1).deadline(Instant::now()), 0);
    p.b.set_deadline(extended, far());
    let shortened = p.b.receive_vec(Selector::tag(2).deadline(far() + PATIENCE), 0);
    p.b.set_deadline(shortened, soon());
    assert_eq!(failure(p.on_b(shortened)), (ErrorKind::TimedOut, NotDone));
    p.a.put(1, pattern(1, SHORT));
    check(p.on_b(extended), 1, SHORT);
}

pub fn a_stopped_flush_leaves_the_link_working(link: Link) {
    let mut p = link.pair();
    for (stop, kind) in STOPS {
        p.a.put(1, pattern(1, LONG));
        let flush = p.a.flush_other();
        stop(&mut p.a, flush);
        assert_eq!(failure(p.on_a(flush)), (kind, Outcome::Unknown));
        check(p.take(Selector::tag(1)), 1, LONG);
    }
}

pub fn a_send_stopped_before_there_is_a_link_never_arrives(link: Link) {
    let contexts = link.contexts(&[]);
    let [mut a, mut b] = workers(&contexts);
    let to_b = a.peer(b.address());
    for (stop, kind) in STOPS {
        for request in [a.send(Envelope::new(to_b, 1), vec![1], 0), a.connect(to_b, 0)] {
            stop(&mut a, request);
            assert_eq!(failure(a.wait_for(request)), (kind, NotDone));
        }
    }
    let (to_b, to_a, cable) = link.join(&mut a, &mut b);
    let mut p = Pair { a: End::new(a, to_b), b: End::new(b, to_a), contexts, cable };
    p.settle();
    assert_eq!(p.b.probe(Selector::any()).unwrap(), None);
}

pub fn cancelling_a_send_that_has_just_ended_leaves_other_operations_alone(link: Link) {
    let mut p = link.pair();
    for round in 0..20 {
        let bystander = p.a.get(1, 8);
        let send = p.a.worker.send(p.a.to(5).synchronous(), pattern(round, 8), 0);
        let receive = p.b.get(5, 8);
        // This end stops short of reading that its send has ended.
        while !p.b.has_ended(receive) {
            p.a.step();
            (0..100).for_each(|_| p.b.step());
        }
        p.b.put(2, pattern(2, 8));
        (0..100).for_each(|_| p.b.step());
        p.a.worker.cancel(send);

        p.b.put(1, pattern(round, 8));
        check(p.on_a(bystander), round, 8);
        check(p.on_b(receive), round, 8);
        let stray = p.a.get(2, 8);
        check(p.on_a(stray), 2, 8);
        assert!(p.on_a(send).result.err().is_none_or(|error| error.outcome() == Outcome::Unknown));
    }
}

pub fn a_claim_means_nothing_to_another_worker(link: Link) {
    let mut p = link.pair();
    p.a.put(1, pattern(1, 8));
    p.b.put(1, pattern(2, 8));
    p.until(|p| p.a.counts().messages_received + p.b.counts().messages_received == 2);
    let claim = p.a.worker.claim(Selector::any()).unwrap().unwrap();
    let misplaced = p.b.worker.receive_vec(Selector::claimed(claim), 0);
    assert!(p.on_b(misplaced).result.is_err());
    check(p.take(Selector::any()), 1, 8);
}
