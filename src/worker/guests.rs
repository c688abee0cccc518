//! The layer above the protocol: handlers, streams, regions and teams, served after each poll.

use std::time::Instant;

use selvedge_core::frame::{Header, kind};
use selvedge_core::memory::Span;
use selvedge_core::{Above, NoReply, Parting, Violation, words};
use selvedge_transports::{AnyLink, Network};

use crate::active::Handlers;
use crate::buffer::Protocol;
use crate::region::Hosting;
use crate::stream::Streams;
use crate::team::Teams;
use crate::{ActiveMessage, Buffer, Peer};

pub(crate) struct Guests {
    pub handlers: Handlers,
    pub hosting: Hosting,
    pub streams: Streams,
    pub teams: Teams,
    /// This thread may not run handlers.
    pub holds_handlers: bool,
}

impl Guests {
    /// Says whether there was any work. See [`Protocol::serve_raised`] for `just_one`.
    #[inline(always)]
    pub(super) fn serve(&mut self, network: &mut Network<Buffer>, just_one: bool) -> bool {
        let protocol = &mut network.protocol;
        let were_raised = match self.holds_handlers {
            false => protocol.serve_raised(just_one, self),
            true => self.serve_all_but_handlers(protocol),
        };
        if were_raised && just_one {
            // The program may be waiting to answer it. All else can wait for the next call.
            protocol.flush_batches();
            return true;
        }
        let worked = were_raised
            | (!self.holds_handlers && self.handlers.run_sequels(protocol))
            | self.teams.serve(network)
            | self.end_cancelled(network);
        let protocol = &mut network.protocol;
        let worked = worked
            | (protocol.has_parting() && self.see_off(protocol))
            | self.hosting.serve(protocol)
            | self.streams.serve(protocol);
        if worked {
            protocol.flush_batches();
        }
        worked
    }

    #[inline(never)]
    fn serve_all_but_handlers(&mut self, protocol: &mut Protocol) -> bool {
        protocol.serve_raised(false, &mut AllButHandlers(self))
    }

    /// Whether work can turn up here while the protocol has none: from threads, or in memory.
    #[inline(always)]
    pub(super) fn need_polling(&self) -> bool {
        self.streams.is_in_use() || self.hosting.is_in_use()
    }

    /// The earlier of `until` and the next time at which there is something to try again.
    pub(super) fn wake_by(&self, until: Option<Instant>) -> Option<Instant> {
        [until, self.streams.next_timer(), self.hosting.next_timer()].into_iter().flatten().min()
    }

    #[inline(never)]
    fn see_off(&mut self, protocol: &mut Protocol) -> bool {
        while let Some((peer, parting)) = protocol.next_parting() {
            if let Parting::Ended(_) = parting {
                self.hosting.on_peer_ended(protocol, peer);
            }
            self.streams.part(protocol, peer, parting);
        }
        true
    }

    /// Passes on the cancellations of the guests' operations, and says whether there were any.
    #[inline(always)]
    pub(super) fn end_cancelled(&mut self, network: &mut Network<Buffer>) -> bool {
        let mut any = false;
        while let Some((request, kind)) = network.protocol.next_cancelled() {
            self.teams.cancel(network, request, kind);
            self.hosting.forget(request);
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
    ) -> Option<NoReply> {
        self.handlers.run(protocol, message)
    }

    #[inline(never)]
    unsafe fn on_frame(
        &mut self,
        protocol: &mut Protocol,
        peer: Peer,
        frame @ (header, body): (Header, Span),
    ) -> Result<(), Violation> {
        if header.kind() < kind::ATTACH {
            // SAFETY: the caller keeps `body` readable until this returns.
            return unsafe { self.streams.on_frame(protocol, peer, frame) };
        }
        // SAFETY: the caller keeps `body` readable until this returns.
        let word = unsafe { words(body) }.ok().map(|[word]| word);
        match header.kind() {
            kind::BLAME => self.teams.on_blame(peer, header, word),
            _ => self.hosting.on_frame(protocol, peer, header, word),
        }
    }
}

/// Serves the frames of regions and streams, up to each link's next active message.
pub(super) struct AllButHandlers<'a>(pub &'a mut Guests);

impl Above<AnyLink, Buffer> for AllButHandlers<'_> {
    const RUNS_HANDLERS: bool = false;

    fn on_active(&mut self, _: &mut Protocol, _: &ActiveMessage<'_>) -> Option<NoReply> {
        unreachable!("active messages stay on their links")
    }

    unsafe fn on_frame(
        &mut self,
        protocol: &mut Protocol,
        peer: Peer,
        frame: (Header, Span),
    ) -> Result<(), Violation> {
        // SAFETY: the caller keeps the body readable until this returns.
        unsafe { self.0.on_frame(protocol, peer, frame) }
    }
}
