//! Unmatched messages take bounded memory, and never stop a program from finishing.

use std::time::Duration;

use selvedge::*;

use crate::rig::*;
use crate::usage::clock;

const SMALL_BUDGET: Settings = &[("memory_budget", "1MiB")];

pub fn a_flood_stays_within_the_budget_and_arrives_in_order(link: Link) {
    let mut p = link.pair_with(SMALL_BUDGET);
    let (len, count) = (p.eager_max().min(2048), 6000);
    for tag in 0..count {
        p.a.put(tag, pattern(tag, len));
        p.step();
    }
    p.until(|p| p.b.counts().messages_received == count);
    let (a, b) = (p.a.counts(), p.b.counts());
    let kept = (count - b.rendezvous_received) * len as u64;
    assert!((1..=(1 << 20) / 4).contains(&kept), "{b:?}");
    assert_eq!((a.sent_without_credit, b.arrived_unmatched), (b.rendezvous_received, count));
    for tag in 0..count {
        assert_eq!(check(p.take(Selector::any()), tag, len).tag, tag);
    }
    // The credit has come back.
    p.settle();
    let before = p.a.counts().rendezvous_sent;
    p.a.put(0, pattern(0, len));
    check(p.take(Selector::any()), 0, len);
    assert_eq!(p.a.counts().rendezvous_sent, before);
}

/// Gives the CPU time for each message, of the thread that drives both ends.
fn receive_in_reverse(link: Link, count: u32) -> Duration {
    let (mut p, last) = (link.pair_with(SMALL_BUDGET), u64::from(count - 1));
    let began = clock(libc::CLOCK_THREAD_CPUTIME_ID);
    let sends: Vec<_> = (0..=last).map(|tag| p.a.put(tag, pattern(tag, 8))).collect();
    // The last message sent is received before any other is asked for.
    check(p.take(Selector::tag(last)), last, 8);
    let receives: Vec<_> = (0..last).rev().map(|tag| (tag, p.b.get(tag, 8))).collect();
    for (tag, receive) in receives {
        check(p.on_b(receive), tag, 8);
    }
    sends.into_iter().for_each(|send| _ = p.on_a(send).result.unwrap());
    (clock(libc::CLOCK_THREAD_CPUTIME_ID) - began) / count
}

pub fn a_hundred_thousand_sends_are_received_in_reverse_in_linear_time(link: Link) {
    let [few, many] = [5000, 100_000].map(|count| receive_in_reverse(link, count));
    println!("{link:?}: {few:?} for each of 5,000 messages, and {many:?} for each of 100,000");
    // A search would take up to 20 times as long. On verbs the thread also polls while the kernel
    // works, and each simulated link has delays of its own.
    assert!(many < 8 * few || matches!(link, Link::Verbs(_) | Link::Simulated));
}

pub fn wait_returns_when_a_refused_try_send_may_succeed(link: Link) {
    const COUNT: u64 = 3000;
    let Pair { mut a, mut b, .. } = link.pair_with(&[("memory_budget", "0"), ("spin", "0")]);
    let length = |tag: u64| [8, 1000, MAX_TRY_SEND][tag as usize % 3];
    let try_send = |a: &mut End, tag| {
        let result = a.worker.try_send(a.to(tag), &pattern(tag, length(tag)));
        result.map_err(|error| assert_eq!(error.kind(), ErrorKind::WouldBlock)).is_ok()
    };
    let refused = (0..COUNT).find(|&tag| !try_send(&mut a, tag)).expect("nothing was refused");
    let receiver = std::thread::spawn(move || {
        for tag in 0..COUNT {
            let receive = b.receive_vec(Selector::any(), 0);
            check(b.finish(receive), tag, length(tag));
        }
        b
    });
    for tag in refused..COUNT {
        while !try_send(&mut a, tag) {
            assert!(a.wait(Some(PATIENCE)), "no room was announced for message {tag}");
        }
    }
    // What a socket did not take at once needs this end's progress.
    a.step_until_finished(receiver);
}

pub fn short_sends_need_no_receive_while_there_is_budget(link: Link) {
    let mut p = link.pair();
    let lengths = [(8, 2000), (p.eager_max(), 20)];
    for (len, count) in lengths {
        for tag in 0..count {
            let send = p.a.put(tag, pattern(tag, len));
            p.on_a(send).result.unwrap();
        }
    }
    assert_eq!(p.a.counts().rendezvous_sent, 0);
    for (len, count) in lengths {
        (0..count).for_each(|tag| assert_eq!(check(p.take(Selector::any()), tag, len).tag, tag));
    }
}

pub fn departed_peers_messages_hold_new_senders_back_and_are_all_kept(link: Link) {
    let contexts = link.contexts(&[("memory_budget", "256KiB"), ("eager_max", "16KiB")]);
    let mut server = contexts[1].worker().unwrap();
    let mut kept = 0;
    let mut held = loop {
        let mut client = contexts[0].worker().unwrap();
        let (to_server, to_client, _) = link.join(&mut client, &mut server);
        let (a, b) = (End::new(client, to_server), End::new(server, to_client));
        let mut p = Pair { a, b, contexts: contexts.clone(), cable: None };
        let send = p.a.put(kept, pattern(kept, MAX_TRY_SEND));
        p.until(|p| p.b.counts().messages_received == 1);
        if p.b.counts().rendezvous_received == 1 {
            break (p, send);
        }
        let close = p.a.close_other();
        p.on_a(send).result.and(p.on_a(close).result).unwrap();
        p.until(|p| p.b.events().iter().any(|event| matches!(event, Event::Closed { .. })));
        (server, kept) = (p.b.worker, kept + 1);
        assert!(kept as usize * MAX_TRY_SEND <= 512 << 10, "{kept} messages are kept");
    };
    let (p, send) = &mut held;
    assert!(kept as usize * MAX_TRY_SEND >= 256 << 10, "only {kept} messages are kept");
    assert_eq!(p.a.worker.try_send(p.a.to(0), b"").unwrap_err().kind(), ErrorKind::WouldBlock);
    p.settle();

    (0..=kept).for_each(|tag| _ = check(p.take(Selector::any()), tag, MAX_TRY_SEND));
    p.on_a(*send).result.unwrap();
    p.try_send(p.a.to(0), &[0; MAX_TRY_SEND]);
}
