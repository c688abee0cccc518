//! Express receives that a message has passed over, when there are too many to search.
//!
//! They stay in order, and one that is taken leaves a gap. With thousands of them the cost is in
//! cache misses, so a match touches only one small entry of a map, and the receive itself.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::RandomState;

use super::{Class, Classes, Pattern};
use crate::Status;

/// Counts the receives that have been pushed, and wraps.
pub(crate) type Place = u32;

pub(crate) trait Receive {
    fn pattern(&self) -> &Pattern;
    /// Greater for each that is pushed.
    fn id(&self) -> u64;
}

struct Seat<R> {
    receive: Option<R>,
    id: u64,
    /// The next with the same hash, or this one's own place.
    next: Place,
}

pub(crate) struct Passed<R, S = RandomState> {
    /// The first is no gap.
    seats: VecDeque<Seat<R>>,
    first: Place,
    len: usize,
    /// For each hash of a pattern, the oldest place, which is no gap, and the youngest.
    chains: HashMap<u32, [Place; 2]>,
    classes: Classes,
    hasher: S,
    /// Room for closing the gaps, kept so that steady traffic allocates nothing.
    spare: Vec<R>,
}

impl<R, S: Default> Default for Passed<R, S> {
    fn default() -> Self {
        let (seats, chains, classes, hasher, spare) = Default::default();
        Self { seats, first: 0, len: 0, chains, classes, hasher, spare }
    }
}

impl<R: Receive, S: BuildHasher> Passed<R, S> {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn iter(&self) -> impl Iterator<Item = &R> {
        self.seats.iter().filter_map(|seat| seat.receive.as_ref())
    }

    #[inline(never)]
    pub fn has(&self, id: u64) -> bool {
        let found = self.seats.binary_search_by_key(&id, |seat| seat.id);
        found.is_ok_and(|index| self.seats[index].receive.is_some())
    }

    fn hash(&self, key: Pattern) -> u32 {
        self.hasher.hash_one(key) as u32
    }

    fn index(&self, place: Place) -> usize {
        place.wrapping_sub(self.first) as usize
    }

    pub fn push(&mut self, receive: R) {
        // An old receive that never matches would otherwise keep every gap behind it.
        if self.seats.len() > 2 * self.len + 64 {
            self.close_gaps();
        }
        let place = self.first.wrapping_add(self.seats.len() as Place);
        let chain = self.chains.entry(self.hash(receive.pattern().key()));
        let link = |[_, youngest]: &mut [Place; 2]| {
            let before = std::mem::replace(youngest, place);
            self.seats[before.wrapping_sub(self.first) as usize].next = place;
        };
        chain.and_modify(link).or_insert([place; 2]);
        self.classes.add(receive.pattern().class());
        self.seats.push_back(Seat { id: receive.id(), receive: Some(receive), next: place });
        self.len += 1;
    }

    #[cold]
    fn close_gaps(&mut self) {
        let mut receives = std::mem::take(&mut self.spare);
        receives.extend(std::iter::from_fn(|| self.take_oldest()));
        receives.drain(..).for_each(|receive| self.push(receive));
        self.spare = receives;
    }

    /// The oldest receive that matches.
    pub fn find(&self, message: &Status) -> Option<Place> {
        let oldest_of = |class: Class| {
            let [mut place, _] = *self.chains.get(&self.hash(class.key(message)))?;
            loop {
                let seat = &self.seats[self.index(place)];
                if seat.receive.as_ref().is_some_and(|it| it.pattern().matches(message)) {
                    return Some(place);
                }
                place = Some(seat.next).filter(|&next| next != place)?;
            }
        };
        self.classes.iter().filter_map(oldest_of).min_by_key(|&place| self.index(place))
    }

    /// Takes the receive at a place that `find` has just given, if `wants` says so.
    pub fn take_if(&mut self, place: Place, wants: impl FnOnce(&mut R) -> bool) -> Option<R> {
        let index = self.index(place);
        let receive = self.seats.get_mut(index)?.receive.take_if(wants)?;
        self.len -= 1;
        self.classes.remove(receive.pattern().class());
        self.shorten_chain(self.hash(receive.pattern().key()));
        while self.seats.front().is_some_and(|seat| seat.receive.is_none()) {
            self.seats.pop_front();
            self.first = self.first.wrapping_add(1);
        }
        Some(receive)
    }

    pub fn take_oldest(&mut self) -> Option<R> {
        self.take_if(self.first, |_| true)
    }

    fn shorten_chain(&mut self, hash: u32) {
        let Entry::Occupied(mut chain) = self.chains.entry(hash) else { return };
        loop {
            let [oldest, youngest] = chain.get_mut();
            let seat = &self.seats[oldest.wrapping_sub(self.first) as usize];
            if seat.receive.is_some() {
                return;
            }
            if oldest == youngest {
                chain.remove();
                return;
            }
            *oldest = seat.next;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Peer;

    #[test]
    fn a_receive_that_never_matches_keeps_few_gaps() {
        let pattern = |tag| Pattern { source: Peer::NONE, tag, ignore: 0, channel: 0 };
        let message = |tag| Status { tag, ..Status::of_peer(Peer::new(0, 0)) };
        let mut passed = Passed::<_> { first: Place::MAX - 30, ..Passed::default() };
        (0..3).for_each(|tag| passed.push((tag, pattern(tag))));
        for tag in 3..10_000 {
            passed.push((tag, pattern(tag)));
            let place = passed.find(&message(tag - 2)).unwrap();
            assert_eq!(passed.take_if(place, |_| true).unwrap().0, tag - 2);
            assert!(passed.seats.len() < 80 && passed.chains.len() == 3);
        }
        assert_eq!(passed.take_oldest().unwrap().0, 0);
    }
}
