//! The handler chooses where a payload goes, puts the choice off, or declines.

use super::*;
use crate::buffers::{Kind, WRITABLE, make, start_of};

/// Has the next message's payload received into `room`.
fn receive_into(worker: &mut Worker, room: Buffer) -> Receiver<Completion> {
    let ((tell, told), mut room) = (mpsc::channel(), Some(room));
    worker.set_handler(1, move |responder, message| {
        responder.receive(message, room.take().unwrap(), report(&tell));
    });
    told
}

pub fn a_payload_of_every_kind_lands_in_the_buffer_that_its_handler_chose(link: Link) {
    let mut p = link.pair();
    let mut seed = 0;
    for len in [0, SHORT, 300_001] {
        for from in WRITABLE.into_iter().chain([Kind::Bytes, Kind::SharedBytes]) {
            for into in WRITABLE {
                println!("{len} bytes from {from:?} into {into:?}");
                seed += 1;
                let (mut source, mut sink) = (Vec::new(), Vec::new());
                let sent = make(from, &pattern(seed, len), &p.contexts[0], &mut source);
                let room = make(into, &vec![0; len + 9], &p.contexts[1], &mut sink);
                let starts = (start_of(&sent), start_of(&room));
                let landed = receive_into(&mut p.b, room);
                let active = p.a.at(1).header(b"three");
                let send = p.a.send_active(active, sent, 0);
                let (sent, got) = (p.on_a(send), p.next(&landed));
                assert_eq!((start_of(&sent.buffer), start_of(&got.buffer)), starts);
                check(sent, seed, len);
                check(got, seed, len);
            }
        }
    }
}

pub fn a_destination_that_is_too_small_keeps_the_front(link: Link) {
    let mut p = link.pair();
    for (len, room) in BOTH.into_iter().flat_map(|len| [(len, 0), (len, 7), (len, len - 1)]) {
        let landed = receive_into(&mut p.b, Vec::with_capacity(room).into());
        let send = p.a.raise(1, pattern(1, len));
        let error = check_returned(p.next(&landed), ErrorKind::Truncated, 1, room);
        assert_eq!(error.status().unwrap().len, len);
        p.on_a(send).result.unwrap();
    }
}

pub fn a_read_only_destination_is_refused_and_leaves_no_sender_waiting(link: Link) {
    let mut p = link.pair();
    for len in BOTH {
        let landed = receive_into(&mut p.b, bytes::Bytes::from(pattern(2, len)).into());
        let send = p.a.raise(1, pattern(1, len));
        check_returned(p.next(&landed), ErrorKind::InvalidInput, 2, len);
        let refusal = p.on_a(send).result.err().map(|error| error.kind());
        assert_eq!(refusal, (len == LONG).then_some(ErrorKind::Declined));
    }
}

pub fn claimed_payloads_are_received_later_in_any_order(link: Link) {
    let mut p = link.pair();
    let claims = claim_all(&mut p.b, 1);
    let lengths = [SHORT, LONG, 0, MAX_TRY_SEND, BARELY_LONG];
    let sends = lengths.map(|len| p.a.raise(1, pattern(len as u64, len)));
    let claims = lengths.map(|len| (p.next(&claims), len));
    p.assert_unharmed();
    assert!(!p.a.has_ended(sends[1]));
    assert_eq!(p.b.probe(Selector::any()).unwrap(), None);
    for (claim, len) in claims.into_iter().rev() {
        assert_eq!((claim.status().len, claim.status().peer), (len, p.b.other));
        check(p.take(Selector::claimed(claim)), len as u64, len);
        assert!(p.take(Selector::claimed(claim)).result.is_err());
    }
    sends.into_iter().for_each(|send| _ = p.on_a(send).result.unwrap());
}

pub fn a_cancelled_receive_of_a_claimed_payload_leaves_the_claim_good(link: Link) {
    let mut p = link.pair();
    let claims = claim_all(&mut p.b, 1);
    let send = p.a.raise(1, pattern(1, LONG));
    let claim = p.next(&claims);
    let receive = p.b.receive_vec(Selector::claimed(claim), 0);
    p.b.cancel(receive);
    assert_eq!(failure(p.on_b(receive)), (ErrorKind::Cancelled, Outcome::NotDone));
    assert_eq!(p.b.probe(Selector::any()).unwrap(), None);
    check(p.take(Selector::claimed(claim)), 1, LONG);
    p.on_a(send).result.unwrap();
}

pub fn a_long_payload_is_taken_only_once(link: Link) {
    let mut p = link.pair();
    let [(tell_first, first), (tell_second, second)] = [(); 2].map(|()| mpsc::channel());
    let claims = handle(&mut p.b, 1, move |responder, message| {
        responder.receive_vec(message, report(&tell_first));
        responder.receive_vec(message, report(&tell_second));
        responder.claim(message)
    });
    let send = p.a.raise(1, pattern(1, LONG));
    assert_eq!(p.next(&claims).unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(failure(p.next(&second)).0, ErrorKind::InvalidInput);
    check(p.next(&first), 1, LONG);
    p.on_a(send).result.unwrap();
}

pub fn a_long_payload_that_is_not_taken_is_declined(link: Link) {
    let mut p = link.pair();
    let lengths = handle(&mut p.b, 1, |_, message| message.len());
    let (long, short) = (p.a.raise(1, pattern(1, LONG)), p.a.raise(1, pattern(2, SHORT)));
    let flush = p.a.flush_other();
    let error = check_returned(p.on_a(long), ErrorKind::Declined, 1, LONG);
    assert_eq!(error.peer(), Some(p.a.other));
    p.on_a(short).result.unwrap();
    p.on_a(flush).result.unwrap();
    assert!(lengths.try_iter().eq([LONG, SHORT]));
    assert_eq!(p.b.counts().unhandled, 0);
    p.assert_unharmed();
}

/// Credit or a table's slot that each one leaked would run out.
pub fn payloads_that_are_declined_or_claimed_use_nothing_up(link: Link) {
    let mut p = link.pair_with(&[("memory_budget", "0")]);
    p.b.set_handler(1, |_, _| {});
    let claims = claim_all(&mut p.b, 2);
    let long = bytes::Bytes::from(vec![0; BARELY_LONG]);
    for seed in 0..300 {
        let declined = [1, 3].map(|id| p.a.raise(id, long.clone()));
        p.a.raise(2, pattern(seed, 4000));
        let claim = p.next(&claims);
        check(p.take(Selector::claimed(claim)), seed, 4000);
        for send in declined {
            assert_eq!(failure(p.on_a(send)).0, ErrorKind::Declined);
        }
    }
    // A try-send needs credit.
    p.try_send(p.a.to(1), &pattern(1, MAX_TRY_SEND));
    check(p.take(Selector::any()), 1, MAX_TRY_SEND);
}
