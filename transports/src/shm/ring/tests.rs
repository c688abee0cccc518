use std::collections::VecDeque;
use std::sync::atomic::Ordering::Release;

use quickcheck::{Gen, QuickCheck};
use selvedge_core::frame::Header;
use selvedge_core::link::Take;

use super::reply_slot::REPLY_INLINE;
use super::*;
use crate::mapping::Mapping;

/// One side of a link, and what it has put that the other has not taken.
struct End {
    producer: Producer,
    consumer: Consumer,
    reply_slot: ReplySlot,
    in_flight: VecDeque<(u64, Vec<u8>)>,
    serial: u64,
}

impl End {
    /// Its body is full of stamps.
    fn put(&mut self, len: usize, may_use_reply_slot: bool) -> bool {
        let promised = self.serial.is_multiple_of(3) && self.producer.takes_any_frame();
        let body = vec![LAP | (self.serial / 1000) as u8; len];
        let header = Header::new(1, self.serial, 0);
        let has_turn = self.reply_slot.is_our_turn;
        self.reply_slot.is_our_turn &= may_use_reply_slot;
        let is_put = self.producer.put(header, &body[..], &mut self.reply_slot);
        self.reply_slot.is_our_turn |= has_turn && !may_use_reply_slot;
        if !is_put {
            assert!(!promised && !self.in_flight.is_empty(), "a ring that has room is full");
            return false;
        }
        self.in_flight.push_back((self.serial, body));
        self.serial += 1;
        true
    }

    /// Takes up to `most` frames in one run.
    fn take_run(&mut self, from: &mut Self, mut most: u16) {
        let is_due = self.consumer.take_while(&mut self.reply_slot, |header, body| {
            let Some(left) = most.checked_sub(1) else { return Take::No };
            // SAFETY: nothing writes the ring meanwhile.
            let got = (header.a, unsafe { body.as_slice() }.to_vec());
            assert_eq!(Some(got), from.in_flight.pop_front());
            most = left;
            if most == 1 { Take::Last } else { Take::Yes }
        });
        assert!(is_due || most <= 1 || from.in_flight.is_empty(), "a run has left a frame");
        if is_due {
            self.consumer.report();
        }
    }

    /// Says whether the frame came by the reply slot.
    fn take(&mut self, from: &mut Self) -> bool {
        let frame = self.consumer.peek(&self.reply_slot).ok().unwrap();
        // SAFETY: nothing writes the ring meanwhile.
        let got = frame.map(|(header, body)| (header.a, unsafe { body.as_slice() }.to_vec()));
        assert_eq!(got, from.in_flight.pop_front());
        let Some((header, _)) = frame else { return false };
        if self.consumer.consume(header, &mut self.reply_slot) {
            self.consumer.unshare(0, |_| true);
            self.consumer.report();
        }
        ReplySlot::carried(header)
    }
}

fn with_ends<T>(test: impl FnOnce([End; 2]) -> T) -> T {
    let memory = [RING_LEN, RING_LEN, ReplySlot::LEN].map(|len| Mapping::private(len).unwrap());
    let reports = [0, 0].map(AtomicU64::new);
    // SAFETY: the memory outlives the test.
    let ring = |side: usize| unsafe { Ring::new(memory[side].base(), &reports[side]) };
    test([0, 1].map(|side| End {
        producer: Producer::new(ring(1 - side), crate::Bypass::new([1000, usize::MAX][side], true)),
        consumer: Consumer::new(ring(side)),
        // SAFETY: as above.
        reply_slot: unsafe { ReplySlot::new(memory[2].base(), side) },
        in_flight: VecDeque::new(),
        serial: 0,
    }))
}

/// Runs are long enough to lap the rings many times.
fn behaves_as_two_queues(steps: Vec<(u8, u8, u32, u16)>) -> bool {
    with_ends(|mut ends| {
        for (choice, scale, len, count) in steps {
            let [swaps, puts, idles, is_brief] = [1, 2, 4, 8].map(|bit| choice & bit != 0);
            ends.rotate_left(swaps.into());
            let [ours, theirs] = &mut ends;
            let len = (len as usize % (MAX_BODY + 1)) >> (scale % 22);
            for _ in 0..count % if is_brief { 3 } else { 1500 } {
                if !puts && choice & 16 != 0 {
                    ours.take_run(theirs, count % 5);
                } else if !puts {
                    ours.take(theirs);
                } else if !ours.put(len, choice >= 64) {
                    break;
                }
                if idles {
                    ours.producer.idle();
                }
            }
        }
        ends.iter_mut().for_each(|end| _ = end.consumer.report());
        ends.iter().all(|end| end.producer.is_drained() == end.in_flight.is_empty())
    })
}

#[test]
fn a_pair_of_rings_behaves_as_two_queues() {
    let mut check = QuickCheck::new().rng(Gen::from_size_and_seed(200, 1)).tests(60);
    check.quickcheck(behaves_as_two_queues as fn(_) -> bool);
}

#[test]
fn answers_take_the_reply_slot_and_no_old_stamp_comes_round_meanwhile() {
    with_ends(|[mut asker, mut answerer]| {
        for round in 0..130 * SLOTS {
            let reply_slots = round >= SLOTS;
            assert!(asker.put(8, reply_slots));
            assert_eq!(answerer.take(&mut asker), reply_slots);
            assert!(answerer.put(REPLY_INLINE, reply_slots));
            assert_eq!(asker.take(&mut answerer), reply_slots);
        }
    });
}

#[test]
fn a_length_past_the_area_or_the_reply_slot_is_refused() {
    for (is_reply, len) in [(false, MAX_BODY + 1), (true, REPLY_INLINE + 1)] {
        with_ends(|[_, End { consumer, reply_slot, .. }]| {
            let first = Header::new(1, 0, 0).with_body_len(len).words()[0];
            let (slot, stamp) =
                if is_reply { (reply_slot.slot, 2) } else { (consumer.ring.slot(0), LAP) };
            // SAFETY: the slot outlives the test.
            let words = unsafe { header_at(slot) };
            words[0].store(first | u64::from(stamp) << 56, Release);
            assert!(consumer.peek(&reply_slot).is_err());
        });
    }
}
