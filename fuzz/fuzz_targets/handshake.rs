//! Feeds a stranger's bytes to the handshake, and to the readers of addresses.

#![no_main]

use libfuzzer_sys::fuzz_target;
use selvedge_transports::handshake::auth::{self, Session, WorkerId};
use selvedge_transports::handshake::message::{Bytes, LEN, Message, Profile};
use selvedge_transports::{Address, Key};

const US: WorkerId = WorkerId([1; 16]);
const NONCE: [u8; 16] = [2; 16];

/// The stranger's session is never given this key.
fn key() -> Key {
    Key::new(b"the key that the stranger lacks")
}

fn padded(bytes: &[u8]) -> Bytes {
    std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0))
}

fn reads_back(bytes: &Bytes) {
    if let Some(message) = Message::decode(bytes) {
        assert_eq!(Message::decode(&message.encode()), Some(message));
    }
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
    if let Ok(acceptor) = Session::accept(opening, key(), US, NONCE) {
        stays_shut(&acceptor, Session::dial(opening, acceptor.challenge(), guess()), proof);
        // The refusals above would mean nothing if the right key failed too.
        if let Some(friend) = Session::dial(opening, acceptor.challenge(), key()) {
            assert!(acceptor.check(&friend.prove(Profile::default())).is_some());
        }
    }
    let hello = auth::hello(US, None, NONCE);
    if let Some(dialler) = Session::dial(&hello, opening, key())
        && let Some(Message::Challenge { nonce, id, .. }) = Message::decode(opening)
    {
        stays_shut(&dialler, Session::accept(&hello, guess(), id, nonce).ok(), proof);
    }
}

fn read_address(bytes: &[u8]) {
    let from_text = str::from_utf8(bytes).ok().and_then(|text| text.parse().ok());
    for address in Address::from_bytes(bytes).into_iter().chain(from_text) {
        let bytes = address.to_bytes();
        assert_eq!(Address::from_bytes(&bytes).unwrap().to_bytes(), bytes);
        assert_eq!(address.to_text().parse::<Address>().unwrap().to_bytes(), bytes);
        assert_eq!(Address::from_bytes(&address.to_short_bytes()).unwrap(), address);
    }
}

fuzz_target!(|input: &[u8]| {
    let (first, second) = input.split_at(input.len().min(LEN));
    let (first, second) = (padded(first), padded(second));
    reads_back(&first);
    reads_back(&second);
    authenticate(&first, &second);
    read_address(input);
});
