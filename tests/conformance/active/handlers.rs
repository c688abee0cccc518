//! Setting handlers, when they run, and what happens when there is none or one panics.

use super::*;

pub fn a_handler_can_be_replaced_and_removed(link: Link) {
    let mut p = link.pair();
    let old = handle(&mut p.b, 1, |_, message| message.len());
    p.a.raise(1, vec![0; 1]);
    assert_eq!(p.next(&old), 1);
    let new = handle(&mut p.b, 1, |_, message| message.len());
    p.a.raise(1, vec![0; 2]);
    assert_eq!(p.next(&new), 2);
    p.b.remove_handler(1);
    p.b.remove_handler(u16::MAX);
    p.a.raise(1, vec![0; 3]);
    p.until(|p| p.b.counts().unhandled == 1);
    assert_eq!([old.try_recv(), new.try_recv()], [Err(TryRecvError::Disconnected); 2]);
}

pub fn a_continuation_outlives_its_handler(link: Link) {
    let mut p = link.pair();
    let (tell, payloads) = mpsc::channel();
    let ran = handle(&mut p.b, 1, move |responder, m| responder.receive_vec(m, report(&tell)));
    p.a.raise(1, pattern(1, 3 * LONG));
    p.next(&ran);
    p.b.remove_handler(1);
    check(p.next(&payloads), 1, 3 * LONG);
}

pub fn an_unknown_id_is_counted_and_harms_nothing(link: Link) {
    let mut p = link.pair();
    let payloads = collect(&mut p.b, 5);
    for id in [0, 4, 6, u16::MAX] {
        let [short, long] = BOTH.map(|len| p.a.raise(id, pattern(1, len)));
        p.a.raise(5, pattern(2, SHORT));
        p.on_a(short).result.unwrap();
        check_returned(p.on_a(long), ErrorKind::Declined, 1, LONG);
        check(p.next(&payloads), 2, SHORT);
    }
    assert_eq!((p.b.counts().unhandled, p.a.counts().unhandled), (8, 0));
    assert_eq!(p.b.probe(Selector::any()).unwrap(), None);
}

pub fn a_handler_that_panics_loses_only_that_message(link: Link) {
    let mut p = link.pair();
    let lengths = handle(&mut p.b, 1, |_, message| {
        assert!(message.len() < SHORT, "this handler panics on purpose");
        message.len()
    });
    let sends = [1, SHORT, 2, LONG, 3].map(|len| p.a.raise(1, pattern(1, len)));
    assert_eq!([(); 3].map(|()| p.next(&lengths)), [1, 2, 3]);
    check_returned(p.on_a(sends[3]), ErrorKind::Declined, 1, LONG);
    assert_eq!(p.b.counts().unhandled, 2);
    p.assert_unharmed();
}

pub fn what_a_handler_began_before_it_panicked_goes_on(link: Link) {
    let mut p = link.pair();
    let (tell, payloads) = mpsc::channel();
    p.b.set_handler(1, move |responder, message| {
        responder.send(Envelope::new(message.peer(), 1), pattern(2, message.len())).unwrap();
        responder.receive_vec(message, report(&tell));
        panic!("this handler panics on purpose");
    });
    for len in BOTH {
        let (send, answer) = (p.a.raise(1, pattern(1, len)), p.a.get(1, len));
        check(p.next(&payloads), 1, len);
        check(p.on_a(answer), 2, len);
        p.on_a(send).result.unwrap();
    }
}

pub fn a_continuation_that_panics_harms_nothing(link: Link) {
    let mut p = link.pair();
    let (tell, payloads) = mpsc::channel();
    p.b.set_handler(1, move |responder, message| {
        let then = report(&tell);
        responder.receive_vec(message, |responder, done| {
            then(responder, done);
            panic!("this continuation panics on purpose");
        });
    });
    for len in BOTH.repeat(2) {
        let send = p.a.raise(1, pattern(1, len));
        check(p.next(&payloads), 1, len);
        p.on_a(send).result.unwrap();
    }
    p.assert_unharmed();
}

pub fn handlers_run_during_blocking_calls(link: Link) {
    let Pair { mut a, mut b, .. } = link.pair_with(&[("spin", "0")]);
    echo(&mut b, 1);
    let blocked = std::thread::spawn(move || {
        b.receive_blocking(Selector::tag(1).deadline(far()), &mut []).unwrap();
        b.worker.send_blocking(b.to(2).synchronous().deadline(far()), &[]).unwrap();
        b.probe_blocking(Selector::tag(3).deadline(far())).unwrap();
        let receive = b.receive_vec(Selector::tag(4).deadline(far()), 0);
        b.wait_for(receive).result.unwrap();
        b
    });
    for tag in 1..=4 {
        for len in BOTH {
            let call = a.ask(1, pattern(tag, len));
            check(a.finish(call), tag, len);
        }
        let release = if tag == 2 { a.get(tag, 0) } else { a.put(tag, Vec::new()) };
        a.finish(release).result.unwrap();
    }
    a.step_until_finished(blocked);
}

pub fn a_handler_that_ran_is_news_once(link: Link) {
    let mut p = link.pair_with(&[("spin", "0")]);
    let ran = handle(&mut p.b, 1, |_, _| ());
    while p.b.wait(Some(std::time::Duration::ZERO)) {}
    p.retry(|a| a.worker.try_send_active(a.at(1), &[1]));
    assert!(p.b.wait(Some(PATIENCE)));
    assert_eq!(ran.try_iter().count(), 1);
    assert!(p.b.next_completion().is_none());
    assert!(!p.b.wait(Some(std::time::Duration::from_millis(10))));
}
