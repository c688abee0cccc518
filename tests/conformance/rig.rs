//! Linked workers for the tests, driven from one thread unless a test moves them apart.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant};

use selvedge::sim::{self, Cable, Conditions};
use selvedge::*;

use crate::fabric::devices_setting;
use crate::hardship::Hardship;
pub use crate::pattern::{check, pattern};

/// Eager on every link.
pub const SHORT: usize = 48;
/// A rendezvous of several chunks on every link.
pub const LONG: usize = 1_500_001;
/// Only turns a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub type Settings<'a> = &'a [(&'a str, &'a str)];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Link {
    Shm,
    ShmWithoutKernelCopy,
    Uring,
    Epoll,
    Verbs(Hardship),
    Simulated,
}

impl Link {
    pub fn transport(self) -> Transport {
        match self {
            Self::Shm | Self::ShmWithoutKernelCopy => Transport::Shm,
            Self::Uring => Transport::Uring,
            Self::Epoll => Transport::Epoll,
            Self::Verbs(_) => Transport::Verbs,
            Self::Simulated => Transport::Local,
        }
    }

    /// One for each end. They differ only where the ends can have an adapter each.
    pub fn contexts(self, settings: Settings) -> [Context; 2] {
        if let Self::Verbs(hardship) = self {
            return [0, 1].map(|end| {
                let devices = devices_setting(end);
                self.context(&[&[("devices", &*devices)], hardship.settings(), settings].concat())
            });
        }
        let context = self.context(settings);
        [context.clone(), context]
    }

    fn context(self, settings: Settings) -> Context {
        let name = if self == Self::Simulated { "epoll" } else { self.transport().name() };
        // Most tests drop both workers on one thread, where lingering could achieve nothing.
        let builder = Context::builder()
            .force("transports", name)
            .force("devices", "lo")
            .force("kernel_copy", if self == Self::ShmWithoutKernelCopy { "off" } else { "on" })
            .force("eager_max", "auto")
            .force("memory_budget", "64MiB")
            .force("linger", "0");
        settings.iter().fold(builder, |all, (name, value)| all.force(name, value)).build().unwrap()
    }

    pub fn why_unusable(self) -> Option<String> {
        let mut all = self.context(&[]).transports().into_iter();
        all.find(|one| one.transport == self.transport())?.unusable
    }

    pub fn run(self, test: fn(Self)) {
        if let Self::Verbs(hardship) = self {
            return hardship.run(|| test(self));
        }
        match self.why_unusable() {
            Some(why) => cannot_run(&why),
            None => test(self),
        }
    }

    pub fn pair(self) -> Pair {
        self.pair_with(&[])
    }

    pub fn pair_with(self, settings: Settings) -> Pair {
        self.pair_in(self.contexts(settings))
    }

    pub fn unequal_pair(self, of_a: Settings, of_b: Settings) -> Pair {
        let ([a, _], [_, b]) = (self.contexts(of_a), self.contexts(of_b));
        self.pair_in([a, b])
    }

    /// Two workers that know of each other, and will link on first use.
    pub fn strangers(self) -> Pair {
        let contexts = self.contexts(&[]);
        let [mut a, mut b] = workers(&contexts);
        let (to_b, to_a) = (a.peer(b.address()), b.peer(a.address()));
        Pair { a: End::new(a, to_b), b: End::new(b, to_a), contexts, cable: None }
    }

    /// A worker whose other end is itself.
    pub fn lone_end(self, settings: Settings) -> End {
        let mut worker = self.contexts(settings)[0].worker().unwrap();
        let myself = worker.peer(&worker.address().clone());
        End::new(worker, myself)
    }

    fn pair_in(self, contexts: [Context; 2]) -> Pair {
        let [mut a, mut b] = workers(&contexts);
        let (to_b, to_a, cable) = self.join(&mut a, &mut b);
        Pair { a: End::new(a, to_b), b: End::new(b, to_a), contexts, cable }
    }

    /// Gives `a`'s handle for `b`, and `b`'s for `a`.
    pub fn join(self, a: &mut Worker, b: &mut Worker) -> (Peer, Peer, Option<Cable>) {
        let (to_b, to_a) = (a.peer(b.address()), b.peer(a.address()));
        let cable = (self == Self::Simulated).then(|| {
            let seed = seed();
            let ([one, other], cable) = sim::pair(Conditions::from_seed(seed), seed);
            a.link_simulated(b.address(), one);
            b.link_simulated(a.address(), other);
            cable
        });
        let connect = a.connect(to_b, 0);
        spin_until(|| {
            a.progress();
            b.progress();
            a.path(to_b).is_some() && b.path(to_a).is_some()
        });
        a.wait_for(connect).result.unwrap();
        assert_eq!(a.path(to_b).unwrap().transport, self.transport());
        assert_eq!(b.path(to_a).unwrap().transport, self.transport());
        (to_b, to_a, cable)
    }
}

pub fn workers(contexts: &[Context; 2]) -> [Worker; 2] {
    contexts.each_ref().map(|context| context.worker().unwrap())
}

/// Each test has conditions of its own, and `CONFORMANCE_SEED` gives all of them others.
fn seed() -> u64 {
    let mut hasher = DefaultHasher::new();
    (std::thread::current().name(), std::env::var("CONFORMANCE_SEED").ok()).hash(&mut hasher);
    println!("simulating {:?}", Conditions::from_seed(hasher.finish()));
    hasher.finish()
}

pub fn cannot_run(why: &str) {
    assert!(std::env::var_os("CI").is_none(), "this test cannot run: {why}");
    // The harness would hide `eprintln!` for a test that passes.
    _ = writeln!(std::io::stderr(), "SKIPPED {:?}: {why}", std::thread::current().name());
}

pub fn far() -> Instant {
    Instant::now() + PATIENCE
}

pub fn soon() -> Instant {
    Instant::now() + Duration::from_millis(20)
}

#[track_caller]
pub fn spin_until(mut done: impl FnMut() -> bool) {
    let give_up = far();
    while !done() {
        assert!(Instant::now() < give_up, "it never happened");
    }
}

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
        // Without progress in between, the close is never announced.
        let close = self.a.close_other();
        self.a.cancel(close);
        assert_eq!(failure(self.on_a(close)), (ErrorKind::Cancelled, Outcome::Unknown));
    }

    pub fn eager_max(&self) -> usize {
        self.a.path(self.a.other).unwrap().sizes[0].to.unwrap()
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

#[track_caller]
pub fn failure(completion: Completion) -> (ErrorKind, Outcome) {
    let error = completion.result.unwrap_err();
    (error.kind(), error.outcome())
}
