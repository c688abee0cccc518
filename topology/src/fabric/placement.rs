//! Chooses where a shape goes: by branch and bound, the free place that takes the fewest links.

use std::iter;

use super::machine::{Lines, Machine};
use super::router::Choice;
use super::shape::MAX_DIMENSIONS;
use super::walk::{Cables, Positions};
use super::{Error, Form, Partition, Shape, bits};

/// `free` has a word for each line of the last dimension. `unusable` has one for every line.
pub(super) fn place(
    machine: &Machine,
    (shape, form): (Shape, Form),
    free: &[Positions],
    unusable: &[Cables],
) -> Result<Partition, Error> {
    let mut search =
        Search { machine, form, unusable, chosen: Vec::new(), best: None, has_met_units: false };
    let mut scratch = vec![0; free.len() * shape.dimensions()];
    for turned in rotations(shape, machine.shape) {
        search.descend(turned, free, &mut scratch, 0);
    }
    match search.best {
        Some((_, turned, wired)) => Ok(machine.partition(turned, form, &wired)),
        None if search.has_met_units || !can_be_joined(machine, shape, form) => {
            Err(Error::NoLinks { shape, form })
        }
        None => Err(Error::Fragmented { shape, free: population(free) }),
    }
}

pub(super) fn population(rows: &[Positions]) -> usize {
    rows.iter().map(|row| row.count_ones() as usize).sum()
}

/// The different ways to turn a shape so that it fits, the given one first.
pub(super) fn rotations(shape: Shape, machine: Shape) -> Vec<Shape> {
    let mut turned = vec![shape];
    for (dimension, &length) in machine.extents().iter().enumerate() {
        let mut next = Vec::new();
        for shape in turned {
            let extents = shape.extents();
            for (other, &extent) in extents.iter().enumerate().skip(dimension) {
                if extent <= length && !extents[dimension..other].contains(&extent) {
                    let swapped = shape.with_extent(other, extents[dimension]);
                    next.push(swapped.with_extent(dimension, extent));
                }
            }
        }
        turned = next;
    }
    turned
}

/// A user's wiring may lack the cables for a shape even when nothing is taken.
fn can_be_joined(machine: &Machine, shape: Shape, form: Form) -> bool {
    rotations(shape, machine.shape).iter().any(|turned| {
        let mut extents = turned.extents().iter().zip(&machine.dimensions);
        extents.all(|(&extent, dimension)| !dimension.router.choices(extent, form).is_empty())
    })
}

struct Search<'a> {
    machine: &'a Machine,
    form: Form,
    unusable: &'a [Cables],
    /// For the dimensions so far.
    chosen: Vec<&'a Choice>,
    best: Option<(usize, Shape, Vec<Lines>)>,
    has_met_units: bool,
}

impl<'a> Search<'a> {
    /// `free` is what is free at all the positions chosen so far, over the other dimensions.
    fn descend(
        &mut self,
        shape: Shape,
        free: &[Positions],
        scratch: &mut [Positions],
        cost: usize,
    ) {
        let (dimension, extents) = (self.chosen.len(), shape.extents());
        let is_last = dimension + 1 == extents.len();
        let slab = free.len() / self.machine.shape.extents()[dimension];
        let roomy = if is_last {
            free[0]
        } else {
            let needed = shape.stride(dimension);
            let slabs = free.chunks(slab).enumerate();
            slabs.fold(0, |roomy, (at, rows)| {
                roomy | Positions::from(population(rows) >= needed) << at
            })
        };
        if (roomy.count_ones() as usize) < extents[dimension] {
            return;
        }
        let mut least = [0; MAX_DIMENSIONS];
        for later in dimension + 1..extents.len() {
            let Some(cheapest) = self.choices(shape, later).first() else { return };
            least[later] = cheapest.cost * (shape.volume() / extents[later]);
        }
        let (least, lines) = (least.iter().sum::<usize>(), shape.volume() / extents[dimension]);
        let (shared, scratch) = scratch.split_at_mut(slab);
        for choice in self.choices(shape, dimension).iter().filter(|it| it.positions & !roomy == 0)
        {
            let cost = cost + choice.cost * lines;
            if self.best.as_ref().is_some_and(|&(best, ..)| best <= cost + least) {
                break;
            }
            self.chosen.push(choice);
            if is_last {
                self.has_met_units = true;
                if let Some(wired) = (0..extents.len()).map(|along| self.wire(along)).collect() {
                    self.best = Some((cost, shape, wired));
                }
            } else {
                shared.fill(Positions::MAX);
                for at in bits(choice.positions) {
                    iter::zip(&mut *shared, &free[at * slab..]).for_each(|(all, row)| *all &= row);
                }
                self.descend(shape, shared, scratch, cost);
            }
            self.chosen.pop();
        }
    }

    fn choices(&self, shape: Shape, dimension: usize) -> &'a [Choice] {
        self.machine.dimensions[dimension].router.choices(shape.extents()[dimension], self.form)
    }

    fn wire(&self, along: usize) -> Option<Lines> {
        let positions = |dimension: usize| match dimension == along {
            true => bits(1_u64),
            false => bits(self.chosen[dimension].positions),
        };
        let origins = self.machine.product(positions);
        let spare = |&origin: &usize| !self.unusable[self.machine.line_of(origin, along)];
        let lines: Vec<_> = origins.iter().map(spare).collect();
        let router = &self.machine.dimensions[along].router;
        let walks = router.wire(self.chosen[along], self.form, &lines)?;
        Some(iter::zip(origins, walks).collect())
    }
}
