//! Operations that the layer above carries out, and that the program completes like any other.

use super::Protocol;
use super::ops::{Owner, Stage};
use crate::link::Link;
use crate::memory::Memory;
use crate::{Error, ErrorKind, Peer, Request, Status};

impl<L: Link, M: Memory> Protocol<L, M> {
    /// Accepts an operation that the caller carries out. It can be cancelled like any other.
    pub fn begin_external(&mut self, token: u64) -> Request {
        let op = self.ops.start_bare(Peer::NONE, token, Stage::External);
        self.ops[op].request
    }

    /// Ends an external operation, unless it was cancelled meanwhile.
    pub fn finish_external(&mut self, request: Request, result: Result<Peer, Error>) {
        let at = |stage| self.ops.named_by(Peer::NONE, request.0, stage);
        if let Some(op) = at(Stage::External).or_else(|| at(Stage::Irreversible)) {
            let result = result.map(|peer| self.ops[op].status.peer = peer);
            self.ops.finish(op, result);
        }
    }

    /// Accepts an operation that the layer above ends with `finish_external`.
    pub fn begin_for_above(&mut self, token: u64) -> Request {
        self.raising.use_above();
        self.begin_external(token)
    }

    /// The same, for work that goes on even if the operation is cancelled.
    pub fn begin_irreversible(&mut self, token: u64) -> Request {
        self.raising.use_above();
        let op = self.ops.start_bare(Peer::NONE, token, Stage::Irreversible);
        self.ops[op].request
    }

    /// Accepts an operation, and fails it.
    pub fn refuse(&mut self, token: u64, memory: M, error: Error) -> Request {
        let op = self.start_for(Owner::Program, token, memory, Status::of_peer(Peer::NONE));
        self.ops.fail(op, error);
        self.ops[op].request
    }

    /// Accepts an operation that only `finish_delegated` ends.
    pub fn delegate(&mut self, token: u64) -> Request {
        let op = self.ops.start_bare(Peer::NONE, token, Stage::Delegated);
        self.raising.use_above();
        self.ops[op].request
    }

    /// A delegated operation that is to end early, with an error of that kind.
    #[inline]
    pub fn next_cancelled(&mut self) -> Option<(Request, ErrorKind)> {
        self.cancelled.pop_front()
    }

    pub fn finish_delegated(&mut self, request: Request, result: Result<Status, Error>, memory: M) {
        if let Some(op) = self.ops.named_by(Peer::NONE, request.0, Stage::Delegated) {
            self.ops[op].memory = memory;
            let result = result.map(|status| self.ops[op].status = status);
            self.ops.finish(op, result);
        }
    }
}
