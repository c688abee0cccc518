//! What every transport promises, written once against the public API.

mod active;
mod buffers;
mod cancelling;
mod connecting;
mod credits;
mod ending;
mod hardship;
mod huge;
mod matching;
mod metrics;
mod moving;
mod nothing;
mod one_sided;
mod pair;
#[macro_use]
mod promises;
#[macro_use]
mod access_promises;
mod rig;
mod sizes;
mod snapshots;
mod streams;
mod waking;

use selvedge_test_support::{alone, fabric, memlock, pattern, usage, wire};

use active::{
    backpressure, calls, delivery, destinations, ending as active_ending, handlers, responding,
    unanswered,
};
use one_sided::{
    arrays, atomics, copies, counting, denials, interrupting, lists, ordering, replaying, reports,
    revoking, sharing, signals, tallies,
};
use streams::{ending as stream_ending, flow, malformed, model, opening, waiting};

macro_rules! conformance {
    ($name:ident, $link:expr, $($promises:ident),+) => {
        mod $name {
            use crate::rig::Link::*;
            $($promises!($link);)+
        }
    };
}

/// `scripts/test` knows these by their names: `verbs` at the start, and `in_lab` for those that
/// cannot run on a host's own adapter.
macro_rules! conformance_of_verbs {
    ($name:ident, $hardship:ident, $($promises:ident),+) => {
        #[cfg(any(feature = "verbs", feature = "rdma-sys"))]
        conformance!($name, Verbs(crate::hardship::Hardship::$hardship), $($promises),+);
    };
}

conformance!(shm, Shm, promises_of_every_link, promises_of_quick_links, promises_of_real_links);
conformance!(
    shm_streamed,
    ShmWithoutKernelCopy,
    promises_of_every_link,
    promises_of_quick_links,
    promises_of_real_links
);
conformance!(uring, Uring, promises_of_every_link, promises_of_quick_links, promises_of_real_links);
conformance!(epoll, Epoll, promises_of_every_link, promises_of_quick_links, promises_of_real_links);
conformance!(
    simulated,
    Simulated,
    promises_of_every_link,
    promises_of_quick_links,
    promises_of_the_simulated_link
);
conformance_of_verbs!(verbs, None, promises_of_every_link, promises_of_real_links);
conformance_of_verbs!(
    verbs_in_lab_with_loss,
    PacketLoss,
    promises_under_any_hardship,
    promises_under_loss
);
conformance_of_verbs!(verbs_in_lab_with_64_kib, LittleLockedMemory, promises_under_any_hardship);

conformance!(
    shm_access,
    Shm,
    accesses_on_every_link,
    accesses_on_quick_links,
    accesses_on_quick_real_links,
    accesses_on_shm
);
conformance!(
    uring_access,
    Uring,
    accesses_on_every_link,
    accesses_on_quick_links,
    accesses_on_quick_real_links,
    accesses_on_tcp
);
conformance!(
    epoll_access,
    Epoll,
    accesses_on_every_link,
    accesses_on_quick_links,
    accesses_on_quick_real_links,
    accesses_on_tcp
);
conformance!(simulated_access, Simulated, accesses_on_every_link, accesses_on_quick_links);
conformance_of_verbs!(verbs_access, None, accesses_on_every_link);
