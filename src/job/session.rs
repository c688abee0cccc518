//! The process's one connection to its launcher, which lasts from the first join until exit.

use std::ffi::{c_int, c_void};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use selvedge_transports::fork::lock;
use selvedge_transports::stack::with_large_stack;

use super::abort::{self, Abort};
use super::environment::invalid;
use super::patience::Patience;
use crate::{Address, Error, Job};

/// A launcher that passes values between its ranks.
pub(super) trait Exchange: Send {
    /// Each `round` is used once, and by all ranks.
    fn all_gather(
        &mut self,
        round: u64,
        own: &Address,
        patience: &mut Patience,
    ) -> Result<Job, Error>;

    /// Tells the launcher that this rank ends well.
    fn finalize(&mut self);

    /// `None` for a launcher that ends the job by itself when a rank fails.
    fn abort(&self) -> Option<Abort>;
}

struct Session {
    /// After a failure the ranks are out of step, so the error stays.
    exchange: Result<Box<dyn Exchange>, Error>,
    rounds: u64,
}

static SESSION: Mutex<Option<Session>> = Mutex::new(None);
/// The process that is the rank. A forked child must not take the lock, which may be held for good.
static OWNER: AtomicU32 = AtomicU32::new(0);

fn is_owner() -> bool {
    let pid = std::process::id();
    OWNER.compare_exchange(0, pid, Relaxed, Relaxed).map_or_else(|owner| owner == pid, |_| true)
}

pub(super) fn check_owner() -> Result<(), Error> {
    let text = "this process was forked from a rank, and is none itself; use Job::new";
    is_owner().then_some(()).ok_or_else(|| invalid(text.into()))
}

/// `open` is called only the first time.
pub(super) fn join<E: Exchange + 'static>(
    own: &Address,
    patience: &mut Patience,
    open: impl FnOnce(&mut Patience) -> Result<E, Error>,
) -> Result<Job, Error> {
    let mut session = lock(&SESSION);
    let Session { exchange, rounds } = session.get_or_insert_with(|| {
        let exchange = open(patience).inspect(|exchange| {
            exchange.abort().into_iter().for_each(abort::register);
            with_large_stack(call_at_exit);
        });
        Session { exchange: exchange.map(|exchange| Box::new(exchange) as _), rounds: 0 }
    });
    *rounds += 1;
    let job = exchange.as_mut().map_err(|error| error.clone())?.all_gather(*rounds, own, patience);
    // Closing the socket would have the launcher kill this rank before it had shown the error.
    job.inspect_err(|error| std::mem::forget(std::mem::replace(exchange, Err(error.clone()))))
}

/// A rank that fails does not finalize, so that its launcher ends the others.
extern "C" fn at_exit(status: c_int, _: *mut c_void) {
    if !is_owner() {
        return;
    }
    abort::note_exit(status);
    if status == 0
        && let Ok(mut session) = SESSION.try_lock()
        && let Some(Session { exchange: Ok(exchange), .. }) = &mut *session
    {
        exchange.finalize();
    }
}

#[cfg(target_env = "gnu")]
fn call_at_exit() {
    unsafe extern "C" {
        fn on_exit(call: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    // Unlike `atexit`, `on_exit` does not know of `dlclose`.
    selvedge_transports::stay_loaded();
    // SAFETY: the handler may run on any thread, and its code stays mapped.
    unsafe { on_exit(at_exit, std::ptr::null_mut()) };
}

/// Other C libraries do not tell a handler the status.
#[cfg(not(target_env = "gnu"))]
fn call_at_exit() {
    extern "C" fn whatever_the_status() {
        at_exit(0, std::ptr::null_mut());
    }
    // SAFETY: the handler may run on any thread.
    unsafe { libc::atexit(whatever_the_status) };
}
