//! An allocator that counts, and linked workers to watch with it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io::Write;
use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::task::{self, Wake};
use std::time::{Duration, Instant};

use selvedge::*;

pub const SHORT: usize = 8;
pub const MEDIUM: usize = 4096;
pub const LONG: usize = 600_000;
const ROUNDS: usize = 200;
/// Only turns a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(60);

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

/// Counts by thread, so that tests which run side by side do not see each other. A suite
/// makes it its global allocator.
pub struct Counting;

// SAFETY: it is the system's allocator, and counting allocates nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: `layout` has a non-zero size, as `GlobalAlloc` requires of the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, ptr: *mut u8, layout: Layout) {
        // SAFETY: `ptr` came from this allocator, and so from `System`, with this `layout`.
        unsafe { System.dealloc(ptr, layout) }
    }
}

/// Pools grow at first, and again if a stall lets them be trimmed. So some batch of rounds has to
/// be free, which none is if messages themselves allocate. `count` gives the allocations so far.
#[track_caller]
pub fn assert_settles(count: impl Fn() -> u64, mut round: impl FnMut()) {
    let mut costs = Vec::new();
    while costs.last() != Some(&0) {
        assert!(costs.len() < 12, "allocations in each batch of {ROUNDS} rounds: {costs:?}");
        let before = count();
        (0..ROUNDS).for_each(|_| round());
        let cost = count() - before;
        costs.push(cost);
    }
}

pub fn here() -> u64 {
    ALLOCATIONS.get()
}

pub fn far() -> Instant {
    Instant::now() + PATIENCE
}

/// A context for each transport that this machine can use.
pub fn contexts(spin: &str) -> impl Iterator<Item = (Transport, Context)> {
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

pub struct Pair {
    pub a: Worker,
    pub b: Worker,
    pub peer: Peer,
    pub context: Context,
    pub to_b: Envelope,
}

pub fn pairs(spin: &str) -> impl Iterator<Item = Pair> {
    contexts(spin).map(|(transport, context)| {
        let (mut a, mut b) = (context.worker().unwrap(), context.worker().unwrap());
        let peer = a.peer(b.address());
        a.connect(peer, 0);
        finish(&mut a, &mut b);
        assert_eq!(a.path(peer).unwrap().transport, transport);
        Pair { a, b, peer, context, to_b: Envelope::new(peer, 1) }
    })
}

/// Drives both workers until `look` finds something in the first.
pub fn drive<T>(
    worker: &mut Worker,
    other: &mut Worker,
    mut look: impl FnMut(&mut Worker) -> Option<T>,
) -> T {
    let give_up = far();
    loop {
        if let Some(found) = look(worker) {
            return found;
        }
        worker.progress();
        other.progress();
        assert!(Instant::now() < give_up, "it never ended");
    }
}

/// Drives both workers until the first has a completion, and gives its buffer.
pub fn finish(worker: &mut Worker, other: &mut Worker) -> Buffer {
    let completion = drive(worker, other, Worker::next_completion);
    completion.result.unwrap();
    completion.buffer
}

/// The count of a handle's progress thread, read by a waker, since that is where wakers run.
/// This thread's own count is left as it was.
pub fn on_progress_thread(handle: &Handle) -> u64 {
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
