//! The Rust side of `benchmarks/c-overhead`: the ping-pongs of `main.c`, through the Rust API.
//!
//! It is a shared library so that one process can alternate between the two. It has its own copy
//! of Selvedge, which is inlined into these loops as it would be in any Rust program.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use selvedge::{
    Active, Address, Buffer, Context, Envelope, Error, ErrorKind, Peer, Selector, Worker,
};

const TAG: u64 = 1;
const HANDLER: u16 = 1;
const PAYLOAD: [u8; 8] = [0; 8];

struct End {
    worker: Worker,
    peer: Peer,
    handled: Arc<AtomicU64>,
    awaited: u64,
}

type AddressBytes = [u8; Address::SHORT_LEN];

/// `exchange` swaps this end's address for the other's.
#[unsafe(no_mangle)]
extern "C" fn rust_open(exchange: extern "C" fn(&mut AddressBytes)) -> Box<End> {
    let mut worker = Context::new().unwrap().worker().unwrap();
    let handled = Arc::new(AtomicU64::new(0));
    let count = handled.clone();
    worker.set_handler(HANDLER, move |_, _| count.store(count.load(Relaxed) + 1, Relaxed));
    let mut address = worker.address().to_short_bytes();
    exchange(&mut address);
    let peer = worker.peer(&Address::from_bytes(&address).unwrap());
    Box::new(End { worker, peer, handled, awaited: 0 })
}

#[unsafe(no_mangle)]
extern "C" fn rust_close(_: Box<End>) {}

#[inline(always)]
fn retry(worker: &mut Worker, try_send: impl Fn(&mut Worker) -> Result<(), Error>) {
    while let Err(error) = try_send(worker) {
        assert_eq!(error.kind(), ErrorKind::WouldBlock);
        worker.progress();
    }
}

/// Takes turns: the leader sends and then receives, and the other does the reverse.
#[inline(always)]
fn alternate(leads: bool, trips: u32, mut step: impl FnMut(bool)) {
    (0..2 * trips).for_each(|turn| step((turn % 2 == 0) == leads));
}

#[inline(always)]
fn complete(worker: &mut Worker, drive: impl Fn(&mut Worker) -> bool) -> Buffer {
    loop {
        if let Some(completion) = worker.next_completion() {
            completion.result.unwrap();
            return completion.buffer;
        }
        drive(worker);
    }
}

#[unsafe(no_mangle)]
extern "C" fn rust_try_send(
    &mut End { ref mut worker, peer, .. }: &mut End,
    leads: bool,
    trips: u32,
) {
    let mut buffer = Buffer::from(PAYLOAD.to_vec());
    alternate(leads, trips, |sends| {
        if sends {
            retry(worker, |worker| worker.try_send(Envelope::new(peer, TAG), &PAYLOAD));
        } else {
            worker.receive(Selector::tag(TAG).from(peer), std::mem::take(&mut buffer), 0);
            buffer = complete(worker, Worker::progress);
        }
    });
}

#[unsafe(no_mangle)]
extern "C" fn rust_send(&mut End { ref mut worker, peer, .. }: &mut End, leads: bool, trips: u32) {
    let mut buffer = Buffer::from(PAYLOAD.to_vec());
    alternate(leads, trips, |sends| {
        let lent = std::mem::take(&mut buffer);
        if sends {
            worker.send(Envelope::new(peer, TAG), lent, 0);
        } else {
            worker.receive(Selector::tag(TAG).from(peer), lent, 0);
        }
        buffer = complete(worker, |worker| worker.wait(None));
    });
}

#[unsafe(no_mangle)]
extern "C" fn rust_blocking(
    &mut End { ref mut worker, peer, .. }: &mut End,
    leads: bool,
    trips: u32,
) {
    let mut bytes = PAYLOAD;
    alternate(leads, trips, |sends| {
        if sends {
            worker.send_blocking(Envelope::new(peer, TAG), &bytes).unwrap();
        } else {
            worker.receive_blocking(Selector::tag(TAG).from(peer), &mut bytes).unwrap();
        }
    });
}

#[unsafe(no_mangle)]
extern "C" fn rust_active(end: &mut End, leads: bool, trips: u32) {
    let End { worker, peer, handled, awaited } = end;
    alternate(leads, trips, |sends| {
        if sends {
            retry(worker, |worker| worker.try_send_active(Active::new(*peer, HANDLER), &PAYLOAD));
        } else {
            *awaited += 1;
            while handled.load(Relaxed) < *awaited {
                worker.progress();
            }
        }
    });
}
