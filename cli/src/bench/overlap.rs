//! How much of a transfer's time a progress thread hides behind computation.

use std::hint::black_box;
use std::time::Instant;

use anyhow::Result;
use selvedge::{Envelope, Peer, Selector};
use serde::Serialize;

use super::control::Pass;
use super::handles::Handled;
use super::session::Session;
use super::traffic::whole;

const RECEIPT: u64 = 8;
/// The computation is aimed at this multiple of the transfer. Any longer only adds noise.
const LONGER: f64 = 1.25;

/// Median times, in ns.
#[derive(Clone, Copy, Serialize)]
pub struct Times {
    pub transfer: u64,
    pub compute: u64,
    pub together: u64,
}

impl Times {
    pub fn percent_hidden(self) -> f64 {
        let hidden = (self.transfer + self.compute).saturating_sub(self.together);
        100.0 * (hidden as f64 / self.transfer as f64).min(1.0)
    }

    /// A shorter computation could not hide the whole transfer. A far longer one was fitted to a
    /// checked pass or a stall, and a small share of it would be a large share of the transfer.
    /// On a busy machine no pass may fit closely, so the bound widens with each of the `tries`.
    pub fn is_well_fitted(self, tries: u64) -> bool {
        (self.transfer..=(1 + tries) * self.transfer).contains(&self.compute)
    }
}

/// A fixed amount of arithmetic. It is resized only between passes.
pub struct Computation {
    steps: u64,
}

impl Default for Computation {
    fn default() -> Self {
        Self { steps: 100_000 }
    }
}

impl Computation {
    /// Integrates 4 / (1 + x²) from 0 to 1.
    #[inline(never)]
    fn run(&self) {
        let steps = black_box(self.steps);
        let width = 1.0 / steps as f64;
        let height = |step| 4.0 / (1.0 + ((step as f64 + 0.5) * width).powi(2));
        black_box((0..steps).map(height).sum::<f64>() * width);
    }

    fn fit(&mut self, times: Times) {
        let scale = LONGER * times.transfer as f64 / times.compute.max(1) as f64;
        self.steps = (self.steps as f64 * scale).ceil() as u64;
    }
}

/// Takes `pass.count` samples of each time, interleaved, and fits the computation to them.
pub fn sample(session: &mut Session, pass: Pass, computation: &mut Computation) -> Result<Times> {
    let mut sender = Handled::new(session, pass)?;
    let [mut alone, mut computing, mut together] = [const { Vec::new() }; 3];
    for round in 0..pass.count {
        alone.push(transfer(&mut sender, 2 * round, || {})?);
        let start = Instant::now();
        computation.run();
        computing.push(start.elapsed().as_nanos() as u64);
        together.push(transfer(&mut sender, 2 * round + 1, || computation.run())?);
    }
    let [transfer, compute, together] = [alone, computing, together].map(|mut samples| {
        let middle = samples.len() / 2;
        *samples.select_nth_unstable(middle).1
    });
    let times = Times { transfer, compute, together };
    computation.fit(times);
    Ok(times)
}

/// The time, in ns, until `meanwhile` has returned and the receiver has said that it has it all.
fn transfer(sender: &mut Handled<'_>, number: u64, meanwhile: impl FnOnce()) -> Result<u64> {
    sender.compose(number);
    let start = Instant::now();
    let send = sender.send();
    let receipt = sender.handle.receive_vec(Selector::tag(RECEIPT).from(sender.peer));
    meanwhile();
    // Waking from `wait` would lengthen only the lone transfer, and so count as hidden time.
    while !(receipt.is_done() && send.is_done()) {
        std::thread::yield_now();
    }
    let took = start.elapsed();
    whole(send.wait(), &sender.pass)?;
    receipt.wait().result?;
    Ok(took.as_nanos() as u64)
}

/// The receiving side, which drives its own worker.
pub fn receive(session: &mut Session, sender: Peer, pass: &Pass) -> Result<()> {
    (0..2 * pass.count).try_for_each(|number| {
        session.take(sender, pass, number, false)?;
        Ok(session.worker.send_blocking(Envelope::new(sender, RECEIPT), &[])?)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hidden_share_is_of_the_transfer_and_stays_within_bounds() {
        let hidden = |together| Times { transfer: 400, compute: 500, together }.percent_hidden();
        assert_eq!([490, 500, 600, 900, 950].map(hidden), [100.0, 100.0, 75.0, 0.0, 0.0]);
    }

    #[test]
    fn a_computation_that_was_too_short_grows_past_the_transfer() {
        let times = Times { transfer: 400, compute: 100, together: 400 };
        assert!(!times.is_well_fitted(1));
        let mut computation = Computation { steps: 1000 };
        computation.fit(times);
        assert_eq!(computation.steps, 5000);
    }
}
