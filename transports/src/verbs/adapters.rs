//! A context's RDMA adapters. They are opened when first needed, and shared by its workers.

use std::io;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use if_addrs::{IfAddr, Interface};

use super::choice::Experience;
use super::events::{Mailbox, Mailboxes};
use super::pinning::Pages;
use super::sys::{Access, Device, Event};
use super::sysfs::{self, ADAPTERS};
use super::table::Port;
use crate::Config;
use crate::fork::lock;
use crate::os_error::explain;
use crate::stack::with_large_stack;

/// Tables are read again when they are this old, since only a worker with a link hears of changes.
const FRESH_FOR: Duration = Duration::from_secs(1);
/// The longest packet of any fabric.
const PROBE_LEN: usize = 4096;

pub(super) struct OpenAdapter {
    pub device: Arc<Device>,
    /// What peers' probes write and read. It never holds anything else.
    probe_page: OnceLock<Pages>,
    mailboxes: Mutex<Mailboxes>,
    has_changed: AtomicBool,
    has_failed: AtomicBool,
}

impl OpenAdapter {
    fn new(device: Device) -> Self {
        let (probe_page, mailboxes, has_changed, has_failed) = Default::default();
        Self { device: Arc::new(device), probe_page, mailboxes, has_changed, has_failed }
    }

    pub fn probe_page(&self) -> io::Result<&Pages> {
        if let Some(page) = self.probe_page.get() {
            return Ok(page);
        }
        let page = Pages::new(&self.device, PROBE_LEN, Access::Words)?;
        Ok(self.probe_page.get_or_init(|| page))
    }

    /// Soft-RoCE's devices name the interface that they run on.
    pub fn is_software(&self) -> bool {
        Path::new(ADAPTERS).join(&self.device.name).join("parent").exists()
    }

    pub fn open_mailbox(&self) -> io::Result<Arc<Mailbox>> {
        lock(&self.mailboxes).open()
    }

    /// Reads the adapter's events into the workers' mailboxes.
    pub fn sort_events(&self) {
        while let Some(event) = self.device.next_event() {
            match event {
                Event::TableChanged => self.has_changed.store(true, Relaxed),
                Event::DeviceFailed => self.has_failed.store(true, Relaxed),
                _ => {}
            }
            lock(&self.mailboxes).deliver(event);
        }
    }

    fn is_usable(&self) -> bool {
        !self.has_failed.load(Relaxed)
    }
}

#[derive(Default)]
pub(crate) struct Adapters {
    survey: Mutex<Survey>,
    pub experience: Mutex<Experience>,
    /// Each of these is said once for the context, not once for each peer.
    pub(super) warned_of_fallback: AtomicBool,
    pub(super) warned_of_limit: AtomicBool,
}

/// Every adapter's ports, or why there is no adapter.
type Ports = Result<Arc<[Port]>, String>;

#[derive(Default)]
struct Survey {
    open: Vec<Arc<OpenAdapter>>,
    ports: Option<(Instant, Ports)>,
}

impl Adapters {
    pub fn ports(&self, config: &Config) -> Ports {
        let mut survey = lock(&self.survey);
        let mut is_stale = false;
        for adapter in &survey.open {
            if adapter.is_usable() {
                adapter.sort_events();
            }
            is_stale |= adapter.has_changed.swap(false, Relaxed) || !adapter.is_usable();
        }
        match &survey.ports {
            Some((at, ports)) if !is_stale && at.elapsed() < FRESH_FOR => ports.clone(),
            _ => {
                let ports = with_large_stack(|| survey.read(config)).map(Arc::from);
                survey.ports.insert((Instant::now(), ports)).1.clone()
            }
        }
    }

    pub(super) fn named(&self, name: &str) -> Option<Arc<OpenAdapter>> {
        lock(&self.survey).open.iter().find(|adapter| adapter.device.name == name).cloned()
    }
}

impl Survey {
    fn read(&mut self, config: &Config) -> Result<Vec<Port>, String> {
        self.open.retain(|adapter| adapter.is_usable());
        let is_open = |name: &str| self.open.iter().any(|adapter| adapter.device.name == name);
        let mut reasons = Vec::new();
        for (name, opened) in Device::open_all(is_open).map_err(explain_absence)? {
            match opened {
                Ok(device) => self.open.push(Arc::new(OpenAdapter::new(device))),
                Err(cause) => reasons.push(format!("cannot use {name}: {}", explain_closed(cause))),
            }
        }
        self.open.sort_by(|one, other| one.device.name.cmp(&other.device.name));
        let mut ports = Vec::new();
        for OpenAdapter { device, .. } in self.open.iter().map(Arc::as_ref) {
            match device.ports(config.verbs.pkey.is_some()) {
                Ok(found) => ports.extend(found),
                Err(cause) => reasons.push(format!("cannot use {}: {cause}", device.name)),
            }
        }
        if ports.is_empty() {
            return Err(if reasons.is_empty() { no_adapter() } else { reasons.join("; ") });
        }
        let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
        for port in &mut ports {
            find_interfaces(port, &interfaces);
            sysfs::complete(port, Path::new(ADAPTERS));
        }
        Ok(ports)
    }
}

fn kernel_has_adapters() -> bool {
    std::fs::read_dir(ADAPTERS).is_ok_and(|mut all| all.next().is_some())
}

fn no_adapter() -> String {
    match kernel_has_adapters() {
        true => "libibverbs finds no InfiniBand or RoCE adapter, though the kernel has an RDMA \
                 device; install its provider (ibverbs-providers), load ib_uverbs, and give a \
                 container /dev/infiniband"
            .into(),
        false => "this host has no RDMA adapter, or its driver is not loaded".into(),
    }
}

fn explain_absence(cause: io::Error) -> String {
    match cause.raw_os_error() {
        Some(libc::ENOSYS) => no_adapter(),
        Some(libc::EOPNOTSUPP) if kernel_has_adapters() => {
            "libibverbs.so.1 cannot be loaded; install rdma-core".into()
        }
        Some(libc::EOPNOTSUPP) => format!("libibverbs.so.1 cannot be loaded, and {}", no_adapter()),
        _ => explain(cause),
    }
}

fn explain_closed(cause: io::Error) -> String {
    match cause.kind() {
        io::ErrorKind::PermissionDenied | io::ErrorKind::NotFound => {
            format!("{cause}; give this user, or this container, /dev/infiniband")
        }
        _ => super::pinning::explain(cause),
    }
}

fn find_interfaces(port: &mut Port, interfaces: &[Interface]) {
    for gid in &mut port.gids {
        let (ip, is_link_local) = (gid.value.to_canonical(), gid.value.is_unicast_link_local());
        let is_it = |one: &&Interface| {
            one.index == Some(gid.interface_index) && (is_link_local || one.ip() == ip)
        };
        gid.interface = interfaces.iter().find(is_it).map(|found| match &found.addr {
            _ if is_link_local => (found.name.clone(), 64),
            IfAddr::V4(address) => (found.name.clone(), address.prefixlen),
            IfAddr::V6(address) => (found.name.clone(), address.prefixlen),
        });
    }
    if port.is_ethernet {
        return;
    }
    // An IP interface on InfiniBand has the port's GUID at the end of its hardware address.
    let guid = port.gids.first().map(|gid| gid.value.octets().map(|byte| format!("{byte:02x}")));
    let carries = |one: &&Interface| {
        let address = Path::new("/sys/class/net").join(&one.name).join("address");
        let address = std::fs::read_to_string(address).unwrap_or_default();
        guid.as_ref().is_some_and(|guid| address.trim().ends_with(&guid[8..].join(":")))
    };
    port.interfaces = interfaces.iter().filter(carries).map(|one| one.name.clone()).collect();
}
