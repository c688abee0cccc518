//! Telling the program which streams and listeners to try again.

use std::ffi::c_int;
use std::time::Duration;

use selvedge::Worker;

use crate::arguments::{array, time_limit};
use crate::boundary::MAX_COUNT;
use crate::error::{Failed, Result};
use crate::ready_queue::Watch;
use crate::worker::{selvedge_worker_t, state_of, with};

impl Watch {
    /// Runs `body` with the way of waiting that a call's `worker` and `timeout_ns` ask for.
    pub fn waiting<T>(
        &self,
        worker: Option<&selvedge_worker_t>,
        timeout_ns: i64,
        body: impl FnOnce(Wait<'_>) -> Result<T>,
    ) -> Result<T> {
        if timeout_ns == 0 {
            return body(Wait::Never);
        }
        if worker.is_none() {
            return body(Wait::Asleep(time_limit(timeout_ns)));
        }
        state_of(worker)?.enter(|state| {
            if !state.ready.is(self.queue()) {
                let text = "the stream or listener is another worker's; give the one that made it";
                return Err(Failed::invalid(text));
            }
            body(Wait::Driving(&mut state.worker, time_limit(timeout_ns)))
        })
    }
}

/// How a call on a stream or listener waits, and for how long at most.
pub(crate) enum Wait<'a> {
    Never,
    /// Another thread drives the worker.
    Asleep(Option<Duration>),
    Driving(&'a mut Worker, Option<Duration>),
}

/// Takes the tokens of up to `count` streams and listeners that are worth trying, and returns how
/// many. It makes no progress.
///
/// A token comes once when its owner is made, and once when a call that gave
/// SELVEDGE_ERROR_WOULD_BLOCK may now get further. So, as with edge-triggered epoll, repeat a call
/// until it would block. A token may come for no reason, but never once its owner has been freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_next_ready(
    worker: Option<&selvedge_worker_t>,
    count: usize,
    tokens: *mut u64,
) -> c_int {
    with(worker, |state| {
        // SAFETY: the header's conventions.
        let tokens = unsafe { array(tokens, count.min(MAX_COUNT), "tokens")?.as_mut() };
        Ok(state.ready.take(tokens))
    })
}
