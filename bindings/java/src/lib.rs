//! The native methods of the classes in ../java, which are the promised interface.
//!
//! No argument is trusted: each call checks its object's state and its buffer's bounds. No thread
//! that this library starts ever calls Java, so none can hold up the JVM's exit or its collector.

mod boundary;
mod endpoint;
mod internals;
mod memory;
mod mpj;
mod object;
