//! Where a test's other threads run, beside each side's first.

use std::thread::ScopedJoinHandle;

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

pub fn joined<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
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
        self.apart(builder, test, |context| Ok(Engine::new(&context).map(|it| (context, it))?))
    }

    /// Runs `work` on a new thread, with a context that places a test's other threads.
    pub fn apart<T: Send>(
        &self,
        builder: Builder,
        test: Test,
        work: impl FnOnce(Context) -> Result<T> + Send,
    ) -> Result<T> {
        let is_allowed = |&cpu: &usize| self.allowed.is_some_and(|set| set.is_set(cpu));
        let allowed: Vec<usize> = (0..CpuSet::MAX_CPU).filter(is_allowed).collect();
        let builder = builder.set("pin", self.pin_setting(&allowed, test));
        // A context keeps to the CPUs of the thread that uses it, and this one has only one.
        let start = || self.move_to(None).and_then(|()| work(builder.build()?));
        std::thread::scope(|scope| joined(scope.spawn(start)))
    }

    /// Binds the calling thread to a CPU, or with `None` to all that the process could use.
    pub fn move_to(&self, cpu: Option<usize>) -> Result<()> {
        let only = |cpu| {
            let mut set = CpuSet::new();
            set.set(cpu);
            set
        };
        let set = cpu.filter(|&cpu| cpu < CpuSet::MAX_CPU).map(only).or(self.allowed);
        Ok(set.iter().try_for_each(|set| sched_setaffinity(None, set))?)
    }

    /// With too few CPUs each side keeps to its own, except that a computation or an
    /// initiating thread is left alone.
    fn pin_setting(&self, allowed: &[usize], test: Test) -> String {
        let Some(own) = self.own.filter(|_| (2..PLENTY_OF_CPUS).contains(&allowed.len())) else {
            return "on".into();
        };
        let keeps_to_own = self.local && test != Test::Overlap && !test.is_one_sided();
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
