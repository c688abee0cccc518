//! Turns a log's records into jobs for one machine and load.

use std::time::Duration;

use fastrand::Rng;
use selvedge::fabric::{Form, Shape};

pub const MOST_JOBS: usize = 10_000_000;

/// Times are in seconds.
#[derive(Clone, Copy)]
pub struct Record {
    pub submit: f64,
    pub run: f64,
    pub processors: f64,
}

pub struct Log {
    pub records: Vec<Record>,
    /// How many the logged machine had.
    pub processors: f64,
    pub skipped: usize,
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Shaping {
    /// Sides start at 1
    Slim,
    /// Sides start at 2
    Fat,
}

#[derive(Clone, Copy)]
pub struct Job {
    pub arrival: Duration,
    pub run: Duration,
    pub shape: Shape,
    pub form: Form,
}

impl Job {
    /// In unit-seconds. Units that only pad out the shape count.
    pub fn work(&self) -> f64 {
        self.shape.volume() as f64 * self.run.as_secs_f64()
    }
}

impl Log {
    /// Poisson arrivals, with sizes and run times whose logarithms are uniform. Three sizes in four
    /// are powers of two.
    pub fn synthetic(jobs: usize, machine: Shape, seed: u64) -> Self {
        let (mut random, mut submit) = (Rng::with_seed(seed), 0.0);
        let processors = machine.volume() as f64;
        let record = |_| {
            submit += exponential(&mut random);
            let exponent = random.f64() * processors.log2();
            let exponent = if random.f64() < 0.75 { exponent.round() } else { exponent };
            let run = 60.0 * 720_f64.powf(random.f64());
            Record { submit, run, processors: exponent.exp2().round().min(processors) }
        };
        Self { records: (0..jobs).map(record).collect(), processors, skipped: 0, notes: Vec::new() }
    }

    /// In order of arrival. The time over which they arrive is stretched to give the load.
    pub fn jobs(
        &self,
        machine: Shape,
        shaping: Shaping,
        toroidal: f64,
        load: f64,
        seed: u64,
    ) -> Vec<Job> {
        let (units, shape_for) = (machine.volume() as f64, shaping.by_size(machine));
        // The complement keeps these draws apart from the synthetic log's.
        let mut random = Rng::with_seed(!seed);
        let mut records = self.records.clone();
        records.sort_by(|a, b| a.submit.total_cmp(&b.submit));
        let job = |record: &Record| Job {
            arrival: Duration::ZERO,
            run: Duration::from_secs_f64(record.run).max(Duration::from_nanos(1)),
            shape: shape_for
                [(record.processors * units / self.processors).ceil().min(units) as usize],
            form: if random.f64() < toroidal { Form::Torus } else { Form::Mesh },
        };
        let mut jobs: Vec<_> = records.iter().map(job).collect();
        let (first, last) = (records[0].submit, records[records.len() - 1].submit);
        let span = jobs.iter().map(Job::work).sum::<f64>() / (units * load);
        for (job, record) in jobs.iter_mut().zip(&records).filter(|_| last > first) {
            job.arrival = Duration::from_secs_f64((record.submit - first) / (last - first) * span);
        }
        jobs
    }
}

impl Shaping {
    /// For each number of units, the first shape that has as many, or else the fewest more.
    fn by_size(self, machine: Shape) -> Vec<Shape> {
        let thinnest = match self {
            Self::Slim => 1,
            Self::Fat => 2,
        };
        let mut exact = vec![None; machine.volume() + 1];
        for corner in (0..machine.volume()).filter_map(|point| machine.coordinates(point)) {
            let extents: Vec<_> = corner.iter().map(|at| at + 1).collect();
            let mut sides = extents.iter().zip(machine.extents());
            if let Ok(shape) = Shape::new(&extents)
                && sides.all(|(&side, &length)| side >= length.min(thinnest))
            {
                exact[shape.volume()].get_or_insert(shape);
            }
        }
        let raise = |larger: &mut Shape, exact: &Option<Shape>| {
            *larger = exact.unwrap_or(*larger);
            Some(*larger)
        };
        let mut shapes: Vec<_> = exact.iter().rev().scan(machine, raise).collect();
        shapes.reverse();
        shapes
    }
}

/// With a mean of 1.
pub fn exponential(random: &mut Rng) -> f64 {
    -(1.0 - random.f64()).ln()
}
