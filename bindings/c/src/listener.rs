//! Ports that peers open streams to.

use std::ffi::c_int;

use selvedge::Listener;

use crate::arguments::{hand_over, required};
use crate::boundary::{answer, free};
use crate::ready_queue::Watch;
use crate::stream::{arrival, selvedge_stream_t};
use crate::worker::{selvedge_worker_t, state_of};

/// A worker's port, at which streams wait to be accepted. Any number of threads may use it.
pub struct selvedge_listener_t {
    watch: Watch,
    listener: Listener,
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
