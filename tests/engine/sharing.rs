//! Callers that drive an engine's worker themselves, and what the engine still owes meanwhile.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::task::{self, Poll, Wake, Waker};
use std::thread;
use std::time::{Duration, Instant};

use selvedge::*;

use crate::rig::*;

const SLOW_ECHO: u16 = 1;
const ECHO: u16 = 2;
/// Polls so long that a busy machine does not make them fail.
const EAGER: Settings = &[("spin", "50ms")];

fn with_eager_pairs(test: impl Fn(&Pair, Peer)) {
    Pair::on_each_transport_with(EAGER, |pair| {
        let slow_echo = pair.b.set_handler(SLOW_ECHO, |responder, message| {
            thread::sleep(Duration::from_micros(200));
            reply_with_the_payload(responder, message);
        });
        slow_echo.wait().unwrap();
        test(&pair, pair.b.peer(pair.a.address()).wait().unwrap());
    });
}

/// Returns right after a call whose first poll has waited for the reply, which only a leader's does.
fn take_the_lead(pair: &Pair) {
    eventually(|| {
        let mut call = pair.a.call(Active::new(pair.to_b, SLOW_ECHO), pattern(1, SHORT));
        let was_done = call.is_done();
        match Pin::new(&mut call).poll(&mut task::Context::from_waker(Waker::noop())) {
            Poll::Ready(done) => {
                check(done, 1, SHORT);
                !was_done
            }
            Poll::Pending => {
                until_done(&call);
                false
            }
        }
    });
}

#[test]
fn a_worker_whose_leader_has_stopped_polling_is_still_driven() {
    with_eager_pairs(|pair, to_a| {
        pair.a.set_handler(ECHO, reply_with_the_payload).wait().unwrap();
        for round in 0..30 {
            take_the_lead(pair);
            // The early deadlines use up the alarm that stands for the leader.
            let soon = Instant::now() + Duration::from_micros(round * 40);
            let late = pair.a.receive_vec(Selector::tag(5).deadline(soon));
            let operation = match round % 3 {
                0 => pair.b.call(Active::new(to_a, ECHO), pattern(round, SHORT)),
                _ => {
                    let len = if round % 3 == 1 { SHORT } else { LONG };
                    let receive = pair.a.receive_vec(Selector::tag(1));
                    until_done(&late);
                    drop(pair.b.send(Envelope::new(to_a, 1), pattern(round, len)));
                    receive
                }
            };
            until_done(&operation);
            until_done(&late);
            check(operation.wait(), round, if round % 3 == 2 { LONG } else { SHORT });
            assert_eq!(late.wait().result.unwrap_err().kind(), ErrorKind::TimedOut);
        }
    });
}

#[test]
fn handlers_and_their_sequels_stay_on_the_engines_thread_while_a_caller_leads() {
    with_eager_pairs(|pair, to_a| {
        let (report, threads) = mpsc::channel();
        let handler = pair.a.set_handler(ECHO, move |responder, message| {
            report.send(thread::current().name().map(String::from)).unwrap();
            let (report, caller) = (report.clone(), message.promise_reply().unwrap());
            responder.receive_vec(message, move |responder, done| {
                report.send(thread::current().name().map(String::from)).unwrap();
                _ = responder.reply(caller, done.buffer);
            });
        });
        handler.wait().unwrap();
        for len in [SHORT, LONG].repeat(4) {
            take_the_lead(pair);
            let call = pair.b.call(Active::new(to_a, ECHO), pattern(2, len));
            take_the_lead(pair);
            check(call.wait(), 2, len);
        }
        let threads: Vec<_> = threads.try_iter().collect();
        assert_eq!(threads, vec![Some("selvedge-0".into()); 16]);
    });
}

#[test]
fn a_caller_that_finds_the_engine_asleep_sends_a_short_message_itself_but_not_a_long_one() {
    /// Notes the thread on which an operation ends.
    struct Witness(Mutex<mpsc::Sender<thread::ThreadId>>);
    impl Wake for Witness {
        fn wake(self: Arc<Self>) {
            self.0.lock().unwrap().send(thread::current().id()).unwrap();
        }
    }

    let engine = Engine::new(&context_with("shm", SLEEPY)).unwrap();
    let handle = engine.handle();
    let myself = handle.peer(handle.address()).wait().unwrap();
    let is_carried_out_here = |len| {
        let (report, ended_on) = mpsc::channel();
        let (mut receive, witness) = (handle.receive_vec(Selector::any()), Witness(report.into()));
        let waker = Arc::new(witness).into();
        assert!(Pin::new(&mut receive).poll(&mut task::Context::from_waker(&waker)).is_pending());
        thread::sleep(Duration::from_millis(1));
        drop(handle.send(Envelope::new(myself, 1), pattern(3, len)));
        let thread = ended_on.recv_timeout(PATIENCE).unwrap();
        check(receive.wait(), 3, len);
        thread == thread::current().id()
    };
    eventually(|| is_carried_out_here(SHORT));
    assert!(!(0..5).any(|_| is_carried_out_here(LONG)));
}

#[test]
fn a_waker_may_drop_the_engine_or_the_driver_on_the_thread_of_a_caller_that_is_driving() {
    struct Dropper(Mutex<Option<Box<dyn Send>>>, Mutex<mpsc::Sender<thread::ThreadId>>);
    impl Wake for Dropper {
        fn wake(self: Arc<Self>) {
            drop(self.0.lock().unwrap().take());
            self.1.lock().unwrap().send(thread::current().id()).unwrap();
        }
    }

    let context = context_with("shm", SLEEPY);
    let engine = || {
        let engine = Engine::new(&context).unwrap();
        (engine.handle(), Box::new(engine) as Box<dyn Send>)
    };
    let is_dropped_here = |(handle, owner): (Handle, Box<dyn Send>), myself: Peer| {
        let (report, dropped_on) = mpsc::channel();
        let waker = Arc::new(Dropper(Some(owner).into(), report.into())).into();
        let mut receive = handle.receive_vec(Selector::tag(1));
        assert!(Pin::new(&mut receive).poll(&mut task::Context::from_waker(&waker)).is_pending());
        let left = handle.receive_vec(Selector::tag(2));
        drop(handle.send(Envelope::new(myself, 1), Vec::new()));
        let thread = dropped_on.recv_timeout(PATIENCE).unwrap();
        assert_eq!(block_on(left).result.unwrap_err().kind(), ErrorKind::Closed);
        thread == thread::current().id()
    };
    eventually(|| {
        let (handle, owner) = engine();
        let myself = handle.peer(handle.address()).wait().unwrap();
        handle.connect(myself).wait().result.unwrap();
        thread::sleep(Duration::from_millis(1));
        is_dropped_here((handle, owner), myself)
    });

    // Its task is polled until it sleeps, and is then dropped as an executor that has gone would.
    let mut worker = context.worker().unwrap();
    let myself = worker.peer(&worker.address().clone());
    let driver = Driver::new(worker);
    let (handle, mut task) = (driver.handle(), Box::pin(driver.run(|_| Poll::Pending)));
    drop(handle.connect(myself));
    for _ in 0..10 {
        assert!(task.as_mut().poll(&mut task::Context::from_waker(Waker::noop())).is_pending());
    }
    assert!(is_dropped_here((handle, Box::new(task)), myself));
}

#[test]
fn each_threads_messages_keep_their_order_whoever_sends_them() {
    const EACH: u64 = 3000;
    Pair::on_each_transport(|pair| {
        pair.b.set_handler(ECHO, reply_with_the_payload).wait().unwrap();
        let (a, b, to_b, has_failed) = (&pair.a, &pair.b, pair.to_b, &AtomicBool::new(false));
        thread::scope(|scope| {
            for tag in 0..3 {
                scope.spawn(move || {
                    let mut random = fastrand::Rng::with_seed(tag);
                    for number in (0..EACH).take_while(|_| !has_failed.load(SeqCst)) {
                        // Bursts go to the engine, lone sends do not, and calls make their thread lead.
                        match random.u8(..50) {
                            0 => thread::sleep(Duration::from_micros(random.u64(..1500))),
                            1..20 => {
                                check(a.call(Active::new(to_b, ECHO), pattern(4, 8)).wait(), 4, 8);
                            }
                            _ => {}
                        }
                        let len = if random.u8(..40) == 0 { 20_000 } else { SHORT };
                        drop(a.send(Envelope::new(to_b, tag).immediate(number), vec![0; len]));
                    }
                });
            }
            let mut next = [0; 3];
            for _ in 0..3 * EACH {
                let status = block_on(b.receive_vec(Selector::any())).result.unwrap();
                has_failed.store(status.immediate != Some(next[status.tag as usize]), SeqCst);
                assert!(!has_failed.load(SeqCst), "{status:?} came after {next:?}");
                next[status.tag as usize] += 1;
            }
        });
    });
}

#[test]
fn a_reply_whose_owner_needs_the_callers_lock_is_dropped_on_the_engines_thread() {
    struct Pooled(Arc<Mutex<usize>>);
    impl AsRef<[u8]> for Pooled {
        fn as_ref(&self) -> &[u8] {
            b"answer"
        }
    }
    impl Drop for Pooled {
        fn drop(&mut self) {
            assert!(thread::current().name().is_some_and(|name| name.starts_with("selvedge-")));
            *self.0.lock().unwrap() += 1;
        }
    }

    Pair::on_each_transport_with(SLEEPY, |pair| {
        let ((report, callers), pool) = (mpsc::channel(), Arc::new(Mutex::new(0)));
        let defer = pair.b.set_handler(ECHO, move |_, it| report.send(it.promise_reply()).unwrap());
        defer.wait().unwrap();
        for _ in 0..5 {
            let call = pair.a.call(Active::new(pair.to_b, ECHO), Vec::new());
            let caller = callers.recv_timeout(PATIENCE).unwrap().unwrap();
            thread::sleep(Duration::from_millis(1));
            let held = pool.lock().unwrap();
            pair.b.reply(caller, bytes::Bytes::from_owner(Pooled(pool.clone())));
            drop(held);
            assert_eq!(block_on(call).buffer.into_vec(), b"answer");
        }
        eventually(|| *pool.lock().unwrap() == 5);
    });
}

#[test]
fn calls_that_spare_an_operation_keep_the_order_and_leave_the_rest_to_one() {
    with_eager_pairs(|pair, to_a| {
        let (mut sent_now, mut received_now, mut round) = (0, 0, 0);
        eventually(|| {
            // A thread has to wait alone for a while before it leads.
            for _ in 0..4 {
                pair.a.call(Active::new(pair.to_b, SLOW_ECHO), Vec::new()).wait().result.unwrap();
            }
            let lens = [SHORT, if round % 4 == 3 { LONG } else { SHORT }, SHORT];
            let myself = pair.a.peer(pair.a.address()).wait().unwrap();
            for (at, len) in (round..).zip(lens) {
                let (sender, peer) =
                    if round % 2 == 0 { (&pair.a, myself) } else { (&pair.b, to_a) };
                if sender.send_now(Envelope::new(peer, 1), &pattern(at, len)) {
                    sent_now += 1;
                } else {
                    drop(sender.send(Envelope::new(peer, 1), pattern(at, len)));
                }
            }
            for (at, len) in (round..).zip(lens) {
                let room = (at % 2 == 0).then(|| Vec::with_capacity(len).into());
                let done =
                    pair.a.receive_now(Selector::tag(1), room).inspect(|_| received_now += 1);
                check(done.unwrap_or_else(Operation::wait), at, len);
            }
            // One that outlasts its poll can be cancelled like any other.
            let mut unmet = pair.a.receive_now(Selector::tag(1), None).unwrap_err();
            assert!(unmet.wait_timeout(Duration::from_micros(10)).is_none());
            unmet.cancel();
            let cancelled = unmet.wait_timeout(PATIENCE).unwrap();
            assert_eq!(cancelled.result.unwrap_err().kind(), ErrorKind::Cancelled);
            round += 1;
            round >= 40 && sent_now > 0 && received_now > 0
        });
        assert!(!pair.a.send_now(Envelope::new(pair.to_b, 1).synchronous(), &[]));
    });
}
