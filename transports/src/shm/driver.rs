//! What a worker's shared-memory links have in common: the doorbell, and the barrier before a sleep.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::event::epoll::EventFlags;
use selvedge_core::link::Link;
use selvedge_core::memory::Memory;

use super::{Barrier, Doorbell, ShmLink};
use crate::Path;
use crate::driver::{self, Links, Polled, Trimmed};
use crate::os_error::explain;
use crate::poller::{Poller, Token};

pub(crate) struct Driver {
    doorbell: Option<Doorbell>,
    /// The doorbell's file, or why this worker has no shared memory.
    pub file: Result<OwnedFd, String>,
    barrier: Barrier,
    /// Set if links have been watched since the last barrier: to whether a peer does not fence.
    unpublished: Option<bool>,
    numa_node: Option<usize>,
}

impl Driver {
    pub fn new(why_no_shm: Option<String>, numa_node: Option<usize>) -> Self {
        let made = why_no_shm.map_or_else(|| Doorbell::create().map_err(explain), Err);
        let (doorbell, file, barrier) = match made {
            Ok((doorbell, file)) => (Some(doorbell), Ok(file), Barrier::register()),
            Err(why) => (None, Err(why), Barrier { available: false }),
        };
        Self { doorbell, file, barrier, unpublished: None, numa_node }
    }

    pub fn enlist(&self, link: &mut ShmLink, poller: &Poller, key: u64) -> io::Result<()> {
        link.enlist(poller, key, self.barrier, self.numa_node)
    }
}

#[inline(never)]
fn answer<M: Memory>(doorbell: &Doorbell, Links { protocol, roster }: &mut Links<impl Link, M>) {
    doorbell.answer(|bit| {
        let slots = (bit..roster.slots()).step_by(Doorbell::BITS);
        slots.filter_map(|slot| roster.at(slot)).for_each(|entry| protocol.activate(entry.peer));
    });
}

impl<L: Link> Polled<L> for Driver {
    #[inline(always)]
    fn poll<M: Memory>(&mut self, links: &mut Links<L, M>) -> bool {
        if let Some(doorbell) = self.doorbell.as_ref().filter(|doorbell| doorbell.is_rung()) {
            answer(doorbell, links);
        }
        false
    }
}

impl driver::Driver for Driver {
    type Link = ShmLink;

    fn on_link_event(&mut self, link: &mut ShmLink, token: Token, _: EventFlags) {
        match token {
            Token::Process(_) => link.on_exit(),
            _ => _ = link.read_socket(),
        }
    }

    /// Kernel copies may have been refused since the link was made.
    fn describe(&self, link: &ShmLink, path: &mut Path) {
        (path.sizes, path.why_streamed) = link.methods();
    }

    fn watch(&mut self, link: &mut ShmLink) {
        *self.unpublished.get_or_insert(false) |= link.arm();
    }

    fn publish_watches(&mut self) {
        if self.unpublished.take().is_some_and(|is_unfenced| !Barrier::run(is_unfenced)) {
            // The peers fence from now on. This gives their last unfenced stores time to land.
            self.barrier.available = false;
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    fn park(&mut self, link: &mut ShmLink, _: u64, is_warm: bool) -> bool {
        link.finish_trim(is_warm);
        true
    }

    fn unpark(&mut self, link: &mut ShmLink) {
        link.disarm();
    }

    /// Parking asks the peer to say when it has read the rest of the ring.
    fn trim_link(&mut self, link: &mut ShmLink) -> Trimmed {
        if link.trim() { Trimmed::All } else { Trimmed::AfterParking }
    }
}
