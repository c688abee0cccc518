//! The settings that the transports act on. The public crate parses and documents them.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use crate::path::TURNED_OFF;
use crate::{Bypass, Key, Transport};

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub transports: Vec<Transport>,
    /// The interfaces and RDMA ports to use, best first. Empty means all.
    pub devices: Vec<String>,
    pub advertise: Vec<IpAddr>,
    pub ports: Option<RangeInclusive<u16>>,
    pub socket_dir: Option<PathBuf>,
    pub eager_max: EagerMax,
    pub kernel_copy: bool,
    /// `None` goes by the processor, and `usize::MAX` is never.
    pub cache_bypass: Option<usize>,
    pub peer_timeout: Duration,
    pub key: Option<Key>,
    pub allow_keyless: bool,
    pub encryption: Encryption,
    pub verbs: VerbsConfig,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Encryption {
    /// TLS on every TCP connection that does not have loopback at both ends.
    #[default]
    Auto,
    /// TLS only if the peer asks for it.
    Off,
    /// TLS on every TCP connection, and no RDMA.
    Required,
}

/// `None` leaves the switch to that link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EagerMax {
    /// Also for a worker's link to itself.
    pub shm: Option<usize>,
    pub verbs: Option<usize>,
    pub tcp: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct VerbsConfig {
    /// `None` chooses by address.
    pub gid_index: Option<u8>,
    /// `None` takes the first that a port is a full member of.
    pub pkey: Option<u16>,
    pub service_level: u8,
    /// `None` takes the one that the site has set for each port.
    pub traffic_class: Option<u8>,
}

impl Config {
    pub fn allows(&self, transport: Transport) -> bool {
        self.transports.contains(&transport)
    }

    /// Why the settings rule verbs out, if they do.
    pub(crate) fn why_no_verbs(&self) -> Option<&'static str> {
        match (self.allows(Transport::Verbs), self.encryption) {
            (false, _) => Some(TURNED_OFF),
            (_, Encryption::Required) => Some("SELVEDGE_ENCRYPTION is required, and RDMA has none"),
            _ => None,
        }
    }

    /// Chooses the stores for writes to shared memory, of which those from `usual` may be non-temporal.
    pub fn bypass(&self, usual: usize) -> Bypass {
        let usual = if cfg!(target_arch = "x86_64") { usual } else { usize::MAX };
        Bypass::new(self.cache_bypass.unwrap_or(usual), self.cache_bypass.is_none())
    }

    pub fn allows_tcp(&self) -> bool {
        self.allows(Transport::Uring) || self.allows(Transport::Epoll)
    }
}
