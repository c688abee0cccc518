//! Running out of descriptors gives errors that name the limit, harms no link, and passes.

use std::fs::File;
use std::io::{IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::process::Resource;
use selvedge::{Context, Engine, Rights, Transport};
use selvedge_transports::handshake::auth;

use crate::limits::limit;
use crate::namespaces::{port_of, say_path};
use crate::node::{Node, deadline};
use crate::process::{PATIENCE, Process, assert_has};
use crate::tour;

on_each! {
    at_each_step_of_a_handshake,
    links_that_exist_need_no_descriptor,
    a_crowd_that_a_listener_has_no_room_for_is_not_left_waiting
    => shm, uring, epoll
}

pub const ALLOWED: u64 = 64;
pub const REMEDY: &str = "ulimit -n";
/// More than any handshake needs at once.
const PLENTY: usize = 6;

static HOARD: Mutex<Vec<File>> = Mutex::new(Vec::new());

fn leave_free(free: usize) {
    limit(Resource::Nofile, ALLOWED);
    let mut hoard = HOARD.lock().unwrap();
    hoard.extend(std::iter::from_fn(|| File::open("/dev/null").ok()));
    let kept = hoard.len() - free;
    hoard.truncate(kept);
}

fn starve(process: &mut Process, free: usize) {
    process.set("free", free).run(|me| leave_free(me.get("free")));
}

fn relieve(process: &mut Process) {
    process.run(|_| HOARD.lock().unwrap().clear());
}

/// With shm, TCP is there to fall back on.
fn settings_for(transport: Transport) -> String {
    let transports = if transport == Transport::Shm { "shm,tcp" } else { transport.name() };
    format!("devices=lo transports={transports}")
}

/// Gives the path, or the error.
pub fn try_link(dialler: &mut Process, listener: &mut Process) -> Result<String, String> {
    let error = dialler.meet(listener).run(|me| {
        let error = me.connect().err();
        me.say(error.map(|error| error.to_string()).unwrap_or_default());
    });
    if !error.is_empty() {
        return Err(error);
    }
    listener.meet(dialler).run(|me| me.connect().unwrap());
    dialler.talk(listener);
    Ok(dialler.run(say_path) + &listener.run(say_path))
}

fn at_each_step_of_a_handshake(transport: Transport) {
    // The cases mostly wait, so they run side by side.
    std::thread::scope(|scope| {
        for (free, dials) in (0..=PLENTY).flat_map(|free| [(free, true), (free, false)]) {
            scope.spawn(move || link_with_few_descriptors(transport, free, dials));
        }
    });
}

fn link_with_few_descriptors(transport: Transport, free: usize, dials: bool) {
    let [mut starved, mut old, mut new, mut late] =
        [(); 4].map(|()| Process::new(&settings_for(transport)));
    let link = |starved: &mut Process, other: &mut Process| match dials {
        true => try_link(starved, other),
        false => try_link(other, starved),
    };
    let is_best = |paths: &str| {
        paths.matches(&format!(" by {transport}")).count() == 2 && !paths.contains("streamed")
    };
    // TCP needs one connection, and shm another to pass its files.
    let least = if transport == Transport::Shm { 2 } else { 1 };
    starved.link(&mut old);
    starve(&mut starved, free);
    match link(&mut starved, &mut new) {
        Ok(paths) => {
            assert!(free >= 1 && (is_best(&paths) || paths.contains(REMEDY)), "{free}: {paths}");
            assert!(free < PLENTY || is_best(&paths), "{paths}");
        }
        Err(error) => assert!(free < least && error.contains(REMEDY), "{free}: {error}"),
    }
    starved.run(|me| me.peers.truncate(1));
    starved.talk(&mut old);
    relieve(&mut starved);
    let paths = link(&mut starved, &mut late).unwrap();
    assert!(is_best(&paths), "{paths}");
}

fn links_that_exist_need_no_descriptor(transport: Transport) {
    let [mut starved, mut other] =
        [(); 2].map(|()| tour::furnished(Process::under(&[]), &settings_for(transport)));
    starved.link(&mut other);
    starve(&mut starved, 0);
    tour::everything(&mut starved, &mut other);
    starved.run(|_| {
        let error = tour::context().allocate_region(8, Rights::ALL).unwrap_err();
        assert_has(&error.to_string(), &[REMEDY]);
    });
    tour::death(&mut starved, other);
}

/// The first connections of the crowd take all that their second ones need.
fn a_crowd_that_a_listener_has_no_room_for_is_not_left_waiting(transport: Transport) {
    let [mut listener, mut crowd, mut late] =
        [(); 3].map(|()| Process::new(&settings_for(transport)));
    starve(&mut listener, PLENTY);
    crowd.set("address", &listener.address).run(|me| {
        let (context, address) = (me.context(), me.get("address"));
        let dial = |mut worker: selvedge::Worker| {
            let peer = worker.peer(&address);
            let request = worker.connect(peer, 0);
            worker.set_deadline(request, deadline());
            if let Err(error) = worker.wait_for(request).result {
                assert_has(&error.to_string(), &[REMEDY]);
            }
        };
        let workers: Vec<_> = (0..4 * PLENTY).map(|_| context.worker().unwrap()).collect();
        std::thread::scope(|scope| {
            workers.into_iter().for_each(|worker| _ = scope.spawn(move || dial(worker)));
        });
    });
    relieve(&mut listener);
    try_link(&mut late, &mut listener).unwrap();
}

/// A handshake holds more descriptors than its link, so all of these fit, but not all at once.
#[test]
fn handshakes_take_turns_when_there_is_room_only_for_their_links() {
    const PEERS: usize = 12;
    let [mut starved, mut crowd] = [(); 2].map(|()| Process::new(""));
    let addresses = crowd.run(|me| {
        let engine = Engine::with_threads(&me.context(), PEERS).unwrap();
        let all: Vec<_> = engine.handles().iter().map(|it| it.address().to_text()).collect();
        me.say(all.join(","));
        std::mem::forget(engine);
    });
    starve(&mut starved, 2 * PEERS + 4);
    starved.set("addresses", addresses).run(|me| {
        for address in me.get::<String>("addresses").split(',') {
            let peer = me.worker().peer(&address.parse().unwrap());
            let request = me.worker().connect(peer, 0);
            me.pending.push(request);
        }
        for request in std::mem::take(&mut me.pending) {
            let peer = me.outcome(request).unwrap().peer;
            let path = me.worker().path(peer).unwrap().to_string();
            assert!(path.contains(" by shm") && !path.contains(REMEDY), "{path}");
        }
    });
}

/// The other handshake has proved its key, and then holds its socket without joining.
#[test]
fn a_listener_that_is_short_while_another_handshake_lasts_has_the_dialler_wait() {
    let [mut listener, mut dialler] = [(); 2].map(|()| Process::new(""));
    let mut other = TcpStream::connect(("127.0.0.1", listener.listen("127.0.0.1"))).unwrap();
    let mut exchange = |message: &[u8]| {
        let mut answer = [0; 512];
        other.write_all(message).and_then(|()| other.read_exact(&mut answer)).unwrap();
        answer
    };
    let hello = auth::hello(auth::WorkerId([1; 16]), (None, 0), false, [0; 16]);
    let session = auth::Session::dial(&hello, &exchange(&hello), Default::default()).unwrap();
    exchange(&session.prove(Default::default()));

    // A join takes two sockets and three files.
    starve(&mut listener, 4);
    dialler.meet(&listener).run(|me| {
        let peer = me.peer();
        me.pending = vec![me.worker().connect(peer, 0)];
        assert!(!me.worker().wait(Some(Duration::from_millis(500))), "it did not wait");
    });
    drop(other);
    dialler.run(|me| _ = me.outcome(me.pending[0]).unwrap());
    assert_has(&dialler.run(say_path), &[" by shm"]);
}

/// Drives the worker as an event loop would, for a while. It counts turns and not time, since load
/// can only make them fewer.
pub fn assert_sleeps(me: &mut Node) {
    let (end, mut turns) = (Instant::now() + Duration::from_millis(1500), 0);
    while let Some(left) = end.checked_duration_since(Instant::now()) {
        turns += 1;
        if me.worker().arm() {
            let mut news = [PollFd::new(me.worker(), PollFlags::IN)];
            poll(&mut news, Some(&left.try_into().unwrap())).unwrap();
        }
        me.worker().progress();
    }
    assert!(turns < 200, "it spun, for {turns} turns");
}

#[test]
fn a_worker_that_cannot_accept_sleeps() {
    let folder = tempfile::tempdir().unwrap();
    let mut starved = Process::new(&format!("socket_dir={}", folder.path().display()));
    let name = folder.path().read_dir().unwrap().next().unwrap().unwrap().file_name();
    let name = SocketAddr::from_abstract_name(format!("{}-inspect", name.display())).unwrap();
    starved.run(|me| me.busy = true);
    starve(&mut starved, 0);
    let _dialler = TcpStream::connect(("127.0.0.1", port_of(&starved))).unwrap();
    let _inspector = UnixStream::connect_addr(&name).unwrap();
    starved.run(assert_sleeps);
    starved.run(|me| me.busy = false);
    relieve(&mut starved);
    try_link(&mut Process::new(""), &mut starved).unwrap();
    let inspector = UnixStream::connect_addr(&name).unwrap();
    inspector.set_read_timeout(Some(PATIENCE)).unwrap();
    assert_has(&std::io::read_to_string(inspector).unwrap(), &["snapshot"]);
}

#[test]
fn a_context_and_a_worker_are_whole_or_not_made() {
    let (mut starved, mut other) = (Process::under(&[]), Process::new(""));
    starved.address = starved.run(|me| {
        for free in 0.. {
            leave_free(free);
            match Context::builder().set("devices", "lo").build().and_then(|it| it.worker()) {
                Ok(worker) => {
                    me.worker = Some(worker);
                    break;
                }
                Err(error) => assert_has(&error.to_string(), &[REMEDY]),
            }
        }
        let address = me.worker().address().to_text();
        me.say(address);
    });
    relieve(&mut starved);
    let paths = try_link(&mut other, &mut starved).unwrap();
    assert_eq!(paths.matches(" by shm").count(), 2, "{paths}");
}

pub fn send_with_files(socket: impl AsFd, bytes: &[u8], files: &[BorrowedFd<'_>]) {
    let mut space = vec![MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(files.len()))];
    let mut extra = SendAncillaryBuffer::new(&mut space);
    assert!(extra.push(SendAncillaryMessage::ScmRights(files)));
    sendmsg(socket, &[IoSlice::new(bytes)], &mut extra, SendFlags::NOSIGNAL).unwrap();
}
