//! Lets a thread that is about to sleep do so on a worker's descriptor, in its progress thread's place.
//!
//! News then wakes one thread and not two. The progress thread sleeps on a *gate*: an epoll set that
//! has only that descriptor, and that is deaf to it for as long as another thread holds the watch.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::task::{Wake, Waker};
use std::time::Duration;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use selvedge_transports::Descriptor;
use selvedge_transports::fork::Parental;

/// Turns in a row that bring a watcher nothing, after which it leaves the watch to others.
pub(crate) const MOST_IDLE_TURNS: u8 = 3;

const FREE: u8 = 0;
const HELD: u8 = 1;
/// Held by a thread that the bell has to wake.
const LISTENING: u8 = 2;

pub(crate) struct Gate {
    set: Parental<OwnedFd>,
    worker: Descriptor,
    bell: Arc<Bell>,
}

struct Bell {
    state: AtomicU8,
    event: Parental<OwnedFd>,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        let is_heard = self.state.compare_exchange(LISTENING, HELD, AcqRel, Acquire).is_ok();
        if is_heard && !self.event.is_inherited() {
            _ = rustix::io::write(&self.event, &1_u64.to_ne_bytes());
        }
    }
}

impl Gate {
    pub fn new(worker: Descriptor) -> io::Result<Arc<Self>> {
        let set = Parental::open(|| epoll::create(CreateFlags::CLOEXEC))?;
        epoll::add(&set, &worker, EventData::new_u64(0), EventFlags::IN)?;
        let event = Parental::open(|| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK))?;
        let bell = Arc::new(Bell { state: AtomicU8::new(FREE), event });
        Ok(Arc::new(Self { set, worker, bell }))
    }

    /// The progress thread's sleep. It may end early.
    pub fn wait(&self) {
        _ = epoll::wait(&self.set, &mut [MaybeUninit::uninit()], None);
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
        self.bell.state.compare_exchange(FREE, HELD, Acquire, Relaxed).ok()?;
        self.listen_for(EventFlags::empty());
        Some(Watch(self))
    }
}

/// The duty to see to a worker's news. Dropping it hands that back, with any news that is left.
pub(crate) struct Watch(Arc<Gate>);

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
        let bell = &self.0.bell;
        bell.state.swap(LISTENING, AcqRel);
        let woken = match is_ready(&bell.clone().into()) {
            true => Woken::default(),
            false => self.sleep_beside(bell.event.as_fd(), timeout),
        };
        bell.state.swap(HELD, AcqRel);
        // A ring that comes too late for this only cuts the next sleep short.
        if woken.by_other {
            _ = rustix::io::read(&bell.event, &mut [0; 8]);
        }
        woken.by_worker
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.0.open();
        self.0.bell.state.store(FREE, Release);
    }
}
