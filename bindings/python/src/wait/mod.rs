//! Waiting for work: on a thread, or in `asyncio`.

mod awaited;
mod bell;
mod flight;
mod operation;
mod transfer;

use std::task;
use std::time::{Duration, Instant};

pub use awaited::{Awaited, on_thread};
pub use bell::Bell;
pub use operation::Operation;
use pyo3::prelude::*;
pub use transfer::{Transfer, WhenDropped};

use crate::Object;
use crate::error::invalid;
use crate::memory::release_returned;

/// The longest sleep between looks at the signals, and so the longest that Ctrl-C takes.
const SLICE: Duration = Duration::from_millis(50);

/// Something that is under way. Only `finish` needs the interpreter's lock.
pub trait Work: Send + 'static {
    /// Says whether it has ended, if that can be told at no cost.
    fn has_ended(&mut self) -> bool;
    /// Says whether it has ended, and otherwise has the task woken. It may poll the worker.
    fn poll(&mut self, context: &mut task::Context<'_>) -> bool;
    /// Blocks for up to `most`, and says whether it has ended.
    fn wait(&mut self, most: Duration) -> bool;
    /// When it times out, unless the worker sees to that.
    fn give_up(&self) -> Option<Instant>;
    /// Ends it now, with its result if it had one already.
    fn cancel(&mut self);
    /// Ends it now, for a waiter that will take no result. No message is lost.
    fn abandon(&mut self);
    /// Nothing can wait for it any more.
    fn let_go(&mut self);
    /// The result, once it has ended.
    fn finish(&mut self, py: Python<'_>) -> Object;
}

/// Waits until it ends, or until a signal's handler raises.
#[inline]
pub fn block(py: Python<'_>, mut work: impl Work) -> Object {
    while !work.has_ended() && !py.detach(|| work.wait(SLICE)) {
        release_returned(py);
        if let Err(interruption) = py.check_signals() {
            py.detach(|| work.abandon());
            drop(work.finish(py));
            return Err(interruption);
        }
    }
    work.finish(py)
}

/// When a timeout in seconds passes. One that is negative has passed already.
#[inline]
pub fn deadline(timeout: Option<f64>) -> PyResult<Option<Instant>> {
    let Some(seconds) = timeout else { return Ok(None) };
    if seconds.is_nan() {
        return Err(invalid("the timeout is not a number; give seconds, or None"));
    }
    let timeout = Duration::try_from_secs_f64(seconds.max(0.0)).ok();
    // Past a century, sums of times could overflow.
    Ok(timeout.filter(|it| it.as_secs() < 3 << 30).map(|it| Instant::now() + it))
}

/// Makes two methods of each that starts some [`Work`]: one that blocks, and a twin that gives an
/// [`Operation`]. In the body, `BLOCKS` says which it is.
macro_rules! twins {
    (impl $class:ident {$(
        $(#[doc = $doc:literal])*
        #[twin($twin:ident)]
        #[pyo3(signature = $signature:tt)]
        fn $name:ident(&$this:ident, $py:ident: Python<'_> $(, $argument:ident: $kind:ty)* $(,)?)
            -> PyResult<impl Work> $body:block
    )*}) => {
        #[pymethods]
        #[allow(clippy::too_many_arguments, reason = "most are keywords with defaults")]
        impl $class {$(
            $(#[doc = $doc])*
            #[pyo3(signature = $signature)]
            fn $name(&$this, $py: Python<'_> $(, $argument: $kind)*) -> $crate::Object {
                #[allow(dead_code, reason = "few calls ask")]
                const BLOCKS: bool = true;
                let work: PyResult<_> = $body;
                $crate::wait::block($py, work?)
            }

            $(#[doc = $doc])*
            ///
            /// This form returns at once, with an `Operation` to await or to wait for.
            #[pyo3(signature = $signature)]
            fn $twin(&$this, $py: Python<'_> $(, $argument: $kind)*) -> PyResult<$crate::wait::Operation> {
                #[allow(dead_code, reason = "few calls ask")]
                const BLOCKS: bool = false;
                let work: PyResult<_> = $body;
                Ok($crate::wait::Operation::new($py, work?))
            }
        )*}
    };
}

pub(crate) use twins;
