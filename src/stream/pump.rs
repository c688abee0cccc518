//! Moves the bytes of a stream that is not mapped between its pipes and its link.

use std::sync::atomic::Ordering::{Acquire, Release};

use selvedge_core::Violation;
use selvedge_core::frame::{Header, kind};
use selvedge_core::memory::Span;
use selvedge_core::pipe::{Bell, Ending, Reader, Writer};

use super::ends::Ends;
use crate::buffer::Protocol;

/// What one try to send came to.
pub(super) enum Turn {
    Sent(usize),
    LinkFull,
    /// It has nothing that may go, and will be summoned when it has.
    Idle,
    /// Neither direction needs the worker any more.
    Done,
}

/// An End or a Stop frame.
pub(super) fn farewell(kind: u8, remote: u64, how: Ending) -> Header {
    Header::new(kind, remote, (how == Ending::Reset).into())
}

pub(super) fn ending_in(farewell: Header) -> Ending {
    if farewell.b == 0 { Ending::Clean } else { Ending::Reset }
}

/// Its pipes belong to the `Ends` that it is kept beside.
pub(super) struct Pump {
    /// The peer's name for the stream.
    remote: u64,
    source: Reader,
    sink: Writer,
    /// Counts of bytes. A window is the count that its sender may go up to.
    sent: u64,
    their_window: u64,
    received: u64,
    our_window: u64,
    has_ended: bool,
    has_stopped: bool,
}

impl Pump {
    pub fn new(ends: &Ends, remote: u64, their_capacity: usize) -> Self {
        ends.outgoing.readers_bell().listen(Bell::WORKER);
        Self {
            remote,
            source: Reader::new(ends.outgoing),
            sink: Writer::new(ends.incoming),
            sent: 0,
            their_window: their_capacity as u64,
            received: 0,
            our_window: ends.incoming.capacity() as u64,
            has_ended: false,
            has_stopped: false,
        }
    }

    fn end(&mut self) -> Turn {
        self.has_ended = true;
        if self.has_stopped { Turn::Done } else { Turn::Idle }
    }

    pub fn send(&mut self, protocol: &mut Protocol, ends: &Ends) -> Turn {
        let pipe = &ends.outgoing;
        // An abort stops the pipe after it sets the flag, and its End must still go.
        let (is_stopped, is_aborted) = (pipe.stopped().is_some(), ends.is_aborted.load(Acquire));
        if self.has_ended || is_stopped && !is_aborted {
            return self.end();
        }
        if pipe.unread() == 0 {
            pipe.readers_bell().listen(Bell::WORKER);
        }
        if let Some(how) = pipe.finished()
            && let is_drained = pipe.unread() == 0
            && (is_drained || is_aborted)
        {
            let how = if is_drained { how } else { Ending::Reset };
            protocol.tell(ends.peer, farewell(kind::END, self.remote, how), None);
            return self.end();
        }
        let allowed = self.their_window.saturating_sub(self.sent).min(pipe.capacity() as u64);
        let run = self.source.peek(allowed as usize);
        if run.is_empty() {
            return Turn::Idle;
        }
        let run = run.part(0, protocol.room_to_carry(ends.peer, run.len()));
        // SAFETY: the pipe is this process's own, and its writer leaves the run until it is passed.
        let bytes = unsafe { run.as_slice() };
        if !protocol.carry(ends.peer, Header::new(kind::BYTES, self.remote, 0), bytes) {
            return Turn::LinkFull;
        }
        ends.is_in_link.store(true, Release);
        self.source.pass(bytes.len());
        self.sent += bytes.len() as u64;
        Turn::Sent(bytes.len())
    }

    pub fn on_window(&mut self, window: u64) {
        self.their_window = self.their_window.max(window);
    }

    /// # Safety
    /// `bytes` must be valid for reading.
    pub unsafe fn on_bytes(&mut self, ends: &Ends, bytes: Span) -> Result<(), Violation> {
        self.received += bytes.len() as u64;
        if self.received > self.our_window || ends.incoming.finished().is_some() {
            return Err("it wrote past a stream's window, or its end");
        }
        // SAFETY: `bytes` is readable until this returns. Within the window, all of them fit.
        unsafe { self.sink.write(bytes, false) };
        self.sink.publish();
        Ok(())
    }

    /// Tells the peer what the reader has done: made room, or left.
    pub fn report(&mut self, protocol: &mut Protocol, ends: &Ends) {
        let (pipe, capacity) = (&ends.incoming, ends.incoming.capacity() as u64);
        if let Some(how) = pipe.stopped() {
            if !std::mem::replace(&mut self.has_stopped, true) {
                protocol.tell(ends.peer, farewell(kind::STOP, self.remote, how), None);
            }
            return;
        }
        // The reader rings at half empty, which by now is worth a quarter or more.
        if self.our_window - self.received <= capacity / 4 {
            pipe.writers_bell().listen(Bell::WORKER);
        }
        let window = self.received - pipe.unread() as u64 + capacity;
        if window - self.our_window >= capacity / 4 {
            self.our_window = window;
            protocol.tell(ends.peer, Header::new(kind::WINDOW, self.remote, window), None);
        }
    }
}
