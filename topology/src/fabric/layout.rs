//! Gives each rank a point of a grid, so that few neighbours are on different hosts.

use super::{Form, Shape};

/// The rank at each point. `hosts` has each rank's host, numbered from 0 without gaps.
///
/// It is the best of rank order, equal blocks and recursive bisection, and as a mesh and as a
/// torus alike no worse than rank order.
pub(super) fn lay_out(shape: Shape, hosts: &[usize]) -> Vec<usize> {
    let in_order: Vec<usize> = (0..hosts.len()).collect();
    let mut by_host = in_order.clone();
    by_host.sort_by_key(|&rank| hosts[rank]);
    let counts: Vec<_> = by_host.chunk_by(|&a, &b| hosts[a] == hosts[b]).map(<[_]>::len).collect();
    let seat = |points: Vec<usize>| {
        let mut ranks = vec![0; points.len()];
        points.iter().zip(&by_host).for_each(|(&point, &rank)| ranks[point] = rank);
        ranks
    };
    let mut halved = in_order.clone();
    bisect(shape, &mut halved, &counts);
    let cost =
        |ranks: &[usize]| [Form::Mesh, Form::Torus].map(|it| crossings(shape, ranks, hosts, it));
    let plain = cost(&in_order);
    let layouts = [in_order.clone(), seat(in_blocks(shape, &counts)), seat(halved)];
    let costed = layouts.into_iter().map(|ranks| (cost(&ranks), ranks));
    let no_worse = costed.filter(|([mesh, torus], _)| *mesh <= plain[0] && *torus <= plain[1]);
    no_worse.min_by_key(|([mesh, torus], _)| mesh + torus).map_or(in_order, |(_, ranks)| ranks)
}

/// How many links between neighbours go from one host to another.
pub(super) fn crossings(shape: Shape, ranks: &[usize], hosts: &[usize], form: Form) -> usize {
    let crosses = |point: usize, dimension: usize| {
        let (next, wraps) = shape.step(point, dimension, 1);
        (form == Form::Torus || !wraps) && hosts[ranks[point]] != hosts[ranks[next]]
    };
    let along =
        |dimension: usize| (0..ranks.len()).filter(|&point| crosses(point, dimension)).count();
    (0..shape.dimensions()).map(along).sum()
}

/// Which block a point lies in, and where it is in that block.
pub(super) fn split(shape: Shape, block: Shape, point: usize) -> (usize, usize) {
    let extents = shape.extents().iter().zip(block.extents()).enumerate();
    extents.fold((0, 0), |(outer, inner), (dimension, (whole, side))| {
        let at = shape.position(point, dimension);
        (outer * (whole / side) + at / side, inner * side + at % side)
    })
}

/// The points, block by block, where every host fills whole blocks.
fn in_blocks(shape: Shape, counts: &[usize]) -> Vec<usize> {
    let volume = counts.iter().fold(0, |common, &count| greatest_common_divisor(common, count));
    let cuts = |block: &Shape| -> usize {
        let along = |(&whole, &side): (&usize, &usize)| match whole / side {
            1 => 0,
            // As a mesh and as a torus together.
            blocks => (2 * blocks - 1) * (shape.volume() / whole),
        };
        shape.extents().iter().zip(block.extents()).map(along).sum()
    };
    let mut blocks = vec![(shape, volume)];
    for (dimension, &whole) in shape.extents().iter().enumerate() {
        let sides = divisors(whole);
        let cut = |&(block, rest): &(Shape, usize)| {
            let fitting = sides.iter().filter(move |&&side| rest % side == 0);
            fitting.map(move |&side| (block.with_extent(dimension, side), rest / side))
        };
        blocks = blocks.iter().flat_map(cut).collect();
    }
    let blocks = blocks.into_iter().filter(|&(_, rest)| rest == 1).map(|(block, _)| block);
    let block = blocks.min_by_key(cuts).unwrap_or(shape);
    let mut points: Vec<_> = (0..shape.volume()).collect();
    points.sort_by_cached_key(|&point| split(shape, block, point));
    points
}

/// Orders points so that each count in turn takes ones that are close together.
fn bisect(shape: Shape, points: &mut [usize], counts: &[usize]) {
    if counts.len() < 2 {
        return;
    }
    let width = |&dimension: &usize| {
        let positions = || points.iter().map(|&point| shape.position(point, dimension));
        positions().max().unwrap_or(0) - positions().min().unwrap_or(0)
    };
    let widest = (0..shape.dimensions()).rev().max_by_key(width).unwrap_or(0);
    points.sort_by_cached_key(|&point| (shape.position(point, widest), point));
    let (low, high) = counts.split_at(counts.len() / 2);
    let (below, above) = points.split_at_mut(low.iter().sum());
    bisect(shape, below, low);
    bisect(shape, above, high);
}

/// Lowest first.
pub(super) fn divisors(number: usize) -> Vec<usize> {
    (1..=number).filter(|&divisor| number.is_multiple_of(divisor)).collect()
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
