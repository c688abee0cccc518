//! The kinds of link, and how the tests get workers that are joined by each.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::time::{Duration, Instant};

use selvedge::sim::{self, Cable, Conditions};
use selvedge::*;

use crate::fabric::devices_setting;
use crate::hardship::Hardship;
pub use crate::pair::{End, Pair};
pub use crate::pattern::{check, pattern};

/// Eager on every link.
pub const SHORT: usize = 48;
/// A rendezvous of several chunks on every link.
pub const LONG: usize = 1_500_001;
/// Only turns a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub type Settings<'a> = &'a [(&'a str, &'a str)];

pub const NO_SPIN: Settings = &[("spin", "0")];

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

#[track_caller]
pub fn failure(completion: Completion) -> (ErrorKind, Outcome) {
    let error = completion.result.unwrap_err();
    (error.kind(), error.outcome())
}
