//! Tests of the verbs transport between real processes, on real or emulated adapters.
//!
//! `scripts/test` runs them in `scripts/rdma-lab`, unless this host has an adapter.

#![cfg(any(feature = "verbs", feature = "rdma-sys"))]

#[path = "../system/forked.rs"]
mod forked;
#[allow(dead_code, reason = "the system tests use the rest")]
#[path = "../system/needs.rs"]
mod needs;
#[allow(dead_code, reason = "the system tests use the rest")]
#[path = "../system/node.rs"]
mod node;
#[allow(dead_code, reason = "the system tests use the rest")]
#[path = "../system/process.rs"]
mod process;

mod fabric;
mod holdings;
mod memlock;
mod rig;
mod streams;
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
