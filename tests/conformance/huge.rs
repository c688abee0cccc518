//! A length that does not fit in 32 bits.

use std::time::{Duration, Instant};

use selvedge::Selector;

use crate::rig::*;

const LEN: usize = (4 << 30) + 1;
/// Odd, so that an offset which wraps lands on other bytes.
const PERIOD: usize = 1_000_003;

fn available_memory() -> Option<usize> {
    let text = std::fs::read_to_string("/proc/meminfo").ok()?;
    let line = text.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
    Some(line.split_whitespace().next()?.parse::<usize>().ok()? << 10)
}

/// Gives both buffers back.
fn move_intact(link: Link, bytes: Vec<u8>, room: Vec<u8>) -> (Vec<u8>, Vec<u8>) {
    let mut p = link.pair();
    let (send, receive) = (p.a.put(1, bytes), p.b.receive(Selector::any(), room, 0));
    // Some hosts are very slow to supply this many fresh pages.
    let give_up = Instant::now() + Duration::from_secs(600);
    while !p.b.has_ended(receive) && Instant::now() < give_up {
        p.step();
    }
    let (received, sent) = (p.on_b(receive), p.on_a(send));
    assert_eq!((sent.result.unwrap().len, received.result.unwrap().len), (LEN, LEN));
    assert_eq!(p.b.counts().bytes_received, LEN as u64);
    let (bytes, room) = (sent.buffer.into_vec(), received.buffer.into_vec());
    assert!(bytes == room, "wrong bytes on {link:?}");
    (bytes, room)
}

/// One test for both links, since most of its time goes on first touching the memory.
#[test]
fn over_four_gibibytes_cross_shm_and_tcp() {
    if available_memory().is_none_or(|bytes| bytes < 9 << 30) {
        return cannot_run("it needs 9 GiB of free memory");
    }
    let (block, mut bytes) = (pattern(1, PERIOD), Vec::with_capacity(LEN));
    while bytes.len() < LEN {
        bytes.extend_from_slice(&block[..PERIOD.min(LEN - bytes.len())]);
    }
    let (bytes, mut room) = move_intact(Link::Shm, bytes, Vec::with_capacity(LEN));
    room.fill(!bytes[LEN - 1]);
    let tcp = if Link::Uring.why_unusable().is_none() { Link::Uring } else { Link::Epoll };
    move_intact(tcp, bytes, room);
}
