//! Whether a wait pauses before its first poll.
//!
//! A poll that comes just too early takes the cache line from the peer that is about to answer in
//! it, and the line then has two more journeys to make. So a worker whose news came just after its
//! first poll makes that poll a little later, for a number of waits.
//!
//! The pause is fixed, and only waits without it are judged. Two peers that each adapted to the
//! other's pauses would make them ever longer.

/// News that comes within this many polls of the first was probably delayed by it.
const NEAR_MISS: u32 = 4;
const PAUSES: u32 = 2;
const WAITS: u8 = 64;

#[derive(Default)]
pub(super) struct HoldOff {
    /// Zero after a wait with no pause.
    waits_left: u8,
    /// How many polls came before the one that ended the last wait.
    polls: u32,
}

impl HoldOff {
    /// It only stores the count, since the program is about to act on its news.
    #[inline(always)]
    pub fn note_news_after(&mut self, polls: u32) {
        self.polls = polls;
    }

    #[inline]
    pub fn pause(&mut self) {
        if self.is_due() {
            (0..PAUSES).for_each(|_| std::hint::spin_loop());
        }
    }

    #[inline]
    fn is_due(&mut self) -> bool {
        let has_just_missed = (1..=NEAR_MISS).contains(&std::mem::take(&mut self.polls));
        self.waits_left =
            self.waits_left.checked_sub(1).unwrap_or(WAITS * u8::from(has_just_missed));
        self.waits_left > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 650 waits pause, if without a pause their news comes after that many polls.
    fn pausing_waits(hold_off: &mut HoldOff, polls: u32) -> usize {
        let wait = |_: &u32| {
            let pauses = hold_off.is_due();
            hold_off.note_news_after(polls.saturating_sub(PAUSES * u32::from(pauses)));
            pauses
        };
        (0..650).filter(wait).count()
    }

    #[test]
    fn waits_pause_only_while_news_comes_just_after_their_first_poll() {
        for polls in [0, NEAR_MISS + 1] {
            let mut hold_off = HoldOff::default();
            assert_eq!(pausing_waits(&mut hold_off, 1), 640);
            assert_eq!(pausing_waits(&mut hold_off, polls), 0);
        }
    }
}
