//! Handlers send, in any amount and to anyone, and never wait.

use super::*;

pub fn a_handler_sends_every_kind_of_payload_back(link: Link) {
    let mut p = link.pair();
    let context = p.contexts[1].clone();
    p.b.set_handler(1, move |responder, message| {
        let (peer, len) = (message.peer(), number(message) as usize);
        let bytes = pattern(1, len);
        let payloads = || -> [Payload; 5] {
            let mut shared = context.allocate(len).unwrap();
            shared.copy_from_slice(&bytes);
            let list: Buffer = bytes.chunks(100_003).map(Vec::from).collect();
            let frozen = bytes::Bytes::from(bytes.clone());
            [bytes[..].into(), bytes.clone().into(), frozen.into(), shared.into(), list.into()]
        };
        for (tagged, active) in payloads().into_iter().zip(payloads()) {
            responder.send(Envelope::new(peer, 2), tagged).unwrap();
            responder.send_active(Active::new(peer, 2).header(message.header()), active).unwrap();
        }
    });
    let answers = collect(&mut p.a, 2);
    for len in [0, SHORT, MAX_TRY_SEND - 8, MAX_TRY_SEND + 1, LONG] {
        let header = (len as u64).to_le_bytes();
        p.retry(|a| a.worker.try_send_active(a.at(1).header(&header), &[]));
        for _ in 0..5 {
            let tagged = p.a.get(2, len);
            check(p.on_a(tagged), 1, len);
            check(p.next(&answers), 1, len);
        }
    }
    let flush = p.b.flush_other();
    p.until(|p| p.b.has_ended(flush));
    assert_eq!(p.b.unclaimed_completions(), 1, "a handler's sends have no completion");
}

pub fn a_handler_forwards_to_a_third_peer_and_to_its_own_worker(link: Link) {
    let mut p = link.pair();
    let mut third = p.contexts[0].worker().unwrap();
    let (_, to_third, _) = link.join(&mut third, &mut p.b);
    let myself = p.b.worker.peer(&p.b.address().clone());
    for (id, next) in [(1, myself), (2, to_third)] {
        p.b.set_handler(id, move |responder, message| {
            responder.receive_vec(message, move |responder, done| {
                responder.send_active(Active::new(next, id + 1), done.buffer).unwrap();
            });
        });
    }
    let payloads = collect(&mut third, 3);
    for len in BOTH {
        p.a.raise(1, pattern(1, len));
        let forwarded = p.until_some(|_| {
            third.progress();
            payloads.try_recv().ok()
        });
        check(forwarded, 1, len);
    }
}

pub fn a_handler_that_keeps_sending_to_itself_starves_nothing(link: Link) {
    let mut p = link.pair();
    let myself = p.b.worker.peer(&p.b.address().clone());
    let again = Active::new(myself, 1);
    let turns = handle(&mut p.b, 1, move |responder, _| responder.send_active(again, b"").unwrap());
    p.a.raise(1, Vec::new());
    (0..100).for_each(|_| p.next(&turns));
    p.assert_unharmed();
    assert!(turns.try_iter().count() > 0);
}

pub fn handlers_on_both_sides_send_more_than_the_link_holds_in_order(link: Link) {
    const COUNT: u64 = 1500;
    let length = |n: u64| [8, 4000, 100, MAX_TRY_SEND - 8][n as usize % 4];
    let mut p = link.pair_with(&[("memory_budget", "0")]);
    let arrivals = [&mut p.a, &mut p.b].map(|end| {
        end.set_handler(1, move |responder, message| {
            for n in 0..COUNT {
                let header = n.to_le_bytes();
                let active = Active::new(message.peer(), 2).header(&header);
                responder.send_active(active, &pattern(n, length(n))[..]).unwrap();
            }
        });
        end.raise(1, Vec::new());
        handle(end, 2, |_, message| (number(message), message.payload().map(Vec::from)))
    });
    for n in 0..COUNT {
        for arrivals in &arrivals {
            assert!(p.next(arrivals) == (n, Some(pattern(n, length(n)))), "{n} is not next");
        }
    }
}

pub fn handlers_that_answer_each_other_keep_many_rallies_going(link: Link) {
    const RALLIES: usize = 40;
    const STROKES: u64 = 50;
    let mut p = link.pair();
    let (tell, ended) = mpsc::channel();
    for end in [&mut p.a, &mut p.b] {
        let tell = tell.clone();
        end.set_handler(1, move |responder, message| match number(message) {
            STROKES => _ = tell.send(message.payload().map(Vec::from)),
            stroke => {
                let header = (stroke + 1).to_le_bytes();
                let active = Active::new(message.peer(), 1).header(&header);
                responder.send_active(active, message.payload().unwrap()).unwrap();
            }
        });
        for _ in 0..RALLIES {
            end.worker.send_active(end.at(1).header(&[0; 8]), pattern(1, 9000), 0);
        }
    }
    (0..2 * RALLIES).for_each(|_| assert!(p.next(&ended) == Some(pattern(1, 9000))));
}

pub fn what_a_handler_sends_keeps_its_place_among_the_workers_own_sends(link: Link) {
    let mut p = link.pair_with(&[("memory_budget", "0")]);
    let ran = handle(&mut p.b, 1, |responder, message| {
        for tag in 100..200 {
            responder.send(Envelope::new(message.peer(), tag), &pattern(tag, 4000)[..]).unwrap();
        }
    });
    (0..100).for_each(|tag| _ = p.b.put(tag, pattern(tag, 4000)));
    p.a.raise(1, Vec::new());
    p.next(&ran);
    (200..300).for_each(|tag| _ = p.b.put(tag, pattern(tag, 4000)));
    for tag in 0..300 {
        let receive = p.a.receive_vec(Selector::any(), 0);
        check(p.on_a(receive), tag, 4000);
    }
}

pub fn a_handlers_bad_sends_are_refused(link: Link) {
    let mut p = link.pair();
    let results = handle(&mut p.b, 1, |responder, message| {
        let (peer, stranger) = (message.peer(), Peer::from_bits(u64::MAX - 1));
        [
            responder.send(Envelope::new(peer, 0).channel(MAX_CHANNEL + 1), b"x"),
            responder.send(Envelope::new(stranger, 0), b"x"),
            responder.send_active(Active::new(peer, 1).header(&[0; MAX_HEADER + 1]), b"x"),
            responder.send_active(Active::new(stranger, 1), vec![0; LONG]),
            responder.reply(Caller::from_bits([u64::MAX - 1; 2]), b"x"),
        ]
    });
    p.a.raise(1, Vec::new());
    assert_eq!(p.next(&results).map(|result| result.is_err()), [true; 5]);
    p.assert_unharmed();
    assert_eq!(p.a.counts().unhandled, 0);
}

pub fn what_handlers_queue_for_a_stalled_peer_is_bounded(link: Link) {
    let mut p = link.pair_with(&[("memory_budget", "0")]);
    let refusals = handle(&mut p.b, 1, |responder, message| {
        let send = |tag| responder.send(Envelope::new(message.peer(), tag), b"").err();
        (0..1_000_000).find_map(send).map(|error| error.kind())
    });
    p.a.raise(1, Vec::new());
    assert_eq!(p.next(&refusals), Some(ErrorKind::OutOfMemory));
    // Each message that is received makes room for another.
    (0..2000).for_each(|tag| {
        let receive = p.a.receive_vec(Selector::any(), 0);
        assert_eq!(p.on_a(receive).result.unwrap().tag, tag);
    });
    p.assert_unharmed();
}

pub fn long_sends_count_in_full_and_never_keep_a_reply_out(link: Link) {
    let mut p = link.pair_with(&[("memory_budget", "0")]);
    let queued = handle(&mut p.b, 1, |responder, message| {
        let mut send = || responder.send(Envelope::new(message.peer(), 0), vec![0; 8 << 20]);
        let queued = (0..1000).take_while(|_| send().is_ok()).count();
        responder.reply(message.promise_reply().unwrap(), pattern(1, LONG)).unwrap();
        queued
    });
    let call = p.a.ask(1, Vec::new());
    assert_eq!(p.next(&queued), 32);
    check(p.on_a(call), 1, LONG);
}
