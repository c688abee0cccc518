//! Calls that get no reply, and replies that find no call.

use super::*;
use crate::cancelling::{ROUNDS, STOPS};

pub fn a_call_is_declined_whatever_keeps_its_handler_from_replying(link: Link) {
    let mut p = link.pair();
    p.b.set_handler(1, |_, _| {});
    p.b.set_handler(2, |responder, message| responder.receive_vec(message, |_, _| {}));
    p.b.set_handler(3, |_, _| panic!("this handler panics on purpose"));
    p.b.set_handler(4, |_, message| panic!("this one too, owing {:?}", message.promise_reply()));
    for id in 1..=5 {
        for len in BOTH {
            println!("handler {id}, {len} bytes");
            let call = p.a.ask(id, pattern(1, len));
            let error = check_returned(p.on_a(call), ErrorKind::Declined, 1, len);
            assert_eq!(error.peer(), Some(p.a.other));
        }
    }
    assert_eq!(p.b.counts().unhandled, 6);
    p.assert_unharmed();
}

pub fn a_call_whose_continuation_panics_is_declined(link: Link) {
    let mut p = link.pair();
    p.b.set_handler(1, |responder, message| {
        let caller = message.promise_reply();
        responder.receive_vec(message, move |_, _| panic!("on purpose, owing {caller:?}"));
    });
    for len in BOTH {
        let call = p.a.ask(1, pattern(1, len));
        check_returned(p.on_a(call), ErrorKind::Declined, 1, len);
    }
}

pub fn a_stopped_call_returns_its_payload_and_its_late_reply_is_discarded(link: Link) {
    let mut p = link.pair();
    let callers = defer(&mut p.b, 1);
    for ((stop, kind), len) in STOPS.into_iter().flat_map(|stop| BOTH.map(|len| (stop, len))) {
        let old = p.a.ask(1, pattern(1, SHORT));
        let too_late = p.next(&callers);
        stop(&mut p.a, old);
        let error = check_returned(p.a.finish(old), kind, 1, SHORT);
        assert_ne!(error.outcome(), Outcome::NotDone, "the handler has run");
        // The new call is likely to reuse the old one's slot.
        let new = p.a.ask(1, Vec::new());
        let in_time = p.next(&callers);
        p.b.reply(too_late, pattern(2, len)).unwrap();
        p.b.reply(in_time, pattern(3, len)).unwrap();
        check(p.on_a(new), 3, len);
        assert_replier_is_free(&mut p);
    }
}

#[track_caller]
fn assert_replier_is_free(p: &mut Pair) {
    let flush = p.b.flush_other();
    p.on_b(flush).result.unwrap();
    assert_eq!((p.a.unclaimed_completions(), p.b.unclaimed_completions()), (0, 0));
}

pub fn a_call_ends_at_its_deadline_and_not_before(link: Link) {
    let mut p = link.pair();
    for len in BOTH {
        let when = soon();
        let call = p.a.worker.call(p.a.at(1).deadline(when), pattern(1, len), 0);
        check_returned(p.a.finish(call), ErrorKind::TimedOut, 1, len);
        assert!(std::time::Instant::now() >= when);
    }
    echo(&mut p.b, 1);
    let call = p.a.worker.call(p.a.at(1).deadline(soon()), pattern(1, LONG), 0);
    p.a.set_deadline(call, far());
    std::thread::sleep(soon() - std::time::Instant::now());
    check(p.on_a(call), 1, LONG);
}

pub fn a_call_cancelled_at_any_stage_ends_with_its_reply_or_its_payload(link: Link) {
    let mut p = link.pair();
    p.b.set_handler(1, |responder, message| {
        let (caller, len) = (message.promise_reply().unwrap(), number(message) as usize);
        responder.receive_vec(message, move |responder, _| {
            responder.reply(caller, pattern(2, len)).unwrap();
        });
    });
    for (asked, answered) in [(SHORT, SHORT), (SHORT, LONG), (LONG, SHORT), (LONG, LONG)] {
        for rounds in ROUNDS {
            let header = (answered as u64).to_le_bytes();
            let call = p.a.worker.call(p.a.at(1).header(&header), pattern(1, asked), 0);
            (0..rounds).for_each(|_| p.step());
            p.a.cancel(call);
            match p.a.finish(call) {
                done if done.result.is_ok() => _ = check(done, 2, answered),
                done => _ = check_returned(done, ErrorKind::Cancelled, 1, asked),
            }
            p.settle();
            assert_replier_is_free(&mut p);
        }
    }
    p.assert_unharmed();
}

/// Credit that each one leaked would run out.
pub fn second_replies_are_discarded_and_use_nothing_up(link: Link) {
    let mut p = link.pair_with(&[("memory_budget", "0")]);
    p.b.set_handler(1, |responder, message| {
        let (caller, len) = (message.promise_reply().unwrap(), number(message) as usize);
        responder.reply(caller, pattern(1, len)).unwrap();
        for len in [4000, 200_000] {
            // Whether the replier notices is not promised.
            _ = responder.reply(caller, vec![0; len]);
        }
    });
    for len in [SHORT, 200_000].repeat(20) {
        let call = p.a.worker.call(p.a.at(1).header(&(len as u64).to_le_bytes()), Vec::new(), 0);
        check(p.on_a(call), 1, len);
    }
    assert_replier_is_free(&mut p);
    p.until(|p| p.b.worker.try_send(p.b.to(1), &[0; MAX_TRY_SEND]).is_ok());
}

pub fn a_close_from_either_side_ends_the_calls_that_wait(link: Link) {
    for caller_closes in [true, false] {
        let mut p = link.pair();
        let callers = defer(&mut p.b, 1);
        let call = p.a.ask(1, pattern(1, SHORT));
        let caller = p.next(&callers);
        let close = if caller_closes { p.a.close_other() } else { p.b.close_other() };
        let kind = |closes| if closes { ErrorKind::Closed } else { ErrorKind::PeerClosed };
        check_returned(p.on_a(call), kind(caller_closes), 1, SHORT);
        if caller_closes { p.on_a(close) } else { p.on_b(close) }.result.unwrap();
        assert_eq!(p.b.reply(caller, b"x").unwrap_err().kind(), kind(!caller_closes));
    }
}

pub fn a_reply_just_before_a_close_still_arrives(link: Link) {
    let mut p = link.pair();
    let callers = defer(&mut p.b, 1);
    let calls = BOTH.map(|len| (p.a.ask(1, Vec::new()), p.next(&callers), len));
    calls.iter().for_each(|&(_, caller, len)| p.b.reply(caller, pattern(1, len)).unwrap());
    let close = p.b.close_other();
    calls.into_iter().for_each(|(call, _, len)| _ = check(p.on_a(call), 1, len));
    p.on_b(close).result.unwrap();
}

pub fn a_call_to_a_worker_that_is_being_dropped_says_that_it_closed(link: Link) {
    let mut p = link.pair_with(&[("linger", "60s")]);
    echo(&mut p.b, 1);
    let calls = BOTH.map(|len| (p.a.ask(1, pattern(1, len)), len));
    let Pair { mut a, b, .. } = p;
    a.step();
    let dropper = std::thread::spawn(move || drop(b));
    for (call, len) in calls {
        check_returned(a.finish(call), ErrorKind::PeerClosed, 1, len);
    }
    a.step_until_finished(dropper);
}
