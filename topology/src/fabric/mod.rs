//! Machines wired as meshes, tori and multi-tori: their partitions, and ranks laid out on them.
//!
//! A *line* is the units that differ in one coordinate. Each unit has a switch on each of its
//! lines, and cables join the switches of a line, so lines are wired independently.

mod allocator;
mod check;
mod error;
pub mod grid;
mod json;
mod layout;
mod machine;
mod partition;
mod placement;
mod router;
mod shape;
#[cfg(test)]
mod tests;
mod walk;
mod wiring;

pub use allocator::Fabric;
pub use error::Error;
pub use partition::{Form, Link, Partition, SwitchSetting};
pub use shape::Shape;
pub use wiring::{Line, Wiring};

/// The numbers of the bits that are set, lowest first.
fn bits(mask: impl Into<u128>) -> impl Iterator<Item = usize> {
    let mut mask = mask.into();
    std::iter::from_fn(move || {
        let lowest = (mask != 0).then(|| mask.trailing_zeros() as usize)?;
        mask &= mask - 1;
        Some(lowest)
    })
}
