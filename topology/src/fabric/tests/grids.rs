use quickcheck::{Gen, QuickCheck};

use super::{assert_says, fabric, shape, torus};
use crate::fabric::layout::crossings;
use crate::fabric::{Form, Shape, Wiring, grid};

#[test]
fn open_extents_are_as_even_as_they_can_be() {
    let cases: [(&[usize], _, _); 5] = [
        (&[0, 0], 1, "1x1"),
        (&[0, 0], 7, "7x1"),
        (&[0, 0], 72, "9x8"),
        (&[0, 0, 0], 64, "4x4x4"),
        (&[0, 5, 0], 60, "4x5x3"),
    ];
    for (extents, size, expected) in cases {
        assert_eq!(grid::on_hosts(extents, 0, vec![0; size]).unwrap().shape(), shape(expected));
    }
    assert_says(grid::on_hosts(&[2, 2], 0, vec![0; 8]), "each of 8 ranks");
    assert_says(grid::on_hosts(&[], 0, vec![0]), "1 to 6");
}

#[test]
fn neighbours_wrap_only_on_a_torus() {
    let grid = grid::on_hosts(&[2, 3], 2, vec![0; 6]).unwrap();
    assert_eq!(grid.coordinates(), [0, 2]);
    let steps = [(1, -1), (1, 1), (0, 1), (0, -1), (2, 0), (1, isize::MIN)];
    let on = |form| steps.map(|(dimension, steps)| grid.neighbour(dimension, steps, form));
    assert_eq!(on(Form::Mesh), [Some(1), None, Some(5), None, None, None]);
    assert_eq!(on(Form::Torus), [Some(1), Some(0), Some(5), Some(5), None, Some(0)]);
    assert_eq!(
        (grid.rank_at(&[2, 0]), grid.rank_at(&[1]), grid.coordinates_of(6)),
        (None, None, None)
    );
}

#[test]
fn unequal_hosts_still_beat_rank_order() {
    let hosts: Vec<_> = (0..256).map(|rank| rank / 23).collect();
    let in_order = crossings(shape("16x16"), &Vec::from_iter(0..256), &hosts, Form::Mesh);
    let laid_out = grid::on_hosts(&[16, 16], 0, hosts).unwrap().links_between_hosts(Form::Mesh);
    assert!(3 * laid_out < 2 * in_order, "{laid_out} against {in_order}");
}

#[test]
fn every_rank_has_one_point_and_the_layout_is_never_worse_than_rank_order() {
    fn property(extents: [u8; 3], width: u8, is_dealt: bool) {
        let shape = Shape::new(&extents.map(|it| 1 + usize::from(it) % 7)).unwrap();
        let (width, ranks) = (1 + usize::from(width) % 20, Vec::from_iter(0..shape.volume()));
        let host = |rank: &usize| if is_dealt { rank % width } else { rank / width };
        let hosts: Vec<_> = ranks.iter().map(host).collect();
        let grid = grid::on_hosts(shape.extents(), 0, hosts.clone()).unwrap();
        for &rank in &ranks {
            assert_eq!(grid.rank_at(&grid.coordinates_of(rank).unwrap()), Some(rank));
        }
        for form in [Form::Mesh, Form::Torus] {
            assert!(grid.links_between_hosts(form) <= crossings(shape, &ranks, &hosts, form));
        }
    }
    let mut check = QuickCheck::new().rng(Gen::from_size_and_seed(16, 0x7037)).tests(300);
    check.quickcheck(property as fn(_, _, _));
}

#[test]
fn hosts_that_do_not_match_the_partition_are_explained() {
    let pair = torus(&mut fabric("4", Wiring::Skip), "2");
    let lay = |extents: &[usize], hosts: &[usize], units: &[usize]| {
        grid::on_partition(extents, 0, hosts.to_vec(), (&pair, units))
    };
    let two_hosts_a_unit = lay(&[4], &[0, 1, 2, 3], &[1, 0, 1, 0]).unwrap();
    assert_eq!([0, 1, 2, 3].map(|at| two_hosts_a_unit.rank_at(&[at]).unwrap()), [1, 3, 0, 2]);
    assert_says(lay(&[2], &[0, 1], &[0]), "hosts number 2");
    assert_says(lay(&[2], &[0, 1], &[0, 3]), "unit 3, which is outside");
    assert_says(lay(&[0], &[0, 0, 1], &[0, 1]), "equally many");
    assert_says(lay(&[3], &[0, 1], &[0, 1]), "a multiple");
    assert_says(lay(&[4], &[0, 1], &[0, 1]), "each of 2 ranks");
}
