//! What else comes to a listener is dropped, unseen by the program and by its real peers.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use rustix::process::Resource;
use selvedge::{Address, Event};
use selvedge_transports::Key;
use selvedge_transports::handshake::auth::{self, Session, WorkerId};
use selvedge_transports::handshake::message::{Bytes, Hello, LEN, Message, Profile};

use crate::descriptors::{count_holdings, open_descriptors};
use crate::limits::limit;
use crate::namespaces::port_of;
use crate::node::payload;
use crate::process::{PATIENCE, Process, assert_has, eventually};
use crate::shortage::{ALLOWED, send_with_files};

const HOST: &str = "127.0.0.1";
const KEY: &str = "open-sesame";
/// How many that have proved nothing a worker keeps.
const KEPT: usize = 256;
/// A link has two descriptors, and the first on TCP makes a ring.
const FOR_A_LINK: usize = 4;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Named,
    WorkersPort,
    Unix,
}

/// One of a server's listeners, and what a real dialler would know.
struct Door {
    kind: Kind,
    server: Process,
    port: u16,
    file: PathBuf,
    key: Key,
    to: Option<WorkerId>,
    _folder: tempfile::TempDir,
}

impl Door {
    fn new(kind: Kind) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut server = Process::new(&format!("key={KEY} socket_dir={}", folder.path().display()));
        let file = folder.path().read_dir().unwrap().next().unwrap().unwrap().path();
        let (port, key, to) = if kind == Kind::Named {
            (server.listen(HOST), Key::new(KEY.as_bytes()), None)
        } else {
            let address = server.address.parse::<Address>().unwrap().to_bytes();
            let key = Key::new(&address[2..18]);
            let id = WorkerId(key.derive(&[b"selvedge worker", &address[18..22]]));
            (port_of(&server), key, Some(id))
        };
        Self { kind, server, port, file, key, to, _folder: folder }
    }

    fn knock(&self, bytes: &[u8]) -> File {
        let socket: OwnedFd = match self.kind {
            Kind::Unix => UnixStream::connect(&self.file).unwrap().into(),
            _ => TcpStream::connect((HOST, self.port)).unwrap().into(),
        };
        let timeout = rustix::net::sockopt::Timeout::Recv;
        rustix::net::sockopt::set_socket_timeout(&socket, timeout, Some(PATIENCE)).unwrap();
        let mut socket = File::from(socket);
        socket.write_all(bytes).unwrap();
        socket
    }

    fn count_descriptors(&mut self) -> usize {
        self.server.run(|me| me.say(open_descriptors().len())).parse().unwrap()
    }

    fn hello(&self) -> Bytes {
        auth::hello(WorkerId([1; 16]), (self.to, 0), false, [2; 16])
    }

    /// Answers the challenge to [`hello`](Self::hello), and gives the proof that it sent.
    fn prove(&self, socket: &mut File, key: &Key) -> Bytes {
        let session = Session::dial(&self.hello(), &next(socket), key.clone()).unwrap();
        let proof = session.prove(Profile::default());
        socket.write_all(&proof).unwrap();
        proof
    }

    /// A real peer gets in by this door, and it is all that the program hears of.
    fn admit_a_peer(&mut self) -> Process {
        let transports = if self.kind == Kind::Unix { "shm" } else { "epoll" };
        let mut client = Process::new(&format!("key={KEY} transports={transports}"));
        if self.kind == Kind::Named {
            assert_has(&client.dial(HOST, self.port), &[" by epoll"]);
        } else {
            client.meet(&self.server).run(|me| me.connect().unwrap());
        }
        self.server.run(|me| match me.event(Some) {
            Event::Arrived { peer, .. } => me.peers.push(peer),
            event => panic!("{event:?}"),
        });
        client.talk(&mut self.server);
        self.server.run(|me| assert!(me.worker().next_event().is_none()));
        client
    }
}

fn next(socket: &mut File) -> Bytes {
    let mut bytes = [0; LEN];
    socket.read_exact(&mut bytes).unwrap();
    bytes
}

#[track_caller]
fn assert_dropped(mut socket: &File) {
    let end = socket.read(&mut [0]).map_err(|cause| cause.kind());
    assert!(matches!(end, Ok(0) | Err(ErrorKind::ConnectionReset)), "{end:?}");
}

#[track_caller]
fn assert_refused(mut socket: File, why: &str) {
    let Some(Message::Refuse { reason, .. }) = Message::decode(&next(&mut socket)) else {
        panic!("it was not refused");
    };
    assert_has(&reason, &[why]);
    assert_dropped(&socket);
}

fn doors() -> impl Iterator<Item = Door> {
    [Kind::Named, Kind::WorkersPort, Kind::Unix].into_iter().map(Door::new)
}

#[test]
fn noise_a_wrong_key_a_replay_and_another_version_are_each_dropped() {
    for mut door in doors() {
        let before = door.server.run(count_holdings);
        let unknown_kind = [b"SELV", &[0xFF; 600][..]].concat();
        let out_of_turn = Message::Go.encode();
        for noise in
            [&b"GET / HTTP/1.1\r\n\r\n"[..], &payload(1, 2000), &unknown_kind, &out_of_turn]
        {
            assert_dropped(&door.knock(noise));
        }

        let Some(Message::Hello(hello)) = Message::decode(&door.hello()) else { unreachable!() };
        let newer = Message::Hello(Hello { versions: [900, 901], ..hello }).encode();
        assert_refused(door.knock(&newer), "upgrade");

        let mut guesser = door.knock(&door.hello());
        door.prove(&mut guesser, &Key::new(b"open-barley"));
        assert_refused(guesser, "keys differ");

        let mut overheard = door.knock(&door.hello());
        let proof = door.prove(&mut overheard, &door.key);
        let Some(Message::Proof { profile, .. }) = Message::decode(&next(&mut overheard)) else {
            panic!("the right key was refused");
        };
        let mut replayer = door.knock(&[door.hello(), proof].concat());
        next(&mut replayer);
        assert_refused(replayer, "keys differ");
        // The attempt id travels in the clear, and must not be enough to take over the handshake.
        let join = Message::Join { attempt_id: profile.attempt_id, proof: [0; 32] };
        assert_dropped(&door.knock(&join.encode()));

        drop(overheard);
        eventually("the strays to be let go", || door.server.run(count_holdings) == before);
        door.admit_a_peer();
    }
}

#[test]
fn hundreds_that_are_silent_or_slow_do_not_hold_up_a_real_peer() {
    for mut door in doors() {
        let (before, hello) = (door.count_descriptors(), door.hello());
        // They stay open, so a listener that waited for one would hang.
        let crowd: Vec<_> =
            (0..KEPT + 50).map(|n| door.knock(&hello[..[0, 3, 100, LEN][n % 4]])).collect();
        let mut dripper = door.knock(&[]);
        let (early, late) = hello.split_at(LEN / 2);
        let null = File::open("/dev/null").unwrap();
        for byte in early.chunks(1) {
            dripper.write_all(byte).unwrap();
        }
        if door.kind == Kind::Unix {
            let latest = crowd.iter().step_by(4).rev().take(10);
            latest.for_each(|silent| send_with_files(silent, b"S", &[null.as_fd(); 3]));
        }
        let _peer = door.admit_a_peer();
        assert_dropped(&crowd[0]);
        assert!(door.count_descriptors() <= before + KEPT + FOR_A_LINK);
        // It might be a real peer on a slow network, so it keeps its place.
        dripper.write_all(late).unwrap();
        assert!(matches!(Message::decode(&next(&mut dripper)), Some(Message::Challenge { .. })));
    }
}

#[test]
fn silent_ones_leave_most_of_a_low_limit_to_the_program() {
    for mut door in doors() {
        let before = door.count_descriptors();
        door.server.run(|_| limit(Resource::Nofile, ALLOWED));
        let _crowd: Vec<_> = (0..2 * ALLOWED).map(|_| door.knock(&[])).collect();
        let _peer = door.admit_a_peer();
        assert!(door.count_descriptors() <= before + ALLOWED as usize / 4 + FOR_A_LINK);
    }
}
