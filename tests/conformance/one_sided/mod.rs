//! One-sided access, and the regions that its tests aim at.

pub mod arrays;
pub mod atomics;
pub mod chaos;
pub mod copies;
pub mod counting;
pub mod denials;
pub mod interrupting;
pub mod lists;
pub mod ordering;
pub mod replaying;
pub mod reports;
pub mod revoking;
pub mod sharing;
pub mod signals;
pub mod tallies;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use selvedge::*;

use crate::rig::*;

/// More than any link holds while its reader is not driven.
const FLOOD: usize = 24 << 20;
const ONE: [u8; 8] = 1_u64.to_ne_bytes();

#[derive(Clone, Copy, Debug, PartialEq)]
enum Backing {
    Allocated,
    Registered,
}

const BACKINGS: [Backing; 2] = [Backing::Allocated, Backing::Registered];

impl Backing {
    fn make(self, context: &Context, len: usize, options: impl Into<RegionOptions>) -> Region {
        match self {
            Self::Allocated => context.allocate_region(len, options).unwrap(),
            Self::Registered => context.register_region(&mut vec![0; len], options).unwrap(),
        }
    }
}

/// A zeroed region with all rights, which `a` reaches through `a.other`.
struct Site {
    p: Pair,
    region: Region,
    backing: Backing,
    /// `a`'s other end is itself, and `b` takes no part.
    is_own: bool,
}

impl Site {
    fn new(p: Pair, backing: Backing, len: usize) -> Self {
        println!("{backing:?}");
        Self { region: backing.make(&p.contexts[1], len, Rights::ALL), p, backing, is_own: false }
    }

    fn own(link: Link, backing: Backing, len: usize) -> Self {
        println!("a worker's own region");
        let mut p = link.pair();
        let address = p.a.address().clone();
        p.a.other = p.a.peer(&address);
        Self { is_own: true, ..Self::new(p, backing, len) }
    }

    fn attached(mut self) -> Self {
        self.p.attach(&self.region);
        self
    }

    fn places(&self) -> impl Fn(u64) -> Access + Copy + use<> {
        self.p.places(&self.region)
    }

    fn another(&self, len: usize, options: impl Into<RegionOptions>) -> Region {
        self.backing.make(&self.p.contexts[1], len, options)
    }

    fn owner(&mut self) -> (&mut End, &Region) {
        (if self.is_own { &mut self.p.a } else { &mut self.p.b }, &self.region)
    }

    #[track_caller]
    fn on_owner(&mut self, request: Request) -> Completion {
        if self.is_own { self.p.on_a(request) } else { self.p.on_b(request) }
    }

    #[track_caller]
    fn revoke(&mut self) {
        let (owner, region) = self.owner();
        let revoke = owner.revoke(region, 0);
        self.on_owner(revoke).result.unwrap();
    }
}

impl Link {
    /// Regions of `b`'s, of each backing.
    fn far_sites(self, len: usize) -> impl Iterator<Item = Site> {
        BACKINGS.into_iter().map(move |backing| Site::new(self.pair(), backing, len))
    }

    /// The same, and `a`'s own. Its link to itself is always the same, so one transport does those.
    fn sites(self, len: usize) -> impl Iterator<Item = Site> {
        let own = BACKINGS.into_iter().filter(move |_| self == Self::Shm);
        self.far_sites(len).chain(own.map(move |backing| Site::own(self, backing, len)))
    }

    /// A region that every access needs `b`'s progress for, and that `a` has attached to.
    fn framed_site(self, len: usize) -> Site {
        Site::new(self.pair_with(&[("kernel_copy", "off")]), Backing::Registered, len).attached()
    }
}

impl Pair {
    fn places(&self, region: &Region) -> impl Fn(u64) -> Access + Copy + use<> {
        let (peer, key) = (self.a.other, region.key());
        move |offset| Access::new(peer, key, offset)
    }

    /// Starts an operation of `a`'s, and drives both ends until it has ended.
    #[track_caller]
    fn run(&mut self, start: impl FnOnce(&mut Worker) -> Request) -> Completion {
        let request = start(&mut self.a);
        self.on_a(request)
    }

    #[track_caller]
    fn succeed(&mut self, start: impl FnOnce(&mut Worker) -> Request) -> Status {
        self.run(start).result.unwrap()
    }

    #[track_caller]
    fn attach(&mut self, region: &Region) {
        let peer = self.a.other;
        assert_eq!(self.succeed(|a| a.attach(peer, region.key(), 0)).len, region.len());
    }

    #[track_caller]
    fn flush_memory(&mut self) {
        let peer = self.a.other;
        self.succeed(|a| a.flush_memory(Some(peer), 0));
    }

    #[track_caller]
    fn fetch(&mut self, access: Access, atomic: Atomic) -> u64 {
        self.succeed(|a| a.fetch(access, atomic, 0)).immediate.unwrap()
    }

    /// Repeats a try of `a`'s until it is taken or fails.
    #[track_caller]
    fn verdict(&mut self, attempt: impl Fn(&mut Worker) -> Result<(), Error>) -> Option<ErrorKind> {
        self.until_some(|p| {
            let kind = attempt(&mut p.a).err().map(|error| error.kind());
            (kind != Some(ErrorKind::WouldBlock)).then_some(kind)
        })
    }
}

impl End {
    #[track_caller]
    fn step_until(&mut self, done: impl Fn() -> bool) {
        spin_until(|| {
            self.step();
            done()
        });
    }

    /// Enough progress for anything that does not need the other end.
    fn step_alone(&mut self) {
        (0..20).for_each(|_| self.step());
    }
}

fn contents(region: &Region) -> Vec<u8> {
    let mut bytes = vec![0; region.len()];
    region.read(0, &mut bytes).unwrap();
    bytes
}

fn word(region: &Region, offset: u64) -> u64 {
    region.atomic_u64(offset).unwrap().load(SeqCst)
}

fn increment() -> Atomic {
    Atomic::add(1_u64)
}

/// Runs `body` while each of the ends waits for work on a thread of its own.
fn serving<T>(ends: impl IntoIterator<Item = End>, body: impl FnOnce() -> T) -> T {
    /// Stops the threads even if `body` panics.
    struct Stop<'a>(&'a AtomicBool, Vec<Waker>);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, SeqCst);
            self.1.iter().for_each(Waker::wake);
        }
    }
    let is_over = &AtomicBool::new(false);
    std::thread::scope(|scope| {
        let mut stop = Stop(is_over, Vec::new());
        for mut end in ends {
            stop.1.push(end.waker());
            scope.spawn(move || {
                while !is_over.load(SeqCst) {
                    end.wait(None);
                    end.step();
                }
            });
        }
        body()
    })
}
