//! Decides who performs the 64-bit adds and compare-and-swaps of one region's verbs peers.
//!
//! Most adapters' atomics exclude neither a processor's nor another adapter's. So at most one such
//! adapter serves a region, and then nothing else may serve its verbs peers.

use super::sys::Atomics;

#[derive(Default)]
pub(super) enum Updater {
    #[default]
    Undecided,
    /// Processors, and adapters whose atomics are atomic with theirs.
    Processors,
    /// The adapter with this name, alone.
    Adapter(String),
}

impl Updater {
    /// Whether this adapter may perform its peers' updates. `may_race` is the owner's leave for
    /// atomics that race with a processor's.
    pub fn allows(&self, adapter: &str, atomics: Atomics, may_race: bool) -> bool {
        match self {
            Self::Adapter(first) => first == adapter,
            Self::Undecided if atomics == Atomics::Own => may_race,
            _ => atomics == Atomics::Global,
        }
    }

    /// A peer has attached through this adapter, which performs its updates or does not.
    pub fn note(&mut self, adapter: &str, atomics: Atomics, performs: bool) {
        if let Self::Undecided = self {
            let is_alone = performs && atomics == Atomics::Own;
            *self = if is_alone { Self::Adapter(adapter.into()) } else { Self::Processors };
        }
    }

    /// Whether not even a processor may perform the updates that come through this adapter.
    pub fn refuses(&self, adapter: &str) -> bool {
        matches!(self, Self::Adapter(first) if first != adapter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An adapter, and whether the region can be registered with it.
    type Attach = (&'static str, Atomics, bool);

    /// Has a peer attach through each adapter. Then all that are not refused add one to a word at
    /// the same moment, so that each atomicity domain reads the old value. Gives how many did, and
    /// the word.
    fn race(attaches: [Attach; 3]) -> (usize, usize) {
        let mut updater = Updater::default();
        let domains = attaches.into_iter().filter_map(|(name, atomics, registers)| {
            let performs = registers && updater.allows(name, atomics, true);
            updater.note(name, atomics, performs);
            let domain = if performs && atomics == Atomics::Own { name } else { "processors" };
            (!updater.refuses(name)).then_some(domain)
        });
        let domains: Vec<_> = domains.collect();
        (domains.len(), domains.iter().filter(|&domain| domain == &domains[0]).count())
    }

    #[test]
    fn no_update_is_lost_between_adapters() {
        let kinds = [Atomics::Absent, Atomics::Own, Atomics::Global];
        let all = || kinds.into_iter().flat_map(|kind| [(kind, false), (kind, true)]);
        for ((one, has_one), (other, has_other)) in all().flat_map(|a| all().map(move |b| (a, b))) {
            let attaches = [("a", one, has_one), ("b", other, has_other), ("a", one, true)];
            let (adds, word) = race(attaches);
            assert_eq!(adds, word, "{attaches:?}");
            assert_eq!(adds, if one == Atomics::Own && has_one { 2 } else { 3 }, "{attaches:?}");
        }
    }
}
