//! Active messages that meet a flush, a close, a cancellation, a failure or a drop.

use super::*;
use crate::cancelling::{ROUNDS, STOPS};

const MIXED: [usize; 5] = [SHORT, LONG, 0, 20_000, SHORT];

pub fn a_flush_covers_active_messages(link: Link) {
    let mut p = link.pair();
    let claims = claim_all(&mut p.b, 1);
    p.a.raise(1, pattern(1, SHORT));
    let flush = p.a.flush_other();
    p.on_a(flush).result.unwrap();
    check(p.take(Selector::claimed(claims.try_recv().unwrap())), 1, SHORT);

    p.a.raise(1, pattern(2, LONG));
    let flush = p.a.flush_other();
    let claim = p.next(&claims);
    p.settle();
    assert!(!p.a.has_ended(flush));
    check(p.take(Selector::claimed(claim)), 2, LONG);
    p.on_a(flush).result.unwrap();
}

pub fn a_close_delivers_active_messages_and_refuses_the_rest(link: Link) {
    let mut p = link.pair();
    let payloads = collect(&mut p.b, 1);
    let sends = MIXED.map(|len| p.a.raise(1, pattern(1, len)));
    let close = p.a.close_other();
    let late = [p.a.raise(1, pattern(2, SHORT)), p.a.ask(1, pattern(2, SHORT))];
    p.on_a(close).result.unwrap();
    sends.into_iter().for_each(|send| _ = p.on_a(send).result.unwrap());
    late.into_iter().for_each(|r| _ = check_returned(p.on_a(r), ErrorKind::Closed, 2, SHORT));
    assert_all_of_mixed(payloads.try_iter());
}

/// Long payloads take longer, so the order is not compared.
#[track_caller]
fn assert_all_of_mixed(payloads: impl Iterator<Item = Completion>) {
    let length = |done: Completion| {
        let len = done.buffer.len();
        check(done, 1, len).len
    };
    let (mut lengths, mut expected) = (Vec::from_iter(payloads.map(length)), MIXED);
    lengths.sort_unstable();
    expected.sort_unstable();
    assert_eq!(lengths, expected);
}

pub fn a_close_delivers_what_handlers_had_sent(link: Link) {
    let mut p = link.pair();
    let payloads = collect(&mut p.a, 2);
    let ran = handle(&mut p.b, 1, |responder, message| {
        for len in MIXED {
            responder.send_active(Active::new(message.peer(), 2), pattern(1, len)).unwrap();
        }
    });
    p.a.raise(1, Vec::new());
    p.next(&ran);
    let close = p.b.close_other();
    p.on_b(close).result.unwrap();
    assert_all_of_mixed(payloads.try_iter());
}

pub fn dropping_a_worker_delivers_its_active_messages(link: Link) {
    let Pair { mut a, mut b, .. } = link.pair_with(&[("linger", "60s")]);
    let payloads = collect(&mut b, 1);
    MIXED.into_iter().for_each(|len| _ = a.raise(1, pattern(1, len)));
    let dropper = std::thread::spawn(move || drop(a));
    let more = b.worker.receive_vec(Selector::any().from(b.other), 0);
    assert_eq!(failure(b.finish(more)).0, ErrorKind::PeerClosed);
    b.step_until_finished(dropper);
    assert_all_of_mixed(payloads.try_iter());
}

pub fn a_stopped_active_send_is_withdrawn_from_its_claim(link: Link) {
    let mut p = link.pair();
    let claims = claim_all(&mut p.b, 1);
    for (stop, kind) in STOPS {
        let send = p.a.raise(1, pattern(1, LONG));
        let claim = p.next(&claims);
        stop(&mut p.a, send);
        check_returned(p.a.finish(send), kind, 1, LONG);
        assert_eq!(failure(p.take(Selector::claimed(claim))).0, ErrorKind::Withdrawn);
    }
    let send = p.a.worker.send_active(p.a.at(1).deadline(soon()), pattern(1, LONG), 0);
    check_returned(p.a.finish(send), ErrorKind::TimedOut, 1, LONG);
    p.assert_unharmed();
}

pub fn an_active_send_cancelled_at_any_stage_lands_whole_or_not_at_all(link: Link) {
    let mut p = link.pair();
    let (tell, payloads) = mpsc::channel();
    let ran = handle(&mut p.b, 1, move |responder, m| responder.receive_vec(m, report(&tell)));
    for rounds in ROUNDS {
        let send = p.a.raise(1, pattern(1, 3 * LONG));
        (0..rounds).for_each(|_| p.step());
        p.a.cancel(send);
        let Completion { result, mut buffer, .. } = p.a.finish(send);
        buffer.as_mut_slice().unwrap().fill(0);
        let outcome = result.map_or_else(|error| error.outcome(), |_| Outcome::Done);
        p.settle();
        match ran.try_recv().ok().map(|()| p.next(&payloads)) {
            Some(done) if done.result.is_ok() => {
                assert_ne!(outcome, Outcome::NotDone);
                check(done, 1, 3 * LONG);
            }
            withdrawn => {
                assert_ne!(outcome, Outcome::Done);
                assert!(withdrawn.is_none_or(|done| failure(done).0 == ErrorKind::Withdrawn));
            }
        }
    }
    p.assert_unharmed();
}

pub fn the_outcomes_of_cancelled_short_active_sends_tell_which_run(link: Link) {
    let mut p = link.pair();
    let numbers = handle(&mut p.b, 1, |_, message| number(message));
    // More than any link holds.
    let payload = bytes::Bytes::from(vec![0; 16_000]);
    let send =
        |n: u64| p.a.worker.send_active(p.a.at(1).header(&n.to_le_bytes()), payload.clone(), 0);
    let sends: Vec<_> = (0..3000).map(send).collect();
    sends.iter().rev().for_each(|&send| p.a.cancel(send));
    let results: Vec<_> = sends.into_iter().map(|send| p.a.finish(send).result).collect();
    p.settle();
    assert!(results.iter().any(Result::is_err));
    let mut numbers = numbers.try_iter().peekable();
    for (n, result) in (0..).zip(results) {
        let ran = numbers.next_if_eq(&n).is_some();
        match result.map_err(|error| error.outcome()) {
            Ok(_) => assert!(ran, "{n}"),
            Err(outcome) => assert!(!ran || outcome == Outcome::Unknown, "{n}"),
        }
    }
    assert_eq!(numbers.next(), None);
}

pub fn a_failed_peer_fails_its_active_messages_and_calls(link: Link) {
    let mut p = link.pair();
    let (_held, _callers) = (claim_all(&mut p.a, 1), defer(&mut p.a, 2));
    let (claims, callers) = (claim_all(&mut p.b, 1), defer(&mut p.b, 2));
    let doomed = [(p.b.raise(1, pattern(1, LONG)), LONG), (p.b.ask(2, pattern(1, SHORT)), SHORT)];
    BOTH.into_iter().for_each(|len| _ = p.a.raise(1, pattern(2, len)));
    p.a.ask(2, Vec::new());
    let (short, long, caller) = (p.next(&claims), p.next(&claims), p.next(&callers));
    p.settle();

    p.fail_a();
    for (request, len) in doomed {
        let error = check_returned(p.on_b(request), ErrorKind::PeerFailed, 1, len);
        assert_eq!(error.peer(), Some(p.b.other));
    }
    for request in [p.b.raise(1, pattern(1, SHORT)), p.b.ask(1, pattern(1, SHORT))] {
        check_returned(p.on_b(request), ErrorKind::PeerFailed, 1, SHORT);
    }
    for result in [p.b.reply(caller, b"x"), p.b.worker.try_send_active(p.b.at(1), &[])] {
        assert_eq!(result.unwrap_err().kind(), ErrorKind::PeerFailed);
    }
    check(p.take(Selector::claimed(short)), 2, SHORT);
    assert!(p.take(Selector::claimed(long)).result.is_err());
}

/// Leaves `b` with a continuation whose payload is only partly there.
fn begin_landing(p: &mut Pair) -> Receiver<Completion> {
    const HUGE: usize = 32 << 20;
    let (tell, payloads) = mpsc::channel();
    let ran = handle(&mut p.b, 1, move |responder, message| {
        responder.receive(message, Vec::with_capacity(HUGE), report(&tell));
    });
    // A list is always streamed, so it cannot land without its sender.
    p.a.raise(1, Buffer::from_iter([vec![0; HUGE / 2], vec![0; HUGE / 2]]));
    p.next(&ran);
    payloads
}

pub fn a_failed_peer_ends_its_continuations(link: Link) {
    let mut p = link.pair();
    let payloads = begin_landing(&mut p);
    p.fail_a();
    let (kind, _) = failure(p.next(&payloads));
    assert!(matches!(kind, ErrorKind::PeerFailed | ErrorKind::Withdrawn), "{kind:?}");
}

pub fn dropping_a_worker_runs_its_continuations_and_frees_its_handlers(link: Link) {
    let mut p = link.pair();
    let payloads = begin_landing(&mut p);
    drop(p.b);
    let done = payloads.try_recv().unwrap();
    assert!(done.result.is_err() && done.buffer.into_vec().capacity() > LONG);
    assert!(matches!(payloads.try_recv(), Err(TryRecvError::Disconnected)));
}
