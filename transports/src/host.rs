//! What all of a context's workers share.

use std::net::IpAddr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use selvedge_core::{Error, RemoteKey};

use crate::address::MAX_IPS;
use crate::identity::random;
use crate::interfaces::Interface;
use crate::liveness::Timing;
use crate::os_error::{explain, is_exhaustion, system_error};
use crate::path::TURNED_OFF;
use crate::stack::with_large_stack;
use crate::tls::Configs;
use crate::verbs::{self, Candidate, Distance, RdmaHost};
use crate::{Arena, Availability, Config, Method, Transport, interfaces, shm, tcp};

pub struct Host {
    pub config: Config,
    /// Why there is no arena, if there is none.
    pub arena: Result<Arc<Arena>, String>,
    /// The interface that TCP between hosts is likeliest to use.
    interface: Option<String>,
    pub rdma: Arc<RdmaHost>,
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

fn detect(config: &Config, rdma: &RdmaHost) -> Result<Vec<Interface>, Error> {
    interfaces::detect(&config.devices, || rdma.port_names())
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
        let rdma = Arc::new(RdmaHost::new(config.clone(), arena.clone().ok(), distance));
        let interfaces = detect(&config, &rdma)?;
        let ips = advertised(&config, &interfaces);
        let used = interfaces.iter().find(|interface| ips.first() == Some(&interface.ip));
        Ok(Self {
            arena,
            interface: used.or(interfaces.first()).map(|interface| interface.name.clone()),
            rdma,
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
        let found = with_large_stack(|| detect(&self.config, &self.rdma));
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

    /// The adapter or interface that traffic between hosts is likeliest to use.
    pub fn adapter(&self) -> Option<String> {
        self.rdma.likeliest_adapter().or_else(|| self.interface.clone())
    }

    /// Tries each transport.
    pub fn availability(&self) -> Vec<Availability> {
        let check = |&transport: &Transport| {
            let mut adapters = Vec::new();
            let unusable = match transport {
                Transport::Shm => self.why_no_shm(),
                Transport::Verbs => self
                    .rdma
                    .usable_ports()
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
