//! Frames over whichever of the queue pair and the lanes is in use.

use selvedge_core::body::Body;
use selvedge_core::frame::{Header, kind};
use selvedge_core::link::{Glance, Incoming, Limits, Link, Put, Take};
use selvedge_core::memory::Span;
use selvedge_core::remote::{Rdma, Remote};
use selvedge_core::segments::Batch;
use selvedge_core::{MAX_TRY_SEND, out_of_line};

use super::{DualLink, Inbound};
use crate::tcp::TcpLink;
use crate::verbs::{Bundle, VerbsLink};

impl DualLink {
    /// The lanes, if the program's frames may go on them.
    fn carrier(&mut self) -> Option<&mut TcpLink> {
        self.has_tcp.then(|| self.tcp())
    }

    #[inline(always)]
    fn read_pair(&mut self) -> Option<&mut VerbsLink> {
        self.pair.as_mut().filter(|_| self.inbound == Inbound::Pair).map(|pair| &mut pair.main)
    }

    #[inline(never)]
    fn poll_lanes(&mut self) -> bool {
        let worked = self.tcp().poll();
        self.lanes_have_news = worked || self.tcp().needs_polling();
        let awaits_word = match self.inbound {
            Inbound::Pair => true,
            Inbound::Replay => self.rest.replay.wants_more(),
            Inbound::Lanes => false,
        };
        // Once the pair is failing, its end is the next news.
        let is_failing = self.pair.as_ref().is_some_and(Bundle::has_fault);
        if awaits_word && !is_failing && self.has_word() {
            self.alert();
        }
        worked
    }

    fn has_word(&mut self) -> bool {
        match self.tcp().peek() {
            Incoming::Nothing => false,
            Incoming::Ended => self.pair.is_some(),
            Incoming::Frame(..) | Incoming::Bulk(_) => true,
        }
    }

    #[inline(never)]
    fn peek_elsewhere(&mut self) -> Incoming {
        if self.inbound == Inbound::Replay
            && let Some((header, body)) = self.rest.replay.front()
        {
            return Incoming::Frame(header, body);
        }
        let is_replaying = self.inbound == Inbound::Replay;
        match self.tcp().peek() {
            Incoming::Ended if self.pair.as_ref().is_none_or(Bundle::is_destroyed) => {
                Incoming::Ended
            }
            Incoming::Nothing if !(is_replaying && self.rest.replay.is_whole()) => {
                Incoming::Nothing
            }
            head @ (Incoming::Frame(header, _) | Incoming::Bulk(header))
                if !is_replaying && header.kind() != kind::HANDOVER =>
            {
                head
            }
            _ => {
                if !self.rest.is_final {
                    self.alert();
                }
                Incoming::Nothing
            }
        }
    }
}

// SAFETY: a body is the pair's, the lanes' or the replay's. Each keeps it until it is consumed, and
// only `shift` changes between them, which is never called while a frame is being looked at.
unsafe impl Link for DualLink {
    /// A message that waits may go either way, so it is eager only if it would be on verbs.
    fn limits(&self) -> Limits {
        match &self.pair {
            Some(pair) => pair.main.limits(),
            None => Limits { eager_max: self.rest.eager_max, ..self.tcp_ref().limits() },
        }
    }

    #[inline(always)]
    fn put(&mut self, header: Header, body: impl Body, batch: bool) -> Put {
        match &mut self.pair {
            Some(pair) => pair.put(header, body, batch),
            None => out_of_line(move || {
                self.carrier().map_or(Put::Full, |lanes| lanes.put(header, body, batch))
            }),
        }
    }

    fn has_room(&mut self) -> bool {
        match &mut self.pair {
            Some(pair) => pair.has_room(),
            None => self.carrier().is_some_and(Link::has_room),
        }
    }

    fn frame_room(&mut self, most: usize) -> usize {
        match self.pair {
            Some(_) => most.min(MAX_TRY_SEND),
            None => self.tcp().frame_room(most),
        }
    }

    fn flush(&mut self) -> bool {
        let Some(pair) = &mut self.pair else { return self.tcp().flush() };
        let is_flushed = pair.main.flush();
        self.lanes_hold_frames = self.lanes_hold_frames && !self.tcp().flush();
        is_flushed && !self.lanes_hold_frames
    }

    /// A dropped link replays nothing, so the peer's adapter has to have it all.
    fn may_be_dropped(&mut self) -> bool {
        self.pair.as_mut().is_none_or(Bundle::is_delivered)
            && !self.awaits_handover()
            && (self.tcp().flush() || self.tcp().has_cause())
    }

    #[inline]
    fn poll(&mut self) -> bool {
        let worked = self.pair.as_mut().is_some_and(|pair| pair.main.poll());
        ((self.lanes_have_news || self.inbound != Inbound::Pair) && self.poll_lanes()) | worked
    }

    #[inline(always)]
    fn peek(&mut self) -> Incoming {
        match self.read_pair().map(Link::peek) {
            Some(Incoming::Ended) if !self.rest.is_final => Incoming::Nothing,
            Some(incoming) => incoming,
            None => self.peek_elsewhere(),
        }
    }

    #[inline(always)]
    fn consume(&mut self, header: Header) {
        match self.read_pair() {
            Some(pair) => pair.consume(header),
            None => out_of_line(move || match self.inbound {
                Inbound::Replay => {
                    self.rest.replay.consume(header);
                    if self.rest.replay.front().is_none() {
                        self.alert();
                    }
                }
                _ => self.tcp().consume(header),
            }),
        }
    }

    #[inline(always)]
    fn take_while(&mut self, most: usize, mut take: impl FnMut(Header, Span) -> Take) {
        if let Some(pair) = self.read_pair() {
            return pair.take_while(most, take);
        }
        out_of_line(move || {
            for _ in 0..most {
                let Incoming::Frame(header, body) = self.peek_elsewhere() else { return };
                match take(header, body) {
                    Take::No => return,
                    Take::Yes => self.consume(header),
                    Take::Last => return self.consume(header),
                }
            }
        });
    }

    #[inline(always)]
    fn glance(&mut self) -> Glance {
        let has_news = self.lanes_have_news;
        self.read_pair().filter(|_| !has_news).map_or(Glance::Unknown, Link::glance)
    }

    unsafe fn read_bulk(&mut self, buffer: Option<Batch>) -> Option<usize> {
        // SAFETY: the caller keeps `buffer` writable until this returns.
        unsafe { self.tcp().read_bulk(buffer) }
    }

    fn has_steady_frames(&self) -> bool {
        true
    }

    fn cause(&self) -> String {
        let of_lanes = self.tcp_ref().cause();
        match &self.pair {
            Some(pair) if of_lanes.is_empty() => pair.main.cause(),
            // The other side may have given up for want of a pair.
            None if !(self.has_tcp || self.rest.is_final) => {
                format!("{}. Then {of_lanes}", self.rest.why_no_pair)
            }
            _ => of_lanes,
        }
    }

    fn remote(&mut self) -> Option<&mut dyn Remote> {
        Some(self)
    }

    fn rdma(&mut self) -> Option<&mut dyn Rdma> {
        Some(self)
    }
}
