//! Tag matching: the posted queue and the unexpected queue, each oldest first.
//!
//! Both are indexed lazily. Traffic that arrives in the order in which it is wanted only ever looks
//! at the head of a plain list. An entry that keeps being passed over moves into a hash table,
//! once, so any order costs constant time for each message.

mod groups;
mod pool;
mod posted;
#[cfg(test)]
mod tests;
mod unexpected;

use crate::envelope::pattern::Pattern;
pub(crate) use posted::{Posted, Posting};
pub(crate) use unexpected::{Content, Rts, Source, Unexpected};
