//! Feeds a stranger's bytes to the handshake.

use selvedge_transports::Key;
use selvedge_transports::handshake::auth::{self, Session, WorkerId};
use selvedge_transports::handshake::message::{Bytes, LEN, Message, Profile};

const US: WorkerId = WorkerId([1; 16]);
const NONCE: [u8; 16] = [2; 16];

/// The stranger's session is never given this key.
fn key() -> Key {
    Key::new(b"the key that the stranger lacks")
}

fn padded(bytes: &[u8]) -> Bytes {
    std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0))
}

fn texts(message: &Message) -> Vec<&str> {
    match message {
        Message::Proof { profile, .. } => vec![&profile.host],
        Message::Tcp(reasons) => vec![&reasons.no_shm, &reasons.no_verbs],
        Message::Refuse { reason, .. } | Message::NoVerbs { reason, .. } => vec![reason],
        Message::Pair { no_shm, .. } => vec![no_shm],
        _ => Vec::new(),
    }
}

fn reads_back(bytes: &Bytes) {
    let Some(message) = Message::decode(bytes) else { return };
    assert_eq!(bytes[..5], message.encode()[..5], "it was read as another type");
    assert!(!texts(&message).concat().contains(char::is_control), "it could steer a terminal");
    assert_eq!(Message::decode(&message.encode()), Some(message));
}

/// The stranger sends `proof` as it is, then signs it with a guess, then reflects our own.
fn stays_shut(ours: &Session, theirs: Option<Session>, proof: &Bytes) {
    assert_eq!(ours.check(proof), None);
    let profile = match Message::decode(proof) {
        Some(Message::Proof { profile, .. }) => profile,
        _ => Profile::default(),
    };
    if let Some(theirs) = theirs {
        assert_eq!(ours.check(&theirs.prove(profile.clone())), None);
    }
    assert_eq!(ours.check(&ours.prove(profile)), None);
}

fn authenticate(opening: &Bytes, proof: &Bytes) {
    let guess = || Key::new(&proof[LEN - 16..]);
    if let Ok(acceptor) = Session::accept(opening, key(), US, false, NONCE) {
        stays_shut(&acceptor, Session::dial(opening, acceptor.challenge(), guess()), proof);
        // The refusals above would mean nothing if the right key failed too.
        if let Some(friend) = Session::dial(opening, acceptor.challenge(), key()) {
            assert!(acceptor.check(&friend.prove(Profile::default())).is_some());
        }
    }
    let hello = auth::hello(US, (None, 0), false, NONCE);
    if let Some(dialler) = Session::dial(&hello, opening, key())
        && let Some(Message::Challenge { nonce, id, .. }) = Message::decode(opening)
    {
        stays_shut(&dialler, Session::accept(&hello, guess(), id, false, nonce).ok(), proof);
    }
}

pub fn run(input: &[u8]) {
    let (first, second) = input.split_at(input.len().min(LEN));
    let (first, second) = (padded(first), padded(second));
    reads_back(&first);
    reads_back(&second);
    authenticate(&first, &second);
}
