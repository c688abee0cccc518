//! Lengths that do not fit in 31 or in 32 bits.

use std::time::{Duration, Instant};

use selvedge::Selector;

use crate::fabric::Fabric;
use crate::hardship::Hardship;
use crate::rig::*;

/// The first is also more than one system call moves.
const LENGTHS: [usize; 2] = [(2 << 30) + 100, (4 << 30) + 1];
/// Odd, so that an offset which wraps lands on other bytes.
const PERIOD: usize = 1_000_003;

fn available_memory() -> Option<usize> {
    let text = std::fs::read_to_string("/proc/meminfo").ok()?;
    let line = text.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
    Some(line.split_whitespace().next()?.parse::<usize>().ok()? << 10)
}

/// Moves the first `len` bytes, and gives both buffers back.
fn move_intact(link: Link, len: usize, [mut bytes, mut room]: [Vec<u8>; 2]) -> [Vec<u8>; 2] {
    let (mut p, began) = (link.pair(), Instant::now());
    bytes.truncate(len);
    // What is left there of the last message must not pass for this one.
    room.iter_mut().step_by(1000).for_each(|byte| *byte = !*byte);
    room.get_mut(len - 1).into_iter().for_each(|byte| *byte = !bytes[len - 1]);
    let (send, receive) = (p.a.put(1, bytes), p.b.receive(Selector::any(), room, 0));
    // Some hosts are very slow to supply this many fresh pages.
    let give_up = began + Duration::from_secs(1200);
    while !p.b.has_ended(receive) && Instant::now() < give_up {
        p.step();
    }
    let (received, sent) = (p.on_b(receive), p.on_a(send));
    assert_eq!((sent.result.unwrap().len, received.result.unwrap().len), (len, len));
    assert_eq!(p.b.counts().bytes_received, len as u64);
    let (bytes, room) = (sent.buffer.into_vec(), received.buffer.into_vec());
    assert!(bytes == room, "wrong bytes on {link:?}");
    println!("{len} bytes crossed {link:?} in {:?}", began.elapsed());
    [bytes, room]
}

/// `HUGE_LINKS`, such as `shm,uring,epoll,verbs`, moves each length over those instead.
fn cases() -> Vec<(usize, Link)> {
    let Ok(names) = std::env::var("HUGE_LINKS") else {
        let [short, long] = LENGTHS;
        let tcp = if Link::Uring.why_unusable().is_none() { Link::Uring } else { Link::Epoll };
        return vec![(long, Link::Shm), (long, tcp), (short, Link::Shm), (short, Link::Epoll)];
    };
    let verbs = Link::Verbs(Hardship::None);
    let mut links = vec![Link::Shm, Link::ShmWithoutKernelCopy, Link::Uring, Link::Epoll, verbs];
    links.retain(|link| names.split(',').any(|name| name == link.transport().name()));
    assert!(!links.is_empty(), "HUGE_LINKS names none of shm, uring, epoll and verbs");
    assert!(!links.contains(&verbs) || Fabric::share().is_ok(), "verbs needs an adapter");
    LENGTHS.iter().rev().flat_map(|&len| links.iter().map(move |&link| (len, link))).collect()
}

/// One test for all, since most of its time goes on first touching the memory.
#[test]
fn over_two_and_four_gibibytes_cross_intact() {
    if available_memory().is_none_or(|bytes| bytes < 9 << 30) {
        return cannot_run("it needs 9 GiB of free memory");
    }
    let (most, block) = (LENGTHS[1], pattern(1, PERIOD));
    let mut buffers = [(); 2].map(|()| Vec::with_capacity(most));
    while buffers[0].len() < most {
        let left = most - buffers[0].len();
        buffers[0].extend_from_slice(&block[..PERIOD.min(left)]);
    }
    cases().into_iter().fold(buffers, |buffers, (len, link)| move_intact(link, len, buffers));
}
