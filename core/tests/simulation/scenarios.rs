//! Narrow orders of events, and frames that no sound peer sends.

use selvedge_core::frame::{Header, kind};
use selvedge_core::link::{Limits, Link, Put};
use selvedge_core::memory::Span;
use selvedge_core::sim::{self, Conditions};
use selvedge_core::{
    Access, Envelope, ErrorKind, Notify, Peer, Protocol, RemoteKey, Request, Rights, Selector,
    Target,
};

use crate::world::Worker;

const LONG: usize = 1000;

fn workers<const N: usize>() -> [Worker; N] {
    std::array::from_fn(|salt| Protocol::new(0, salt as u32))
}

/// Gives each side's handle for the other.
fn join(a: &mut Worker, b: &mut Worker, direct_chunk: Option<usize>) -> [Peer; 2] {
    let limits = Limits { eager_max: 64, chunk: 4096 };
    let conditions = Conditions {
        limits,
        capacity: 1024,
        delay: 0,
        batches: false,
        direct_chunk,
        read_chunk: None,
    };
    let ([near, far], _) = sim::pair(conditions, 1);
    [(a, near), (b, far)].map(|(worker, link)| {
        let peer = worker.add_peer("the peer".into());
        worker.attach(peer, link, "the peer".into());
        peer
    })
}

fn run(workers: &mut [&mut Worker]) {
    while workers.iter_mut().fold(false, |worked, worker| worker.progress() | worked) {}
}

fn receive_any(worker: &mut Worker) -> Request {
    worker.receive(Selector::any(), Target::Allocate, 0)
}

fn result(worker: &mut Worker, request: Request) -> Result<Vec<u8>, ErrorKind> {
    let finished = worker.take_finished(request).expect("it has ended");
    finished.result.map(|_| finished.memory).map_err(|error| error.kind())
}

#[test]
fn a_receive_whose_message_is_withdrawn_waits_again_unless_it_was_overtaken() {
    for overtaker in ["none", "receive", "claim"] {
        let [mut receiver, mut fickle, mut steady] = workers();
        let [from_fickle, _] = join(&mut fickle, &mut receiver, None);
        let [from_steady, _] = join(&mut steady, &mut receiver, None);
        let first = receive_any(&mut receiver);
        // It is too long for the cancellation's own turn at the link to send all of it.
        let withdrawn = fickle.send(Envelope::new(from_fickle, 0), vec![0; 1 << 20], 0);
        run(&mut [&mut receiver]);
        for byte in [1, 2] {
            steady.try_send(Envelope::new(from_steady, 0), &[byte]).unwrap();
        }
        run(&mut [&mut receiver]);
        match overtaker {
            "receive" => _ = receive_any(&mut receiver),
            "claim" => assert!(receiver.claim(&Selector::any()).unwrap().is_some()),
            _ => {}
        }
        fickle.cancel(withdrawn, ErrorKind::Cancelled);
        run(&mut [&mut receiver]);
        let expected = if overtaker == "none" { Ok(vec![1]) } else { Err(ErrorKind::Withdrawn) };
        assert_eq!(result(&mut receiver, first), expected, "overtaken by {overtaker}");
    }
}

#[test]
fn a_message_can_be_put_back_while_a_cancelled_pull_of_it_is_still_queued() {
    let [mut sender, mut receiver] = workers();
    let [to, _] = join(&mut sender, &mut receiver, Some(LONG));
    for tag in 0..16 {
        sender.send(Envelope::new(to, tag), vec![7; LONG], 0);
    }
    run(&mut [&mut receiver]);
    let cancelled = receive_any(&mut receiver);
    (1..16).for_each(|_| _ = receive_any(&mut receiver));
    receiver.cancel(cancelled, ErrorKind::Cancelled);
    let second = receive_any(&mut receiver);
    while receiver.is_pending(second) {
        assert!(receiver.progress());
    }
    let finished = receiver.take_finished(second).unwrap();
    receiver.put_back(finished.result.unwrap(), finished.arrival, finished.memory);
    run(&mut [&mut sender, &mut receiver]);
    let third = receive_any(&mut receiver);
    assert_eq!(result(&mut receiver, third), Ok(vec![7; LONG]));
}

#[test]
fn a_claim_that_is_undone_twice_or_after_its_receive_began_gives_one_message() {
    let [mut sender, mut receiver] = workers();
    let [to, _] = join(&mut sender, &mut receiver, None);
    sender.send(Envelope::new(to, 0), vec![7; LONG], 0);
    run(&mut [&mut receiver]);
    let claim = receiver.claim(&Selector::any()).unwrap().unwrap();
    (0..2).for_each(|_| receiver.unclaim(claim));
    let request = receiver.receive(Selector::claimed(claim), Target::Allocate, 0);
    receiver.unclaim(claim);
    assert_eq!(receiver.probe(&Selector::any()).unwrap(), None);
    run(&mut [&mut sender, &mut receiver]);
    assert_eq!(result(&mut receiver, request), Ok(vec![7; LONG]));
    assert_eq!(receiver.probe(&Selector::any()).unwrap(), None);
}

#[test]
fn an_absurd_length_cannot_overflow_the_counters() {
    let [mut sender, mut receiver] = workers();
    let [to, from] = join(&mut sender, &mut receiver, None);
    let body = [1, u64::MAX, 0].map(u64::to_le_bytes).concat();
    let link = sender.link_mut(to).unwrap();
    assert_eq!(link.put(Header::new(kind::RTS, 0, 0), &body[..], false), Put::Sent);
    sender.try_send(Envelope::new(to, 0), &[0; 3]).unwrap();
    run(&mut [&mut receiver]);
    assert_eq!(receiver.counters(from).unwrap().bytes_received, 2);
}

#[test]
fn a_refused_try_send_hears_that_its_peer_is_closing() {
    let [mut sender, mut receiver] = workers();
    let [to, from] = join(&mut sender, &mut receiver, None);
    // This RTS is never received, so the link stays up and no event comes.
    receiver.send(Envelope::new(from, 0), vec![0; LONG], 0);
    for _ in 0..2 {
        while sender.try_send(Envelope::new(to, 0), &[0; LONG]).is_ok() {}
        run(&mut [&mut sender, &mut receiver]);
    }
    sender.take_news();
    receiver.close(from, 0);
    run(&mut [&mut sender, &mut receiver]);
    assert!(sender.take_news());
    let error = sender.try_send(Envelope::new(to, 0), &[0; LONG]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::PeerClosed);
}

#[test]
fn flushes_of_all_report_each_failed_peer_once() {
    let [mut initiator, mut first, mut second] = workers();
    let peers = [&mut first, &mut second].map(|target| join(&mut initiator, target, None)[0]);
    for peer in peers {
        initiator.put(Access::new(peer, RemoteKey::from_bits(1), 0), vec![1], Notify::Token(0));
        initiator.fail_peer(peer, ErrorKind::PeerFailed, "it died".into());
    }
    let results = [(); 3].map(|()| {
        let flush = initiator.flush_memory(None, 0);
        initiator.take_finished(flush).unwrap().result.map(drop).map_err(|error| error.peer())
    });
    assert_eq!(results, [Err(Some(peers[0])), Err(Some(peers[1])), Ok(())]);
}

#[test]
fn a_target_checks_each_access_whatever_its_initiator_has_checked() {
    const KEY: u64 = 1;
    let (add, get) =
        (|add: u64| add.to_le_bytes().to_vec(), |len| [0, 0, len].map(u64::to_le_bytes).concat());
    let cases = [
        (true, kind::PUT, KEY, 56, vec![1; 8], Rights::WRITE),
        (false, kind::PUT, KEY, 57, vec![1; 8], Rights::ALL),
        (false, kind::PUT, KEY, u64::MAX, vec![1; 8], Rights::ALL),
        (false, kind::PUT, KEY, 0, vec![1; 8], Rights::READ | Rights::ATOMIC),
        (false, kind::PUT, KEY + 1, 0, vec![1; 8], Rights::ALL),
        (true, kind::SIGNAL, KEY, 56, add(1), Rights::ALL),
        (false, kind::SIGNAL, KEY, 64, add(1), Rights::ALL),
        (false, kind::SIGNAL, KEY, 4, add(1), Rights::ALL),
        (true, kind::GET, KEY, 0, get(64), Rights::READ),
        (false, kind::GET, KEY, 0, get(65), Rights::ALL),
        (false, kind::GET, KEY, 0, get(8), Rights::WRITE),
    ];
    for (case, (is_allowed, verb, key, offset, body, rights)) in cases.into_iter().enumerate() {
        // The region has room on both sides, where a stray write shows.
        let mut words = [0_u64; 24];
        let [mut initiator, mut target] = workers();
        let [to, from] = join(&mut initiator, &mut target, None);
        let region = Span::new(words.as_mut_ptr().wrapping_add(8).cast(), 64);
        // SAFETY: the words outlive the target.
        unsafe { target.grant(from, RemoteKey::from_bits(KEY), region, rights) };
        let link = initiator.link_mut(to).unwrap();
        assert_eq!(link.put(Header::new(verb, key, offset), &body[..], false), Put::Sent);
        run(&mut [&mut target]);
        let error = target.try_send(Envelope::new(from, 0), &[]).err();
        let is_refused = error.is_some_and(|error| error.to_string().contains("does not allow"));
        assert_eq!(is_refused, !is_allowed, "case {case}");
        assert_eq!(words != [0; 24], is_allowed && verb != kind::GET, "case {case}");
    }
}
