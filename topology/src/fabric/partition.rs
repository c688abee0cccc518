//! What the allocator hands out.

use std::fmt;
use std::sync::Arc;

use super::Shape;

/// Whether lines are closed into rings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Form {
    /// A line's last unit has no next one.
    Mesh,
    /// A line's last unit is joined to its first.
    Torus,
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(if *self == Self::Mesh { "mesh" } else { "torus" })
    }
}

/// A cable between two switches of one line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Link {
    /// Its number in the machine, from 0.
    pub number: usize,
    /// The dimension of its line.
    pub dimension: usize,
    /// The units whose switches it joins. A one-way cable runs from the first to the second.
    pub units: [usize; 2],
    /// The port at each of those switches, from 2 to 5.
    pub ports: [u8; 2],
}

/// Two ports of a switch that are to be connected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SwitchSetting {
    /// The unit that the switch is beside, which may be another partition's.
    pub unit: usize,
    /// The dimension that the switch serves.
    pub dimension: usize,
    /// From and to. Port 0 leads into the unit, and port 1 out of it.
    pub ports: [u8; 2],
}

/// Units and links that one job has to itself, and the switch settings that join them.
///
/// A unit's number is its point in the machine's [`Shape`]. Clones are cheap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partition(Arc<Parts>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Parts {
    pub machine: Shape,
    pub shape: Shape,
    pub form: Form,
    /// As many as the shape has points.
    pub units: Vec<usize>,
    pub links: Vec<Link>,
    pub settings: Vec<SwitchSetting>,
}

impl Partition {
    pub(super) fn new(parts: Parts) -> Self {
        Self(Arc::new(parts))
    }

    /// The shape of the whole machine.
    pub fn machine(&self) -> Shape {
        self.0.machine
    }

    /// Its shape as it lies in the machine, which may be a rotation of the one asked for.
    pub fn shape(&self) -> Shape {
        self.0.shape
    }

    /// Mesh or torus.
    pub fn form(&self) -> Form {
        self.0.form
    }

    /// The unit at each point of its shape. Neighbouring points are wired to each other.
    pub fn units(&self) -> &[usize] {
        &self.0.units
    }

    /// Its links, line by line in the order of the walk. The two bounds have none.
    pub fn links(&self) -> &[Link] {
        &self.0.links
    }

    /// The connections to make, in the same order.
    pub fn settings(&self) -> &[SwitchSetting] {
        &self.0.settings
    }
}
