//! Lets a thread that is about to sleep do so on a worker's descriptor, in its progress thread's place.
//!
//! News then wakes one thread and not two. The progress thread sleeps on an epoll set that has
//! only that descriptor, and that is deaf to it for as long as another thread holds the watch.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::task::{Wake, Waker};
use std::time::Duration;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use selvedge_transports::fork::Parental;
use selvedge_transports::{Descriptor, EventFd};

/// Turns in a row that bring a watcher nothing, after which it leaves the watch to others.
pub(crate) const MOST_IDLE_TURNS: u8 = 3;

const FREE: u8 = 0;
const HELD: u8 = 1;
/// Held by a thread that the waker has to wake.
const LISTENING: u8 = 2;

pub(crate) struct SleepSet {
    set: Parental<OwnedFd>,
    worker: Descriptor,
    waker: Arc<WatchersWaker>,
}

struct WatchersWaker {
    state: AtomicU8,
    event: EventFd,
}

impl Wake for WatchersWaker {
    fn wake(self: Arc<Self>) {
        if self.state.compare_exchange(LISTENING, HELD, AcqRel, Acquire).is_ok() {
            self.event.ring();
        }
    }
}

impl SleepSet {
    pub fn new(worker: Descriptor) -> io::Result<Arc<Self>> {
        let set = Parental::open(|| epoll::create(CreateFlags::CLOEXEC))?;
        epoll::add(&set, &worker, EventData::new_u64(0), EventFlags::IN)?;
        let event = EventFd::new()?;
        let waker = Arc::new(WatchersWaker { state: AtomicU8::new(FREE), event });
        Ok(Arc::new(Self { set, worker, waker }))
    }

    /// The progress thread's sleep. It may end early.
    pub fn wait(&self) {
        _ = poll(&mut [PollFd::new(&self.set, PollFlags::IN)], None);
    }

    /// Lets news wake the progress thread, whoever holds the watch.
    pub fn open(&self) {
        self.listen_for(EventFlags::IN);
    }

    fn listen_for(&self, flags: EventFlags) {
        // Changing a member allocates nothing, and so cannot fail.
        _ = epoll::modify(&self.set, &self.worker, EventData::new_u64(0), flags);
    }

    /// `None` if another thread holds it.
    pub fn watch(self: Arc<Self>) -> Option<Watch> {
        self.waker.state.compare_exchange(FREE, HELD, Acquire, Relaxed).ok()?;
        self.listen_for(EventFlags::empty());
        Some(Watch(self))
    }
}

/// The duty to see to a worker's news. Dropping it hands that back, with any news that is left.
pub(crate) struct Watch(Arc<SleepSet>);

/// What ended a watcher's sleep. Neither did if its time ran out, or a signal came.
#[derive(Clone, Copy, Default)]
pub(crate) struct Woken {
    pub by_worker: bool,
    pub by_other: bool,
}

impl Watch {
    /// Sleeps until the worker's descriptor or `other` is readable.
    pub fn sleep_beside(&self, other: BorrowedFd<'_>, timeout: Option<Duration>) -> Woken {
        let mut fds =
            [self.0.worker.as_fd(), other].map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN));
        _ = poll(&mut fds, timeout.and_then(|it| Timespec::try_from(it).ok()).as_ref());
        let [by_worker, by_other] = fds.map(|it| !it.revents().is_empty());
        Woken { by_worker, by_other }
    }

    /// Sleeps until the worker's descriptor is readable, and says whether it is. `is_ready` is asked
    /// first, and must keep the waker, which also ends the sleep.
    pub fn sleep(&self, timeout: Option<Duration>, is_ready: &dyn Fn(&Waker) -> bool) -> bool {
        let waker = &self.0.waker;
        waker.state.swap(LISTENING, AcqRel);
        let woken = match is_ready(&waker.clone().into()) {
            true => Woken::default(),
            false => self.sleep_beside(waker.event.as_fd(), timeout),
        };
        waker.state.swap(HELD, AcqRel);
        // A ring that comes too late for this only cuts the next sleep short.
        if woken.by_other {
            waker.event.drain();
        }
        woken.by_worker
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.0.open();
        self.0.waker.state.store(FREE, Release);
    }
}
