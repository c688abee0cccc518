//! A sender on shm that halts while it holds a chunk of a receive's buffer.

use std::ffi::c_void;
use std::path::PathBuf;
use std::ptr::NonNull;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use libc::{c_int, c_ulong, iovec};
use selvedge::{Active, Buffer, Envelope, ErrorKind, Selector, SharedBuffer, Transport};

use crate::forked::fork;
use crate::needs;
use crate::node::{Node, deadline, payload};
use crate::process::{Process, context, eventually, pair};

/// Many chunks, and not a whole number of pages.
const LEN: usize = (8 << 20) + 1001;
/// The bytes on each side of a raw room, which are not the receive's.
const MARGIN: usize = 100;
const MARK: u8 = 0xEE;
const HANDLER: u16 = 1;
const ENDINGS: [&str; 4] = ["deadline", "later deadline", "cancel", "drop"];

/// Where the sender next stops itself, if it is to.
static MOMENT: Mutex<String> = Mutex::new(String::new());
/// The page of the message that stops whoever reads it first.
static TRIPWIRE: AtomicUsize = AtomicUsize::new(0);
/// What a raw room lies in. It outlives the worker.
static HEAP: Mutex<Vec<u8>> = Mutex::new(Vec::new());
static LIBRARYS: Mutex<Option<SharedBuffer>> = Mutex::new(None);
/// The buffer that the receive gave back.
static RETURNED: Mutex<Option<Buffer>> = Mutex::new(None);

fn stop_self() {
    // SAFETY: no memory is involved.
    unsafe { libc::raise(libc::SIGSTOP) };
}

/// Takes the place of the C library's function in this program.
#[unsafe(no_mangle)]
unsafe extern "C" fn process_vm_writev(
    pid: libc::pid_t,
    ours: *const iovec,
    our_count: c_ulong,
    theirs: *const iovec,
    their_count: c_ulong,
    flags: c_ulong,
) -> isize {
    let call = libc::SYS_process_vm_writev;
    // SAFETY: the arguments are the caller's.
    let write = || unsafe { libc::syscall(call, pid, ours, our_count, theirs, their_count, flags) };
    // A forked child may find the lock held.
    let moment = MOMENT.try_lock().map(|mut it| std::mem::take(&mut *it)).unwrap_or_default();
    match moment.as_str() {
        "before the call" => stop_self(),
        "after the call" => {
            let written = write();
            stop_self();
            return written as isize;
        }
        "asleep before the call" => {
            stop_self();
            // SAFETY: it reads no byte, and returns when the test sends its next order.
            unsafe {
                libc::poll(&mut libc::pollfd { fd: 0, events: libc::POLLIN, revents: 0 }, 1, -1)
            };
        }
        // A freezer is then all but certain to catch the thread on its way out of the call.
        "call after call" => {
            stop_self();
            while write() > 0 {}
        }
        _ => {}
    }
    write() as isize
}

/// A copy into one of the library's buffers makes no call, so a fault has to stop it.
fn lay_tripwire(message: &[u8]) {
    extern "C" fn on_fault(_: c_int) {
        stop_self();
        protect(libc::PROT_READ | libc::PROT_WRITE);
    }
    fn protect(rights: c_int) {
        // SAFETY: the page lies within the message, which nothing else uses meanwhile.
        assert_eq!(unsafe { libc::mprotect(TRIPWIRE.load(SeqCst) as *mut c_void, 1, rights) }, 0);
    }
    // It is in the last chunk or the one before, which are the sender's first.
    TRIPWIRE.store((message.as_ptr().addr() + LEN - (256 << 10)) & !0xFFFF, SeqCst);
    // SAFETY: the handler makes only system calls.
    unsafe { libc::signal(libc::SIGSEGV, on_fault as *const () as usize) };
    protect(libc::PROT_NONE);
}

fn offer(me: &mut Node) {
    let (message, peer) = (payload(1, LEN), me.peer());
    match me.values["moment"].as_str() {
        "in the copy" => lay_tripwire(&message),
        moment => *MOMENT.lock().unwrap() = moment.into(),
    }
    me.busy = true;
    if me.values["buffer"] != "reply" {
        let request = me.worker().send(Envelope::new(peer, 1), message, 0);
        return me.pending.push(request);
    }
    let mut message = Some(message);
    me.worker().set_handler(HANDLER, move |responder, call| {
        responder.reply(call.promise_reply().unwrap(), message.take().unwrap()).unwrap();
    });
    while me.worker().counters(peer).unwrap().rendezvous_sent == 0 {
        me.worker().progress();
    }
}

/// The room that `visit` gets includes a raw one's margins.
fn with_room(me: &Node, visit: impl FnOnce(&mut [u8])) {
    match me.values["buffer"].as_str() {
        "raw" => visit(&mut HEAP.lock().unwrap()),
        "raw in the library's" => visit(LIBRARYS.lock().unwrap().as_mut().unwrap()),
        _ => visit(
            RETURNED.lock().unwrap().as_mut().map_or(&mut [], |it| it.as_mut_slice().unwrap()),
        ),
    }
}

fn raw_room(me: &Node) -> Buffer {
    let mut start = None;
    with_room(me, |room| start = NonNull::new(room[MARGIN..].as_mut_ptr()));
    // SAFETY: a static keeps the memory, and it is looked at only between operations.
    unsafe { Buffer::from_raw(start.unwrap(), LEN) }
}

fn post(me: &mut Node) {
    me.busy = true;
    let (peer, mut selector) = (me.peer(), Selector::tag(1));
    let mut call = Active::new(peer, HANDLER);
    let when = Instant::now() + Duration::from_millis(200);
    if me.values["ending"] == "deadline" {
        (selector, call) = (selector.deadline(when), call.deadline(when));
    }
    *HEAP.lock().unwrap() = vec![MARK; LEN + 2 * MARGIN];
    let mut librarys = context().allocate(LEN + 2 * MARGIN).unwrap();
    librarys.fill(MARK);
    *LIBRARYS.lock().unwrap() = Some(librarys);
    let buffer = match me.values["buffer"].as_str() {
        "vec" => Some(vec![0; LEN].into()),
        "shared" => Some(context().allocate(LEN).unwrap().into()),
        "raw" | "raw in the library's" => Some(raw_room(me)),
        _ => None,
    };
    let request = match buffer {
        Some(buffer) => me.worker().receive(selector, buffer, 0),
        None if me.values["buffer"] == "reply" => me.worker().call(call, Vec::new(), 0),
        None => me.worker().receive_vec(selector, 0),
    };
    me.pending.push(request);
}

/// Says whether the copy has begun, with the receive still pending.
fn begin_copy(me: &mut Node) {
    let peer = me.peer();
    while me.worker().counters(peer).unwrap().rendezvous_received == 0 {
        me.worker().progress();
    }
    me.worker().progress();
    let is_pending = me.worker().next_completion().is_none();
    me.say(is_pending);
}

fn give_up(me: &mut Node) {
    let (request, ending) = (me.pending.pop().unwrap(), me.values["ending"].clone());
    match ending.as_str() {
        "later deadline" => me.worker().set_deadline(request, Instant::now()),
        "cancel" => me.worker().cancel(request),
        "drop" => me.worker = None,
        _ => {}
    }
    if let Some(worker) = &mut me.worker {
        let completion = worker.wait_for(request);
        let kind = if ending == "cancel" { ErrorKind::Cancelled } else { ErrorKind::TimedOut };
        assert_eq!(completion.result.unwrap_err().kind(), kind);
        *RETURNED.lock().unwrap() = Some(completion.buffer);
    }
    if me.values["buffer"].starts_with("raw") {
        with_room(me, |room| assert_marked(&[&room[..MARGIN], &room[MARGIN + LEN..]].concat()));
    }
    with_room(me, |room| room.fill(MARK));
    me.busy = false;
}

#[track_caller]
fn assert_marked(bytes: &[u8]) {
    assert!(bytes == vec![MARK; bytes.len()], "the sender wrote what was not its to write");
}

/// A receiver, and a sender that has stopped itself with a chunk in hand.
fn halted(buffer: &str, moment: &str, ending: &str) -> (Process, Process) {
    // On a loaded machine, a deadline that is set ahead can pass before the copy begins.
    loop {
        let (mut receiver, mut sender) = pair(Transport::Shm);
        receiver.set("buffer", buffer).set("ending", ending);
        sender.set("buffer", buffer).set("moment", moment);
        if buffer == "reply" {
            sender.run(|me| me.busy = true);
            receiver.run(post);
            sender.run(offer);
        } else {
            sender.run(offer);
            receiver.run(post);
        }
        if receiver.run(begin_copy) == "true" {
            sender.begin(|me| {
                let give_up = Instant::now() + Duration::from_millis(20);
                while me.worker().progress() || Instant::now() < give_up {}
                me.busy = false;
            });
            sender.await_state('T');
            return (receiver, sender);
        }
    }
}

/// Once the sender has gone on, the buffer is as the program left it, and the message is whole.
fn check_aftermath(receiver: &mut Process, sender: &mut Process) {
    sender.finish();
    receiver.run(|me| {
        with_room(me, |room| assert_marked(room));
        if me.worker.is_some() && me.values["buffer"] != "reply" {
            me.receive(me.peer(), 1, LEN).unwrap();
        }
    });
}

fn check(buffer: &str, moment: &str) {
    for ending in ENDINGS {
        println!("{buffer}, {moment}, {ending}");
        let (mut receiver, mut sender) = halted(buffer, moment, ending);
        receiver.run(give_up);
        sender.signal(libc::SIGCONT);
        check_aftermath(&mut receiver, &mut sender);
        if ending != "drop" {
            receiver.talk(&mut sender);
        }
    }
}

#[test]
fn a_receive_into_the_programs_memory_ends_on_either_side_of_the_senders_call() {
    for buffer in ["vec", "raw"] {
        check(buffer, "before the call");
        check(buffer, "after the call");
    }
}

#[test]
fn a_receive_that_allocates_and_a_calls_reply_end_on_either_side_of_the_senders_call() {
    for buffer in ["allocated", "reply"] {
        check(buffer, "before the call");
        check(buffer, "after the call");
    }
}

#[test]
fn a_receive_into_the_librarys_memory_ends_in_the_middle_of_the_senders_copy() {
    check("shared", "in the copy");
    check("raw in the library's", "in the copy");
}

#[test]
fn a_library_buffer_that_was_taken_back_can_be_sent_forked_and_received_into() {
    let (mut receiver, mut sender) = halted("raw in the library's", "in the copy", "cancel");
    receiver.run(give_up);
    receiver.run(|me| {
        with_room(me, |room| room[MARGIN..][..LEN].copy_from_slice(&payload(2, LEN)));
        fork(&mut || {
            with_room(me, |room| {
                assert!(room[MARGIN..][..LEN] == payload(2, LEN));
                room.fill(0);
            });
        })
        .join();
    });
    sender.signal(libc::SIGCONT);
    sender.finish();
    sender.begin(|me| me.receive(me.peer(), 2, LEN).unwrap());
    receiver.run(|me| {
        let (envelope, bytes) = (Envelope::new(me.peer(), 2), raw_room(me));
        let request = me.worker().send(envelope, bytes, 0);
        me.outcome(request).unwrap();
    });
    sender.finish();
    receiver.run(|me| {
        let room = raw_room(me);
        let request = me.worker().receive(Selector::tag(1).deadline(deadline()), room, 0);
        me.worker().wait_for(request).result.unwrap();
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        with_room(me, |room| {
            assert!(room[MARGIN..][..LEN] == payload(1, LEN));
            let shared = maps.lines().filter(|line| line.contains("selvedge-buffers"));
            let is_whole = shared.into_iter().any(|line| {
                let mut ends = line.split([' ', '-']).map(|it| usize::from_str_radix(it, 16));
                let range = ends.next().unwrap().unwrap()..ends.next().unwrap().unwrap();
                range.contains(&room.as_ptr().addr())
                    && range.contains(&(room.as_ptr().addr() + LEN))
            });
            assert!(is_whole, "the buffer has not got its shared pages back:\n{maps}");
        });
    });
}

#[test]
fn a_receive_ends_while_the_sender_sleeps_as_in_a_signal_handler() {
    let (mut receiver, mut sender) = halted("vec", "asleep before the call", "cancel");
    sender.signal(libc::SIGCONT);
    receiver.run(give_up);
    sender.set("wake", "up");
    check_aftermath(&mut receiver, &mut sender);
}

/// A cgroup of the test's own, below the one that it runs in.
struct Freezer(PathBuf);

impl Freezer {
    fn new() -> Option<Self> {
        let mounts = std::fs::read_to_string("/proc/self/mounts").ok()?;
        let root = mounts.lines().find(|line| line.contains(" cgroup2 "))?.split(' ').nth(1)?;
        let groups = std::fs::read_to_string("/proc/self/cgroup").ok()?;
        let own = groups.lines().find_map(|line| line.strip_prefix("0::"))?;
        let folder = PathBuf::from(format!("{root}{own}/selvedge-test-{}", std::process::id()));
        std::fs::create_dir(&folder).ok().map(|()| Self(folder))
    }

    fn write(&self, file: &str, value: impl ToString) {
        std::fs::write(self.0.join(file), value.to_string()).unwrap();
    }
}

impl Drop for Freezer {
    fn drop(&mut self) {
        _ = std::fs::remove_dir(&self.0);
    }
}

#[test]
fn a_receive_ends_while_the_sender_is_frozen_as_in_a_paused_container() {
    let freezer = Freezer::new();
    let (true, Some(freezer)) = (needs::that(freezer.is_some(), "a cgroup of its own"), freezer)
    else {
        return;
    };
    let (mut receiver, mut sender) = halted("vec", "call after call", "cancel");
    freezer.write("cgroup.procs", sender.pid);
    sender.signal(libc::SIGCONT);
    std::thread::sleep(Duration::from_millis(100));
    freezer.write("cgroup.freeze", 1);
    eventually("the sender to freeze", || {
        std::fs::read_to_string(freezer.0.join("cgroup.events")).unwrap().contains("frozen 1")
    });
    receiver.run(give_up);
    freezer.write("cgroup.freeze", 0);
    check_aftermath(&mut receiver, &mut sender);
}
