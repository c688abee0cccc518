//! The checker has to notice faults, or the other tests' trust in it is worth nothing.

use super::{assert_says, fabric, shape, torus};
use crate::fabric::check::Inspection;
use crate::fabric::machine::Machine;
use crate::fabric::partition::Parts;
use crate::fabric::{Form, Partition, Wiring};

fn altered(partition: &Partition, change: impl FnOnce(&mut Parts)) -> Partition {
    let mut parts = Parts {
        machine: partition.machine(),
        shape: partition.shape(),
        form: partition.form(),
        units: partition.units().to_vec(),
        links: partition.links().to_vec(),
        settings: partition.settings().to_vec(),
    };
    change(&mut parts);
    Partition::new(parts)
}

#[test]
fn any_one_change_to_a_partition_is_caught() {
    let mut machine = fabric("8x4", Wiring::Skip);
    let good = torus(&mut machine.clone(), "5x3");
    let mut refuse = |change: &dyn Fn(&mut Parts)| {
        assert_says(machine.claim(&altered(&good, change)), "the partition is no");
    };
    for index in 0..good.settings().len() {
        refuse(&|parts| _ = parts.settings.remove(index));
        refuse(&|parts| parts.settings[index].ports.reverse());
        refuse(&|parts| parts.settings[index].ports[1] ^= 1);
        refuse(&|parts| parts.settings[index].unit += 1);
    }
    for index in 0..good.links().len() {
        refuse(&|parts| _ = parts.links.remove(index));
        refuse(&|parts| parts.links[index].number += 1);
    }
    for index in 1..good.units().len() {
        refuse(&|parts| parts.units.swap(0, index));
        refuse(&|parts| parts.units[index] = usize::MAX);
    }
    refuse(&|parts| parts.form = Form::Mesh);
    refuse(&|parts| parts.machine = shape("4x8"));
    machine.claim(&good).unwrap();
}

#[test]
fn a_mesh_does_not_pass_for_a_torus() {
    let mut line = fabric("8", Wiring::Skip);
    let mesh = line.clone().allocate(shape("4"), Form::Mesh).unwrap();
    assert_says(line.claim(&altered(&mesh, |parts| parts.form = Form::Torus)), "does not reach");
}

#[test]
fn a_one_way_cable_is_not_followed_backwards() {
    let mut ring = fabric("3", Wiring::Torus);
    let backwards = altered(&torus(&mut ring.clone(), "3"), |parts| {
        parts.units.reverse();
        for setting in &mut parts.settings {
            setting.ports.reverse();
            setting.ports = setting.ports.map(|port| if port < 2 { 1 - port } else { port });
        }
    });
    assert_says(ring.claim(&backwards), "does not reach");
}

#[test]
fn two_partitions_cannot_share_a_unit_or_a_cable() {
    let mut ring = fabric("8", Wiring::Torus);
    let first = torus(&mut ring.clone(), "2");
    first.units().iter().for_each(|&unit| _ = ring.fail_unit(unit));
    let machine = Machine::new(shape("8"), &Wiring::Torus).unwrap();
    for (second, fault) in
        [(first.clone(), "taken twice"), (torus(&mut ring, "2"), "connected twice")]
    {
        let mut inspection = Inspection::new(&machine);
        inspection.admit(&first).unwrap();
        assert_says(inspection.admit(&second), fault);
    }
}

#[test]
fn version_1_of_the_text_form_is_read_and_written() {
    let text = concat!(
        r#"{"version":1,"machine":[4],"shape":[2],"form":"mesh","units":[0,1],"#,
        r#""links":[{"number":0,"dimension":0,"units":[0,1],"ports":[2,5]}],"#,
        r#""settings":[{"unit":0,"dimension":0,"ports":[1,2]},"#,
        r#"{"unit":1,"dimension":0,"ports":[5,0]}]}"#
    );
    let partition = fabric("4", Wiring::Torus).allocate(shape("2"), Form::Mesh).unwrap();
    assert_eq!(partition.to_json(), text);
    assert_eq!(format!("\u{feff} {text}\r\n").parse(), Ok(partition));
    for (old, new, part) in [
        ("\"version\":1", "\"version\":2", "only version 1"),
        ("\"shape\":[2]", "\"shape\":[3]", "does not agree"),
        ("\"machine\":[4]", "\"machine\":[]", "1 to 6"),
        ("mesh", "cube", "neither"),
        ("settings", "switches", "settings"),
    ] {
        assert_says(text.replace(old, new).parse::<Partition>(), part);
    }
}
