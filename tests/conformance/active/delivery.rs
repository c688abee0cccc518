//! Active messages arrive whole, once and in order.

use super::*;
use crate::sizes::lengths;

struct Seen {
    peer: Peer,
    header: Vec<u8>,
    len: usize,
    in_place: Option<Vec<u8>>,
}

/// A handler that reports what it sees, and then what it receives.
struct Witness(Receiver<Seen>, Receiver<Completion>);

impl Witness {
    fn new(worker: &mut Worker) -> Self {
        let (tell, payloads) = mpsc::channel();
        let seen = handle(worker, 1, move |responder, message| {
            responder.receive_vec(message, report(&tell));
            let (header, in_place) = (message.header().into(), message.payload().map(Vec::from));
            Seen { peer: message.peer(), header, len: message.len(), in_place }
        });
        Self(seen, payloads)
    }

    #[track_caller]
    fn expect(&self, p: &mut Pair, header: &[u8], len: usize) {
        let (seen, case) = (p.next(&self.0), format!("{} and {len} bytes", header.len()));
        assert!((seen.peer, seen.len) == (p.b.other, len) && seen.header == header, "{case}");
        match seen.in_place {
            Some(payload) => assert!(payload == pattern(len as u64, len), "{case}"),
            None => assert!(header.len() + len > MAX_TRY_SEND, "{case} were not in place"),
        }
        assert_eq!(check(p.next(&self.1), len as u64, len).peer, p.b.other);
    }

    #[track_caller]
    fn cross(&self, p: &mut Pair, header_len: usize, len: usize) {
        let header = pattern(!(len as u64), header_len);
        let active = p.a.at(1).header(&header);
        let send = p.a.send_active(active, pattern(len as u64, len), 77);
        self.expect(p, &header, len);
        let sent = p.on_a(send);
        assert_eq!(sent.token, 77);
        check(sent, len as u64, len);
    }
}

pub fn an_active_message_of_every_length_arrives(link: Link) {
    let mut p = link.pair();
    let witness = Witness::new(&mut p.b);
    for len in lengths(p.eager_max(), 2 << 20) {
        witness.cross(&mut p, [0, 3, 8][len % 3], len);
    }
}

pub fn a_header_of_every_length_arrives_with_a_payload_on_either_side_of_the_limit(link: Link) {
    let mut p = link.pair();
    let witness = Witness::new(&mut p.b);
    for header in lengths(MAX_HEADER, MAX_HEADER) {
        for len in [0, MAX_TRY_SEND - header, MAX_TRY_SEND - header + 1] {
            witness.cross(&mut p, header, len);
        }
    }
    witness.cross(&mut p, MAX_HEADER, LONG);
}

pub fn short_payloads_are_in_place_whatever_the_settings(link: Link) {
    for setting in [("eager_max", "0"), ("eager_max", "16MiB"), ("memory_budget", "0")] {
        let mut p = link.pair_with(&[setting]);
        let witness = Witness::new(&mut p.b);
        for (header, len) in [(0, 0), (MAX_HEADER, MAX_HEADER), (0, MAX_TRY_SEND), (9, 70_000)] {
            (0..4).for_each(|_| witness.cross(&mut p, header, len));
        }
    }
}

pub fn an_active_try_send_takes_every_length_up_to_its_limit(link: Link) {
    let mut p = link.pair();
    let witness = Witness::new(&mut p.b);
    for total in lengths(MAX_HEADER, MAX_TRY_SEND) {
        let header = pattern(7, [0, total / 2, total.min(MAX_HEADER)][total % 3]);
        let (active, len) = (p.a.at(1).header(&header), total - header.len());
        let active = if total % 2 == 0 { active } else { active.more() };
        p.retry(|a| a.try_send_active(active, &pattern(len as u64, len)));
        witness.expect(&mut p, &header, len);
    }
}

pub fn what_is_past_a_limit_is_refused_and_never_arrives(link: Link) {
    let mut p = link.pair();
    let seen = handle(&mut p.b, 1, |_, _| ());
    let header = [0; MAX_HEADER + 1];
    let stranger = Active::new(Peer::from_bits(u64::MAX - 1), 1);
    for active in [p.a.at(1).header(&header), stranger] {
        for len in BOTH {
            let starts =
                [p.a.send_active(active, pattern(1, len), 0), p.a.call(active, pattern(1, len), 0)];
            for request in starts {
                let done = p.on_a(request);
                let kind = done.result.as_ref().unwrap_err().kind();
                assert!(
                    matches!(kind, ErrorKind::InvalidInput | ErrorKind::PeerClosed),
                    "{kind:?}"
                );
                assert_eq!(check_returned(done, kind, 1, len).outcome(), Outcome::NotDone);
            }
        }
        assert_ne!(p.a.try_send_active(active, &[]).unwrap_err().kind(), ErrorKind::WouldBlock);
    }
    for (front, len) in [(MAX_HEADER + 1, 0), (0, MAX_TRY_SEND + 1), (1, MAX_TRY_SEND)] {
        let active = p.a.at(1).header(&header[..front]);
        let error = p.a.try_send_active(active, &vec![0; len]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
    }
    p.assert_unharmed();
    assert_eq!(seen.try_iter().count(), 0);
}

pub fn handlers_run_in_the_order_sent_whatever_the_form(link: Link) {
    const COUNT: u64 = 600;
    let mut p = link.pair_with(&[("memory_budget", "0")]);
    let (tell, order) = mpsc::channel();
    for id in [0, 1, u16::MAX] {
        let tell = tell.clone();
        p.b.set_handler(id, move |_, message| _ = tell.send((message.id(), number(message))));
    }
    let id = |n: u64| [0, 1, u16::MAX][n as usize % 3];
    for n in 0..COUNT {
        let header = n.to_le_bytes();
        let active = p.a.at(id(n)).header(&header);
        let active = if n % 4 == 0 { active.more() } else { active };
        let payload = vec![0; [0, 9000, SHORT, 200_000, SHORT][n as usize % 5]];
        match n % 7 {
            0 | 3 if payload.len() < 10_000 => p.retry(|a| a.try_send_active(active, &payload)),
            1 => _ = p.a.call(active, payload, 0),
            _ => _ = p.a.send_active(active, payload, 0),
        }
    }
    (0..COUNT).for_each(|n| assert_eq!(p.next(&order), (id(n), n)));
    p.settle();
    assert_eq!(order.try_iter().count(), 0);
}

pub fn active_and_tagged_messages_never_meet(link: Link) {
    let mut p = link.pair();
    let payloads = collect(&mut p.b, 0);
    for len in [0, SHORT, 20_000, LONG] {
        let waiting = p.b.receive_vec(Selector::any(), 0);
        p.a.raise(0, pattern(1, len));
        p.a.put(0, pattern(2, len));
        p.a.put(0, pattern(3, len));
        p.a.raise(0, pattern(4, len));
        // The message that nothing has asked for holds up no handler.
        [1, 4].into_iter().for_each(|seed| _ = check(p.next(&payloads), seed, len));
        check(p.on_b(waiting), 2, len);
        check(p.take(Selector::any()), 3, len);
        assert_eq!(p.b.probe(Selector::any()).unwrap(), None);
    }
}

pub fn handlers_run_while_unwanted_messages_have_spent_the_budget(link: Link) {
    let mut p = link.pair_with(&[("memory_budget", "0")]);
    (0..200).for_each(|tag| _ = p.a.put(tag, pattern(tag, 1000)));
    let witness = Witness::new(&mut p.b);
    for len in [SHORT, MAX_TRY_SEND, LONG] {
        witness.cross(&mut p, 0, len);
    }
    p.assert_unharmed();
    (0..200).for_each(|tag| _ = check(p.take(Selector::any()), tag, 1000));
}

pub fn a_worker_sends_active_messages_and_calls_to_itself(link: Link) {
    let mut end = link.lone_end(&[]);
    let payloads = collect(&mut end, 1);
    let in_place = handle(&mut end, 2, |_, m| (m.header().to_vec(), m.payload().map(Vec::from)));
    echo(&mut end, 3);
    for len in [0, SHORT, MAX_TRY_SEND, MAX_TRY_SEND + 1, LONG] {
        let (send, call) = (end.raise(1, pattern(1, len)), end.ask(3, pattern(2, len)));
        check(end.finish(send), 1, len);
        check(end.finish(call), 2, len);
        assert_eq!(check(payloads.try_recv().unwrap(), 1, len).peer, end.other);
        let unknown = end.ask(4, pattern(3, len));
        check_returned(end.finish(unknown), ErrorKind::Declined, 3, len);
    }
    let active = end.at(2).header(b"head");
    end.try_send_active(active, b"body").unwrap();
    assert!(end.wait(Some(PATIENCE)));
    assert_eq!(in_place.try_recv().unwrap(), (b"head".to_vec(), Some(b"body".to_vec())));
}

pub fn active_messages_and_calls_make_the_link(link: Link) {
    let mut p = link.strangers();
    let lengths = handle(&mut p.b, 1, |_, message| message.len());
    let sent = [SHORT, LONG, 0];
    sent.into_iter().for_each(|len| _ = p.a.raise(1, vec![0; len]));
    p.assert_unharmed();
    assert!(lengths.try_iter().eq(sent));
}
