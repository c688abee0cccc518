//! Tracks how much the peer's kernel has room for on one connection.
//!
//! Bytes within the peer's receive window arrive however long its program computes. Bytes beyond it
//! wait in this side's kernel, which discards them if the socket is closed and the peer then speaks.
//! Offsets count the bytes that this side has sent on the connection since the handshake.
//!
//! The kernel is asked again only when the last known edge of the window is reached. No event
//! reports that a window has opened, so a sleeping worker asks the peer for an acknowledgement, and
//! also looks again at growing intervals.

use std::os::fd::AsFd;

use super::info::{self, Info};

#[derive(Default)]
pub(super) struct PeerWindow {
    /// What the socket has taken.
    pub written: u64,
    /// The peer's kernel has room up to here.
    edge: u64,
    /// Sends that have completed, or are about to, need all up to here.
    promised: u64,
    /// The widest window that the kernel has reported.
    widest: u64,
}

impl PeerWindow {
    /// How many more bytes fit, up to `most`.
    #[inline]
    pub fn room(&mut self, socket: impl AsFd, most: usize) -> usize {
        self.reaches(socket, self.written + most as u64);
        self.edge.saturating_sub(self.written).min(most as u64) as usize
    }

    pub fn promise_all(&mut self) {
        self.promised = self.written;
    }

    #[inline]
    pub fn covers_promises(&mut self, socket: impl AsFd) -> bool {
        self.reaches(socket, self.promised)
    }

    #[inline]
    fn reaches(&mut self, socket: impl AsFd, offset: u64) -> bool {
        offset <= self.edge || {
            self.refresh(socket);
            offset <= self.edge
        }
    }

    #[inline(never)]
    fn refresh(&mut self, socket: impl AsFd) {
        // In this order, an acknowledgement between the two questions can only understate the edge.
        let delivered = self.delivered(&socket);
        if let Some((delivered, window)) = delivered.zip(Info::of(&socket).and_then(|it| it.window))
        {
            (self.widest, self.edge) = (self.widest.max(window), self.edge.max(delivered + window));
        }
    }

    /// The offset up to which the peer's host is known to have everything.
    fn delivered(&self, socket: impl AsFd) -> Option<u64> {
        info::unacknowledged(socket).map(|count| self.written.saturating_sub(count))
    }

    pub fn edge(&self) -> u64 {
        self.edge
    }

    pub fn widest(&self) -> u64 {
        self.widest
    }

    pub fn has_delivered_all(&self, socket: impl AsFd) -> bool {
        self.delivered(socket) == Some(self.written)
    }

    /// The promised bytes that the peer's host has room for and has yet to get, if the kernel says.
    pub fn in_flight(&mut self, socket: impl AsFd) -> Option<u64> {
        self.covers_promises(&socket);
        let delivered = self.delivered(socket).filter(|_| self.widest > 0)?;
        Some(self.promised.min(self.edge).saturating_sub(delivered))
    }
}
