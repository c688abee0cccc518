//! Each message of the handshake, written and read.

use hex_literal::hex;
use selvedge_core::remote::RemotePlace;
use selvedge_transports::Key;
use selvedge_transports::handshake::auth::{self, Session, WorkerId};
use selvedge_transports::handshake::message::{Hello, Message, Profile, Reasons};

use crate::{handshake_message, hmac};

const NONCE: [u8; 16] = *b"a nonce of 16 B.";
const DIALLER: WorkerId = WorkerId(*b"the dialler's id");
const ACCEPTOR: WorkerId = WorkerId(*b"an acceptor's id");
const PROOF: [u8; 32] = *b"a proof that is thirty-two bytes";
const NUMBER: u64 = 0x0102_0304_0506_0708;
const NUMBER_BYTES: [u8; 8] = hex!("0807060504030201");
const PORT: [u8; 31] = hex!(
    "20010db8000000000000000000000007" // GID
    "02 01 40 0a 03 04 05" // fabric, flags, prefix length, MTU, place, distance, rail
    "0201 0403 0580 9001" // LID, manager's LID, partition key, Gb/s
);

const PLACES: [u8; 37] = hex!(
    "00000000000000000000ffffc0000201 0201" // its end of the connection
    "0403 01 20010db8000000000000000000000007" // its port and its addresses
);

#[track_caller]
fn assert_is(message: Message, kind: u8, fields: &[&[u8]]) {
    assert_eq!(message.encode(), handshake_message(kind, fields));
    let later = handshake_message(kind, &[&fields.concat(), b"new field"]);
    assert_eq!(Message::decode(&later), Some(message));
}

fn profile() -> Profile {
    let (kernel, host) = (*b"boot id.", "né".into());
    let (local, ips) = ("192.0.2.1:258".parse().ok(), vec!["2001:db8::7".parse().unwrap()]);
    Profile {
        kernel,
        attempt_id: NUMBER,
        pid: 0x0a0b_0c0d,
        host,
        local,
        port: 0x0304,
        ips,
        ..Profile::default()
    }
}

fn profile_bytes(transports: u8) -> Vec<u8> {
    [&[transports][..], b"boot id.", &NUMBER_BYTES, &hex!("0d0c0b0a 0300 6ec3a9"), &PLACES].concat()
}

#[test]
fn hello_and_challenge() {
    let hello = |to| Hello {
        versions: [1, 0x0203],
        features: NUMBER,
        nonce: NONCE,
        from: DIALLER,
        to,
        wants_tls: true,
        link: NUMBER,
    };
    let start = [&hex!("0100 0302")[..], &NUMBER_BYTES, &NONCE, &DIALLER.0].concat();
    assert_is(
        Message::Hello(hello(Some(ACCEPTOR))),
        1,
        &[&start, &[1], &ACCEPTOR.0, &[1], &NUMBER_BYTES],
    );
    assert_is(Message::Hello(hello(None)), 1, &[&start, &[0], &[0; 16], &[1], &NUMBER_BYTES]);

    let challenge = Message::Challenge {
        version: 1,
        features: NUMBER,
        nonce: NONCE,
        id: ACCEPTOR,
        encrypts: true,
    };
    assert_is(challenge, 2, &[&[1, 0], &NUMBER_BYTES, &NONCE, &ACCEPTOR.0, &[1]]);
}

#[test]
fn proof() {
    for bit in [1, 2, 4] {
        let profile = Profile { shm: bit == 1, tcp: bit == 2, verbs: bit == 4, ..profile() };
        assert_is(Message::Proof { profile, proof: PROOF }, 3, &[&PROOF, &profile_bytes(bit)]);
    }
}

#[test]
fn what_each_side_signs() {
    let hello = auth::hello(DIALLER, (None, 0), false, NONCE);
    for key in [&b"a key"[..], b""] {
        let acceptor = Session::accept(&hello, Key::new(key), ACCEPTOR, false, NONCE).unwrap();
        let challenge = *acceptor.challenge();
        let dialler = Session::dial(&hello, &challenge, Key::new(key)).unwrap();
        let unsigned = handshake_message(3, &[&[0; 32], &profile_bytes(0)]);
        for (mut side, label) in [(dialler, b"selvedge dial"), (acceptor, b"selvedge take")] {
            side.exported_key = PROOF;
            let proof = hmac(key, &[label, &hello, &challenge, &PROOF, &unsigned[37..]]);
            assert_eq!(side.prove(profile()), handshake_message(3, &[&proof, &profile_bytes(0)]));
        }
    }
}

#[test]
fn tcp() {
    let reasons = Reasons { no_shm: "far".into(), no_verbs: "none".into(), verbs_failed: true };
    assert_is(Message::Tcp(reasons), 15, &[b"\x03\0far", b"\x04\0none", &[1]]);
}

#[test]
fn join_and_joined() {
    assert_is(Message::Join { attempt_id: NUMBER, proof: PROOF }, 4, &[&PROOF, &NUMBER_BYTES]);
    assert_is(Message::Joined { proof: PROOF }, 5, &[&PROOF]);
}

#[test]
fn those_with_no_fields() {
    assert_is(Message::Ready, 6, &[]);
    assert_is(Message::Go, 7, &[]);
    assert_is(Message::Duplicate, 8, &[]);
    assert_is(Message::Crossed, 12, &[]);
    assert_is(Message::Busy, 14, &[]);
    assert_is(Message::NoLink, 16, &[]);
}

#[test]
fn refuse_and_no_verbs() {
    for yes in [false, true] {
        let fields = [&[yes.into()][..], b"\x02\0no"];
        assert_is(Message::Refuse { wrong_worker: yes, reason: "no".into() }, 9, &fields);
        assert_is(Message::NoVerbs { failed: yes, reason: "no".into() }, 13, &fields);
    }
}

#[test]
fn texts_are_cut_to_their_limits() {
    let long = || "x".repeat(500);
    let text = |len: u16| [&len.to_le_bytes()[..], &vec![b'x'; len.into()]].concat();
    let refuse = Message::Refuse { wrong_worker: false, reason: long() };
    assert_eq!(refuse.encode(), handshake_message(9, &[&[0], &text(400)]));
    let reasons = Reasons { no_shm: long(), no_verbs: long(), verbs_failed: true };
    assert_eq!(
        Message::Tcp(reasons).encode(),
        handshake_message(15, &[&text(160), &text(300), &[1]])
    );
}

#[test]
fn ports() {
    let with = |fabric: u8, flags: u8| [&PORT[..16], &[fabric, flags], &PORT[18..]].concat();
    let fields = [&[3][..], &PORT, &with(1, 2), &with(0, 0)];
    let Some(Message::Ports(port_infos)) = Message::decode(&handshake_message(10, &fields)) else {
        panic!("it was not read as Ports");
    };
    let first = port_infos[0];
    assert_eq!(first.gid.to_string(), "2001:db8::7");
    assert_eq!((first.prefix_len, first.mtu, first.rank, first.distance), (64, 1024, 3, 4));
    assert_eq!(first.rail, 5);
    assert_eq!([first.lid, first.manager_lid, first.pkey, first.gbps], [0x102, 0x304, 0x8005, 400]);
    let kinds =
        port_infos.iter().map(|it| format!("{:?}", (it.fabric, it.needs_global, it.is_named)));
    let expected = ["(RoceV2, true, false)", "(RoceV1, false, true)", "(InfiniBand, false, false)"];
    assert_eq!(kinds.collect::<Vec<_>>(), expected);
    assert_is(Message::Ports(port_infos), 10, &fields);
}

#[test]
fn pair() {
    let rest = hex!(
        "11010000 22020000 33030000" // queue pair, first packet, connection index
        "00400000 00000040" // receive buffers, longest message
        "20 08 10 01" // window, reads started, reads served, relaxed ordering
        "0807060504030201 44040000" // epoch
        "0010000000000000 55050000" // probe page
    );
    let fields = [&[5][..], &PORT, &rest, b"\x03\0far"];
    let Some(Message::Pair { terms, .. }) = Message::decode(&handshake_message(11, &fields)) else {
        panic!("it was not read as a Pair");
    };
    assert_eq!([terms.pair_number, terms.sequence, terms.index], [0x111, 0x222, 0x333]);
    assert_eq!([terms.buffer, terms.max_message], [16 << 10, 1 << 30]);
    assert_eq!((terms.window, terms.reads), (32, [8, 16]));
    assert!(terms.is_relaxed);
    assert_eq!(terms.epoch, RemotePlace::new(NUMBER, 0x444));
    assert_eq!(terms.probe_page, RemotePlace::new(0x1000, 0x555));
    assert_is(Message::Pair { choice: 5, terms, no_shm: "far".into() }, 11, &fields);
}
