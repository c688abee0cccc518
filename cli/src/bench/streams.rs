//! The measured loops on a byte stream, with a socket user's blocking calls.

use std::io::{Read, Write};

use anyhow::{Context as _, Result};
use selvedge::Stream;

use super::control::Pass;
use super::memory::{Slots, check, fill};
use super::rally::Rally;
use super::session::Session;

pub struct Streamed<'a> {
    stream: &'a Stream,
    outgoing: &'a mut Slots,
    incoming: &'a mut Slots,
    verify: bool,
}

impl<'a> Streamed<'a> {
    pub fn new(session: &'a mut Session, pass: &Pass) -> Result<Self> {
        let Session { threaded, outgoing, incoming, .. } = session;
        let stream = threaded.as_ref().and_then(|threaded| threaded.stream.as_ref());
        let stream = stream.context("the test has no stream")?;
        Ok(Self { stream, outgoing, incoming, verify: pass.verify })
    }

    #[inline(never)]
    pub fn write(mut self, count: u64) -> Result<()> {
        (0..count).try_for_each(|number| self.serve(number))
    }

    /// Gives the number of messages that were read whole.
    #[inline(never)]
    pub fn read(mut self, count: u64) -> Result<u64> {
        (0..count).try_fold(0, |read, number| self.take(number, ()).map(|()| read + 1))
    }
}

impl Rally for Streamed<'_> {
    type Sending = ();

    #[inline(always)]
    fn serve(&mut self, number: u64) -> Result<()> {
        // SAFETY: the slot exists, and a stream only borrows it for each call.
        let bytes = unsafe { self.outgoing.bytes(0) };
        if self.verify {
            fill(bytes, number);
        }
        self.stream.write_all(bytes).context("the stream broke")
    }

    #[inline(always)]
    fn take(&mut self, number: u64, (): ()) -> Result<()> {
        // SAFETY: as above.
        let bytes = unsafe { self.incoming.bytes(0) };
        self.stream.read_exact(bytes).context("the stream broke")?;
        if self.verify { check(bytes, number) } else { Ok(()) }
    }
}
