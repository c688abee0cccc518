//! What the program's threads and the worker share of one stream.

use std::io::IoSlice;
use std::net::Shutdown;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use selvedge_core::copy::copy;
use selvedge_core::error;
use selvedge_core::memory::Span;
use selvedge_core::pipe::{Bell, Ending, Pipe, Reader, Writer};
use selvedge_transports::Bypass;
use selvedge_transports::fork::{Birth, lock};
use selvedge_transports::stream_memory::{StreamMemory, wake_sleepers};

use super::totals::{Meters, Sum};
use super::waiting::Waiters;
use crate::sharing::{BRIEF, SharedWorker};
use crate::{Error, ErrorKind, Peer, Waker};

/// A long copy is published in pieces of this much, so that the two ends copy at the same time.
const PIECE: usize = 32 << 10;

/// How any thread asks a worker to look at a stream.
pub(super) struct Summons {
    pub streams: Mutex<Vec<(Peer, u64)>>,
    /// Spares an idle worker the lock.
    pub has_any: AtomicBool,
    pub waker: Waker,
    /// Set once the worker has a driver.
    pub shared: OnceLock<Arc<dyn SharedWorker>>,
    pub birth: Birth,
    pub spin: Option<Duration>,
    pub bypass: Bypass,
}

/// Who a stream is between.
pub(super) struct Terms {
    pub id: u64,
    pub peer: Peer,
    pub peer_name: Box<str>,
    pub port: u16,
    pub is_opener: bool,
}

pub(super) struct Ends {
    pub id: u64,
    pub peer: Peer,
    pub peer_name: Box<str>,
    pub port: u16,
    pub is_opener: bool,
    pub birth: Birth,
    /// The pipes' other ends are the peer's, and not the worker's.
    pub is_mapped: bool,
    pub is_nonblocking: AtomicBool,
    /// The pipes say so too, but in words that the peer polls, and can change.
    is_read_shut: AtomicBool,
    is_write_shut: AtomicBool,
    /// Reads wait no more, though the peer may not have been told.
    are_reads_over: AtomicBool,
    /// What is still queued is not to be sent.
    pub is_aborted: AtomicBool,
    /// The program is in the middle of a write, or has yet to accept the stream. If the link is
    /// closed now, what it has written is not all that it meant to.
    pub has_more_to_write: AtomicBool,
    pub incoming: Pipe,
    pub outgoing: Pipe,
    pub reading: Waiters,
    pub writing: Waiters,
    reader: Mutex<Reader>,
    writer: Mutex<(Writer, Bypass)>,
    /// Why the link is gone or going, or the stream was aborted here.
    error: OnceLock<Error>,
    /// The link has taken bytes from the pipe that it has not sent.
    pub is_in_link: AtomicBool,
    /// It is among the summons.
    pub is_summoning: AtomicBool,
    pub summons: Arc<Summons>,
    pub meters: Meters,
    /// `None` only in `into_memory`.
    memory: Option<StreamMemory>,
}

impl Drop for Ends {
    fn drop(&mut self) {
        if !self.birth.is_inherited() {
            self.meters.report();
        }
    }
}

impl Ends {
    pub fn new(terms: Terms, memory: StreamMemory, summons: Arc<Summons>, sums: [Sum; 2]) -> Self {
        let Terms { id, peer, peer_name, port, is_opener } = terms;
        // SAFETY: the memory is kept beside the pipes, and whoever copies one holds the `Ends`.
        let [first, second] = unsafe { memory.pipes() };
        let (outgoing, incoming) = if is_opener { (first, second) } else { (second, first) };
        let bypass = if memory.file().is_some() { summons.bypass } else { Bypass::NEVER };
        Self {
            id,
            peer,
            peer_name,
            port,
            is_opener,
            birth: summons.birth,
            is_mapped: memory.file().is_some(),
            is_nonblocking: AtomicBool::new(false),
            is_read_shut: AtomicBool::new(false),
            is_write_shut: AtomicBool::new(false),
            are_reads_over: AtomicBool::new(false),
            is_aborted: AtomicBool::new(false),
            has_more_to_write: AtomicBool::new(!is_opener),
            incoming,
            outgoing,
            reading: Waiters::new(summons.spin),
            writing: Waiters::new(summons.spin),
            reader: Mutex::new(Reader::new(incoming)),
            writer: Mutex::new((Writer::new(outgoing), bypass)),
            error: OnceLock::new(),
            is_in_link: AtomicBool::new(false),
            is_summoning: AtomicBool::new(false),
            summons,
            meters: Meters::new(is_opener, sums),
            memory: Some(memory),
        }
    }

    pub fn into_memory(mut self) -> StreamMemory {
        self.memory.take().expect("only this takes it")
    }

    /// Both ways together.
    pub fn bytes_moved(&self) -> u64 {
        self.meters.written.bytes() + self.meters.read.bytes() + self.incoming.unread() as u64
    }

    /// Lists the stream for the worker. True if that has yet to be told.
    fn summon(&self) -> bool {
        let is_new = !self.is_summoning.swap(true, AcqRel);
        if is_new {
            lock(&self.summons.streams).push((self.peer, self.id));
            self.summons.has_any.store(true, Release);
        }
        is_new
    }

    /// Does the worker's part on this thread, or wakes it. The worker may need the stream's locks.
    fn tell_worker(&self) {
        if !self.summons.shared.get().is_some_and(|worker| worker.serve_streams()) {
            self.summons.waker.wake();
        }
    }

    /// Tells whoever waits at a pipe's other end. A worker there hears through this side's: true
    /// means that `tell_worker` is due.
    #[inline]
    #[must_use]
    fn ring_far(&self, bell: &Bell, is_worth_it: impl FnOnce() -> bool) -> bool {
        let waiters = bell.ring(is_worth_it);
        if waiters & Bell::THREAD != 0 {
            wake_sleepers(bell);
        }
        waiters & Bell::WORKER != 0 && self.summon()
    }

    pub fn is_readable(&self) -> bool {
        let pipe = &self.incoming;
        let is_over = self.are_reads_over.load(Acquire) || self.error.get().is_some();
        pipe.unread() > 0 || pipe.finished().is_some() || is_over
    }

    pub fn is_writable(&self) -> bool {
        let pipe = &self.outgoing;
        pipe.unread() < pipe.capacity() || self.is_write_shut.load(Acquire) || self.is_cut_off()
    }

    pub fn is_flushed(&self) -> bool {
        self.is_mapped || self.outgoing.unread() == 0 && !self.is_in_link.load(Acquire)
    }

    /// Whether this side has shut both ways.
    pub fn is_shut(&self) -> bool {
        self.is_read_shut.load(Acquire) && self.is_write_shut.load(Acquire)
    }

    /// Whether what is queued will never go.
    pub fn is_cut_off(&self) -> bool {
        self.outgoing.stopped().is_some()
    }

    /// `None` if there is nothing yet.
    ///
    /// # Safety
    /// The buffers must be valid for writing.
    #[inline]
    pub unsafe fn try_read(
        &self,
        buffers: impl Iterator<Item = Span>,
    ) -> Option<Result<usize, Error>> {
        let mut reader = lock(&self.reader);
        // These are set after the last bytes are written, so they are looked at before the bytes.
        let is_shut = self.are_reads_over.load(Acquire);
        let (error, end) = (self.error.get(), self.incoming.finished());
        let (mut count, mut has_room, mut tells) = (0, false, false);
        for mut left in buffers {
            has_room |= !left.is_empty();
            while !left.is_empty()
                && let run = reader.peek(left.len().min(PIECE))
                && !run.is_empty()
            {
                // SAFETY: the run is the reader's until it is passed, and no longer than the buffer.
                unsafe { copy(run.as_ptr(), left.as_ptr(), run.len()) };
                reader.pass(run.len());
                tells |=
                    self.ring_far(self.incoming.writers_bell(), || self.incoming.is_half_free());
                (left, count) = (left.part(run.len(), usize::MAX), count + run.len());
            }
            if !left.is_empty() {
                break;
            }
        }
        self.meters.read.count(count);
        drop(reader);
        if tells {
            self.tell_worker();
        }
        match (count, error) {
            (0, _) if end == Some(Ending::Clean) || !has_room => Some(Ok(0)),
            // The peer may have closed the link since, which is not why the bytes stop.
            (0, Some(error)) if end.is_some() && error.kind() == ErrorKind::PeerClosed => {
                Some(Err(self.reset()))
            }
            (0, Some(error)) => Some(Err(error.clone())),
            (0, None) if is_shut => Some(Ok(0)),
            (0, None) => end.map(|_| Err(self.reset())),
            (count, _) => Some(Ok(count)),
        }
    }

    /// `None` if there is no room yet.
    #[inline]
    pub fn try_write(&self, buffers: &[IoSlice<'_>]) -> Option<Result<usize, Error>> {
        let mut guard = lock(&self.writer);
        let (writer, bypass) = &mut *guard;
        if self.is_cut_off() || self.is_write_shut.load(Acquire) {
            // These bytes are lost, so a later shutdown must not pass for a clean end.
            self.outgoing.finish(Ending::Reset);
            return Some(Err(self.broken()));
        }
        let (mut count, mut published, mut is_whole) = (0, 0, true);
        let bell = self.outgoing.readers_bell();
        for piece in buffers.iter().flat_map(|buffer| buffer.chunks(PIECE)) {
            let is_long = bypass.applies_to(piece.len()) && writer.has_room_for(piece.len());
            // SAFETY: it is a slice.
            let mut write =
                |is_non_temporal| unsafe { writer.write(Span::of(piece), is_non_temporal) };
            let taken = if is_long { bypass.copy(piece.len(), write) } else { write(false) };
            count += taken;
            if count - published >= PIECE {
                writer.publish();
                published = count;
                if self.ring_far(bell, || true) {
                    self.summons.waker.wake();
                }
            }
            if taken < piece.len() {
                is_whole = false;
                break;
            }
        }
        let tells = count > published && {
            writer.publish();
            self.ring_far(bell, || true)
        };
        self.meters.written.count(count);
        self.has_more_to_write.store(!is_whole, Relaxed);
        drop(guard);
        if tells && count <= BRIEF {
            self.tell_worker();
        } else if tells {
            self.summons.waker.wake();
        }
        (count > 0 || is_whole).then_some(Ok(count))
    }

    #[cold]
    fn reset(&self) -> Error {
        let text = format!(
            "the stream on port {} was reset: its other end aborted it, never accepted it, or went \
             in the middle of a write",
            self.port
        );
        error::about(self.peer, ErrorKind::Reset, text)
    }

    #[cold]
    pub fn broken(&self) -> Error {
        self.error.get().cloned().unwrap_or_else(|| {
            let (kind, who) = match self.outgoing.stopped() {
                Some(Ending::Reset) => return self.reset(),
                Some(Ending::Clean) => (ErrorKind::PeerClosed, "its reader has closed it"),
                None => (ErrorKind::Closed, "it was shut for writing"),
            };
            let text = format!("cannot write to the stream on port {}: {who}", self.port);
            error::about(self.peer, kind, text)
        })
    }

    pub fn shut(&self, how: Shutdown, ending: Ending) -> Result<(), Error> {
        self.birth.check()?;
        if how != Shutdown::Read {
            // A write that has begun is whole before the end.
            let writer = lock(&self.writer);
            self.outgoing.finish(ending);
            self.is_write_shut.store(true, Release);
            drop(writer);
            _ = self.ring_far(self.outgoing.readers_bell(), || true);
        }
        if how != Shutdown::Write {
            self.incoming.stop(ending);
            self.is_read_shut.store(true, Release);
            self.are_reads_over.store(true, Release);
            _ = self.ring_far(self.incoming.writers_bell(), || true);
        }
        self.summon();
        self.wake_all();
        // A call that would have blocked may now end, even if the worker was summoned already.
        self.tell_worker();
        Ok(())
    }

    pub fn end_reads(&self) -> Result<(), Error> {
        self.birth.check()?;
        self.are_reads_over.store(true, Release);
        self.reading.wake_all(self.incoming.readers_bell());
        Ok(())
    }

    pub fn abort(&self) -> Result<(), Error> {
        self.birth.check()?;
        self.error.get_or_init(|| {
            let text = format!("the stream on port {} was aborted on this side", self.port);
            error::about(self.peer, ErrorKind::Closed, text)
        });
        // The end is marked first, since the worker reads it once it sees the flag.
        self.outgoing.finish(Ending::Reset);
        self.is_aborted.store(true, Release);
        self.outgoing.stop(Ending::Reset);
        self.shut(Shutdown::Both, Ending::Reset)
    }

    /// This side is closing the link. What is queued still goes.
    pub fn close(&self, error: Error) {
        self.error.get_or_init(|| error);
        // A write that is copying ends first, and one that comes later is refused.
        let writer = lock(&self.writer);
        let is_cut_short = self.has_more_to_write.load(Relaxed);
        self.outgoing.finish(if is_cut_short { Ending::Reset } else { Ending::Clean });
        self.is_write_shut.store(true, Release);
        drop(writer);
        _ = self.shut(Shutdown::Both, Ending::Clean);
    }

    /// The link is gone.
    pub fn fail(&self, error: Error) {
        self.error.get_or_init(|| error);
        // A peer that lives still has the pipe mapped, and would take a later drop for a clean end.
        self.outgoing.finish(Ending::Reset);
        self.outgoing.stop(Ending::Reset);
        // A peer that has the pipe mapped could clear that word.
        self.is_write_shut.store(true, Release);
        self.wake_all();
    }

    /// It does not ask who waits, since a peer may have taken the flags and died.
    pub fn wake_all(&self) {
        self.reading.wake_all(self.incoming.readers_bell());
        self.writing.wake_all(self.outgoing.writers_bell());
    }
}
