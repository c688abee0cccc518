//! Drives a few workers' protocols through random operations on simulated links.
//!
//! `SIMULATION_CASES=100000 cargo test -p selvedge-core --test simulation` runs more cases.

mod actions;
mod ledger;
mod scenarios;
mod world;

use quickcheck::{Gen, QuickCheck, TestResult};

use world::World;

#[test]
fn random_operations_keep_every_promise() {
    fn holds(seed: u64, steps: u8) -> TestResult {
        let mut world = World::new(seed);
        let weights = actions::weights(&mut world.rng);
        for _ in 0..4 * usize::from(steps) {
            world.act(&weights);
        }
        world.finish();
        TestResult::passed()
    }
    let cases = std::env::var("SIMULATION_CASES").map_or(1500, |text| text.parse().unwrap());
    let mut check = QuickCheck::new().rng(Gen::from_size_and_seed(100, 1));
    check = check.tests(cases).max_tests(cases);
    check.quickcheck(holds as fn(u64, u8) -> TestResult);
}
