//! Waiting for news: in the worker's own loop, or in the host's.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::time::{Duration, Instant};

use selvedge_core::Queue;

use crate::polling::spin::POLLS_PER_LOOK;
use crate::polling::yield_policy::{YIELDS, involuntary_switches};
use crate::{Waker, Worker};

impl Worker {
    /// Drives the worker until there is news, and gives false if `timeout` passes first.
    ///
    /// News is a completion that can be taken, or any of these since the last wait: an event, a
    /// message that no receive wanted, room for a try-send that was refused, a handler that ran, a
    /// stream that came, turned ready or needs the worker, or a [`Waker`]'s call.
    /// The worker polls for up to `SELVEDGE_SPIN`, and then sleeps.
    ///
    /// If recent polling has found nothing, as when there are more processes than cores, the worker
    /// yields its core before it sleeps.
    #[inline]
    pub fn wait(&mut self, timeout: Option<Duration>) -> bool {
        self.wait_until(timeout, Self::take_news)
    }

    /// Gets the worker ready for the host's own `poll` or `epoll` on its descriptor.
    ///
    /// If this gives true, the descriptor turns readable when the worker next needs
    /// [`progress`](Self::progress), deadlines included. If it gives false there is news or work
    /// already: make progress, handle the news, and arm again. Any other use of the worker also
    /// needs a new `arm`. The host may wait for the level or for an edge.
    #[must_use = "sleeping is safe only if this gives true"]
    pub fn arm(&mut self) -> bool {
        let is_busy =
            self.birth.is_inherited() || self.take_news() || self.network.poll_leftovers();
        !is_busy && self.arm_for_level()
    }

    /// The same for a host that waits for the level, and so is told of whatever is left in the poller.
    pub(crate) fn arm_for_level(&mut self) -> bool {
        // Arming makes progress, which can itself bring news.
        !self.take_news()
            && !self.serve_guests(false)
            && self.arm_network(None)
            && !self.take_news()
    }

    fn arm_network(&mut self, until: Option<Instant>) -> bool {
        !self.guests.hosting.catch_up(&mut self.network.protocol)
            && self.network.arm(self.guests.wake_by(until))
    }

    /// Lets other threads end this worker's waits.
    pub fn waker(&self) -> Waker {
        self.network.waker().clone()
    }

    #[inline]
    fn take_news(&mut self) -> bool {
        self.network.protocol.has_finished(Queue::PROGRAM)
            | self.network.protocol.take_news()
            | self.network.take_wake()
            | std::mem::take(&mut self.woken)
    }

    /// Polls, and then sleeps, until `done` says so. False if `timeout` passes first.
    #[inline]
    pub(crate) fn wait_until(
        &mut self,
        timeout: Option<Duration>,
        mut done: impl FnMut(&mut Self) -> bool,
    ) -> bool {
        if self.birth.is_inherited() {
            return false;
        }
        if done(self) {
            self.serve_at_tick();
            return true;
        }
        self.hold_off.pause();
        let mut clock = Clock { timeout, until: None, idle_since: None, yields: 0 };
        let (mut polls, mut was_idle, mut needs_polling) = (0_u32, false, false);
        loop {
            let ticked = polls.is_multiple_of(POLLS_PER_LOOK) && self.network.has_ticked();
            let mut worked = self.network.poll(ticked);
            if worked || !was_idle || needs_polling {
                // What ends a silence has only just come, and is unlikely to have more behind it.
                worked |= self.serve_guests(was_idle);
                needs_polling = !worked && self.guests.need_polling();
            }
            was_idle = !worked;
            if worked && self.spin.is_reduced() {
                self.judge_spin(&mut clock);
            }
            if done(self) {
                self.hold_off.note_news_after(polls);
                return true;
            }
            if worked {
                clock.idle_since = None;
            } else if self.should_yield() {
                std::thread::yield_now();
            } else {
                std::hint::spin_loop();
            }
            polls = polls.wrapping_add(1);
            if polls.is_multiple_of(POLLS_PER_LOOK) || self.spin.is_reduced() {
                // Arming makes progress, which may leave work for the guests.
                was_idle = false;
                match self.look(&mut clock, worked) {
                    Next::Poll => {}
                    Next::GiveUp => return done(self),
                    // Arming makes progress, and nothing would announce what that brought.
                    Next::Sleep if done(self) => return true,
                    Next::Sleep => self.sleep(&mut clock),
                }
            }
        }
    }

    /// A loop whose calls never have to wait must still serve the other peers.
    #[inline(always)]
    pub(super) fn serve_at_tick(&mut self) {
        if self.network.has_ticked() {
            self.network.poll_at_tick();
            self.serve_guests(false);
        }
    }

    /// Whether polling would hold up a thread on this CPU: the kernel's for a software adapter, or
    /// one that waits for this worker. Where polling has not paid of late, the worker sleeps instead.
    #[inline]
    fn should_yield(&self) -> bool {
        self.network.has_software_adapter()
            || self.network.has_neighbours() && !self.spin_budget().is_zero()
    }

    fn spin_budget(&self) -> Duration {
        self.spin.budget(self.network.has_software_adapter())
    }

    /// Work that came while polling counts, unless this thread was off its core meanwhile.
    #[cold]
    fn judge_spin(&mut self, clock: &mut Clock) {
        let has_paid = match std::mem::take(&mut clock.yields) {
            0 => clock.idle_since.is_some_and(|since| since.elapsed() <= self.spin_budget()),
            _ => self.yield_policy.served(involuntary_switches),
        };
        if has_paid {
            self.spin.paid();
        }
    }

    /// Looks at the clock, and arms the worker if polling has had its time.
    #[inline(never)]
    fn look(&mut self, clock: &mut Clock, worked: bool) -> Next {
        self.network.note_cpu();
        let now = Instant::now();
        if let Some(timeout) = clock.timeout.take() {
            clock.until = now.checked_add(timeout);
        }
        if clock.until.is_some_and(|until| now >= until) {
            return Next::GiveUp;
        }
        if worked {
            return Next::Poll;
        }
        let idle_since = *clock.idle_since.get_or_insert(now);
        let is_early = |polling| clock.yields < YIELDS || now - idle_since < polling;
        if !self.yield_policy.is_resting() && self.spin.forgone().is_some_and(is_early) {
            clock.yields = clock.yields.saturating_add(1);
            std::thread::yield_now();
            self.yield_policy.yielded_for(now.elapsed());
        } else if now - idle_since >= self.spin_budget() {
            clock.idle_since = None;
            if self.arm_network(clock.until) {
                return Next::Sleep;
            }
            // A blocking call does not end for the waker, and must not spin on it either.
            self.woken |= self.network.take_wake();
        }
        Next::Poll
    }

    #[inline(never)]
    fn sleep(&mut self, clock: &mut Clock) {
        self.yield_policy.slept(std::mem::take(&mut clock.yields) > 0);
        self.spin.slept();
        self.network.sleep();
    }
}

enum Next {
    Poll,
    Sleep,
    GiveUp,
}

struct Clock {
    /// Becomes `until` at the first look.
    timeout: Option<Duration>,
    until: Option<Instant>,
    idle_since: Option<Instant>,
    /// Since the last work or sleep.
    yields: u8,
}

impl AsFd for Worker {
    /// The one descriptor, for use with [`arm`](Self::arm). It stays the same for life.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.network.as_fd()
    }
}

impl AsRawFd for Worker {
    fn as_raw_fd(&self) -> RawFd {
        self.as_fd().as_raw_fd()
    }
}
