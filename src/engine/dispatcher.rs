//! Carries out handles' commands on one worker, and gives their results back.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use selvedge_core::MAX_EVENTS;
use slab::Slab;

use super::mailbox::{self, Command, EventSlot, Mailbox, Slot, Start};
use crate::sharing::BRIEF;
use crate::{Buffer, Claim, Completion, Error, Event, Request, Selector, Worker};

/// Commands taken between two rounds of progress, which is also the largest batch of sends.
const COMMANDS_PER_TURN: usize = 256;

struct Running {
    request: Request,
    /// `None` while the thread that has the worker waits for it, and takes it from `own`.
    slot: Option<Slot>,
    is_receive: bool,
}

pub(super) struct Dispatcher {
    pub worker: Worker,
    /// By token.
    running: Slab<Running>,
    own: Option<Completion>,
    event_waiters: VecDeque<EventSlot>,
    /// In the order of their places, and older than any that the worker still has.
    returned_events: VecDeque<(u64, Event)>,
    events_taken: u64,
}

impl Dispatcher {
    pub fn new(worker: Worker) -> Self {
        let (running, event_waiters, returned_events, events_taken) = Default::default();
        Self { worker, running, own: None, event_waiters, returned_events, events_taken }
    }

    /// Gives their count.
    #[inline]
    pub fn take_commands(&mut self, mailbox: &Mailbox) -> usize {
        // Popping an empty queue costs a fence, which would slow every poll.
        if mailbox.is_empty() { 0 } else { self.take_up_to(COMMANDS_PER_TURN, mailbox) }
    }

    fn take_up_to(&mut self, most: usize, mailbox: &Mailbox) -> usize {
        (0..most).map_while(|_| mailbox.next().map(|command| self.obey(command))).count()
    }

    /// Whether a command is over too soon to keep its caller from computing.
    pub fn is_brief(&mut self, command: &Command) -> bool {
        match command {
            Command::Start(Start::Receive(selector, _), _) => self.is_brief_receive(selector),
            Command::Start(
                Start::Send(_, buffer)
                | Start::Active(.., buffer)
                | Start::Call(.., buffer)
                | Start::Put(_, buffer)
                | Start::Get(_, buffer),
                _,
            ) => buffer.len() <= BRIEF,
            Command::Start(Start::Collective(it), _) => it.1.buffer_len() <= BRIEF,
            // The payload is dropped at once, and its owner may need a lock that the caller holds.
            Command::Reply(_, payload) => payload.len() <= BRIEF && !payload.has_owner(),
            Command::Start(Start::Atomic(..) | Start::Fetch(..), _)
            | Command::Limit(_, Some(_))
            | Command::Open(..) => true,
            _ => false,
        }
    }

    #[inline]
    pub fn is_brief_receive(&mut self, selector: &Selector) -> bool {
        let waiting = self.worker.network.protocol.probe(selector);
        waiting.is_ok_and(|status| status.is_none_or(|status| status.len <= BRIEF))
    }

    /// Starts a receive for the thread that has the worker, and gives its token. That thread must
    /// call [`take_own`](Self::take_own) before it lets go.
    #[inline]
    pub fn receive_own(&mut self, selector: Selector, buffer: Option<Buffer>) -> usize {
        let token = self.running.vacant_key() as u64;
        let request = match buffer {
            Some(buffer) => self.worker.receive(selector, buffer, token),
            None => self.worker.receive_vec(selector, token),
        };
        self.running.insert(Running { request, slot: None, is_receive: true })
    }

    /// Gives its completion, or else the slot that is to get it.
    #[inline]
    pub fn take_own(&mut self, token: usize, mailbox: &Mailbox) -> Result<Completion, Slot> {
        self.own.take().ok_or_else(|| {
            let (running, slot) = (&mut self.running[token], mailbox.new_slot());
            slot.request.get_or_init(|| running.request);
            running.slot.insert(slot).clone()
        })
    }

    pub fn obey(&mut self, command: Command) {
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
            Command::Open(door, peer, port) => self.worker.open_stream_at(&door, peer, port),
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
            Start::Collective(it) => worker.collective(&it.0, it.1, token),
            Start::With(start) => start(worker, token),
        };
        slot.request.get_or_init(|| request);
        self.running.insert(Running { request, slot: Some(slot), is_receive });
    }

    /// Gives results to their operations, and counts the completions.
    pub fn deliver(&mut self) -> usize {
        let mut count = 0;
        while let Some(mut completion) = self.worker.next_completion() {
            count += 1;
            let index = std::mem::take(&mut completion.token) as usize;
            // The worker may have had operations before it had a driver.
            if !self.running.get(index).is_some_and(|it| it.request == completion.request) {
                continue;
            }
            let Running { slot: Some(slot), is_receive, .. } = self.running.remove(index) else {
                self.own = Some(completion);
                continue;
            };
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
        count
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
    pub fn wind_down(mut self, mailbox: &Mailbox) -> Result<(), Error> {
        if !std::thread::panicking() {
            // What was submitted before now is still carried out.
            self.take_up_to(mailbox.backlog(), mailbox);
        }
        // No operation may end while the worker could still use its buffer, which may be raw.
        let result = self.worker.wind_down();
        self.deliver();
        mailbox.stop();
        for slot in self.running.drain().filter_map(|running| running.slot) {
            mailbox::refuse(&slot, mailbox::stopped(), Buffer::default());
        }
        self.event_waiters.drain(..).for_each(|waiter| drop(waiter.fill(Err(mailbox::stopped()))));
        result
    }
}
