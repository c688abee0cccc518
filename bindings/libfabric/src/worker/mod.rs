//! The worker behind an endpoint, or behind one index of a scalable endpoint's contexts, with its
//! lock and the provider's state for it.

mod access;
mod bindings;
mod landing;
mod multi_recv;
mod operations;
mod order;
mod peers;
mod receive;
mod reports;
mod send;
mod slots;
mod thread;
mod yield_policy;

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::time::Instant;

use access::Accesses;
pub use access::{Access, Opcode};
use bindings::Bindings;
use landing::Landing;
use multi_recv::Chains;
use operations::Operations;
use peers::Peers;
use selvedge::{Address, ErrorKind, Worker};
pub use thread::ProgressThread;
use yield_policy::YieldPolicy;

use crate::abi::{Context, FI_EOPBADSTATE, FI_RECV, FI_REMOTE_WRITE, FI_RMA_EVENT, FI_SOURCE};
use crate::bell::Bell;
use crate::boundary::{Result, explained};
use crate::completions::{Pace, Reader};
use crate::lock::{Guard, Lock, Threading};
use crate::names::Names;
use crate::parts::Parts;
use crate::regions::Regions;
use crate::stack::with_large_stack;

/// Marks an inject, which has no completion. libfabric leaves this bit to providers.
pub const SILENT: u64 = 1 << 60;

/// The channels that the provider's messages travel on.
const UNTAGGED: u16 = 0;
const TAGGED: u16 = 1;

/// A send, a receive or a peek, as the program gave it.
#[derive(Clone, Copy)]
pub struct Message<'a> {
    pub parts: Parts<'a>,
    pub address: u64,
    pub tag: u64,
    pub ignore: u64,
    pub data: u64,
    pub context: Context,
    /// They include the kind and the direction.
    pub flags: u64,
}

pub struct EndpointWorker {
    /// `None` once it is closed.
    state: Lock<Option<State>>,
    pub address: Address,
}

pub struct State {
    worker: Worker,
    caps: u64,
    peers: Peers,
    bindings: Bindings,
    operations: Operations,
    chains: Chains,
    accesses: Accesses,
    landing: Landing,
    /// Reads and writes are to keep their order.
    is_ordered: bool,
    /// What the copies of injects take.
    spilled: usize,
    regions: Arc<Regions>,
    scratch: Vec<u8>,
    sleepers: Vec<Arc<Bell>>,
    pace: Pace,
    yield_policy: YieldPolicy,
    /// The program has been here since the progress thread last was.
    was_used: bool,
}

impl EndpointWorker {
    pub fn new(
        worker: Worker,
        (caps, is_ordered): (u64, bool),
        regions: Arc<Regions>,
        threading: Threading,
    ) -> Self {
        let address = worker.address().clone();
        let mut state = State {
            worker,
            caps,
            peers: Peers::new(caps & FI_SOURCE != 0),
            bindings: Bindings::default(),
            operations: Operations::default(),
            chains: Chains::default(),
            accesses: Accesses::default(),
            landing: Landing::default(),
            is_ordered,
            spilled: 0,
            regions,
            scratch: Vec::new(),
            sleepers: Vec::new(),
            pace: Pace::default(),
            yield_policy: YieldPolicy::NEW,
            was_used: false,
        };
        if caps & FI_RMA_EVENT != 0 {
            // A region can be given its counter after peers have attached.
            state.ask_for_reports(FI_REMOTE_WRITE);
        }
        Self { state: threading.lock(Some(state)), address }
    }

    #[inline(always)]
    pub fn with<T>(&self, call: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let mut guard = self.state.lock();
        let result = call(guard.as_mut().ok_or(FI_EOPBADSTATE)?);
        leave(guard);
        result
    }

    /// It fails once the worker is closed.
    pub fn visit(&self, call: impl FnOnce(&mut State)) -> Result {
        self.with(|state| {
            call(state);
            Ok(())
        })
    }

    /// Does nothing if another thread is here. It fails once the worker is closed.
    #[inline(always)]
    pub fn try_progress(&self, reader: Option<&mut Reader>) -> Result {
        let Some(mut guard) = self.state.try_lock() else { return Ok(()) };
        let state = guard.as_mut().ok_or(FI_EOPBADSTATE)?;
        let worked = state.progress_for(reader);
        let should_yield = state.yield_policy.should_yield(worked);
        leave(guard);
        if should_yield {
            self.yield_cpu();
        }
        Ok(())
    }

    #[cold]
    fn yield_cpu(&self) {
        let began = Instant::now();
        std::thread::yield_now();
        if let Some(Some(state)) = self.state.try_lock().as_deref_mut() {
            state.yield_policy.note_yield(began);
        }
    }

    /// Makes progress, and gives the descriptor to sleep on unless there may be more work.
    pub fn arm(&self, bell: &Arc<Bell>) -> Result<Option<RawFd>> {
        Ok(self.state.lock().as_mut().ok_or(FI_EOPBADSTATE)?.arm(bell))
    }

    pub fn show_descriptor(&self, show: impl FnOnce(BorrowedFd) -> Result) -> Result {
        self.state.lock().as_ref().map_or(Ok(()), |state| show(state.worker.as_fd()))
    }

    pub fn learn_peer(&self, vector: &Arc<Names>, index: usize) {
        let mut guard = self.state.lock();
        guard.iter_mut().for_each(|state| state.peers.learn(&mut state.worker, vector, index));
    }

    pub fn forget_peer(&self, vector: &Arc<Names>, index: usize) {
        self.state.lock().iter_mut().for_each(|state| state.peers.forget(vector, index));
    }

    /// Waits for its turn, unlike `try_progress`.
    pub fn progress(&self) {
        _ = self.visit(|state| _ = state.progress());
    }

    /// Returns once nothing here can touch the program's buffers. It fails if a send that counted
    /// as done may be lost.
    pub fn close(&self) -> Result {
        // The lock is kept while the worker winds down, for those who wait to free a region.
        let mut guard = self.state.lock();
        let Some(state) = guard.as_mut() else { return Ok(()) };
        state.discard_outgoing();
        state.wake_sleepers();
        let has_injects = state.spilled > 0;
        match with_large_stack(|| guard.take().map(|state| state.worker.finish())) {
            Some(Err(error)) if has_injects || error.kind() == ErrorKind::TimedOut => {
                Err(explained(error))
            }
            _ => Ok(()),
        }
    }
}

/// Ends a call of the program's. Sleepers are woken only once the lock is free, or they would find it taken.
#[inline(always)]
fn leave(mut guard: Guard<Option<State>>) {
    #[cold]
    fn wake(sleepers: Vec<Arc<Bell>>) {
        sleepers.iter().for_each(|bell| bell.ring());
    }
    let Some(state) = &mut *guard else { return };
    state.was_used = true;
    if !state.sleepers.is_empty() {
        let sleepers = std::mem::take(&mut state.sleepers);
        drop(guard);
        wake(sleepers);
    }
}

impl State {
    #[cold]
    fn wake_sleepers(&mut self) {
        self.sleepers.drain(..).for_each(|bell| bell.ring());
    }

    /// Says whether there was any work.
    #[inline(never)]
    fn progress(&mut self) -> bool {
        self.progress_for(None)
    }

    /// The same for a read of a queue. Completions that it has no room for stay with the worker, and
    /// come first at the next read.
    #[inline(always)]
    fn progress_for(&mut self, mut reader: Option<&mut Reader>) -> bool {
        let (mut worked, mut has_polled) = (false, false);
        loop {
            worked |= self.take_reports();
            let given = reader.as_mut().map_or(0, |reader| self.hand_over(reader));
            // A send can complete within its call, and so says nothing of a backlog.
            let is_behind = given & FI_RECV != 0 || given != 0 && self.worker.has_completion();
            if is_behind && (has_polled || !self.pace.is_due()) {
                return true;
            }
            worked |= given != 0;
            if std::mem::replace(&mut has_polled, true) {
                return worked | self.settle_operations();
            }
            self.flush_runs();
            worked |= self.worker.progress();
        }
    }

    /// Must follow any call that can drive the worker. Says whether there was any work.
    fn settle(&mut self) -> bool {
        self.take_reports() | self.settle_operations()
    }

    #[inline(always)]
    fn settle_operations(&mut self) -> bool {
        self.take_completions() | (self.flush_runs() && self.take_completions())
    }

    /// For a call that cannot be taken yet. Not every program makes progress before it retries.
    #[cold]
    fn refuse(&mut self) -> Result {
        self.progress();
        Err(libc::EAGAIN)
    }

    /// Other sleepers are left alone if nothing happens, or two would keep waking each other.
    fn arm(&mut self, bell: &Arc<Bell>) -> Option<RawFd> {
        self.sleepers.retain(|other| !Arc::ptr_eq(other, bell));
        let is_armed = !self.progress() && self.worker.arm();
        if self.settle() || !is_armed {
            self.wake_sleepers();
            return None;
        }
        self.sleepers.push(bell.clone());
        Some(self.worker.as_raw_fd())
    }
}
