use std::collections::HashSet;

use quickcheck::{Gen, QuickCheck};

use crate::fabric::{Fabric, Form, Line, Partition, Shape, Wiring};

fn machine((kind, lengths, pairs): (u8, [u8; 4], Vec<(u8, u8)>)) -> Fabric {
    let lengths = &lengths[..1 + usize::from(kind / 8 % 4)];
    let longest = [20, 10, 6, 4][lengths.len() - 1];
    let even = |length: usize| if kind % 8 == 1 { length.next_multiple_of(2) } else { length };
    let lengths: Vec<_> = lengths.iter().map(|&it| even(1 + usize::from(it) % longest)).collect();
    let random_cables = |length: usize| {
        let mut degrees = vec![0; length];
        let has_ports = |pair: &[usize; 2]| {
            pair.iter().for_each(|&at| degrees[at] += 1);
            pair[0] != pair[1] && pair.iter().all(|&at| degrees[at] <= 4)
        };
        let pairs = pairs.iter().map(|&(a, b)| [a, b].map(|at| usize::from(at) % length));
        pairs.filter(has_ports).collect()
    };
    let own = |line: fn(_) -> Line| {
        Wiring::Custom(lengths.iter().map(|&length| line(random_cables(length))).collect())
    };
    let wiring = match kind % 8 {
        0 => Wiring::Torus,
        1 => Wiring::Ladder,
        2 => Wiring::Crossbar,
        3 => Wiring::Flat,
        4 => own(Line::OneWay),
        5 => own(Line::TwoWay),
        _ => Wiring::Skip,
    };
    Fabric::new(Shape::new(&lengths).unwrap(), &wiring).unwrap()
}

fn sorted(numbers: &[usize]) -> Vec<usize> {
    let mut numbers = numbers.to_vec();
    numbers.sort_unstable();
    numbers
}

#[test]
fn every_partition_is_the_shape_promised_and_shares_nothing() {
    fn property(plan: (u8, [u8; 4], Vec<(u8, u8)>), steps: Vec<(u8, u16)>) {
        let mut fabric = machine(plan);
        let (whole, links) = (fabric.shape(), fabric.links().count());
        let mut dead = HashSet::new();
        for (step, number) in steps.into_iter().map(|(step, number)| (step, usize::from(number))) {
            let form = if step < 96 { Form::Mesh } else { Form::Torus };
            let held: Vec<_> = fabric.partitions().cloned().collect();
            match step % 12 {
                0 if !held.is_empty() => fabric.release(&held[number % held.len()]).unwrap(),
                1 | 2 if links > 0 => {
                    dead.insert(number % links);
                    if let Some(hit) = fabric.fail_link(number % links).unwrap() {
                        match fabric.rewire(&hit) {
                            Ok(new) => assert_eq!(sorted(new.units()), sorted(hit.units())),
                            Err(_) => fabric.release(&hit).unwrap(),
                        }
                    }
                }
                3 if links > 0 => {
                    dead.remove(&(number % links));
                    fabric.repair_link(number % links).unwrap();
                }
                4 => {
                    let hit = fabric.fail_unit(number % whole.volume()).unwrap();
                    hit.inspect(|hit| fabric.release(hit).unwrap());
                }
                5 => fabric.repair_unit(number % whole.volume()).unwrap(),
                6 => {
                    let partition = fabric.allocate_size(1 + number % 12, form);
                    assert!(partition.iter().all(|it| it.units().len() > number % 12));
                }
                _ => {
                    let shape = whole.shapes_within().nth(number % whole.volume()).unwrap();
                    if let Ok(partition) = fabric.allocate(shape, form) {
                        assert_eq!(sorted(partition.shape().extents()), sorted(shape.extents()));
                        assert_eq!(partition.form(), form);
                        assert_eq!(partition.to_json().parse(), Ok(partition));
                    }
                }
            }
            fabric.check().unwrap();
            let mut used = fabric.partitions().flat_map(Partition::links);
            assert!(used.all(|link| !dead.contains(&link.number)));
        }
    }
    let mut check = QuickCheck::new().rng(Gen::from_size_and_seed(40, 0x7035)).tests(500);
    check.quickcheck(property as fn(_, _));
}

/// Whether some of the cables join all positions with an even number at each, as a closed walk's do.
fn has_closed_walk(length: usize, cables: &[[usize; 2]]) -> bool {
    (0..1_u32 << cables.len()).any(|subset| {
        let chosen = || (0..cables.len()).filter(|it| subset >> it & 1 == 1).map(|it| cables[it]);
        let grow = |reached: u32, [a, b]: [usize; 2]| match reached & (1 << a | 1 << b) {
            0 => reached,
            _ => reached | 1 << a | 1 << b,
        };
        chosen().fold(0, |odd, [a, b]| odd ^ 1 << a ^ 1 << b) == 0
            && (0..length).fold(1, |reached, _| chosen().fold(reached, grow)) == (1 << length) - 1
    })
}

#[test]
fn a_line_is_refused_only_if_no_walk_exists() {
    fn property(dead: [u8; 3]) {
        let mut line = super::fabric("8", Wiring::Skip);
        let dead = dead.map(|link| usize::from(link) % 15);
        dead.iter().for_each(|&link| _ = line.fail_link(link));
        let alive = line.links().filter(|link| !dead.contains(&link.number));
        let exists = has_closed_walk(8, &alive.map(|link| link.units).collect::<Vec<_>>());
        assert_eq!(line.allocate(line.shape(), Form::Torus).is_ok(), exists);
    }
    let mut check = QuickCheck::new().rng(Gen::from_size_and_seed(40, 0x7036)).tests(200);
    check.quickcheck(property as fn(_));
}
