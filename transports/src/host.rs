//! What all of a context's workers share.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use selvedge_core::{Error, ErrorKind, error};

use crate::address::MAX_IPS;
use crate::identity::random;
use crate::path::{NO_VERBS, TURNED_OFF, size_ranges};
use crate::{Arena, Availability, Config, Method, Transport, interfaces, shm, tcp};

pub struct Host {
    pub config: Config,
    /// Why there is no arena, if there is none.
    pub arena: Result<Arc<Arena>, String>,
    /// The interface that traffic between hosts is likeliest to use.
    pub adapter: Option<String>,
    pub(crate) secret: [u8; 16],
    pub(crate) ips: Vec<IpAddr>,
    pub(crate) name: String,
    workers: AtomicU32,
}

pub(crate) fn system_error(doing: &str, cause: impl Into<io::Error>) -> Error {
    error::new(ErrorKind::System, format!("cannot {doing}: {}", explain(cause)))
}

/// An operating system's error, with the remedy for those that have a usual one.
pub(crate) fn explain(cause: impl Into<io::Error>) -> String {
    let cause = cause.into();
    match cause.raw_os_error() {
        Some(libc::EMFILE) => format!("{cause}; raise the limit with `ulimit -n`"),
        _ => cause.to_string(),
    }
}

impl Host {
    pub fn new(config: Config) -> Result<Self, Error> {
        let interfaces = interfaces::detect(&config.devices)?;
        let mut ips = config.advertise.clone();
        if ips.is_empty() {
            ips.extend(interfaces.iter().map(|interface| interface.ip));
        }
        ips.truncate(MAX_IPS);
        let used = interfaces.iter().find(|interface| ips.first() == Some(&interface.ip));
        Ok(Self {
            arena: Arena::new().map(Arc::new).map_err(explain),
            adapter: used.or(interfaces.first()).map(|interface| interface.name.clone()),
            secret: random().map_err(|cause| system_error("get random bytes", cause))?,
            name: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            workers: AtomicU32::new(0),
            ips,
            config,
        })
    }

    pub(crate) fn next_worker(&self) -> u32 {
        self.workers.fetch_add(1, Ordering::Relaxed)
    }

    /// Why this process cannot use shared memory, if it cannot.
    pub(crate) fn shm_excuse(&self) -> Option<String> {
        if !self.config.allows(Transport::Shm) {
            return Some(TURNED_OFF.into());
        }
        let cause = self.arena.as_ref().err()?;
        Some(format!("cannot make shared memory ({cause}); allow memfd_create"))
    }

    /// Tries each transport.
    pub fn availability(&self) -> Vec<Availability> {
        let check = |&transport: &Transport| {
            let unusable = match transport {
                Transport::Shm => self.shm_excuse(),
                Transport::Verbs => Some(NO_VERBS.into()),
                _ if !self.config.allows(transport) => Some(TURNED_OFF.into()),
                Transport::Uring => tcp::Uring::new().err(),
                _ => None,
            };
            let sizes = match transport {
                _ if unusable.is_some() => Vec::new(),
                Transport::Shm => {
                    let copies = self.config.kernel_copy && shm::siblings_may_copy();
                    let plain = if copies { Method::KernelCopy } else { Method::Streamed };
                    size_ranges(shm::limits(&self.config).eager_max, plain, Method::MappedCopy)
                }
                _ => tcp::size_ranges(&self.config),
            };
            Availability { transport, unusable, sizes }
        };
        Transport::CHOICES.iter().map(check).collect()
    }
}
