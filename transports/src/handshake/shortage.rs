//! What lets a listener that is out of descriptors say so.
//!
//! Waiting alone could last for ever. A link on shm takes two connections, and the first ones of a crowd
//! can hold every descriptor that their second ones need.

use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, eventfd};
use rustix::io::Errno;

use crate::os_error::explain;
use crate::stdio;

/// How long diallers are left to wait, in case the shortage passes.
const PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Shortage {
    /// Holds a place in the process's table. Another thread may take it while it is lent.
    spare: Option<OwnedFd>,
    since: Option<Instant>,
}

fn placeholder() -> Result<OwnedFd, Errno> {
    stdio::open(|| eventfd(0, EventfdFlags::CLOEXEC))
}

impl Shortage {
    pub fn new() -> io::Result<Self> {
        Ok(Self { spare: Some(placeholder()?), since: None })
    }

    /// Notes an accept that failed, and says whether it is time to turn diallers away.
    pub fn has_lasted(&mut self, now: Instant, cause: Errno) -> bool {
        let since = self.since.get_or_insert_with(|| {
            crate::note!(Warn, "cannot accept a connection for now: {}", explain(cause));
            now
        });
        now >= *since + PATIENCE
    }

    /// Notes an accept that worked.
    pub fn end(&mut self) {
        self.since = None;
        self.spare = self.spare.take().or_else(|| placeholder().ok());
    }

    /// Frees one descriptor while `work` runs.
    pub fn with_spare<T>(&mut self, work: impl FnOnce() -> T) -> T {
        self.spare = None;
        let result = work();
        self.spare = placeholder().ok();
        result
    }
}
