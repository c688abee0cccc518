//! Both queues against a plain list that is searched from the front.

use quickcheck::{Gen, QuickCheck};

use super::*;
use crate::request::{Queue, Requests};
use crate::{Peer, Status};

type Step = (u8, u8, u8);

fn check(property: fn(Vec<Step>) -> bool) {
    QuickCheck::new().rng(Gen::from_size_and_seed(300, 1)).tests(300).quickcheck(property);
}

fn status(bits: u8) -> Status {
    let peer = Peer::new(u32::from(bits >> 3 & 1), 0);
    Status { channel: u16::from(bits >> 4 & 1), tag: u64::from(bits & 7), ..Status::of_peer(peer) }
}

fn pattern(bits: u8, wildcards: u8) -> Pattern {
    let Status { peer, tag, channel, .. } = status(bits);
    let source = if wildcards & 8 == 0 { peer } else { Peer::NONE };
    let ignore = if wildcards & 16 == 0 { 0 } else { u64::from(wildcards & 7) };
    Pattern { source, tag, ignore, channel: channel.into() }
}

#[test]
fn a_message_takes_the_oldest_receive_that_matches() {
    check(|steps| {
        let (mut posted, mut model) = (Posted::default(), Vec::<(u32, Pattern)>::new());
        let requests = &mut Requests::<Vec<u8>>::new(0);
        steps.into_iter().all(|(action, bits, wildcards)| {
            let message = status(bits);
            let (taken, expected) = match action % 16 {
                0..8 => {
                    let (receive, record) = requests.start(Queue::PROGRAM, 0, Vec::new());
                    record.set_pattern(&pattern(bits, wildcards));
                    posted.push(requests, receive);
                    model.push((receive, pattern(bits, wildcards)));
                    return true;
                }
                8 if !model.is_empty() => {
                    posted.remove(requests, model.remove(usize::from(bits) % model.len()).0);
                    posted.trim(requests);
                    return true;
                }
                9 => (
                    posted.take_directed_at(requests, message.peer),
                    model.iter().position(|(_, pattern)| pattern.source == message.peer),
                ),
                _ => (
                    (posted.take_near(requests, &message).map(|(receive, _)| receive))
                        .or_else(|| posted.take(requests, &message)),
                    model.iter().position(|(_, pattern)| pattern.matches(&message)),
                ),
            };
            let is_right = taken == expected.map(|at| model[at].0);
            match taken.zip(expected) {
                Some((receive, _)) if action % 16 == 10 => {
                    posted.restore(requests, receive, Posted::posting_of(requests, receive));
                }
                Some((_, at)) => _ = model.remove(at),
                None => {}
            }
            is_right
        })
    });
}

#[test]
fn a_receive_takes_the_oldest_message_that_matches() {
    check(|steps| {
        let (mut queue, mut model) = (Unexpected::new(0), Vec::<(u32, Status)>::new());
        steps.into_iter().zip(1..).all(|((action, bits, wildcards), arrival)| match action % 8 {
            0..4 => {
                let slot = queue.add(status(bits), arrival, Content::Stored(Vec::new()));
                queue.queue(slot);
                model.push((slot, status(bits)));
                true
            }
            4 if !model.is_empty() => {
                queue.remove(model.remove(usize::from(bits) % model.len()).0);
                queue.is_empty() == model.is_empty()
            }
            action => {
                let pattern = pattern(bits, wildcards);
                let expected = model.iter().position(|(_, status)| pattern.matches(status));
                let found = queue.find(&pattern);
                let right = found == expected.map(|at| model[at].0);
                if let (Some(slot), Some(at)) = (found, expected) {
                    queue.set_aside(slot);
                    if action == 5 {
                        queue.restore(slot);
                    } else {
                        queue.remove(model.remove(at).0);
                    }
                }
                right
            }
        })
    });
}

#[test]
fn a_standing_receive_does_not_keep_later_ones_from_being_found_near_the_head() {
    let (mut posted, requests) = (Posted::default(), &mut Requests::<Vec<u8>>::new(0));
    let post = |posted: &mut Posted, requests: &mut Requests<_>, bits| {
        let (receive, record) = requests.start(Queue::PROGRAM, 0, Vec::new());
        record.set_pattern(&pattern(bits, 0));
        posted.push(requests, receive);
    };
    [1, 0, 0, 0, 0, 0, 0, 0, 0].into_iter().for_each(|bits| post(&mut posted, requests, bits));
    // A peer's end hashes them all.
    assert_eq!(posted.take_directed_at(requests, Peer::new(1, 0)), None);
    let is_searched_for = |_: &u32| {
        post(&mut posted, requests, 0);
        posted.take_near(requests, &status(0)).is_none()
            && posted.take(requests, &status(0)).is_some()
    };
    assert!((1..30).contains(&(0..1000).filter(is_searched_for).count()));
}
