//! Handlers, calls and replies through handles.

use std::sync::mpsc;
use std::thread;

use selvedge::*;

use crate::rig::*;

impl Pair {
    fn call(&self, id: u16, seed: u64, len: usize) -> Operation {
        self.a.call(Active::new(self.to_b, id), pattern(seed, len))
    }

    /// Has `b` promise a reply to each call, and leave it to the test.
    fn defer(&self, id: u16) -> impl Fn() -> Caller + use<> {
        let (tell, callers) = mpsc::channel();
        block_on(self.b.set_handler(id, move |_, message| _ = tell.send(message.promise_reply())))
            .unwrap();
        move || callers.recv_timeout(PATIENCE).unwrap().unwrap()
    }
}

#[test]
fn calls_from_many_threads_each_get_their_own_reply() {
    let length = |seed: u64| if seed % 100 == 3 { 300_000 } else { SHORT };
    Pair::on_each_transport(|p| {
        echo(&p.b, 1);
        thread::scope(|scope| {
            for seeds in (0..4).map(|thread| thread * 1000..thread * 1000 + 300) {
                let p = &p;
                scope.spawn(move || {
                    let calls = seeds.map(|seed| (seed, p.call(1, seed, length(seed))));
                    for (seed, call) in calls.collect::<Vec<_>>() {
                        check(block_on(call), seed, length(seed));
                    }
                });
            }
        });
    });
}

#[test]
fn a_handler_runs_on_the_progress_thread_until_it_is_removed() {
    let (p, (tell, threads)) = (Pair::new("shm"), mpsc::channel());
    block_on(p.b.set_handler(1, move |_, _| _ = tell.send(thread::current().id()))).unwrap();
    drop(p.a.send_active(Active::new(p.to_b, 1), Vec::new()));
    let progress_thread = on_progress_thread(&p.b, || thread::current().id());
    assert_eq!(threads.recv_timeout(PATIENCE), Ok(progress_thread));
    block_on(p.b.remove_handler(1)).unwrap();
    assert_eq!(block_on(p.call(1, 1, SHORT)).result.unwrap_err().kind(), ErrorKind::Declined);
    assert_eq!(threads.try_recv(), Err(mpsc::TryRecvError::Disconnected));
}

#[test]
fn another_thread_receives_a_claim_and_replies() {
    Pair::on_each_transport(|p| {
        let (tell, requests) = mpsc::channel();
        let handler = p.b.set_handler(1, move |responder, message| {
            _ = tell.send((responder.claim(message).unwrap(), message.promise_reply().unwrap()));
        });
        block_on(handler).unwrap();
        for len in [0, SHORT, LONG] {
            let call = p.call(1, 1, len);
            let (claim, caller) = requests.recv_timeout(PATIENCE).unwrap();
            check(block_on(p.b.receive_vec(Selector::claimed(claim))), 1, len);
            p.b.reply(caller, pattern(2, len));
            check(block_on(call), 2, len);
        }
    });
}

#[test]
fn a_handler_can_use_its_own_handle_past_the_depth_of_the_queue() {
    let p = Pair::new("shm");
    let (b, (tell, numbers)) = (p.b.clone(), mpsc::channel());
    block_on(p.a.set_handler(2, move |_, message| _ = tell.send(message.len()))).unwrap();
    let handler = p.b.set_handler(1, move |_, message| {
        (0..3000).for_each(|len| drop(b.send_active(Active::new(message.peer(), 2), vec![0; len])));
        b.reply(message.promise_reply().unwrap(), pattern(1, SHORT));
        drop(b.remove_handler(1));
    });
    block_on(handler).unwrap();
    check(block_on(p.call(1, 0, 0)), 1, SHORT);
    (0..3000).for_each(|len| assert_eq!(numbers.recv_timeout(PATIENCE), Ok(len)));
}

#[test]
fn a_panicking_handler_leaves_its_engine_running() {
    let p = Pair::new("shm");
    block_on(p.b.set_handler(1, |_, _| panic!("this handler panics on purpose"))).unwrap();
    echo(&p.b, 2);
    for len in [SHORT, LONG] {
        assert_eq!(block_on(p.call(1, 1, len)).result.unwrap_err().kind(), ErrorKind::Declined);
        check(block_on(p.call(2, 2, len)), 2, len);
    }
}

#[test]
fn calls_dropped_or_forgotten_at_any_moment_leave_nothing_waiting() {
    Pair::on_each_transport(|p| {
        echo(&p.b, 1);
        for turns in 0..60 {
            let len = if turns % 3 == 0 { LONG } else { SHORT };
            let call = p.call(1, 1, len);
            (0..turns).for_each(|_| thread::yield_now());
            match turns % 10 {
                8 => std::mem::forget(call),
                9 => until_done(&call),
                _ => drop(call),
            }
            check(block_on(p.call(1, turns, SHORT)), turns, SHORT);
        }
        // Neither a request nor a reply is left for a close to wait for.
        block_on(p.a.flush(p.to_b)).result.unwrap();
        block_on(p.b.flush(block_on(p.b.peer(p.a.address())).unwrap())).result.unwrap();
        assert_eq!(block_on(p.a.probe(Selector::any())).unwrap(), None);
    });
}

#[test]
fn a_dropped_active_send_goes_on_with_its_own_copy_of_the_header() {
    let (p, (tell, seen)) = (Pair::new("shm"), mpsc::channel());
    let handler = p.b.set_handler(1, move |responder, message| {
        let (tell, header) = (tell.clone(), message.header().to_vec());
        responder.receive_vec(message, move |_, done| _ = tell.send((header, done)));
    });
    block_on(handler).unwrap();
    for (header_len, len) in [(0, SHORT), (MAX_HEADER, SHORT), (5, LONG), (MAX_HEADER, LONG)] {
        let mut header = pattern(1, header_len);
        drop(p.a.send_active(Active::new(p.to_b, 1).header(&header), pattern(2, len)));
        header.fill(0);
        let (header, done) = seen.recv_timeout(PATIENCE).unwrap();
        assert!(header == pattern(1, header_len));
        check(done, 2, len);
    }
}

#[test]
fn a_call_that_is_cancelled_or_late_or_whose_engine_stops_returns_its_payload() {
    let p = Pair::new("shm");
    let next_caller = p.defer(1);
    let soon = std::time::Instant::now() + std::time::Duration::from_millis(5);
    let late = p.a.call(Active::new(p.to_b, 1).deadline(soon), pattern(1, SHORT));
    let returned = |call: Operation| {
        let done = block_on(call);
        assert_eq!(done.buffer.into_vec(), pattern(1, SHORT));
        done.result.unwrap_err().kind()
    };
    assert_eq!(returned(late), ErrorKind::TimedOut);
    let [cancelled, stranded] = [(); 2].map(|()| p.call(1, 1, SHORT));
    let [.., caller] = [(); 3].map(|()| next_caller());
    cancelled.cancel();
    assert_eq!(returned(cancelled), ErrorKind::Cancelled);

    let Pair { engine, a, b, to_b, .. } = p;
    drop(engine);
    for call in [stranded, a.call(Active::new(to_b, 1), pattern(1, SHORT))] {
        assert!(matches!(returned(call), ErrorKind::Closed | ErrorKind::PeerClosed));
    }
    b.reply(caller, Vec::new());
    assert!(block_on(b.set_handler(1, |_, _| {})).is_err());
}

#[test]
fn two_progress_threads_never_wait_for_room_in_each_others_queues() {
    let (p, (tell, done)) = (Pair::new("shm"), mpsc::channel());
    let both_running = std::sync::Arc::new(std::sync::Barrier::new(2));
    for (own, other) in [(&p.a, p.b.clone()), (&p.b, p.a.clone())] {
        let (tell, both_running) = (tell.clone(), both_running.clone());
        block_on(own.set_handler(1, move |_, _| {
            both_running.wait();
            (0..5000).for_each(|_| drop(other.remove_handler(2)));
            _ = tell.send(());
        }))
        .unwrap();
        let myself = block_on(own.peer(own.address())).unwrap();
        block_on(own.connect(myself)).result.unwrap();
    }
    let selves = [&p.a, &p.b].map(|own| (own, block_on(own.peer(own.address())).unwrap()));
    for (own, myself) in selves {
        drop(own.send_active(Active::new(myself, 1), Vec::new()));
    }
    let ended = (0..2).filter(|_| done.recv_timeout(PATIENCE).is_ok()).count();
    if ended < 2 {
        // Dropping the engine would wait for its threads.
        std::mem::forget(p);
    }
    assert_eq!(ended, 2);
}

#[test]
fn a_call_that_was_promised_a_reply_can_be_declined_later() {
    Pair::on_each_transport(|pair| {
        let (report, callers) = std::sync::mpsc::channel();
        let handler =
            pair.b.set_handler(1, move |_, message| _ = report.send(message.promise_reply()));
        handler.wait().unwrap();
        let call = pair.a.call(Active::new(pair.to_b, 1), Vec::new());
        pair.b.decline(callers.recv_timeout(PATIENCE).unwrap().unwrap());
        assert_eq!(block_on(call).result.unwrap_err().kind(), ErrorKind::Declined);
    });
}
