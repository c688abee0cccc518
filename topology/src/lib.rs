//! Selvedge's view of the machine: a host's cores, caches and adapters, and the fabric that joins
//! hosts.
//!
//! This crate is internal to Selvedge and is not a promised interface: any release may change it.
//! Depend on `selvedge` instead.

pub mod fabric;
pub mod host;
