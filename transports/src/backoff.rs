//! Waits out a shortage whose end the kernel does not announce.
//!
//! The usual one is `ETOOMANYREFS`. All of a user's processes together may have only `ulimit -n`
//! descriptors that are sent and not yet received, and a job's ranks pass that as they first connect.

use std::io;
use std::time::{Duration, Instant};

use crate::os_error::explain;

const LONGEST_PAUSE: Duration = Duration::from_millis(128);
/// About 12 s. Tries are counted, and not time, since a process may compute or starve between two.
const MAX_TRIES: u32 = 100;
/// A shortage that was given up on, and has not been met for this long, is taken to be over.
const FORGET_AFTER: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Backoff {
    tries: u32,
    retry_at: Option<Instant>,
}

impl Backoff {
    /// When the next try is due.
    pub fn due(&self) -> Instant {
        self.retry_at.unwrap_or_else(Instant::now)
    }

    pub fn is_pausing(&self) -> bool {
        self.tries <= MAX_TRIES && self.retry_at.is_some_and(|at| Instant::now() < at)
    }

    /// Notes a failure, and says whether to try again. Those within one pause count as one.
    pub(crate) fn fail(&mut self) -> bool {
        let now = Instant::now();
        if self.tries > MAX_TRIES && now > self.due() + FORGET_AFTER {
            self.reset();
        }
        if !self.is_pausing() {
            self.tries = self.tries.saturating_add(1);
            let pause = Duration::from_millis(1 << self.tries.min(10)).min(LONGEST_PAUSE);
            self.retry_at = Some(now + pause);
        }
        self.tries <= MAX_TRIES
    }

    /// The shortage is over, so whoever still waits is due at once.
    pub(crate) fn reset(&mut self) {
        self.tries = 0;
        self.retry_at = self.retry_at.map(|at| at.min(Instant::now()));
    }

    /// Calls `send`, which passes descriptors, unless a pause is under way. `WouldBlock` means that
    /// this is to be called again when it is [due](Self::due).
    pub(crate) fn pass<T>(&mut self, send: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        if self.is_pausing() {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let cause = match send().inspect(|_| self.reset()) {
            Err(cause) if is_shortage(&cause) => cause,
            result => return result,
        };
        if self.fail() {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let why = explain(cause);
        if self.tries == MAX_TRIES + 1 {
            crate::note!(Warn, "gave up waiting to share memory with a peer on this host: {why}");
        }
        Err(io::Error::other(why))
    }
}

fn is_shortage(cause: &io::Error) -> bool {
    matches!(cause.raw_os_error(), Some(libc::ETOOMANYREFS | libc::EAGAIN | libc::ENOBUFS))
}
