//! Ports that peers open streams to.

use std::ffi::c_int;
use std::pin::Pin;
use std::time::Duration;

use selvedge::{Error, ErrorKind, Listener, NewStream, Stream};

use crate::arguments::{hand_over, required};
use crate::boundary::{answer, free};
use crate::error::Result;
use crate::ready::{Wait, Watch};
use crate::stream::selvedge_stream_t;
use crate::worker::{selvedge_worker_t, state_of};

/// A worker's port, at which streams wait to be accepted. Any number of threads may use it.
pub struct selvedge_listener_t {
    watch: Watch,
    listener: Listener,
}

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

/// Lets peers open streams to one of the worker's own ports, which are not TCP's. Port 0 takes a
/// free one. Returns the port. `token` is the listener's name in selvedge_next_ready.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_bind(
    worker: Option<&selvedge_worker_t>,
    port: u16,
    token: u64,
    listener: Option<&mut *mut selvedge_listener_t>,
) -> c_int {
    answer(|| {
        let mut bound = 0;
        hand_over(listener, "listener", || {
            state_of(worker)?.enter(|state| {
                let listener = state.worker.bind(port)?;
                bound = listener.port();
                Ok(selvedge_listener_t { watch: state.ready.watch(token), listener })
            })
        })?;
        Ok(usize::from(bound))
    })
}

/// Takes the oldest stream that a peer has opened. `token` is its name in selvedge_next_ready.
/// `worker` and `timeout_ns` are as for selvedge_stream_read.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_accept(
    listener: Option<&selvedge_listener_t>,
    token: u64,
    stream: Option<&mut *mut selvedge_stream_t>,
    worker: Option<&selvedge_worker_t>,
    timeout_ns: i64,
) -> c_int {
    answer(|| {
        hand_over(stream, "stream", || {
            let selvedge_listener_t { watch, listener } = required(listener, "listener")?;
            let accepted = watch.waiting(worker, timeout_ns, |mut wait| {
                Ok(arrival(&mut listener.accept(), watch, &mut wait)??)
            })?;
            Ok(selvedge_stream_t::accepted(accepted, watch.queue().watch(token)))
        })
    })
}

/// Frees the port, and resets the streams that wait there. Accepted streams go on.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_listener_free(listener: Option<Box<selvedge_listener_t>>) -> c_int {
    free(listener)
}
