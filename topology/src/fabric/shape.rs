//! Extents, and the numbering of the points within them.

use std::fmt;
use std::str::FromStr;

use super::Error;
use super::error::invalid;

pub(super) const MAX_DIMENSIONS: usize = 6;
const MAX_VOLUME: usize = 1 << 24;

/// One to six extents, written as `8x4x4`.
///
/// Its points are numbered from 0, with the last coordinate changing fastest.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Shape {
    extents: [usize; MAX_DIMENSIONS],
    dimensions: usize,
}

impl Shape {
    /// Every extent is at least 1, and their product is at most 2²⁴.
    pub fn new(extents: &[usize]) -> Result<Self, Error> {
        let dimensions = extents.len();
        if !(1..=MAX_DIMENSIONS).contains(&dimensions) {
            return invalid(format!("a shape has 1 to {MAX_DIMENSIONS} extents, not {dimensions}"));
        }
        let volume = extents.iter().fold(1, |volume: usize, &extent| volume.saturating_mul(extent));
        let mut shape = Self { extents: [1; MAX_DIMENSIONS], dimensions };
        shape.extents[..dimensions].copy_from_slice(extents);
        match volume {
            0 => invalid(format!("{shape} is empty; make every extent at least 1")),
            1..=MAX_VOLUME => Ok(shape),
            _ => invalid(format!("{shape} has more than {MAX_VOLUME} points, which is the limit")),
        }
    }

    /// The length in each dimension.
    pub fn extents(&self) -> &[usize] {
        &self.extents[..self.dimensions]
    }

    /// How many points there are.
    pub fn volume(&self) -> usize {
        self.extents.iter().product()
    }

    /// A point's coordinates, or `None` if there is no such point.
    pub fn coordinates(&self, point: usize) -> Option<Vec<usize>> {
        let coordinates = (0..self.dimensions).map(|dimension| self.position(point, dimension));
        (point < self.volume()).then(|| coordinates.collect())
    }

    /// The point at some coordinates, or `None` if they are outside.
    pub fn point(&self, coordinates: &[usize]) -> Option<usize> {
        (coordinates.len() == self.dimensions).then_some(())?;
        let mut pairs = coordinates.iter().zip(self.extents());
        pairs.try_fold(0, |point, (&at, &extent)| (at < extent).then(|| point * extent + at))
    }

    pub(super) fn dimensions(&self) -> usize {
        self.dimensions
    }

    /// The same shape in a space of at least as many dimensions.
    pub(super) fn padded(self, dimensions: usize) -> Self {
        Self { dimensions, ..self }
    }

    pub(super) fn with_extent(mut self, dimension: usize, extent: usize) -> Self {
        self.extents[dimension] = extent;
        self
    }

    /// How far apart neighbours' numbers are.
    pub(super) fn stride(&self, dimension: usize) -> usize {
        self.extents[dimension + 1..].iter().product()
    }

    pub(super) fn position(&self, point: usize, dimension: usize) -> usize {
        point / self.stride(dimension) % self.extents[dimension]
    }

    /// The point some steps along a dimension, and whether the way there wraps round.
    pub(super) fn step(&self, point: usize, dimension: usize, steps: isize) -> (usize, bool) {
        let (from, extent) = (self.position(point, dimension), self.extents[dimension]);
        let to = (from + steps.rem_euclid(extent as isize) as usize) % extent;
        let stride = self.stride(dimension);
        (point - from * stride + to * stride, to as isize - from as isize != steps)
    }

    /// Every shape that fits in this one without being turned, in the order of the extents.
    pub(super) fn shapes_within(self) -> impl Iterator<Item = Self> {
        (0..self.volume()).map(move |point| {
            (0..self.dimensions).fold(self, |shape, dimension| {
                shape.with_extent(dimension, self.position(point, dimension) + 1)
            })
        })
    }
}

impl FromStr for Shape {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let extents = text.split(['x', 'X', '×', '*']).map(|extent| extent.trim().parse());
        match extents.collect::<Result<Vec<_>, _>>() {
            Ok(extents) => Self::new(&extents),
            Err(_) => invalid(format!("{text:?} is not a shape; write whole numbers, as in 8x4x4")),
        }
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let extents: Vec<_> = self.extents().iter().map(usize::to_string).collect();
        f.pad(&extents.join("x"))
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
