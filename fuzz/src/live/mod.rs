//! Three public workers on one thread: a victim, a rogue and an honest bystander.
//!
//! The rogue is a real worker too, so a few bytes of input reach deep states. It misbehaves because
//! a target meddles with what passes between it and the victim.

mod bystander;
mod collectives;
mod handlers;
mod party;
mod program;
mod streams;

use std::pin::Pin;
use std::task::{self, Poll, Waker};
use std::time::Duration;

use bystander::Bystander;
pub use party::{Party, Promise};
use program::Program;
use selvedge::{Context, Event, Job, Peer, Team};

use crate::input::Input;

const STREAM_BUFFER: usize = 4096;
/// Longer inputs are cut short, so that none takes long or runs out of descriptors.
const MOST_STEPS: usize = 200;

thread_local! {
    static CONTEXTS: [Context; 3] = [(); 3].map(|()| context());
}

fn context() -> Context {
    let settings = [
        ("transports", "shm"),
        ("devices", "lo"),
        // An address that came from the input must never be followed.
        ("kernel_copy", "off"),
        ("eager_max", "1000"),
        ("memory_budget", "256KiB"),
        ("linger", "0"),
    ];
    let builder = Context::builder().force("stream_buffer", STREAM_BUFFER);
    settings.iter().fold(builder, |it, (name, value)| it.force(name, value)).build().unwrap()
}

/// The victim, the rogue or the bystander, in that order.
pub fn party(role: usize) -> Party {
    CONTEXTS.with(|contexts| Party::new(&contexts[role]))
}

/// It counts tries and not time, so a process that is slow or stopped does not fail.
pub fn patiently(what: &str, mut is_done: impl FnMut() -> bool) {
    for tries in 0..25_000 {
        if is_done() {
            return;
        }
        if tries > 20_000 {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
    panic!("{what} never ended");
}

fn poll_once<F: Future + Unpin>(future: &mut F) -> Option<F::Output> {
    match Pin::new(future).poll(&mut task::Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}

fn teams_of(parties: [&mut Party; 2]) -> [Team; 2] {
    let addresses = parties.each_ref().map(|party| party.worker.address().clone());
    [0, 1].map(|rank| {
        let job = Job::new(rank, addresses.to_vec()).unwrap();
        Team::new(&mut parties[rank].worker, &job).unwrap()
    })
}

/// What lies between the victim and the rogue.
pub trait Meddler {
    /// Whether it uses sockets, which a worker looks at only now and then unless it has slept.
    const HAS_SOCKETS: bool;
    /// Passes on what either side has sent, untouched.
    fn carry(&mut self) {}
    /// Runs the workers' and the programs' steps.
    fn watch(&mut self, step: impl FnOnce()) {
        step();
    }
    fn meddle(&mut self, input: &mut Input);
    /// Ends the rogue, which `leave` drops.
    fn kill(self, leave: impl FnOnce());
}

pub struct Scene {
    victim: Program,
    bystander: Bystander,
}

impl Scene {
    /// Each pair of handles has the victim's first.
    pub fn play<M: Meddler>(
        mut victim: Party,
        (mut rogue, rogues_peers): (Party, [Peer; 2]),
        (honest, honest_peers): (Party, [Peer; 2]),
        mut meddler: M,
        input: &mut Input,
    ) {
        let bystander = Bystander::new(&mut victim, honest, honest_peers);
        let [victims_team, rogues_team] = teams_of([&mut victim, &mut rogue]);
        let mut rogue = Program::new(rogue, rogues_peers[1], rogues_team);
        let mut scene =
            Self { victim: Program::new(victim, rogues_peers[0], victims_team), bystander };
        let mut is_fair = true;
        for _ in 0..MOST_STEPS {
            if input.is_spent() {
                break;
            }
            match input.below(32) {
                ..8 => {
                    meddler.meddle(input);
                    is_fair = false;
                }
                8..11 => scene.round(&mut rogue, &mut meddler, 1),
                11..14 => scene.round(&mut rogue, &mut meddler, 6),
                14 => meddler.carry(),
                action => meddler.watch(|| scene.step::<M>(&mut rogue, action, input)),
            }
            let partings = [&scene.victim, &rogue].map(|it| &it.party.partings);
            let may_part = !is_fair || scene.victim.has_closed || rogue.has_closed;
            assert!(may_part || partings.iter().all(|it| it.is_empty()), "{partings:?}");
        }
        scene.until::<M>("honest traffic beside a stalled peer", Self::is_honestly_served);
        let desk = rogue.desk.clone();
        meddler.kill(|| drop(rogue));
        assert_eq!(desk.lock().unwrap().receiving, 0, "a dropped worker lost a continuation");
        scene.finish::<M>();
    }

    fn step<M: Meddler>(&mut self, rogue: &mut Program, action: usize, input: &mut Input) {
        match action {
            15..19 => self.victim.act(input),
            19..23 => rogue.act(input),
            23..26 => {
                rogue.act(&mut Input(input.0));
                self.victim.act(input);
            }
            26 | 27 => _ = self.victim.party.turn(),
            28 => _ = rogue.party.turn(),
            29 if M::HAS_SOCKETS => {
                _ = [&mut self.victim, rogue][input.below(2)].party.worker.arm()
            }
            _ => {
                let (kind, len) = (input.below(bystander::KINDS), input.length());
                self.bystander.begin(&mut self.victim.party, kind, len);
            }
        }
    }

    fn round(&mut self, rogue: &mut Program, meddler: &mut impl Meddler, times: usize) {
        for _ in 0..times {
            for party in [&mut self.victim.party, &mut rogue.party] {
                meddler.carry();
                meddler.watch(|| _ = party.turn());
            }
            self.bystander.turn();
        }
    }

    /// Drives all but the rogue, until the victim has no work and `is_done`.
    fn until<M: Meddler>(&mut self, what: &str, is_done: impl Fn(&Self) -> bool) {
        let mut was_idle = false;
        patiently(what, || {
            let victim = &mut self.victim.party;
            if was_idle && M::HAS_SOCKETS {
                _ = victim.worker.arm();
            }
            let is_resting = !victim.turn();
            was_idle = !self.bystander.turn() && is_resting;
            is_resting && is_done(self)
        });
    }

    fn is_honestly_served(&self) -> bool {
        self.bystander.is_served_by(&self.victim.party)
    }

    fn finish<M: Meddler>(mut self) {
        for kind in 0..bystander::KINDS {
            self.bystander.begin(&mut self.victim.party, kind, 10);
        }
        self.until::<M>("what waited for a dead peer", |scene| {
            let Party { partings, pending, .. } = &scene.victim.party;
            !partings.is_empty() && !pending.iter().any(|it| matches!(it.promise, Promise::Ends))
        });
        self.until::<M>("honest traffic after a death", Self::is_honestly_served);
        let Party { worker, pending, .. } = &mut self.victim.party;
        pending.iter().for_each(|it| worker.cancel(it.request));
        self.until::<M>("a cancelled operation", |scene| scene.victim.party.pending.is_empty());

        match self.victim.party.partings[..] {
            [Event::Closed { peer, .. } | Event::Failed { peer, .. }]
                if peer == self.victim.peer => {}
            ref others => panic!("not just the rogue ended, and once: {others:?}"),
        }
        self.victim.check_ended();
        self.bystander.check();
    }
}
