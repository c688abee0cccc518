//! Ends an operation early, wherever it waits.

use super::Protocol;
use super::ops::Stage;
use crate::frame::{Header, flag, kind};
use crate::link::Link;
use crate::list::Chained;
use crate::memory::Memory;
use crate::{ErrorKind, Outcome, Request, error};

impl<L: Link, M: Memory> Protocol<L, M> {
    /// Ends an operation with an error of `kind`, unless it has ended already.
    pub fn cancel(&mut self, request: Request, kind: ErrorKind) {
        let Some(op) = self.pending_slot(request) else { return };
        let slot = self.ops[op].status.peer.slot();
        if matches!(self.ops[op].stage, Stage::Batched | Stage::Unacknowledged | Stage::Offered) {
            // "Done" may be there for the asking, and is a better answer than "unknown".
            self.stir(slot);
            self.service(slot);
            // If it has ended, its slot may be another operation's by now.
            if self.ops.find(request) != Some(op) {
                return;
            }
        }
        let error = error::plain(kind);
        let stage = self.ops[op].stage;
        let outcome = match stage {
            Stage::Free | Stage::Done | Stage::Failed | Stage::Stopping => return,
            Stage::Matched | Stage::Pulling | Stage::Reading | Stage::Fetching => {
                return self.give_up_offer(op, error);
            }
            Stage::Returning => return self.stop_returning(slot, op, error),
            Stage::Accessing
            | Stage::Settling
            | Stage::Getting
            | Stage::Moving
            | Stage::Updating => {
                self.stir(slot);
                return self.end_access(slot, op, Err(error));
            }
            Stage::Calling => return self.cancel_call(op, kind),
            Stage::Delegated => return self.cancelled.push_back((request, kind)),
            Stage::External => Outcome::NotDone,
            Stage::Irreversible => Outcome::Unknown,
            Stage::Posted => {
                self.posted.remove(op);
                Outcome::NotDone
            }
            Stage::Offered => self.withdraw(slot, op),
            Stage::SendQueued | Stage::Connecting => self.unlist(slot, op, Outcome::NotDone),
            Stage::Batched
            | Stage::Unacknowledged
            | Stage::FlushQueued
            | Stage::Flushing
            | Stage::Closing => self.unlist(slot, op, Outcome::Unknown),
        };
        self.ops.fail(op, error.with_outcome(outcome));
        if stage == Stage::Closing {
            self.abandon(self.peers[slot].peer);
        } else if stage == Stage::Offered {
            // Only now, so that a flush never ends before a send that it waited for.
            self.transmit(slot);
            // Until the peer hears of it, the peer can complete no other read.
            if self.peers[slot].held {
                self.flush_link(slot);
            }
            self.finish_flushes(slot);
        }
    }

    fn unlist(&mut self, slot: u32, op: u32, outcome: Outcome) -> Outcome {
        let state = &mut self.peers[slot];
        let list = match self.ops[op].stage {
            Stage::Batched => &mut state.out.batched,
            Stage::Unacknowledged => &mut state.out.unacknowledged,
            Stage::Flushing => &mut state.out.flushes,
            Stage::Connecting | Stage::Closing => &mut state.waiters,
            _ => &mut state.out.backlog,
        };
        self.ops.slots.unlink(list, op);
        self.stir(slot);
        outcome
    }

    fn withdraw(&mut self, slot: u32, send: u32) -> Outcome {
        let outcome = self.revoke(slot, send);
        let op = &self.ops[send];
        let flags = if op.transfer.exposed { flag::GATED } else { 0 };
        self.control(slot, Header::new(kind::WITHDRAW, op.request.0, 0).with_flags(flags), None);
        outcome
    }

    /// Cancels a receive that has no message yet, and says whether it was one.
    pub fn cancel_unmatched(&mut self, request: Request) -> bool {
        let waits =
            self.pending_slot(request).is_some_and(|op| self.ops[op].stage == Stage::Posted);
        if waits {
            self.cancel(request, ErrorKind::Cancelled);
        }
        waits
    }

    /// Cancels every operation that waits for a message or is taking one.
    pub fn cancel_receives(&mut self, kind: ErrorKind) {
        self.table_receives();
        let mut at = |wanted: fn(Stage) -> bool| {
            let ops = self.ops.iter_mut().filter(|op| wanted(op.stage));
            ops.map(|op| op.request).collect::<Vec<_>>()
        };
        // Those that wait go first, so that they do not take the others' messages.
        let waiting = at(|stage| {
            matches!(
                stage,
                Stage::Posted
                    | Stage::Returning
                    | Stage::External
                    | Stage::Delegated
                    | Stage::Irreversible
            )
        });
        let taking = at(|stage| {
            matches!(
                stage,
                Stage::Matched | Stage::Pulling | Stage::Reading | Stage::Fetching | Stage::Getting
            )
        });
        for request in waiting.into_iter().chain(taking) {
            self.cancel(request, kind);
        }
    }
}
