//! Drives queue sets against a strict model of an adapter, which forgives nothing that Soft-RoCE does.
//!
//! `QUEUES_CASES=50000 cargo test -p selvedge-transports queues` runs more cases.

mod accesses;
mod actions;
mod adapter;
mod audit;
mod end;
mod fabric;
mod memory;
mod node;
mod scenarios;
mod wire;
mod world;

use quickcheck::{Gen, QuickCheck};

use world::{Weather, World};

/// It panics at the first rule that is broken.
fn simulate(weather: Weather, seed: u64, steps: u8) {
    let mut world = World::random(weather, seed);
    let bag = actions::bag(&mut world);
    for _ in 0..4 * usize::from(steps) {
        world.act(&bag);
    }
    world.finish();
}

fn check(property: fn(u64, u8)) {
    let cases = std::env::var("QUEUES_CASES").map_or(300, |text| text.parse().unwrap());
    let check = QuickCheck::new().rng(Gen::from_size_and_seed(100, cases));
    check.tests(cases).max_tests(cases).quickcheck(property);
}

#[test]
fn sound_connections_deliver_everything() {
    check(|seed, steps| simulate(Weather::Fair, seed, steps));
}

#[test]
fn failing_connections_end_and_give_everything_back() {
    check(|seed, steps| simulate(Weather::Failing, seed, steps));
}

#[test]
fn hostile_packets_harm_only_their_own_connection() {
    check(|seed, steps| simulate(Weather::Hostile, seed, steps));
}
