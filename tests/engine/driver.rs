//! Handles whose worker is driven from the host's own reactor.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{self, Poll, Wake};
use std::thread;
use std::time::{Duration, Instant};

use selvedge::*;

use crate::alone::in_a_process_of_its_own;
use crate::rig::*;

/// An epoll set that watches some drivers.
struct Reactor(OwnedFd);

impl Reactor {
    const TRIGGERS: [i32; 2] = [libc::EPOLLIN, libc::EPOLLIN | libc::EPOLLET];

    fn new(descriptors: impl IntoIterator<Item = RawFd>, trigger: i32) -> Self {
        // SAFETY: the call takes no pointer.
        let set = unsafe { libc::epoll_create1(libc::EPOLL_CLOEXEC) };
        assert!(set >= 0);
        for (index, fd) in (0..).zip(descriptors) {
            let mut event = libc::epoll_event { events: trigger as u32, u64: index };
            // SAFETY: the call reads one valid event.
            assert_eq!(unsafe { libc::epoll_ctl(set, libc::EPOLL_CTL_ADD, fd, &mut event) }, 0);
        }
        // SAFETY: the descriptor is new, and nothing else owns it.
        Self(unsafe { OwnedFd::from_raw_fd(set) })
    }

    /// The index of a descriptor that is ready. As in real hosts, an interruption is no event.
    fn next(&self, timeout: Duration) -> Option<usize> {
        let mut event = libc::epoll_event { events: 0, u64: 0 };
        let millis = timeout.as_millis() as i32;
        loop {
            // SAFETY: the call writes at most one event.
            match unsafe { libc::epoll_wait(self.0.as_raw_fd(), &mut event, 1, millis) } {
                -1 => assert_eq!(io::Error::last_os_error().kind(), io::ErrorKind::Interrupted),
                count => return (count == 1).then_some(event.u64 as usize),
            }
        }
    }
}

struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Release);
    }
}

/// A host with one thread. It turns a driver, or polls its task, only when it is told to.
fn host<F: Future>(drivers: &mut [Driver], trigger: i32, task: F) -> F::Output {
    let reactor = Reactor::new(drivers.iter().map(Driver::as_raw_fd), trigger);
    let (mut task, is_woken) = (pin!(task), Arc::new(Flag(true.into())));
    let (waker, mut is_idle) = (is_woken.clone().into(), vec![false; drivers.len()]);
    loop {
        if is_woken.0.swap(false, Ordering::Acquire)
            && let Poll::Ready(value) = task.as_mut().poll(&mut task::Context::from_waker(&waker))
        {
            return value;
        }
        for (driver, is_idle) in drivers.iter_mut().zip(&mut is_idle) {
            *is_idle = *is_idle || driver.turn();
        }
        let sleeps = !is_idle.contains(&false) && !is_woken.0.load(Ordering::Acquire);
        match reactor.next(if sleeps { PATIENCE } else { Duration::ZERO }) {
            Some(ready) => is_idle[ready] = false,
            None => assert!(!sleeps, "no descriptor turned readable"),
        }
    }
}

fn driver(context: &Context) -> Driver {
    Driver::new(context.worker().unwrap())
}

/// Runs two futures in one task.
async fn both(one: impl Future<Output = ()>, other: impl Future<Output = ()>) {
    let (mut one, mut other, mut done) = (pin!(one), pin!(other), [false; 2]);
    std::future::poll_fn(|cx| {
        done[0] = done[0] || one.as_mut().poll(cx).is_ready();
        done[1] = done[1] || other.as_mut().poll(cx).is_ready();
        if done == [true; 2] { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}

/// Messages, calls, a deadline and a stream, with a sleep between any two steps.
async fn converse(a: Handle, b: Handle) {
    let to_b = a.peer(b.address()).await.unwrap();
    b.set_handler(1, reply_with_the_payload).await.unwrap();
    for round in 0..100 {
        let len = if round % 50 == 7 { LONG } else { SHORT };
        drop(a.send(Envelope::new(to_b, 1), pattern(round, len)));
        check(b.receive_vec(Selector::tag(1)).await, round, len);
        check(a.call(Active::new(to_b, 1), pattern(round, len)).await, round, len);
    }
    let soon = Instant::now() + Duration::from_millis(5);
    let late = a.receive_vec(Selector::tag(2).deadline(soon)).await;
    assert_eq!(late.result.unwrap_err().kind(), ErrorKind::TimedOut);

    let listener = b.bind(1).await.unwrap();
    let (near, far) = (a.open_stream(to_b, 1).await.unwrap(), listener.accept().await.unwrap());
    both(async move { ping(&near, 100).await }, echo_bytes(&far)).await;
    a.close(to_b).await.result.unwrap();
}

/// The kernel's own helpers for io_uring are not counted.
fn thread_count() -> usize {
    let tasks = std::fs::read_dir("/proc/self/task").unwrap();
    let name = |task: io::Result<std::fs::DirEntry>| std::fs::read(task?.path().join("comm"));
    tasks.flat_map(name).filter(|name| !name.starts_with(b"iou-")).count()
}

#[test]
fn drivers_serve_their_handles_from_a_reactor_with_no_thread() {
    in_a_process_of_its_own(|| {
        let before = thread_count();
        for transports in TRANSPORTS {
            for trigger in Reactor::TRIGGERS {
                println!("with the events {trigger:x}");
                let context = context_with(transports, SLEEPY);
                let mut drivers = [driver(&context), driver(&context)];
                let conversation = converse(drivers[0].handle(), drivers[1].handle());
                host(&mut drivers, trigger, conversation);
                assert_eq!(thread_count(), before);
            }
        }
    });
}

#[test]
fn drivers_that_sleep_on_threads_of_their_own_hear_of_what_another_thread_submits() {
    for (transports, trigger) in
        TRANSPORTS.into_iter().flat_map(|t| Reactor::TRIGGERS.map(|x| (t, x)))
    {
        println!("with the events {trigger:x}");
        let context = context_with(transports, SLEEPY);
        let [(a, stop_a), (b, stop_b)] = [(); 2].map(|()| {
            let driver = driver(&context);
            let (handle, stop) = (driver.handle(), driver.handle().receive_vec(Selector::tag(99)));
            (handle, thread::spawn(move || host(&mut [driver], trigger, stop)))
        });
        block_on(converse(a.clone(), b.clone()));
        for (handle, thread) in [(a, stop_a), (b, stop_b)] {
            let myself = block_on(handle.peer(handle.address())).unwrap();
            drop(handle.send(Envelope::new(myself, 99), Vec::new()));
            thread.join().unwrap().result.unwrap();
        }
    }
}

#[test]
fn an_idle_drivers_descriptor_is_quiet_under_poll_until_a_handle_is_used() {
    let is_readable = |driver: &Driver, timeout: Duration| {
        let mut entry = libc::pollfd { fd: driver.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        // SAFETY: the call is given one valid entry.
        unsafe { libc::poll(&mut entry, 1, timeout.as_millis() as i32) == 1 }
    };
    let mut driver = driver(&context_with("shm", SLEEPY));
    for _ in 0..3 {
        eventually(|| driver.turn() && !is_readable(&driver, Duration::from_millis(5)));
        let probe = driver.handle().probe(Selector::any());
        assert!(is_readable(&driver, PATIENCE) && !probe.is_done());
        eventually(|| driver.turn());
        assert!(probe.is_done());
    }
}

#[test]
fn a_running_driver_yields_to_other_tasks_and_ends_with_its_reactors_error() {
    let driver = driver(&context_with("shm", SLEEPY));
    let handle = driver.handle();
    let has_failed = AtomicBool::new(false);
    let run = driver.run(|_| match has_failed.load(Ordering::Relaxed) {
        true => Poll::Ready(Err(io::Error::other("the reactor has gone"))),
        // A reactor may report readiness that is not there, and as often as it likes.
        false => Poll::Ready(Ok(())),
    });
    let pending = handle.receive_vec(Selector::any());
    let running = async { assert_eq!(run.await.unwrap_err().to_string(), "the reactor has gone") };
    block_on(both(running, async {
        assert_eq!(handle.probe(Selector::any()).await.unwrap(), None);
        has_failed.store(true, Ordering::Relaxed);
    }));
    assert_eq!(block_on(pending).result.unwrap_err().kind(), ErrorKind::Closed);
}

#[test]
fn the_thread_that_drives_can_submit_past_the_depth_of_the_queue() {
    let mut drivers = [driver(&context_with("shm", SLEEPY))];
    let handle = drivers[0].handle();
    // Before the first turn, and then between turns.
    let receives: Vec<_> = (0..3000).map(|_| handle.receive_vec(Selector::any())).collect();
    host(&mut drivers, libc::EPOLLIN, async {
        let myself = handle.peer(handle.address()).await.unwrap();
        (0..3000).for_each(|tag| drop(handle.send(Envelope::new(myself, tag), Vec::new())));
        for (tag, receive) in (0..).zip(receives) {
            assert_eq!(receive.await.result.unwrap().tag, tag);
        }
    });
}

#[test]
fn a_driver_takes_over_a_worker_with_its_handlers_and_operations() {
    let mut worker = context_with("shm", SLEEPY).worker().unwrap();
    let myself = worker.peer(&worker.address().clone());
    worker.set_handler(1, reply_with_the_payload);
    // Their tokens mean nothing to the driver.
    for token in [0, 1, u64::MAX] {
        worker.send(Envelope::new(myself, 1), pattern(token, SHORT), token);
    }
    let mut drivers = [Driver::new(worker)];
    let handle = drivers[0].handle();
    host(&mut drivers, libc::EPOLLIN, async {
        check(handle.call(Active::new(myself, 1), pattern(5, LONG)).await, 5, LONG);
        for seed in [0, 1, u64::MAX] {
            check(handle.receive_vec(Selector::tag(1)).await, seed, SHORT);
        }
    });
}

#[test]
fn a_dropped_driver_ends_what_is_pending_and_refuses_what_follows() {
    let driver = driver(&context_with("shm", SLEEPY));
    let handle = driver.handle();
    let pending = handle.receive(Selector::any(), vec![0; SHORT]);
    drop(driver);
    for operation in [pending, handle.receive(Selector::any(), vec![0; SHORT])] {
        assert!(operation.is_done());
        let done = operation.wait();
        assert_eq!(
            (done.result.unwrap_err().kind(), done.buffer.len()),
            (ErrorKind::Closed, SHORT)
        );
    }
}

#[test]
fn an_alarm_whose_edge_the_host_took_while_the_worker_was_awake_hides_no_later_deadline() {
    let mut worker = context_with("shm", SLEEPY).worker().unwrap();
    let reactor = Reactor::new([worker.as_raw_fd()], Reactor::TRIGGERS[1]);
    let receive_within = |worker: &mut Worker, micros| {
        let deadline = Instant::now() + Duration::from_micros(micros);
        worker.receive_vec(Selector::any().deadline(deadline), 0)
    };
    for _ in 0..20 {
        let early = receive_within(&mut worker, 200);
        if worker.arm() {
            worker.progress();
            reactor.next(Duration::from_millis(5));
        }
        worker.cancel(early);
        _ = worker.wait_for(early);
        receive_within(&mut worker, 500);
        while worker.next_completion().is_none() {
            assert!(!worker.arm() || reactor.next(PATIENCE).is_some(), "nothing woke the host");
            worker.progress();
        }
    }
}
