//! Each call gets its own reply.

use super::*;

pub fn requests_and_replies_of_any_length_cross(link: Link) {
    let mut p = link.pair();
    let (tell, requests) = mpsc::channel();
    p.b.set_handler(1, move |responder, message| {
        let (caller, len, then) =
            (message.promise_reply().unwrap(), number(message), report(&tell));
        responder.receive_vec(message, move |responder, done| {
            then(responder, done);
            responder.reply(caller, pattern(2, len as usize)).unwrap();
        });
    });
    let edge = p.eager_max();
    let around_the_limits = (MAX_TRY_SEND - 9..=MAX_TRY_SEND + 1).chain([edge, edge + 1]);
    let lengths = [0, SHORT, MAX_TRY_SEND, LONG];
    let crossed = lengths.into_iter().flat_map(|asked| lengths.map(|answered| (asked, answered)));
    for (asked, answered) in crossed.chain(around_the_limits.map(|len| (len, len))) {
        let header = (answered as u64).to_le_bytes();
        let call = p.a.worker.call(p.a.at(1).header(&header), pattern(1, asked), 55);
        let done = p.on_a(call);
        assert_eq!(done.token, 55);
        assert_eq!(check(done, 2, answered).peer, p.a.other);
        check(p.next(&requests), 1, asked);
    }
}

pub fn only_a_call_has_a_caller(link: Link) {
    let mut p = link.pair();
    let callers =
        handle(&mut p.b, 1, |_, message| (message.is_call(), message.promise_reply().is_some()));
    BOTH.into_iter().for_each(|len| _ = p.a.raise(1, vec![0; len]));
    p.a.ask(1, Vec::new());
    assert_eq!([(); 3].map(|()| p.next(&callers)), [(false, false), (false, false), (true, true)]);
}

pub fn deferred_replies_find_their_calls_in_any_order(link: Link) {
    const COUNT: u64 = 2000;
    let length = |n: u64| if n % 400 == 7 { LONG } else { n as usize % 100 };
    let mut p = link.pair();
    let callers = defer(&mut p.b, 1);
    let calls: Vec<_> = (0..COUNT).map(|_| p.a.ask(1, vec![0; SHORT])).collect();
    let callers: Vec<_> = (0..COUNT).map(|_| p.next(&callers).to_bits()).collect();
    p.settle();
    assert_eq!(p.a.unclaimed_completions(), 0);
    for n in (0..COUNT).map(|n| n * 7 % COUNT) {
        p.b.reply(Caller::from_bits(callers[n as usize]), pattern(n, length(n))).unwrap();
    }
    (0..).zip(calls).for_each(|(n, call)| _ = check(p.on_a(call), n, length(n)));
    assert_eq!(p.b.unclaimed_completions(), 0, "a reply has no completion");
}

pub fn many_calls_are_in_flight_both_ways_at_once(link: Link) {
    let length = |n: u64| if n % 100 == 7 { 300_000 } else { [8, 9000, 0][n as usize % 3] };
    let mut p = link.pair_with(&[("memory_budget", "0")]);
    echo(&mut p.a, 1);
    echo(&mut p.b, 1);
    let both = |n| (p.a.ask(1, pattern(n, length(n))), p.b.ask(1, pattern(!n, length(n))));
    let calls: Vec<_> = (0..1000).map(both).collect();
    for (n, (from_a, from_b)) in (0..).zip(calls) {
        check(p.on_a(from_a), n, length(n));
        check(p.on_b(from_b), !n, length(n));
    }
}

pub fn replies_go_to_the_peer_that_called(link: Link) {
    let mut p = link.pair();
    let mut third = p.contexts[0].worker().unwrap();
    let (to_b, ..) = link.join(&mut third, &mut p.b);
    let mut third = End::new(third, to_b);
    echo(&mut p.b, 1);
    for len in BOTH {
        let (first, second) = (p.a.ask(1, pattern(1, len)), third.ask(1, pattern(2, len)));
        p.until(|_| {
            third.step();
            third.has_ended(second)
        });
        check(p.on_a(first), 1, len);
        check(third.finish(second), 2, len);
    }
}

pub fn a_reply_may_come_before_its_long_request_is_taken(link: Link) {
    let mut p = link.pair();
    let claims = handle(&mut p.b, 1, |responder, message| {
        responder.reply(message.promise_reply().unwrap(), pattern(2, SHORT)).unwrap();
        responder.claim(message).unwrap()
    });
    let call = p.a.ask(1, pattern(1, LONG));
    let claim = p.next(&claims);
    p.settle();
    let request = p.take(Selector::claimed(claim));
    check(p.on_a(call), 2, SHORT);
    check(request, 1, LONG);
}

pub fn a_reply_counts_though_its_long_request_was_not_taken(link: Link) {
    let mut p = link.pair();
    p.b.set_handler(1, |responder, message| {
        responder.reply(message.promise_reply().unwrap(), pattern(2, SHORT)).unwrap();
    });
    let call = p.a.ask(1, pattern(1, LONG));
    check(p.on_a(call), 2, SHORT);
}
