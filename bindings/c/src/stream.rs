//! Byte streams.

use std::ffi::{c_int, c_void};
use std::io::{Read, Write};
use std::net::Shutdown;
use std::pin::Pin;
use std::sync::{Mutex, OnceLock, TryLockError};
use std::time::{Duration, Instant};

use selvedge::{Error, ErrorKind, NewStream, Peer, Stream};

use crate::arguments::{bytes, bytes_mut, hand_over, required};
use crate::boundary::{Answer, MAX_COUNT, answer, free};
use crate::error::{Failed, Result, SELVEDGE_ERROR_IN_USE};
use crate::growable::{Place, growable};
use crate::handles::selvedge_peer_t;
use crate::ready::Wait;
use crate::ready_queue::Watch;
use crate::worker::{selvedge_worker_t, state_of};

/// For selvedge_stream_shutdown: the peer's writes fail from now on.
pub const SELVEDGE_SHUT_READ: u32 = 1;
/// For selvedge_stream_shutdown: the peer reads what was queued, and then the end.
pub const SELVEDGE_SHUT_WRITE: u32 = 2;

/// An ordered stream of bytes each way. Any thread may use it, and once it is open, one may read
/// while another writes. It may outlive its worker, and then gives errors.
pub struct selvedge_stream_t {
    watch: Watch,
    opening: Mutex<Option<NewStream>>,
    opened: OnceLock<std::result::Result<Stream, Error>>,
}

/// The state of an open stream.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct selvedge_stream_info_t {
    /// The other end.
    peer: selvedge_peer_t,
    /// How many bytes can be read at once.
    available: usize,
    /// The port that the stream was opened to.
    port: u32,
    /// Zero for now. Ignore bits that you do not know.
    flags: u32,
}

growable!(selvedge_stream_info_t: 3);

/// Waits for a stream. The outer error is the wait's, which leaves `new` pending.
pub(crate) fn arrival(
    new: &mut NewStream,
    watch: &Watch,
    wait: &mut Wait<'_>,
) -> Result<std::result::Result<Stream, Error>> {
    let waited = match wait {
        Wait::Never => return watch.attempt(|context| Pin::new(new).poll(context)),
        Wait::Asleep(limit) => new.wait_timeout(limit.unwrap_or(Duration::MAX)),
        Wait::Driving(worker, limit) => new.wait_on(worker, *limit),
    };
    match waited {
        Err(error) if error.kind() == ErrorKind::TimedOut => Err(error.into()),
        ended => Ok(ended),
    }
}

impl selvedge_stream_t {
    pub(crate) fn accepted(stream: Stream, watch: Watch) -> Self {
        Self { watch, opening: Mutex::default(), opened: Ok(stream).into() }
    }

    /// Waits for the open, and takes the time that it needed off `wait`.
    #[cold]
    fn open(&self, wait: &mut Wait<'_>) -> Result<()> {
        let mut opening = match self.opening.try_lock() {
            Ok(opening) => opening,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return Ok(()),
        };
        let Some(new) = opening.as_mut() else { return Ok(()) };
        let began = Instant::now();
        _ = self.opened.set(arrival(new, &self.watch, wait)?);
        *opening = None;
        if let Wait::Asleep(Some(limit)) | Wait::Driving(_, Some(limit)) = wait {
            *limit = limit.saturating_sub(began.elapsed());
        }
        Ok(())
    }

    fn stream(&self, wait: &mut Wait<'_>) -> Result<&Stream> {
        if self.opened.get().is_none() {
            self.open(wait)?;
        }
        let opened = self.opened.get().ok_or_else(|| {
            let text = "another thread is waiting for the stream to open; flush it before sharing";
            Failed::new(SELVEDGE_ERROR_IN_USE, text)
        })?;
        Ok(opened.as_ref().map_err(Error::clone)?)
    }
}

/// Runs the body of a call on a stream, once that is open.
fn with<A: Answer>(
    stream: Option<&selvedge_stream_t>,
    worker: Option<&selvedge_worker_t>,
    timeout_ns: i64,
    body: impl FnOnce(&Stream, &Watch, Wait<'_>) -> Result<A>,
) -> c_int {
    answer(|| {
        let this = required(stream, "stream")?;
        this.watch.waiting(worker, timeout_ns, |mut wait| {
            body(this.stream(&mut wait)?, &this.watch, wait)
        })
    })
}

/// Starts to open a stream to a port that the peer has bound. `token` is its name in
/// selvedge_next_ready.
///
/// Calls on the stream wait for the open, or would block. If it fails, they all give that error.
/// To wait for just the open, flush the stream.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_open_stream(
    worker: Option<&selvedge_worker_t>,
    peer: selvedge_peer_t,
    port: u16,
    token: u64,
    stream: Option<&mut *mut selvedge_stream_t>,
) -> c_int {
    answer(|| {
        hand_over(stream, "stream", || {
            state_of(worker)?.enter(|state| {
                let opening = Some(state.worker.open_stream(Peer::from_bits(peer), port)).into();
                let watch = state.ready.watch(token);
                Ok(selvedge_stream_t { watch, opening, opened: OnceLock::new() })
            })
        })
    })
}

/// Reads up to `len` bytes, and returns how many, which is 0 at the end of the stream.
///
/// With a `timeout_ns` of 0 it gives SELVEDGE_ERROR_WOULD_BLOCK instead of waiting, and ignores
/// `worker`. Otherwise it waits for some bytes, or gives SELVEDGE_ERROR_TIMED_OUT. Meanwhile it
/// drives `worker`, which must be the stream's own; if that is NULL, another thread has to drive
/// it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_stream_read(
    stream: Option<&selvedge_stream_t>,
    data: *mut c_void,
    len: usize,
    worker: Option<&selvedge_worker_t>,
    timeout_ns: i64,
) -> c_int {
    with(stream, worker, timeout_ns, |mut stream, watch, wait| {
        // SAFETY: the header's conventions.
        let buffer = &mut unsafe { bytes_mut(data, len) }?[..len.min(MAX_COUNT)];
        Ok(match wait {
            Wait::Never => watch.attempt(|context| stream.poll_read(context, buffer))?,
            Wait::Asleep(limit) => {
                stream.set_read_timeout(limit);
                stream.read(buffer)
            }
            Wait::Driving(worker, limit) => {
                stream.set_read_timeout(limit);
                stream.driven_by(worker).read(buffer)
            }
        }?)
    })
}

/// Queues up to `len` bytes, and returns how many. It waits as selvedge_stream_read does, until
/// there is room for some. Between hosts they go when the worker is next driven.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_stream_write(
    stream: Option<&selvedge_stream_t>,
    data: *const c_void,
    len: usize,
    worker: Option<&selvedge_worker_t>,
    timeout_ns: i64,
) -> c_int {
    with(stream, worker, timeout_ns, |stream, watch, wait| {
        // SAFETY: the header's conventions.
        let data = &unsafe { bytes(data, len) }?[..len.min(MAX_COUNT)];
        let poll = || watch.attempt(|context| stream.poll_write(context, data));
        writing(stream, wait, poll, |writer| writer.write(data))
    })
}

/// Waits, as selvedge_stream_read does, until the stream is open and the link has sent its bytes.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_stream_flush(
    stream: Option<&selvedge_stream_t>,
    worker: Option<&selvedge_worker_t>,
    timeout_ns: i64,
) -> c_int {
    with(stream, worker, timeout_ns, |stream, watch, wait| {
        let poll = || watch.attempt(|context| stream.poll_flush(context));
        writing(stream, wait, poll, |writer| writer.flush())
    })
}

fn writing<T>(
    mut stream: &Stream,
    wait: Wait<'_>,
    poll: impl FnOnce() -> Result<std::io::Result<T>>,
    block: impl FnOnce(&mut dyn Write) -> std::io::Result<T>,
) -> Result<T> {
    Ok(match wait {
        Wait::Never => poll()?,
        Wait::Asleep(limit) => {
            stream.set_write_timeout(limit);
            block(&mut stream)
        }
        Wait::Driving(worker, limit) => {
            stream.set_write_timeout(limit);
            block(&mut stream.driven_by(worker))
        }
    }?)
}

/// Ends one direction or both: `how` is SELVEDGE_SHUT_READ, SELVEDGE_SHUT_WRITE or their sum.
/// It never waits.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_stream_shutdown(stream: Option<&selvedge_stream_t>, how: u32) -> c_int {
    with(stream, None, 0, |stream, _, _| {
        const BOTH: u32 = SELVEDGE_SHUT_READ | SELVEDGE_SHUT_WRITE;
        Ok(stream.shutdown(match how {
            SELVEDGE_SHUT_READ => Shutdown::Read,
            SELVEDGE_SHUT_WRITE => Shutdown::Write,
            BOTH => Shutdown::Both,
            _ => {
                let remedy = "give SELVEDGE_SHUT_READ, SELVEDGE_SHUT_WRITE or both";
                return Err(Failed::invalid(format_args!("`how` cannot be {how}; {remedy}")));
            }
        })?)
    })
}

/// Ends both directions at once, as a TCP reset does, and discards what the link has not taken.
/// The peer reads what had arrived, and then its reads and writes give SELVEDGE_ERROR_RESET. It
/// never waits, and the stream must still be freed.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_stream_abort(stream: Option<&selvedge_stream_t>) -> c_int {
    with(stream, None, 0, |stream, _, _| Ok(stream.abort()?))
}

/// Describes a stream. It never waits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_stream_info(
    stream: Option<&selvedge_stream_t>,
    info: *mut selvedge_stream_info_t,
    info_size: usize,
) -> c_int {
    with(stream, None, 0, |stream, _, _| {
        // SAFETY: the header's conventions.
        unsafe { Place::new(info, info_size, "info") }?.fill(selvedge_stream_info_t {
            peer: stream.peer().to_bits(),
            available: stream.available(),
            port: stream.port().into(),
            flags: 0,
        });
        Ok(())
    })
}

/// Changes the stream's name in selvedge_next_ready, at once.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_stream_set_token(
    stream: Option<&selvedge_stream_t>,
    token: u64,
) -> c_int {
    answer(|| required(stream, "stream").map(|stream| stream.watch.set_token(token)))
}

/// Shuts both directions, and frees the stream. Queued bytes still go, as the worker is driven.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_stream_free(stream: Option<Box<selvedge_stream_t>>) -> c_int {
    free(stream)
}
