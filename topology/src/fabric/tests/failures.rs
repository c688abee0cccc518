use super::{assert_says, fabric, shape, torus};
use crate::fabric::{Form, Wiring};

/// How many of a line's links can each fail and leave it a full torus, and how many there are.
fn survivable(length: &str, wiring: Wiring) -> (usize, usize) {
    let whole = fabric(length, wiring);
    let survives = |&link: &usize| {
        let mut line = whole.clone();
        line.fail_link(link).unwrap();
        line.allocate(shape(length), Form::Torus).is_ok_and(|_| line.check().is_ok())
    };
    let count = whole.links().count();
    ((0..count).filter(survives).count(), count)
}

#[test]
fn only_skip_survives_the_loss_of_any_one_link() {
    assert_eq!(survivable("8", Wiring::Torus), (0, 8));
    assert_eq!(survivable("8", Wiring::Ladder), (6, 14));
    assert_eq!(survivable("8", Wiring::Skip), (15, 15));
    assert_eq!(survivable("64", Wiring::Skip), (127, 127));
}

#[test]
fn parallel_lines_with_different_failures_agree_on_one_order() {
    let whole = fabric("8x2", Wiring::Skip);
    for (first, second) in (0..15).flat_map(|first| (15..30).map(move |second| (first, second))) {
        let mut machine = whole.clone();
        machine.fail_link(first).unwrap();
        machine.fail_link(second).unwrap();
        torus(&mut machine, "8x2");
        machine.check().unwrap();
    }
}

#[test]
fn rewiring_keeps_the_units_and_where_it_can_their_order() {
    let mut machine = fabric("8x4", Wiring::Skip);
    let before = torus(&mut machine, "4x2");
    assert_eq!(machine.fail_link(before.links()[0].number).unwrap(), Some(before.clone()));
    assert_says(machine.check(), "has failed");
    let after = machine.rewire(&before).unwrap();
    assert_eq!(after.units(), before.units());
    machine.check().unwrap();
    assert_says(machine.release(&before), "rewired already");
}

#[test]
fn a_ring_cannot_be_rewired_and_stays_held_until_its_repair() {
    let mut ring = fabric("8", Wiring::Torus);
    let partition = torus(&mut ring, "8");
    ring.fail_link(3).unwrap();
    assert_says(ring.rewire(&partition), "repair a link");
    assert!(ring.partitions().eq([&partition]));
    ring.repair_link(3).unwrap();
    ring.check().unwrap();
    assert_says(ring.fail_link(8), "no link 8");
    assert_says(ring.repair_unit(8), "0 to 7");
}

#[test]
fn a_dead_units_switch_is_still_crossed() {
    let mut line = fabric("4", Wiring::Ladder);
    assert_eq!(line.fail_unit(1), Ok(None));
    let partition = torus(&mut line, "3");
    assert_eq!(partition.units(), [0, 3, 2]);
    assert!(partition.settings().iter().any(|setting| setting.unit == 1));
    assert_eq!(line.fail_unit(2), Ok(Some(partition)));
}
