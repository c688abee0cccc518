//! Tests of the verbs transport between real processes, on real or emulated adapters.
//!
//! `scripts/test` runs them in `scripts/rdma-lab`, unless this host has an adapter.

#![cfg(any(feature = "verbs", feature = "rdma-sys"))]

mod holdings;
mod rig;

mod crowds;
mod death;
mod footprint;
mod forking;
mod in_lab;
mod locked_memory;
mod one_sided;
mod reads;
mod settings;
mod sleeping;
mod stalls;
mod teams;

use selvedge_test_support::{
    endless, fabric, flows, forked, memlock, needs, node, ordeals, process, team_rig, wire,
};

#[test]
#[ignore = "not a test: the other tests' child processes start here"]
fn process_entry_point() {
    process::serve_parent();
}
