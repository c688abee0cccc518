//! Who holds each unit and link, and which have failed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::{fmt, iter};

use super::check::Inspection;
use super::error::invalid;
use super::machine::{Kind, Lines, Machine};
use super::partition::Parts;
use super::placement::{self, population};
use super::walk::{Cables, Positions};
use super::{Error, Form, Link, Partition, Shape, Wiring, bits};

/// A machine, and the partitions that it is cut into.
///
/// A clone is independent, so a scheduler can try out the future on one.
#[derive(Clone)]
pub struct Fabric {
    machine: Arc<Machine>,
    held: Marks,
    failed: Marks,
    /// By the first of their units.
    partitions: BTreeMap<usize, Partition>,
}

#[derive(Clone)]
struct Marks {
    /// A word for each line of the last dimension.
    units: Vec<Positions>,
    /// A word for each line.
    links: Vec<Cables>,
}

impl Marks {
    fn set_unit(&mut self, (row, at): (usize, usize), value: bool) {
        self.units[row] = self.units[row] & !(1 << at) | Positions::from(value) << at;
    }

    fn set_link(&mut self, (line, cable): (usize, usize), value: bool) {
        self.links[line] = self.links[line] & !(1 << cable) | Cables::from(value) << cable;
    }

    fn has_unit(&self, (row, at): (usize, usize)) -> bool {
        self.units[row] >> at & 1 == 1
    }

    fn has_link(&self, (line, cable): (usize, usize)) -> bool {
        self.links[line] >> cable & 1 == 1
    }
}

impl Fabric {
    /// An empty, working machine of at most 65,536 units, and at most 64 in a line.
    pub fn new(shape: Shape, wiring: &Wiring) -> Result<Self, Error> {
        let machine = Arc::new(Machine::new(shape, wiring)?);
        let rows = shape.volume() / shape.extents()[shape.dimensions() - 1];
        let none = Marks { units: vec![0; rows], links: vec![0; machine.line_count] };
        Ok(Self { machine, held: none.clone(), failed: none, partitions: BTreeMap::new() })
    }

    /// The shape of the whole machine.
    pub fn shape(&self) -> Shape {
        self.machine.shape
    }

    /// Every link, in the order of their numbers.
    pub fn links(&self) -> impl Iterator<Item = Link> {
        (0..).map_while(|number| self.machine.link(number))
    }

    /// The partitions that have not been released.
    pub fn partitions(&self) -> impl Iterator<Item = &Partition> {
        self.partitions.values()
    }

    /// Takes the free place, in any rotation of the shape, that needs the fewest links.
    pub fn allocate(&mut self, shape: Shape, form: Form) -> Result<Partition, Error> {
        self.allocate_outside(shape, form, &self.unusable())
    }

    /// As [`allocate`](Self::allocate), but keeps off the units and links of a partition that a
    /// waiting job has been promised. Running jobs may still hold parts of that.
    pub fn allocate_around(
        &mut self,
        shape: Shape,
        form: Form,
        promised: &Partition,
    ) -> Result<Partition, Error> {
        let mut unusable = self.unusable();
        for &unit in promised.units() {
            unusable.set_unit(self.unit_place(unit)?, true);
        }
        for link in promised.links() {
            unusable.set_link(self.link_place(link.number)?, true);
        }
        self.allocate_outside(shape, form, &unusable)
    }

    fn allocate_outside(
        &mut self,
        shape: Shape,
        form: Form,
        unusable: &Marks,
    ) -> Result<Partition, Error> {
        let machine = self.shape();
        let too_large = Error::TooLarge { shape, machine };
        if shape.dimensions() > machine.dimensions() {
            return Err(too_large);
        }
        let shape = shape.padded(machine.dimensions());
        let is_flat = self.machine.kind == Kind::Flat;
        if !is_flat && placement::rotations(shape, machine).is_empty() {
            return Err(too_large);
        }
        let free = self.free_units(shape.volume(), unusable)?;
        let partition = if is_flat {
            let width = self.row_length();
            let in_row =
                |(row, &free): (usize, &Positions)| bits(free).map(move |at| row * width + at);
            let units = free.iter().enumerate().flat_map(in_row).take(shape.volume()).collect();
            let (links, settings) = (Vec::new(), Vec::new());
            Partition::new(Parts { machine, shape, form, units, links, settings })
        } else {
            placement::place(&self.machine, (shape, form), &free, &unusable.links)?
        };
        self.hold(&partition, true);
        Ok(partition)
    }

    /// Takes the most compact shape that can be had with `size` units. If no shape within the
    /// machine has that many, the size is raised until one has.
    pub fn allocate_size(&mut self, size: usize, form: Form) -> Result<Partition, Error> {
        if size == 0 {
            return invalid("a partition cannot be empty; ask for at least 1 unit");
        }
        self.free_units(size, &self.unusable())?;
        let shapes = self.shape().shapes_within().filter(|shape| shape.volume() >= size);
        let sorted = |shape: &Shape| {
            let mut extents = shape.extents().to_vec();
            extents.sort_unstable();
            extents
        };
        let mut shapes: Vec<_> = shapes.collect();
        let volume = shapes.iter().map(Shape::volume).min();
        shapes.retain(|shape| Some(shape.volume()) == volume);
        shapes.sort_by_cached_key(|shape| (shape.extents().iter().sum::<usize>(), sorted(shape)));
        shapes.dedup_by_key(|shape| sorted(shape));
        let first = self.allocate(shapes[0], form);
        first.or_else(|why| {
            shapes[1..].iter().find_map(|&it| self.allocate(it, form).ok()).ok_or(why)
        })
    }

    /// Takes exactly this partition, such as one that a scheduler saved before it restarted.
    pub fn claim(&mut self, partition: &Partition) -> Result<(), Error> {
        Inspection::new(&self.machine).admit(partition)?;
        self.avoids(partition, &self.held, "belongs to another partition; release that first")?;
        self.avoids(partition, &self.failed, "has failed; repair it, or allocate afresh")?;
        self.hold(partition, true);
        Ok(())
    }

    /// Frees a partition's units and links.
    pub fn release(&mut self, partition: &Partition) -> Result<(), Error> {
        if self.partitions.get(&partition.units()[0]) != Some(partition) {
            return invalid(
                "this machine does not hold the partition; it was released or rewired already, \
                 or is another machine's",
            );
        }
        self.hold(partition, false);
        Ok(())
    }

    /// Replaces a partition with one on the same units that has no failed link.
    ///
    /// The units keep their order where the spare links allow that. Otherwise
    /// [`units`](Partition::units) differs, and ranks need laying out again. On an error the old
    /// partition is still held.
    pub fn rewire(&mut self, partition: &Partition) -> Result<Partition, Error> {
        self.release(partition)?;
        let (shape, form) = (partition.shape(), partition.form());
        let wired = (0..shape.dimensions()).map(|along| self.wire_again(partition, along));
        let new = match self.machine.kind {
            Kind::Cabled => {
                wired.collect::<Option<Vec<_>>>().map(|it| self.machine.partition(shape, form, &it))
            }
            Kind::Crossbar | Kind::Flat => Some(partition.clone()),
        };
        self.hold(new.as_ref().unwrap_or(partition), true);
        new.ok_or(Error::NoLinks { shape, form })
    }

    /// Keeps a link out of later partitions. Gives the partition that has it, which is still held.
    pub fn fail_link(&mut self, number: usize) -> Result<Option<Partition>, Error> {
        self.failed.set_link(self.link_place(number)?, true);
        Ok(self
            .partitions()
            .find(|it| it.links().iter().any(|link| link.number == number))
            .cloned())
    }

    /// Lets later partitions have a link again.
    pub fn repair_link(&mut self, number: usize) -> Result<(), Error> {
        self.failed.set_link(self.link_place(number)?, false);
        Ok(())
    }

    /// Keeps a unit out of later partitions, whose links may still cross its switches. Gives the
    /// partition that has it, which is still held.
    pub fn fail_unit(&mut self, unit: usize) -> Result<Option<Partition>, Error> {
        self.failed.set_unit(self.unit_place(unit)?, true);
        Ok(self.partitions().find(|it| it.units().contains(&unit)).cloned())
    }

    /// Lets later partitions have a unit again.
    pub fn repair_unit(&mut self, unit: usize) -> Result<(), Error> {
        self.failed.set_unit(self.unit_place(unit)?, false);
        Ok(())
    }

    /// Traces every partition's switch settings along the cables, without the allocator's search.
    /// It fails unless each is the shape promised, shares nothing and has nothing that has failed.
    pub fn check(&self) -> Result<(), Error> {
        let mut inspection = Inspection::new(&self.machine);
        self.partitions().try_for_each(|partition| {
            inspection.admit(partition)?;
            self.avoids(partition, &self.failed, "has failed; rewire or release its partition")
        })
    }

    fn wire_again(&self, partition: &Partition, along: usize) -> Option<Lines> {
        let (machine, shape, form) = (self.shape(), partition.shape(), partition.form());
        let order = |dimension: usize| {
            let units = partition.units().iter().step_by(shape.stride(dimension));
            units
                .take(shape.extents()[dimension])
                .map(move |&unit| machine.position(unit, dimension))
        };
        let origins = self.machine.product(|dimension| {
            let count = if dimension == along { 1 } else { usize::MAX };
            order(dimension).take(count).map(move |at| if dimension == along { 0 } else { at })
        });
        let lines = origins.iter().map(|&origin| self.machine.line_of(origin, along));
        let lines: Vec<_> =
            lines.map(|line| !(self.held.links[line] | self.failed.links[line])).collect();
        let router = &self.machine.dimensions[along].router;
        let same: Vec<_> = order(along).map(|at| at as u8).collect();
        let positions = order(along).fold(0, |all, at| all | 1 << at);
        let walks = router.wire_in_order(&same, form, &lines);
        let walks = walks.or_else(|| router.wire_anyhow(positions, form, &lines))?;
        Some(iter::zip(origins, walks).collect())
    }

    fn unusable(&self) -> Marks {
        let Self { held, failed, .. } = self;
        Marks {
            units: iter::zip(&held.units, &failed.units).map(|(a, b)| a | b).collect(),
            links: iter::zip(&held.links, &failed.links).map(|(a, b)| a | b).collect(),
        }
    }

    fn free_units(&self, needed: usize, unusable: &Marks) -> Result<Vec<Positions>, Error> {
        let row = Positions::MAX >> (Positions::BITS as usize - self.row_length());
        let rows: Vec<_> = unusable.units.iter().map(|unusable| row & !unusable).collect();
        let free = population(&rows);
        if free < needed { Err(Error::TooFewUnits { needed, free }) } else { Ok(rows) }
    }

    fn avoids(&self, partition: &Partition, marks: &Marks, otherwise: &str) -> Result<(), Error> {
        let (mut units, mut links) = (partition.units().iter(), partition.links().iter());
        if let Some(unit) = units.find(|&&unit| marks.has_unit(self.place_of(unit))) {
            return invalid(format!("unit {unit} {otherwise}"));
        }
        match links.find(|link| marks.has_link(self.machine.place_of(link.number))) {
            Some(link) => invalid(format!("link {} {otherwise}", link.number)),
            None => Ok(()),
        }
    }

    fn hold(&mut self, partition: &Partition, is_held: bool) {
        for &unit in partition.units() {
            self.held.set_unit(self.place_of(unit), is_held);
        }
        for link in partition.links() {
            self.held.set_link(self.machine.place_of(link.number), is_held);
        }
        match is_held {
            true => self.partitions.insert(partition.units()[0], partition.clone()),
            false => self.partitions.remove(&partition.units()[0]),
        };
    }

    fn row_length(&self) -> usize {
        self.shape().extents()[self.shape().dimensions() - 1]
    }

    fn place_of(&self, unit: usize) -> (usize, usize) {
        (unit / self.row_length(), unit % self.row_length())
    }

    fn unit_place(&self, unit: usize) -> Result<(usize, usize), Error> {
        match self.shape().volume() {
            count if unit < count => Ok(self.place_of(unit)),
            count => {
                invalid(format!("there is no unit {unit}; this machine's are 0 to {}", count - 1))
            }
        }
    }

    fn link_place(&self, number: usize) -> Result<(usize, usize), Error> {
        match self.machine.link_count {
            count if number < count => Ok(self.machine.place_of(number)),
            count => {
                invalid(format!("there is no link {number}; this machine has {count}, from 0"))
            }
        }
    }
}

impl fmt::Debug for Fabric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Fabric({}, partitions: {})", self.shape(), self.partitions.len())
    }
}
