//! The bytes that other releases rely on. Each expectation is taken from docs/wire-format.md, and
//! none from the library. If one fails, the change needs a new version or a feature bit.

mod active;
mod addresses;
mod credit;
mod far_end;
mod handshake;
mod handshake_messages;
mod header;
mod lanes;
mod messages;
mod places;
mod regions;
mod streams;

use hmac::{Hmac, KeyInit, Mac};
use selvedge::Context;
use sha2::Sha256;

fn context(transport: &str) -> Context {
    let settings = [
        ("transports", transport),
        ("devices", "lo"),
        ("advertise", "auto"),
        ("eager_max", "64k"),
        ("memory_budget", "64MiB"),
        ("stream_buffer", "4KiB"),
        ("linger", "0"),
    ];
    let builder = Context::builder();
    settings.iter().fold(builder, |it, (name, value)| it.force(name, value)).build().unwrap()
}

fn hmac(key: &[u8], parts: &[&[u8]]) -> [u8; 32] {
    let mac = Hmac::<Sha256>::new_from_slice(key).unwrap();
    mac.chain_update(parts.concat()).finalize().into_bytes().into()
}

/// The id of the worker that has this address.
fn id_of(address: &[u8]) -> [u8; 16] {
    *hmac(&address[2..18], &[b"selvedge worker", &address[18..22]]).first_chunk().unwrap()
}

fn handshake_message(kind: u8, fields: &[&[u8]]) -> [u8; 512] {
    let mut bytes = [&b"SELV"[..], &[kind], &fields.concat()].concat();
    assert!(bytes.len() <= 512);
    bytes.resize(512, 0);
    bytes.try_into().unwrap()
}

fn words<const N: usize>(words: [u64; N]) -> Vec<u8> {
    words.map(u64::to_le_bytes).concat()
}
