//! Panics in those parts of the program that a worker runs by the way, and in the host around it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};
use std::task::{self, Wake};
use std::time::Instant;

use bytes::Bytes;
use selvedge::*;

use crate::alone::in_a_process_of_its_own;
use crate::rig::*;

/// It panics when it is dropped, or given a line to log.
struct Touchy;

impl Drop for Touchy {
    fn drop(&mut self) {
        panic!("this value panics on purpose");
    }
}

impl AsRef<[u8]> for Touchy {
    fn as_ref(&self) -> &[u8] {
        b"question"
    }
}

impl log::Log for Touchy {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }
    fn log(&self, _: &log::Record<'_>) {
        panic!("this logger panics on purpose");
    }
    fn flush(&self) {}
}

fn worker() -> Worker {
    context_with("shm", SLEEPY).worker().unwrap()
}

/// Two linked workers, each with its handle for the other.
fn linked() -> [(Worker, Peer); 2] {
    let (mut a, mut b) = (worker(), worker());
    let (to_b, to_a) = (a.peer(b.address()), b.peer(a.address()));
    eventually(|| {
        _ = (a.progress(), b.progress());
        a.try_send(Envelope::new(to_b, 0), &[]).is_ok()
            && b.try_send(Envelope::new(to_a, 0), &[]).is_ok()
    });
    [(a, to_b), (b, to_a)]
}

fn call_itself(worker: &mut Worker, id: u16, payload: Bytes) -> Result<Status, Error> {
    let myself = worker.peer(&worker.address().clone());
    let call = worker.call(Active::new(myself, id).deadline(Instant::now() + PATIENCE), payload, 0);
    worker.wait_for(call).result
}

#[test]
fn a_logger_that_panics_harms_nothing() {
    in_a_process_of_its_own(|| {
        static LOGGER: Touchy = Touchy;
        let mut worker = worker();
        log::set_logger(&LOGGER).unwrap();
        log::set_max_level(log::LevelFilter::Warn);
        let unhandled = call_itself(&mut worker, 1, Bytes::new());
        assert_eq!(unhandled.unwrap_err().kind(), ErrorKind::Declined);
    });
}

#[test]
fn a_buffer_whose_owner_panics_when_dropped_harms_nothing() {
    let mut worker = worker();
    worker.set_handler(1, reply_with_the_payload);
    assert_eq!(call_itself(&mut worker, 1, Bytes::from_owner(Touchy)).unwrap().len, 8);
}

#[test]
fn a_panic_that_carries_another_loses_only_its_message() {
    let mut worker = worker();
    worker.set_handler(1, |_, _| std::panic::panic_any(Touchy));
    assert_eq!(call_itself(&mut worker, 1, Bytes::new()).unwrap_err().kind(), ErrorKind::Declined);
}

#[test]
fn a_worker_whose_handler_panics_when_dropped_still_closes_its_links() {
    let [(mut a, _), (mut b, to_a)] = linked();
    let touchy = Touchy;
    a.set_handler(1, move |_, _| _ = touchy.as_ref());
    drop(a);
    let selector = Selector::tag(1).from(to_a).deadline(Instant::now() + PATIENCE);
    assert_eq!(b.receive_blocking(selector, &mut []).unwrap_err().kind(), ErrorKind::PeerClosed);
}

#[test]
fn a_driver_dropped_in_a_panic_ends_no_send_that_a_peer_can_still_read() {
    /// Receives at the very moment when the sender is told that its buffer is free.
    struct Receiver(Mutex<(Worker, Peer, Option<Received>)>);
    type Received = Result<Status, Error>;
    impl Wake for Receiver {
        fn wake(self: Arc<Self>) {
            let (worker, from, result) = &mut *self.0.lock().unwrap();
            let selector = Selector::tag(1).from(*from).deadline(Instant::now() + PATIENCE);
            *result = Some(worker.receive_blocking(selector, &mut vec![0; LONG]));
        }
    }

    let mut bytes = vec![1; LONG];
    let [(a, to_b), (b, to_a)] = linked();
    let mut driver = Driver::new(a);
    // SAFETY: the bytes outlive the driver, and stay as they are.
    let raw = unsafe { Buffer::from_raw(NonNull::from(&mut bytes[..]).cast(), LONG) };
    let mut send = driver.handle().send(Envelope::new(to_b, 1), raw);
    eventually(|| driver.turn());
    let receiver = Arc::new(Receiver(Mutex::new((b, to_a, None))));
    let waker = receiver.clone().into();
    let polled = Pin::new(&mut send).poll(&mut task::Context::from_waker(&waker));
    assert!(polled.is_pending());

    let host = AssertUnwindSafe(move || {
        let _driver = driver;
        panic!("this host panics on purpose");
    });
    catch_unwind(host).unwrap_err();
    let done = send.wait();
    assert_eq!((done.result.is_err(), done.buffer.len()), (true, LONG));
    let (.., received) = &*receiver.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    assert!(matches!(received, Some(Err(error)) if error.kind() != ErrorKind::TimedOut));
}
