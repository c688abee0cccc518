//! Byte streams. Each direction is a pipe, whose other end is the peer's own thread on shared
//! memory, and otherwise this side's worker, which moves the bytes in frames.

#[cfg(any(feature = "tokio", feature = "futures-io"))]
mod async_io;
mod attempt;
mod door;
mod ends;
mod io;
mod opening;
mod pump;
mod readiness;
mod set;
mod spares;
mod table;
pub(crate) mod totals;
mod waiting;

use std::fmt;
use std::io::{IoSlice, IoSliceMut};
use std::net::Shutdown;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{self, Poll};
use std::time::Duration;

use attempt::{Flush, Read, ReadVectored, Write};
pub(crate) use door::Door;
pub use door::{Listener, NewStream};
use ends::Ends;
pub use readiness::Interest;
use selvedge_core::pipe::Ending;
pub use set::StreamSet;
pub(crate) use table::Streams;

use crate::{Peer, Worker};

/// A reliable, ordered stream of bytes each way, like a `TcpStream`.
///
/// Clones are the same stream, so one thread can read while another writes. When the last is
/// dropped, both ways are shut; what was written still goes.
///
/// A write returns once some bytes are queued, unless `SELVEDGE_STREAM_BUFFER` is full: it may
/// then wait until half is free. A stream that is not read holds up no other. If the peer fails or
/// [aborts](Self::abort), what had arrived can be read, and then reads fail with `ConnectionReset`. Errors wrap this crate's
/// [`Error`](crate::Error).
///
/// [`Read`](std::io::Read) and [`Write`](std::io::Write) block, so something else must drive the
/// worker, such as an [`Engine`](crate::Engine). Otherwise use [`driven_by`](Self::driven_by), or
/// the `poll` calls. A worker must be driven after a write, even on shared memory, where that is
/// what wakes a reader's task. The `tokio` and `futures-io` features add those crates' traits.
///
/// ```
/// use std::io::{Read, Write};
/// use selvedge::{Context, Engine};
///
/// let engine = Engine::with_threads(&Context::new()?, 2)?;
/// let [server, client] = engine.handles() else { unreachable!() };
/// let listener = server.bind(80).wait()?;
///
/// let peer = client.peer(server.address()).wait()?;
/// let mut stream = client.open_stream(peer, 80).wait()?;
/// stream.write_all(b"hello")?;
/// stream.shutdown(std::net::Shutdown::Write)?;
///
/// let mut text = String::new();
/// listener.accept().wait()?.read_to_string(&mut text)?;
/// assert_eq!(text, "hello");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Stream(Arc<Held>);

/// The program's hold on a stream. The worker's outlasts it.
struct Held(Arc<Ends>);

impl Drop for Held {
    fn drop(&mut self) {
        if !self.0.is_shut() {
            _ = self.0.shut(Shutdown::Both, Ending::Clean);
        }
    }
}

impl Stream {
    fn new(ends: Arc<Ends>) -> Self {
        Self(Arc::new(Held(ends)))
    }

    #[inline]
    fn ends(&self) -> &Ends {
        &self.0.0
    }

    /// The worker at the other end.
    pub fn peer(&self) -> Peer {
        self.ends().peer
    }

    /// The listener's port, at either end.
    pub fn port(&self) -> u16 {
        self.ends().port
    }

    /// How many bytes can be read without waiting.
    pub fn available(&self) -> usize {
        if self.ends().birth.is_inherited() { 0 } else { self.ends().incoming.unread() }
    }

    /// Ends one direction, or both, and wakes whoever waits on it.
    ///
    /// After `Write`, the peer reads what was queued and then 0. After `Read`, this side reads what
    /// had arrived and then 0, and the peer's writes fail with `BrokenPipe`.
    ///
    /// It never waits, so async code uses it too. It hides tokio's method of the same name.
    pub fn shutdown(&self, how: Shutdown) -> std::io::Result<()> {
        Ok(self.ends().shut(how, Ending::Clean)?)
    }

    /// Has reads give 0 in place of waiting, and tells the peer nothing, as `SHUT_RD` does on Linux.
    pub fn end_reads(&self) -> std::io::Result<()> {
        Ok(self.ends().end_reads()?)
    }

    /// Ends both directions, as closing a TCP socket does: if bytes are unread, the peer gets
    /// `ConnectionReset` in place of the end. What is queued is still delivered. It never waits.
    pub fn hang_up(&self) -> std::io::Result<()> {
        let ending = if self.available() > 0 { Ending::Reset } else { Ending::Clean };
        Ok(self.ends().shut(Shutdown::Both, ending)?)
    }

    /// Ends both directions at once, as a TCP reset does, and discards what the link has not taken.
    ///
    /// The peer reads what had arrived and then fails with `ConnectionReset`, as its writes do. It
    /// reads 0 instead only if it gets every byte of a stream that was shut for writing before.
    /// Calls on this side fail with `BrokenPipe`. It never waits.
    pub fn abort(&self) -> std::io::Result<()> {
        Ok(self.ends().abort()?)
    }

    /// Makes reads, writes and flushes fail with `WouldBlock` instead of waiting, for every clone.
    /// The worker's [`wait`](Worker::wait) then returns when that may have changed.
    pub fn set_nonblocking(&self, nonblocking: bool) {
        self.ends().is_nonblocking.store(nonblocking, Relaxed);
    }

    /// Makes a read that has waited this long fail with `TimedOut`, for every clone.
    pub fn set_read_timeout(&self, timeout: Option<Duration>) {
        self.ends().set_timeout(&self.ends().reading, timeout);
    }

    /// The same for writes and flushes.
    pub fn set_write_timeout(&self, timeout: Option<Duration>) {
        self.ends().set_timeout(&self.ends().writing, timeout);
    }

    /// Blocking reads and writes that drive the stream's own worker while they wait.
    pub fn driven_by<'a>(
        &'a self,
        worker: &'a mut Worker,
    ) -> impl std::io::Read + std::io::Write + 'a {
        io::Driven { ends: self.ends(), worker }
    }

    /// Reads what has arrived, or has the task woken when there is more. 0 is the end.
    pub fn poll_read(
        &self,
        context: &mut task::Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<std::io::Result<usize>> {
        self.ends().poll(context, Read::into(buffer))
    }

    /// Queues as many bytes as fit, or has the task woken when half the buffer is free.
    pub fn poll_write(
        &self,
        context: &mut task::Context<'_>,
        bytes: &[u8],
    ) -> Poll<std::io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    /// [`poll_read`](Self::poll_read), into each buffer in turn.
    pub fn poll_read_vectored(
        &self,
        context: &mut task::Context<'_>,
        buffers: &mut [IoSliceMut<'_>],
    ) -> Poll<std::io::Result<usize>> {
        self.ends().poll(context, ReadVectored(buffers))
    }

    /// [`poll_write`](Self::poll_write), from each buffer in turn. Short ones travel together.
    pub fn poll_write_vectored(
        &self,
        context: &mut task::Context<'_>,
        buffers: &[IoSlice<'_>],
    ) -> Poll<std::io::Result<usize>> {
        self.ends().poll(context, Write(buffers))
    }

    /// Ready once the ring, the adapter or the kernel has all that was written. Between hosts that
    /// waits for the reader, if it has fallen a whole buffer behind.
    pub fn poll_flush(&self, context: &mut task::Context<'_>) -> Poll<std::io::Result<()>> {
        self.ends().poll(context, Flush).map_ok(drop)
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Ends { peer, port, is_mapped, .. } = self.ends();
        let path = if *is_mapped { "mapped" } else { "in frames" };
        write!(f, "Stream({peer:?}, port {port}, {path})")
    }
}
