//! What operations and streams can ask of a worker that a driver or an engine shares with its callers.
//!
//! A caller that has the worker's lock does its own work, and so spares a hop to the driver and back.

use std::cell::Cell;
use std::panic::RefUnwindSafe;
use std::task;
use std::time::{Duration, Instant};

use crate::parking;
use crate::polling::spin::Spin;
use crate::polling::yield_policy::give_way;
use crate::watch::{MOST_IDLE_TURNS, Watch};

/// The most bytes that a caller copies itself, though it is not waiting.
pub(crate) const BRIEF: usize = 16 << 10;
/// A task that leads never has to wait, so it yields in place of a lead after this long.
const YIELD_EVERY: Duration = Duration::from_micros(200);

pub(crate) trait SharedWorker: Send + Sync + RefUnwindSafe {
    /// Sends what streams have queued. False if the driver has to be woken for that.
    fn serve_streams(&self) -> bool;

    /// Says whether a waiter is to `lead`. If not, the driver brings what it waits for.
    fn bid(&self, waiter: &task::Waker) -> bool;

    /// Polls the worker until `is_ready`, or for as long as is worth it.
    fn lead(&self, is_ready: &dyn Fn() -> bool, now: Instant);

    /// Afterwards the task looks for its result, and waits to be woken if there is none.
    fn lead_as_task(&self, context: &task::Context<'_>, is_ready: &dyn Fn() -> bool) {
        thread_local!(static YIELD_AT: Cell<Option<Instant>> = const { Cell::new(None) });
        if is_ready() || !self.bid(context.waker()) {
            return;
        }
        let now = Instant::now();
        match YIELD_AT.get() {
            Some(when) if now >= when => {
                YIELD_AT.set(None);
                return yield_task(context);
            }
            Some(_) => {}
            None => YIELD_AT.set(Some(now + YIELD_EVERY)),
        }
        self.lead(is_ready, now);
    }

    /// Leads if this thread is to, and says whether it was.
    fn lead_if_entitled(&self, is_ready: &dyn Fn() -> bool) -> bool {
        let leads = self.bid(&parking::waker_of_this_thread());
        if leads {
            self.lead(is_ready, Instant::now());
        }
        leads
    }

    /// For a thread that may have led, and is about to sleep. The driver would otherwise take a
    /// millisecond to notice.
    fn stand_down(&self);

    /// Polls the worker once, if its driver is polling too but is not at it just now.
    fn help(&self);

    /// For a thread that is about to sleep. `None` unless a progress thread sleeps, with no watcher.
    fn take_watch(&self) -> Option<Watch>;

    /// Sees to the news that has woken the holder of `watch`. False if the worker is then no longer asleep.
    fn attend(&self, watch: &Watch) -> bool;

    /// Sleeps in the progress thread's place, for as long as that may bring what is waited for.
    /// `is_ready` must keep the waker that it is given. The caller then sleeps in its usual way.
    fn watch(&self, give_up: Option<Instant>, is_ready: &dyn Fn(Option<&task::Waker>) -> bool) {
        let left = || give_up.map(|when| when.saturating_duration_since(Instant::now()));
        let is_over = || is_ready(None) || left() == Some(Duration::ZERO);
        let Some(watch) = (!is_over()).then(|| self.take_watch()).flatten() else { return };
        for _ in 0..MOST_IDLE_TURNS {
            let has_news = watch.sleep(left(), &|waker| is_ready(Some(waker)));
            if has_news && !self.attend(&watch) {
                drop(watch);
                if !is_over() {
                    // The worker may have been left to this thread.
                    self.lead_if_entitled(&is_over);
                }
                return;
            } else if !has_news || is_ready(None) {
                return;
            }
        }
    }

    /// Polls until `is_ready`, for as long as is worth it. Says whether that came true.
    fn poll_as_thread(
        &self,
        spin: &Spin,
        most: Option<Duration>,
        is_ready: &dyn Fn() -> bool,
    ) -> bool {
        if is_ready() {
            return true;
        }
        if self.bid(&parking::waker_of_this_thread()) {
            let start = Instant::now();
            self.lead(&|| is_ready() || most.is_some_and(|most| start.elapsed() >= most), start);
            return is_ready();
        }
        // With many threads, the driver and those that wait for it take turns on the CPUs.
        let (start, mut budget) = (Instant::now(), spin.budget(false));
        while !is_ready() && start.elapsed() < budget.min(most.unwrap_or(Duration::MAX)) {
            self.help();
            if is_ready() {
                return true;
            }
            // Others' turns cost this thread nothing. With no yields, it would only be in their way.
            budget = give_way().map_or(Duration::ZERO, |turns| budget.saturating_add(turns));
        }
        is_ready()
    }
}

/// Has the task polled again, after the others that are ready.
fn yield_task(context: &task::Context<'_>) {
    // This also lets tokio look at its own sockets and timers.
    #[cfg(feature = "tokio")]
    let _ = std::pin::pin!(tokio::task::yield_now())
        .poll(&mut task::Context::from_waker(context.waker()));
    #[cfg(not(feature = "tokio"))]
    context.waker().wake_by_ref();
}
