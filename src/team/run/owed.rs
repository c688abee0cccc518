//! The messages of past meetings that this rank did not wait for. Each is checked when it comes.

use std::collections::VecDeque;

use crate::team::Call;
use crate::team::channel::Partner;
use crate::worker::Protocol;
use crate::{ErrorKind, Request};

/// A rank starts no collective while it is owed this many, which bounds how far ahead it can be.
/// They fit the credit that every peer has.
const MOST: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct Debt {
    pub receive: Request,
    pub partner: Partner,
    /// What the message has to say.
    pub signature: u64,
}

#[derive(Default)]
pub(super) struct Owed(VecDeque<Debt>);

impl Owed {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a call has to wait before it begins. One with no root waits for all, so that its success
    /// shows that the ranks have agreed until then.
    #[inline]
    pub fn holds_back(&self, call: &Call) -> bool {
        !self.0.is_empty() && (self.0.len() >= MOST || call.root().is_none())
    }

    pub fn oldest(&self) -> Option<Partner> {
        self.0.front().map(|debt| debt.partner)
    }

    #[inline]
    pub fn add(&mut self, debt: Debt) {
        self.0.push_back(debt);
    }

    #[inline]
    pub fn take(&mut self, receive: Request) -> Option<Debt> {
        match self.0.iter().position(|debt| debt.receive == receive)? {
            0 => self.0.pop_front(),
            at => self.0.remove(at),
        }
    }

    pub fn forgive(&mut self, protocol: &mut Protocol) {
        for debt in std::mem::take(&mut self.0) {
            protocol.cancel(debt.receive, ErrorKind::Cancelled);
        }
    }
}
