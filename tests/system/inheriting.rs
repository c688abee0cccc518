//! A forked child tries everything on what it inherits, while its parent's traffic goes on.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::task::{self, Poll};
use std::time::Duration;

use selvedge::*;

use crate::forked::fork;
use crate::node::{Node, deadline, payload};
use crate::process::{PATIENCE, Process, assert_has, pair};

on_each! {
    all_calls_on_a_worker_fail_and_the_parent_notices_none,
    all_calls_on_an_engine_fail_and_the_parent_notices_none
    => shm, uring, epoll
}

const PORT: u16 = 1;
const ECHO: u16 = 1;
const LEN: usize = 50_000;

#[track_caller]
fn assert_refused<T>(result: Result<T, impl Into<io::Error>>) {
    let error = result.map(drop).map_err(Into::into).unwrap_err();
    let error: &Error = error.get_ref().unwrap().downcast_ref().unwrap();
    assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error}");
    assert_has(&error.to_string(), &["fork"]);
}

/// Receives that a parent posts before the fork, for messages that come after it.
fn aside() -> Selector {
    Selector::any().channel(1).deadline(deadline())
}

fn echo(responder: &mut Responder<'_>, message: &ActiveMessage<'_>) {
    responder.reply(message.promise_reply().unwrap(), message.payload().unwrap()).unwrap();
}

fn try_everything_on_a_stream(mut stream: Stream, listener: Listener) {
    let context = &mut task::Context::from_waker(task::Waker::noop());
    stream.set_read_timeout(Some(PATIENCE));
    stream.set_write_timeout(Some(PATIENCE));
    stream.set_nonblocking(false);
    assert_eq!(stream.available(), 0);
    assert_has(&format!("{stream:?} {listener:?}"), &["Stream", "Listener"]);
    assert_refused(stream.read(&mut [0]));
    assert_refused(stream.write(&[0]));
    assert_refused(stream.flush());
    for polled in [stream.poll_read(context, &mut [0]), stream.poll_write(context, &[0])] {
        let Poll::Ready(result) = polled else { panic!("a poll is pending") };
        assert_refused(result);
    }
    assert_refused(stream.shutdown(Shutdown::Both));
    assert_refused(listener.accept().wait());
}

fn try_everything_on_a_handle(handle: &Handle, peer: Peer) {
    let (envelope, active) = (Envelope::new(peer, 0), Active::new(peer, ECHO));
    for operation in [
        handle.send(envelope, vec![0]),
        handle.receive_vec(Selector::any()),
        handle.send_active(active, vec![0]),
        handle.call(active, vec![0]),
        handle.connect(peer),
        handle.flush(peer),
        handle.close(peer),
    ] {
        assert_refused(operation.wait().result);
    }
    assert_refused(handle.peer(handle.address()).wait());
    assert_refused(handle.claim(Selector::any()).wait());
    assert_refused(handle.next_event().wait());
    assert_refused(handle.remove_handler(ECHO).wait());
    assert_refused(handle.listen("127.0.0.1:0").wait());
    assert_refused(handle.bind(0).wait());
    assert_refused(handle.open_stream(peer, PORT).wait());
}

fn try_everything_on_a_worker(mut worker: Worker, peer: Peer, pending: Request) {
    let (envelope, active) = (Envelope::new(peer, 0), Active::new(peer, ECHO));
    worker.waker().wake();
    assert!(!worker.progress() && !worker.wait(None) && !worker.arm());
    worker.set_deadline(pending, deadline());
    worker.cancel(pending);
    worker.stop_listening();
    worker.set_handler(ECHO, echo);
    for request in [
        pending,
        worker.send(envelope, vec![0; 1 << 20], 0),
        worker.receive(Selector::any(), vec![0], 0),
        worker.receive_vec(Selector::any(), 0),
        worker.send_active(active, vec![0], 0),
        worker.call(active, vec![0], 0),
        worker.connect(peer, 0),
        worker.dial("127.0.0.1:0", 0),
        worker.flush(peer, 0),
        worker.close(peer, 0),
    ] {
        assert_refused(worker.wait_for(request).result);
    }
    assert_refused(worker.try_send(envelope, &[0]));
    assert_refused(worker.try_send_active(active, &[0]));
    assert_refused(worker.send_blocking(envelope, &[0]));
    assert_refused(worker.receive_blocking(Selector::any(), &mut [0]));
    assert_refused(worker.probe(Selector::any()));
    assert_refused(worker.probe_blocking(Selector::any()));
    assert_refused(worker.claim(Selector::any()));
    assert_refused(worker.listen("127.0.0.1:0"));
    assert_refused(worker.bind(0));
    assert_refused(worker.open_stream(peer, PORT).wait_on(&mut worker, None));
    assert!(worker.path(peer).is_some() && worker.counters(peer).is_some());
    let mut driver = Driver::new(worker);
    try_everything_on_a_handle(&driver.handle(), peer);
    assert!(driver.turn());
}

#[track_caller]
fn assert_reads(mut stream: impl Read, seed: u64) {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    assert!(bytes == payload(seed, LEN), "the stream is damaged");
}

/// Opens a stream and fills it, and then checks that all which comes is the parent's.
fn partner(me: &mut Node) {
    let (peer, worker) = (me.peer(), me.worker());
    worker.set_handler(ECHO, echo);
    let stream = worker.open_stream(peer, PORT).wait_on(worker, Some(PATIENCE)).unwrap();
    stream.driven_by(worker).write_all(&payload(1, LEN)).unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    me.answer();
    assert_reads(stream.driven_by(me.worker()), 2);
    me.worker().send_blocking(Envelope::new(peer, 0).channel(1), b"late").unwrap();
    assert!(me.worker().probe(Selector::any()).unwrap().is_none());
}

fn all_calls_on_a_worker_fail_and_the_parent_notices_none(transport: Transport) {
    let (mut parent, mut peer) = pair(transport);
    parent.run(|me| me.busy = true);
    peer.begin(partner);
    parent.run(|me| {
        let (peer, worker) = (me.peer(), me.worker());
        let listener = worker.bind(PORT).unwrap();
        let stream = listener.accept().wait_on(worker, Some(PATIENCE)).unwrap();
        let pending = worker.receive_vec(aside(), 0);
        let mut held = Some((stream, listener));
        let child = fork(&mut || {
            let (stream, listener) = held.take().unwrap();
            assert_refused(stream.driven_by(me.worker()).read(&mut [0]));
            try_everything_on_a_stream(stream, listener);
            try_everything_on_a_worker(me.worker.take().unwrap(), peer, pending);
        });
        me.ask();
        child.join();
        let ((stream, _listener), worker) = (held.unwrap(), me.worker());
        let call = worker.call(Active::new(peer, ECHO).deadline(deadline()), vec![7], 0);
        assert_eq!(worker.wait_for(call).buffer.into_vec(), [7]);
        assert_reads(stream.driven_by(worker), 1);
        stream.driven_by(worker).write_all(&payload(2, LEN)).unwrap();
        stream.shutdown(Shutdown::Write).unwrap();
        assert_eq!(worker.wait_for(pending).buffer.into_vec(), b"late");
    });
    peer.finish();
    parent.talk(&mut peer);
}

fn all_calls_on_an_engine_fail_and_the_parent_notices_none(transport: Transport) {
    Process::on(transport).run(|me| {
        let context = me.context();
        let engine = Engine::with_threads(&context, 2).unwrap();
        let [server, client] = [0, 1].map(|index| engine.handles()[index].clone());
        let peer = client.peer(server.address()).wait().unwrap();
        server.set_handler(ECHO, echo).wait().unwrap();
        let listener = server.bind(PORT).wait().unwrap();
        let near = client.open_stream(peer, PORT).wait().unwrap();
        let far = listener.accept().wait().unwrap();
        near.set_read_timeout(Some(Duration::from_micros(1)));
        let mut held = Some((engine, near.clone(), listener, server.receive_vec(aside())));
        std::thread::scope(|scope| {
            // At each fork this thread is somewhere in a call or in a read.
            let busy = scope.spawn(|| {
                for round in 0_u64.. {
                    let call = client.call(Active::new(peer, ECHO), payload(round, 100));
                    match (&near).read(&mut [0]) {
                        Ok(count) => return assert_eq!(count, 0),
                        Err(error) => assert_eq!(error.kind(), io::ErrorKind::TimedOut),
                    }
                    assert_eq!(call.wait().buffer.into_vec(), payload(round, 100));
                }
            });
            for _ in 0..10 {
                fork(&mut || {
                    let (engine, stream, listener, pending) = held.take().unwrap();
                    try_everything_on_a_stream(stream, listener);
                    try_everything_on_a_handle(&client, peer);
                    pending.cancel();
                    assert_refused(pending.wait().result);
                    drop(engine);
                    let fresh = Engine::new(&context).unwrap().handle();
                    assert_ne!(fresh.address(), server.address());
                })
                .join();
            }
            assert!(!busy.is_finished());
            (&near).write_all(&payload(3, LEN)).unwrap();
            near.shutdown(Shutdown::Write).unwrap();
            assert_reads(far, 3);
        });
        let (_engine, _, _, pending) = held.unwrap();
        client.send(Envelope::new(peer, 0).channel(1), vec![4]).wait().result.unwrap();
        assert_eq!(pending.wait().buffer.into_vec(), [4]);
    });
}
