//! The layer above the protocol: handlers and streams, which get their turn after each poll.

use selvedge_core::frame::Header;
use selvedge_core::memory::Span;
use selvedge_core::{Above, Excuse, Violation};
use selvedge_transports::AnyLink;

use super::Protocol;
use crate::active::Handlers;
use crate::stream::Streams;
use crate::{ActiveMessage, Buffer, Peer};

pub(crate) struct Guests {
    pub handlers: Handlers,
    pub streams: Streams,
}

impl Guests {
    /// Says whether there was any work. See [`Protocol::serve_raised`] for `just_one`.
    #[inline(never)]
    pub(super) fn serve(&mut self, protocol: &mut Protocol, just_one: bool) -> bool {
        let worked = protocol.serve_raised(just_one, self)
            | self.handlers.run_sequels(protocol)
            | protocol.settle_own()
            | self.end_cancelled(protocol)
            | self.streams.serve(protocol);
        if worked {
            protocol.flush_batches();
        }
        worked
    }

    /// Passes on the cancellations of delegated operations, and says whether there were any.
    #[inline(always)]
    pub(super) fn end_cancelled(&mut self, protocol: &mut Protocol) -> bool {
        let mut any = false;
        while let Some((_request, _kind)) = protocol.next_cancelled() {
            any = true;
        }
        any
    }
}

impl Above<AnyLink, Buffer> for Guests {
    #[inline(always)]
    fn on_active(
        &mut self,
        protocol: &mut Protocol,
        message: &ActiveMessage<'_>,
    ) -> Option<Excuse> {
        self.handlers.run(protocol, message)
    }

    #[inline(never)]
    unsafe fn on_stream(
        &mut self,
        protocol: &mut Protocol,
        peer: Peer,
        frame: (Header, Span),
    ) -> Result<(), Violation> {
        // SAFETY: the caller's promise.
        unsafe { self.streams.on_frame(protocol, peer, frame) }
    }
}
