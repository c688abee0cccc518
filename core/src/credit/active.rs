//! Active credit, which bounds the active messages that a receiver may have to defer.
//!
//! A deferred message is copied off its link, so that all other frames still pass, and its handler
//! runs once the peer's [`Load`](super::Load) has fallen.

use std::collections::VecDeque;

use crate::Claim;
use crate::frame::{Header, flag, kind};

/// The active credit that a link starts with each way. A sender may overdraw it by one message.
const ACTIVE_WINDOW: usize = 2 << 20;
/// What a deferred message takes beyond its bytes.
const DEFERRED_COST: usize = 160;

/// The active credit that a message uses, if `len` bytes of header and payload travel in its frame.
#[inline(always)]
const fn active_cost(len: usize) -> usize {
    DEFERRED_COST + len
}

/// The sender's side of one link's active messages.
pub(crate) struct ActiveCredit {
    /// A message may go while this is above zero.
    bytes: isize,
    is_deferred: bool,
}

impl Default for ActiveCredit {
    fn default() -> Self {
        Self { bytes: ACTIVE_WINDOW as isize, is_deferred: false }
    }
}

impl ActiveCredit {
    #[inline(always)]
    pub fn is_open(&self) -> bool {
        self.bytes > 0
    }

    /// Whether the peer has said that it defers our messages.
    pub fn is_deferred(&self) -> bool {
        self.is_deferred
    }

    #[inline(always)]
    pub fn spend(&mut self, len: usize) {
        self.bytes -= active_cost(len) as isize;
    }

    pub fn on_grant(&mut self, frame: Header) {
        self.bytes = self.bytes.saturating_add(isize::try_from(frame.a).unwrap_or(isize::MAX));
        self.is_deferred = frame.has(flag::DECLINED);
    }
}

/// An active message whose handler has yet to run.
pub(crate) struct Deferred {
    pub frame: Header,
    pub body: Vec<u8>,
    /// The payload of a long one, which stays with its sender.
    pub rts: Option<Claim>,
    /// How many of the peer's messages came before it.
    pub number: u64,
}

impl Deferred {
    fn cost(&self) -> usize {
        active_cost(if self.rts.is_some() { self.frame.b as usize } else { self.body.len() })
    }
}

/// The receiver's side of one link's active messages: the deferred ones, and the credit for all.
#[derive(Default)]
pub(crate) struct ActiveWindow {
    deferred: VecDeque<Deferred>,
    /// The credit that they hold.
    kept: usize,
    owed: usize,
    /// The peer was last told that its messages are deferred.
    is_announced: bool,
}

impl ActiveWindow {
    #[inline(always)]
    pub fn has_deferred(&self) -> bool {
        !self.deferred.is_empty()
    }

    /// Whether a sender that keeps to its credit could send another message.
    pub fn is_open(&self) -> bool {
        self.kept + self.owed < ACTIVE_WINDOW
    }

    /// Room for a deferred message's body, unless there is no memory for it.
    pub fn reserve(&mut self, len: usize) -> Option<Vec<u8>> {
        let mut body = Vec::new();
        self.deferred.try_reserve(1).and_then(|()| body.try_reserve_exact(len)).ok().map(|()| body)
    }

    pub fn defer(&mut self, message: Deferred) {
        self.kept += message.cost();
        self.deferred.push_back(message);
    }

    pub fn take_oldest(&mut self) -> Option<Deferred> {
        let message = self.deferred.pop_front()?;
        self.kept -= message.cost();
        if self.deferred.is_empty() {
            self.deferred = VecDeque::new();
        }
        Some(message)
    }

    /// How many of the peer's messages came before the oldest deferred one.
    pub fn first_deferred(&self) -> Option<u64> {
        self.deferred.front().map(|message| message.number)
    }

    /// A handler has had a message of `len` bytes. True if it is time to repay.
    #[inline(always)]
    pub fn owe(&mut self, len: usize) -> bool {
        self.owed += active_cost(len);
        self.owed >= ACTIVE_WINDOW / 4
    }

    #[inline]
    pub fn is_due(&self) -> bool {
        self.owed >= ACTIVE_WINDOW / 4 || self.is_announced != self.has_deferred()
    }

    /// The credit frame that is due.
    pub fn grant(&self) -> Header {
        let flags = if self.has_deferred() { flag::DECLINED } else { 0 };
        Header::new(kind::ACTIVE_CREDIT, self.owed as u64, 0).with_flags(flags)
    }

    pub fn repaid(&mut self) {
        (self.owed, self.is_announced) = (0, self.has_deferred());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sender_that_keeps_to_its_credit_always_finds_the_window_open() {
        let (mut credit, mut window) = (ActiveCredit::default(), ActiveWindow::default());
        for len in [0, 1000, 300_000] {
            while credit.is_open() {
                assert!(window.is_open());
                credit.spend(len);
                let frame = Header::new(kind::ACTIVE, 0, 0);
                window.defer(Deferred { frame, body: vec![0; len], rts: None, number: 0 });
            }
            assert!(!window.is_open() && window.is_due());
            while let Some(message) = window.take_oldest() {
                window.owe(message.body.len());
            }
            credit.on_grant(window.grant());
            window.repaid();
            assert_eq!(credit.bytes, ACTIVE_WINDOW as isize);
        }
    }
}
