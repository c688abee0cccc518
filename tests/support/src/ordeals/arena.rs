//! Victims that are struck in mid-transfer, while a bystander's checked traffic goes on.

use std::sync::mpsc::{Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open};
use selvedge::{Envelope, Event, Selector, Transport, Worker};

use super::news::News;
use crate::flows::*;
use crate::node::Node;
use crate::process::{PATIENCE, Process, assert_has, eventually, field_of};
use crate::usage::{clock, heap};

/// Long enough for several of the longest transfers.
const LONGEST_DELAY: Duration = Duration::from_millis(4);

pub struct Arena<'a> {
    pub survivor: Process,
    _bystander: Process,
    start_victim: &'a dyn Fn() -> Process,
    transfers: &'a [Transfer],
}

impl<'a> Arena<'a> {
    pub fn new(mut survivor: Process, start_victim: &'a dyn Fn() -> Process) -> Self {
        let mut bystander = start_victim();
        survivor.link(&mut bystander);
        bystander.begin(echo);
        // What is made once and kept has to be there by now.
        survivor.set("count", 4 * KINDS.len()).run(exchange_with_newest);
        Self { survivor, _bystander: bystander, start_victim, transfers: &TRANSFERS }
    }

    #[allow(dead_code, reason = "only the lab is too slow for all")]
    pub fn among(self, transfers: &'a [Transfer]) -> Self {
        Self { transfers, ..self }
    }

    pub fn kill(&mut self, rounds: usize) -> News {
        let mut news = News::default();
        (0..rounds).for_each(|round| news.add(&self.fight(round, survive_a_kill)));
        news
    }

    pub fn stop(&mut self, rounds: usize) {
        (0..rounds).for_each(|round| _ = self.fight(round, survive_a_stop));
    }

    /// Rounds go through the transfers, each from both sides.
    fn fight(&mut self, round: usize, survive: fn(&mut Node)) -> String {
        let (transfer, leads) =
            (self.transfers[round / 2 % self.transfers.len()], round.is_multiple_of(2));
        let mut victim = (self.start_victim)();
        self.survivor.link(&mut victim);
        victim.set("transfer", transfer.index()).set("leads", !leads).begin(|me| {
            let flow = flow_of(me);
            drive(me.worker(), &mut [flow], sleep_in_wait, |_, _| {});
        });
        let _told_on_failure = Round(format!("{transfer:?}, where the survivor leads: {leads}"));
        self.survivor.set("transfer", transfer.index()).set("leads", leads).run(survive)
    }

    /// Lets the survivor give back what a quiet worker does, until its heap is at most so large.
    pub fn quiet_heap(&mut self, most: usize) -> usize {
        let found = self.survivor.set("most", most).run(|me| {
            forget_the_dead(me);
            let give_up = Instant::now() + PATIENCE / 4;
            loop {
                while me.worker().wait(Some(Duration::from_secs(1))) {}
                if heap() <= me.get::<usize>("most") || Instant::now() > give_up {
                    return me.say(heap());
                }
            }
        });
        let found = found.parse().unwrap();
        assert!(found <= most, "the heap has {found} bytes, and should have at most {most}");
        found
    }
}

/// A worker remembers how its latest peers ended. This has it remember others in their place.
fn forget_the_dead(me: &mut Node) {
    const REMEMBERED: usize = 256;
    let nobody = me.get("address");
    for _ in 0..2 * REMEMBERED {
        let peer = me.worker().peer(&nobody);
        let close = me.worker().close(peer, 0);
        me.worker().cancel(close);
        _ = me.worker().wait_for(close);
        while me.worker().next_event().is_some() {}
    }
}

struct Round(String);

impl Drop for Round {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("it failed in {}", self.0);
        }
    }
}

/// Sends every message back, for as long as the process lives.
fn echo(me: &mut Node) {
    loop {
        let receive = me.worker().receive_vec(Selector::any().channel(CHANNEL), 0);
        let message = me.worker().wait_for(receive);
        let Ok(status) = message.result else { return };
        let back = Envelope::new(status.peer, status.tag).channel(CHANNEL);
        let send = me.worker().send(back, message.buffer, 0);
        _ = me.worker().wait_for(send);
    }
}

fn flow_of(me: &mut Node) -> Flow {
    TRANSFERS[me.get::<usize>("transfer")].flow(me, me.get("leads"))
}

fn cpu_time() -> Duration {
    clock(libc::CLOCK_PROCESS_CPUTIME_ID)
}

/// Strikes the newest peer at a random moment after its flow has got under way. It does so from a
/// thread, so that the survivor may be anywhere in the library just then.
fn striker<T: Send + 'static>(me: &mut Node, blow: fn(Pid) -> T) -> (Sender<()>, JoinHandle<T>) {
    let victim = Pid::from_raw(me.get("pid")).unwrap();
    // An emulated adapter is that much slower.
    let slowness = if me.path().transport == Transport::Verbs { 50.0 } else { 1.0 };
    let delay = LONGEST_DELAY.mul_f64(slowness * fastrand::Rng::with_seed(seed()).f64());
    let (cue, cued) = channel();
    let thread = std::thread::spawn(move || {
        _ = cued.recv();
        std::thread::sleep(delay);
        blow(victim)
    });
    (cue, thread)
}

fn seed() -> u64 {
    clock(libc::CLOCK_MONOTONIC).as_nanos() as u64
}

/// Gives when it struck, and this process's CPU time when the victim had exited.
fn kill(victim: Pid) -> (Instant, Duration) {
    let exit = pidfd_open(victim, PidfdFlags::empty()).unwrap();
    let struck_at = Instant::now();
    kill_process(victim, Signal::KILL).unwrap();
    rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&exit, PollFlags::IN)], None)).unwrap();
    (struck_at, cpu_time())
}

fn stop(victim: Pid) {
    kill_process(victim, Signal::STOP).unwrap();
    let threads = format!("/proc/{}/task", victim.as_raw_nonzero());
    eventually("the victim to stop", || {
        std::fs::read_dir(&threads).unwrap().all(|thread| {
            let status = std::fs::read_to_string(thread.unwrap().path().join("status")).unwrap();
            field_of(&status, "State").starts_with('T')
        })
    });
}

/// Drives the victim's flow to its end, and the bystander's for a message of each kind longer.
/// Dropping the cue sets the striker going.
fn drive_beside_bystander(
    me: &mut Node,
    doomed: Flow,
    cue: Sender<()>,
    mut steer: impl FnMut(&mut Worker, &mut Flow),
) -> Flow {
    let [sends, receives] = Flow::both_ways(me.peers[0], u64::MAX);
    let (mut flows, mut cue) = ([doomed, sends, receives], Some(cue));
    drive(me.worker(), &mut flows, sleep_in_wait, |worker, flows| {
        let [doomed, sends, receives] = flows else { unreachable!() };
        drop(cue.take_if(|_| doomed.succeeded > 0));
        steer(worker, doomed);
        if doomed.has_ended() && sends.count == u64::MAX {
            let count = sends.started.max(receives.started) + KINDS.len() as u64;
            (sends.count, receives.count) = (count, count);
        }
    });
    let [doomed, sends, receives] = flows;
    assert!(cue.is_none(), "it failed before it got under way: {:?}", doomed.error);
    sends.assert_whole();
    receives.assert_whole();
    doomed
}

fn bury(me: &mut Node, doomed: Flow) {
    let (failed, error) = me.event(|event| match event {
        Event::Failed { peer, error, .. } => Some((peer, error)),
        _ => None,
    });
    assert_eq!(Some(failed), me.peers.pop());
    assert_has(&error.to_string(), &[&format!("pid {} ", me.get::<i32>("pid"))]);
    doomed.mourn(me.worker());
    me.worker().progress();
    assert!(me.worker().next_completion().is_none(), "an operation ended twice");
}

fn survive_a_kill(me: &mut Node) {
    let doomed = flow_of(me);
    let ((cue, killer), mut known) = (striker(me, kill), None);
    let doomed = drive_beside_bystander(me, doomed, cue, |_, doomed| {
        if doomed.has_ended() {
            known.get_or_insert_with(|| (Instant::now(), cpu_time()));
        }
    });
    let ((struck_at, exited), (known_at, known)) = (killer.join().unwrap(), known.unwrap());
    assert!(struck_at < known_at, "it failed before the kill: {:?}", doomed.error);
    bury(me, doomed);
    let [delay, work] = [known_at - struck_at, known.saturating_sub(exited)];
    me.say(format!("{} {}", delay.as_micros(), work.as_micros()));
}

fn survive_a_stop(me: &mut Node) {
    let (doomed, victim) = (flow_of(me), Pid::from_raw(me.get("pid")).unwrap());
    let (cue, stopper) = striker(me, stop);
    let mut stopper = Some(stopper);
    let by_deadline = fastrand::Rng::with_seed(seed()).bool();
    let doomed = drive_beside_bystander(me, doomed, cue, |worker, doomed| {
        let Some(stopper) = stopper.take_if(|stopper| stopper.is_finished()) else { return };
        stopper.join().unwrap();
        for request in doomed.give_up() {
            match by_deadline {
                true => worker.set_deadline(request, Instant::now()),
                false => worker.cancel(request),
            }
        }
    });
    assert!(stopper.is_none(), "it failed before the stop: {:?}", doomed.error);
    kill(victim);
    bury(me, doomed);
}
