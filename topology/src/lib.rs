//! Selvedge's view of the machine: cores, caches, NUMA nodes, adapters, and where threads go.
//!
//! This crate is internal to Selvedge and is not a promised interface: any release may change it.
//! Depend on `selvedge` instead.

pub mod host;
