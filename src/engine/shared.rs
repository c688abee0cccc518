//! A worker behind a lock that only its driver ever waits for.
//!
//! A caller that finds the driver asleep *visits*: it takes the lock, and does its own work. One
//! that does not get the lock leaves a command in the mailbox.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::panic::RefUnwindSafe;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::sync::{Arc, Mutex, MutexGuard, TryLockError, Weak};
use std::task::Waker;
use std::time::Instant;

use selvedge_transports::fork::lock;

use super::lead::{Lead, OpenTo};
use super::mailbox::{Command, IS_DRIVING, Mailbox, Slot};
use super::turns::{Mode, Next, State};
use crate::polling::budget::Limits;
use crate::polling::yield_policy::give_way;
use crate::sharing::SharedWorker;
use crate::watch::{SleepSet, Watch};
use crate::{Buffer, Completion, Envelope, Error, Selector, Worker, parking};

thread_local! {
    /// The worker that this thread is visiting.
    static VISITED: Cell<*const Shared> = const { Cell::new(ptr::null()) };
    /// Its driver was dropped during the visit, by a waker for one, and the visit has to finish that.
    static IS_ORPHANED: Cell<bool> = const { Cell::new(false) };
}

pub(super) struct Shared {
    pub mailbox: Mailbox,
    pub lead: Lead,
    /// A progress thread's, which owns it.
    sleep_set: Weak<SleepSet>,
    /// Written under the lock. Without that it is a hint.
    mode: AtomicU8,
    /// The driver waits for the lock, so no visitor may take it.
    is_wanted: AtomicBool,
    /// `None` once the driver has gone.
    state: Mutex<Option<Box<State>>>,
}

// A panic leaves nothing half done that a handle, an operation or a stream could see.
impl RefUnwindSafe for Shared {}

/// The lock of a worker that is still there.
pub(super) struct Locked<'a>(MutexGuard<'a, Option<Box<State>>>);

impl<'a> Locked<'a> {
    fn new(guard: MutexGuard<'a, Option<Box<State>>>) -> Option<Self> {
        guard.is_some().then_some(Self(guard))
    }
}

impl Deref for Locked<'_> {
    type Target = State;

    fn deref(&self) -> &State {
        self.0.as_ref().expect("it was checked")
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut State {
        self.0.as_mut().expect("it was checked")
    }
}

/// Ends a visit, even one that panics.
struct Visit<'a> {
    shared: &'a Shared,
    /// `None` only while this is dropped.
    state: Option<Locked<'a>>,
    was_driving: bool,
}

impl Drop for Visit<'_> {
    fn drop(&mut self) {
        if let Some(mut state) = self.state.take().filter(|_| std::thread::panicking()) {
            // The worker may be neither armed nor leased.
            state.call_driver(self.shared);
        }
        VISITED.set(ptr::null());
        IS_DRIVING.set(self.was_driving);
        if IS_ORPHANED.take() {
            _ = self.shared.wind_down();
        }
    }
}

impl Shared {
    pub fn new(worker: Worker, sleep_set: Option<&Arc<SleepSet>>) -> Arc<Self> {
        let mailbox = Mailbox::new(&worker, sleep_set.is_some());
        let sleep_set = sleep_set.map_or_else(Weak::new, Arc::downgrade);
        let (lead, is_wanted) = Default::default();
        let (mode, state) = (AtomicU8::new(Mode::Awake as u8), State::new(worker));
        let state = Mutex::new(Some(Box::new(state)));
        let shared = Arc::new(Self { mailbox, lead, sleep_set, mode, is_wanted, state });
        // The worker's streams hold this, and it lets go of the worker when the driver goes.
        shared.own().into_iter().for_each(|mut it| it.worker().share_streams(shared.clone()));
        shared
    }

    #[inline]
    pub fn mode(&self) -> Mode {
        Mode::ALL[usize::from(self.mode.load(Relaxed) % 4)]
    }

    #[inline]
    pub fn set_mode(&self, mode: Mode) {
        if self.mode() != mode {
            self.mode.store(mode as u8, Relaxed);
        }
    }

    pub fn is_visited_by_this_thread(&self) -> bool {
        ptr::eq(VISITED.get(), self)
    }

    fn try_lock(&self) -> Option<MutexGuard<'_, Option<Box<State>>>> {
        match self.state.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    /// The lock, for the driver. In a forked child, a thread that is gone may have it.
    pub fn own(&self) -> Option<Locked<'_>> {
        if self.mailbox.birth.is_inherited() || self.is_visited_by_this_thread() {
            return None;
        }
        Locked::new(self.try_lock().unwrap_or_else(|| {
            self.is_wanted.store(true, Relaxed);
            let guard = lock(&self.state);
            self.is_wanted.store(false, Relaxed);
            guard
        }))
    }

    /// A turn of the driver's task or thread.
    pub fn turn(&self, is_readable: bool) -> Next {
        let next = self.own().map_or(Next::Poll, |mut it| it.turn_as_owner(self, is_readable));
        if next == Next::Poll {
            give_way();
        }
        next
    }

    /// Gives `None` if the lock is not to be had at once. Handlers stay with the driver.
    #[inline]
    fn visit<T>(&self, work: impl FnOnce(&mut State) -> Option<T>) -> Option<T> {
        let is_barred = self.is_wanted.load(Relaxed) || self.mailbox.birth.is_inherited();
        if is_barred || !VISITED.get().is_null() {
            return None;
        }
        let state = Some(Locked::new(self.try_lock()?)?);
        let mut visit = Visit { shared: self, state, was_driving: IS_DRIVING.replace(true) };
        VISITED.set(self);
        let state = visit.state.as_mut()?;
        state.worker().hold_handlers(true);
        work(state)
    }

    pub fn submit(&self, command: Command) {
        let mut command = Some(command);
        if self.mode().is_asleep() {
            self.visit(|state| state.submit(self, &mut command));
        }
        command.into_iter().for_each(|command| self.mailbox.submit(command));
    }

    #[inline]
    pub fn send_now(&self, envelope: &Envelope, bytes: &[u8]) -> bool {
        self.mode().is_asleep() && self.visit(|it| it.send_now(self, envelope, bytes)).is_some()
    }

    /// `None` if this thread is not the leader, and then the buffer is still there.
    #[inline]
    pub fn receive_as_leader(
        &self,
        selector: Selector,
        buffer: &mut Option<Buffer>,
    ) -> Option<Result<Completion, Slot>> {
        let leads = self.lead.renew(&parking::waker_of_this_thread());
        leads.then(|| self.visit(|state| state.receive_as_leader(self, selector, buffer)))?
    }

    pub fn ask_to_stop(&self) {
        self.mailbox.ask_to_stop();
        // The watcher may be this very thread, in a signal handler.
        self.sleep_set.upgrade().inspect(|sleep_set| sleep_set.open());
    }

    pub fn wind_down(&self) -> Result<(), Error> {
        if self.mailbox.birth.is_inherited() {
            drop(self.try_lock().and_then(|mut state| state.take()));
            return Ok(());
        }
        if self.is_visited_by_this_thread() {
            IS_ORPHANED.set(true);
        }
        let Some(state) = self.own().and_then(|mut state| state.0.take()) else { return Ok(()) };
        self.set_mode(Mode::Awake);
        self.lead.set_open(OpenTo::Nobody);
        state.wind_down(&self.mailbox)
    }
}

impl SharedWorker for Shared {
    fn serve_streams(&self) -> bool {
        self.mode().is_asleep() && self.visit(|state| state.submit(self, &mut None)).is_some()
    }

    #[inline]
    fn bid(&self, waiter: &Waker) -> bool {
        let leads = self.lead.bid(waiter);
        if !leads && self.mode() == Mode::Leased {
            self.mailbox.waker.wake();
        }
        leads
    }

    fn stand_down(&self) {
        if self.mode() == Mode::Leased && self.lead.is_held_by(&parking::waker_of_this_thread()) {
            self.lead.fail();
            if self.visit(|state| state.end_lease(self)).is_none() {
                self.mailbox.waker.wake();
            }
        }
    }

    fn take_watch(&self) -> Option<Watch> {
        let is_open = self.mode() == Mode::Armed && !self.mailbox.birth.is_inherited();
        is_open.then(|| self.sleep_set.upgrade()?.watch())?
    }

    fn attend(&self, _: &Watch) -> bool {
        self.visit(|state| state.turn_as_watcher(self)).is_some()
    }

    fn help(&self) {
        if self.mode() == Mode::Awake && self.lead.is_open_to_all() {
            self.visit(|state| state.help(self));
        }
    }

    fn lead(&self, is_ready: &dyn Fn() -> bool, start: Instant) {
        let (mut now, longest) = (start, Limits::of(&self.mailbox.spin, false).trial);
        loop {
            let next = self.visit(|state| state.turn_as_leader(self, is_ready, now));
            if is_ready() {
                return;
            }
            let mode = self.mode();
            if mode == Mode::Armed || next.is_none() && mode == Mode::Called {
                // The worker sleeps, or it is the driver's turn, which may need this very thread.
                return;
            }
            if next.is_none() {
                // The driver steps aside for this.
                self.lead.knock();
            }
            if matches!(next, None | Some(Next::Poll)) {
                give_way();
            }
            now = Instant::now();
            if !is_ready() && (next == Some(Next::Sleep) || now - start >= longest) {
                self.lead.fail();
            }
            if !self.lead.is_held() {
                return self.mailbox.waker.wake();
            }
        }
    }
}
