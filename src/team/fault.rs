//! Why a collective fails, in a form that fits a message's immediate data.

use selvedge_core::error::{self, partly_done};

use super::Members;
use crate::{Error, ErrorKind};

const RANK_BITS: u32 = 28;
pub(super) const MAX_RANKS: usize = 1 << RANK_BITS;
/// No signature has it, so a fault is greater than any.
pub(super) const IS_FAULT: u64 = 1 << 63;

/// The first three are mistakes, which break the team only in a collective that has a root.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    Mismatch = 0,
    BadArgument = 1,
    NoMemory = 2,
    Cancelled = 3,
    Left = 4,
    Died = 5,
    NoScratch = 6,
}

#[derive(Clone, Copy)]
pub(super) struct Fault(pub u64);

impl Fault {
    pub fn new(cause: Cause, rank: usize) -> Self {
        Self(IS_FAULT | (cause as u64) << (2 * RANK_BITS) | rank as u64)
    }

    pub fn mismatch(one: usize, other: usize) -> Self {
        Self(Self::new(Cause::Mismatch, one.min(other)).0 | (one.max(other) as u64) << RANK_BITS)
    }

    pub fn rank(self) -> usize {
        self.0 as usize % MAX_RANKS
    }

    pub fn is_death(self) -> bool {
        self.cause() == Cause::Died
    }

    pub fn is_mistake(self) -> bool {
        (self.cause() as u8) < Cause::Cancelled as u8
    }

    fn cause(self) -> Cause {
        use Cause::*;
        let code = (self.0 & !IS_FAULT) >> (2 * RANK_BITS);
        let known = [Mismatch, BadArgument, NoMemory, Cancelled, Left, NoScratch];
        known.into_iter().find(|&cause| cause as u64 == code).unwrap_or(Died)
    }

    /// `seen` is the error by which this rank found out, if no other rank told it.
    #[cold]
    pub fn error(self, members: &Members, is_broken: bool, seen: Option<&Error>) -> Error {
        let name = members.name(self.rank());
        let detail = seen.map(|error| format!(" ({error})")).unwrap_or_default();
        let broken = |what: &str, remedy: &str| {
            format!("the team is broken, since {name} {what}{detail}; make a new one{remedy}")
        };
        let mistake = |what: &str, remedy: &str| match is_broken {
            true => broken(what, &format!(", and {remedy}")),
            false => format!("{name} {what}; {remedy}"),
        };
        let which = if is_broken { "a collective" } else { "this collective" };
        let (kind, text) = match self.cause() {
            Cause::Mismatch => {
                let other = members.name((self.0 >> RANK_BITS) as usize % MAX_RANKS);
                let remedy =
                    "start the same kind on every rank, with the same length and arguments";
                (
                    ErrorKind::InvalidInput,
                    mistake(&format!("and {other} disagree about {which}"), remedy),
                )
            }
            Cause::BadArgument => (
                ErrorKind::InvalidInput,
                mistake(&format!("gave {which} a bad argument"), "see its error"),
            ),
            Cause::NoMemory => (
                ErrorKind::OutOfMemory,
                mistake("could not allocate its region or other memory", "see its error"),
            ),
            Cause::Cancelled => {
                (ErrorKind::Withdrawn, broken("cancelled a collective or ran out of time", ""))
            }
            Cause::NoScratch => (
                ErrorKind::OutOfMemory,
                broken("had no memory for a collective's scratch space", ", and use shorter calls"),
            ),
            Cause::Died if self.rank() == members.layout.rank() => {
                (ErrorKind::PeerFailed, broken("(this one) lost its link with another", ""))
            }
            Cause::Left if self.rank() == members.layout.rank() => {
                (ErrorKind::Closed, broken("(this one) closed a link that it needs", ""))
            }
            Cause::Left => (ErrorKind::PeerClosed, broken("closed its link", " without it")),
            Cause::Died => {
                (ErrorKind::PeerFailed, broken("died or cannot be reached", " without it"))
            }
        };
        let error = match seen.and_then(Error::peer) {
            Some(peer) => error::about(peer, kind, text),
            None => error::new(kind, text),
        };
        if is_broken { partly_done(&error) } else { error }
    }
}
