//! Drives two to eight workers' protocols through random operations on simulated links, and checks
//! all that they do against ledgers. A run depends on its seed alone.
//!
//! With `cargo test -p selvedge-core --test simulation`, `SIMULATION_CASES=100000` makes more runs,
//! and `SIMULATION_SEED=7` replays one, or starts from it if both are set. `-- --nocapture` shows
//! how many runs reached each state.

mod above;
mod access_ledger;
mod accesses;
mod actions;
mod active;
mod active_ledger;
mod ending;
mod judge;
mod ledger;
mod regions;
mod scenarios;
mod sights;
mod streams;
mod world;

use std::sync::mpsc;
use std::time::Duration;
use std::{panic, thread};

use sights::Sight;
use world::World;

/// Enough to reach every state several times.
const CASES: u64 = 10_000;
const MOST_FAILURES: usize = 5;
/// A run takes milliseconds, so one that takes this long is in an endless loop.
const PATIENCE: Duration = Duration::from_secs(120);

/// It panics at the first promise that is broken.
fn simulate(seed: u64) -> World {
    let mut world = World::new(seed);
    let weights = actions::weights(&mut world.rng);
    let most = [100, 300, 1000][world.rng.usize(..3)];
    for _ in 0..world.rng.usize(..most) {
        world.act(&weights);
    }
    world.finish();
    world
}

fn number(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} is '{text}'; set it to a whole number")))
}

#[test]
fn random_operations_keep_every_promise() {
    let first = number("SIMULATION_SEED");
    let cases = number("SIMULATION_CASES").unwrap_or(if first.is_some() { 1 } else { CASES });
    let (mut reached, mut failed) = (Sight::ALL.map(|sight| (sight, 0_u64)), Vec::new());
    let seeds = (0..cases).map(move |case| first.unwrap_or(0).wrapping_add(case));
    let ((report, reports), mut to_run) = (mpsc::channel(), seeds.clone());
    thread::spawn(move || {
        to_run.all(|seed| report.send(panic::catch_unwind(|| simulate(seed).sights)).is_ok())
    });
    for seed in seeds {
        let result = reports.recv_timeout(PATIENCE);
        match result.unwrap_or_else(|_| panic!("SIMULATION_SEED={seed} never ends")) {
            Ok(sights) => reached.iter_mut().for_each(|(it, runs)| *runs += sights.count(*it)),
            Err(_) => {
                eprintln!("SIMULATION_SEED={seed} replays this failure.");
                failed.push(seed);
            }
        }
        if failed.len() == MOST_FAILURES {
            break;
        }
    }
    assert!(failed.is_empty(), "these seeds failed, and SIMULATION_SEED replays one: {failed:?}");
    for (sight, runs) in reached {
        println!("{runs:>8} of {cases} runs: {sight:?}");
    }
    let missed: Vec<_> = reached.iter().filter(|(_, runs)| *runs == 0).collect();
    assert!(missed.is_empty() || cases < CASES, "no run reached {missed:?}");
}

#[test]
fn a_seed_always_gives_the_same_run() {
    for seed in 0..100 {
        let [first, second] = [(); 2].map(|()| simulate(seed).history);
        assert!(first == second, "SIMULATION_SEED={seed} gave two histories");
    }
}
