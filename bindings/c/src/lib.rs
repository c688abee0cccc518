//! The C library. The comments on what is exported become `include/selvedge.h`.
//!
//! The conventions at the top of that header are the safety contract of every function here.
//! A pointer to one value is taken as an `Option` of a reference, which has the same ABI.

#![allow(non_camel_case_types, reason = "the types have their C names")]

mod arguments;
mod boundary;
mod growable;
mod last_error;
mod lists;
mod loans;
mod operands;
mod ready_queue;
// The library's own, which is no part of its public interface.
#[path = "../../../transports/src/stack.rs"]
mod stack;

// The header has these in this order, and the blank lines keep rustfmt from sorting them.
mod error;

mod context;

mod buffer;
mod worker;

mod handles;
mod peers;
mod reports;

mod metrics;

mod options;
mod status;

mod messages;
mod probes;

mod completions;

mod active;
mod responder;

mod listener;
mod ready;
mod stream;

mod region;

mod operations;
mod tally;

mod access;
mod atomics;

mod array_atomics;

mod accessed;

mod job;

mod grid;
mod team;

mod collectives;
mod collectives_between;
