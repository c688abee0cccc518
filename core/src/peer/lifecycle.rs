//! Where a peer stands, from its first use to the end of its link.

use crate::{Error, ErrorKind, Peer, error};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Unused,
    Connecting,
    Open,
    /// The link is kept only while the peer or the adapter may still be using a buffer.
    Ended,
}

pub(crate) struct Lifecycle {
    phase: Phase,
    /// Its link has been asked for, and more messages may come. So a directed receive can wait.
    may_deliver: bool,
    /// No new sends are accepted.
    is_closing: bool,
    /// This side asked for the close.
    is_own_close: bool,
    has_sent_close: bool,
    /// The peer's close has come, and takes effect after its deferred handlers.
    has_deferred_close: bool,
    has_peer_closed: bool,
    /// The link ended while sends were still waiting.
    has_lost_sends: bool,
    /// A peer on this host had ended, or dropped the link, by the time that this side did.
    is_gone: bool,
    is_released: bool,
    /// How many holds the layer above has. A close waits for them.
    holds: usize,
    /// The layer above wants to hear of its end.
    is_followed: bool,
    name: String,
    /// What operations on an ended peer get.
    error: Option<Error>,
}

impl Lifecycle {
    pub fn new(name: String) -> Self {
        Self {
            phase: Phase::Unused,
            may_deliver: false,
            is_closing: false,
            is_own_close: false,
            has_sent_close: false,
            has_deferred_close: false,
            has_peer_closed: false,
            has_lost_sends: false,
            is_gone: false,
            is_released: false,
            holds: 0,
            is_followed: false,
            name,
            error: None,
        }
    }

    #[inline(always)]
    pub fn phase(&self) -> Phase {
        self.phase
    }

    #[inline(always)]
    pub fn is_open(&self) -> bool {
        self.phase == Phase::Open
    }

    #[inline(always)]
    pub fn has_ended(&self) -> bool {
        self.phase == Phase::Ended
    }

    #[inline(always)]
    pub fn may_deliver(&self) -> bool {
        self.may_deliver
    }

    pub fn may_send_more(&self) -> bool {
        self.may_deliver || self.phase == Phase::Unused
    }

    #[inline(always)]
    pub fn is_closing(&self) -> bool {
        self.is_closing
    }

    pub fn is_own_close(&self) -> bool {
        self.is_own_close
    }

    pub fn has_sent_close(&self) -> bool {
        self.has_sent_close
    }

    pub fn has_peer_closed(&self) -> bool {
        self.has_peer_closed
    }

    pub fn has_lost_sends(&self) -> bool {
        self.has_lost_sends
    }

    /// Whether the peer has said that it does no more, or is known to have gone.
    pub fn has_stopped(&self) -> bool {
        self.has_peer_closed || self.is_gone
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn error(&self) -> Option<&Error> {
        self.error.as_ref()
    }

    /// True if this is the peer's first use, so that it needs a link.
    pub fn want_link(&mut self) -> bool {
        let is_first = self.phase == Phase::Unused;
        if is_first {
            (self.phase, self.may_deliver) = (Phase::Connecting, true);
        }
        is_first
    }

    pub fn open(&mut self, name: String) {
        (self.phase, self.may_deliver, self.name) = (Phase::Open, true, name);
    }

    pub fn begin_close(&mut self) {
        (self.is_closing, self.is_own_close) = (true, true);
    }

    /// Whether this side's close frame has yet to go, and no hold keeps it back.
    pub fn owes_close(&self) -> bool {
        self.is_open() && !self.has_sent_close && !(self.is_own_close && self.is_held())
    }

    pub fn note_close_sent(&mut self) {
        self.has_sent_close = true;
    }

    pub fn note_close_arrived(&mut self) {
        self.has_deferred_close = true;
    }

    /// Has a close that has arrived take effect, and says whether there was one.
    pub fn take_close(&mut self) -> bool {
        let closes = std::mem::take(&mut self.has_deferred_close) && !self.has_ended();
        if closes {
            (self.is_closing, self.has_peer_closed, self.may_deliver) = (true, true, false);
        }
        closes
    }

    pub fn note_lost_sends(&mut self, has_lost: bool) {
        self.has_lost_sends |= has_lost;
    }

    pub fn end(&mut self, error: Error, is_gone: bool) {
        (self.phase, self.error, self.is_gone) = (Phase::Ended, Some(error), is_gone);
        (self.is_closing, self.may_deliver) = (true, false);
    }

    /// True the first time.
    pub fn release(&mut self) -> bool {
        !std::mem::replace(&mut self.is_released, true)
    }

    pub fn hold(&mut self) {
        (self.holds, self.is_followed) = (self.holds + 1, true);
    }

    pub fn let_go(&mut self) {
        self.holds -= 1;
    }

    pub fn is_held(&self) -> bool {
        self.holds > 0
    }

    pub fn follow(&mut self) {
        self.is_followed = true;
    }

    pub fn is_followed(&self) -> bool {
        self.is_followed
    }

    /// Why no more can be sent to this peer, or come from it.
    pub fn refusal(&self, peer: Peer) -> Error {
        self.error.clone().unwrap_or_else(|| {
            let (kind, who) = match self.is_own_close {
                true => (ErrorKind::Closed, "this side"),
                false => (ErrorKind::PeerClosed, "that peer"),
            };
            error::about(peer, kind, format!("the link to {} was closed by {who}", self.name))
        })
    }
}
