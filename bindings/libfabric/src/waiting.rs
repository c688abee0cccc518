//! What queues and counters share: the workers that reading them drives, and sleeping on those.
//!
//! A sleeper arms each worker and leaves its bell there. Whoever next uses the worker
//! rings the bell, since that may disarm the worker or complete what the sleeper waits for.

use std::ffi::{c_int, c_void};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, epoll, eventfd};
use selvedge::stdio;

use crate::abi::*;
use crate::boundary::{Result, ensure, of_system};
use crate::lock::{Lock, Threading, hold};
use crate::worker::EndpointWorker;

/// How long a blocking call polls before it sleeps.
const SPIN: Duration = Duration::from_micros(100);

pub struct Bell(OwnedFd);

impl Bell {
    pub fn new() -> Result<Arc<Self>> {
        let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK;
        Ok(Arc::new(Self(stdio::open(|| eventfd(0, flags)).map_err(of_system)?)))
    }

    pub fn ring(&self) {
        _ = rustix::io::write(&self.0, &1_u64.to_ne_bytes());
    }

    pub fn silence(&self) {
        _ = rustix::io::read(&self.0, &mut [0; 8]);
    }

    /// Sleeps until it rings, or one of `others` is readable, and gives those that are. It may return early.
    ///
    /// A worker that closes meanwhile has rung, so its stale descriptor does no harm.
    pub fn sleep(&self, others: &[RawFd], timeout: Option<Duration>) -> Vec<RawFd> {
        let watch = |&fd: &RawFd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
        let mut watched: Vec<_> = others.iter().chain([&self.0.as_raw_fd()]).map(watch).collect();
        let time = |left: Duration| libc::timespec {
            tv_sec: left.as_secs() as _,
            tv_nsec: left.subsec_nanos().into(),
        };
        let timeout = timeout.map(time);
        let timeout = timeout.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
        // SAFETY: the list has that length, and the timeout is null or outlives the call.
        unsafe { libc::ppoll(watched.as_mut_ptr(), watched.len() as _, timeout, std::ptr::null()) };
        watched[..others.len()].iter().filter(|it| it.revents != 0).map(|it| it.fd).collect()
    }
}

/// For `FI_WAIT_FD`: an epoll set of the workers' descriptors and a bell.
struct Descriptor {
    set: OwnedFd,
    bell: Arc<Bell>,
}

impl Descriptor {
    fn new() -> Result<Self> {
        let set = stdio::open(|| epoll::create(epoll::CreateFlags::CLOEXEC)).map_err(of_system)?;
        let descriptor = Self { set, bell: Bell::new()? };
        descriptor.watch(&descriptor.bell.0).map(|()| descriptor)
    }

    fn watch(&self, fd: impl std::os::fd::AsFd) -> Result {
        let nothing = epoll::EventData::new_u64(0);
        epoll::add(&self.set, fd, nothing, epoll::EventFlags::IN).map_err(of_system)
    }
}

pub struct Waitable {
    workers: Lock<Vec<Arc<EndpointWorker>>>,
    sleepers: Mutex<Vec<Arc<Bell>>>,
    kind: c_int,
    descriptor: Option<Descriptor>,
}

impl Waitable {
    pub fn new(kind: c_int, threading: Threading) -> Result<Self> {
        let kinds = [FI_WAIT_NONE, FI_WAIT_UNSPEC, FI_WAIT_FD, FI_WAIT_YIELD];
        ensure(kinds.contains(&kind), libc::ENOSYS)?;
        let descriptor = (kind == FI_WAIT_FD).then(Descriptor::new).transpose()?;
        let sleepers = Mutex::new(descriptor.iter().map(|it| it.bell.clone()).collect());
        Ok(Self { workers: threading.lock(Vec::new()), sleepers, kind, descriptor })
    }

    pub fn drive(&self, worker: &Arc<EndpointWorker>) -> Result {
        let mut workers = self.workers.lock();
        if !workers.iter().any(|known| Arc::ptr_eq(known, worker)) {
            if let Some(descriptor) = &self.descriptor {
                worker.show_descriptor(|fd| descriptor.watch(fd))?;
            }
            workers.push(worker.clone());
            self.wake();
        }
        Ok(())
    }

    /// Passes over whatever another thread is using just then.
    #[inline(always)]
    pub fn progress(&self) {
        let Some(mut workers) = self.workers.try_lock() else { return };
        let mut at = 0;
        while let Some(worker) = workers.get(at) {
            if worker.try_progress().is_ok() {
                at += 1;
            } else {
                workers.swap_remove(at);
            }
        }
    }

    /// For a change that no worker made.
    pub fn wake(&self) {
        hold(&self.sleepers).iter().for_each(|bell| bell.ring());
    }

    /// The descriptors to sleep on, or `None` if there may be more work.
    fn arm(&self, bell: &Arc<Bell>) -> Option<Vec<RawFd>> {
        bell.silence();
        let workers = self.workers.lock();
        let armed: Vec<_> = workers.iter().filter_map(|it| it.arm(bell).ok()).collect();
        armed.into_iter().collect()
    }

    /// Waits until `look` finds something, or for that many milliseconds unless they are negative.
    pub fn wait<T>(
        &self,
        timeout: c_int,
        mut look: impl FnMut() -> Option<T>,
    ) -> Result<Option<T>> {
        let mut found = look();
        if found.is_some() {
            return Ok(found);
        }
        let (start, timeout) = (Instant::now(), u64::try_from(timeout).ok());
        let left = || timeout.map(|it| Duration::from_millis(it).saturating_sub(start.elapsed()));
        let is_over = |found: &Option<T>| found.is_some() || left() == Some(Duration::ZERO);
        loop {
            self.progress();
            found = look();
            if is_over(&found) {
                return Ok(found);
            } else if start.elapsed() >= SPIN {
                break;
            }
        }
        let bell = Bell::new()?;
        hold(&self.sleepers).push(bell.clone());
        loop {
            let armed = self.arm(&bell);
            found = look();
            if is_over(&found) {
                hold(&self.sleepers).retain(|other| !Arc::ptr_eq(other, &bell));
                return Ok(found);
            }
            armed.inspect(|descriptors| _ = bell.sleep(descriptors, left()));
        }
    }

    /// `fi_trywait`: succeeds if the program may sleep on the descriptor.
    pub fn try_wait(&self, has_news: impl FnOnce() -> bool) -> Result {
        let descriptor = self.descriptor.as_ref().ok_or(libc::EINVAL)?;
        // The first try may find only news that the program has read already.
        let is_armed = (0..2).any(|_| self.arm(&descriptor.bell).is_some());
        ensure(is_armed && !has_news(), libc::EAGAIN)
    }

    /// # Safety
    /// `argument` must be as the command requires.
    pub unsafe fn control(&self, command: c_int, argument: *mut c_void) -> Result {
        let answer = match command {
            FI_GETWAIT => self.descriptor.as_ref().ok_or(libc::ENODATA)?.set.as_raw_fd(),
            FI_GETWAITOBJ => self.kind,
            _ => return Err(libc::ENOSYS),
        };
        // SAFETY: both commands point to an `int`.
        unsafe { argument.cast::<c_int>().write(answer) };
        Ok(())
    }
}
