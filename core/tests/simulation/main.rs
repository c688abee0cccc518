//! Drives a few workers' protocols through random operations on simulated links.
//!
//! `SIMULATION_CASES=20000 cargo test -p selvedge-core --test simulation` runs more cases.

mod actions;
mod active;
mod active_ledger;
mod ledger;
mod scenarios;
mod world;

use quickcheck::{Gen, QuickCheck};

use world::World;

/// It panics at the first promise that is broken.
fn simulate(seed: u64, steps: u8, has_rdma: bool, has_active: bool) {
    let mut world = World::new(seed, has_rdma);
    let weights = actions::weights(&mut world.rng, has_active);
    for _ in 0..4 * usize::from(steps) {
        world.act(&weights);
    }
    world.finish();
}

#[test]
fn a_flush_that_is_still_queued_does_not_spoil_a_clean_close() {
    simulate(12701898045640958960, 135, false, false);
}

#[test]
fn a_stopped_read_does_not_spoil_a_clean_close() {
    simulate(17894436915517619707, 47, true, false);
}

fn check(property: fn(u64, u8)) {
    let cases = std::env::var("SIMULATION_CASES").map_or(500, |text| text.parse().unwrap());
    let mut check = QuickCheck::new().rng(Gen::from_size_and_seed(100, cases));
    check = check.tests(cases).max_tests(cases);
    check.quickcheck(property);
}

#[test]
fn random_operations_keep_every_promise() {
    check(|seed, steps| simulate(seed, steps, false, false));
}

#[test]
fn random_operations_keep_every_promise_over_rdma() {
    check(|seed, steps| simulate(seed, steps, true, false));
}

#[test]
fn random_active_messages_and_calls_keep_every_promise() {
    check(|seed, steps| simulate(seed, steps, false, true));
}

#[test]
fn random_active_messages_and_calls_keep_every_promise_over_rdma() {
    check(|seed, steps| simulate(seed, steps, true, true));
}
