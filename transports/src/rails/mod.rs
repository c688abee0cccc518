//! Keeps a peer supplied with lanes: which routes lead to it, when each is dialled, and when it has failed.

mod outage;
mod routes;
#[cfg(test)]
mod tests;
mod upkeep;

use std::fmt;
use std::time::Duration;

pub(crate) use routes::{Route, Whereabouts};
use rustix::io::Errno;
pub(crate) use upkeep::Upkeep;

use crate::interfaces::Interface;
use crate::liveness::Health;

/// The most lanes that a peer has at once.
pub(crate) const MAX_LANES: usize = 16;

/// Why a lane was lost.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Breakage {
    /// The other end closed it in good order.
    Closed,
    Failed(Errno),
    /// Its path stopped delivering.
    Stalled,
    /// This side has no more use for it.
    Superseded,
    NoMemory,
    Other(String),
}

impl fmt::Display for Breakage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Closed => f.write_str("it was closed from the other end"),
            Self::Failed(Errno::CONNRESET | Errno::PIPE | Errno::CONNABORTED) => {
                f.write_str("it was reset")
            }
            Self::Failed(cause) => write!(f, "{cause}"),
            Self::Stalled => f.write_str("its path stopped delivering"),
            Self::Superseded => f.write_str("it was no longer needed"),
            Self::NoMemory => f.write_str("this side ran out of memory"),
            Self::Other(why) => f.write_str(why),
        }
    }
}

/// What a look at one lane found.
pub(crate) struct Finding {
    pub health: Health,
    /// It has been written since the last look.
    pub is_stirred: bool,
}

/// Why a dial gave no lane.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Rebuff {
    /// The host there says that nothing listens.
    Vacant,
    /// Another worker answers.
    Stranger,
    /// The peer answers, and no longer has the link.
    Disowned,
    Other(String),
}

/// How far a dial has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum DialState {
    /// Its SYN, or a message, is not acknowledged.
    Unanswered,
    /// The host there has all that was sent, and was last heard this long ago.
    Waiting(Duration),
}

/// What upkeep needs from the worker. A dial ends in a lane, or in a call of [`Upkeep::note_rebuff`].
pub(crate) trait Dialler {
    fn dial(&mut self, route: Route) -> u64;
    fn state(&self, dial: u64) -> DialState;
    fn abort(&mut self, dial: u64);
    /// The interfaces that lanes may use now, best first.
    fn interfaces(&self) -> Vec<Interface>;
}
