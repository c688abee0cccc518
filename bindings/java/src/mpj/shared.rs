//! Lets any number of threads share a device.
//!
//! A thread that has to wait drives the worker itself, so a lone thread pays for no hand-over.
//! When another wants in, it parks, and whoever drives next wakes it once its condition holds.
//! While the program makes no calls, a thread of ours drives, so that transfers go on.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, Thread};
use std::time::Duration;

use selvedge::Waker;

use super::device::{Condition, Device};
use crate::boundary::{Fault, Result, lock};

/// The program has to stay away for between one and two of these before our thread steps in.
const IDLE_PERIOD: Duration = Duration::from_millis(5);

pub struct SharedDevice {
    state: Mutex<State>,
    /// Threads that are waiting for the lock, and have asked its holder to let go.
    contenders: AtomicUsize,
    waker: Waker,
    calls: AtomicU64,
}

struct State {
    device: Option<Device>,
    parked: Vec<(Thread, Condition)>,
}

pub struct DeviceGuard<'a> {
    shared: &'a SharedDevice,
    state: MutexGuard<'a, State>,
}

impl SharedDevice {
    pub fn start(device: Device) -> Result<Arc<Self>> {
        let shared = Arc::new(Self {
            waker: device.worker.waker(),
            state: Mutex::new(State { device: Some(device), parked: Vec::new() }),
            contenders: AtomicUsize::new(0),
            calls: AtomicU64::new(0),
        });
        let for_thread = shared.clone();
        thread::Builder::new()
            .name("selvedge-mpj".into())
            .spawn(move || for_thread.run_progress_thread())?;
        Ok(shared)
    }

    #[inline]
    pub fn lock(&self) -> DeviceGuard<'_> {
        let state = self.state.try_lock().unwrap_or_else(|_| {
            self.contenders.fetch_add(1, SeqCst);
            self.waker.wake();
            let state = lock(&self.state);
            self.contenders.fetch_sub(1, SeqCst);
            state
        });
        DeviceGuard { shared: self, state }
    }

    fn is_contended(&self) -> bool {
        self.contenders.load(SeqCst) > 0
    }

    #[inline]
    pub fn wait_for(&self, condition: Condition) -> Result<DeviceGuard<'_>> {
        let mut locked = self.lock();
        loop {
            let State { device, parked } = &mut *locked.state;
            let device = device.as_mut().ok_or_else(finalized)?;
            device.drain_queues();
            let ready = parked.iter().filter(|(_, condition)| device.is_settled(*condition));
            ready.for_each(|(thread, _)| thread.unpark());
            if device.is_settled(condition) {
                return Ok(locked);
            } else if self.is_contended() {
                locked = self.park(locked, condition);
            } else {
                device.worker.wait(None);
            }
        }
    }

    #[cold]
    fn park<'a>(&'a self, mut locked: DeviceGuard<'a>, condition: Condition) -> DeviceGuard<'a> {
        let this = thread::current();
        locked.state.parked.push((this.clone(), condition));
        drop(locked);
        thread::park();
        let mut locked = self.lock();
        locked.state.parked.retain(|(other, _)| other.id() != this.id());
        locked
    }

    fn run_progress_thread(&self) {
        loop {
            let calls = self.calls.load(Relaxed);
            thread::sleep(IDLE_PERIOD);
            if self.calls.load(Relaxed) != calls {
                continue;
            }
            // The lock's holder is not woken: a thread that waits inside drives well enough.
            let mut locked = DeviceGuard { shared: self, state: lock(&self.state) };
            let State { device: Some(device), parked } = &mut *locked.state else { return };
            while self.calls.load(Relaxed) == calls && parked.is_empty() && !self.is_contended() {
                device.worker.wait(None);
                device.drain_queues();
            }
        }
    }

    /// Closes the links. Threads that still wait get an error.
    pub fn end(&self) {
        self.lock().state.device = None;
    }
}

impl DeviceGuard<'_> {
    #[inline]
    pub fn device(&mut self) -> Result<&mut Device> {
        self.state.device.as_mut().ok_or_else(finalized)
    }
}

impl Drop for DeviceGuard<'_> {
    /// Someone has to drive for those who are parked: a contender for the lock, or else one of them.
    #[inline]
    fn drop(&mut self) {
        self.shared.calls.store(self.shared.calls.load(Relaxed) + 1, Relaxed);
        if let Some((thread, _)) = self.state.parked.first()
            && !self.shared.is_contended()
        {
            thread.unpark();
        }
    }
}

pub fn finalized() -> Fault {
    Fault::closed("MPI.Finalize has been called; call MPI.Init first")
}
