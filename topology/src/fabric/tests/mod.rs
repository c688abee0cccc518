//! Tests of the whole module.

mod allocation;
mod checker;
mod failures;
mod grids;
mod properties;

use super::{Fabric, Form, Partition, Shape, Wiring};

fn shape(text: &str) -> Shape {
    text.parse().unwrap()
}

fn fabric(machine: &str, wiring: Wiring) -> Fabric {
    Fabric::new(shape(machine), &wiring).unwrap()
}

fn torus(fabric: &mut Fabric, extents: &str) -> Partition {
    fabric.allocate(shape(extents), Form::Torus).unwrap()
}

#[track_caller]
fn assert_says<T: std::fmt::Debug>(result: Result<T, super::Error>, part: &str) {
    let text = result.unwrap_err().to_string();
    assert!(text.contains(part), "{text}");
}
