//! The choices between two ways of moving a message, and how each is settled from measurements.

use selvedge::Transport;

use crate::bench::{Test, Trial};

const KIB: usize = 1 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Switch {
    /// Eager, and then rendezvous.
    Eager(Transport),
    /// Through the caches, and then past them.
    CacheBypass,
    /// Through the ring, or else by the kernel, at every length.
    KernelCopy,
}

/// For each length, the logarithm of each way's time as a share of that with the present settings.
pub type Costs = [[f64; 2]];

#[derive(Debug, PartialEq)]
pub struct Verdict {
    /// How many of the lengths take the first way.
    pub split: usize,
    /// The time that this takes, as a share of that with the present settings.
    pub share: f64,
}

impl Switch {
    pub fn transport(self) -> Transport {
        if let Self::Eager(transport) = self { transport } else { Transport::Shm }
    }

    /// The longest eager message that each link allows is the last of its lengths.
    pub fn lengths(self) -> Vec<usize> {
        let (first, last, step) = match self {
            Self::Eager(Transport::Shm) => (4 * KIB, 128 * KIB, 2),
            Self::Eager(Transport::Verbs) => (2 * KIB, 16 * KIB, 2),
            Self::Eager(_) => (32 * KIB, 1024 * KIB, 2),
            Self::CacheBypass => (2 * KIB, 32 * KIB, 2),
            Self::KernelCopy => (256 * KIB, 1024 * KIB, 4),
        };
        std::iter::successors(Some(first), |len| Some(len * step).filter(|&it| it <= last))
            .collect()
    }

    /// A ping-pong never bypasses the caches.
    pub fn tests(self) -> &'static [Test] {
        if self == Self::CacheBypass {
            &[Test::Bandwidth]
        } else {
            &[Test::Latency, Test::Bandwidth]
        }
    }

    pub fn ways(self) -> [Trial; 2] {
        match self {
            Self::Eager(_) => [1024 * KIB, KIB].map(Trial::EagerMax),
            Self::CacheBypass => [None, Some(KIB)].map(Trial::CacheBypass),
            Self::KernelCopy => [false, true].map(Trial::KernelCopy),
        }
    }

    pub fn settle(self, costs: &Costs) -> Verdict {
        let total = |split: usize| -> f64 {
            costs.iter().enumerate().map(|(at, ways)| ways[usize::from(at >= split)]).sum()
        };
        let step = if self == Self::KernelCopy { costs.len() } else { 1 };
        let splits = (0..=costs.len()).step_by(step);
        let split = splits.min_by(|&a, &b| total(a).total_cmp(&total(b))).unwrap_or(0);
        Verdict { split, share: (total(split) / costs.len() as f64).exp() }
    }

    pub fn setting(self, split: usize) -> Trial {
        let lengths = self.lengths();
        match self {
            Self::Eager(_) => Trial::EagerMax((lengths[0] << split) / 2),
            Self::CacheBypass => Trial::CacheBypass(lengths.get(split).copied()),
            Self::KernelCopy => Trial::KernelCopy(split == 0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tuned(switch: Switch, shares: &[[f64; 2]]) -> (String, f64) {
        let costs: Vec<_> = shares.iter().map(|ways| ways.map(f64::ln)).collect();
        let Verdict { split, share } = switch.settle(&costs);
        (switch.setting(split).value(), (share * 100.0).round())
    }

    #[test]
    fn the_switch_goes_where_the_whole_range_is_fastest() {
        let eager = Switch::Eager(Transport::Verbs);
        let one_stray = [[1.0, 3.0], [1.0, 0.9], [1.0, 2.0], [1.0, 0.0625]];
        assert_eq!(tuned(eager, &one_stray), ("8KiB".into(), 50.0));
        assert_eq!(tuned(eager, &[[1.0, 2.0]; 4]), ("16KiB".into(), 100.0));
        assert_eq!(tuned(eager, &[[1.0, 0.5]; 4]), ("1KiB".into(), 50.0));
        assert_eq!(tuned(Switch::CacheBypass, &[[1.0, 2.0]; 5]), ("off".into(), 100.0));
        assert_eq!(tuned(Switch::CacheBypass, &[[2.0, 1.0]; 5]), ("2KiB".into(), 100.0));
    }

    #[test]
    fn the_kernel_copies_at_every_length_or_at_none() {
        assert_eq!(tuned(Switch::KernelCopy, &[[0.5, 1.0], [8.0, 1.0]]), ("on".into(), 100.0));
        assert_eq!(tuned(Switch::KernelCopy, &[[0.125, 1.0], [2.0, 1.0]]), ("off".into(), 50.0));
    }
}
