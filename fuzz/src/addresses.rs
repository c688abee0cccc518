//! Reads addresses, remote keys and sealed messages, as bytes and as text. Nothing is dialled.

use std::hash::{BuildHasher, RandomState};

use selvedge::{Address, Error, ErrorKind, RemoteKey};
use selvedge_transports::Key;

const SECRET: std::ops::Range<usize> = 2..18;
/// The secret and the worker's number.
const IDENTITY: std::ops::Range<usize> = 2..22;
const FIXED_LEN: usize = 32;

fn is_refused_helpfully(error: &Error) {
    let text = error.to_string();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert!(text.starts_with("not a worker's address") && !text.contains(char::is_control));
}

fn every_form_reads_back(address: &Address) {
    let (bytes, text) = (address.to_bytes(), address.to_text());
    assert_eq!(Address::from_bytes(&bytes).unwrap().to_bytes(), bytes);
    assert_eq!(Address::from_bytes(&[&bytes[..], &[7; 9]].concat()).unwrap().to_bytes(), bytes);
    assert!(Address::from_bytes(&bytes[..bytes.len() - 1]).is_err(), "a cut went unnoticed");

    let (start, end) = text.split_at(usize::from(bytes[2]) % text.len());
    let typed = format!("\u{feff} {}\r\n{end}\n", start.to_uppercase());
    assert_eq!(typed.parse::<Address>().unwrap().to_bytes(), bytes);
    assert!(start.parse::<Address>().is_err(), "a cut went unnoticed");

    let short = Address::from_bytes(&address.to_short_bytes()).unwrap();
    let best_end = bytes.get(FIXED_LEN).map_or(FIXED_LEN, |&len| FIXED_LEN + 1 + usize::from(len));
    assert_eq!(short.to_bytes()[2..best_end], bytes[2..best_end], "the best entry was dropped");
    let hasher = RandomState::new();
    assert_eq!((&short, hasher.hash_one(&short)), (address, hasher.hash_one(address)));
}

/// `pick` chooses a byte to change, after the version and the count.
fn only_the_identity_decides_equality(address: &Address, pick: usize) {
    let (mut bytes, at) = (address.to_bytes(), 2 + pick % (FIXED_LEN - 2));
    let secret = format!("{:?}", &bytes[SECRET]);
    assert!(!format!("{address:?}").contains(&secret));
    bytes[at] ^= 1;
    assert_eq!(Address::from_bytes(&bytes).unwrap() != *address, IDENTITY.contains(&at));
}

fn remote_key_reads_back(bytes: [u8; 8]) {
    let key = RemoteKey::from_bytes(bytes);
    assert_eq!((key.to_bytes(), key.to_bits()), (bytes, u64::from_le_bytes(bytes)));
    assert_eq!(RemoteKey::from_bits(key.to_bits()), key);
    assert_eq!(format!("{key:?}"), "RemoteKey(..)");
}

/// A job's addresses travel sealed under its key.
fn only_what_was_sealed_opens(bytes: &[u8]) {
    let key = Key::new(b"the job's key");
    assert_eq!(key.open(bytes), None);
    let plain = &bytes[..bytes.len().min(Address::SHORT_LEN + 1)];
    assert_eq!(key.open(&key.seal(plain).unwrap()).as_deref(), Some(plain));
}

pub fn run(input: &[u8]) {
    let from_bytes = Address::from_bytes(input);
    if let Ok(address) = &from_bytes {
        assert_eq!(address.to_bytes()[2..FIXED_LEN], input[2..FIXED_LEN]);
    }
    for read in [from_bytes, String::from_utf8_lossy(input).parse()] {
        match read {
            Ok(address) => {
                every_form_reads_back(&address);
                only_the_identity_decides_equality(&address, input.len());
            }
            Err(error) => is_refused_helpfully(&error),
        }
    }
    input.first_chunk().copied().into_iter().for_each(remote_key_reads_back);
    only_what_was_sealed_opens(input);
}
