//! The collectives, apart from their buffers.

use crate::reduce::Reduction;
use crate::{RemoteKey, Scalar};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Barrier,
    Broadcast {
        root: usize,
    },
    Gather {
        root: usize,
    },
    Scatter {
        root: usize,
    },
    AllGather,
    AllGatherUneven,
    AllToAll,
    AllToAllUneven,
    Reduce {
        root: usize,
        how: (Reduction, Scalar),
    },
    AllReduce(Reduction, Scalar),
    ReduceScatter(Reduction, Scalar),
    /// With a hash of its arguments.
    Allocate(u64),
}

impl Kind {
    pub fn allocation(len: usize, key: Option<RemoteKey>) -> Self {
        Self::Allocate(stir(stir(5, len as u64), key.map_or(0, |key| !key.to_bits())))
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Barrier => "barrier",
            Self::Broadcast { .. } => "broadcast",
            Self::Gather { .. } => "gather",
            Self::Scatter { .. } => "scatter",
            Self::AllGather | Self::AllGatherUneven => "all-gather",
            Self::AllToAll | Self::AllToAllUneven => "all-to-all",
            Self::Reduce { .. } => "reduce",
            Self::AllReduce(..) => "all-reduce",
            Self::ReduceScatter(..) => "reduce-scatter",
            Self::Allocate { .. } => "symmetric allocation",
        }
    }

    #[inline]
    pub(super) fn root(self) -> Option<usize> {
        match self {
            Self::Broadcast { root }
            | Self::Gather { root }
            | Self::Scatter { root }
            | Self::Reduce { root, .. } => Some(root),
            _ => None,
        }
    }

    #[inline]
    pub(super) fn reduction(self) -> Option<(Reduction, Scalar)> {
        match self {
            Self::Reduce { how, .. } => Some(how),
            Self::AllReduce(reduction, scalar) | Self::ReduceScatter(reduction, scalar) => {
                Some((reduction, scalar))
            }
            _ => None,
        }
    }

    /// Whether the payload is the root's alone, and so is passed on as it is.
    #[inline]
    pub(super) fn is_from_root(self) -> bool {
        matches!(self, Self::Broadcast { .. } | Self::Scatter { .. })
    }

    /// Whether a rank's input is used, and whether its output is.
    #[inline]
    pub(super) fn buffers_of(self, rank: usize) -> (bool, bool) {
        let is_root = self.root().is_none_or(|root| root == rank);
        (is_root || !self.is_from_root(), is_root || self.is_from_root())
    }

    /// A hash of it. It is zero only for a barrier.
    #[inline]
    pub(super) fn hash(self) -> u64 {
        let how = self
            .reduction()
            .map_or(0, |(reduction, scalar)| (reduction as u64) << 8 | scalar as u64);
        let code = match self {
            Self::Barrier => return 0,
            Self::Broadcast { .. } => 1,
            Self::AllGather => 2,
            Self::AllToAll => 3,
            Self::AllReduce(..) => 4,
            Self::Allocate(hash) => return hash,
            Self::Gather { .. } => 6,
            Self::Scatter { .. } => 7,
            Self::AllGatherUneven => 8,
            Self::AllToAllUneven => 9,
            Self::Reduce { .. } => 10,
            Self::ReduceScatter(..) => 11,
        };
        stir(0, code | how << 8 | (self.root().unwrap_or(0) as u64) << 32)
    }
}

#[inline]
pub(super) fn stir(sum: u64, word: u64) -> u64 {
    (sum ^ word).wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(32)
}
