//! Level-triggered readiness of many streams, as `epoll` gives it for sockets.
//!
//! A *hot* stream is looked at directly, which costs its peer nothing. A *cold* one has a waker,
//! which on shared memory takes a frame between the two workers. A stream is hot from its last
//! readiness until looking has cost about as much as that frame would, or the thread sleeps.

use std::fmt;
use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::{Arc, Mutex};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use selvedge_transports::fork::lock;
use slab::Slab;

use super::{Interest, Stream};
use crate::polling::budget::{Budget, Limits};
use crate::polling::spin::Spin;
use crate::polling::yield_policy::give_way;
use crate::sharing::SharedWorker;
use crate::watch::MOST_IDLE_TURNS;

/// Looks in a row that find a stream idle, after which it goes cold.
const LOOKS_WHILE_HOT: u16 = 256;
/// Streams looked at between two readings of the clock.
const LOOKS_PER_TICK: usize = 64;

/// What wakers share with the set.
struct Alerts {
    keys: Mutex<Vec<usize>>,
    has_any: AtomicBool,
    is_armed: AtomicBool,
    host: Waker,
}

struct Alert(Arc<Alerts>, usize);

impl Wake for Alert {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let Self(alerts, key) = &**self;
        lock(&alerts.keys).push(*key);
        // Either this sees that the set is armed, or arming sees this.
        alerts.has_any.store(true, SeqCst);
        if alerts.is_armed.swap(false, SeqCst) {
            alerts.host.wake_by_ref();
        }
    }
}

struct Entry {
    /// `None` for a bare waker.
    stream: Option<Stream>,
    interest: Interest,
    waker: Waker,
    /// The worker that wakes it, if that has a driver.
    worker: Option<Arc<dyn SharedWorker>>,
    /// How many looks have found it idle, while it is among the hot.
    idle_looks: Option<u16>,
}

impl Entry {
    #[inline]
    fn ready(&self) -> Interest {
        self.stream.as_ref().map_or(Interest::NONE, |it| it.ends().ready(self.interest))
    }

    /// A mapped stream's bytes come without it.
    fn needs_worker_polled(&self) -> bool {
        self.worker.is_some() && self.stream.as_ref().is_none_or(|it| !it.ends().is_mapped)
    }

    /// Says whether it went cold. One that turns out to be ready does not.
    fn cool(&mut self) -> bool {
        let ready = self.stream.as_ref().map(|it| it.poll_ready(self.interest, &self.waker));
        let is_idle = ready.is_none_or(|ready| ready == Interest::NONE);
        self.idle_looks = self.idle_looks.filter(|_| !is_idle);
        is_idle
    }
}

/// Lets one thread serve many streams of [`Engine`](crate::Engine)s or [`Driver`](crate::Driver)s,
/// beside whatever else it sleeps on.
///
/// The loop is: [`take_ready`](Self::take_ready); if that gave nothing, [`spin`](Self::spin); and if
/// that gave false and [`arm`](Self::arm) gives true, sleep until the set's waker is woken.
/// [`sleep_beside`](Self::sleep_beside) does that at less cost where it can.
pub struct StreamSet {
    entries: Slab<Entry>,
    hot: Vec<usize>,
    /// `hot` may have keys that were removed, and so twice one that has been given out again.
    has_stale_keys: bool,
    alerts: Arc<Alerts>,
    budget: Budget,
    /// The worker of the entry that was last ready, which is the one that `spin` drives.
    worker: Option<Arc<dyn SharedWorker>>,
    has_slept: bool,
    /// The entry that was last ready or changed, and the turns left to take for its worker in vain.
    watched: (usize, u8),
}

impl StreamSet {
    /// Makes an empty set. `waker` has to end the thread's sleep.
    pub fn new(waker: Waker) -> Self {
        let (keys, has_any, is_armed) = Default::default();
        let alerts = Arc::new(Alerts { keys, has_any, is_armed, host: waker });
        let (entries, hot, budget) = Default::default();
        Self {
            entries,
            hot,
            has_stale_keys: false,
            alerts,
            budget,
            worker: None,
            has_slept: false,
            watched: (0, 0),
        }
    }

    /// Adds a clone of a stream, with no interest yet, and gives its key.
    pub fn insert(&mut self, stream: &Stream) -> usize {
        let ends = stream.ends();
        let worker = ends.summons.shared.get().cloned();
        self.add(Some(stream.clone()), worker, &Spin::new(ends.summons.spin))
    }

    /// Adds an entry that only its waker makes ready.
    pub(crate) fn insert_bare(
        &mut self,
        worker: Arc<dyn SharedWorker>,
        spin: &Spin,
    ) -> (usize, Waker) {
        let key = self.add(None, Some(worker), spin);
        (key, self.entries[key].waker.clone())
    }

    fn add(
        &mut self,
        stream: Option<Stream>,
        worker: Option<Arc<dyn SharedWorker>>,
        spin: &Spin,
    ) -> usize {
        self.budget.limits = Limits::of(spin, false);
        let waker = Arc::new(Alert(self.alerts.clone(), self.entries.vacant_key())).into();
        let interest = Interest::NONE;
        self.entries.insert(Entry { stream, interest, waker, worker, idle_looks: None })
    }

    /// Says which directions of a stream are wanted.
    pub fn set_interest(&mut self, key: usize, interest: Interest) {
        if let Some(entry) = self.entries.get_mut(key).filter(|it| it.stream.is_some()) {
            entry.interest = interest;
            self.watched = (key, MOST_IDLE_TURNS);
            if entry.idle_looks.replace(0).is_none() {
                self.hot.push(key);
            }
        }
    }

    /// Drops an entry. Its key may be given to a later one.
    pub fn remove(&mut self, key: usize) {
        let removed = self.entries.try_remove(key);
        self.has_stale_keys |= removed.is_some_and(|entry| entry.idle_looks.is_some());
    }

    /// One pass serves any number of removals.
    #[inline]
    fn drop_stale_keys(&mut self) {
        if std::mem::take(&mut self.has_stale_keys) {
            self.hot.sort_unstable();
            self.hot.dedup();
            self.hot.retain(|&key| self.entries.get(key).is_some_and(|it| it.idle_looks.is_some()));
        }
    }

    /// Gives each entry that is ready, and says whether there was any. It never waits.
    pub fn take_ready(&mut self, mut each: impl FnMut(usize, Interest)) -> bool {
        self.drop_stale_keys();
        let Self { entries, hot, alerts, worker, .. } = self;
        if alerts.is_armed.load(Relaxed) {
            alerts.is_armed.store(false, Relaxed);
        }
        if alerts.has_any.load(Acquire) {
            alerts.has_any.store(false, SeqCst);
            for key in lock(&alerts.keys).drain(..) {
                if entries.get_mut(key).is_some_and(|it| it.idle_looks.replace(0).is_none()) {
                    hot.push(key);
                }
            }
        }
        let mut last = None;
        hot.retain(|&key| {
            let entry = &mut entries[key];
            let ready = if entry.stream.is_some() { entry.ready() } else { Interest::READABLE };
            if ready != Interest::NONE {
                each(key, ready);
                last = Some(key).filter(|_| entry.needs_worker_polled()).or(last).or(Some(key));
            }
            let looks = entry.idle_looks.filter(|_| ready == Interest::NONE).map_or(0, |it| it + 1);
            entry.idle_looks = Some(looks.min(LOOKS_WHILE_HOT));
            let is_worth_it = entry.interest != Interest::NONE && looks < LOOKS_WHILE_HOT;
            is_worth_it || !entry.cool()
        });
        let Some(last) = last else { return false };
        self.watched = (last, MOST_IDLE_TURNS);
        if let Some(new) = &entries[last].worker
            && entries[last].needs_worker_polled()
            && !worker.as_ref().is_some_and(|it| Arc::ptr_eq(it, new))
        {
            worker.replace(new.clone()).inspect(|former| former.stand_down());
        }
        if std::mem::take(&mut self.has_slept) {
            self.budget.woke(Instant::now());
        }
        true
    }

    /// Polls until an entry may be ready or `is_done` says so, and says whether either came true.
    ///
    /// It polls only in traffic so dense that this pays, and then for a fraction of a millisecond.
    pub fn spin(&mut self, is_done: impl Fn() -> bool) -> bool {
        self.drop_stale_keys();
        let Self { entries, hot, alerts, budget, worker, .. } = self;
        let has_news = || {
            alerts.has_any.load(Relaxed)
                || hot.iter().any(|&key| entries[key].ready() != Interest::NONE)
        };
        let is_over = || has_news() || is_done();
        let rounds = (LOOKS_PER_TICK / hot.len().max(1)).max(1);
        // The engine has a budget of its own for this.
        let has_led = worker.as_ref().is_some_and(|worker| worker.lead_if_entitled(&is_over));
        let mut now = Instant::now();
        while !(0..rounds).any(|_| is_over()) {
            if has_led || !budget.allows(now) {
                return false;
            }
            worker.iter().for_each(|worker| worker.help());
            give_way();
            now = Instant::now();
        }
        budget.found_work(has_news(), now);
        true
    }

    /// Says whether the thread may sleep. If so, the waker is woken when an entry may be ready.
    #[must_use = "sleeping is safe only if this gives true"]
    pub fn arm(&mut self) -> bool {
        self.drop_stale_keys();
        let Self { entries, hot, alerts, .. } = self;
        hot.retain(|&key| !entries[key].cool());
        alerts.is_armed.store(true, SeqCst);
        let may_sleep = hot.is_empty() && !alerts.has_any.load(SeqCst);
        if may_sleep {
            self.worker.take().inspect(|worker| worker.stand_down());
            self.budget.fell_asleep(Instant::now());
            self.has_slept = true;
        }
        may_sleep
    }

    /// After [`arm`](Self::arm), sleeps until `other` is readable, an entry may be ready or `timeout`
    /// passes, and says whether `other` is readable. The set's waker has to make it so.
    ///
    /// The thread sleeps in the place of an [`Engine`](crate::Engine)'s, so news wakes only one of
    /// them. `None` means that it cannot just now, and has to sleep in its usual way.
    pub fn sleep_beside(
        &mut self,
        other: BorrowedFd<'_>,
        timeout: Option<Duration>,
    ) -> Option<bool> {
        let (key, turns @ 1..) = &mut self.watched else { return None };
        let worker = self.entries.get(*key)?.worker.as_ref()?;
        let woken = {
            let watch = worker.take_watch()?;
            let woken = watch.sleep_beside(other, timeout);
            self.alerts.is_armed.store(false, Relaxed);
            if woken.by_worker {
                *turns -= 1;
                if !worker.attend(&watch) {
                    // It may have been left to this thread.
                    self.worker = Some(worker.clone());
                }
            }
            woken
        };
        Some(woken.by_other)
    }
}

impl fmt::Debug for StreamSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "StreamSet({} entries, {} of them hot)", self.entries.len(), self.hot.len())
    }
}
