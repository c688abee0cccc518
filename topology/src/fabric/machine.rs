//! The hardware, which never changes, and the numbering of its lines and links.

use std::sync::Arc;

use super::error::invalid;
use super::partition::Parts;
use super::router::{Router, Spread};
use super::walk::{MAX_LENGTH, Walk};
use super::wiring::Cabling;
use super::{Error, Form, Line, Link, Partition, Shape, SwitchSetting, Wiring};

const MAX_UNITS: usize = 1 << 16;
/// Past either of these, the ways to leave gaps are too many to try.
const LONGEST_WITH_GAPS: usize = 8;
const LARGEST_WITH_GAPS: usize = 512;
/// The ports by which a walk comes into a unit, and goes on from it.
const UNIT_IN: u8 = 0;
const UNIT_OUT: u8 = 1;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Cabled,
    Crossbar,
    Flat,
}

pub(super) struct Dimension {
    pub router: Router,
    first_line: usize,
    first_link: usize,
}

pub(super) struct Machine {
    pub shape: Shape,
    pub kind: Kind,
    pub dimensions: Vec<Dimension>,
    pub line_count: usize,
    pub link_count: usize,
}

/// A partition's lines in one dimension: the unit at position 0 of each, and its walk.
pub(super) type Lines = Vec<(usize, Arc<Walk>)>;

impl Machine {
    pub fn new(shape: Shape, wiring: &Wiring) -> Result<Self, Error> {
        if shape.volume() > MAX_UNITS || shape.extents().iter().any(|&length| length > MAX_LENGTH) {
            return invalid(format!(
                "a machine of {shape} is too large; the limits are {MAX_UNITS} units, and \
                 {MAX_LENGTH} in a line"
            ));
        }
        let everywhere = |line: Line| vec![line; shape.dimensions()];
        let (kind, lines) = match wiring {
            Wiring::Torus => (Kind::Cabled, &everywhere(Line::Ring)),
            Wiring::Ladder => (Kind::Cabled, &everywhere(Line::Ladder)),
            Wiring::Skip => (Kind::Cabled, &everywhere(Line::Skip)),
            Wiring::Custom(lines) => (Kind::Cabled, lines),
            Wiring::Crossbar => (Kind::Crossbar, &everywhere(Line::TwoWay(Vec::new()))),
            Wiring::Flat => (Kind::Flat, &everywhere(Line::TwoWay(Vec::new()))),
        };
        if lines.len() != shape.dimensions() {
            return invalid(format!(
                "the wiring describes {} of the dimensions, but a machine of {shape} has {}",
                lines.len(),
                shape.dimensions()
            ));
        }
        let (mut dimensions, mut line_count, mut link_count) = (Vec::new(), 0, 0);
        for (dimension, (line, &length)) in lines.iter().zip(shape.extents()).enumerate() {
            let cabling = Cabling::new(line, length, dimension)?;
            let spread = match line {
                Line::Ring => Spread::Arcs,
                _ if length <= LONGEST_WITH_GAPS && shape.volume() <= LARGEST_WITH_GAPS => {
                    Spread::Any
                }
                _ if kind != Kind::Cabled || cabling.joins_its_ends() => Spread::Arcs,
                _ => Spread::Intervals,
            };
            let (first_line, first_link) = (line_count, link_count);
            line_count += shape.volume() / length;
            link_count += shape.volume() / length * cabling.cables.len();
            let router = Router::new(cabling, kind != Kind::Cabled, spread);
            dimensions.push(Dimension { router, first_line, first_link });
        }
        Ok(Self { shape, kind, dimensions, line_count, link_count })
    }

    /// The number, among all the machine's lines, of the one through a unit.
    pub fn line_of(&self, unit: usize, dimension: usize) -> usize {
        let stride = self.shape.stride(dimension);
        let before = unit / (stride * self.shape.extents()[dimension]);
        self.dimensions[dimension].first_line + before * stride + unit % stride
    }

    /// A link's line, and its number on that line.
    pub fn place_of(&self, link: usize) -> (usize, usize) {
        let Dimension { router, first_line, first_link } =
            &self.dimensions[self.dimension_of(link)];
        let (number, count) = (link - first_link, router.cabling.cables.len());
        (first_line + number / count, number % count)
    }

    fn dimension_of(&self, link: usize) -> usize {
        self.dimensions.partition_point(|dimension| dimension.first_link <= link) - 1
    }

    pub fn link(&self, number: usize) -> Option<Link> {
        (number < self.link_count).then_some(())?;
        let dimension = self.dimension_of(number);
        let Dimension { router, first_link, .. } = &self.dimensions[dimension];
        let (cables, stride) = (&router.cabling.cables, self.shape.stride(dimension));
        let line = (number - first_link) / cables.len();
        let cable = cables[(number - first_link) % cables.len()];
        let origin = line / stride * stride * router.cabling.length + line % stride;
        let units = cable.positions.map(|position| origin + position * stride);
        Some(Link { number, dimension, units, ports: cable.ports })
    }

    /// The units that have these positions in each dimension, with the last changing fastest.
    pub fn product<P>(&self, positions: impl Fn(usize) -> P) -> Vec<usize>
    where
        P: Iterator<Item = usize>,
    {
        let mut units = vec![0];
        for (dimension, &length) in self.shape.extents().iter().enumerate() {
            let along = |unit: &usize| {
                let base = unit * length;
                positions(dimension).map(move |position| base + position)
            };
            units = units.iter().flat_map(along).collect();
        }
        units
    }

    /// Turns walks into links and switch settings.
    pub fn partition(&self, shape: Shape, form: Form, wired: &[Lines]) -> Partition {
        let units =
            self.product(|dimension| wired[dimension][0].1.order.iter().map(|&at| at.into()));
        let (mut links, mut settings) = (Vec::new(), Vec::new());
        for (dimension, lines) in wired.iter().enumerate() {
            let Dimension { router, first_line, first_link } = &self.dimensions[dimension];
            let (cables, stride) = (&router.cabling.cables, self.shape.stride(dimension));
            for (origin, walk) in lines {
                let first =
                    first_link + (self.line_of(*origin, dimension) - first_line) * cables.len();
                let mut came_by = UNIT_OUT;
                for hop in &walk.hops {
                    let (cable, from) = (cables[usize::from(hop.cable)], usize::from(hop.end));
                    let (units, ports) =
                        (cable.positions.map(|at| origin + at * stride), cable.ports);
                    let mut join = |unit: usize, ports: [u8; 2]| {
                        settings.push(SwitchSetting { unit, dimension, ports });
                    };
                    join(units[from], [came_by, ports[from]]);
                    came_by = ports[1 - from];
                    if hop.enters {
                        join(units[1 - from], [came_by, UNIT_IN]);
                        came_by = UNIT_OUT;
                    }
                    let number = first + usize::from(hop.cable);
                    links.push(Link { number, dimension, units, ports });
                }
            }
        }
        Partition::new(Parts { machine: self.shape, shape, form, units, links, settings })
    }
}
