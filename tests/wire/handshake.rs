//! The whole exchange with a real worker, on each side of it.

use std::net::{TcpListener, TcpStream};

use selvedge::{Address, ErrorKind, Event, Peer, Worker};

use crate::far_end::{Socket, drive};
use crate::{context, handshake_message, hmac, id_of};

const DIAL: &[u8] = b"selvedge dial";
const TAKE: &[u8] = b"selvedge take";
const NONCE: [u8; 16] = [7; 16];
const ATTEMPT_ID: [u8; 8] = *b"attempt.";
const NO_FEATURES: [u8; 8] = [0; 8];
const TCP_ONLY: u8 = 2;

/// What a proof is tied to.
struct Opening {
    secret: Vec<u8>,
    hello: [u8; 512],
    challenge: [u8; 512],
}

impl Opening {
    fn sign(&self, label: &[u8], rest: &[u8]) -> [u8; 32] {
        hmac(&self.secret, &[label, &self.hello, &self.challenge, rest])
    }

    fn proof(&self, label: &[u8]) -> [u8; 512] {
        let profile =
            [&[TCP_ONLY][..], b"boot id.", &ATTEMPT_ID, &[1, 0, 0, 0], b"\x03\0far"].concat();
        let unsigned = handshake_message(3, &[&[0; 32], &profile]);
        handshake_message(3, &[&self.sign(label, &unsigned[37..]), &profile])
    }

    /// Gives the attempt id in the worker's proof.
    fn check(&self, label: &[u8], message: [u8; 512]) -> [u8; 8] {
        let (proof, pid) = (self.sign(label, &message[37..]), std::process::id().to_le_bytes());
        let host = &message[58..][..2 + usize::from(message[58])];
        let fields = [&proof[..], &[TCP_ONLY], &message[38..54], &pid, host];
        assert_eq!(message, handshake_message(3, &fields));
        *message[46..].first_chunk().unwrap()
    }
}

fn hello(nonce: &[u8], from: [u8; 16], to: [u8; 16]) -> [u8; 512] {
    handshake_message(1, &[&[2, 0, 2, 0], &NO_FEATURES, nonce, &from, &[1], &to])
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

/// Links to the worker under that id. The second socket carries the frames.
pub fn dial(worker: &mut Worker, id: [u8; 16]) -> (Peer, [Socket; 2]) {
    let address = worker.address().to_bytes();
    let port = u16::from_le_bytes([address[30], address[31]]);
    let connect = || Socket::new(TcpStream::connect(("127.0.0.1", port)).unwrap());

    let (mut first, hello) = (connect(), hello(&NONCE, id, id_of(&address)));
    first.write(&hello);
    let opening = Opening { secret: address[2..18].into(), hello, challenge: first.read(worker) };
    assert_eq!(opening.challenge, challenge(&opening.challenge[15..31], id_of(&address)));
    first.write(&opening.proof(DIAL));
    let attempt_id = opening.check(TAKE, first.read(worker));

    let mut second = connect();
    second.write(&handshake_message(4, &[&opening.sign(DIAL, &[0]), &attempt_id]));
    assert_eq!(second.read(worker), handshake_message(5, &[&opening.sign(TAKE, &[0])]));
    agree(worker, &mut first, id);
    match drive(worker, Worker::next_event) {
        Event::Arrived { peer, .. } => (peer, [first, second]),
        event => panic!("{event:?}"),
    }
}

#[test]
fn a_worker_accepts_a_lower_id_and_a_higher() {
    let mut worker = context("epoll").worker().unwrap();
    let links = [[0; 16], [0xff; 16]].map(|id| dial(&mut worker, id));
    for (peer, _) in &links {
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
    assert_eq!(opening.hello, hello(&opening.hello[17..33], id_of(&own), id));
    first.write(&challenge);
    opening.check(DIAL, first.read(&mut worker));
    first.write(&opening.proof(TAKE));

    let mut second = accept(&mut worker);
    let join: [u8; 512] = second.read(&mut worker);
    assert_eq!(join[..45], handshake_message(4, &[&opening.sign(DIAL, &[0]), &ATTEMPT_ID])[..45]);
    second.write(&handshake_message(5, &[&opening.sign(TAKE, &[0])]));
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
