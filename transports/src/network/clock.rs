//! Two kinds of time for a worker: a tick that is cheap to notice, and an alarm that wakes it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

use crate::stdio;

/// A look costs a sixth of receiving a message, so busy rounds in quick succession share one.
const SKIPS: u8 = 15;

/// Follows the kernel's tick, every 1 to 10 ms, which can be read in a few nanoseconds.
#[derive(Default)]
pub(super) struct Ticker {
    stamp: i64,
    /// Looks since the last tick.
    looks: u8,
    /// Rounds that may go without a look, if they find work.
    pub skips: u8,
}

impl Ticker {
    /// Whether a round that found work has to look all the same.
    #[inline(always)]
    pub fn is_due(&mut self) -> bool {
        self.skips.checked_sub(1).map(|left| self.skips = left).is_none()
    }

    #[inline]
    pub fn has_ticked(&mut self) -> bool {
        let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the call writes one `timespec`.
        unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC_COARSE, &mut now) };
        let stamp = now.tv_sec << 30 ^ now.tv_nsec;
        let has_ticked = std::mem::replace(&mut self.stamp, stamp) != stamp;
        // No more are skipped than have just come, so a program that calls seldom misses no tick.
        self.looks = if has_ticked { 0 } else { (self.looks + 1).min(SKIPS) };
        self.skips = self.looks;
        has_ticked
    }
}

pub(super) struct Alarm {
    timer: OwnedFd,
    set_for: Option<Instant>,
}

impl Alarm {
    pub fn new() -> io::Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let timer = stdio::open(|| timerfd_create(TimerfdClockId::Monotonic, flags))?;
        Ok(Self { timer, set_for: None })
    }

    /// Ringing early now and then is cheaper than setting the alarm anew each time.
    #[inline]
    pub fn rings_by(&self, when: Instant) -> bool {
        self.set_for.is_some_and(|set_for| set_for <= when)
    }

    pub fn ring_at(&mut self, when: Instant, now: Instant) {
        // Zero would turn it off.
        let (least, most) = (Duration::from_nanos(1), Duration::from_secs(86_400));
        let delay = when.saturating_duration_since(now).clamp(least, most);
        let it_value =
            Timespec { tv_sec: delay.as_secs() as _, tv_nsec: delay.subsec_nanos().into() };
        let setting = Itimerspec { it_interval: Timespec::default(), it_value };
        if timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &setting).is_ok() {
            self.set_for = Some(when.min(now + delay));
        }
    }

    pub fn silence(&mut self) {
        _ = rustix::io::read(&self.timer, &mut [0; 8]);
        self.set_for = None;
    }
}

impl AsFd for Alarm {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.timer.as_fd()
    }
}
