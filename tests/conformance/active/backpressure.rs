//! A caller that does not take its replies waits, and nothing else does.

use std::time::{Duration, Instant};

use super::*;

const BUDGET: usize = 1 << 20;
const SMALL: Settings = &[("memory_budget", "1MiB")];
/// A rendezvous on every link.
const REPLY: usize = 300_000;
/// So many such replies reach the budget.
const FEW: usize = BUDGET.div_ceil(REPLY);

/// Sets a handler that replies with `len` bytes that depend on the call's number, and reports that.
fn answer(worker: &mut Worker, id: u16, len: usize) -> Receiver<u64> {
    handle(worker, id, move |responder, message| {
        let reply = pattern(number(message), len);
        _ = responder.reply(message.promise_reply().unwrap(), &reply[..]);
        number(message)
    })
}

fn call_many(end: &mut End, id: u16, count: u64) -> Vec<Request> {
    let call = |n: u64| end.worker.call(end.at(id).header(&n.to_le_bytes()), Vec::new(), 0);
    (0..count).map(call).collect()
}

/// Lets `b` have the `count` messages that `a` has started, and then leaves `a` undriven. On a real
/// link `a` takes no reply meanwhile. A simulated one holds too few frames for that.
fn deliver_and_pause(p: &mut Pair, count: u64) {
    p.a.step();
    if p.cable.is_some() {
        p.until(|p| p.b.counts().messages_received >= count);
    }
    // Longer than the handlers of a caller that is driven would wait.
    let until = Instant::now() + Duration::from_millis(200);
    spin_until(|| {
        p.b.step();
        p.b.counts().messages_received >= count && Instant::now() >= until
    });
}

#[track_caller]
fn check_replies(p: &mut Pair, calls: Vec<Request>, len: usize) {
    for (call, n) in calls.into_iter().zip(0..) {
        check(p.on_a(call), n, len);
    }
}

pub fn a_caller_that_pauses_waits_and_holds_up_nothing_else(link: Link) {
    let mut p = link.pair_with(SMALL);
    let mut third = p.contexts[0].worker().unwrap();
    let (to_b, _, _) = link.join(&mut third, &mut p.b);
    let ran = answer(&mut p.b, 1, REPLY);
    let calls = call_many(&mut p.a, 1, 30);
    p.a.put(7, pattern(7, SHORT));
    deliver_and_pause(&mut p, 31);
    let mut order: Vec<_> = ran.try_iter().collect();
    if link != Link::Simulated {
        assert_eq!(order.len(), FEW);
    }

    let message = p.b.get(7, SHORT);
    check(p.b.finish(message), 7, SHORT);
    let call = third.call(Active::new(to_b, 1).header(&99_u64.to_le_bytes()), Vec::new(), 0);
    let mut done = None;
    spin_until(|| {
        p.b.step();
        third.progress();
        done = third.next_completion().filter(|done| done.request == call);
        done.is_some()
    });
    check(done.unwrap(), 99, REPLY);
    assert_eq!(ran.try_iter().collect::<Vec<_>>(), [99]);

    check_replies(&mut p, calls, REPLY);
    order.extend(ran.try_iter());
    assert!(order.into_iter().eq(0..30));
}

pub fn more_calls_than_there_is_credit_for_wait_at_their_caller(link: Link) {
    const LEN: usize = 16_000;
    let mut p = link.pair_with(&[("memory_budget", "0")]);
    let ran = answer(&mut p.b, 1, 40_000);
    let call = |n: u64| p.a.worker.call(p.a.at(1).header(&n.to_le_bytes()), vec![0; LEN], 0);
    let calls: Vec<_> = (0..600).map(call).collect();
    let (mut handled, mut most_kept) = (0, 0);
    p.until(|p| {
        handled += ran.try_iter().count();
        most_kept = most_kept.max(p.b.counts().messages_received as usize - handled);
        handled == calls.len()
    });
    assert!((1..=(2 << 20) / LEN).contains(&most_kept), "{most_kept} calls were kept");
    check_replies(&mut p, calls, 40_000);
}

pub fn both_sides_flood_each_other_with_calls_and_flushes(link: Link) {
    const LEN: usize = 40_000;
    let mut p = link.pair_with(&[("memory_budget", "0")]);
    let [of_a, of_b] = [&mut p.a, &mut p.b].map(|end| {
        let ran = answer(end, 1, LEN);
        let call = |n: u64| {
            let call = end.worker.call(end.at(1).header(&n.to_le_bytes()), vec![0; 16_000], 0);
            (call, end.flush_other())
        };
        ((0..400).map(call).collect::<Vec<_>>(), ran)
    });
    for (((a_call, a_flush), (b_call, b_flush)), n) in of_a.0.into_iter().zip(of_b.0).zip(0..) {
        check(p.on_a(a_call), n, LEN);
        check(p.on_b(b_call), n, LEN);
        p.on_a(a_flush).result.and(p.on_b(b_flush).result).unwrap();
    }
    assert!(of_a.1.try_iter().eq(0..400) && of_b.1.try_iter().eq(0..400));
}

pub fn a_caller_that_pauses_is_promised_few_replies(link: Link) {
    let mut p = link.pair();
    let callers = defer(&mut p.b, 1);
    let calls = call_many(&mut p.a, 1, 400);
    deliver_and_pause(&mut p, 400);
    let mut promised: Vec<_> = callers.try_iter().collect();
    if link != Link::Simulated {
        assert_eq!(promised.len(), 128);
    }
    promised.extend((promised.len()..400).map(|_| p.next(&callers)));
    promised.into_iter().zip(0..).for_each(|(to, n)| p.b.reply(to, pattern(n, SHORT)).unwrap());
    check_replies(&mut p, calls, SHORT);
}

pub fn replies_may_all_wait_for_the_last_call(link: Link) {
    let mut p = link.pair();
    let callers = defer(&mut p.b, 1);
    let calls = call_many(&mut p.a, 1, 20_000);
    let promised: Vec<_> = calls.iter().map(|_| p.next(&callers)).collect();
    promised.into_iter().zip(0..).for_each(|(to, n)| p.b.reply(to, pattern(n, 8)).unwrap());
    check_replies(&mut p, calls, 8);
}

/// Each call makes `b` call `a`, which calls `b` again, behind all of its first calls.
pub fn calls_nest_under_a_flood(link: Link) {
    const COUNT: usize = 300;
    const LEN: usize = 40_000;
    let mut p = link.pair_with(SMALL);
    let (on_a, on_b) = (defer(&mut p.a, 2), defer(&mut p.b, 1));
    let _innermost = answer(&mut p.b, 3, LEN);
    let calls = call_many(&mut p.a, 1, COUNT as u64);
    let (mut of_a, mut of_b, mut answered) = (Vec::new(), Vec::new(), 0);
    p.until(|p| {
        let ends = [(&mut p.a, &on_a, &mut of_a, 3), (&mut p.b, &on_b, &mut of_b, 2)];
        for (end, callers, inner, id) in ends {
            let call = |caller| (caller, call_many(end, id, 1)[0]);
            inner.extend(callers.try_iter().map(call).collect::<Vec<_>>());
            for (caller, call) in
                inner.extract_if(.., |(_, call)| end.has_ended(*call)).collect::<Vec<_>>()
            {
                let done = end.finish(call);
                done.result.unwrap();
                end.reply(caller, done.buffer).unwrap();
                answered += 1;
            }
        }
        answered == 2 * COUNT
    });
    calls.into_iter().for_each(|call| _ = check(p.on_a(call), 0, LEN));
}

pub fn a_flush_and_a_close_come_after_deferred_handlers(link: Link) {
    for closes in [false, true] {
        let mut p = link.pair_with(SMALL);
        let ran = answer(&mut p.b, 1, REPLY);
        let calls = call_many(&mut p.a, 1, 30);
        let last = if closes { p.a.close_other() } else { p.a.flush_other() };
        p.on_a(last).result.unwrap();
        assert_eq!(ran.try_iter().count(), 30);
        check_replies(&mut p, calls, REPLY);
    }
}

pub fn the_deferred_handlers_of_a_peer_that_failed_still_run(link: Link) {
    let mut p = link.pair_with(SMALL);
    let ran = answer(&mut p.b, 1, REPLY);
    call_many(&mut p.a, 1, 30);
    deliver_and_pause(&mut p, 30);
    p.fail_a();
    p.until(|p| p.b.has_seen_a_failure());
    assert!(ran.try_iter().eq(0..30));
}

pub fn a_deferred_message_can_be_withdrawn(link: Link) {
    let mut p = link.pair_with(SMALL);
    let (_ran, payloads) = (answer(&mut p.b, 1, REPLY), collect(&mut p.b, 2));
    let calls = call_many(&mut p.a, 1, 30);
    let [withdrawn, kept] = [1, 2].map(|seed| p.a.raise(2, pattern(seed, LONG)));
    deliver_and_pause(&mut p, 32);
    p.a.cancel(withdrawn);
    let was_cancelled = p.on_a(withdrawn).result.is_err();
    check_replies(&mut p, calls, REPLY);
    assert_eq!(p.next(&payloads).result.is_err(), was_cancelled);
    assert!(was_cancelled || link == Link::Simulated);
    check(p.next(&payloads), 2, LONG);
    p.on_a(kept).result.unwrap();
}
