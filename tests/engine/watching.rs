//! Threads that sleep in the place of an engine's.

use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::task::{self, Wake, Waker};
use std::thread::{self, ThreadId};
use std::time::Duration;

use selvedge::*;

use crate::rig::*;

/// Long enough for a thread to fall asleep, mostly.
const PAUSE: Duration = Duration::from_millis(3);

/// Notes the thread on which an operation ends.
struct Witness(mpsc::Sender<ThreadId>);

impl Wake for Witness {
    fn wake(self: Arc<Self>) {
        _ = self.0.send(thread::current().id());
    }
}

/// Whether `thread` is the one that takes in a message for `b`, which is not what it waits for.
fn is_served_by(pair: &Pair, thread: ThreadId) -> bool {
    let (report, ended_on) = mpsc::channel();
    let mut receive = pair.b.receive_vec(Selector::tag(2));
    let waker = Arc::new(Witness(report)).into();
    assert!(Pin::new(&mut receive).poll(&mut task::Context::from_waker(&waker)).is_pending());
    thread::sleep(PAUSE);
    drop(pair.a.send(Envelope::new(pair.to_b, 2), pattern(2, SHORT)));
    let ended_on = ended_on.recv_timeout(PATIENCE).unwrap();
    check(receive.wait(), 2, SHORT);
    ended_on == thread
}

#[test]
fn a_blocked_call_takes_in_the_news_itself_and_leaves_the_worker_attended() {
    Pair::on_each_transport_with(SLEEPY, |pair| {
        eventually(|| {
            let receive = pair.b.receive_vec(Selector::tag(1));
            thread::sleep(PAUSE);
            let waiter = thread::spawn(|| receive.wait());
            let is_watching = is_served_by(&pair, waiter.thread().id());
            drop(pair.a.send(Envelope::new(pair.to_b, 1), pattern(1, LONG)));
            check(waiter.join().unwrap(), 1, LONG);
            assert!(!is_served_by(&pair, thread::current().id()));
            is_watching
        });
    });
}

#[test]
fn a_watcher_is_woken_by_a_result_that_another_caller_brings() {
    let engine = Engine::new(&context_with("shm", SLEEPY)).unwrap();
    let handle = engine.handle();
    let myself = handle.peer(handle.address()).wait().unwrap();
    for round in 0..50 {
        let mut receive = handle.receive_vec(Selector::any());
        thread::sleep(PAUSE / 10);
        let waiter = thread::spawn(move || receive.wait_timeout(2 * PATIENCE));
        thread::sleep(PAUSE * (round % 2));
        drop(handle.send(Envelope::new(myself, 1), pattern(1, SHORT)));
        eventually(|| waiter.is_finished());
        check(waiter.join().unwrap().unwrap(), 1, SHORT);
    }
}

#[test]
fn handlers_run_and_the_engine_stops_while_a_thread_watches() {
    Pair::on_each_transport_with(SLEEPY, |pair| {
        let (report, ran_on) = mpsc::channel();
        let handler = pair.b.set_handler(1, move |responder, message| {
            report.send(thread::current().name().map(String::from)).unwrap();
            reply_with_the_payload(responder, message);
        });
        handler.wait().unwrap();
        let wait = || {
            let receive = pair.b.receive_vec(Selector::tag(1));
            thread::sleep(PAUSE);
            let waiter = thread::spawn(|| receive.wait());
            thread::sleep(PAUSE);
            waiter
        };
        let first = wait();
        check(pair.a.call(Active::new(pair.to_b, 1), pattern(4, SHORT)).wait(), 4, SHORT);
        assert_eq!(ran_on.recv().unwrap().as_deref(), Some("selvedge-1"));
        let second = wait();
        drop(pair.engine);
        for waiter in [first, second] {
            assert_eq!(waiter.join().unwrap().result.unwrap_err().kind(), ErrorKind::Closed);
        }
    });
}

#[test]
fn a_set_sleeps_beside_another_descriptor() {
    Pair::on_each_transport_with(SLEEPY, |pair| {
        let ((near, mut far), mut set) = (pair.stream(), StreamSet::new(Waker::noop().clone()));
        let (mut other, mut others_peer) = UnixStream::pair().unwrap();
        let key = set.insert(&near);
        let mut sleep = |other: &UnixStream, cause: &mut dyn FnMut()| {
            let mut outcome = None;
            // The engine's thread has to be asleep first.
            eventually(|| {
                set.set_interest(key, Interest::READABLE);
                thread::sleep(PAUSE);
                set.arm() && set.sleep_beside(other.as_fd(), Some(PAUSE)) == Some(false)
            });
            cause();
            eventually(|| {
                set.set_interest(key, Interest::READABLE);
                let has_other =
                    set.arm() && set.sleep_beside(other.as_fd(), Some(PAUSE)) == Some(true);
                let has_stream = set.take_ready(|_, _| {});
                outcome = Some((has_other, has_stream));
                has_other || has_stream
            });
            outcome.unwrap()
        };
        assert_eq!(sleep(&other, &mut || others_peer.write_all(b"x").unwrap()), (true, false));
        other.read_exact(&mut [0]).unwrap();
        assert_eq!(sleep(&other, &mut || far.write_all(b"y").unwrap()), (false, true));
    });
}
