//! Ranks at the points of a shape. The constructors are free functions, so that users do not see
//! them.

use std::collections::HashMap;
use std::fmt;

use super::error::invalid;
use super::layout::{crossings, divisors, lay_out, split};
use super::{Error, Form, Partition, Shape};

/// A job's ranks, each at a point of a shape. Every rank that asks for it gets the same one.
#[derive(Clone)]
pub struct Grid {
    shape: Shape,
    own: usize,
    ranks: Vec<usize>,
    points: Vec<usize>,
    hosts: Vec<usize>,
}

/// `hosts` has each rank's host, numbered from 0 in the order of their lowest ranks.
pub fn on_hosts(extents: &[usize], own: usize, hosts: Vec<usize>) -> Result<Grid, Error> {
    let shape = complete(extents, hosts.len())?;
    Ok(Grid::new(shape, own, lay_out(shape, &hosts), hosts))
}

/// `units` has each host's unit.
pub fn on_partition(
    extents: &[usize],
    own: usize,
    hosts: Vec<usize>,
    (partition, units): (&Partition, &[usize]),
) -> Result<Grid, Error> {
    let (wired, tenants) = (partition.shape(), tenants(&hosts, partition, units)?);
    let pairs = || extents.iter().zip(wired.extents());
    if extents.len() != wired.dimensions() || pairs().any(|(extent, side)| extent % side != 0) {
        return invalid(format!(
            "a grid of {extents:?} cannot lie on a partition of {wired}; give a multiple of each \
             of its extents, or 0"
        ));
    }
    let block: Vec<_> = pairs().map(|(extent, side)| extent / side).collect();
    let block = complete(&block, tenants[0].len()).map_err(|_| misfit(extents, hosts.len()))?;
    let whole: Vec<_> = block.extents().iter().zip(wired.extents()).map(|(a, b)| a * b).collect();
    let shape = Shape::new(&whole)?;
    let within_unit = |ranks: &Vec<usize>| {
        let mut numbers = HashMap::new();
        let number = |&rank: &usize| {
            let next = numbers.len();
            *numbers.entry(hosts[rank]).or_insert(next)
        };
        let order = lay_out(block, &ranks.iter().map(number).collect::<Vec<_>>());
        order.into_iter().map(|index| ranks[index]).collect()
    };
    let blocks: Vec<Vec<usize>> = tenants.iter().map(within_unit).collect();
    let places = (0..shape.volume()).map(|point| split(shape, block, point));
    let ranks = places.map(|(outer, inner)| blocks[outer][inner]).collect();
    Ok(Grid::new(shape, own, ranks, hosts))
}

/// The ranks at each of a partition's points, which are equally many.
fn tenants(
    hosts: &[usize],
    partition: &Partition,
    units: &[usize],
) -> Result<Vec<Vec<usize>>, Error> {
    let host_count = hosts.iter().max().map_or(0, |last| last + 1);
    if units.len() != host_count {
        return invalid(format!(
            "the job's hosts number {host_count}, but {} units were given; give each host's unit, \
             in the order of the hosts' lowest ranks",
            units.len()
        ));
    }
    let points: HashMap<usize, usize> = partition.units().iter().copied().zip(0..).collect();
    let mut tenants = vec![Vec::new(); partition.units().len()];
    for (rank, &host) in hosts.iter().enumerate() {
        let Some(&point) = points.get(&units[host]) else {
            return invalid(format!(
                "rank {rank} is on unit {}, which is outside the partition; start the job on the \
                 partition's hosts",
                units[host]
            ));
        };
        tenants[point].push(rank);
    }
    match tenants.iter().position(|ranks| ranks.len() != tenants[0].len()) {
        None => Ok(tenants),
        Some(point) => invalid(format!(
            "the ranks on unit {} number {}, and on unit {} {}; start equally many on each",
            partition.units()[0],
            tenants[0].len(),
            partition.units()[point],
            tenants[point].len()
        )),
    }
}

/// Replaces the zeros with extents that are as equal as they can be, largest first.
fn complete(extents: &[usize], size: usize) -> Result<Shape, Error> {
    let given = Shape::new(&extents.iter().map(|&extent| extent.max(1)).collect::<Vec<_>>())?;
    let open = (0..extents.len()).filter(|&dimension| extents[dimension] == 0);
    let rest = size.is_multiple_of(given.volume()).then(|| size / given.volume());
    let factors = rest.and_then(|rest| evenly(rest, open.clone().count(), &divisors(rest)));
    let factors = factors.ok_or_else(|| misfit(extents, size))?;
    let shape = open.zip(factors).fold(given, |shape, (at, extent)| shape.with_extent(at, extent));
    Shape::new(shape.extents())
}

/// `count` of the ascending `allowed` whose product is `number`, the largest as small as it can be.
fn evenly(number: usize, count: usize, allowed: &[usize]) -> Option<Vec<usize>> {
    if count == 0 {
        return (number == 1).then(Vec::new);
    }
    let suits = |it: usize| number.is_multiple_of(it) && it.saturating_pow(count as u32) >= number;
    allowed.iter().enumerate().filter(|&(_, &it)| suits(it)).find_map(|(index, &largest)| {
        let rest = evenly(number / largest, count - 1, &allowed[..=index])?;
        Some([vec![largest], rest].concat())
    })
}

fn misfit(extents: &[usize], size: usize) -> Error {
    let text = format!(
        "a grid of {extents:?} cannot have one point for each of {size} ranks; make the extents' \
         product {size}, or give 0 for those that are to be chosen"
    );
    Error::Invalid { text }
}

impl Grid {
    fn new(shape: Shape, own: usize, ranks: Vec<usize>, hosts: Vec<usize>) -> Self {
        let mut points = vec![0; ranks.len()];
        ranks.iter().enumerate().for_each(|(point, &rank)| points[rank] = point);
        Self { shape, own, ranks, points, hosts }
    }

    /// The extents, with those that were left open chosen.
    pub fn shape(&self) -> Shape {
        self.shape
    }

    /// This rank's coordinates.
    pub fn coordinates(&self) -> Vec<usize> {
        self.coordinates_of(self.own).unwrap_or_default()
    }

    /// A rank's coordinates, or `None` if the job has no such rank.
    pub fn coordinates_of(&self, rank: usize) -> Option<Vec<usize>> {
        self.shape.coordinates(*self.points.get(rank)?)
    }

    /// The rank at some coordinates, or `None` if they are outside.
    pub fn rank_at(&self, coordinates: &[usize]) -> Option<usize> {
        Some(self.ranks[self.shape.point(coordinates)?])
    }

    /// The rank some steps from this one. It is `None` past the edge of a mesh, or if the grid has
    /// no such dimension.
    pub fn neighbour(&self, dimension: usize, steps: isize, form: Form) -> Option<usize> {
        (dimension < self.shape.dimensions()).then_some(())?;
        let (point, wraps) = self.shape.step(self.points[self.own], dimension, steps);
        (form == Form::Torus || !wraps).then(|| self.ranks[point])
    }

    /// How many links between neighbours go from one host to another.
    pub fn links_between_hosts(&self, form: Form) -> usize {
        crossings(self.shape, &self.ranks, &self.hosts, form)
    }
}

impl fmt::Debug for Grid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Grid(rank {} at {:?} of {})", self.own, self.coordinates(), self.shape)
    }
}
