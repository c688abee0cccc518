//! Tagged messages through an engine's handle.
//!
//! Operations borrow the session's slots. That is sound because each is waited for, and after an
//! error the session is only dropped, its engine first.

use anyhow::{Context as _, Result};
use selvedge::{Envelope, Handle, Operation, Peer, Selector};

use super::control::Pass;
use super::memory::{Slots, check, fill};
use super::rally::Rally;
use super::session::Session;
use super::traffic::{TAG, whole};

pub struct Handled<'a> {
    pub handle: &'a Handle,
    pub peer: Peer,
    pub pass: Pass,
    outgoing: &'a mut Slots,
    incoming: &'a mut Slots,
}

impl<'a> Handled<'a> {
    pub fn new(session: &'a mut Session, pass: Pass) -> Result<Self> {
        let Session { threaded, outgoing, incoming, .. } = session;
        let threaded = threaded.as_ref().context("the test has no engine")?;
        let peer = threaded.peer.context("the engine has no peer")?;
        Ok(Self { handle: threaded.handle(), peer, pass, outgoing, incoming })
    }

    /// Writes the next message, if messages are checked. The last send must have been waited for.
    #[inline(always)]
    pub fn compose(&mut self, number: u64) {
        if self.pass.verify {
            // SAFETY: the last send has completed.
            fill(unsafe { self.outgoing.bytes(0) }, number);
        }
    }

    #[inline(always)]
    pub fn send(&self) -> Operation {
        // SAFETY: see the top of this file.
        self.handle.send(Envelope::new(self.peer, TAG), unsafe { self.outgoing.lend(0) })
    }
}

impl Rally for Handled<'_> {
    type Sending = Option<Operation>;

    #[inline(always)]
    fn serve(&mut self, number: u64) -> Result<Self::Sending> {
        self.compose(number);
        Ok(Some(self.send()))
    }

    #[inline(always)]
    fn take(&mut self, number: u64, sending: Self::Sending) -> Result<()> {
        // SAFETY: see the top of this file.
        let buffer = unsafe { self.incoming.lend(0) };
        whole(self.handle.receive(Selector::tag(TAG).from(self.peer), buffer).wait(), &self.pass)?;
        self.finish(sending)?;
        // SAFETY: the receive has completed.
        if self.pass.verify { check(unsafe { self.incoming.bytes(0) }, number) } else { Ok(()) }
    }

    #[inline(always)]
    fn finish(&mut self, sending: Self::Sending) -> Result<()> {
        sending.map_or(Ok(()), |send| whole(send.wait(), &self.pass).map(drop))
    }
}
