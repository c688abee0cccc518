//! For a worker that callers on other threads poll, while its driver sleeps on the descriptor.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Instant;

use selvedge_core::memory::Memory;

use super::Network;
use crate::poller::Poller;

/// A worker's descriptor, for a thread to wait on while another has the worker.
pub struct Descriptor(Poller);

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl<M: Memory> Network<M> {
    pub fn descriptor(&self) -> Descriptor {
        Descriptor(self.poller.clone())
    }

    /// Gives up io_uring, which belongs to one thread. False if the settings do not allow that.
    #[inline]
    pub fn suit_any_thread(&mut self) -> bool {
        let (drivers, mut links) = self.drivers();
        drivers.tcp.suit_any_thread(&mut links)
    }

    /// Has the next poll ask what made the descriptor readable.
    #[inline]
    pub fn heed_descriptor(&mut self) {
        self.armed = true;
    }

    /// Makes the waker wake the driver, as `arm` does, but not the links that are being polled.
    /// False if it has been used already.
    pub fn doze(&mut self) -> bool {
        self.waker.fall_asleep();
        !self.waker.is_woken()
    }

    /// Whether the waker has been used, and not yet been taken.
    #[inline]
    pub fn is_woken(&self) -> bool {
        self.waker.is_woken()
    }

    /// Makes the descriptor readable, whether or not the worker is armed.
    pub fn ring(&self) {
        self.waker.ring();
    }

    #[inline]
    pub fn rings_by(&self, when: Instant) -> bool {
        self.alarm.rings_by(when)
    }

    /// Moves the alarm to `until`, or to an earlier timer, even if it was set for sooner.
    pub fn set_alarm(&mut self, until: Option<Instant>, now: Instant) {
        self.next_timer(until).into_iter().for_each(|when| self.alarm.ring_at(when, now));
    }

    /// Brings the alarm forward for any deadline that has been set since.
    #[inline]
    pub fn heed_deadlines(&mut self) {
        if let Some(when) = self.protocol.earliest_deadline().filter(|&it| !self.alarm.rings_by(it))
        {
            self.alarm.ring_at(when, Instant::now());
        }
    }
}
