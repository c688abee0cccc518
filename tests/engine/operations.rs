//! Operations from any thread, awaited or waited for.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use selvedge::*;

use crate::rig::*;

#[test]
fn handles_are_shared_and_workers_move_between_threads() {
    fn shared<T: Clone + Send + Sync + 'static>(_: &T) {}
    fn moves<T: Send + 'static>(value: T) -> T {
        thread::spawn(|| value).join().unwrap()
    }
    let Pair { engine, a, to_b, .. } = Pair::new("shm");
    let context = builder("shm").build().unwrap();
    let worker = moves(context.worker().unwrap());
    shared(&(a.clone(), context, worker.waker(), worker.address().clone()));
    let (_engine, path) = moves((engine, a.path(to_b)));
    assert_eq!(path.wait().unwrap().unwrap().transport, Transport::Shm);
}

#[test]
fn each_of_many_threads_keeps_its_order_past_the_depth_of_the_queue() {
    const EACH: u64 = 3000;
    let length = |number: u64| if number % 500 == 3 { 100_000 } else { 8 };
    Pair::on_each_transport(|Pair { engine: _engine, a, b, to_b, .. }| {
        thread::scope(|scope| {
            for tag in 0..4 {
                let (a, b) = (a.clone(), b.clone());
                scope.spawn(move || {
                    let to = |number| Envelope::new(to_b, tag).immediate(number);
                    let sends = (0..EACH).map(|n| a.send(to(n), vec![n as u8; length(n)]));
                    for send in sends.collect::<Vec<_>>() {
                        block_on(send).result.unwrap();
                    }
                });
                scope.spawn(move || {
                    let receives = (0..EACH).map(|_| b.receive_vec(Selector::tag(tag)));
                    for (n, receive) in (0..).zip(receives.collect::<Vec<_>>()) {
                        let done = block_on(receive);
                        assert_eq!(done.result.unwrap().immediate, Some(n));
                        assert!(done.buffer.into_vec() == vec![n as u8; length(n)]);
                    }
                });
            }
        });
    });
}

#[test]
fn operations_can_be_awaited_or_waited_for() {
    Pair::on_each_transport(|p| {
        for round in 0..200 {
            let len = if round % 40 == 0 { LONG } else { SHORT };
            let receive = p.b.receive(Selector::tag(1), Vec::with_capacity(len));
            let send = p.put(round, len);
            let (sent, got) = match round % 2 {
                0 => block_on(async { (send.await, receive.await) }),
                _ => (send.wait(), receive.wait()),
            };
            assert_eq!((sent.result.unwrap().len, got.result.unwrap().len), (len, len));
            assert!(got.buffer.into_vec() == sent.buffer.into_vec());
        }
    });
}

#[test]
fn an_operation_can_be_waited_for_while_its_thread_exits() {
    struct Farewell(Handle, mpsc::Sender<ErrorKind>);
    impl Drop for Farewell {
        fn drop(&mut self) {
            let soon = Instant::now() + Duration::from_millis(5);
            let done = self.0.receive_vec(Selector::any().deadline(soon)).wait();
            _ = self.1.send(done.result.unwrap_err().kind());
        }
    }
    thread_local!(static LAST: std::cell::Cell<Option<Farewell>> = const { std::cell::Cell::new(None) });
    let (p, (report, result)) = (Pair::new("shm"), mpsc::channel());
    let handle = p.a.clone();
    thread::spawn(move || {
        LAST.set(Some(Farewell(handle.clone(), report.clone())));
        // The library's own thread-locals are made later, and so are destroyed sooner.
        drop(Farewell(handle, report));
    });
    assert_eq!([(); 2].map(|()| result.recv_timeout(PATIENCE).unwrap()), [ErrorKind::TimedOut; 2]);
}

#[test]
fn cancellation_and_deadlines_return_the_buffer() {
    Pair::on_each_transport(|p| {
        for kind in [ErrorKind::Cancelled, ErrorKind::TimedOut] {
            for operation in [p.put(1, LONG), p.b.receive(Selector::tag(2), vec![0; LONG])] {
                match kind {
                    ErrorKind::Cancelled => operation.cancel(),
                    _ => operation.set_deadline(Instant::now() + Duration::from_millis(10)),
                }
                let done = block_on(operation);
                let error = done.result.unwrap_err();
                assert_eq!((error.kind(), error.outcome()), (kind, Outcome::NotDone));
                assert_eq!(done.buffer.into_vec().capacity(), LONG);
            }
        }
        drop(p.put(2, SHORT));
        p.expect(2, SHORT);
    });
}

#[test]
fn a_listener_is_dialled_by_host_and_port() {
    for transports in ["shm,tcp", "tcp"] {
        let context = builder(transports).force("key", "a test's key").build().unwrap();
        let engine = Engine::with_threads(&context, 2).unwrap();
        let [server, client] = engine.handles() else { unreachable!() };
        let bound = block_on(server.listen("127.0.0.1:0")).unwrap();
        let peer = block_on(client.dial(&bound.to_string())).result.unwrap().peer;
        let Ok(Event::Arrived { peer: caller, .. }) = block_on(server.next_event()) else {
            panic!()
        };
        block_on(server.stop_listening()).unwrap();

        drop(server.send(Envelope::new(caller, 1), vec![7]));
        let done = block_on(client.receive_vec(Selector::any().from(peer)));
        assert_eq!(done.buffer.into_vec(), [7]);
        assert_eq!(block_on(client.counters(peer)).unwrap().unwrap().messages_received, 1);
        assert_eq!(block_on(client.metrics()).unwrap().peers[0].counts.tagged.received, 1);
        let transport = block_on(client.path(peer)).unwrap().unwrap().transport;
        assert_eq!(transport == Transport::Shm, transports.contains("shm"));
        assert!(block_on(client.dial("127.0.0.1")).result.is_err());
    }
}

#[test]
fn a_cancel_never_overtakes_an_operation_that_a_waker_started() {
    let p = Pair::new("shm");
    let b = p.b.clone();
    let start = move || (0..3000).map(|_| b.receive_vec(Selector::any())).collect::<Vec<_>>();
    for receive in on_progress_thread(&p.b, start).into_iter().rev() {
        receive.cancel();
        assert_eq!(block_on(receive).result.unwrap_err().kind(), ErrorKind::Cancelled);
    }
}
