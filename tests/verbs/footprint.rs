//! What more peers cost a worker, and what is left of them afterwards.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::fabric::is_lab;
use crate::holdings::Holdings;
use crate::node::Node;
use crate::process::{Process, eventually};
use crate::rig::{adapters, link_by_verbs};

static HEAP: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: it is the system's allocator, and counting allocates nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP.fetch_add(layout.size(), Relaxed);
        // SAFETY: `layout` has a non-zero size, as `GlobalAlloc` requires of the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        HEAP.fetch_add(layout.size(), Relaxed);
        // SAFETY: `layout` has a non-zero size, as `GlobalAlloc` requires of the caller.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, ptr: *mut u8, layout: Layout) {
        HEAP.fetch_sub(layout.size(), Relaxed);
        // SAFETY: `ptr` came from this allocator, and so from `System`, with this `layout`.
        unsafe { System.dealloc(ptr, layout) }
    }
}

#[global_allocator]
static COUNTING: Counting = Counting;

/// Enough for every buffer that a peer may use, and a rendezvous of each kind.
fn burst() -> impl Iterator<Item = (u64, usize)> {
    (0..).zip([8; 70].into_iter().chain([16_000, 16_000, 50_000, 300_000]))
}

fn send_burst(me: &mut Node) {
    burst().for_each(|(tag, len)| me.send(me.peer(), tag, len).unwrap());
}

fn receive_burst(me: &mut Node) {
    burst().for_each(|(tag, len)| me.receive(me.peer(), tag, len).unwrap());
}

fn quiet_heap(hub: &mut Process) -> usize {
    let heap = hub.run(|me| {
        while me.worker().wait(Some(Duration::from_secs(1))) {}
        me.say(HEAP.load(Relaxed));
    });
    heap.parse().unwrap()
}

#[test]
fn a_peer_adds_no_receive_memory_and_at_most_32_kib_of_heap() {
    const MORE: usize = 12;
    let Some(fabric) = adapters() else { return };
    let mut hub = fabric.start(0, "");
    let add_peer = |hub: &mut Process| {
        let mut peer = fabric.start(1, "");
        link_by_verbs(hub, &mut peer);
        for (ours, theirs) in
            [(send_burst as _, receive_burst as _), (receive_burst as _, send_burst as _)]
        {
            peer.begin(theirs);
            hub.run(ours);
            peer.finish();
        }
        peer
    };
    let _first = add_peer(&mut hub);
    let (heap_before, before) = (quiet_heap(&mut hub), Holdings::of(&hub));
    let _more = [(); MORE].map(|()| add_peer(&mut hub));
    eventually("the heap to shrink", || {
        let each = quiet_heap(&mut hub).saturating_sub(heap_before) / MORE;
        println!("{each} bytes of heap for each peer");
        each <= 32 << 10
    });
    let after = Holdings::of(&hub);
    println!("{before:?} became {after:?}");
    assert_eq!((before.queue_pairs, after.queue_pairs), (1, 1 + MORE));
    assert_eq!(after.registered_bytes, before.registered_bytes);
    // Hardware pins a queue pair's own rings as well.
    assert!(!is_lab() || after.pinned_bytes == before.pinned_bytes);
}

#[test]
fn closed_links_and_dropped_workers_leave_nothing_behind() {
    let Some(fabric) = adapters() else { return };
    let (mut server, _first) = fabric.pair("");
    let mut client = Process::under(&[]);
    let port = server.listen("127.0.0.1");
    let before = [&server, &client].map(Holdings::of);
    client.set("settings", fabric.settings(1, "")).set("target", format!("127.0.0.1:{port}"));
    client.run(|me| {
        for round in 0..24 {
            if round % 8 == 0 {
                me.worker = Some(me.context().worker().unwrap());
            }
            let peer = me.dial().unwrap();
            me.send(peer, round, 8).unwrap();
            // A link is closed, or dropped by a cancelled close, or left to its worker's end.
            if round % 3 < 2 {
                let close = me.worker().close(peer, 0);
                if round % 3 == 1 {
                    me.worker().cancel(close);
                }
                assert_eq!(me.outcome(close).is_ok(), round % 3 == 0);
            }
        }
        me.worker = None;
    });
    before[0].await_return(&server);
    before[1].await_return(&client);
}
