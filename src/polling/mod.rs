//! When a waiting thread polls, yields or sleeps.

pub(crate) mod budget;
pub(crate) mod spin;
pub(crate) mod yield_policy;
