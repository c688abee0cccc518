//! Where a test's progress thread runs, beside the pinned thread that uses it.

use anyhow::Result;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use selvedge::{Builder, Context, Engine, Placement};

use super::options::Test;

/// Enough for both sides' two threads to have one each.
const PLENTY_OF_CPUS: usize = 4;

#[derive(Clone, Copy)]
pub struct Seating {
    /// What the process could use before it was pinned, unless the machine is too large to say.
    allowed: Option<CpuSet>,
    own: Option<usize>,
    /// Whether the other side runs on the same CPUs.
    local: bool,
}

impl Seating {
    /// Call it before the thread is pinned.
    pub fn survey(local: bool) -> Self {
        Self { allowed: sched_getaffinity(None).ok(), own: None, local }
    }

    pub fn beside(self, placement: &Placement) -> Self {
        Self { own: placement.cpu(), ..self }
    }

    pub fn start_engine(&self, builder: Builder, test: Test) -> Result<(Context, Engine)> {
        let is_allowed = |&cpu: &usize| self.allowed.is_some_and(|set| set.is_set(cpu));
        let allowed: Vec<usize> = (0..CpuSet::MAX_CPU).filter(is_allowed).collect();
        let builder = builder.set("pin", self.pin_setting(&allowed, test));
        // An engine keeps to the CPUs of the thread that starts it, and this one has only one.
        let start = || {
            self.allowed.iter().try_for_each(|allowed| sched_setaffinity(None, allowed))?;
            let context = builder.build()?;
            let engine = Engine::new(&context)?;
            Ok((context, engine))
        };
        std::thread::scope(|scope| scope.spawn(start).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// With too few CPUs each side keeps to its own, except that a computation is left alone.
    fn pin_setting(&self, allowed: &[usize], test: Test) -> String {
        let Some(own) = self.own.filter(|_| (2..PLENTY_OF_CPUS).contains(&allowed.len())) else {
            return "on".into();
        };
        let keeps_to_own = self.local && test != Test::Overlap;
        let chosen = allowed.iter().filter(|&&cpu| (cpu == own) == keeps_to_own);
        chosen.map(usize::to_string).collect::<Vec<_>>().join(",")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_progress_thread_shares_a_cpu_only_if_it_must_and_never_with_a_computation() {
        let setting = |local, allowed: &[usize], test| {
            Seating { allowed: None, own: Some(1), local }.pin_setting(allowed, test)
        };
        assert_eq!(setting(true, &[0, 1], Test::Overlap), "0");
        assert_eq!(setting(true, &[0, 1, 5], Test::Overlap), "0,5");
        assert_eq!(setting(true, &[0, 1], Test::EngineLatency), "1");
        assert_eq!(setting(false, &[0, 1], Test::EngineLatency), "0");
        assert_eq!(setting(true, &[0, 1, 2, 3], Test::StreamLatency), "on");
        assert_eq!(setting(true, &[1], Test::Overlap), "on");
    }
}
