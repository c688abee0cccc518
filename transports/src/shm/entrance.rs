//! The owner's hold on how a peer on this host gets at its regions.

use std::sync::Arc;
use std::time::Duration;

use selvedge_core::gate::Gate;

use super::threads::Threads;
use super::write_list::PutList;
use super::{Barrier, ShmLink};
use crate::mapping::Mapping;

/// One direction's words in a link's file.
#[repr(C)]
pub(super) struct Entrance {
    pub gate: Gate,
    pub list: PutList,
}

/// It stays good after its link has gone.
#[derive(Clone)]
pub struct Gatekeeper {
    /// Invariant: it lies in the mapping.
    entrance: *const Entrance,
    _mapping: Arc<Mapping>,
    threads: Option<Threads>,
    /// The peer does not fence for itself.
    needs_barrier: bool,
}

// SAFETY: the entrance is all atomics, and the mapping is kept.
unsafe impl Send for Gatekeeper {}

impl Gatekeeper {
    /// `None` unless the peer is a process of this user's.
    pub(crate) fn of_shm(link: &ShmLink) -> Option<Self> {
        let (half, threads) = (&link.rest.half, link.rest.access.as_ref()?.threads());
        let (entrance, _mapping) = (&raw const *half.entrances()[1], half.mapping.clone());
        Some(Self { entrance, _mapping, threads, needs_barrier: !link.always_fence })
    }

    fn entrance(&self) -> &Entrance {
        // SAFETY: the type's invariant.
        unsafe { &*self.entrance }
    }

    pub fn gate(&self) -> &Gate {
        &self.entrance().gate
    }

    /// Closes the gate, and returns once what the peer has marked can be relied on.
    pub fn close(&self) {
        self.gate().close();
        if !Barrier::run(self.needs_barrier) {
            // This gives the peer's last stores time to land.
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    pub fn has_died(&self) -> bool {
        self.threads.is_some_and(Threads::have_ended)
    }

    /// Whether `stops_writes` could tell that a stopped peer writes no more.
    pub fn sees_threads(&self) -> bool {
        self.threads.is_some()
    }

    /// Fails the peer's next write by the kernel, and says whether it is certain not to be inside one.
    /// The gate must be closed.
    pub fn stops_writes(&self) -> bool {
        let writer = self.entrance().list.void();
        writer == 0 || self.threads.is_some_and(|threads| threads.is_outside_write(writer))
    }
}
