//! The loop of one progress thread.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use selvedge_core::MAX_EVENTS;

use super::mailbox::{self, Command, EventSlot, Mailbox, Slot, Start};
use crate::{Buffer, Claim, Completion, Event, Worker};

/// Commands taken between two rounds of progress, which is also the largest batch of sends.
const COMMANDS_PER_TURN: usize = 256;

struct Running {
    slot: Slot,
    is_receive: bool,
}

struct Driver {
    worker: Worker,
    mailbox: Arc<Mailbox>,
    /// By token.
    running: Vec<Option<Running>>,
    free: Vec<usize>,
    event_waiters: VecDeque<EventSlot>,
    /// In the order of their places, and older than any that the worker still has.
    returned_events: VecDeque<(u64, Event)>,
    events_taken: u64,
}

pub(super) fn run(worker: Worker, mailbox: Arc<Mailbox>) {
    let (running, free, event_waiters, returned_events, events_taken) = Default::default();
    let mut driver =
        Driver { worker, mailbox, running, free, event_waiters, returned_events, events_taken };
    while !driver.mailbox.is_stopping() {
        if driver.take_commands(COMMANDS_PER_TURN) > 0 {
            driver.worker.progress();
        } else {
            driver.worker.wait(None);
        }
        driver.deliver();
    }
    // What was submitted before the engine was dropped is still carried out.
    driver.take_commands(driver.mailbox.backlog());
    driver.worker.wind_down();
    driver.deliver();
}

impl Driver {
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
            Command::Call(call) => call(Ok(&mut self.worker)),
        }
    }

    fn start(&mut self, start: Start, slot: Slot) {
        let index = self.free.pop().unwrap_or_else(|| {
            self.running.push(None);
            self.running.len() - 1
        });
        let (worker, token) = (&mut self.worker, index as u64);
        let is_receive = matches!(start, Start::Receive(..));
        let request = match start {
            Start::Send(envelope, buffer) => worker.send(envelope, buffer, token),
            Start::Receive(selector, Some(buffer)) => worker.receive(selector, buffer, token),
            Start::Receive(selector, None) => worker.receive_vec(selector, token),
            Start::Connect(peer) => worker.connect(peer, token),
            Start::Dial(host_port) => worker.dial(&host_port, token),
            Start::Flush(peer) => worker.flush(peer, token),
            Start::Close(peer) => worker.close(peer, token),
        };
        slot.request.get_or_init(|| request);
        self.running[index] = Some(Running { slot, is_receive });
    }

    fn deliver(&mut self) {
        while let Some(mut completion) = self.worker.next_completion() {
            let index = std::mem::take(&mut completion.token) as usize;
            let Some(Running { slot, is_receive }) = self.running[index].take() else { continue };
            self.free.push(index);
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
            self.worker.network.protocol.put_back(status, arrival, buffer.into_vec());
        }
    }
}

impl Drop for Driver {
    /// Leaves nobody waiting, even after a panic.
    fn drop(&mut self) {
        self.mailbox.stop();
        for Running { slot, .. } in self.running.drain(..).flatten() {
            mailbox::refuse(&slot, Buffer::default());
        }
        self.event_waiters.drain(..).for_each(|waiter| drop(waiter.fill(Err(mailbox::stopped()))));
    }
}
