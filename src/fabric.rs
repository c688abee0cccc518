//! Machines wired as meshes, tori and multi-tori, and the partitions that jobs get on them.
//!
//! ```
//! use selvedge::fabric::{Fabric, Form, Wiring};
//!
//! let mut fabric = Fabric::new("8x4x4".parse()?, &Wiring::Skip)?;
//! let partition = fabric.allocate("4x2x2".parse()?, Form::Torus)?;
//! assert_eq!(partition.units().len(), 16);
//!
//! fabric.fail_link(partition.links()[0].number)?;
//! let partition = fabric.rewire(&partition)?;
//! fabric.check()?;
//! fabric.release(&partition)?;
//! # Ok::<(), selvedge::fabric::Error>(())
//! ```
//!
//! [`Job::grid_on`](crate::Job::grid_on) lays a job's ranks out on its partition.

pub use selvedge_topology::fabric::{
    Error, Fabric, Form, Line, Link, Partition, Shape, SwitchSetting, Wiring,
};
