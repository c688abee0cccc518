use std::time::{Duration, Instant};

use super::*;
use crate::{ErrorKind, error};

type Slab = Requests<Vec<u8>>;

fn start(slab: &mut Slab, token: u64) -> Slot {
    slab.start_bare(Peer::NONE, token, State::External)
}

fn end(slab: &mut Slab, slot: Slot) {
    slab.succeed(slot);
    slab.take(Queue::PROGRAM, slab[slot].request()).unwrap();
}

#[test]
fn each_queue_has_its_own_completions_in_order_and_any_can_be_taken_out_of_turn() {
    let mut slab = Slab::new(0);
    let slots = [0, 1, 2].map(|token| start(&mut slab, token));
    let other = slab.start_with(Queue::above(0), 9, Vec::new(), &Status::of_peer(Peer::NONE));
    slab.fail(slots[2], error::plain(ErrorKind::Cancelled));
    [other, slots[0], slots[1]].into_iter().for_each(|slot| slab.succeed(slot));

    assert!(slab.take(Queue::PROGRAM, slab[other].request()).is_none());
    assert_eq!(slab.take(Queue::PROGRAM, slab[slots[0]].request()).unwrap().token, 0);
    let rest = std::iter::from_fn(|| slab.next(Queue::PROGRAM));
    assert!(rest.map(|it| (it.token, it.result.is_ok())).eq([(2, false), (1, true)]));
    assert_eq!(slab.next(Queue::above(0)).unwrap().token, 9);
}

#[test]
fn a_request_does_not_name_the_next_operation_in_its_slot() {
    let mut slab = Slab::new(u32::MAX);
    let slot = start(&mut slab, 0);
    let old = slab[slot].request();
    end(&mut slab, slot);
    assert_eq!(start(&mut slab, 0), slot);
    assert_eq!(slab.pending(old), None);
}

#[test]
fn only_the_latest_deadline_of_a_pending_operation_passes() {
    let (mut slab, now) = (Slab::new(0), Instant::now());
    let at = |seconds| now + Duration::from_secs(seconds);
    let [moved, ended] = [0, 1].map(|token| start(&mut slab, token));
    (1..=1000).for_each(|seconds| slab.set_deadline(moved, at(seconds)));
    slab.set_deadline(ended, at(1));
    end(&mut slab, ended);
    start(&mut slab, 2);
    assert_eq!(slab.next_overdue(at(999)), None);
    assert_eq!([(); 2].map(|()| slab.next_overdue(at(1000))), [Some(moved), None]);
}

#[test]
fn a_burst_is_given_back_though_an_operation_keeps_being_restarted_in_its_last_slot() {
    let mut slab = Slab::new(0);
    let slots: Vec<_> = (0..10 * MODEST).map(|_| start(&mut slab, 0)).collect();
    assert!(!slab.has_surplus());
    slots.into_iter().for_each(|slot| end(&mut slab, slot));
    let standing = start(&mut slab, 0);
    assert!(slab.has_surplus());
    assert_eq!(slab.trim(), 0);
    assert!(!slab.has_surplus());

    end(&mut slab, standing);
    start(&mut slab, 0);
    assert!(slab.has_surplus());
    slab.trim();
    assert_eq!(slab.records.capacity(), 1);
}

#[test]
fn records_that_have_no_state_yet_are_not_given_out_again_after_a_trim() {
    let mut slab = Slab::new(0);
    let mut slots: Vec<_> = (0..10 * MODEST).map(|_| start(&mut slab, 0)).collect();
    let standing = slots.pop().unwrap();
    slots.into_iter().for_each(|slot| end(&mut slab, slot));
    slab.trim();
    let mut taken = std::collections::HashSet::from([standing]);
    assert!((0..11 * MODEST).all(|_| taken.insert(slab.start(Queue::PROGRAM, 0, Vec::new()).0)));
}
