//! Addresses, worker ids and remote keys.

use std::io::Read;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};

use hex_literal::hex;
use selvedge::{Address, RemoteKey};

use crate::far_end::drive;
use crate::{context, id_of};

/// The secret, the worker's number, the network's hash and the port.
const FIXED: [u8; 30] = hex!("101112131415161718191a1b1c1d1e1f 04030201 a0a1a2a3a4a5a6a7 3412");
const IPV4: [u8; 5] = hex!("04 c0000201");
const IPV6: [u8; 17] = hex!("10 20010db8000000000000000000000001");
const LAST: [u8; 17] = hex!("10 20010db8000000000000000000000002");
// These two were worked out with Python's base64 and hmac.
const TEXT: &str = "selvedge:agbraeiscmkbkfqxdamrugy4dupb6badaia2bincuoskljvhgqjajqaaaiar\
                    aiabbw4aaaaaaaaaaaaaaaaaaaiqeaaq3oaaaaaaaaaaaaaaaaaaai";
const ID: [u8; 16] = hex!("8ee85e12bdbbbf117aef6e25b55b8968");

fn whole() -> Vec<u8> {
    [&hex!("01 83")[..], &FIXED, &IPV4, &IPV6, &LAST].concat()
}

#[test]
fn the_binary_form() {
    let address = Address::from_bytes(&whole()).unwrap();
    assert_eq!(address.to_bytes(), whole());
    let fields = "Address(8ee85e12, port 4660, [192.0.2.1, 2001:db8::1, 2001:db8::2])";
    assert_eq!(format!("{address:?}"), fields);
    assert_eq!(id_of(&whole()), ID);
}

#[test]
fn the_short_form() {
    let kept = [&hex!("01 82")[..], &FIXED, &IPV4, &IPV6].concat();
    let short = [&kept[..], &[0; 10]].concat();
    assert_eq!(Address::from_bytes(&whole()).unwrap().to_short_bytes()[..], short);
    assert_eq!(Address::from_bytes(&short).unwrap().to_bytes(), kept);
}

#[test]
fn the_text_form() {
    assert_eq!(Address::from_bytes(&whole()).unwrap().to_text(), TEXT);
    assert_eq!(TEXT.parse::<Address>().unwrap().to_bytes(), whole());
}

#[test]
fn entries_of_other_lengths_and_bytes_after_the_last_are_skipped() {
    let later = [&hex!("01 02")[..], &FIXED, &hex!("03 aabbcc"), &IPV4, b"more"].concat();
    let known = [&hex!("01 01")[..], &FIXED, &IPV4].concat();
    assert_eq!(Address::from_bytes(&later).unwrap().to_bytes(), known);
}

#[test]
fn a_workers_sockets_are_named_by_its_id() {
    let mut worker = context("shm").worker().unwrap();
    let address = worker.address().to_bytes();
    assert_eq!((address[0], address[1] & 0x80, &address[30..32]), (1, 0x80, &[0, 0][..]));

    let id = u128::from_be_bytes(id_of(&address));
    let connect = |name: String| {
        UnixStream::connect_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap()
    };
    connect(format!("selvedge-{id:032x}"));
    let (mut inspection, mut json) = (connect(format!("selvedge-{id:032x}-inspect")), Vec::new());
    inspection.set_nonblocking(true).unwrap();
    drive(&mut worker, |_| inspection.read_to_end(&mut json).ok());
    let json = nojson::RawJson::parse(str::from_utf8(&json).unwrap()).unwrap();
    let member = |name| json.value().to_member(name).unwrap().required().unwrap();
    assert_eq!(member("version").as_raw_str(), "1");
    assert!(member("text").kind().is_string() && member("snapshot").kind().is_object());
}

#[test]
fn a_remote_key() {
    let bytes = hex!("08 07 06 05 04 03 02 01");
    assert_eq!(RemoteKey::from_bits(0x0102_0304_0506_0708).to_bytes(), bytes);
    assert_eq!(RemoteKey::from_bytes(bytes).to_bits(), 0x0102_0304_0506_0708);
}
