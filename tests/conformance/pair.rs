//! Two workers, driven in turn from one thread.

use std::collections::HashMap;
use std::ops::{Deref, DerefMut};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use selvedge::sim::Cable;
use selvedge::*;

use crate::rig::{PATIENCE, failure, far, spin_until};

/// A worker, its handle for the other end, and the completions that no test has asked for yet.
pub struct End {
    pub worker: Worker,
    pub other: Peer,
    done: HashMap<Request, Completion>,
}

impl End {
    pub fn new(worker: Worker, other: Peer) -> Self {
        Self { worker, other, done: HashMap::new() }
    }

    pub fn to(&self, tag: u64) -> Envelope {
        Envelope::new(self.other, tag)
    }

    pub fn put(&mut self, tag: u64, buffer: impl Into<Buffer>) -> Request {
        self.worker.send(self.to(tag), buffer, 0)
    }

    pub fn get(&mut self, tag: u64, room: usize) -> Request {
        self.worker.receive(Selector::tag(tag), Vec::with_capacity(room), 0)
    }

    pub fn flush_other(&mut self) -> Request {
        self.worker.flush(self.other, 0)
    }

    pub fn close_other(&mut self) -> Request {
        self.worker.close(self.other, 0)
    }

    fn abandon_other(&mut self) {
        // Without progress in between, the close is never announced.
        let close = self.close_other();
        self.cancel(close);
        assert_eq!(failure(self.finish(close)), (ErrorKind::Cancelled, Outcome::Unknown));
    }

    pub fn counts(&self) -> Counters {
        self.counters(self.other).unwrap()
    }

    pub fn step(&mut self) {
        self.worker.progress();
        while let Some(completion) = self.worker.next_completion() {
            assert!(self.done.insert(completion.request, completion).is_none(), "it ended twice");
        }
    }

    pub fn has_ended(&self, request: Request) -> bool {
        self.done.contains_key(&request)
    }

    pub fn unclaimed_completions(&self) -> usize {
        self.done.len()
    }

    /// Drives this end alone until the operation ends.
    #[track_caller]
    pub fn finish(&mut self, request: Request) -> Completion {
        let give_up = far();
        loop {
            self.step();
            if let Some(completion) = self.done.remove(&request) {
                return completion;
            }
            assert!(Instant::now() < give_up, "it never ended");
            assert!(self.worker.wait(Some(PATIENCE)), "no news came");
        }
    }

    /// Drives this end until a thread that depends on it has ended, and joins that.
    #[track_caller]
    pub fn step_until_finished<T>(&mut self, thread: JoinHandle<T>) -> T {
        spin_until(|| {
            self.step();
            thread.is_finished()
        });
        thread.join().unwrap()
    }

    /// It takes the events.
    pub fn has_seen_a_failure(&mut self) -> bool {
        self.events().iter().any(|event| matches!(event, Event::Failed { .. }))
    }

    pub fn events(&mut self) -> Vec<Event> {
        std::iter::from_fn(|| self.next_event()).collect()
    }
}

impl Deref for End {
    type Target = Worker;

    fn deref(&self) -> &Worker {
        &self.worker
    }
}

impl DerefMut for End {
    fn deref_mut(&mut self) -> &mut Worker {
        &mut self.worker
    }
}

pub struct Pair {
    pub a: End,
    pub b: End,
    pub contexts: [Context; 2],
    pub cable: Option<Cable>,
}

impl Pair {
    pub fn step(&mut self) {
        self.a.step();
        self.b.step();
    }

    #[track_caller]
    pub fn until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        spin_until(|| {
            done(self) || {
                self.step();
                false
            }
        });
    }

    /// Drives both ends until `look` finds something.
    #[track_caller]
    pub fn until_some<T>(&mut self, mut look: impl FnMut(&mut Self) -> Option<T>) -> T {
        let mut found = None;
        self.until(|pair| {
            found = look(pair);
            found.is_some()
        });
        found.unwrap()
    }

    #[track_caller]
    pub fn on_a(&mut self, request: Request) -> Completion {
        self.until(|pair| pair.a.has_ended(request));
        self.a.done.remove(&request).unwrap()
    }

    #[track_caller]
    pub fn on_b(&mut self, request: Request) -> Completion {
        self.until(|pair| pair.b.has_ended(request));
        self.b.done.remove(&request).unwrap()
    }

    /// Receives on `b`, whatever the length.
    #[track_caller]
    pub fn take(&mut self, selector: Selector) -> Completion {
        let receive = self.b.receive_vec(selector, 0);
        self.on_b(receive)
    }

    /// A round trip on a channel of its own, so that each end has seen what the other had said.
    #[track_caller]
    pub fn settle(&mut self) {
        let marker = Selector::any().channel(999);
        let there = self.a.worker.send(self.a.to(0).channel(999), Vec::new(), 0);
        self.take(marker).result.unwrap();
        let answer = self.b.worker.send(self.b.to(0).channel(999), Vec::new(), 0);
        let back = self.a.receive_vec(marker, 0);
        for done in [self.on_a(back), self.on_a(there), self.on_b(answer)] {
            done.result.unwrap();
        }
    }

    /// Ends the link so that `b` takes `a` for dead.
    pub fn fail_a(&mut self) {
        if let Some(cable) = &self.cable {
            return cable.cut();
        }
        self.a.abandon_other();
    }

    /// The same the other way round.
    pub fn fail_b(&mut self) {
        if let Some(cable) = &self.cable {
            return cable.cut();
        }
        self.b.abandon_other();
    }

    /// Long enough for both ends to park the link, and give their memory back.
    pub fn stay_quiet(&mut self) {
        let until = Instant::now() + Duration::from_millis(900);
        while Instant::now() < until {
            self.step();
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    pub fn eager_max(&self) -> usize {
        let sizes = self.a.path(self.a.other).unwrap().sizes;
        sizes.iter().rfind(|range| range.plain == Method::Eager).unwrap().to.unwrap()
    }

    #[track_caller]
    pub fn try_send(&mut self, envelope: Envelope, bytes: &[u8]) {
        self.retry(|a| a.try_send(envelope, bytes));
    }

    /// Repeats a try-send of `a`'s until there is room for it.
    #[track_caller]
    pub fn retry(&mut self, mut attempt: impl FnMut(&mut End) -> Result<(), Error>) {
        self.until(|pair| match attempt(&mut pair.a) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => false,
            result => result.map(|()| true).unwrap(),
        });
    }
}
