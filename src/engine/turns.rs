//! What the holder of a shared worker's lock does, and how it leaves the worker.
//!
//! Nobody lets go of the lock unless something will bring the driver back: see [`Mode`]. So a caller
//! that stops polling, or computes for a long time, never strands the worker.

use std::time::{Duration, Instant};

use super::dispatcher::Dispatcher;
use super::lead::OpenTo;
use super::mailbox::{Command, Mailbox, Slot};
use super::shared::Shared;
use crate::polling::budget::{Budget, Limits};
use crate::polling::yield_policy::is_contended;
use crate::{Buffer, Completion, Envelope, Error, Selector, Worker, parking};

/// The longest that a task polls before its executor's other tasks get their turn.
const SLICE: Duration = Duration::from_micros(4);
const POLLS_PER_LOOK: u32 = 8;
/// The longest that a worker goes unattended after its leader has stopped polling.
const LEASE: Duration = Duration::from_millis(1);
/// A waiter that led this lately is likely to be back.
const LATELY: Duration = Duration::from_micros(100);
/// Submissions with no turn between them, after which the driver is woken to batch the rest.
const BURST: u8 = 8;
/// Arming fails whenever it finds work, which is mostly the last of it.
const TRIES_TO_ARM: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    /// The driver will take another turn unasked.
    Awake,
    /// Only the driver may make progress. A visitor has made the descriptor readable, which progress
    /// could undo, or the worker is armed and takes no visitors.
    Called,
    /// A leader polls, so links do not wake the driver. An alarm does, once the leader stops putting it off.
    Leased,
    /// Any news wakes the driver.
    Armed,
}

impl Mode {
    pub const ALL: [Self; 4] = [Self::Awake, Self::Called, Self::Leased, Self::Armed];

    #[inline]
    pub fn is_asleep(self) -> bool {
        matches!(self, Self::Leased | Self::Armed)
    }
}

/// What the driver or the leader is to do after a turn.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Next {
    Work,
    Poll,
    Sleep,
}

#[derive(PartialEq)]
enum Slice {
    /// The count of commands or of completions, whichever is more.
    Worked(usize),
    Idle,
    BudgetSpent,
}

impl Slice {
    fn next(&self) -> Next {
        if *self == Self::Idle { Next::Poll } else { Next::Work }
    }
}

pub(super) struct State {
    dispatcher: Dispatcher,
    budget: Budget,
    /// When the clock was last read.
    now: Instant,
    led_at: Option<Instant>,
    /// The last turn was a leader's.
    is_gap_a_leaders: bool,
    renew_lease_at: Instant,
    burst: u8,
    /// Callers on any thread may drive the worker.
    is_open_to_visits: bool,
}

impl State {
    pub fn new(worker: Worker) -> Self {
        let now = Instant::now();
        Self {
            dispatcher: Dispatcher::new(worker),
            budget: Budget::default(),
            now,
            led_at: None,
            is_gap_a_leaders: false,
            renew_lease_at: now,
            burst: 0,
            is_open_to_visits: false,
        }
    }

    #[inline]
    pub fn worker(&mut self) -> &mut Worker {
        &mut self.dispatcher.worker
    }

    /// A turn of a host's own loop, which expects every call to go through it. True if it may sleep.
    pub fn turn_alone(&mut self, shared: &Shared) -> bool {
        // Tasks that were woken are about to submit more, which costs less before arming.
        self.step(&shared.mailbox).is_none() && self.worker().arm()
    }

    /// A turn of a driver's task or thread.
    pub fn turn_as_owner(&mut self, shared: &Shared, is_readable: bool) -> Next {
        self.get_up(shared, is_readable);
        self.offer_lead(shared);
        let was_led = self.led_at.is_some_and(|it| self.now.saturating_duration_since(it) < LATELY);
        let steps_aside = (shared.lead.take_knock() || was_led) && shared.lead.is_held();
        if steps_aside {
            self.worker().network.take_wake();
        }
        let slice = self.poll(&shared.mailbox, || steps_aside);
        let is_done = match slice {
            Slice::Worked(count) => count <= 1 && !self.budget.has_any(),
            Slice::Idle => false,
            Slice::BudgetSpent => true,
        };
        if is_done {
            return if self.fall_asleep(shared) { Next::Sleep } else { Next::Work };
        }
        if steps_aside && self.lease(shared) { Next::Sleep } else { slice.next() }
    }

    fn offer_lead(&self, shared: &Shared) {
        // An engine that is told to poll for seconds has a core of its own.
        shared.lead.set_open(match self.is_open_to_visits && !self.budget.limits.is_fixed {
            true if self.budget.is_ample() => OpenTo::All,
            true if self.budget.has_any() => OpenTo::Threads,
            _ => OpenTo::Nobody,
        });
    }

    /// Leaves the worker to its leader, and says whether it could.
    fn lease(&mut self, shared: &Shared) -> bool {
        let can = !shared.mailbox.needs_driver() && self.worker().network.doze();
        if can {
            self.renew_lease();
            shared.set_mode(Mode::Leased);
        }
        can
    }

    /// For a leader that is about to sleep. `None` if the driver has to be woken.
    pub fn end_lease(&mut self, shared: &Shared) -> Option<()> {
        (shared.mode() == Mode::Leased).then_some(())?;
        (self.now, self.is_gap_a_leaders) = (Instant::now(), false);
        if !self.fall_asleep(shared) {
            self.call_driver(shared);
        }
        Some(())
    }

    fn get_up(&mut self, shared: &Shared, is_readable: bool) {
        (self.now, self.burst) = (Instant::now(), 0);
        if std::mem::take(&mut self.is_gap_a_leaders) {
            // The driver might have heard in time, since it lets the thread's other tasks run.
            self.budget.forgive();
        }
        let worker = &mut self.dispatcher.worker;
        worker.hold_handlers(false);
        if is_readable || shared.mode() != Mode::Awake {
            shared.set_mode(Mode::Awake);
            worker.network.heed_descriptor();
            self.budget.limits = Limits::of(&worker.spin, worker.network.has_software_adapter());
            self.budget.woke(self.now);
        }
        self.is_open_to_visits = worker.network.suit_any_thread();
    }

    /// A turn of the leader. `None` if only the driver may make progress just now.
    pub fn turn_as_leader(
        &mut self,
        shared: &Shared,
        is_ready: &dyn Fn() -> bool,
        now: Instant,
    ) -> Option<Next> {
        if matches!(shared.mode(), Mode::Called | Mode::Armed) {
            return None;
        }
        (self.now, self.burst) = (now, 0);
        // What a wake-up stands for is about to be done here.
        let is_leased = shared.mode() == Mode::Leased;
        let was_woken = is_leased && self.worker().network.take_wake();
        let slice = self.poll(&shared.mailbox, is_ready);
        self.led_at = Some(self.now);
        let has_handlers = self.worker().has_work_for_handlers();
        let goes_on = slice != Slice::BudgetSpent && !has_handlers;
        self.is_gap_a_leaders = true;
        if is_leased && slice == Slice::BudgetSpent && shared.lead.is_a_threads() {
            self.end_lease(shared);
        } else if is_leased {
            let network = &mut self.dispatcher.worker.network;
            let is_quiet = match was_woken {
                true => network.doze() && shared.lead.is_held() && !shared.mailbox.needs_driver(),
                false => !network.is_woken(),
            };
            match goes_on && is_quiet {
                true => self.renew_lease(),
                false => self.call_driver(shared),
            }
        }
        Some(if goes_on { slice.next() } else { Next::Sleep })
    }

    /// A leader posts a receive and takes one turn. `None` leaves the buffer where it was.
    #[inline]
    pub fn receive_as_leader(
        &mut self,
        shared: &Shared,
        selector: Selector,
        buffer: &mut Option<Buffer>,
    ) -> Option<Result<Completion, Slot>> {
        let may_lead = shared.mode() == Mode::Leased && shared.mailbox.is_empty();
        (may_lead && self.dispatcher.is_brief_receive(&selector)).then(|| {
            let token = self.dispatcher.receive_own(selector, buffer.take());
            let next = self.turn_as_leader(shared, &|| false, Instant::now());
            self.dispatcher.take_own(token, &shared.mailbox).inspect_err(|_| {
                if next == Some(Next::Sleep) {
                    shared.lead.fail();
                }
            })
        })
    }

    /// A turn of the thread that has slept in the driver's place. `None` if that sleep is over.
    pub fn turn_as_watcher(&mut self, shared: &Shared) -> Option<()> {
        (shared.mode() == Mode::Armed).then_some(())?;
        (self.now, self.burst) = (Instant::now(), 0);
        self.budget.woke(self.now);
        self.step(&shared.mailbox);
        if !self.budget.has_any() && self.fall_asleep(shared) {
            return Some(());
        }
        // Traffic that is dense enough to poll for is the driver's, unless this thread is to lead.
        self.offer_lead(shared);
        let leads = shared.lead.is_held_by(&parking::waker_of_this_thread());
        if !leads || self.worker().has_work_for_handlers() || !self.lease(shared) {
            self.call_driver(shared);
        }
        None
    }

    /// One poll by a thread that waits among others.
    pub fn help(&mut self, shared: &Shared) -> Option<()> {
        (shared.mode() == Mode::Awake).then(|| {
            if self.step(&shared.mailbox).is_some() {
                self.budget.found_work(true, Instant::now());
            }
        })
    }

    /// If there was any work, gives the counts of commands and of completions.
    #[inline]
    fn step(&mut self, mailbox: &Mailbox) -> Option<(usize, usize)> {
        let took = self.dispatcher.take_commands(mailbox);
        let worked = self.worker().progress();
        let delivered = self.dispatcher.deliver();
        (took > 0 || worked || delivered > 0).then_some((took, delivered))
    }

    /// Takes a visitor's command, or with none its streams' bytes, and sends at once. `None` if that
    /// is left to the driver.
    pub fn submit(&mut self, shared: &Shared, command: &mut Option<Command>) -> Option<()> {
        let takes = self.takes_visitor(shared)
            && command.as_ref().is_none_or(|command| self.dispatcher.is_brief(command));
        takes.then(|| {
            command.take().into_iter().for_each(|command| self.dispatcher.obey(command));
            self.see_visitor_off(shared);
        })
    }

    /// Puts a visitor's short message on its link. `None` if it cannot go at once.
    #[inline]
    pub fn send_now(&mut self, shared: &Shared, envelope: &Envelope, bytes: &[u8]) -> Option<()> {
        let is_sent =
            self.takes_visitor(shared) && self.worker().network.protocol.put_now(envelope, bytes);
        is_sent.then(|| self.see_visitor_off(shared))
    }

    /// A visitor must not overtake the commands that wait, some of which may be its own.
    #[inline]
    fn takes_visitor(&self, shared: &Shared) -> bool {
        shared.mode().is_asleep() && self.burst < BURST && shared.mailbox.is_empty()
    }

    fn see_visitor_off(&mut self, shared: &Shared) {
        self.burst += 1;
        self.worker().send_what_waits();
        self.dispatcher.deliver();
        if shared.mode() == Mode::Leased {
            self.worker().network.heed_deadlines();
        } else if !self.arm(shared) {
            self.call_driver(shared);
        }
    }

    /// Polls until there is work or `is_ready`, for a slice at most.
    #[inline]
    fn poll(&mut self, mailbox: &Mailbox, is_ready: impl Fn() -> bool) -> Slice {
        let start = self.now;
        for polls in 0_u32.. {
            if let Some((took, delivered)) =
                self.step(mailbox).or_else(|| is_ready().then_some((0, 0)))
            {
                self.budget.found_work(took == 0, self.now);
                return Slice::Worked(took.max(delivered));
            }
            if polls.is_multiple_of(POLLS_PER_LOOK) {
                self.now = Instant::now();
                if !self.budget.allows(self.now) {
                    return Slice::BudgetSpent;
                }
                if self.now - start >= SLICE || is_contended() {
                    break;
                }
            }
            std::hint::spin_loop();
        }
        self.worker().network.note_cpu();
        Slice::Idle
    }

    fn renew_lease(&mut self) {
        let worker = &mut self.dispatcher.worker;
        // The alarm may have been used up by an earlier timer.
        if self.now >= self.renew_lease_at || !worker.network.rings_by(self.now + LEASE) {
            self.renew_lease_at = self.now + LEASE / 2;
            worker.set_alarm(self.now + LEASE, self.now);
        }
        self.worker().network.heed_deadlines();
    }

    fn fall_asleep(&mut self, shared: &Shared) -> bool {
        let is_armed = self.arm(shared);
        if is_armed {
            self.budget.fell_asleep(self.now);
            shared.lead.set_open(OpenTo::Nobody);
            // An io_uring would have to be made anew for each visitor's thread.
            let is_open = self.is_open_to_visits;
            shared.set_mode(if is_open { Mode::Armed } else { Mode::Called });
        }
        is_armed
    }

    fn arm(&mut self, shared: &Shared) -> bool {
        for _ in 0..TRIES_TO_ARM {
            let is_armed = match shared.mailbox.has_own_thread {
                true => self.worker().arm_for_level(),
                false => self.worker().arm(),
            };
            let delivered = self.dispatcher.deliver();
            // Arming takes the wake-ups that stand for these.
            if shared.mailbox.needs_driver() || self.worker().has_work_for_handlers() {
                return false;
            }
            if is_armed && delivered == 0 {
                return true;
            }
        }
        false
    }

    pub fn call_driver(&mut self, shared: &Shared) {
        shared.set_mode(Mode::Called);
        self.worker().network.ring();
    }

    pub fn wind_down(mut self, mailbox: &Mailbox) -> Result<(), Error> {
        self.worker().hold_handlers(false);
        self.dispatcher.wind_down(mailbox)
    }
}
