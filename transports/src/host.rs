//! What all of a context's workers share.

use std::net::IpAddr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use selvedge_core::memory::Span;
use selvedge_core::{Error, RemoteKey};

use crate::address::MAX_IPS;
use crate::identity::random;
use crate::interfaces::Interface;
use crate::liveness::Timing;
use crate::os_error::{explain, is_exhaustion, system_error};
use crate::path::TURNED_OFF;
use crate::stack::with_large_stack;
use crate::tls::Configs;
use crate::verbs::{self, Adapters, Candidate, Registered};
use crate::{Arena, Availability, Config, Hold, Method, Transport, interfaces, shm, tcp};

/// How far an adapter, by name, is from the calling thread's CPU. Lower is nearer.
pub type Distance = Box<dyn Fn(&str) -> u8 + Send + Sync>;

pub struct Host {
    pub config: Config,
    /// Why there is no arena, if there is none.
    pub arena: Result<Arc<Arena>, String>,
    /// The interface that TCP between hosts is likeliest to use.
    interface: Option<String>,
    pub(crate) registered: Registered,
    pub(crate) adapters: Adapters,
    distance: Distance,
    pub(crate) secret: [u8; 16],
    /// As they were when the context was made.
    interfaces: Vec<Interface>,
    pub(crate) timing: Timing,
    tls: OnceLock<Result<Configs, String>>,
    pub(crate) name: String,
    workers: AtomicU32,
}

pub fn random_key() -> Result<RemoteKey, Error> {
    random().map(RemoteKey::from_bytes).map_err(|cause| system_error("get random bytes", cause))
}

/// The candidates, unless the locked-memory limit rules them all out.
fn usable(candidates: Result<Vec<Candidate>, String>) -> Result<Vec<Candidate>, String> {
    candidates.and_then(|candidates| verbs::why_no_memory().map_or(Ok(candidates), Err))
}

fn detect(config: &Config, adapters: &Adapters) -> Result<Vec<Interface>, Error> {
    interfaces::detect(&config.devices, || {
        adapters.ports(config).unwrap_or_default().iter().map(|port| port.name()).collect()
    })
}

fn advertised(config: &Config, interfaces: &[Interface]) -> Vec<IpAddr> {
    let mut ips = config.advertise.clone();
    if ips.is_empty() {
        ips.extend(interfaces.iter().map(|interface| interface.ip));
    }
    ips.truncate(MAX_IPS);
    ips
}

impl Host {
    pub fn new(config: Config, distance: Distance) -> Result<Self, Error> {
        let adapters = Adapters::default();
        // A passing shortage would otherwise cost the context its shared memory for good.
        let arena = match Arena::new() {
            Err(cause) if is_exhaustion(&cause) => {
                return Err(system_error("make a context", cause));
            }
            Err(cause) if cause.raw_os_error().is_some() => {
                Err(format!("{cause}; allow memfd_create"))
            }
            arena => arena.map(Arc::new).map_err(explain),
        };
        let interfaces = detect(&config, &adapters)?;
        let ips = advertised(&config, &interfaces);
        let used = interfaces.iter().find(|interface| ips.first() == Some(&interface.ip));
        Ok(Self {
            arena,
            interface: used.or(interfaces.first()).map(|interface| interface.name.clone()),
            registered: Registered::default(),
            adapters,
            distance,
            secret: random().map_err(|cause| system_error("get random bytes", cause))?,
            name: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            workers: AtomicU32::new(0),
            interfaces,
            timing: Timing::new(config.peer_timeout),
            tls: OnceLock::new(),
            config,
        })
    }

    /// The interfaces that may be used now, best first. One that the settings name may be down just now.
    pub(crate) fn interfaces(&self) -> Vec<Interface> {
        let found = with_large_stack(|| detect(&self.config, &self.adapters));
        found.unwrap_or_else(|_| self.interfaces.clone())
    }

    /// What a new worker's address tells peers to dial.
    pub(crate) fn ips(&self) -> Vec<IpAddr> {
        advertised(&self.config, &self.interfaces())
    }

    pub(crate) fn tls(&self) -> Result<&Configs, String> {
        let made = self.tls.get_or_init(|| Configs::new().map_err(|cause| cause.to_string()));
        made.as_ref().map_err(String::clone)
    }

    pub(crate) fn next_worker(&self) -> u32 {
        self.workers.fetch_add(1, Ordering::Relaxed)
    }

    /// Why this process cannot use shared memory, if it cannot.
    pub(crate) fn why_no_shm(&self) -> Option<String> {
        if !self.config.allows(Transport::Shm) {
            return Some(TURNED_OFF.into());
        }
        let cause = self.arena.as_ref().err()?;
        Some(format!("cannot make shared memory: {cause}"))
    }

    /// The RDMA ports that a link could use, best for the calling thread first, or why none can.
    /// Among equals, `cpu` decides.
    pub(crate) fn rdma_candidates(&self, cpu: usize) -> Result<Vec<Candidate>, String> {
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
        with_large_stack(|| verbs::candidates(&ports, &self.config, distance, cpu))
    }

    /// Whether verbs is allowed, and a port that it may use is down.
    pub(crate) fn has_ports_down(&self) -> bool {
        let ports = || self.adapters.ports(&self.config).unwrap_or_default();
        self.config.why_no_verbs().is_none()
            && ports().iter().any(|port| !port.is_active && verbs::is_allowed(port, &self.config))
    }

    /// Why this process cannot use verbs with any peer, if it cannot.
    pub(crate) fn why_no_verbs(&self) -> Option<String> {
        usable(self.candidates_by(|_| 0, 0)).err()
    }

    /// The adapter or interface that traffic between hosts is likeliest to use.
    pub fn adapter(&self) -> Option<String> {
        let best = self.candidates_by(|_| 0, 0).into_iter().flatten().next();
        best.map(|candidate| candidate.device).or_else(|| self.interface.clone())
    }

    /// Keeps bytes of the library's buffers on their pages, if an adapter could come to pin them.
    pub fn hold_pages(&self, bytes: Span) -> Option<Hold> {
        self.arena.as_ref().ok()?.hold_pages(bytes).filter(|_| self.why_no_verbs().is_none())
    }

    /// Tries each transport.
    pub fn availability(&self) -> Vec<Availability> {
        let check = |&transport: &Transport| {
            let mut adapters = Vec::new();
            let unusable = match transport {
                Transport::Shm => self.why_no_shm(),
                Transport::Verbs => usable(self.rdma_candidates(0))
                    .map(|ports| adapters.extend(ports.iter().map(Candidate::to_string)))
                    .err(),
                _ if !self.config.allows(transport) => Some(TURNED_OFF.into()),
                Transport::Uring => tcp::Uring::new().err(),
                _ => None,
            };
            let sizes = match transport {
                _ if unusable.is_some() => Vec::new(),
                Transport::Shm => {
                    let copies = self.config.kernel_copy && shm::siblings_may_copy();
                    let plain = if copies { Method::KernelCopy } else { Method::Streamed };
                    shm::EagerLimits::of(&self.config).size_ranges(plain, Method::MappedCopy)
                }
                Transport::Verbs => verbs::size_ranges(&self.config, verbs::may_register()),
                _ => tcp::size_ranges(&self.config),
            };
            Availability { transport, unusable, sizes, adapters }
        };
        Transport::CHOICES.iter().map(check).collect()
    }

    /// The availability in a process for which no host could be made.
    pub fn unavailability(cause: &Error) -> Vec<Availability> {
        let refuse = |&transport| {
            let (sizes, adapters) = Default::default();
            Availability { transport, unusable: Some(cause.to_string()), sizes, adapters }
        };
        Transport::CHOICES.iter().map(refuse).collect()
    }
}
