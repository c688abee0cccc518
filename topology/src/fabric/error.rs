use std::fmt;

use super::{Form, Shape};

/// Why a machine cannot be made, or a partition cannot be had.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// An argument cannot be used.
    #[non_exhaustive]
    Invalid {
        /// The cause and the remedy.
        text: String,
    },
    /// No rotation of the shape fits even in the empty machine.
    #[non_exhaustive]
    TooLarge {
        /// What was asked for.
        shape: Shape,
        /// The whole machine.
        machine: Shape,
    },
    /// Too few units are free and working.
    #[non_exhaustive]
    TooFewUnits {
        /// How many the partition takes.
        needed: usize,
        /// How many there are.
        free: usize,
    },
    /// Enough units are free, but they do not lie in the shape.
    #[non_exhaustive]
    Fragmented {
        /// What was asked for.
        shape: Shape,
        /// How many units are free.
        free: usize,
    },
    /// Units are free in the shape, but the free and working links do not join them.
    #[non_exhaustive]
    NoLinks {
        /// What was asked for.
        shape: Shape,
        /// How it was to be joined.
        form: Form,
    },
}

pub(super) fn invalid<T>(text: impl Into<String>) -> Result<T, Error> {
    Err(Error::Invalid { text: text.into() })
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalid { text } => f.write_str(text),
            Self::TooLarge { shape, machine } => write!(
                f,
                "{shape} does not fit in a machine of {machine}, however it is turned; ask for a \
                 smaller shape"
            ),
            Self::TooFewUnits { needed, free } => write!(
                f,
                "too few units: {needed} needed, {free} free and working; ask for fewer, release \
                 a partition or repair a unit"
            ),
            Self::Fragmented { shape, free } => write!(
                f,
                "{free} units are free, but none lie as {shape}; ask for another shape, release a \
                 partition or repair a unit"
            ),
            Self::NoLinks { shape, form } => write!(
                f,
                "there are units for {shape}, but the free and working links do not make them a \
                 {form}; release a partition or repair a link{}",
                if *form == Form::Torus { ", or ask for a mesh" } else { "" }
            ),
        }
    }
}

impl std::error::Error for Error {}
