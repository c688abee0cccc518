//! The receiver's side of a direct copy: reads chunks from the front while the sender writes
//! them from the back.
//!
//! Chunks of several payloads share one system call. The sender is not invited to help a blocking
//! receive, or where this side cannot see its threads in /proc and so could not evict it.

use std::ops::Range;

use crate::Error;
use crate::board::{CURSORS, ChunkCursor, MAX_CHUNKS};
use crate::direct::{Direct, Pieces, Place};
use crate::frame::{Header, encode_words, kind};
use crate::link::Link;
use crate::memory::Span;
use crate::port::Port;
use crate::request::Slot;

/// Once the oldest pull has been passed over this often, the receiver copies the sender's share too.
const PATIENCE: u8 = 4;
/// After so many chunks the oldest pull goes behind the others.
const CHUNKS_PER_TURN: usize = 4;

struct Pull {
    receive: Slot,
    source: Place,
    buffer: Span,
    /// The part of the buffer that is cut into chunks.
    body: Range<usize>,
    /// The bytes before and after `body` are the receiver's alone, and it has yet to read them.
    owes_edges: bool,
    chunk: usize,
    next: usize,
    /// How often others were copied for while this was the oldest, and waited for the sender.
    passed_over: u8,
    /// The chunk cursor on the board, if the sender was invited to help.
    shared: Option<Shared>,
    /// Stands in for it otherwise.
    own: ChunkCursor,
    /// Why the pull is to stop, once the sender is no longer writing.
    stop: Option<Ending>,
}

struct Shared {
    cursor: usize,
    /// The sender's name for the pull's `body`.
    place: Place,
}

/// How a pull ends.
pub(super) enum Ending {
    Copied,
    /// A copy failed, so the payload has to come in frames.
    Refused,
    Stopped(Error),
}

impl Pull {
    fn cursor<'a>(&'a self, direct: &'a dyn Direct) -> &'a ChunkCursor {
        self.shared.as_ref().map_or(&self.own, |shared| &direct.inbound().cursors[shared.cursor])
    }

    fn chunks(&self) -> usize {
        self.body.len().div_ceil(self.chunk)
    }

    /// The chunk that starts `at` bytes into the body.
    fn chunk_at(&self, at: usize) -> Span {
        self.buffer.part(self.body.start, self.body.len()).part(at, self.chunk)
    }

    /// After success the chunk cursor is the sender's alone, and `secure` no longer looks at it.
    fn evict(&mut self, direct: &mut dyn Direct) {
        let held = self.cursor(direct).chunk_in_hand().filter(|&index| index < self.chunks());
        let held = held.map(|index| self.chunk_at(index * self.chunk));
        let (Some(shared), Some(chunk)) = (&self.shared, held) else { return };
        // SAFETY: it is a chunk of the admitted body, which the receive owns until the pull ends.
        if unsafe { direct.evict(shared.cursor, shared.place, chunk) } {
            self.shared = None;
        }
    }

    /// Keeps the sender from taking more chunks, and says whether the buffer is ours alone.
    fn secure(&self, direct: &dyn Direct) -> bool {
        !self.cursor(direct).close() || direct.peer_is_gone()
    }

    /// Whether the pull is over, with or without its payload. It says so only once.
    fn try_finish(&self, direct: &dyn Direct, withdrawals_seen: u32) -> bool {
        if self.stop.is_some() {
            return self.secure(direct);
        }
        !self.owes_edges
            && self.cursor(direct).is_written_from(self.next)
            && direct.inbound().epoch.commit(withdrawals_seen)
    }

    /// Takes the edges, and the next chunk if it starts before `limit`.
    fn take_chunk(&mut self, direct: &dyn Direct, limit: usize, pieces: &mut Pieces) -> bool {
        if self.stop.is_some() || pieces.is_full() {
            return false;
        }
        let (at, before) = (self.next * self.chunk, pieces.as_slice().len());
        if std::mem::take(&mut self.owes_edges) {
            for edge in [0..self.body.start, self.body.end..self.buffer.len()] {
                if !edge.is_empty() {
                    pieces.push(
                        self.source.plus(edge.start),
                        self.buffer.part(edge.start, edge.len()),
                    );
                }
            }
        }
        if at < limit && self.cursor(direct).take_front(self.next) {
            self.next += 1;
            pieces.push(self.source.plus(self.body.start + at), self.chunk_at(at));
        }
        let taken = pieces.as_slice().len() > before;
        if taken {
            pieces.count_chunk();
        }
        taken
    }

    /// The part that is this side's to copy if the sender does its share.
    fn own_share(&self) -> usize {
        if self.shared.is_some() && self.passed_over < PATIENCE {
            self.body.len().div_ceil(2)
        } else {
            self.body.len()
        }
    }
}

/// The direct copies from one peer that are under way.
#[derive(Default)]
pub(super) struct Pulls {
    all: Vec<Pull>,
    invitation_serial: u32,
}

impl Pulls {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn has_room(&self) -> bool {
        self.all.len() < CURSORS
    }

    /// Starts to fill `buffer`. With `helper`, the sender is invited to write its share of that send.
    ///
    /// # Safety
    /// `buffer` must stay valid for writing until `next_ended` names the receive, or `stop` says true.
    pub unsafe fn start<L: Link>(
        &mut self,
        port: &mut Port<L>,
        receive: Slot,
        (source, buffer): (Place, Span),
        helper: Option<u64>,
    ) {
        let chunk = port.direct().map_or(0, |direct| direct.chunk(buffer.len()));
        let chunk = chunk.max(buffer.len() / MAX_CHUNKS + 1);
        let (own, chunks) = (ChunkCursor::default(), buffer.len().div_ceil(chunk));
        own.open(0, chunks);
        let mut pull = Pull {
            receive,
            source,
            buffer,
            body: 0..buffer.len(),
            owes_edges: false,
            chunk,
            next: 0,
            passed_over: 0,
            shared: None,
            own,
            stop: None,
        };
        if let Some(send) = helper.filter(|_| chunks > 1) {
            self.invite(port, send, &mut pull);
        }
        self.all.push(pull);
    }

    /// Asks the sender to write its share. Without room on the link, the receiver copies alone.
    fn invite<L: Link>(&mut self, port: &mut Port<L>, send: u64, pull: &mut Pull) -> Option<()> {
        let direct = port.direct()?;
        let is_in_use = |cursor| {
            let mut invited = self.all.iter().filter_map(|pull| pull.shared.as_ref());
            // An evicted sender still puts its chunk cursor down when it resumes.
            invited.any(|it| it.cursor == cursor) || direct.inbound().is_being_written(cursor)
        };
        let cursor = (0..CURSORS).find(|&cursor| !is_in_use(cursor))?;
        let serial = self.invitation_serial.wrapping_add(1);
        // SAFETY: the receive owns the buffer, and is about to fill it.
        let (body, place) = unsafe { direct.admit(pull.buffer) }?;
        let chunks = Some(body.len().div_ceil(pull.chunk)).filter(|&chunks| chunks > 1)?;
        direct.inbound().cursors[cursor].open(serial, chunks);

        let (flags, word) = Place::encode(Some(place));
        let names = u64::from(serial) << 32 | (body.start as u64) << 8 | cursor as u64;
        let words = encode_words([word, body.len() as u64, pull.chunk as u64]);
        port.put_frame(Header::new(kind::INVITE, send, names).with_flags(flags), &words).then(
            || {
                self.invitation_serial = serial;
                (pull.owes_edges, pull.body) = (body.len() < pull.buffer.len(), body);
                pull.shared = Some(Shared { cursor, place });
            },
        )
    }

    /// Copies a few chunks. It takes from the sender's share only when its own is done, so that
    /// the same core keeps copying the same part of a buffer that is used again.
    pub fn copy(&mut self, direct: &mut dyn Direct, withdrawals_seen: u32) -> bool {
        let pulls = &mut self.all;
        if pulls.is_empty() || !direct.inbound().epoch.is_open(withdrawals_seen) {
            return false;
        }
        let (mut pieces, mut taken) = (Pieces::new(), [false; CURSORS]);
        for limit in [Pull::own_share, |pull: &Pull| pull.body.len()] {
            for (pull, taken) in pulls.iter_mut().zip(&mut taken) {
                *taken = pull.take_chunk(direct, limit(pull), &mut pieces);
            }
            if taken.contains(&true) {
                pulls[0].passed_over = pulls[0].passed_over.saturating_add((!taken[0]).into());
                // SAFETY: the receives own the rooms, and the chunk cursors gave us these parts of them.
                if !unsafe { direct.read(&pieces) } {
                    let failed = pulls.iter_mut().zip(taken).filter(|&(_, taken)| taken);
                    failed.for_each(|(pull, _)| pull.stop = Some(Ending::Refused));
                }
                if taken[0] && pulls[0].next.is_multiple_of(CHUNKS_PER_TURN) {
                    pulls.rotate_left(1);
                }
                return true;
            }
        }
        false
    }

    /// Takes a pull that is over.
    pub fn next_ended(
        &mut self,
        direct: &dyn Direct,
        withdrawals_seen: u32,
    ) -> Option<(Slot, Ending)> {
        let at = self.all.iter().position(|pull| pull.try_finish(direct, withdrawals_seen))?;
        let Pull { receive, stop, .. } = self.all.remove(at);
        Some((receive, stop.unwrap_or(Ending::Copied)))
    }

    /// Stops a receive's pull, if it has one. False if the sender is still writing a chunk: the pull
    /// then ends with `error` when that does, or when `evict` has shut the sender out.
    pub fn stop(&mut self, direct: &dyn Direct, receive: Slot, error: &Error) -> bool {
        let Some(at) = self.all.iter().position(|pull| pull.receive == receive) else {
            return true;
        };
        let is_secured = self.all[at].secure(direct);
        if is_secured {
            self.all.remove(at);
        } else {
            self.all[at].stop = Some(Ending::Stopped(error.clone()));
        }
        is_secured
    }

    /// Tries to take a stopped receive's buffer back from a sender that has not ended its chunk.
    pub fn evict(&mut self, direct: &mut dyn Direct, receive: Slot) {
        self.all.iter_mut().filter(|pull| pull.receive == receive).for_each(|it| it.evict(direct));
    }
}
