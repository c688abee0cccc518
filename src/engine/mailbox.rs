//! The queue from any thread to whoever drives one worker.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, fence};
use std::time::Instant;

use crossbeam_queue::{ArrayQueue, SegQueue};
use selvedge_core::error;

use selvedge_transports::fork::{self, Birth};

use super::cell::Cell;
use crate::polling::spin::Spin;
use crate::region::Memory;
use crate::stream::Door;
use crate::team::{Call, Team};
use crate::{
    Access, AccessList, Active, Address, Atomic, Buffer, Caller, Claim, Completion, Envelope,
    Error, ErrorKind, Event, Peer, Request, Selector, Waker, Worker,
};

/// Commands that can wait without any allocation.
const DEPTH: usize = 1024;

thread_local! {
    /// This thread may be the one that a driver waits for: a progress thread, or a visitor.
    pub(super) static IS_DRIVING: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

pub(super) type Slot = Arc<Cell<Completion>>;
pub(super) type EventSlot = Arc<Cell<Result<Event, Error>>>;
/// Gets the worker, or the reason why there is none.
pub(super) type Errand = Box<dyn FnOnce(Result<&mut Worker, Error>) + Send>;

type Starter = Box<dyn FnOnce(&mut Worker, u64) -> Request + Send>;

pub(super) enum Start {
    Send(Envelope, Buffer),
    /// With its header, and its payload.
    Active(Active<'static>, Vec<u8>, Buffer),
    Call(Active<'static>, Vec<u8>, Buffer),
    Receive(Selector, Option<Buffer>),
    Put(Access, Buffer),
    Get(Access, Buffer),
    PutList(Box<(Access, AccessList)>, Buffer),
    GetList(Box<(Access, AccessList)>, Buffer),
    Atomic(Access, Atomic),
    Fetch(Access, Atomic),
    Watch(Arc<Memory>, (u64, u64)),
    Collective(Box<(Team, Call)>),
    /// What has no buffer and is seldom done. It is given its token.
    With(Starter),
}

pub(super) enum Command {
    Start(Start, Slot),
    /// With no time, it cancels now.
    Limit(Slot, Option<Instant>),
    /// A receive that was dropped before it had its result.
    Undo(Slot),
    /// A receive whose result nobody took.
    PutBack(Completion),
    /// The claim of such a receive, which may have failed without using it up.
    Unclaim(Claim),
    AwaitEvent(EventSlot),
    /// An event that nobody took, with its place in the order.
    ReturnEvent(u64, Event),
    Reply(Caller, Buffer),
    Open(Arc<Door>, Peer, u16),
    Errand(Errand),
}

pub(super) struct Mailbox {
    queue: ArrayQueue<Command>,
    /// For those who cannot wait for room, since the queue's driver may be waiting for them.
    /// While it holds any, every thread's commands go behind them, so that none overtakes.
    overflow: SegQueue<Command>,
    /// Otherwise any thread may be the one that drives.
    pub has_own_thread: bool,
    /// Cells for reuse, some of which the progress thread may still hold.
    spare: ArrayQueue<Slot>,
    pub waker: Waker,
    stopping: AtomicBool,
    stopped: AtomicBool,
    pub address: Address,
    pub spin: Spin,
    pub birth: Birth,
}

pub(super) fn stopped() -> Error {
    error::new(
        ErrorKind::Closed,
        "the engine or driver has stopped; keep it alive while its handles are in use",
    )
}

impl Mailbox {
    pub fn new(worker: &Worker, has_own_thread: bool) -> Self {
        Self {
            queue: ArrayQueue::new(DEPTH),
            overflow: SegQueue::new(),
            has_own_thread,
            spare: ArrayQueue::new(DEPTH),
            waker: worker.waker(),
            stopping: AtomicBool::new(false),
            stopped: AtomicBool::new(false),
            address: worker.address().clone(),
            spin: worker.spin,
            birth: worker.birth,
        }
    }

    pub fn new_slot(&self) -> Slot {
        let spare = (!self.birth.is_inherited()).then(|| self.spare.pop()).flatten();
        let Some(mut slot) = spare else { return Slot::default() };
        match Arc::get_mut(&mut slot) {
            Some(cell) => *cell = Cell::default(),
            None => self.recycle(std::mem::take(&mut slot)),
        }
        slot
    }

    pub fn recycle(&self, slot: Slot) {
        _ = self.spare.push(slot);
    }

    /// The worker accepts any number of operations, so a full queue is soon emptied.
    pub fn submit(&self, mut command: Command) {
        // In a forked child, a thread that is gone may have been half-way through a push.
        if self.birth.is_inherited() {
            return command.refuse(fork::inherited());
        }
        while let Err(refused) = self.push(command) {
            command = refused;
            self.refuse_if_stopped();
            std::thread::yield_now();
        }
        self.waker.wake();
        self.refuse_if_stopped();
    }

    #[allow(clippy::result_large_err, reason = "a box would cost each command an allocation")]
    fn push(&self, command: Command) -> Result<(), Command> {
        let has_overflowed = !self.overflow.is_empty();
        let pushed = if has_overflowed { Err(command) } else { self.queue.push(command) };
        let Err(command) = pushed else { return Ok(()) };
        let may_follow = has_overflowed && self.overflow.len() < DEPTH;
        if !may_follow && self.has_own_thread && !IS_DRIVING.get() {
            return Err(command);
        }
        self.overflow.push(command);
        Ok(())
    }

    #[inline]
    pub fn next(&self) -> Option<Command> {
        // Asked afterwards, it could hold a command that is younger than the queue's.
        let has_overflowed = !self.overflow.is_empty();
        self.queue.pop().or_else(|| has_overflowed.then(|| self.overflow.pop())?)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty() && self.overflow.is_empty()
    }

    /// Whoever takes the waker's wake-up has to ask this afterwards.
    pub fn needs_driver(&self) -> bool {
        !self.is_empty() || self.is_stopping()
    }

    /// How many commands are waiting.
    pub fn backlog(&self) -> usize {
        self.queue.len() + self.overflow.len()
    }

    pub fn ask_to_stop(&self) {
        self.stopping.store(true, SeqCst);
        self.waker.wake();
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(SeqCst)
    }

    /// From now on each submitter fails its own commands.
    pub fn stop(&self) {
        self.stopped.store(true, Relaxed);
        self.refuse_if_stopped();
    }

    fn refuse_if_stopped(&self) {
        // Either the progress thread sees the command, or its submitter sees the flag.
        fence(SeqCst);
        while self.stopped.load(Relaxed)
            && let Some(command) = self.next()
        {
            command.refuse(stopped());
        }
    }
}

impl Command {
    fn refuse(self, error: Error) {
        match self {
            Self::Start(
                Start::Send(_, buffer)
                | Start::Active(.., buffer)
                | Start::Call(.., buffer)
                | Start::Put(_, buffer)
                | Start::Get(_, buffer)
                | Start::PutList(_, buffer)
                | Start::GetList(_, buffer)
                | Start::Receive(_, Some(buffer)),
                slot,
            ) => refuse(&slot, error, buffer),
            Self::Start(Start::Collective(it), slot) => refuse(&slot, error, it.1.into_buffer()),
            Self::Start(_, slot) => refuse(&slot, error, Buffer::default()),
            Self::AwaitEvent(slot) => drop(slot.fill(Err(error))),
            Self::Open(door, ..) => door.close(error),
            Self::Errand(errand) => errand(Err(error)),
            Self::Limit(..)
            | Self::Undo(_)
            | Self::PutBack(_)
            | Self::Unclaim(_)
            | Self::Reply(..)
            | Self::ReturnEvent(..) => {}
        }
    }
}

pub(super) fn refuse(slot: &Slot, error: Error, buffer: Buffer) {
    drop(slot.fill(Completion::refused(slot.request.get().copied(), error, buffer)));
}
