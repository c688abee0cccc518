//! In steady state, a message costs no allocation.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io::Write;
use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::task::{self, Wake};
use std::thread;
use std::time::{Duration, Instant};

use selvedge::*;

const SHORT: usize = 8;
const MEDIUM: usize = 4096;
const LONG: usize = 600_000;
const ROUNDS: usize = 200;
/// Only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(60);

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

/// Counts by thread, so that tests which run side by side do not see each other.
struct Counting;

// SAFETY: it is the system's allocator, and counting allocates nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, ptr: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(ptr, layout) }
    }
}

#[global_allocator]
static COUNTING: Counting = Counting;

/// Pools grow at first, and again if a stall lets them be trimmed. So some batch of rounds has to
/// be free, which none is if messages themselves allocate. `count` gives the allocations so far.
#[track_caller]
fn assert_settles(count: impl Fn() -> u64, mut round: impl FnMut()) {
    let mut costs = Vec::new();
    while costs.last() != Some(&0) {
        assert!(costs.len() < 12, "allocations in each batch of {ROUNDS} rounds: {costs:?}");
        let before = count();
        (0..ROUNDS).for_each(|_| round());
        let cost = count() - before;
        costs.push(cost);
    }
}

fn here() -> u64 {
    ALLOCATIONS.get()
}

fn far() -> Instant {
    Instant::now() + PATIENCE
}

/// A context for each transport that this machine can use.
fn contexts(spin: &str) -> impl Iterator<Item = (Transport, Context)> {
    [Transport::Shm, Transport::Uring, Transport::Epoll].into_iter().filter_map(move |transport| {
        let builder = Context::builder().force("transports", transport).force("devices", "lo");
        let context =
            builder.force("spin", spin).force("pin", "off").force("linger", "0").build().unwrap();
        let found = context.transports().into_iter().find(|one| one.transport == transport);
        if let Some(why) = found.unwrap().unusable {
            assert!(std::env::var_os("CI").is_none(), "cannot test {transport}: {why}");
            _ = writeln!(std::io::stderr(), "SKIPPED {transport}: {why}");
            return None;
        }
        println!("on {transport}");
        Some((transport, context))
    })
}

struct Pair {
    a: Worker,
    b: Worker,
    to_b: Envelope,
}

fn pairs(spin: &str) -> impl Iterator<Item = Pair> {
    contexts(spin).map(|(transport, context)| {
        let (mut a, mut b) = (context.worker().unwrap(), context.worker().unwrap());
        let peer = a.peer(b.address());
        a.connect(peer, 0);
        finish(&mut a, &mut b);
        assert_eq!(a.path(peer).unwrap().transport, transport);
        Pair { a, b, to_b: Envelope::new(peer, 1) }
    })
}

/// Drives both workers until the first has a completion, and gives its buffer.
fn finish(worker: &mut Worker, other: &mut Worker) -> Buffer {
    let give_up = far();
    loop {
        if let Some(completion) = worker.next_completion() {
            completion.result.unwrap();
            return completion.buffer;
        }
        worker.progress();
        other.progress();
        assert!(Instant::now() < give_up, "it never ended");
    }
}

/// Rounds of eight non-blocking sends and receives, with the receives posted early or late.
fn exchange(Pair { mut a, mut b, to_b }: Pair, len: usize, late: bool, timed: bool) {
    let buffers = || [(); 8].map(|()| Buffer::from(vec![1; len]));
    let (mut sources, mut rooms, mut tag) = (buffers(), buffers(), 0);
    assert_settles(here, || {
        // Labels that never repeat must not make the matching tables grow.
        tag += 1;
        let (mut to, mut from) = (to_b.channel(tag), Selector::tag(1).channel(tag));
        if timed {
            (to, from) = (to.deadline(far()), from.deadline(far()));
        }
        sources.iter_mut().for_each(|source| _ = a.send(to, std::mem::take(source), 0));
        while late && b.probe(from).unwrap().is_none() {
            a.progress();
        }
        rooms.iter_mut().for_each(|room| _ = b.receive(from, std::mem::take(room), 0));
        rooms.fill_with(|| finish(&mut b, &mut a));
        sources.fill_with(|| finish(&mut a, &mut b));
    });
}

#[test]
fn the_counter_sees_allocations() {
    let before = here();
    std::hint::black_box(vec![0_u8; 8]).reserve(100);
    assert_eq!(here(), before + 2);
}

#[test]
fn try_sends_allocate_nothing_even_when_refused() {
    for Pair { mut a, mut b, to_b } in pairs("0") {
        let mut room = Buffer::from(vec![0; MEDIUM]);
        assert_settles(here, || {
            let sent = (0..100).filter(|_| a.try_send(to_b, &[1; MEDIUM]).is_ok()).count();
            for _ in 0..sent {
                b.receive(Selector::any(), std::mem::take(&mut room), 0);
                room = finish(&mut b, &mut a);
            }
            a.progress();
            b.progress();
        });
    }
}

#[test]
fn eager_messages_allocate_nothing() {
    [SHORT, MEDIUM]
        .into_iter()
        .for_each(|len| pairs("0").for_each(|p| exchange(p, len, false, false)));
}

#[test]
fn messages_that_arrive_before_their_receives_allocate_nothing() {
    for len in [SHORT, MEDIUM, 70_000] {
        pairs("0").for_each(|pair| exchange(pair, len, true, false));
    }
}

#[test]
fn rendezvous_messages_allocate_nothing() {
    pairs("0").for_each(|pair| exchange(pair, LONG, false, false));
}

#[test]
fn deadlines_allocate_nothing() {
    for len in [SHORT, 70_000] {
        pairs("0").for_each(|pair| exchange(pair, len, false, true));
    }
}

/// A blocking ping-pong between two threads. Each answer carries the far thread's count.
fn ping_pong(Pair { mut a, mut b, to_b }: Pair, len: usize) {
    let echo = thread::spawn(move || {
        let mut room = vec![0; len];
        while let Ok(Status { peer, len: 1.., .. }) = b.receive_blocking(Selector::any(), &mut room)
        {
            b.send_blocking(Envelope::new(peer, here()), &room).unwrap();
        }
    });
    let (mut room, there) = (vec![0; len], Cell::new(0));
    assert_settles(
        || here() + there.get(),
        || {
            a.send_blocking(to_b, &room).unwrap();
            there.set(a.receive_blocking(Selector::any().deadline(far()), &mut room).unwrap().tag);
        },
    );
    a.send_blocking(to_b, &[]).unwrap();
    echo.join().unwrap();
}

#[test]
fn blocking_calls_allocate_nothing() {
    for len in [SHORT, LONG] {
        pairs("100us").for_each(|pair| ping_pong(pair, len));
    }
}

#[test]
fn sleeping_allocates_nothing() {
    for len in [SHORT, LONG] {
        pairs("0").for_each(|pair| ping_pong(pair, len));
    }
}

/// The count of a handle's progress thread, read by a waker, since that is where wakers run.
/// This thread's own count is left as it was.
fn on_progress_thread(handle: &Handle) -> u64 {
    struct Report(mpsc::SyncSender<u64>);
    impl Wake for Report {
        fn wake(self: Arc<Self>) {
            let count = here();
            _ = self.0.send(count);
            ALLOCATIONS.set(count);
        }
    }
    let before = here();
    let (report, count) = mpsc::sync_channel(1);
    let waker = Arc::new(Report(report)).into();
    let mut receive = handle.receive(Selector::any().channel(77), Vec::new());
    assert!(Pin::new(&mut receive).poll(&mut task::Context::from_waker(&waker)).is_pending());
    receive.cancel();
    let count = count.recv_timeout(PATIENCE).unwrap();
    ALLOCATIONS.set(before);
    count
}

#[test]
fn an_engine_allocates_nothing_on_any_thread() {
    for (transport, context) in contexts("20us") {
        let engine = Engine::with_threads(&context, 2).unwrap();
        let [a, b] = engine.handles() else { unreachable!() };
        let peer = a.peer(b.address()).wait().unwrap();
        for len in [SHORT, LONG] {
            let (mut source, mut room) = (Buffer::from(vec![1; len]), Buffer::from(vec![0; len]));
            assert_settles(
                || here() + on_progress_thread(a) + on_progress_thread(b),
                || {
                    let from = Selector::any().deadline(far());
                    let receive = b.receive(from, std::mem::take(&mut room));
                    source =
                        a.send(Envelope::new(peer, 1), std::mem::take(&mut source)).wait().buffer;
                    let done = receive.wait();
                    assert_eq!(done.result.unwrap().len, len);
                    room = done.buffer;
                },
            );
        }
        assert_eq!(a.path(peer).wait().unwrap().unwrap().transport, transport);
    }
}
