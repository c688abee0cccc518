//! Progress threads, and the handles and operations through which other threads use them.

use std::os::unix::process::CommandExt;
use std::pin::{Pin, pin};
use std::process::Command;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{self, Poll, Wake};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use selvedge::*;

const SHORT: usize = 48;
const LONG: usize = 1_500_001;
/// Only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(60);

fn builder(transports: &str) -> Builder {
    Context::builder().force("transports", transports).force("devices", "lo").force("pin", "off")
}

/// Two linked progress threads.
struct Pair {
    engine: Engine,
    a: Handle,
    b: Handle,
    to_b: Peer,
}

impl Pair {
    fn new(transports: &str) -> Self {
        let context = builder(transports).force("linger", "50ms").build().unwrap();
        let engine = Engine::with_threads(&context, 2).unwrap();
        let (a, b) = (engine.handles()[0].clone(), engine.handles()[1].clone());
        let to_b = block_on(a.peer(b.address())).unwrap();
        block_on(a.connect(to_b)).result.unwrap();
        // Either end may be the last to have the link.
        assert!(matches!(block_on(b.next_event()), Ok(Event::Arrived(_))));
        Self { engine, a, b, to_b }
    }

    fn on_each_transport(test: impl Fn(Self)) {
        ["shm", "tcp", "epoll"].into_iter().map(Self::new).for_each(test);
    }

    /// Sends `len` copies of `byte`.
    fn put(&self, byte: u8, len: usize) -> Operation {
        self.a.send(Envelope::new(self.to_b, 1), vec![byte; len])
    }

    /// Returns once `b` has heard of all that was sent.
    fn settle(&self) {
        drop(self.a.send(Envelope::new(self.to_b, 0).channel(9), Vec::new()));
        block_on(self.b.receive_vec(Selector::any().channel(9))).result.unwrap();
    }

    #[track_caller]
    fn expect(&self, byte: u8, len: usize) {
        let done = block_on(self.b.receive_vec(Selector::tag(1)));
        assert_eq!(done.result.unwrap().len, len);
        assert!(done.buffer.into_vec() == vec![byte; len], "message {byte} is not next");
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// The smallest executor. A wake that is lost fails the test.
#[track_caller]
fn block_on<F: Future>(future: F) -> F::Output {
    let (mut future, waker) = (pin!(future), Arc::new(Unpark(thread::current())).into());
    loop {
        if let Poll::Ready(value) = future.as_mut().poll(&mut task::Context::from_waker(&waker)) {
            return value;
        }
        let start = Instant::now();
        thread::park_timeout(PATIENCE);
        assert!(start.elapsed() < PATIENCE, "nothing woke the future");
    }
}

#[track_caller]
fn until_done<T>(operation: &Operation<T>) {
    let start = Instant::now();
    while !operation.is_done() {
        assert!(start.elapsed() < PATIENCE, "it never ended");
        thread::yield_now();
    }
}

/// Runs `job` as a future's waker, which is to say on the handle's progress thread.
fn on_progress_thread<T: Send + 'static>(
    handle: &Handle,
    job: impl FnOnce() -> T + Send + 'static,
) -> T {
    struct Job(Mutex<Option<Box<dyn FnOnce() + Send>>>);
    impl Wake for Job {
        fn wake(self: Arc<Self>) {
            self.0.lock().unwrap().take().unwrap()();
        }
    }
    let (report, result) = mpsc::channel();
    let waker = Arc::new(Job(Mutex::new(Some(Box::new(move || _ = report.send(job())))))).into();
    let mut receive = handle.receive_vec(Selector::any().channel(77));
    assert!(Pin::new(&mut receive).poll(&mut task::Context::from_waker(&waker)).is_pending());
    receive.cancel();
    result.recv_timeout(PATIENCE).unwrap()
}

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
    Pair::on_each_transport(|Pair { engine: _engine, a, b, to_b }| {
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
fn a_receive_dropped_before_or_after_it_matched_loses_nothing() {
    Pair::on_each_transport(|p| {
        for len in [0, SHORT, LONG] {
            drop(p.b.receive(Selector::tag(1), Vec::with_capacity(LONG)));
            // Answered only after the drop has taken effect.
            block_on(p.b.probe(Selector::any())).unwrap();
            let first = p.b.receive(Selector::tag(1), Vec::with_capacity(LONG));
            let second = p.b.receive_vec(Selector::any());
            drop((p.put(1, len), p.put(2, len), p.put(3, SHORT)));
            until_done(&first);
            until_done(&second);
            drop((second, first));
            [(1, len), (2, len), (3, SHORT)].into_iter().for_each(|(b, len)| p.expect(b, len));
            assert_eq!(block_on(p.b.probe(Selector::any())).unwrap(), None);
        }
    });
}

#[test]
fn receives_dropped_at_any_moment_keep_the_order() {
    Pair::on_each_transport(|p| {
        let length = |byte: u8| if byte.is_multiple_of(3) { LONG } else { SHORT };
        for byte in 0..90 {
            drop((p.put(byte, length(byte)), p.put(!byte, SHORT)));
            for turns in [u32::from(byte) % 7, u32::from(byte)] {
                let receive = p.b.receive(Selector::tag(1), Vec::with_capacity(LONG));
                (0..turns).for_each(|_| thread::yield_now());
                drop(receive);
            }
            p.expect(byte, length(byte));
            p.expect(!byte, SHORT);
        }
    });
}

#[test]
fn a_dropped_receive_that_truncated_still_tells_the_true_length() {
    let p = Pair::new("shm");
    drop(p.put(1, SHORT));
    let receive = p.b.receive(Selector::tag(1), Vec::with_capacity(8));
    until_done(&receive);
    drop(receive);
    let done = block_on(p.b.receive_vec(Selector::tag(1)));
    let error = done.result.unwrap_err();
    assert_eq!((error.kind(), error.status().unwrap().len), (ErrorKind::Truncated, SHORT));
    assert_eq!(done.buffer.into_vec(), [1; 8]);
}

#[test]
fn a_dropped_claim_leaves_its_message_in_place() {
    let p = Pair::new("shm");
    for len in [SHORT, LONG] {
        drop((p.put(1, len), p.put(2, len)));
        p.settle();
        drop(p.b.claim(Selector::tag(1)));
        let claim = p.b.claim(Selector::tag(1));
        until_done(&claim);
        drop(claim);
        p.expect(1, len);
        p.expect(2, len);
    }
}

#[test]
fn a_receive_of_a_claim_that_is_dropped_at_any_moment_frees_the_message() {
    Pair::on_each_transport(|p| {
        for (len, waits) in [(SHORT, false), (SHORT, true), (LONG, false), (LONG, true)] {
            drop((p.put(1, len), p.put(2, SHORT)));
            p.settle();
            let claim = block_on(p.b.claim(Selector::tag(1))).unwrap().unwrap();
            let receive = p.b.receive_vec(Selector::claimed(claim));
            if waits {
                until_done(&receive);
            }
            drop(receive);
            p.expect(1, len);
            p.expect(2, SHORT);
        }
    });
}

#[test]
fn a_receive_of_a_claim_that_is_dropped_while_the_sender_writes_keeps_the_order() {
    const HUGE: usize = 8 << 20;
    let p = Pair::new("shm");
    for pause in (0..40).map(|step| Duration::from_micros(25 * step)) {
        drop((p.put(1, HUGE), p.put(2, SHORT)));
        p.settle();
        let claim = block_on(p.b.claim(Selector::tag(1))).unwrap().unwrap();
        let receive = p.b.receive_vec(Selector::claimed(claim));
        thread::sleep(pause);
        drop(receive);
        p.expect(1, HUGE);
        p.expect(2, SHORT);
    }
}

#[test]
fn a_dropped_receive_of_a_claim_leaves_another_threads_claim_alone() {
    let p = Pair::new("shm");
    let claim = || p.b.claim(Selector::tag(1));
    for _ in 0..1000 {
        drop(p.put(1, SHORT));
        p.settle();
        let receive = p.b.receive_vec(Selector::claimed(block_on(claim()).unwrap().unwrap()));
        until_done(&receive);
        let rival = thread::scope(|scope| {
            scope.spawn(|| drop(receive));
            let give_up = Instant::now() + PATIENCE;
            std::iter::repeat_with(claim)
                .take_while(|_| Instant::now() < give_up)
                .find_map(|claim| block_on(claim).unwrap())
                .expect("the message never came back")
        });
        assert_eq!(block_on(p.b.probe(Selector::tag(1))).unwrap(), None);
        block_on(p.b.receive_vec(Selector::claimed(rival))).result.unwrap();
    }
}

#[test]
fn forgotten_operations_run_to_their_end() {
    let p = Pair::new("shm");
    std::mem::forget(p.b.receive(Selector::tag(1), Vec::with_capacity(LONG)));
    std::mem::forget(p.put(1, LONG));
    std::mem::forget(p.put(2, LONG));
    p.expect(2, LONG);
    block_on(p.a.flush(p.to_b)).result.unwrap();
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
fn events_come_in_order_even_if_their_waiters_are_dropped() {
    Pair::on_each_transport(|p| {
        block_on(p.a.close(p.to_b)).result.unwrap();
        for reversed in [true, false] {
            let mut waiters = [p.a.next_event(), p.a.next_event()];
            waiters.iter().for_each(until_done);
            if reversed {
                waiters.reverse();
            }
        }
        until_done(&p.a.next_event());
        drop(p.a.next_event());
        let events = [(); 2].map(|()| block_on(p.a.next_event()).unwrap());
        let ok = matches!(events, [Event::Arrived(x), Event::Closed(y)] if [x, y] == [p.to_b; 2]);
        assert!(ok, "{events:?}");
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
        let Ok(Event::Arrived(caller)) = block_on(server.next_event()) else { panic!() };
        block_on(server.stop_listening()).unwrap();

        drop(server.send(Envelope::new(caller, 1), vec![7]));
        let done = block_on(client.receive_vec(Selector::any().from(peer)));
        assert_eq!(done.buffer.into_vec(), [7]);
        assert_eq!(block_on(client.counters(peer)).unwrap().unwrap().messages_received, 1);
        let transport = block_on(client.path(peer)).unwrap().unwrap().transport;
        assert_eq!(transport == Transport::Shm, transports.contains("shm"));
        assert!(block_on(client.dial("127.0.0.1")).result.is_err());
    }
}

#[test]
fn a_dropped_engine_ends_what_is_pending_and_refuses_what_follows() {
    Pair::on_each_transport(|p| {
        block_on(p.a.next_event()).unwrap();
        let pending = [p.put(1, LONG), p.b.receive(Selector::tag(2), vec![0; LONG])];
        let Pair { engine, a, b, to_b } = p;
        drop(engine);
        let to = Envelope::new(to_b, 1);
        let later = [a.send(to, vec![0; LONG]), b.receive(Selector::any(), vec![0; LONG])];
        for operation in pending.into_iter().chain(later) {
            assert!(operation.is_done());
            operation.cancel();
            let done = operation.wait();
            let error = done.result.unwrap_err();
            assert!(
                matches!(error.kind(), ErrorKind::Cancelled | ErrorKind::PeerClosed),
                "{error}"
            );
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

#[test]
fn an_engine_needs_at_least_one_thread() {
    let error = Engine::with_threads(&builder("shm").build().unwrap(), 0).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
}

fn own_cpus() -> Vec<usize> {
    // SAFETY: zero is an empty set, the call writes one set, and each index is within it.
    unsafe {
        let mut set = std::mem::zeroed();
        assert_eq!(libc::sched_getaffinity(0, size_of::<libc::cpu_set_t>(), &mut set), 0);
        (0..libc::CPU_SETSIZE as usize).filter(|&cpu| libc::CPU_ISSET(cpu, &set)).collect()
    }
}

#[test]
fn pinned_threads_stay_inside_the_cpu_set() {
    let context = builder("shm").force("pin", "on").build().unwrap();
    let allowed = own_cpus();
    let engine = Engine::with_threads(&context, 3).unwrap();
    assert!(engine.placements()[0].cpu().is_some(), "{:?}", engine.placements());
    for (handle, placement) in engine.handles().iter().zip(engine.placements()) {
        let expected = placement.cpu().map_or(allowed.clone(), |cpu| vec![cpu]);
        assert_eq!(on_progress_thread(handle, own_cpus), expected);
        assert!(expected.iter().all(|cpu| allowed.contains(cpu)));
    }
    assert_eq!(own_cpus(), allowed);
}

#[test]
fn a_narrow_cpu_set_is_inherited_and_kept_to() {
    // SAFETY: zero is an empty set, and the index is within it.
    let set = unsafe {
        let mut set = std::mem::zeroed();
        libc::CPU_SET(*own_cpus().last().unwrap(), &mut set);
        set
    };
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", "pinned_threads_stay_inside_the_cpu_set"]);
    // SAFETY: between fork and exec the closure makes one system call, on a valid set.
    unsafe {
        child.pre_exec(move || match libc::sched_setaffinity(0, size_of_val(&set), &set) {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error()),
        });
    }
    let report = String::from_utf8(child.output().unwrap().stdout).unwrap();
    assert!(report.contains("ok. 1 passed"), "{report}");
}

#[test]
fn with_pinning_off_a_thread_keeps_every_cpu() {
    let engine = Engine::new(&builder("shm").build().unwrap()).unwrap();
    assert_eq!(engine.placements()[0].cpu(), None);
    assert_eq!(on_progress_thread(&engine.handle(), own_cpus), own_cpus());
}
