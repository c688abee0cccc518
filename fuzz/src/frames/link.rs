//! A link whose far end is the script.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;

use selvedge_core::board::Board;
use selvedge_core::body::Body;
use selvedge_core::direct::{Direct, Pieces, Place};
use selvedge_core::frame::{Header, kind};
use selvedge_core::gate::Gate;
use selvedge_core::link::{Incoming, Limits, Link, Put};
use selvedge_core::memory::Span;
use selvedge_core::remote::{Rdma, Remote};
use selvedge_core::segments::Batch;

use super::rdma::ScriptedRdma;
use super::remote::ScriptedAdapter;
use crate::input::{Frame, names_in};

#[derive(Default)]
pub struct ScriptedLink {
    pub incoming: VecDeque<Frame>,
    /// Words that the protocol has sent. The script quotes them, since it could not guess an id.
    pub heard: Vec<u64>,
    pub full: bool,
    pub stream: bool,
    pub has_direct: bool,
    pub adapter: Option<ScriptedAdapter>,
    /// It is used if there is an adapter.
    pub rdma: ScriptedRdma,
    pub copies_fail: bool,
    pub ended: bool,
    boards: Box<[Board; 2]>,
    gates: Box<[Gate; 2]>,
    /// Like a socket's link, it reads a lent body late, so that a stale loan is a bad access.
    loans: Vec<(u64, Span)>,
}

impl ScriptedLink {
    fn replay(&self) {
        // SAFETY: each lender keeps its bodies valid until it reclaims them.
        self.loans.iter().for_each(|&(_, loan)| unsafe { touch(loan) });
    }

    /// The word that starts one of the boards' cache lines, any of which a peer can write.
    pub fn shared_word(&self, line: usize) -> &AtomicU64 {
        let step = align_of::<Board>();
        let offset = line % (size_of::<[Board; 2]>() / step) * step;
        // SAFETY: a board is `repr(C)`, and has one atomic word at each multiple of its alignment.
        unsafe { &*self.boards.as_ptr().byte_add(offset).cast() }
    }
}

/// # Safety
/// `span` must be valid for reading.
pub unsafe fn touch(span: Span) {
    // SAFETY: the caller keeps `span` readable until this returns, which the sanitizer checks.
    std::hint::black_box(unsafe { span.as_slice() }.to_vec());
}

// SAFETY: a body has its own vector of the header's length, which stays until it is consumed.
unsafe impl Link for ScriptedLink {
    fn limits(&self) -> Limits {
        Limits { eager_max: 64, chunk: 100 }
    }

    fn put(&mut self, header: Header, body: impl Body, batch: bool) -> Put {
        if self.full {
            return Put::Full;
        }
        let mut bytes = vec![0; body.size()];
        // SAFETY: the vector is as long as the body.
        unsafe { body.copy_to(bytes.as_mut_ptr()) };
        self.heard.extend(names_in(header, &bytes));
        if batch && self.stream { Put::Held } else { Put::Sent }
    }

    fn has_room(&mut self) -> bool {
        !self.full
    }

    unsafe fn lend(&mut self, header: Header, body: Span, lender: u64) -> Put {
        let put = self.put(header, &[][..], true);
        if put != Put::Full {
            self.loans.push((lender, body));
        }
        put
    }

    fn reclaim(&mut self, lender: u64) {
        self.replay();
        self.loans.retain(|&(other, _)| other != lender);
    }

    fn lends_from(&self) -> usize {
        if self.stream { 32 } else { usize::MAX }
    }

    fn flush(&mut self) -> bool {
        self.replay();
        !self.full
    }

    fn poll(&mut self) -> bool {
        let Some(adapter) = &mut self.adapter else { return false };
        self.ended |= self.rdma.has_failed();
        adapter.poll() | ((self.ended || adapter.is_aborted) && self.rdma.end_oldest(false))
    }

    fn peek(&mut self) -> Incoming {
        match self.incoming.front() {
            Some((header, body))
                if self.stream && header.kind() == kind::DATA && !body.is_empty() =>
            {
                Incoming::Bulk(*header)
            }
            Some((header, body)) => Incoming::Frame(*header, Span::of(body)),
            None if self.ended => Incoming::Ended,
            None => Incoming::Nothing,
        }
    }

    fn consume(&mut self, _: Header) {
        self.incoming.pop_front();
    }

    fn has_steady_frames(&self) -> bool {
        !self.stream
    }

    unsafe fn read_bulk(&mut self, room: Option<Batch>) -> Option<usize> {
        let (header, body) = self.incoming.front_mut()?;
        let count = room.map_or(body.len(), Batch::len).min(body.len().div_ceil(2));
        if let Some(room) = room {
            // SAFETY: the caller's room and the body both hold `count` bytes.
            unsafe { room.first(count).scatter(body.as_ptr()) };
        }
        *header = header.rest_of_data(count);
        body.drain(..count);
        if body.is_empty() {
            self.incoming.pop_front();
        }
        Some(count)
    }

    fn cause(&self) -> String {
        "the script ended".into()
    }

    fn direct(&mut self) -> Option<&mut dyn Direct> {
        self.has_direct.then_some(self as &mut dyn Direct)
    }

    fn remote(&mut self) -> Option<&mut dyn Remote> {
        self.adapter.as_mut().map(|adapter| adapter as &mut dyn Remote)
    }

    fn rdma(&mut self) -> Option<&mut dyn Rdma> {
        self.adapter.is_some().then_some(&mut self.rdma)
    }
}

/// Places come from the input, so they are never followed. Only this side's spans are touched.
impl Direct for ScriptedLink {
    fn expose(&self, _: Span) -> Option<Place> {
        Some(Place::Private(0))
    }

    fn reaches(&self, place: Place) -> bool {
        matches!(place, Place::Private(_))
    }

    fn chunk(&self, _: usize) -> usize {
        100
    }

    unsafe fn read(&mut self, pieces: &Pieces) -> bool {
        for &(_, into) in pieces.as_slice() {
            // SAFETY: the caller keeps each piece's local span writable until this returns.
            unsafe { into.as_ptr().write_bytes(1, into.len()) };
        }
        !self.copies_fail
    }

    unsafe fn write(&mut self, pieces: &Pieces) -> bool {
        // SAFETY: the caller keeps each piece's local span readable until this returns.
        pieces.as_slice().iter().for_each(|&(_, from)| unsafe { touch(from) });
        !self.copies_fail
    }

    fn inbound(&self) -> &Board {
        &self.boards[0]
    }

    fn outbound(&self) -> &Board {
        &self.boards[1]
    }

    fn inbound_gate(&self) -> &Gate {
        &self.gates[0]
    }

    fn outbound_gate(&self) -> &Gate {
        &self.gates[1]
    }

    fn nudge(&mut self) {}

    fn peer_is_gone(&self) -> bool {
        self.ended
    }
}
