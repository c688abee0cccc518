//! A length that does not fit in 32 bits.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::rig::*;

const LEN: usize = (4 << 30) + 1;
/// Odd, so that an offset which wraps lands on other bytes.
const PERIOD: usize = 1_000_003;

fn available_memory() -> Option<usize> {
    let text = std::fs::read_to_string("/proc/meminfo").ok()?;
    let line = text.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
    Some(line.split_whitespace().next()?.parse::<usize>().ok()? << 10)
}

fn moves_intact(link: Link) {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    if available_memory().is_none_or(|bytes| bytes < 9 << 30) {
        return cannot_run("it needs 9 GiB of free memory");
    }
    let (block, mut bytes) = (pattern(1, PERIOD), Vec::with_capacity(LEN));
    while bytes.len() < LEN {
        bytes.extend_from_slice(&block[..PERIOD.min(LEN - bytes.len())]);
    }
    let mut p = link.pair();
    let (send, receive) = (p.a.put(1, bytes), p.b.get(1, LEN));
    // Some hosts are very slow to supply this many fresh pages.
    let give_up = Instant::now() + Duration::from_secs(600);
    while !p.b.has_ended(receive) && Instant::now() < give_up {
        p.step();
    }
    let received = p.on_b(receive);
    assert_eq!((received.result.unwrap().len, received.buffer.len()), (LEN, LEN));
    assert!(received.buffer.into_vec().chunks(PERIOD).all(|chunk| block.starts_with(chunk)));
    assert_eq!(p.on_a(send).result.unwrap().len, LEN);
    assert_eq!(p.b.counts().bytes_received, LEN as u64);
}

#[test]
fn over_four_gibibytes_cross_shm() {
    Link::Shm.run(moves_intact);
}

#[test]
fn over_four_gibibytes_cross_tcp() {
    Link::Uring.run(moves_intact);
}
