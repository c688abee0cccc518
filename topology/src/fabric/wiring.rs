//! The cables of a line, and the switch ports that they are plugged into.

use super::Error;
use super::error::invalid;

/// A switch's ports 0 and 1 face its unit. A cable's ends take the first of these that are free.
const CABLE_PORTS: [[u8; 4]; 2] = [[2, 4, 3, 5], [5, 3, 4, 2]];

/// How a machine's units are joined.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Wiring {
    /// Every line is a [`Line::Ring`].
    Torus,
    /// Every line is a [`Line::Ladder`].
    Ladder,
    /// Every line is a [`Line::Skip`].
    Skip,
    /// One kind of line for each dimension.
    Custom(Vec<Line>),
    /// A bound, with no links of its own: any units of a line can be joined.
    Crossbar,
    /// A bound, with no links of its own: any units at all can be joined.
    Flat,
}

/// The cables between the positions of a line, which count from 0. A switch takes at most four.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Line {
    /// One way, from each position to the next and from the last to the first. A partition on it
    /// has no gaps.
    Ring,
    /// Blue Gene/L's, for even lengths. Pairs of positions are joined both ways; one rail runs up
    /// through the odd positions, and one down through the even.
    Ladder,
    /// Either way, between positions that are one or two apart. Both end pairs have two cables.
    Skip,
    /// These cables, each used only from its first position to its second.
    OneWay(Vec<[usize; 2]>),
    /// These cables, each used in either direction.
    TwoWay(Vec<[usize; 2]>),
}

#[derive(Clone, Copy)]
pub(super) struct Cable {
    pub positions: [usize; 2],
    pub ports: [u8; 2],
}

/// What all the lines of one dimension have.
pub(super) struct Cabling {
    pub length: usize,
    pub cables: Vec<Cable>,
    pub is_one_way: bool,
}

impl Cabling {
    pub fn new(line: &Line, length: usize, dimension: usize) -> Result<Self, Error> {
        let fail = |why: String| invalid(format!("dimension {dimension} {why}"));
        let pairs = match line {
            Line::OneWay(pairs) | Line::TwoWay(pairs) => pairs,
            _ if length == 1 => &Vec::new(),
            Line::Ring => &(0..length).map(|at| [at, (at + 1) % length]).collect(),
            Line::Ladder if length % 2 == 1 => {
                return fail(format!("has {length} units, but a ladder needs an even number"));
            }
            Line::Ladder => &ladder(length),
            Line::Skip => &skip(length),
        };
        let mut taken = vec![0_u8; length];
        let mut cables = Vec::new();
        for &positions @ [from, to] in pairs {
            if from == to || from.max(to) >= length {
                return fail(format!(
                    "has a link from {from} to {to}; join two different positions from 0 to {}",
                    length - 1
                ));
            }
            let mut ports = [0; 2];
            for (end, at) in positions.into_iter().enumerate() {
                let is_free = |port: &u8| taken[at] & 1 << port == 0;
                let Some(port) = CABLE_PORTS[end].into_iter().find(is_free) else {
                    return fail(format!(
                        "has more than four links at position {at}; a switch has only four ports \
                         for cables"
                    ));
                };
                taken[at] |= 1 << port;
                ports[end] = port;
            }
            cables.push(Cable { positions, ports });
        }
        Ok(Self { length, cables, is_one_way: !matches!(line, Line::Skip | Line::TwoWay(_)) })
    }

    /// A bit for each cable.
    pub fn all(&self) -> u128 {
        u128::MAX.checked_shr(u128::BITS - self.cables.len() as u32).unwrap_or(0)
    }

    pub fn joins_its_ends(&self) -> bool {
        let is_end_to_end = |[from, to]: [usize; 2]| from.abs_diff(to) == self.length - 1;
        self.cables.iter().any(|cable| is_end_to_end(cable.positions))
    }
}

fn ladder(length: usize) -> Vec<[usize; 2]> {
    let at_pair = |at: usize| [[at, at + 1], [at + 1, at], [at + 1, at + 3], [at + 2, at]];
    (0..length).step_by(2).flat_map(at_pair).filter(|&[from, to]| from.max(to) < length).collect()
}

fn skip(length: usize) -> Vec<[usize; 2]> {
    let near = (0..length).flat_map(|at| [[at, at + 1], [at, at + 2]]);
    near.filter(|&[_, to]| to < length).chain([[1, 0], [length - 1, length - 2]]).collect()
}
