//! What queues and counters share: the workers that reading them drives, and sleeping on those.
//!
//! A sleeper arms each worker and leaves its bell there. Whoever next uses the worker
//! rings the bell, since that may disarm the worker or complete what the sleeper waits for.

use std::ffi::{c_int, c_void};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rustix::event::epoll;
use selvedge::stdio;

use crate::abi::*;
use crate::bell::Bell;
use crate::boundary::{Result, ensure, of_system};
use crate::completions::Reader;
use crate::lock::{Lock, Threading, hold};
use crate::worker::EndpointWorker;

/// How long a blocking call polls before it sleeps.
const SPIN: Duration = Duration::from_micros(100);

/// For `FI_WAIT_FD`: an epoll set of the workers' descriptors and a bell.
struct Descriptor {
    set: OwnedFd,
    bell: Arc<Bell>,
}

impl Descriptor {
    fn new() -> Result<Self> {
        let set = stdio::open(|| epoll::create(epoll::CreateFlags::CLOEXEC)).map_err(of_system)?;
        let descriptor = Self { set, bell: Bell::new()? };
        descriptor.watch(&descriptor.bell).map(|()| descriptor)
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
    #[inline(never)]
    pub fn progress(&self) {
        self.progress_for(None);
    }

    /// The same for a read of a queue, which may be given completions at once.
    #[inline(always)]
    pub fn progress_for(&self, mut reader: Option<&mut Reader>) {
        let Some(mut workers) = self.workers.try_lock() else { return };
        let mut at = 0;
        while let Some(worker) = workers.get(at) {
            if worker.try_progress(reader.as_deref_mut()).is_ok() {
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
