//! A time with no lane that is known to deliver, and the verdict on the peer.
//!
//! A connection that the peer's kernel accepts vouches for a peer that is too busy to answer.

use std::time::{Duration, Instant};

use crate::liveness::Timing;
use crate::path::PEER_LEFT;

/// After one route has been refused, the others get this long to connect.
const AFTER_REFUSAL: Duration = Duration::from_millis(250);
/// A peer that closed its last lane, and cannot be asked why, gets this long to make another.
const AFTER_CLOSE: Duration = Duration::from_secs(1);
/// A worker that was itself not driven for this long has not tried, and gets as long again to.
const ABSENCE: Duration = Duration::from_secs(1);

pub(super) struct Outage {
    pub began: Instant,
    /// When the peer's host was last known to be within reach.
    heard: Instant,
    /// What happened to the last lane, and to the last dial.
    cause: String,
    pub last_rebuff: Option<String>,
    pub refused_at: Option<Instant>,
    pub closed_at: Option<Instant>,
    /// The lanes that have come since, none of which has delivered.
    pub lanes: u32,
    judged_at: Instant,
    reprieve: Option<Instant>,
}

/// What the dials amount to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Prospects {
    /// Every route has been tried in vain.
    None,
    Trying,
    /// A host has accepted a connection, or a lane is being tried.
    Connected,
}

impl Outage {
    pub fn new(heard: Instant, cause: String, now: Instant) -> Self {
        let (last_rebuff, refused_at, closed_at) = Default::default();
        let reprieve = None;
        Self {
            began: now,
            heard,
            cause,
            last_rebuff,
            refused_at,
            closed_at,
            lanes: 0,
            judged_at: now,
            reprieve,
        }
    }

    /// The peer's kernel has answered, so the peer is only busy. That does not help if lanes come and never deliver.
    pub fn vouch(&mut self, at: Instant) {
        let heard = if self.lanes < 2 { self.heard.max(at) } else { self.heard };
        (self.heard, self.refused_at, self.closed_at) = (heard, None, None);
    }

    /// Gives the time of the next verdict, or why the peer has failed.
    pub fn judge(
        &mut self,
        prospects: Prospects,
        now: Instant,
        timing: &Timing,
    ) -> Result<Instant, String> {
        if now - std::mem::replace(&mut self.judged_at, now) >= ABSENCE && self.reprieve.is_none() {
            self.reprieve = Some(now + ABSENCE);
        }
        let gone_at = match prospects {
            Prospects::None if self.refused_at.is_some() => Some(now),
            Prospects::Connected => None,
            _ => {
                let refused = self.refused_at.map(|at| at + AFTER_REFUSAL);
                let closed =
                    self.closed_at.map(|at| (at + AFTER_CLOSE).max(self.reprieve.unwrap_or(at)));
                refused.or(closed)
            }
        };
        if gone_at.is_some_and(|at| at <= now) {
            return Err(PEER_LEFT.into());
        }
        // Whatever the kernel has seen, the other routes have yet to be tried.
        let tried_at = self.reprieve.unwrap_or(self.began).max(self.began + AFTER_REFUSAL);
        let limit = (self.heard + timing.limit()).max(tried_at);
        if now < limit {
            return Ok(gone_at.map_or(limit, |at| at.min(limit)));
        }
        let (silence, cause) = ((now - self.heard).as_secs_f64(), &self.cause);
        let dials = self.last_rebuff.as_deref().unwrap_or("no new one worked");
        Err(format!(
            "its host stopped answering for {silence:.1} s, which is past SELVEDGE_PEER_TIMEOUT ({cause}; {dials})"
        ))
    }
}
