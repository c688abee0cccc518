//! Tests of the verbs transport between real processes, on real or emulated adapters.
//!
//! `scripts/test` runs them in `scripts/rdma-lab`, unless this host has an adapter.

#![cfg(any(feature = "verbs", feature = "rdma-sys"))]

#[path = "../system/flows/mod.rs"]
mod flows;
#[path = "../system/forked.rs"]
mod forked;
#[allow(dead_code, reason = "the system tests use the rest")]
#[path = "../system/needs.rs"]
mod needs;
#[allow(dead_code, reason = "the system tests use the rest")]
#[path = "../system/node.rs"]
mod node;
#[allow(dead_code, unused_imports, reason = "the system tests use the rest")]
#[path = "../system/ordeals/mod.rs"]
mod ordeals;
#[allow(dead_code, reason = "the conformance tests use the rest")]
#[path = "../conformance/pattern.rs"]
mod pattern;
#[allow(dead_code, reason = "the system tests use the rest")]
#[path = "../system/process.rs"]
mod process;
#[allow(dead_code, reason = "the team tests use the rest")]
#[path = "../teams/rig.rs"]
mod team_rig;
#[path = "../system/usage.rs"]
mod usage;

mod fabric;
mod holdings;
mod memlock;
mod rig;
mod wire;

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
