//! Carries out handles' commands on one worker, and gives their results back.

use std::collections::VecDeque;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{self, Poll, ready};
use std::{fmt, io};

use selvedge_core::MAX_EVENTS;
use slab::Slab;

use super::Handle;
use super::mailbox::{self, Command, EventSlot, Mailbox, Slot, Start};
use crate::{Buffer, Claim, Completion, Error, Event, Worker};

/// Commands taken between two rounds of progress, which is also the largest batch of sends.
const COMMANDS_PER_TURN: usize = 256;

struct Running {
    slot: Slot,
    is_receive: bool,
}

/// Gives a worker [`Handle`]s and futures with no thread of its own: the host's event loop drives it.
///
/// An async host spawns [`run`](Self::run), and any other calls [`turn`](Self::turn). The thread
/// that drives must not block on an [`Operation`](crate::Operation) or a stream. Dropping a driver is
/// like dropping an [`Engine`](crate::Engine), and may wait up to `SELVEDGE_LINGER`.
///
/// ```
/// use selvedge::{Context, Driver};
///
/// let mut driver = Driver::new(Context::new()?.worker()?);
/// let handle = driver.handle();
/// let myself = handle.peer(handle.address());
/// while !driver.turn() {}
/// // A host would now wait until `driver.as_fd()` is readable.
/// assert!(myself.is_done());
/// # Ok::<(), selvedge::Error>(())
/// ```
pub struct Driver {
    worker: Worker,
    mailbox: Arc<Mailbox>,
    /// By token.
    running: Slab<Running>,
    event_waiters: VecDeque<EventSlot>,
    /// In the order of their places, and older than any that the worker still has.
    returned_events: VecDeque<(u64, Event)>,
    events_taken: u64,
}

impl Driver {
    /// Takes over a worker, with its peers, handlers and streams. The completions of operations that
    /// it has under way are dropped.
    pub fn new(worker: Worker) -> Self {
        Self::on(worker, false)
    }

    pub(super) fn on(worker: Worker, has_own_thread: bool) -> Self {
        let mailbox = Arc::new(Mailbox::new(&worker, has_own_thread));
        let (running, event_waiters, returned_events, events_taken) = Default::default();
        Self { worker, mailbox, running, event_waiters, returned_events, events_taken }
    }

    /// A handle for the worker.
    pub fn handle(&self) -> Handle {
        Handle(self.mailbox.clone())
    }

    /// Does a bounded amount of work, and never waits.
    ///
    /// True means that there is no more: call again when the descriptor is readable, which a
    /// handle's or a stream's call also makes it. False means call again soon.
    #[must_use = "sleeping is safe only if this gives true"]
    pub fn turn(&mut self) -> bool {
        if self.worker.birth.is_inherited() {
            return true;
        }
        let worked = (self.take_commands(COMMANDS_PER_TURN) > 0) | self.worker.progress();
        self.deliver();
        // Tasks that were woken are about to submit more, which costs less before arming.
        !worked && self.worker.arm()
    }

    /// Drives the worker as a task, until that is dropped or `poll_readable` fails.
    ///
    /// `poll_readable` asks the host's reactor whether the descriptor has turned readable since it
    /// last said so. On smol that is:
    ///
    /// ```text
    /// let descriptor = Async::new(driver.as_fd().try_clone_to_owned()?)?;
    /// future::or(work, driver.run(|context| descriptor.poll_readable(context))).await
    /// ```
    pub fn run(
        self,
        poll_readable: impl FnMut(&mut task::Context<'_>) -> Poll<io::Result<()>>,
    ) -> impl Future<Output = io::Result<()>> {
        // In this order, the reactor lets go of the descriptor before it is closed.
        let mut state = (poll_readable, self, false);
        std::future::poll_fn(move |context| {
            let whole = &mut state;
            let (poll_readable, driver, is_armed) = whole;
            driver.worker.birth.check().map_err(io::Error::from)?;
            if *is_armed {
                // The turn deals with whatever made it readable.
                _ = poll_readable(context)?;
            }
            *is_armed = driver.turn();
            if *is_armed {
                ready!(poll_readable(context))?;
            }
            // Other tasks get their turn between any two.
            context.waker().wake_by_ref();
            Poll::Pending
        })
    }

    /// [`run`](Self::run), in the reactor of the tokio runtime that polls it.
    ///
    /// # Panics
    /// As tokio's own sockets do, if that runtime has no I/O driver.
    #[cfg(feature = "tokio")]
    pub async fn run_on_tokio(self) -> io::Result<()> {
        use tokio::io::{Interest, unix::AsyncFd};

        // Through a duplicate, a forked child could take the parent's out of the reactor.
        // SAFETY: the worker's descriptor stays the same for life, and `run` drops this first.
        let descriptor =
            unsafe { AsyncFd::register_with_interest(self.as_raw_fd(), Interest::READABLE) }?;
        self.run(move |context| {
            descriptor.poll_read_ready(context).map_ok(|mut it| it.clear_ready())
        })
        .await
    }

    /// Drops the driver, and says what [`Worker::finish`] does.
    pub fn finish(mut self) -> Result<(), Error> {
        self.wind_down()
    }

    /// The loop of a progress thread.
    pub(super) fn run_thread(mut self) -> Result<(), Error> {
        mailbox::IS_PROGRESS_THREAD.set(true);
        while !self.mailbox.is_stopping() {
            if self.take_commands(COMMANDS_PER_TURN) > 0 {
                self.worker.progress();
            } else {
                self.worker.wait(None);
            }
            self.deliver();
        }
        self.finish()
    }

    fn take_commands(&mut self, most: usize) -> usize {
        (0..most).map_while(|_| self.mailbox.next().map(|command| self.obey(command))).count()
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Start(start, slot) => self.start(start, slot),
            Command::Limit(slot, when) => {
                match (slot.request.get(), when) {
                    (Some(&request), Some(when)) => self.worker.set_deadline(request, when),
                    (Some(&request), None) => self.worker.cancel(request),
                    (None, _) => {}
                }
                self.deliver();
            }
            Command::Undo(slot) => {
                slot.request.get().into_iter().for_each(|&request| self.worker.cancel(request));
                // The message must be back before the next receive is posted, even if this one
                // cannot end yet, because its buffer is still being written.
                self.deliver();
                slot.take_claim().into_iter().for_each(|claim| self.unclaim(claim));
            }
            Command::PutBack(completion) => self.put_back(completion),
            Command::Unclaim(claim) => self.unclaim(claim),
            Command::AwaitEvent(slot) => {
                self.event_waiters.retain(|waiter| !waiter.is_closed());
                self.event_waiters.push_back(slot);
            }
            Command::ReturnEvent(place, event) => self.return_event(place, event),
            Command::Reply(caller, payload) => _ = self.worker.reply(caller, payload),
            Command::Errand(errand) => errand(Ok(&mut self.worker)),
        }
    }

    fn start(&mut self, start: Start, slot: Slot) {
        let (worker, token) = (&mut self.worker, self.running.vacant_key() as u64);
        let is_receive = matches!(start, Start::Receive(..));
        let request = match start {
            Start::Send(envelope, buffer) => worker.send(envelope, buffer, token),
            Start::Active(active, header, buffer) => {
                worker.send_active(active.header(&header), buffer, token)
            }
            Start::Call(active, header, buffer) => {
                worker.call(active.header(&header), buffer, token)
            }
            Start::Receive(selector, Some(buffer)) => worker.receive(selector, buffer, token),
            Start::Receive(selector, None) => worker.receive_vec(selector, token),
            Start::Put(access, buffer) => worker.put(access, buffer, token),
            Start::Get(access, buffer) => worker.get(access, buffer, token),
            Start::PutList(list, buffer) => worker.put_list(list.0, buffer, list.1, token),
            Start::GetList(list, buffer) => worker.get_list(list.0, buffer, list.1, token),
            Start::Atomic(access, atomic) => worker.atomic(access, atomic, token),
            Start::Fetch(access, atomic) => worker.fetch(access, atomic, token),
            Start::Watch(memory, word) => worker.watch_memory(&memory, word, token),
            Start::With(start) => start(worker, token),
        };
        slot.request.get_or_init(|| request);
        self.running.insert(Running { slot, is_receive });
    }

    fn deliver(&mut self) {
        while let Some(mut completion) = self.worker.next_completion() {
            let index = std::mem::take(&mut completion.token) as usize;
            // The worker may have had operations before it had a driver.
            let is_it = |running: &Running| running.slot.request.get() == Some(&completion.request);
            if !self.running.get(index).is_some_and(is_it) {
                continue;
            }
            let Running { slot, is_receive } = self.running.remove(index);
            if let Some(unwanted) = slot.fill(completion).filter(|_| is_receive) {
                self.put_back(unwanted);
                slot.take_claim().into_iter().for_each(|claim| self.unclaim(claim));
            }
        }
        while !self.event_waiters.is_empty()
            && let Some((place, event)) = self.next_event()
            && let Some(waiter) = self.event_waiters.pop_front()
        {
            waiter.place.store(place, Relaxed);
            if let Some(Ok(event)) = waiter.fill(Ok(event)) {
                self.return_event(place, event);
            }
        }
    }

    fn next_event(&mut self) -> Option<(u64, Event)> {
        self.returned_events.pop_front().or_else(|| {
            let event = self.worker.next_event()?;
            self.events_taken += 1;
            Some((self.events_taken, event))
        })
    }

    fn return_event(&mut self, place: u64, event: Event) {
        let at = self.returned_events.partition_point(|(other, _)| *other < place);
        self.returned_events.insert(at, (place, event));
        if self.returned_events.len() > MAX_EVENTS {
            self.returned_events.pop_front();
        }
    }

    fn unclaim(&mut self, claim: Claim) {
        self.worker.network.protocol.unclaim(claim);
    }

    fn put_back(&mut self, Completion { result, buffer, arrival, .. }: Completion) {
        if let Some(status) = result.map_or_else(|error| error.status(), Some) {
            self.worker.network.protocol.put_back(status, arrival, buffer.into_bytes());
        }
    }

    /// Leaves nobody waiting, even after a panic.
    fn wind_down(&mut self) -> Result<(), Error> {
        if self.worker.birth.is_inherited() {
            return Ok(());
        }
        if !std::thread::panicking() {
            // What was submitted before now is still carried out.
            self.take_commands(self.mailbox.backlog());
        }
        // No operation may end while the worker could still use its buffer, which may be raw.
        let result = self.worker.wind_down();
        self.deliver();
        self.mailbox.stop();
        for Running { slot, .. } in self.running.drain() {
            mailbox::refuse(&slot, mailbox::stopped(), Buffer::default());
        }
        self.event_waiters.drain(..).for_each(|waiter| drop(waiter.fill(Err(mailbox::stopped()))));
        result
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        _ = self.wind_down();
    }
}

impl AsFd for Driver {
    /// The worker's one descriptor.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.worker.as_fd()
    }
}

impl AsRawFd for Driver {
    fn as_raw_fd(&self) -> RawFd {
        self.worker.as_raw_fd()
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Driver").field(self.worker.address()).finish()
    }
}
