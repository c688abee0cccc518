//! Both queues against a plain list that is searched from the front.

use std::cell::Cell;
use std::hash::{BuildHasherDefault, DefaultHasher, Hasher};

use quickcheck::{Gen, QuickCheck};

use super::*;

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
        steps.into_iter().zip(0..).all(|((action, bits, wildcards), op)| match action % 8 {
            0..4 => {
                posted.push(pattern(bits, wildcards), op);
                model.push((op, pattern(bits, wildcards)));
                true
            }
            4 if !model.is_empty() => {
                posted.remove(model.remove(usize::from(bits) % model.len()).0);
                posted.is_empty() == model.is_empty()
            }
            action => {
                let expected = model.iter().position(|(_, p)| p.matches(&status(bits)));
                let expected_op = expected.map(|at| model[at].0);
                if action == 5 {
                    let taken = posted.take(&status(bits));
                    taken.inspect(|posting| posted.restore(*posting));
                    return taken.map(|posting| posting.op) == expected_op;
                }
                expected.map(|at| model.remove(at));
                posted.take(&status(bits)).map(|posting| posting.op) == expected_op
            }
        })
    });
}

impl Receive for (u64, Pattern) {
    fn pattern(&self) -> &Pattern {
        &self.1
    }

    fn id(&self) -> u64 {
        self.0
    }
}

/// Makes different patterns share their chains.
#[derive(Default)]
struct Colliding(DefaultHasher);

impl Hasher for Colliding {
    fn write(&mut self, bytes: &[u8]) {
        self.0.write(bytes);
    }

    fn finish(&self) -> u64 {
        self.0.finish() % 8
    }
}

#[test]
fn a_message_takes_the_oldest_passed_receive_that_matches() {
    check(|steps| {
        let (mut passed, mut model) =
            (Passed::<_, BuildHasherDefault<Colliding>>::default(), vec![]);
        steps.into_iter().zip(0..).all(|((action, bits, wildcards), id)| {
            let (taken, expected) = match action % 8 {
                0..4 => {
                    passed.push((id, pattern(bits, wildcards)));
                    model.push((id, pattern(bits, wildcards)));
                    return passed.has(id);
                }
                4 => (passed.take_oldest(), Some(0).filter(|_| !model.is_empty())),
                _ => (
                    passed.find(&status(bits)).and_then(|place| passed.take_if(place, |_| true)),
                    model.iter().position(|(_, pattern)| pattern.matches(&status(bits))),
                ),
            };
            taken == expected.map(|at| model.remove(at))
                && taken.is_none_or(|(id, _)| !passed.has(id))
                && passed.iter().eq(&model)
                && passed.is_empty() == model.is_empty()
        })
    });
}

#[test]
fn a_receive_takes_the_oldest_message_that_matches() {
    check(|steps| {
        let (mut inbox, mut model) = (Inbox::new(0), Vec::<(u32, Status)>::new());
        steps.into_iter().zip(1..).all(|((action, bits, wildcards), arrival)| match action % 8 {
            0..4 => {
                let slot = inbox.add(status(bits), arrival, Content::Stored(Vec::new()));
                inbox.queue(slot);
                model.push((slot, status(bits)));
                true
            }
            4 if !model.is_empty() => {
                inbox.remove(model.remove(usize::from(bits) % model.len()).0);
                inbox.is_empty() == model.is_empty()
            }
            action => {
                let pattern = pattern(bits, wildcards);
                let expected = model.iter().position(|(_, status)| pattern.matches(status));
                let found = inbox.find(&pattern);
                let right = found == expected.map(|at| model[at].0);
                if let (Some(slot), Some(at)) = (found, expected) {
                    inbox.set_aside(slot);
                    if action == 5 {
                        inbox.restore(slot);
                    } else {
                        inbox.remove(model.remove(at).0);
                    }
                }
                right
            }
        })
    });
}

#[test]
fn putting_back_a_run_of_old_entries_takes_a_few_steps_for_each() {
    let (mut chains, mut list, steps) = (Chains::default(), List::default(), Cell::new(0));
    let rank = |slot: u32| {
        steps.set(steps.get() + 1);
        u64::from(slot)
    };
    [2000].into_iter().chain(0..1000).for_each(|slot| chains.insert_ranked(&mut list, slot, rank));
    assert!(chains.walk(&list).eq((0..1000).chain([2000])));
    assert!(steps.get() < 10 * 1000, "{} steps", steps.get());
}
