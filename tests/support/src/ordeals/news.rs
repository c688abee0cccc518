//! How soon a survivor knew of each death.

use std::fmt;
use std::time::Duration;

#[derive(Default)]
pub struct News {
    /// From the signal.
    delays: Vec<Duration>,
    /// The survivor's CPU time from when the victim had exited, which load does not lengthen.
    work: Vec<Duration>,
}

impl News {
    /// Takes the two figures, in microseconds.
    pub fn add(&mut self, said: &str) {
        let (delay, work) = said.split_once(' ').unwrap();
        for (all, one) in [(&mut self.delays, delay), (&mut self.work, work)] {
            let one = Duration::from_micros(one.parse().unwrap());
            all.insert(all.partition_point(|&other| other < one), one);
        }
    }

    pub fn median_delay(&self) -> Duration {
        self.delays[self.delays.len() / 2]
    }

    pub fn most_work(&self) -> Duration {
        self.work.last().copied().unwrap_or_default()
    }
}

impl fmt::Display for News {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = self.delays.len();
        let [median, high, most] = [50, 99, 100].map(|at| self.delays[(count - 1) * at / 100]);
        write!(
            f,
            "{count} kills were known after {median:?} (median), {high:?} (99%) and {most:?} \
             (most), and within {:?} of CPU time from the exit",
            self.most_work()
        )
    }
}
