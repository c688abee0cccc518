//! What all of a context's workers share for RDMA: the adapters, and the memory registered with them.

use std::sync::Arc;

use selvedge_core::memory::Span;

use super::Candidate;
use super::adapters::Adapters;
use super::choice::{candidates, is_allowed};
use super::pinning::why_no_memory;
use super::registered::Registered;
use crate::stack::with_large_stack;
use crate::{Arena, Config, Hold};

/// How far an adapter, by name, is from the calling thread's CPU. Lower is nearer.
pub type Distance = Box<dyn Fn(&str) -> u8 + Send + Sync>;

pub struct RdmaHost {
    pub(super) config: Config,
    pub(super) arena: Option<Arc<Arena>>,
    pub(super) registered: Registered,
    pub(crate) adapters: Adapters,
    distance: Distance,
}

/// The candidates, unless the locked-memory limit rules them all out.
fn usable(candidates: Result<Vec<Candidate>, String>) -> Result<Vec<Candidate>, String> {
    candidates.and_then(|candidates| why_no_memory().map_or(Ok(candidates), Err))
}

impl RdmaHost {
    pub(crate) fn new(config: Config, arena: Option<Arc<Arena>>, distance: Distance) -> Self {
        let (registered, adapters) = Default::default();
        Self { config, arena, registered, adapters, distance }
    }

    /// The ports' names, such as `mlx5_0:1`.
    pub(crate) fn port_names(&self) -> Vec<String> {
        self.adapters
            .ports(&self.config)
            .unwrap_or_default()
            .iter()
            .map(|port| port.name())
            .collect()
    }

    /// The RDMA ports that a link could use, best for the calling thread first, or why none can.
    /// Among equals, `cpu` decides.
    pub(crate) fn candidates(&self, cpu: usize) -> Result<Vec<Candidate>, String> {
        self.candidates_by(&self.distance, cpu)
    }

    fn candidates_by(
        &self,
        distance: impl Fn(&str) -> u8,
        cpu: usize,
    ) -> Result<Vec<Candidate>, String> {
        if let Some(why) = self.config.why_no_verbs() {
            return Err(why.into());
        }
        let ports = self.adapters.ports(&self.config)?;
        // Loading the topology takes milliseconds, and decides nothing for a single adapter.
        let has_choice = ports.iter().any(|port| port.device != ports[0].device);
        let distance = |name: &str| if has_choice { distance(name) } else { 0 };
        // Sorting many candidates takes 4 KiB of stack, in the middle of a handshake.
        with_large_stack(|| candidates(&ports, &self.config, distance, cpu))
    }

    /// Whether verbs is allowed, and a port that it may use is down.
    pub(crate) fn has_ports_down(&self) -> bool {
        let ports = || self.adapters.ports(&self.config).unwrap_or_default();
        self.config.why_no_verbs().is_none()
            && ports().iter().any(|port| !port.is_active && is_allowed(port, &self.config))
    }

    /// Why this process cannot use verbs with any peer, if it cannot.
    pub(crate) fn why_no_verbs(&self) -> Option<String> {
        usable(self.candidates_by(|_| 0, 0)).err()
    }

    /// The ports that this process can use, best first.
    pub(crate) fn usable_ports(&self) -> Result<Vec<Candidate>, String> {
        usable(self.candidates(0))
    }

    /// The adapter that traffic is likeliest to use.
    pub(crate) fn likeliest_adapter(&self) -> Option<String> {
        self.candidates_by(|_| 0, 0).into_iter().flatten().next().map(|it| it.device)
    }

    /// Keeps bytes of the library's buffers on their pages, if an adapter could come to pin them.
    pub(super) fn hold_pages(&self, bytes: Span) -> Option<Hold> {
        self.arena.as_ref()?.hold_pages(bytes).filter(|_| self.why_no_verbs().is_none())
    }
}
