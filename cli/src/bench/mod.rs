//! `selvedge bench`. The leader chooses the tests, keeps the time and prints; the follower answers.

mod accesses;
mod active;
mod chart;
mod control;
mod follower;
mod handles;
mod leader;
mod memory;
mod options;
mod overlap;
mod pacing;
mod passes;
mod rally;
mod regions;
mod report;
mod seating;
mod session;
mod streams;
mod survey;
mod thread_pool;
mod threaded;
mod traffic;
mod trial;

use std::time::Duration;

use anyhow::Result;
pub use control::Pass;
pub use leader::Leader;
pub use options::{Buffers, EXAMPLES, Options, Test, transports};
use selvedge::{Builder, Transport};
pub use trial::Trial;

const ANSWER_WITHIN: Duration = Duration::from_secs(15);

pub fn run(options: &Options) -> Result<()> {
    // Idle peers take descriptors. If the limit cannot be raised, a later error names it.
    crate::raise_descriptor_limit();
    match &options.listen {
        Some(host_port) => follower::serve_remote(host_port),
        None if options.follow => follower::serve_parent(),
        None => survey::run(options),
    }
}

/// Two processes that are measured should not share a core, even under a CPU quota.
fn builder() -> Builder {
    crate::builder().set("pin", "on")
}

/// Two processes of one host keep to loopback, except on verbs, which naming it would rule out.
fn confine(builder: Builder, transport: Option<Transport>, local: bool) -> Builder {
    if local && transport != Some(Transport::Verbs) {
        builder.force("devices", "lo")
    } else {
        builder
    }
}
