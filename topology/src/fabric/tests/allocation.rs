use super::{assert_says, fabric, shape, torus};
use crate::fabric::{Error, Fabric, Form, Line, Shape, Wiring};

#[test]
fn lines_have_the_models_numbers_of_links() {
    for (wiring, counts) in
        [(Wiring::Torus, [8, 4]), (Wiring::Ladder, [14, 6]), (Wiring::Skip, [15, 7])]
    {
        assert_eq!(["8", "4"].map(|it| fabric(it, wiring.clone()).links().count()), counts);
    }
    assert_eq!(fabric("8x4x4", Wiring::Skip).links().count(), 16 * 15 + 64 * 7);
    assert_eq!(fabric("8x4x4", Wiring::Crossbar).links().count(), 0);
}

/// Bit `i` of `cuts` parts unit `i` from the next.
fn tiles_as_tori(wiring: &Wiring, cuts: u32) -> bool {
    let (mut line, mut start) = (fabric("8", wiring.clone()), 0);
    (0..8).for_each(|unit| _ = line.fail_unit(unit));
    for end in (1..=8).filter(|&end| end == 8 || cuts >> (end - 1) & 1 == 1) {
        (start..end).for_each(|unit| line.repair_unit(unit).unwrap());
        if line.allocate(Shape::new(&[end - start]).unwrap(), Form::Torus).is_err() {
            return false;
        }
        start = end;
    }
    line.check().unwrap();
    true
}

#[test]
fn spare_links_let_every_tiling_of_a_line_be_tori_at_once() {
    for (wiring, count) in [(Wiring::Torus, 29), (Wiring::Ladder, 128), (Wiring::Skip, 128)] {
        assert_eq!((0..128).filter(|&cuts| tiles_as_tori(&wiring, cuts)).count(), count);
    }
}

#[test]
fn a_shape_is_turned_to_take_the_fewest_links() {
    let partition = torus(&mut fabric("8x4x4", Wiring::Torus), "4");
    assert_eq!((partition.shape(), partition.links().len()), (shape("1x4x1"), 4));
    assert_eq!(torus(&mut fabric("8x4x4", Wiring::Skip), "2x2x8").shape(), shape("8x2x2"));
}

#[test]
fn a_size_gets_the_most_compact_shape_that_is_free_and_is_raised_if_it_has_none() {
    let mut machine = fabric("8x4x4", Wiring::Skip);
    assert_eq!(machine.allocate_size(8, Form::Torus).unwrap().shape(), shape("2x2x2"));
    assert_eq!(machine.allocate_size(11, Form::Mesh).unwrap().units().len(), 12);
    let mut square = fabric("4x4", Wiring::Skip);
    torus(&mut square, "3x4");
    assert_eq!(square.allocate_size(4, Form::Mesh).unwrap().shape(), shape("1x4"));
}

#[test]
fn a_refusal_gives_its_reason() {
    let mut ring = fabric("8", Wiring::Torus);
    let first = torus(&mut ring, "2");
    let mut ask = |extents, form| ring.allocate(shape(extents), form).unwrap_err();
    assert!(matches!(ask("9", Form::Mesh), Error::TooLarge { .. }));
    assert!(matches!(ask("2x2", Form::Mesh), Error::TooLarge { .. }));
    assert_eq!(ask("7", Form::Mesh), Error::TooFewUnits { needed: 7, free: 6 });
    assert!(matches!(ask("2", Form::Torus), Error::NoLinks { .. }));
    ring.release(&first).unwrap();
    [0, 4].into_iter().for_each(|unit| _ = ring.fail_unit(unit));
    let fragmented = Error::Fragmented { shape: shape("4"), free: 6 };
    assert_eq!(ring.allocate(shape("4"), Form::Mesh), Err(fragmented));
    let mut chain = fabric("3", Wiring::Custom(vec![Line::TwoWay(vec![[0, 1], [1, 2]])]));
    assert_says(chain.allocate(shape("3"), Form::Torus), "ask for a mesh");
    assert_says(chain.allocate_size(0, Form::Mesh), "at least 1");
    assert_says(chain.allocate_size(usize::MAX, Form::Mesh), "3 free");
}

#[test]
fn releasing_twice_frees_nothing_of_another_partition() {
    let mut line = fabric("8", Wiring::Skip);
    let first = torus(&mut line, "2");
    line.release(&first).unwrap();
    torus(&mut line, "8");
    assert_says(line.release(&first), "does not hold");
    assert_says(line.allocate(shape("1"), Form::Mesh), "0 free");
}

#[test]
fn a_promise_keeps_its_links_as_well_as_its_units() {
    let mut ring = fabric("8", Wiring::Torus);
    let promised = torus(&mut ring.clone(), "2");
    assert_says(ring.allocate_around(shape("2"), Form::Mesh, &promised), "links");
    assert_eq!(ring.allocate_around(shape("1"), Form::Mesh, &promised).unwrap().units(), [2]);
    ring.claim(&promised).unwrap();
    assert_says(ring.claim(&promised), "belongs to another");
}

#[test]
fn the_largest_machines_are_wired_whole() {
    for (machine, wiring) in
        [("64x32x32", Wiring::Skip), ("64x2", Wiring::Ladder), ("2x2x4x3x2x3", Wiring::Torus)]
    {
        for form in [Form::Mesh, Form::Torus] {
            let mut fabric = fabric(machine, wiring.clone());
            assert_eq!(fabric.allocate(shape(machine), form).unwrap().shape(), shape(machine));
            fabric.check().unwrap();
        }
    }
}

#[test]
fn impossible_machines_are_explained() {
    let make = |machine, wiring| Fabric::new(shape(machine), &wiring);
    let own = |links: &[[usize; 2]]| Wiring::Custom(vec![Line::TwoWay(links.to_vec())]);
    assert_says(make("65", Wiring::Skip), "64 in a line");
    assert_says(make("64x64x64", Wiring::Skip), "65536 units");
    assert_says(make("8x3", Wiring::Ladder), "dimension 1 has 3 units");
    assert_says(make("4x4", own(&[])), "describes 1 of");
    assert_says(make("4", own(&[[0, 4]])), "from 0 to 3");
    assert_says(make("4", own(&[[1, 1]])), "two different");
    assert_says(make("4", own(&[[0, 1]; 5])), "more than four links at position 0");
    assert_eq!(shape(" 8 X 4×4 "), shape("8x4x4"));
    for (text, part) in [
        ("8x", "not a shape"),
        ("8x0", "empty"),
        ("1x1x1x1x1x1x1", "1 to 6"),
        ("9999999999x9999999999", "limit"),
    ] {
        assert_says(text.parse::<Shape>(), part);
    }
}
