//! The whole exchange with a real worker, on each side of it.

use std::net::{Ipv4Addr, TcpListener, TcpStream};

use selvedge::{Address, ErrorKind, Event, Peer, Worker};

use crate::far_end::{Socket, drive};
use crate::{context, handshake_message, hmac, id_of};

const DIAL: &[u8] = b"selvedge dial";
const TAKE: &[u8] = b"selvedge take";
const NONCE: [u8; 16] = [7; 16];
const ATTEMPT_ID: [u8; 8] = *b"attempt.";
const NO_FEATURES: [u8; 8] = [0; 8];
const NO_TLS: [u8; 32] = [0; 32];
const TCP_ONLY: u8 = 2;

/// What a proof is tied to.
struct Opening {
    secret: Vec<u8>,
    hello: [u8; 512],
    challenge: [u8; 512],
}

impl Opening {
    fn sign(&self, label: &[u8], rest: &[u8]) -> [u8; 32] {
        hmac(&self.secret, &[label, &self.hello, &self.challenge, &NO_TLS, rest])
    }

    fn proof(&self, label: &[u8]) -> [u8; 512] {
        let profile =
            [&[TCP_ONLY][..], b"boot id.", &ATTEMPT_ID, &[1, 0, 0, 0], b"\x03\0far"].concat();
        let unsigned = handshake_message(3, &[&[0; 32], &profile]);
        handshake_message(3, &[&self.sign(label, &unsigned[37..]), &profile])
    }

    fn check(&self, label: &[u8], message: [u8; 512], socket: &Socket) {
        let (proof, pid) = (self.sign(label, &message[37..]), std::process::id().to_le_bytes());
        let host = &message[58..][..2 + usize::from(message[58])];
        let loopback = Ipv4Addr::LOCALHOST.to_ipv6_mapped().octets();
        let own_end = [&loopback[..], &socket.far_port().to_le_bytes()].concat();
        let places = &message[58 + host.len() + own_end.len()..];
        let fields = [&proof[..], &[TCP_ONLY], &message[38..54], &pid, host, &own_end, places];
        assert_eq!(message, handshake_message(3, &fields));
    }

    /// The secret that further lanes prove, and the link's id.
    fn link(&self) -> Link {
        let secret = hmac(&self.secret, &[b"selvedge lane", &self.hello, &self.challenge, &NO_TLS]);
        let mut id: [u8; 8] = *hmac(&secret, &[b"selvedge link"]).first_chunk().unwrap();
        id[0] |= 1;
        Link { secret, id }
    }
}

pub struct Link {
    secret: [u8; 32],
    id: [u8; 8],
}

fn hello(nonce: &[u8], from: [u8; 16], to: [u8; 16], link: [u8; 8]) -> [u8; 512] {
    handshake_message(1, &[&[2, 0, 2, 0], &NO_FEATURES, nonce, &from, &[1], &to, &[0], &link])
}

fn challenge(nonce: &[u8], id: [u8; 16]) -> [u8; 512] {
    handshake_message(2, &[&[2, 0], &NO_FEATURES, nonce, &id])
}

fn agree(worker: &mut Worker, first: &mut Socket, id: [u8; 16]) {
    let [ready, go] = [6, 7].map(|kind| handshake_message(kind, &[]));
    if id > id_of(&worker.address().to_bytes()) {
        first.write(&ready);
        assert_eq!(first.read(worker), go);
    } else {
        assert_eq!(first.read(worker), ready);
        first.write(&go);
    }
}

/// Says hello under that id, and gives the socket and the hello.
fn knock(worker: &Worker, id: [u8; 16], link: [u8; 8]) -> (Socket, [u8; 512]) {
    let address = worker.address().to_bytes();
    let port = u16::from_le_bytes([address[30], address[31]]);
    let mut socket = Socket::new(TcpStream::connect(("127.0.0.1", port)).unwrap());
    let hello = hello(&NONCE, id, id_of(&address), link);
    socket.write(&hello);
    (socket, hello)
}

fn authenticate(
    worker: &mut Worker,
    id: [u8; 16],
    secret: &[u8],
    link: [u8; 8],
) -> (Socket, Opening) {
    let (mut socket, hello) = knock(worker, id, link);
    let opening = Opening { secret: secret.into(), hello, challenge: socket.read(worker) };
    let own = id_of(&worker.address().to_bytes());
    assert_eq!(opening.challenge, challenge(&opening.challenge[15..31], own));
    socket.write(&opening.proof(DIAL));
    opening.check(TAKE, socket.read(worker), &socket);
    (socket, opening)
}

/// Links to the worker under that id.
pub fn dial(worker: &mut Worker, id: [u8; 16]) -> (Peer, Socket, Link) {
    let address = worker.address().to_bytes();
    let (mut socket, opening) = authenticate(worker, id, &address[2..18], [0; 8]);
    socket.write(&handshake_message(15, &[]));
    agree(worker, &mut socket, id);
    match drive(worker, Worker::next_event) {
        Event::Arrived { peer, .. } => (peer, socket, opening.link()),
        event => panic!("{event:?}"),
    }
}

pub fn dial_lane(worker: &mut Worker, id: [u8; 16], link: &Link) -> Socket {
    authenticate(worker, id, &link.secret, link.id).0
}

#[test]
fn a_lane_of_an_unknown_link_is_told_so() {
    let mut worker = context("epoll").worker().unwrap();
    let (mut socket, _) = knock(&worker, [9; 16], [9; 8]);
    assert_eq!(socket.read(&mut worker), handshake_message(16, &[]));
}

#[test]
fn a_worker_accepts_a_lower_id_and_a_higher() {
    let mut worker = context("epoll").worker().unwrap();
    let links = [[0; 16], [0xff; 16]].map(|id| dial(&mut worker, id));
    for (peer, ..) in &links {
        let name = worker.path(*peer).unwrap().peer_name;
        assert!(name.contains("far"), "{name}");
    }
}

#[test]
fn a_worker_dials_an_address() {
    let mut worker = context("epoll").worker().unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let accept = |worker: &mut Worker| Socket::new(drive(worker, |_| listener.accept().ok()).0);
    let (own, secret) = (worker.address().to_bytes(), b"a secret of 16 B");
    let port = listener.local_addr().unwrap().port().to_le_bytes();
    let address = [&[1, 1], &secret[..], &[9, 0, 0, 0], &own[22..30], &port, &[4, 127, 0, 0, 1]];
    let (id, address) = (id_of(&address.concat()), Address::from_bytes(&address.concat()).unwrap());
    let peer = worker.peer(&address);
    worker.connect(peer, 0);

    let mut first = accept(&mut worker);
    let challenge = challenge(&NONCE, id);
    let opening = Opening { secret: secret.into(), hello: first.read(&mut worker), challenge };
    assert_eq!(opening.hello, hello(&opening.hello[17..33], id_of(&own), id, [0; 8]));
    first.write(&challenge);
    opening.check(DIAL, first.read(&mut worker), &first);
    first.write(&opening.proof(TAKE));

    assert_eq!(first.read::<512>(&mut worker)[..5], *b"SELV\x0f");
    agree(&mut worker, &mut first, id);
    drive(&mut worker, Worker::next_completion).result.unwrap();
}

fn refusal(reason: &str) -> [u8; 512] {
    handshake_message(9, &[&[0], &(reason.len() as u16).to_le_bytes(), reason.as_bytes()])
}

#[test]
fn a_dialler_of_version_1_is_told_both_versions() {
    let mut worker = context("epoll").worker().unwrap();
    let door = worker.listen("127.0.0.1:0").unwrap();
    let mut old = Socket::new(TcpStream::connect(door).unwrap());
    old.write(&handshake_message(1, &[&[1, 0, 1, 0], &NO_FEATURES, &NONCE, &[9; 16]]));
    let reason =
        "the dialler speaks wire version 1, and the listener version 2; upgrade the older Selvedge";
    assert_eq!(old.read(&mut worker), refusal(reason));
}

#[test]
fn a_listener_of_version_1_is_offered_only_version_2_and_its_refusal_is_passed_on() {
    let mut worker = context("epoll").worker().unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    worker.dial(&listener.local_addr().unwrap().to_string(), 0);
    let mut old = Socket::new(drive(&mut worker, |_| listener.accept().ok()).0);
    assert_eq!(old.read::<512>(&mut worker)[5..9], [2, 0, 2, 0]);
    let reason = "the dialler speaks wire versions 2 to 2, and the listener 1 to 1";
    old.write(&refusal(reason));
    let error = drive(&mut worker, Worker::next_completion).result.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Refused);
    assert!(error.to_string().contains(reason), "{error}");
}
