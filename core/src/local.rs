//! A worker's link to itself.

use crate::body::Body;
use crate::frame::{HEADER_LEN, Header};
use crate::frame_queue::FrameQueue;
use crate::link::{Incoming, Limits, Link, Put};
use crate::memory::Span;

/// Small enough to stay in the cache between the copy in and the copy out.
const CAPACITY: usize = 128 << 10;
const CHUNK: usize = 64 << 10;

pub struct LocalLink {
    /// Two queues, so that putting a frame never moves the one that is being read.
    filling: FrameQueue,
    draining: FrameQueue,
    eager_max: usize,
}

impl LocalLink {
    pub fn new(eager_max: Option<usize>) -> Self {
        let eager_max = eager_max.unwrap_or(crate::MAX_TRY_SEND).min(CHUNK);
        Self { filling: FrameQueue::default(), draining: FrameQueue::default(), eager_max }
    }

    pub fn trim(&mut self) -> bool {
        self.filling.trim() & self.draining.trim()
    }
}

// SAFETY: a body lies in `draining`, which only `peek` and `consume` change.
unsafe impl Link for LocalLink {
    fn limits(&self) -> Limits {
        Limits { eager_max: self.eager_max, chunk: CHUNK }
    }

    fn put(&mut self, header: Header, body: impl Body, _: bool) -> Put {
        if !(self.has_room() && self.filling.try_room(HEADER_LEN + body.size())) {
            return Put::Full;
        }
        self.filling.push(header, body);
        Put::Sent
    }

    fn has_room(&mut self) -> bool {
        self.filling.len() < CAPACITY
    }

    fn peek(&mut self) -> Incoming {
        if self.draining.is_empty() {
            std::mem::swap(&mut self.draining, &mut self.filling);
        }
        let frame = self.draining.front();
        frame.map_or(Incoming::Nothing, |(header, body)| Incoming::Frame(header, Span::of(body)))
    }

    fn consume(&mut self, header: Header) {
        self.draining.advance(HEADER_LEN + header.body_len());
    }

    fn has_steady_frames(&self) -> bool {
        true
    }

    fn may_map(&mut self) -> bool {
        true
    }

    fn cause(&self) -> String {
        "the worker ended".into()
    }
}
