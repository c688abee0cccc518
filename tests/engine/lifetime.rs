//! Starting and stopping an engine.

use std::thread;

use selvedge::*;

use crate::rig::*;

#[test]
fn an_engine_needs_at_least_one_thread() {
    let error = Engine::with_threads(&builder("shm").build().unwrap(), 0).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
}

#[test]
fn a_dropped_engine_ends_what_is_pending_and_refuses_what_follows() {
    Pair::on_each_transport(|p| {
        block_on(p.a.next_event()).unwrap();
        let pending = [p.put(1, LONG), p.b.receive(Selector::tag(2), vec![0; LONG])];
        let Pair { engine, a, b, to_b, .. } = p;
        drop(engine);
        let to = Envelope::new(to_b, 1);
        let later = [a.send(to, vec![0; LONG]), b.receive(Selector::any(), vec![0; LONG])];
        for operation in pending.into_iter().chain(later) {
            assert!(operation.is_done());
            operation.cancel();
            let done = operation.wait();
            let error = done.result.unwrap_err();
            assert!(matches!(error.kind(), ErrorKind::Closed | ErrorKind::PeerClosed), "{error}");
            assert_eq!(done.buffer.len(), LONG);
        }
        assert!(block_on(a.peer(b.address())).is_err() && block_on(a.next_event()).is_err());
        assert!((0..3000).all(|_| a.flush(to_b).is_done()));
    });
}

#[test]
fn threads_that_submit_while_the_engine_stops_are_all_answered() {
    for _ in 0..10 {
        let Pair { engine, a, to_b, .. } = Pair::new("shm");
        thread::scope(|scope| {
            let submit = || (0..2000).map(|_| a.flush(to_b)).collect::<Vec<_>>();
            let submitters = [scope.spawn(submit), scope.spawn(submit)];
            drop(engine);
            for submitter in submitters {
                submitter.join().unwrap().iter().for_each(until_done);
            }
        });
    }
}

#[test]
fn a_dropped_engine_still_delivers_what_was_submitted() {
    let context = builder("shm").force("linger", "60s").build().unwrap();
    let (sender, receiver) = (Engine::new(&context).unwrap(), Engine::new(&context).unwrap());
    let (a, b) = (sender.handle(), receiver.handle());
    let to_b = block_on(a.peer(b.address())).unwrap();
    let receives: Vec<_> = (0..3000).map(|_| b.receive_vec(Selector::any())).collect();
    // A waker can fill the queue to overflowing and drop the engine, all on the engine's thread.
    on_progress_thread(&a.clone(), move || {
        (0..3000).for_each(|tag| drop(a.send(Envelope::new(to_b, tag), vec![1])));
        drop(sender);
    });
    for (tag, receive) in (0..).zip(receives) {
        assert_eq!(block_on(receive).result.unwrap().tag, tag);
    }
}
