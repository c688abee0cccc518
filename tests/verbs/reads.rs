//! Long messages, which the receiver's adapter reads from registered memory.

use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use selvedge::{Envelope, Method, Selector, SharedBuffer};

use crate::fabric::is_lab;
use crate::holdings::Holdings;
use crate::memlock::{Limit, lower_to_nothing};
use crate::node::{Node, deadline, payload};
use crate::process::{Process, Step, context};
use crate::rig::{adapters, link_by_verbs, reads};

const EAGER_MAX: usize = 16 << 10;
const PLAIN_READ_MIN: usize = 256 << 10;
const LONG: usize = 1 << 20;

type Borrower = fn(&mut Node, &mut [u8]);

fn send_from(me: &mut Node, memory: &mut [u8]) {
    let tag = me.get("tag");
    memory.copy_from_slice(&payload(tag, memory.len()));
    let envelope = Envelope::new(me.peer(), tag).deadline(deadline());
    me.worker().send_blocking(envelope, memory).unwrap();
}

/// Says whether the message was read by RDMA.
fn receive_into(me: &mut Node, memory: &mut [u8]) {
    let before = reads(me);
    me.worker().receive_blocking(Selector::any().deadline(deadline()), memory).unwrap();
    assert!(memory == payload(me.get("tag"), memory.len()), "the message is damaged");
    let was_read = reads(me) > before;
    me.say(was_read);
}

fn with_fresh_buffer(me: &mut Node, lend: Borrower) {
    let len = me.get("len");
    match me.get::<String>("buffer").as_str() {
        "plain" => lend(me, &mut vec![0; len]),
        "shared" => lend(me, &mut context().allocate(len).unwrap()),
        other => panic!("{other} is no kind of buffer"),
    }
}

const FRESH_BUFFERS: [Step; 2] =
    [|me| with_fresh_buffer(me, send_from), |me| with_fresh_buffer(me, receive_into)];

#[track_caller]
fn is_read(pair: &mut (Process, Process), steps: [Step; 2], tag: usize, len: usize) -> bool {
    pair.0.set("tag", tag).set("len", len).begin(steps[0]);
    let was_read = pair.1.set("tag", tag).set("len", len).run(steps[1]);
    pair.0.finish();
    was_read.parse().unwrap()
}

fn use_buffers(pair: &mut (Process, Process), from: &str, into: &str) {
    pair.0.set("buffer", from);
    pair.1.set("buffer", into);
}

#[test]
fn the_path_gives_the_lengths_that_are_read() {
    let Some(fabric) = adapters() else { return };
    let mut pair = fabric.pair("eager_max=1MiB");
    pair.0.run(|me| {
        let sizes = me.path().sizes;
        let ranges: Vec<_> = sizes.iter().map(|at| (at.from, at.to, at.plain, at.shared)).collect();
        let expected = [
            (0, Some(EAGER_MAX), Method::Eager, Method::Eager),
            (EAGER_MAX + 1, Some(PLAIN_READ_MIN - 1), Method::Streamed, Method::RdmaRead),
            (PLAIN_READ_MIN, None, Method::RdmaRead, Method::RdmaRead),
        ];
        assert_eq!(ranges, expected);
    });
    for (from, into, shortest) in [
        ("shared", "shared", EAGER_MAX + 1),
        ("shared", "plain", PLAIN_READ_MIN),
        ("plain", "shared", PLAIN_READ_MIN),
        ("plain", "plain", PLAIN_READ_MIN),
    ] {
        use_buffers(&mut pair, from, into);
        let read = [shortest - 1, shortest].map(|len| is_read(&mut pair, FRESH_BUFFERS, len, len));
        assert_eq!(read, [false, true], "from {from} into {into}");
    }
}

#[test]
fn a_read_needs_nothing_from_a_stopped_sender() {
    let Some(fabric) = adapters() else { return };
    let (mut sender, mut receiver) = fabric.pair("");
    sender.begin(|me| me.send(me.peer(), 1, LONG).unwrap());
    receiver.run(|me| _ = me.worker().probe_blocking(Selector::any()).unwrap());
    sender.stop();
    receiver.run(|me| me.receive(me.peer(), 1, LONG).unwrap());
    sender.signal(libc::SIGCONT);
    sender.finish();
}

/// Lends out new pages at the address of the last call's, which are unmapped by then.
fn with_new_pages(me: &mut Node, lend: Borrower) {
    let old = me.values.get("mapping").map(|address| address.parse::<usize>().unwrap());
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | old.map_or(0, |_| libc::MAP_FIXED);
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: it replaces only the last call's mapping, which nothing uses any more.
    let start = unsafe { libc::mmap(old.unwrap_or(0) as _, LONG, access, flags, -1, 0) };
    assert_ne!(start, libc::MAP_FAILED);
    me.values.insert("mapping".into(), (start as usize).to_string());
    // SAFETY: the mapping is zeroed, and ours alone until the next call.
    lend(me, unsafe { std::slice::from_raw_parts_mut(start.cast(), LONG) });
}

#[test]
fn memory_that_is_mapped_again_at_the_same_address_moves_its_new_bytes() {
    let Some(fabric) = adapters() else { return };
    let mut pair = fabric.pair("");
    let steps: [Step; 2] =
        [|me| with_new_pages(me, send_from), |me| with_new_pages(me, receive_into)];
    (0..4).for_each(|tag| assert!(is_read(&mut pair, steps, tag, LONG)));
}

/// The allocator gives the pages of a long free run back, which a registration would outlive.
#[test]
fn a_library_buffer_that_is_freed_and_allocated_again_moves_its_new_bytes() {
    let Some(fabric) = adapters() else { return };
    let mut pair = fabric.pair("");
    use_buffers(&mut pair, "shared", "shared");
    for (tag, len) in [LONG, 8 << 20, LONG].into_iter().enumerate() {
        let was_read = is_read(&mut pair, FRESH_BUFFERS, tag, len);
        // A site's limit on locked memory may be too low for the long ones.
        assert!(was_read || len > LONG && !is_lab());
    }
}

/// Lends out the end of one library buffer, which lasts as long as the process.
fn with_lasting_buffer(me: &mut Node, lend: Borrower) {
    static LASTING: LazyLock<Mutex<SharedBuffer>> =
        LazyLock::new(|| Mutex::new(context().allocate(LONG).unwrap()));
    let len: usize = me.get("len");
    lend(me, &mut LASTING.lock().unwrap()[LONG - len..]);
}

#[test]
fn a_library_buffer_is_registered_only_once() {
    let Some(fabric) = adapters() else { return };
    let [mut sender, mut receiver] = [0, 1].map(|end| {
        let mut process = Process::under(&[]);
        process.run(|_| std::mem::forget(Limit::new(8 << 20)));
        process.with_worker(&fabric.settings(end, ""))
    });
    link_by_verbs(&mut sender, &mut receiver);
    let mut pair = (sender, receiver);
    let steps: [Step; 2] =
        [|me| with_lasting_buffer(me, send_from), |me| with_lasting_buffer(me, receive_into)];
    assert!(is_read(&mut pair, steps, 0, LONG / 4));
    // From here on any registration fails, and its message would be streamed.
    for side in [&mut pair.0, &mut pair.1] {
        side.run(|_| lower_to_nothing());
    }
    // Long enough for a quiet link to give its memory back.
    std::thread::sleep(Duration::from_secs(1));
    (1..4).for_each(|tag| assert!(is_read(&mut pair, steps, tag, LONG / tag)));
    use_buffers(&mut pair, "plain", "plain");
    assert!(!is_read(&mut pair, FRESH_BUFFERS, 4, LONG));
}

#[test]
fn plain_memory_is_registered_only_while_its_send_lasts() {
    let Some(fabric) = adapters() else { return };
    let (mut sender, mut receiver) = fabric.pair("");
    let before = [&sender, &receiver].map(Holdings::of);
    sender.run(|me| {
        let to = Envelope::new(me.peer(), 1);
        me.pending = (0..2).map(|_| me.worker().send(to, payload(1, LONG), 0)).collect();
    });
    receiver.run(|me| _ = me.worker().probe_blocking(Selector::any()).unwrap());
    assert!(Holdings::of(&sender).registered_bytes >= before[0].registered_bytes + LONG);
    receiver.run(|me| me.receive(me.peer(), 1, LONG).unwrap());
    sender.run(|me| {
        let unwanted = me.pending[1];
        me.worker().cancel(unwanted);
        me.outcome(me.pending[0]).unwrap();
        me.outcome(unwanted).unwrap_err();
    });
    before[0].await_return(&sender);
    before[1].await_return(&receiver);
}
