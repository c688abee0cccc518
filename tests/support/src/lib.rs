//! What the test suites share: child processes, namespaces, adapters, traffic and its checks.

#![allow(clippy::len_without_is_empty, reason = "a kind of message is no collection")]
#![allow(clippy::new_without_default, reason = "making a guard changes the host's network")]

pub mod alone;
pub mod counting;
pub mod endless;
pub mod examples;
pub mod fabric;
pub mod flows;
pub mod forked;
pub mod memlock;
pub mod needs;
pub mod node;
pub mod ordeals;
pub mod pattern;
pub mod process;
pub mod rank;
pub mod script;
pub mod team_rig;
pub mod usage;
pub mod wire;
