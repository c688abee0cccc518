//! Making a worker, driving it, and waking it.

use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::os::fd::AsRawFd;

use selvedge::{ErrorKind, Request, Waker, Worker};

use crate::arguments::{hand_over, required, store, time_limit};
use crate::boundary::{Answer, Exclusive, answer, free};
use crate::context::selvedge_context_t;
use crate::error::Result;
use crate::handles::{Claims, selvedge_address_t};
use crate::loans::Loans;
use crate::ready_queue::ReadyQueue;

/// One thread's end of the network. It can move between threads, but not be shared by them.
///
/// Nothing happens, accepting peers included, unless it is driven: by selvedge_progress,
/// selvedge_wait or a blocking call.
pub struct selvedge_worker_t(Exclusive<State>);

/// Ends one worker's waits from any thread. It may outlive the worker.
pub struct selvedge_waker_t(Waker);

pub(crate) struct State {
    /// It is finished first, since that runs callbacks, which may call in again.
    pub worker: ManuallyDrop<Worker>,
    pub lent: Lent,
    pub address: Option<selvedge_address_t>,
    pub claims: Claims,
    pub ready: ReadyQueue,
}

/// Each function's loans are apart, so that calling one never ends another's.
#[derive(Default)]
pub(crate) struct Lent {
    pub batch: Loans,
    pub awaited: Loans,
    pub address: Loans,
    pub bound: Loans,
    pub event: Loans,
    pub path: Loans,
    pub snapshot: Loans,
    pub prometheus: Loans,
}

#[inline(always)]
pub(crate) fn state_of(worker: Option<&selvedge_worker_t>) -> Result<&Exclusive<State>> {
    Ok(&required(worker, "worker")?.0)
}

/// Runs the body of a call on a worker.
#[inline(always)]
pub(crate) fn with<A: Answer>(
    worker: Option<&selvedge_worker_t>,
    body: impl FnOnce(&mut State) -> Result<A>,
) -> c_int {
    answer(
        #[inline(always)]
        || state_of(worker)?.enter(body),
    )
}

/// Runs the body of a call that starts an operation.
#[inline(always)]
pub(crate) fn start(
    worker: Option<&selvedge_worker_t>,
    request: Option<&mut u64>,
    body: impl FnOnce(&mut State) -> Result<Request>,
) -> c_int {
    with(
        worker,
        #[inline(always)]
        |state| body(state).map(|started| store(request, started.to_bits())),
    )
}

/// Makes a worker, which listens for peers from now on.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_worker_new(
    context: Option<&selvedge_context_t>,
    worker: Option<&mut *mut selvedge_worker_t>,
) -> c_int {
    answer(|| {
        hand_over(worker, "worker", || {
            let worker = required(context, "context")?.context.worker()?;
            Ok(selvedge_worker_t(Exclusive::new(State {
                ready: ReadyQueue::new(worker.waker()),
                worker: ManuallyDrop::new(worker),
                lent: Lent::default(),
                address: None,
                claims: Claims::default(),
            })))
        })
    })
}

/// Cancels the worker's receives, waits up to SELVEDGE_LINGER for its sends, closes its links and
/// frees it. Afterwards no operation uses its memory. Handlers and callbacks may run meanwhile.
/// From one of the worker's own callbacks it fails, and frees nothing.
///
/// Completed sends are waited for as long as the network delivers them. If it stops for
/// SELVEDGE_PEER_TIMEOUT, or the linger ends with a stream's bytes or a reply still waiting for their
/// reader, the worker is freed all the same, and the result is SELVEDGE_ERROR_TIMED_OUT.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn selvedge_worker_free(worker: *mut selvedge_worker_t) -> c_int {
    answer(|| {
        // SAFETY: the header's conventions.
        let Some(this) = (unsafe { worker.as_ref() }) else { return Ok(()) };
        let mut finished = Ok(());
        this.0.retire(|state| {
            finished = state.worker.finish_in_place();
            // SAFETY: this runs only once, and nothing enters afterwards.
            unsafe { ManuallyDrop::drop(&mut state.worker) }
        })?;
        // SAFETY: it came from a box, and no other call is using it.
        drop(unsafe { Box::from_raw(worker) });
        // Sends that never completed are the program's to give up.
        Ok(finished
            .or_else(|error| (error.kind() == ErrorKind::Closed).then_some(()).ok_or(error))?)
    })
}

/// Does a bounded amount of work without waiting. Returns 1 if there was any, and otherwise 0.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_progress(worker: Option<&selvedge_worker_t>) -> c_int {
    with(worker, |state| Ok(state.worker.progress()))
}

/// Drives the worker until there is news. Returns 1, or 0 if the time runs out first.
///
/// News is a completion that can be taken, or any of these since the last wait: an event, a message
/// that no receive wanted, a handler's run, a stream or listener that turned ready, room for a
/// try-send, try-put or try-atomic that was refused, or selvedge_wake. It polls for up to
/// SELVEDGE_SPIN, and then sleeps.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_wait(worker: Option<&selvedge_worker_t>, timeout_ns: i64) -> c_int {
    with(worker, |state| Ok(state.worker.wait(time_limit(timeout_ns))))
}

/// Gets the worker ready for the program's own poll or epoll on selvedge_fd.
///
/// Returns 1 if the program may sleep: the descriptor turns readable when the worker next needs
/// selvedge_progress. Returns 0 if there is news or work already: handle it, and arm again.
/// Any other use of the worker also needs a new arm.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_arm(worker: Option<&selvedge_worker_t>) -> c_int {
    with(worker, |state| Ok(state.worker.arm()))
}

/// Returns the worker's one descriptor, which stays the same for life. Do not read or close it.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_fd(worker: Option<&selvedge_worker_t>) -> c_int {
    with(worker, |state| Ok(state.worker.as_raw_fd() as usize))
}

/// Makes a waker for the worker.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_waker_new(
    worker: Option<&selvedge_worker_t>,
    waker: Option<&mut *mut selvedge_waker_t>,
) -> c_int {
    answer(|| {
        hand_over(waker, "waker", || {
            state_of(worker)?.enter(|state| Ok(selvedge_waker_t(state.worker.waker())))
        })
    })
}

/// Ends the worker's current selvedge_wait or armed sleep, or its next one. What this thread did
/// before the call is visible to the worker's thread afterwards. A signal handler may call it.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_wake(waker: Option<&selvedge_waker_t>) -> c_int {
    answer(|| required(waker, "waker").map(|waker| waker.0.wake()))
}

/// Frees a waker.
#[unsafe(no_mangle)]
pub extern "C" fn selvedge_waker_free(waker: Option<Box<selvedge_waker_t>>) -> c_int {
    free(waker)
}
