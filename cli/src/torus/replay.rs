//! Runs jobs through a machine: first come, first served, with EASY backfilling.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use indicatif::ProgressBar;
use selvedge::fabric::{Fabric, Form, Partition, Shape};

use super::workload::{Job, exponential};

pub const WEEK: Duration = Duration::from_secs(7 * 24 * 3600);
/// How many jobs behind the first may overtake it.
const DEPTH: usize = 100;
/// A job that failures keep from starting or ending this often is rejected, so that a replay ends.
const MOST_SETBACKS: u32 = 100;
/// In seconds. A shorter job's slowdown is reckoned as if it ran this long.
const SHORT_RUN: f64 = 10.0;

pub struct Faults {
    /// For each link and week.
    pub rate: f64,
    pub repair: Option<Duration>,
    pub seed: u64,
}

#[derive(Default, serde::Serialize)]
pub struct Outcome {
    pub utilization: f64,
    /// A share of the work, and not of the jobs.
    pub rejected: f64,
    pub mean_wait_s: f64,
    pub bounded_slowdown: f64,
    pub rejected_jobs: usize,
    pub link_failures: usize,
    pub restarts: usize,
    pub weeks: f64,
}

#[derive(Clone, Copy)]
struct Entry<'a> {
    job: &'a Job,
    setbacks: u32,
}

enum Ending<'a> {
    Run(Entry<'a>, Partition),
    Repair(usize),
}

impl Ending<'_> {
    fn apply(&self, fabric: &mut Fabric) -> Result<()> {
        Ok(match self {
            Self::Run(_, partition) => fabric.release(partition),
            Self::Repair(link) => fabric.repair_link(*link),
        }?)
    }
}

/// Sums over the jobs that have ended.
#[derive(Default)]
struct Totals {
    jobs: usize,
    work: f64,
    rejected_work: f64,
    wait: f64,
    slowdown: f64,
    last_end: Duration,
}

struct Replay<'a> {
    fabric: Fabric,
    now: Duration,
    queue: VecDeque<Entry<'a>>,
    /// By time, and then by the order in which they were foreseen.
    endings: BTreeMap<(Duration, usize), Ending<'a>>,
    foreseen: usize,
    /// When and where the first in the queue will start.
    promise: Option<(Duration, Partition)>,
    /// What is known not to fit until something ends, and whether only around the promise.
    refused: Vec<(Shape, Form, bool)>,
    is_dead: Vec<bool>,
    totals: Totals,
    outcome: Outcome,
}

pub fn replay(
    fabric: &Fabric,
    jobs: &[Job],
    faults: &Faults,
    bar: &ProgressBar,
) -> Result<Outcome> {
    let links = fabric.links().count();
    let mut replay = Replay {
        fabric: fabric.clone(),
        now: Duration::ZERO,
        queue: VecDeque::new(),
        endings: BTreeMap::new(),
        foreseen: 0,
        promise: None,
        refused: Vec::new(),
        is_dead: vec![false; links],
        totals: Totals::default(),
        outcome: Outcome::default(),
    };
    let mut random = Rng::with_seed(faults.seed).fork();
    let gap = |random: &mut Rng| {
        let seconds = exponential(random) * WEEK.as_secs_f64() / (faults.rate * links as f64);
        Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
    };
    let (mut arrivals, mut failure, mut settled) = (jobs.iter().peekable(), gap(&mut random), 0);
    while settled < jobs.len() {
        let arrival = arrivals.peek().map_or(Duration::MAX, |job| job.arrival);
        let ending = replay.endings.first_key_value().map_or(Duration::MAX, |(key, _)| key.0);
        replay.now = arrival.min(ending).min(failure);
        replay.end_what_is_due()?;
        while let Some(job) = arrivals.next_if(|job| job.arrival == replay.now) {
            replay.queue.push_back(Entry { job, setbacks: 0 });
        }
        if failure == replay.now {
            replay.fail(random.u64(..links as u64) as usize, faults.repair)?;
            failure = failure.saturating_add(gap(&mut random));
        }
        replay.start_in_order()?;
        replay.backfill();
        let before =
            std::mem::replace(&mut settled, replay.totals.jobs + replay.outcome.rejected_jobs);
        bar.inc((settled - before) as u64);
    }
    Ok(replay.outcome())
}

impl<'a> Replay<'a> {
    fn end_what_is_due(&mut self) -> Result<()> {
        while let Some(due) = self.endings.first_entry().filter(|it| it.key().0 == self.now) {
            let ending = due.remove();
            ending.apply(&mut self.fabric)?;
            self.refused.clear();
            match ending {
                Ending::Repair(link) => self.is_dead[link] = false,
                Ending::Run(Entry { job, .. }, _) => {
                    let (response, run) = (self.now - job.arrival, job.run.as_secs_f64());
                    self.totals.jobs += 1;
                    self.totals.work += job.work();
                    self.totals.wait += (response - job.run).as_secs_f64();
                    self.totals.slowdown += (response.as_secs_f64() / run.max(SHORT_RUN)).max(1.0);
                    self.totals.last_end = self.now;
                }
            }
        }
        Ok(())
    }

    /// A job that loses a link starts again from nothing, at the head of the queue.
    fn fail(&mut self, link: usize, repair: Option<Duration>) -> Result<()> {
        if std::mem::replace(&mut self.is_dead[link], true) {
            return Ok(());
        }
        self.outcome.link_failures += 1;
        if let Some(delay) = repair {
            self.foresee(delay, Ending::Repair(link));
        }
        let has_link = |it: &Partition| it.links().iter().any(|own| own.number == link);
        if self.promise.take_if(|(_, promised)| has_link(promised)).is_some() {
            self.queue[0].setbacks += 1;
        }
        let Some(hit) = self.fabric.fail_link(link)? else { return Ok(()) };
        self.fabric.release(&hit)?;
        self.endings.retain(|_, ending| match ending {
            Ending::Run(entry, partition) if *partition == hit => {
                self.queue.push_front(Entry { setbacks: entry.setbacks + 1, ..*entry });
                false
            }
            _ => true,
        });
        self.outcome.restarts += 1;
        self.promise = None;
        Ok(())
    }

    fn start_in_order(&mut self) -> Result<()> {
        self.promise.take_if(|(time, _)| *time <= self.now);
        while let (Some(&entry), None) = (self.queue.front(), &self.promise) {
            self.refused.clear();
            let is_hopeless = entry.setbacks >= MOST_SETBACKS;
            if !is_hopeless && self.start(entry, false) {
                self.queue.pop_front();
                continue;
            }
            self.promise = if is_hopeless { None } else { self.first_chance(entry.job)? };
            if self.promise.is_none() {
                self.totals.rejected_work += entry.job.work();
                self.outcome.rejected_jobs += 1;
                self.queue.pop_front();
            }
        }
        Ok(())
    }

    /// `None` if the job will not fit even when all that is under way has ended.
    fn first_chance(&self, job: &Job) -> Result<Option<(Duration, Partition)>> {
        let mut future = self.fabric.clone();
        for (&(time, _), ending) in &self.endings {
            ending.apply(&mut future)?;
            if let Ok(partition) = future.allocate(job.shape, job.form) {
                return Ok(Some((time, partition)));
            }
        }
        Ok(None)
    }

    fn backfill(&mut self) {
        let Some((promised_time, _)) = self.promise else { return };
        let mut index = 1;
        for _ in 0..DEPTH {
            let Some(&entry) = self.queue.get(index) else { return };
            let would_delay = self.now.saturating_add(entry.job.run) > promised_time;
            match self.start(entry, would_delay) {
                true => _ = self.queue.remove(index),
                false => index += 1,
            }
        }
    }

    fn start(&mut self, entry: Entry<'a>, around_promise: bool) -> bool {
        let &Job { shape, form, run, .. } = entry.job;
        let covers =
            |it: &(Shape, Form, bool)| it.0 == shape && it.1 == form && (around_promise || !it.2);
        if self.refused.iter().any(covers) {
            return false;
        }
        let partition = match self.promise.as_ref().filter(|_| around_promise) {
            Some((_, promised)) => self.fabric.allocate_around(shape, form, promised),
            None => self.fabric.allocate(shape, form),
        };
        let Ok(partition) = partition else {
            self.refused.push((shape, form, around_promise));
            return false;
        };
        self.foresee(run, Ending::Run(entry, partition));
        true
    }

    fn foresee(&mut self, delay: Duration, ending: Ending<'a>) {
        self.foreseen += 1;
        self.endings.insert((self.now.saturating_add(delay), self.foreseen), ending);
    }

    fn outcome(self) -> Outcome {
        let Totals { jobs, work, rejected_work, wait, slowdown, last_end } = self.totals;
        let share = |part: f64, whole: f64| if whole > 0.0 { part / whole } else { 0.0 };
        let capacity = self.fabric.shape().volume() as f64 * last_end.as_secs_f64();
        Outcome {
            utilization: share(work, capacity),
            rejected: share(rejected_work, work + rejected_work),
            mean_wait_s: share(wait, jobs as f64),
            bounded_slowdown: share(slowdown, jobs as f64),
            weeks: last_end.div_duration_f64(WEEK),
            ..self.outcome
        }
    }
}
