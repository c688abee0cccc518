//! Asking whether a stream could be read or written, apart from doing so.

use std::io::{self, IoSlice};
use std::ops::BitOr;
use std::task::Waker;
use std::time::Duration;

use selvedge_core::pipe::Bell;

use super::Stream;
use super::attempt::{Attempt, Read, Write};
use super::ends::Ends;
use super::waiting::Waiters;
use crate::Error;

/// Directions of a stream: those that are wanted, or those that are ready.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Interest(u8);

impl Interest {
    /// Neither.
    pub const NONE: Self = Self(0);
    /// A read would not wait: there are bytes, the end or an error.
    pub const READABLE: Self = Self(1);
    /// A write would not wait: there is room, or an error.
    pub const WRITABLE: Self = Self(2);

    /// Whether it has all of `other`.
    #[inline]
    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }
}

impl BitOr for Interest {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// Ends when `A` would, and does nothing.
struct Awaiting<A>(std::marker::PhantomData<A>);

impl<A: Attempt> Attempt for Awaiting<A> {
    const VERB: &'static str = A::VERB;

    fn make(&mut self, ends: &Ends) -> Option<Result<usize, Error>> {
        A::is_ready(ends).then_some(Ok(0))
    }

    #[inline]
    fn is_ready(ends: &Ends) -> bool {
        A::is_ready(ends)
    }

    fn place(ends: &Ends) -> (&Waiters, &Bell) {
        A::place(ends)
    }
}

impl Ends {
    #[inline]
    pub fn ready(&self, wanted: Interest) -> Interest {
        if self.birth.is_inherited() {
            return wanted;
        }
        let reads = wanted.contains(Interest::READABLE) && self.is_readable();
        let writes = wanted.contains(Interest::WRITABLE) && self.is_writable();
        Interest(u8::from(reads) | u8::from(writes) << 1)
    }

    pub fn watch(&self, wanted: Interest, waker: &Waker) -> Interest {
        for (direction, (waiters, bell)) in
            [(Interest::READABLE, Read::place(self)), (Interest::WRITABLE, Write::place(self))]
        {
            if wanted.contains(direction) && self.ready(direction) == Interest::NONE {
                waiters.wake_at_ring(bell, waker);
            }
        }
        self.ready(wanted)
    }

    #[inline]
    fn attempt(&self, mut attempt: impl Attempt) -> io::Result<usize> {
        self.birth.check()?;
        let result = attempt.make(self);
        // The program gets a short count in place of a wait, so it is in the middle of nothing.
        attempt.give_up(self);
        Ok(result.ok_or(io::ErrorKind::WouldBlock)??)
    }

    fn await_ready<A: Attempt>(&self, timeout: Option<Duration>) -> bool {
        self.birth.is_inherited()
            || A::is_ready(self)
            || self.wait_to(None, Awaiting::<A>(std::marker::PhantomData), timeout).is_some()
    }
}

impl Stream {
    /// Reads what has arrived, or fails with `WouldBlock`. It asks for no wake-up.
    #[inline]
    pub fn try_read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.ends().attempt(Read::into(buffer))
    }

    /// Queues as many bytes as fit, or fails with `WouldBlock`. It asks for no wake-up.
    #[inline]
    pub fn try_write(&self, bytes: &[u8]) -> io::Result<usize> {
        self.try_write_vectored(&[IoSlice::new(bytes)])
    }

    /// The same for several buffers.
    #[inline]
    pub fn try_write_vectored(&self, buffers: &[IoSlice<'_>]) -> io::Result<usize> {
        self.ends().attempt(Write(buffers))
    }

    /// Gives those of the `wanted` directions that are ready. For each other one, `waker` is woken
    /// once when it may have turned so.
    pub fn poll_ready(&self, wanted: Interest, waker: &Waker) -> Interest {
        self.ends().watch(wanted, waker)
    }

    /// Blocks until a read would not, and gives false if `timeout` passes first.
    pub fn wait_readable(&self, timeout: Option<Duration>) -> bool {
        self.ends().await_ready::<Read<'_>>(timeout)
    }

    /// The same for a write.
    pub fn wait_writable(&self, timeout: Option<Duration>) -> bool {
        self.ends().await_ready::<Write<'_>>(timeout)
    }
}
