//! A forked child harms nothing of its parent's, keeps nothing of it alive, and starts afresh.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::fd::AsRawFd;
use std::sync::Barrier;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use selvedge::{Context, Envelope, ErrorKind, Event, Selector, Transport, Worker};

use crate::descriptors::open_descriptors;
use crate::forked::{fork, leave_idle_child};
use crate::node::{Node, deadline, payload};
use crate::process::{Process, eventually, pair};

on_each! {
    children_and_grandchildren_talk_through_an_inherited_context,
    an_idle_child_does_not_hide_its_parents_death,
    an_idle_child_does_not_keep_a_dropped_worker_alive,
    a_child_of_busy_threads_finds_no_lock_held
    => shm, uring, epoll
}

const LONG: usize = 1 << 20;

fn node_of(worker: Worker) -> Node {
    Node { worker: Some(worker), ..Node::default() }
}

/// Forks a child that does the same, and hears from it in memory of the same context.
fn beget(context: &Context, generations: u8) {
    let mut me = node_of(context.worker().unwrap());
    let address = me.worker().address().clone();
    let (mut told, mut teller) = std::io::pipe().unwrap();
    let child = fork(&mut || {
        let mut me = node_of(context.worker().unwrap());
        teller.write_all(me.worker().address().to_text().as_bytes()).unwrap();
        let parent = me.worker().peer(&address);
        let mut buffer = context.allocate(LONG).unwrap();
        buffer.copy_from_slice(&payload(7, LONG));
        me.worker().send_blocking(Envelope::new(parent, 7), &buffer).unwrap();
        me.peers.push(parent);
        me.ask();
        if generations > 1 {
            beget(context, generations - 1);
        }
    });
    // These are what the child would have made too, had it carried on from its parent's state.
    let mut sibling = context.worker().unwrap();
    let mut untouched = context.allocate(LONG).unwrap();
    untouched.fill(9);
    me.welcome();
    me.receive(me.peer(), 7, LONG).unwrap();
    me.answer();
    child.join();
    assert!(untouched.iter().all(|&byte| byte == 9));
    let mut text = String::new();
    drop(teller);
    told.read_to_string(&mut text).unwrap();
    assert_ne!(sibling.peer(&text.parse().unwrap()), sibling.peer(&sibling.address().clone()));
}

fn children_and_grandchildren_talk_through_an_inherited_context(transport: Transport) {
    Process::on(transport).run(|me| beget(&me.context(), 3));
}

#[test]
fn a_childs_writes_and_drops_leave_the_parents_buffers_alone() {
    Process::new("").run(|me| {
        // The second is long enough for its pages to be given back when it is dropped.
        let (mut context, lengths) = (Some(me.context()), [100, 9 << 20]);
        let mut buffers = Vec::from(lengths.map(|len| {
            let mut buffer = context.as_ref().unwrap().allocate(len).unwrap();
            buffer.copy_from_slice(&payload(1, len));
            buffer
        }));
        fork(&mut || {
            for buffer in &mut buffers {
                assert!(**buffer == payload(1, buffer.len()));
                buffer.fill(2);
            }
            fork(&mut || buffers.iter_mut().for_each(|buffer| buffer.fill(3))).join();
            // What a worker sends is the child's copy, and not what the parent's file holds.
            let [mut a, mut b] = [(); 2].map(|()| context.as_ref().unwrap().worker().unwrap());
            let to_b = a.peer(b.address());
            a.send(Envelope::new(to_b, 0), buffers.pop().unwrap(), 0);
            b.receive_vec(Selector::any().deadline(deadline()), 0);
            let received = std::iter::repeat_with(|| {
                _ = a.progress() | b.progress();
                b.next_completion()
            });
            assert!(received.flatten().next().unwrap().buffer.into_vec() == vec![2; lengths[1]]);
            drop((a, b, context.take(), buffers.pop()));
        })
        .join();
        assert!(buffers.iter().all(|buffer| **buffer == payload(1, buffer.len())));
    });
}

fn an_idle_child_does_not_hide_its_parents_death(transport: Transport) {
    let (mut parent, mut peer) = pair(transport);
    parent.talk(&mut peer);
    // Asleep, it has left its socket to the kernel.
    parent.await_state('S');
    parent.run(|_| leave_idle_child());
    parent.signal(libc::SIGKILL);
    peer.run(|me| {
        assert_eq!(me.receive(me.peer(), 0, 8).unwrap_err().kind(), ErrorKind::PeerFailed);
    });
    parent.await_death();
    assert_unreachable(&parent, transport);
}

fn assert_unreachable(gone: &Process, transport: Transport) {
    Process::on(transport).meet(gone).run(|me| {
        assert_eq!(me.connect().unwrap_err().kind(), ErrorKind::Unreachable);
    });
}

fn an_idle_child_does_not_keep_a_dropped_worker_alive(transport: Transport) {
    let (mut parent, mut peer) = pair(transport);
    parent.run(|me| {
        let named = me.worker().listen("127.0.0.1:0").unwrap();
        leave_idle_child();
        // A send that nobody receives keeps the close from finishing.
        let peer = me.peer();
        me.worker().send(Envelope::new(peer, 0).synchronous(), vec![0], 0);
        let request = me.worker().close(peer, 0);
        me.worker().cancel(request);
        me.worker = None;
        // Another test may have been given the port meanwhile.
        eventually("the port to be free", || TcpListener::bind(named).is_ok());
    });
    peer.run(|me| me.event(|event| (!matches!(event, Event::Arrived { .. })).then_some(())));
    assert_unreachable(&parent, transport);
}

/// Any process's Unix sockets whose names start so, as `targets` would show them.
fn sockets_named(start: &str) -> Vec<String> {
    let table = std::fs::read_to_string("/proc/net/unix").unwrap();
    let named = table.lines().filter(|line| line.contains(start));
    named.map(|line| format!("socket:[{}]", line.split_whitespace().nth(6).unwrap())).collect()
}

fn target(fd: i32) -> String {
    std::fs::read_link(format!("/proc/self/fd/{fd}")).unwrap().display().to_string()
}

/// What this process's descriptors refer to.
fn targets() -> Vec<String> {
    open_descriptors().into_iter().map(target).collect()
}

#[test]
fn a_cpu_claim_is_the_parents_alone() {
    Process::new("pin=on").run(|me| {
        let mut placement = Some(me.context().pin_thread().unwrap());
        let ours = targets();
        let is_claimed = || sockets_named("@selvedge/seat/").iter().any(|one| ours.contains(one));
        fork(&mut || placement = None).join();
        // The table can skip a line while other tests change it.
        eventually("the claim to show", is_claimed);
        leave_idle_child();
        drop(placement);
        assert!(!is_claimed());
    });
}

/// As a daemon does, it closes all that it inherits, and so uses the library's numbers again.
#[test]
fn a_child_that_closes_every_descriptor_keeps_those_that_it_opens() {
    Process::new("pin=on").run(|me| {
        let context = me.context();
        let mut worker = context.worker().unwrap();
        while !worker.arm() {}
        let (waker, placement) = (worker.waker(), context.pin_thread().unwrap());
        let mut inherited = Some((waker, worker, placement, context.allocate(1).unwrap(), context));
        fork(&mut || {
            let (file, numbers) = (tempfile::tempfile().unwrap(), open_descriptors());
            for &number in &numbers[3..] {
                // SAFETY: this child uses none of what it had under that number again.
                unsafe { libc::dup2(file.as_raw_fd(), number) };
            }
            inherited.take().unwrap().0.wake();
            let are_kept = || numbers[3..].iter().all(|&fd| target(fd) == target(file.as_raw_fd()));
            assert!(are_kept() && file.metadata().unwrap().len() == 0);
            fork(&mut || assert!(are_kept())).join();
        })
        .join();
    });
}

/// The host's handler waits for a thread that is about to call the library, as for a lock.
#[test]
fn a_hosts_own_fork_handler_may_wait_for_a_user_of_the_library() {
    static MEETING: Barrier = Barrier::new(2);
    extern "C" fn prepare() {
        MEETING.wait();
        MEETING.wait();
    }
    Process::under(&[]).set("settings", "devices=lo").run(|me| {
        // SAFETY: the handler runs in the parent.
        assert_eq!(unsafe { libc::pthread_atfork(Some(prepare), None, None) }, 0);
        let context = me.context();
        let user = std::thread::spawn(move || {
            MEETING.wait();
            let worker = context.worker();
            MEETING.wait();
            worker
        });
        fork(&mut || {}).join();
        user.join().unwrap().unwrap();
    });
}

/// Takes each lock and lazy value that the library has.
fn use_everything(context: &Context) {
    drop((context.allocate(1 << 16).unwrap(), context.topology(), context.transports()));
    let [mut a, mut b] = [(); 2].map(|()| context.worker().unwrap());
    let to_b = a.peer(b.address());
    let connect = a.connect(to_b, 0);
    a.set_deadline(connect, deadline());
    let ended = std::iter::repeat_with(|| {
        _ = a.progress() | b.progress();
        a.next_completion()
    });
    ended.flatten().next().unwrap().result.unwrap();
}

fn a_child_of_busy_threads_finds_no_lock_held(transport: Transport) {
    Process::new(&format!("transports={transport} linger=0")).run(|me| {
        let (context, stop) = (me.context(), AtomicBool::new(false));
        let settings = Node { values: me.values.clone(), ..Node::default() };
        let until_stopped = |work: &dyn Fn()| {
            while !stop.load(Relaxed) {
                work()
            }
        };
        std::thread::scope(|scope| {
            let _stop = Raise(&stop);
            scope.spawn(|| until_stopped(&|| drop(context.allocate(64).unwrap())));
            scope.spawn(|| until_stopped(&|| use_everything(&context)));
            let stop = &stop;
            scope.spawn(move || {
                while !stop.load(Relaxed) {
                    settings.context().topology();
                }
            });
            for _ in 0..20 {
                let mut buffer = context.allocate(64).ok();
                fork(&mut || {
                    let (ours, workers) = (targets(), sockets_named("@selvedge-"));
                    assert!(!workers.iter().any(|socket| ours.contains(socket)));
                    buffer = None;
                    use_everything(&context);
                })
                .join();
            }
        });
    });
}

/// Ends the busy threads even if the test fails.
struct Raise<'a>(&'a AtomicBool);

impl Drop for Raise<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}
