//! `selvedge bench`. The leader chooses the tests, keeps the time and prints; the follower answers.
//!
//! - Messages of up to 16 KiB use `try_send` or `try_send_active` where possible. Floods on verbs and
//!   TCP batch non-blocking sends instead.
//! - With `--verify` each message in flight has its own buffer, so above 128 KiB fewer than 64 fly.
//! - Handlers leave short payloads in place, and receive long ones into the buffer.
//! - Short puts use `try_put` with `more`, and the clock stops when `flush_memory` completes.
//! - `get-lat` uses `get_blocking`, and `atomic-rate` on shared memory `fetch_blocking`. Other accesses
//!   keep up to 64 in flight. Afterwards, the target's memory and the fetched values are checked.
//! - `--threads` reports the sum over threads, each of which has its own cache lines in one region.
//! - `overlap` runs until the receiver confirms the message, and is clamped to 0 to 100%. With two CPUs
//!   the progress thread shares the receiver's, and with one almost nothing can overlap.
//! - On a slow link the timed pass stretches to fit 64 messages, up to about 7.5 times `--time`.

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
