//! What a transport is: the life cycle of one worker's links of one kind.
//!
//! Frames cross a [`Link`]. A [`Driver`] does the rest: it finds out which links have news, parks
//! and trims quiet ones, gets ready for the worker's sleep, and sees links out.

use std::time::Instant;

use rustix::event::epoll::EventFlags;
use selvedge_core::Protocol;
use selvedge_core::link::Link;
use selvedge_core::memory::Memory;

use crate::Path;
use crate::poller::Token;
use crate::roster::Roster;

/// A worker's links, for a driver to find its own among and to have them polled.
pub(crate) struct Links<'a, L: Link, M: Memory> {
    pub protocol: &'a mut Protocol<L, M>,
    pub roster: &'a Roster,
}

/// How far a quiet link has given back its memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Trimmed {
    All,
    /// The rest goes by itself, once the link has been parked again.
    AfterParking,
    /// Some is in use, so ask again.
    Partly,
}

impl Trimmed {
    pub fn all_if(is_all: bool) -> Self {
        if is_all { Self::All } else { Self::Partly }
    }
}

/// What a link that takes no more frames has yet to deliver of its completed sends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Undelivered {
    Nothing,
    /// They need only the peer's host, and the count stands still if the network has stopped.
    Bytes(u64),
    /// They may need the peer's program to make room. The link fails by itself if the network does.
    AwaitingRoom,
}

/// Each default suits a transport that has nothing to do at that point.
pub(crate) trait Driver {
    type Link: Link;

    /// Whether some link's news comes only through the poller, which must then be asked often.
    #[inline(always)]
    fn relies_on_poller(&self) -> bool {
        false
    }

    /// Whether its links move only while the kernel's threads get a CPU.
    #[inline(always)]
    fn works_in_kernel_threads(&self) -> bool {
        false
    }

    /// The number of a handshake for which `poll` has had news.
    #[inline(always)]
    fn next_woken_handshake(&mut self) -> Option<u64> {
        None
    }

    /// Hears of one of a link's descriptors.
    fn on_link_event(&mut self, _link: &mut Self::Link, _token: Token, _flags: EventFlags) {}

    /// Brings a link's path up to date.
    fn describe(&self, _link: &Self::Link, _path: &mut Path) {}

    /// Sets a link to report its next news. It gets one more look, and then `park` or `unpark`.
    fn watch(&mut self, _link: &mut Self::Link) {}

    /// Makes the calls of `watch` take effect, before those looks.
    fn publish_watches(&mut self) {}

    /// A watched link is no longer polled. False if it has to be. `is_warm` if it has been used
    /// since it was last trimmed.
    fn park(&mut self, _link: &mut Self::Link, _key: u64, _is_warm: bool) -> bool {
        true
    }

    /// A watched link turned out to have work.
    fn unpark(&mut self, _link: &mut Self::Link) {}

    fn trim_link(&mut self, _link: &mut Self::Link) -> Trimmed {
        Trimmed::All
    }

    /// Gives back the driver's own memory, when every link is quiet.
    fn trim(&mut self) {}

    /// The last step before the worker sleeps. False if there is work already.
    fn fall_asleep(&mut self) -> bool {
        true
    }

    fn get_up(&mut self) {}

    /// When the worker has to be awake for the driver's sake.
    fn next_timer(&self) -> Option<Instant> {
        None
    }

    /// Whether the peer's host has every frame, so that the end of this process could lose none.
    fn is_delivered(&mut self, _link: &mut Self::Link) -> bool {
        true
    }

    /// Has a link take no more frames.
    fn drain(&mut self, _link: &mut Self::Link) -> Undelivered {
        Undelivered::Nothing
    }

    /// Whether a link that has ended may have kept a completed send from a live peer.
    fn could_lose(&mut self, _link: &mut Self::Link) -> bool {
        false
    }

    /// Hears that a link is about to be dropped.
    fn dismiss(&mut self, _link: &mut Self::Link, _key: u64) {}

    /// Whether a link that has been dropped still needs this process, to deliver its last frames.
    fn is_lingering(&self) -> bool {
        false
    }
}

/// The calls in which a driver reaches its own among all of a worker's links, which are of type `L`.
pub(crate) trait Polled<L: Link> {
    /// Has the links with news polled, and says whether it did any work.
    #[inline(always)]
    fn poll<M: Memory>(&mut self, _links: &mut Links<L, M>) -> bool {
        false
    }

    /// Hears of a descriptor that is no one link's. It ignores other transports' tokens.
    fn on_event<M: Memory>(&mut self, _token: Token, _links: &mut Links<L, M>) {}

    /// Has the next news of any parked link reach the poller. False if there was work instead.
    fn arm<M: Memory>(&mut self, _links: &mut Links<L, M>) -> bool {
        true
    }

    fn run_timers<M: Memory>(&mut self, _now: Instant, _links: &mut Links<L, M>) {}
}
