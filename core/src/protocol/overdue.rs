//! Words the error of an operation whose deadline has passed.

use std::fmt::Write;

use super::{Label, Protocol};
use crate::envelope::pattern::Pattern;
use crate::link::Link;
use crate::memory::Memory;
use crate::request::{Purpose, Queue, Record, State};
use crate::{Error, ErrorKind, Selector, error};

impl<L: Link, M: Memory> Protocol<L, M> {
    /// The error of a probe that waited in vain, which is counted as a failure.
    #[cold]
    pub fn overdue_probe(&mut self, selector: &Selector) -> Error {
        let Pattern { source, tag, ignore, channel } = selector.pattern;
        let (peer, label) = (source.some(), Label { channel: channel as u16, tag, ignore });
        let name = peer.map_or("any peer", |peer| self.peers.name(peer));
        self.count_failure(
            source,
            error::overdue(peer, &format!("probe for a message from {name}, {label}")),
        )
    }

    /// Names the operation, its peer and what it waited for.
    #[cold]
    pub(super) fn overdue(&self, record: &Record<M>) -> Error {
        let is_unseen = record.queue() == Queue::INTERNAL
            && !matches!(record.purpose(), Some(Purpose::Tally | Purpose::List));
        let (kind, waits_for) = match record.state {
            State::External | State::Above(_) => {
                return error::overdue(None, &self.descriptions[record.side]);
            }
            // The layer above words its own.
            State::Delegated => return error::plain(ErrorKind::TimedOut),
            _ if is_unseen => return error::plain(ErrorKind::TimedOut),
            _ => self.describe(record),
        };
        let (mut text, peer) = (kind.to_owned(), record.peer.some());
        let to = if matches!(kind, "receive" | "get") { "from" } else { "to" };
        _ = match peer {
            Some(peer) => write!(text, " {to} {}", self.peers.name(peer)),
            None if kind == "receive" => write!(text, " from any peer"),
            None => Ok(()),
        };
        _ = match (super::survey::label_of(kind, record), kind) {
            (Some(label), _) => write!(text, ", {label},"),
            (_, "call" | "active message") => write!(text, ", handler {},", record.tag),
            _ => Ok(()),
        };
        error::overdue(peer, &format!("{text} while it waited for {waits_for}"))
    }
}
