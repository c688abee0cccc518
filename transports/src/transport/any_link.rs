//! All the kinds of link as one type, so that dispatch is a branch and calls can be inlined.

use std::io;
use std::os::fd::OwnedFd;

use std::time::Instant;

use selvedge_core::body::Body;
use selvedge_core::direct::Direct;
use selvedge_core::frame::Header;
use selvedge_core::link::{Glance, Incoming, Limits, Link, Put, Take};
use selvedge_core::local::LocalLink;
use selvedge_core::memory::Span;
use selvedge_core::out_of_line;
use selvedge_core::remote::{Rdma, Remote};
use selvedge_core::segments::Batch;

use crate::dual::DualLink;
use crate::shm::ShmLink;
use crate::tcp::{HasLanes, TcpLink};
use crate::verbs::HasPair;

pub struct AnyLink(pub(crate) Kind);

#[repr(u8)]
pub(crate) enum Kind {
    Shm(ShmLink),
    Verbs(DualLink),
    Tcp(Box<TcpLink>),
    Local(LocalLink),
    #[cfg(feature = "simulation")]
    Simulated(Box<selvedge_core::sim::SimLink>),
}

impl AnyLink {
    /// Whether it is a worker's link to itself.
    pub fn is_local(&self) -> bool {
        matches!(self.0, Kind::Local(_))
    }

    /// The link, if it is one that has a queue pair or may get one.
    pub(crate) fn dual(&mut self) -> Option<&mut DualLink> {
        if let Kind::Verbs(link) = &mut self.0 { Some(link) } else { None }
    }

    /// Tells the peer that the link is being dropped. Gives the bytes that it may have to fetch by a new lane.
    pub(crate) fn take_leave(&mut self) -> Option<Vec<u8>> {
        match self.dual() {
            Some(link) => link.take_leave(),
            None => self.lanes()?.take_leave(),
        }
    }

    /// The file that the peer passed under this number.
    pub(crate) fn take_file(&mut self, number: u64) -> io::Result<OwnedFd> {
        let Kind::Shm(link) = &mut self.0 else { return Err(io::ErrorKind::Unsupported.into()) };
        link.take_file(number)
    }
}

impl HasLanes for AnyLink {
    #[inline]
    fn lanes(&mut self) -> Option<&mut TcpLink> {
        match &mut self.0 {
            Kind::Tcp(link) => Some(link),
            Kind::Verbs(link) => Some(link.lanes()),
            _ => None,
        }
    }
}

impl HasPair for AnyLink {
    fn look_at_pair(&mut self) {
        self.dual().into_iter().for_each(DualLink::look_at_pair);
    }
}

macro_rules! each {
    ($kind:expr, $link:ident => $call:expr) => {
        match $kind {
            Kind::Shm($link) => $call,
            Kind::Verbs($link) => $call,
            Kind::Tcp($link) => $call,
            Kind::Local($link) => $call,
            #[cfg(feature = "simulation")]
            Kind::Simulated($link) => $call,
        }
    };
}

/// Keeps the slower links' code out of the callers, so that the shared-memory path stays short.
macro_rules! shm_first {
    ($any:expr, $link:ident => $call:expr) => {
        match &mut $any.0 {
            Kind::Shm($link) => $call,
            other => out_of_line(move || each!(other, $link => $call)),
        }
    };
}

// SAFETY: every call goes to a link that keeps the promise.
unsafe impl Link for AnyLink {
    fn limits(&self) -> Limits {
        each!(&self.0, link => link.limits())
    }

    #[inline(always)]
    fn put(&mut self, header: Header, body: impl Body, batch: bool) -> Put {
        match &mut self.0 {
            Kind::Shm(link) => link.put(header, body, batch),
            Kind::Verbs(link) => link.put(header, body, batch),
            other => out_of_line(move || each!(other, link => link.put(header, body, batch))),
        }
    }

    fn has_room(&mut self) -> bool {
        each!(&mut self.0, link => link.has_room())
    }

    fn frame_room(&mut self, most: usize) -> usize {
        each!(&mut self.0, link => link.frame_room(most))
    }

    fn is_shared_memory(&self) -> bool {
        matches!(self.0, Kind::Shm(_) | Kind::Local(_))
    }

    fn now(&self) -> Option<Instant> {
        Some(Instant::now())
    }

    unsafe fn lend(&mut self, header: Header, body: Span, lender: u64) -> Put {
        // SAFETY: the caller keeps `body` valid and unchanged until `reclaim`.
        unsafe { each!(&mut self.0, link => link.lend(header, body, lender)) }
    }

    unsafe fn lend_batch(
        &mut self,
        header: Header,
        body: Batch,
        lender: u64,
        may_change: bool,
    ) -> Put {
        // SAFETY: the caller keeps `body` valid until `reclaim`.
        unsafe { each!(&mut self.0, link => link.lend_batch(header, body, lender, may_change)) }
    }

    fn reclaim(&mut self, lender: u64) {
        each!(&mut self.0, link => link.reclaim(lender));
    }

    fn settle(&mut self, lender: u64) {
        each!(&mut self.0, link => link.settle(lender));
    }

    fn lends_from(&self) -> usize {
        each!(&self.0, link => link.lends_from())
    }

    fn flush(&mut self) -> bool {
        each!(&mut self.0, link => link.flush())
    }

    fn may_be_dropped(&mut self) -> bool {
        each!(&mut self.0, link => link.may_be_dropped())
    }

    #[inline(always)]
    fn poll(&mut self) -> bool {
        shm_first!(self, link => link.poll())
    }

    #[inline(always)]
    fn peek(&mut self) -> Incoming {
        let other = match &mut self.0 {
            Kind::Shm(link) => return link.peek(),
            other => out_of_line(move || each!(other, link => link.peek())),
        };
        // Rebuilt from its words, or the shm link's answer would go through the same memory.
        match other {
            Incoming::Frame(header, body) => {
                let [first, a, b] = header.words();
                Incoming::Frame(
                    Header::from_words([first, a, b]),
                    Span::new(body.as_ptr(), body.len()),
                )
            }
            Incoming::Bulk(header) => Incoming::Bulk(Header::from_words(header.words())),
            Incoming::Nothing => Incoming::Nothing,
            Incoming::Ended => Incoming::Ended,
        }
    }

    #[inline(always)]
    fn consume(&mut self, header: Header) {
        shm_first!(self, link => link.consume(header));
    }

    #[inline(always)]
    fn take_while(&mut self, most: usize, take: impl FnMut(Header, Span) -> Take) {
        match &mut self.0 {
            Kind::Shm(link) => link.take_while(most, take),
            Kind::Verbs(link) => link.take_while(most, take),
            other => out_of_line(move || each!(other, link => link.take_while(most, take))),
        }
    }

    fn foresee(&mut self, see: impl FnMut(Header)) {
        each!(&mut self.0, link => link.foresee(see));
    }

    #[inline(always)]
    fn has_steady_frames(&self) -> bool {
        each!(&self.0, link => link.has_steady_frames())
    }

    #[inline(always)]
    fn glance(&mut self) -> Glance {
        match &mut self.0 {
            Kind::Shm(link) => link.glance(),
            Kind::Verbs(link) => link.glance(),
            _ => Glance::Unknown,
        }
    }

    unsafe fn read_bulk(&mut self, buffer: Option<Batch>) -> Option<usize> {
        // SAFETY: the caller keeps `buffer` writable until this returns.
        unsafe { each!(&mut self.0, link => link.read_bulk(buffer)) }
    }

    fn cause(&self) -> String {
        each!(&self.0, link => link.cause())
    }

    fn direct(&mut self) -> Option<&mut dyn Direct> {
        each!(&mut self.0, link => link.direct())
    }

    fn may_map(&mut self) -> bool {
        each!(&mut self.0, link => link.may_map())
    }

    #[inline]
    fn remote(&mut self) -> Option<&mut dyn Remote> {
        each!(&mut self.0, link => link.remote())
    }

    #[inline]
    fn rdma(&mut self) -> Option<&mut dyn Rdma> {
        each!(&mut self.0, link => link.rdma())
    }
}
