//! What has come on one lane, read as frames that each have an offset in the link's bytes.

use crate::Violation;
use crate::frame::{HEADER_LEN, Header, kind};
use crate::frame_queue::FrameQueue;
use crate::memory::Span;

/// The longest frame that is not data, since it has to be in the queue whole.
pub const MAX_WHOLE_BODY: usize = 1 << 20;
pub const READ_LEN: usize = 128 << 10;
/// After a bulk frame comes, most likely, the header of another, whose body should not be copied.
const READ_LEN_AFTER_BULK: usize = 1 << 10;
/// Looking through more frames for an acknowledgement would cost more than the copy that it spares.
const MOST_FORESEEN: usize = 256;

pub(super) enum Head {
    /// More has to come, here or on another lane.
    Nothing,
    /// The link's next frame, or the part of its next data frame that is here.
    Frame(Header, Span),
    /// The link's next bytes are the rest of a data frame, and are still in the connection.
    Bulk(Header),
    /// A sequence frame, which has been taken.
    Sequence(Header),
}

#[derive(Default)]
pub(super) struct Inbound {
    pub queue: FrameQueue,
    /// The offset of the queue's first byte.
    at: u64,
    /// What is left of a data frame that has begun.
    bulk: Option<Header>,
    /// How far the queue has been searched for a rewind, and the offset that a frame there would have.
    searched: usize,
    searched_to: u64,
    has_read_bulk: bool,
}

impl Inbound {
    /// Passes over what the link has had already, which is all below `received`.
    #[inline]
    pub fn head(&mut self, received: &mut u64) -> Result<Head, Violation> {
        loop {
            if let Some(header) = self.bulk {
                let here = self.queue.len().min(header.body_len());
                match ((*received - self.at).min(here as u64) as usize, here) {
                    (_, 0) if self.at == *received => return Ok(Head::Bulk(header)),
                    (_, 0) => return Ok(Head::Nothing),
                    (0, _) => {
                        let body = Span::of(self.queue.bytes()).part(0, here);
                        return Ok(Head::Frame(header.with_body_len(here), body));
                    }
                    (repeated, _) => self.pass(repeated),
                }
                continue;
            }
            let Some((header, body)) = self.queue.front() else { return Ok(Head::Nothing) };
            let (is_whole, len) = (body.len() == header.body_len(), header.frame_len());
            if header.kind() == kind::SEQUENCE && is_whole {
                self.pass(len);
                self.at = header.a;
                return Ok(Head::Sequence(header));
            } else if self.at == *received && is_whole {
                return Ok(Head::Frame(header, Span::of(body)));
            } else if self.at > *received {
                if !self.skip_to_rewind() {
                    return Ok(Head::Nothing);
                }
            } else if header.kind() == kind::DATA && header.body_len() > 0 {
                self.pass(header.body_offset());
                (self.bulk, *received) = (Some(header), self.at.max(*received));
            } else if header.body_len() > MAX_WHOLE_BODY {
                return Err("it sent a frame longer than any link carries");
            } else if !is_whole {
                return Ok(Head::Nothing);
            } else if self.at + len as u64 > *received {
                return Err("it sent again a frame that differs from the first");
            } else {
                self.pass(len);
            }
        }
    }

    /// Takes the frame that `head` gave, and gives the offset after it.
    #[inline]
    pub fn consume(&mut self, header: Header) -> u64 {
        self.pass(if self.bulk.is_some() { header.body_len() } else { header.frame_len() });
        self.at
    }

    #[inline]
    fn pass(&mut self, len: usize) {
        self.queue.advance(len);
        self.move_on(len);
    }

    #[inline]
    fn move_on(&mut self, len: usize) {
        self.at = self.at.wrapping_add(len as u64);
        self.searched = self.searched.saturating_sub(len);
        if let Some(header) = self.bulk {
            self.bulk = Some(header.rest_of_data(len)).filter(|rest| rest.body_len() > 0);
        }
    }

    /// How much of the link's next bytes could be read from the connection straight into a buffer.
    pub fn bulk_len(&self, received: u64) -> Option<usize> {
        let is_due = self.at == received && self.queue.is_empty();
        self.bulk.filter(|_| is_due).map(|header| header.body_len())
    }

    /// That has been done for `len` bytes. Gives the offset after them.
    pub fn note_bulk_read(&mut self, len: usize) -> u64 {
        self.move_on(len);
        self.has_read_bulk = true;
        self.at
    }

    /// The last sequence frame among the next few, which may lie behind frames that have yet to be taken.
    pub fn foresee_sequence(&self) -> Option<Header> {
        let mut at = self.bulk.map_or(0, |header| header.body_len());
        let headers = std::iter::from_fn(|| self.header_at(at).inspect(|it| at += it.frame_len()));
        headers.take(MOST_FORESEEN).filter(|header| header.kind() == kind::SEQUENCE).last()
    }

    fn header_at(&self, at: usize) -> Option<Header> {
        self.queue.bytes().get(at..)?.first_chunk::<HEADER_LEN>().map(Header::from_bytes)
    }

    pub fn is_in_bulk(&self) -> bool {
        self.bulk.is_some()
    }

    pub fn read_len(&self) -> usize {
        if self.has_read_bulk { READ_LEN_AFTER_BULK } else { READ_LEN }
    }

    pub fn note_filled(&mut self) {
        self.has_read_bulk = false;
    }

    /// Whether the queue starts with a frame that may yet be wanted, though no more bytes come.
    pub fn has_leftovers(&self, received: u64) -> bool {
        match (self.bulk, self.queue.front()) {
            (Some(_), _) => !self.queue.is_empty(),
            (None, Some((header, body))) => self.at > received || body.len() == header.body_len(),
            (None, None) => false,
        }
    }

    /// The head waits for frames of other lanes. If the sender has lost one of those and gone back,
    /// the missing frames may be behind the head, and all before them is sent again too.
    #[cold]
    fn skip_to_rewind(&mut self) -> bool {
        if self.searched == 0 {
            self.searched_to = self.at;
        }
        while let Some(header) = self.header_at(self.searched) {
            self.searched_to = match header.kind() {
                kind::SEQUENCE if header.a < self.searched_to && self.searched > 0 => {
                    self.pass(self.searched);
                    return true;
                }
                kind::SEQUENCE => header.a,
                _ => self.searched_to.wrapping_add(header.frame_len() as u64),
            };
            self.searched += header.frame_len();
        }
        false
    }
}
