//! More messages than a worker will keep, which nothing wants until they have stopped coming.

use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use selvedge::{Envelope, Selector};

use super::Start;
use crate::node::{Node, payload};
use crate::process::PATIENCE;
use crate::usage::resident;

/// The limits that the guide states.
const BUDGET: usize = 8 << 20;
const FOR_A_PEER: usize = 32 << 10;
const MOST_HEADERS: u64 = 262_144;
const FOR_A_HEADER: usize = 300;
/// The link's own rings and buffers, which any traffic fills.
const FOR_THE_LINK: usize = 2 << 20;

const LEN: usize = 1000;
static SOURCE: LazyLock<Bytes> = LazyLock::new(|| payload(0, 2 * LEN).into());

fn message(tag: u64) -> Bytes {
    SOURCE.slice(tag as usize % LEN..).slice(..LEN)
}

/// Says what the messages took.
pub fn flood(start: Start, count: u64) -> String {
    let (mut sender, mut receiver) = (start(""), start(&format!("memory_budget={BUDGET}")));
    sender.link(&mut receiver);
    let before = receiver.run(|me| me.say(resident()));
    sender.set("count", count).begin(|me| {
        let (peer, count) = (me.peer(), me.get("count"));
        (0..count).for_each(|tag| _ = me.worker().send(Envelope::new(peer, tag), message(tag), 0));
        (0..count).for_each(|_| _ = next(me).result.unwrap());
    });
    let figures = receiver.set("before", before).set("count", count).run(keep_within_bounds);
    receiver.run(|me| {
        let count: u64 = me.get("count");
        for first in (0..count).step_by(500) {
            let batch = first..count.min(first + 500);
            batch.clone().for_each(|tag| _ = me.worker().receive_vec(Selector::any(), tag));
            for _ in batch {
                let done = next(me);
                assert_eq!(done.result.unwrap().tag, done.token);
                assert!(done.buffer.into_vec() == message(done.token), "{} is damaged", done.token);
            }
        }
    });
    sender.finish();
    figures
}

fn next(me: &mut Node) -> selvedge::Completion {
    loop {
        match me.worker().next_completion() {
            Some(completion) => return completion,
            None => assert!(me.worker().wait(Some(PATIENCE)), "the flood has stalled"),
        }
    }
}

fn keep_within_bounds(me: &mut Node) {
    let (peer, count, before) = (me.peer(), me.get("count"), me.get::<usize>("before"));
    let counters = |me: &mut Node| me.worker().counters(peer).unwrap();
    while counters(me).messages_received < count && counters(me).rendezvous_received < MOST_HEADERS
    {
        assert!(me.worker().wait(Some(PATIENCE)), "the flood has stalled");
    }
    while me.worker().wait(Some(Duration::from_millis(100))) {}
    let (headers, taken) = (counters(me).rendezvous_received, resident().saturating_sub(before));
    assert!((1..=MOST_HEADERS).contains(&headers), "{headers} headers are kept");
    // One peer can have a quarter of the budget.
    let most = BUDGET / 4 + FOR_A_PEER + headers as usize * FOR_A_HEADER + FOR_THE_LINK;
    let figures =
        format!("{count} messages, with {headers} headers kept, took {taken} of {most} B");
    assert!(taken <= most, "{figures}");
    me.say(figures);
}
