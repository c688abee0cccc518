//! Tells, from the kernel's counts, a connection whose path has gone silent from one whose peer does not read.

use std::time::{Duration, Instant};

use super::info::Info;
use crate::liveness::{Health, Timing};

/// A lost packet is sent again after 200 ms at the soonest, and an acknowledgement is delayed no longer.
const PATIENCE: Duration = Duration::from_millis(300);

/// The count that shows life, and when it was first seen to have this value.
#[derive(Default)]
pub(super) struct Examiner(Option<((bool, u64), Instant)>);

impl Examiner {
    pub fn examine(&mut self, info: Info, now: Instant, timing: &Timing) -> Health {
        let last_heard = now.checked_sub(info.silence).unwrap_or(now);
        if info.queued == 0 {
            self.0 = None;
            return Health::Idle(last_heard);
        }
        // What else the peer sends proves nothing about what this side does, unless that is only probes.
        let count =
            if info.is_shut_out { info.segments_received.into() } else { info.bytes_acknowledged };
        let is_first = self.0.is_none();
        let Some((_, since)) = self.0.filter(|&(old, _)| old == (info.is_shut_out, count)) else {
            self.0 = Some(((info.is_shut_out, count), now));
            return match (info.is_shut_out, is_first) {
                (_, true) => Health::Waiting,
                (true, _) => Health::ShutOut,
                (false, _) => Health::Moving,
            };
        };
        let still_for = now - since;
        match info.is_shut_out {
            false if still_for < PATIENCE + 4 * info.round_trip => Health::Waiting,
            false => Health::Stalled(since.min(last_heard)),
            // The peer's kernel answers at most two probes a second, so one may be ignored.
            true if info.unanswered_probes < 2 && still_for < timing.longest_silence() => {
                Health::ShutOut
            }
            true => Health::Stalled(since),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after_a_second(change: impl Fn(&mut Info), mut info: Info) -> Health {
        let (mut examiner, start) = (Examiner::default(), Instant::now());
        let timing = Timing::new(Duration::from_secs(10));
        assert_eq!(examiner.examine(info, start, &timing), Health::Waiting);
        change(&mut info);
        examiner.examine(info, start + Duration::from_secs(1), &timing)
    }

    #[test]
    fn only_the_delivery_of_this_sides_bytes_counts() {
        let sending = Info { queued: 1, ..Info::default() };
        assert_eq!(after_a_second(|it| it.bytes_acknowledged += 1, sending), Health::Moving);
        assert!(matches!(after_a_second(|it| it.queued = 0, sending), Health::Idle(_)));
        assert!(matches!(
            after_a_second(|it| it.segments_received += 1, sending),
            Health::Stalled(_)
        ));
    }

    #[test]
    fn a_peer_that_does_not_read_is_well_while_it_answers_probes() {
        let shut_out = Info { queued: 1, is_shut_out: true, ..Info::default() };
        assert_eq!(after_a_second(|it| it.unanswered_probes = 1, shut_out), Health::ShutOut);
        assert!(matches!(
            after_a_second(|it| it.unanswered_probes = 2, shut_out),
            Health::Stalled(_)
        ));
    }
}
