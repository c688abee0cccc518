//! Registered memory, and its share of the process's locked-memory limit.
//!
//! Registration pins pages, not addresses. So memory stays registered between transfers only if the
//! library owns it or the program has vouched for it, and its registration goes when that ends.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};

use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};
use selvedge_core::memory::Span;
use selvedge_core::remote::RemotePlace;

use super::queues::Plan;
use super::sys::{Access, Device, Region};
use crate::fork::{PerProcess, lock};
use crate::mapping::Mapping;
use crate::memcheck;

/// What this library has registered, in the whole process. A child starts from nothing.
fn pinned() -> &'static AtomicUsize {
    static PINNED: PerProcess<AtomicUsize> = PerProcess::new();
    PINNED.get_or_init(AtomicUsize::default)
}

/// What registering `span` takes of the limit: every page that it touches.
fn charge(span: Span) -> usize {
    let page = rustix::param::page_size();
    (span.as_ptr().addr() % page + span.len()).next_multiple_of(page)
}

/// The locked-memory limit in bytes, which a privileged process does not have.
#[derive(Clone, Copy)]
pub(super) struct Limit(usize);

impl Limit {
    pub fn read() -> Self {
        let sets = capabilities(None);
        let is_exempt = sets.is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK))
            && !is_in_user_namespace();
        Self(stated_limit().filter(|_| !is_exempt).unwrap_or(usize::MAX))
    }

    /// What one more worker's buffers may take, so that there is some left for those to come.
    pub fn for_buffers(self) -> usize {
        self.0.saturating_sub(pinned().load(Relaxed)) / 4
    }

    /// Payloads can do without, so they leave a quarter for workers and queue pairs.
    pub fn allows_payload(self, span: Span) -> bool {
        self.could_allow(pinned().load(Relaxed).saturating_add(charge(span)))
    }

    pub fn could_allow(self, len: usize) -> bool {
        len <= self.0 / 4 * 3
    }
}

/// In picoseconds: a registration, each byte of it, and each byte that is copied through a send buffer
/// instead, which includes its share of that buffer's work request.
const REGISTRATION_COST: u64 = 16_000_000;
const PINNED_BYTE_COST: u64 = 60;
const COPIED_BYTE_COST: u64 = 125;

/// From this length, registering a program's buffer for one transfer costs less than copying it.
pub(super) const REGISTER_FROM: usize =
    (REGISTRATION_COST / (COPIED_BYTE_COST - PINNED_BYTE_COST)).next_power_of_two() as usize;

/// Whether registering a buffer of `len` bytes costs less than copying the `used` ones.
pub(super) fn pays_to_register(len: usize, used: usize) -> bool {
    let cost = |bytes: usize, each: u64| (bytes as u64).saturating_mul(each);
    cost(len, PINNED_BYTE_COST).saturating_add(REGISTRATION_COST) <= cost(used, COPIED_BYTE_COST)
}

/// Whether the limit leaves room for any long message to be registered.
pub(crate) fn may_register() -> bool {
    Limit::read().could_allow(REGISTER_FROM)
}

/// Why the limit rules verbs out, if it does.
pub(crate) fn why_no_memory() -> Option<String> {
    // A probe page and a page of cancellation epochs come on top of the buffers.
    let least = Plan::LEAST_BYTES + 3 * rustix::param::page_size();
    remedy().filter(|_| Limit::read().0 < least)
}

/// There, as in a rootless container, the capability lifts no limit.
fn is_in_user_namespace() -> bool {
    let map = std::fs::read_to_string("/proc/self/uid_map");
    map.is_ok_and(|map| !map.split_whitespace().eq(["0", "0", "4294967295"]))
}

fn stated_limit() -> Option<usize> {
    getrlimit(Resource::Memlock).current.map(|limit| limit as usize)
}

/// The limit and its remedy, if there is a limit.
pub(super) fn remedy() -> Option<String> {
    stated_limit().map(|limit| {
        format!(
            "the locked-memory limit is {} KiB; raise it with `ulimit -l unlimited`, or memlock in \
             limits.conf, a systemd unit or a container's ulimits",
            limit >> 10
        )
    })
}

/// An error from a call that pins memory, with the remedy if the limit may be the cause.
pub(super) fn explain(cause: io::Error) -> String {
    match (cause.raw_os_error(), remedy()) {
        (Some(libc::ENOMEM | libc::EPERM), Some(remedy)) => format!("{cause}: {remedy}"),
        _ => crate::os_error::explain(cause),
    }
}

/// Counts pinned bytes for as long as it lives.
pub(super) struct Charge(usize);

impl Charge {
    pub fn of(bytes: usize) -> Self {
        pinned().fetch_add(bytes, Relaxed);
        Self(bytes)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        pinned().fetch_sub(self.0, Relaxed);
    }
}

pub(crate) struct Pin {
    region: Region,
    pub span: Span,
    _charge: Charge,
}

// SAFETY: the span is only the address that was registered.
unsafe impl Sync for Pin {}

impl Pin {
    pub(super) fn new(device: &Arc<Device>, span: Span, access: Access) -> io::Result<Self> {
        let region = device.register(span, access)?;
        if matches!(access, Access::Local) {
            memcheck::mark_defined(span);
        }
        Ok(Self { region, span, _charge: Charge::of(charge(span)) })
    }

    pub(super) fn key(&self) -> u32 {
        self.region.local_key
    }

    pub(super) fn is_on(&self, device: &Arc<Device>) -> bool {
        Arc::ptr_eq(&self.region.device, device)
    }

    /// How a peer names bytes that lie in this registration.
    pub(super) fn place_of(&self, span: Span) -> RemotePlace {
        RemotePlace::new(span.as_ptr().addr() as u64, self.region.remote_key)
    }
}

/// Zeroed pages of the transport's own, registered for as long as they are mapped.
pub(super) struct Pages {
    pub pin: Pin,
    mapping: Mapping,
}

impl Pages {
    pub fn new(device: &Arc<Device>, len: usize, access: Access) -> io::Result<Self> {
        let mapping = Mapping::private(len)?;
        Ok(Self { pin: Pin::new(device, Span::new(mapping.base(), len), access)?, mapping })
    }

    pub fn span(&self) -> Span {
        Span::new(self.mapping.base(), self.mapping.len())
    }
}

/// The registrations of a buffer that lasts: one for each adapter that has used it.
pub(crate) struct Registrations {
    pub block: Span,
    pins: Mutex<Vec<Arc<Pin>>>,
    /// An adapter has refused the memory itself, as it does if that is read-only.
    is_refused: AtomicBool,
}

// SAFETY: the span is only an address to register.
unsafe impl Sync for Registrations {}

impl Registrations {
    pub fn of(block: Span) -> Self {
        Self { block, pins: Mutex::default(), is_refused: AtomicBool::new(false) }
    }

    pub(super) fn on(&self, device: &Arc<Device>, limit: Limit) -> Option<Arc<Pin>> {
        let mut pins = lock(&self.pins);
        if let Some(pin) = pins.iter().find(|pin| pin.is_on(device)) {
            return Some(pin.clone());
        }
        // An adapter is opened again only after it has failed.
        pins.retain(|pin| pin.region.device.name != device.name);
        let fits = limit.allows_payload(self.block) && !self.is_refused.load(Relaxed);
        let pin = fits.then(|| Pin::new(device, self.block, Access::Library))?;
        let is_lasting = |cause: &io::Error| cause.raw_os_error() == Some(libc::EFAULT);
        let pin =
            Arc::new(pin.inspect_err(|it| self.is_refused.store(is_lasting(it), Relaxed)).ok()?);
        pins.push(pin.clone());
        Some(pin)
    }
}
