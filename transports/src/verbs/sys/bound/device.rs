//! An open adapter with its protection domain, its tables, its events and its registered memory.

use std::ffi::{CStr, c_int, c_void};
use std::io;
use std::mem::MaybeUninit;
use std::net::Ipv6Addr;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::Arc;

#[cfg(feature = "rdma-sys")]
use ibv::___ibv_query_port as query_port;
#[cfg(not(feature = "rdma-sys"))]
use ibv::ibv_query_port as query_port;
use selvedge_core::memory::Span;

use super::context::Context;
use super::{blank, checked, ibv, made, never_block};
use crate::fork::{Parental, hold_off};
use crate::verbs::sys::{Access, Atomics, Event, WriteOrdering};
use crate::verbs::table::{Fabric, Gid, Port, read_gids};

/// `rdma-sys` does not bind this call, which has been in libibverbs since rdma-core 32.
#[repr(C)]
#[derive(Default)]
struct GidEntry {
    gid: [u8; 16],
    _index: u32,
    _port: u32,
    kind: u32,
    interface: u32,
}

unsafe extern "C" {
    fn _ibv_query_gid_ex(
        context: *mut ibv::ibv_context,
        port: u32,
        index: u32,
        entry: *mut c_void,
        flags: u32,
        entry_len: usize,
    ) -> c_int;
}

const LINK_LAYER_ETHERNET: u8 = 2;
const GRH_REQUIRED: u8 = 1;

pub(crate) struct Device {
    /// A child that had it open would keep a dead parent's queue pairs and pinned pages.
    pub(super) context: Parental<Context>,
    /// Null only while `open` runs.
    pub(super) domain: *mut ibv::ibv_pd,
    pub name: String,
    ports: u8,
    /// How many reads one pair may have under way: its own, and its peer's.
    pub reads: [u8; 2],
    pub atomics: Atomics,
    pub ordering: WriteOrdering,
}

// SAFETY: libibverbs lets any thread use a context and a protection domain.
unsafe impl Send for Device {}
// SAFETY: as above.
unsafe impl Sync for Device {}

impl Device {
    /// Opens the adapters that are not open yet.
    pub fn open_all(is_open: impl Fn(&str) -> bool) -> io::Result<Vec<(String, io::Result<Self>)>> {
        let mut count = 0;
        // SAFETY: it writes the count, and gives that many devices or null.
        let list = hold_off(|| made(unsafe { ibv::ibv_get_device_list(&mut count) }))?;
        // SAFETY: the list stays until it is freed below.
        let devices = unsafe { std::slice::from_raw_parts(list.as_ptr(), count as usize) };
        // SAFETY: it changes nothing unless the kernel needs help to fork with pinned pages, or
        // libibverbs is too old to tell. Then it only keeps registered pages from children.
        unsafe {
            if count > 0 && ibv::ibv_is_fork_initialized() == ibv::IBV_FORK_DISABLED {
                ibv::ibv_fork_init();
            }
        }
        let opened = devices.iter().filter_map(|&device| {
            // SAFETY: a listed device is valid, and its name ends with a zero.
            let (kind, name) =
                unsafe { ((*device).transport_type, CStr::from_ptr((*device).name.as_ptr())) };
            let name = name.to_string_lossy().into_owned();
            let open = |name| match kind {
                // SAFETY: the list is freed only below.
                ibv::ibv_transport_type::IBV_TRANSPORT_IB => unsafe { Self::open(device, name) },
                _ => Err(io::Error::other("it is neither InfiniBand nor RoCE")),
            };
            (!is_open(&name)).then(|| (name.clone(), open(name)))
        });
        let opened = opened.collect();
        // SAFETY: open devices outlive the list.
        unsafe { ibv::ibv_free_device_list(list.as_ptr()) };
        Ok(opened)
    }

    /// # Safety
    /// As for [`Context::open`].
    unsafe fn open(device: *mut ibv::ibv_device, name: String) -> io::Result<Self> {
        // SAFETY: `device` is in a device list that has not been freed.
        let open = || unsafe { Context::open(device) };
        let context = Parental::new(open, |context| context.descriptors().into())?;
        let (domain, atomics, ordering) = (std::ptr::null_mut(), Atomics::Absent, <_>::default());
        let mut device = Self { context, domain, name, ports: 0, reads: [0; 2], atomics, ordering };
        let context = device.context.as_ptr();
        // SAFETY: the context is open, and the call fills the struct.
        let limits = unsafe {
            let mut limits: ibv::ibv_device_attr = blank();
            checked(ibv::ibv_query_device(context, &mut limits)).map(|()| limits)
        }?;
        device.ports = limits.phys_port_cnt;
        device.reads = [limits.max_qp_init_rd_atom, limits.max_qp_rd_atom].map(|n| n.min(16) as u8);
        device.atomics = match limits.atomic_cap {
            ibv::ibv_atomic_cap::IBV_ATOMIC_HCA => Atomics::Own,
            ibv::ibv_atomic_cap::IBV_ATOMIC_GLOB => Atomics::Global,
            _ => Atomics::Absent,
        };
        if limits.max_srq == 0 || device.reads.contains(&0) {
            return Err(io::Error::other("it has no shared receive queues, or no RDMA reads"));
        }
        // SAFETY: the context is open.
        device.domain = made(unsafe { ibv::ibv_alloc_pd(context) })?.as_ptr();
        never_block(device.as_fd())?;
        Ok(device)
    }

    fn port(&self, number: u8) -> io::Result<ibv::ibv_port_attr> {
        // SAFETY: the context is open, and the call fills the struct.
        unsafe {
            let mut port = blank();
            checked(query_port(self.context.as_ptr(), number, &mut port)).map(|()| port)
        }
    }

    pub fn is_active(&self, port: u8) -> bool {
        self.port(port).is_ok_and(|port| port.state == ibv::ibv_port_state::IBV_PORT_ACTIVE)
    }

    /// The ports, without what only the network interfaces know. Reading every partition key
    /// takes long, so that is done only on request, or if the first will not do.
    pub fn ports(&self, all_pkeys: bool) -> io::Result<Vec<Port>> {
        let describe = |number: u8| {
            let port = self.port(number)?;
            let is_full_member = self.pkey(number, 0) > 0x8000;
            let pkeys = if all_pkeys || !is_full_member { port.pkey_tbl_len } else { 1 };
            Ok(Port {
                device: self.name.clone(),
                number,
                is_active: port.state == ibv::ibv_port_state::IBV_PORT_ACTIVE,
                is_ethernet: port.link_layer == LINK_LAYER_ETHERNET,
                lid: port.lid,
                manager_lid: port.sm_lid,
                needs_global: port.flags & GRH_REQUIRED != 0,
                mtu: 128 << port.active_mtu.clamp(1, 5),
                gbps: gbps(port.active_width, port.active_speed),
                max_message: port.max_msg_sz,
                traffic_class: 0,
                pkeys: (0..pkeys).map(|index| self.pkey(number, index)).collect(),
                gids: read_gids(port.gid_tbl_len as usize, |index| self.gid(number, index))?,
                interfaces: Vec::new(),
            })
        };
        (1..=self.ports).map(describe).collect()
    }

    fn gid(&self, port: u8, index: u8) -> io::Result<Gid> {
        let (context, mut entry) = (self.context.as_ptr(), GidEntry::default());
        let (room, len) = ((&raw mut entry).cast(), size_of::<GidEntry>());
        // SAFETY: the context is open, and the call fills one entry of that length.
        checked(unsafe { _ibv_query_gid_ex(context, port.into(), index.into(), room, 0, len) })?;
        let fabric = match entry.kind {
            ibv::IBV_GID_TYPE_IB => Fabric::InfiniBand,
            ibv::IBV_GID_TYPE_ROCE_V1 => Fabric::RoceV1,
            _ => Fabric::RoceV2,
        };
        let (value, interface_index) = (Ipv6Addr::from(entry.gid), entry.interface);
        Ok(Gid { index, value, fabric, interface_index, interface: None })
    }

    /// Zero, which is no key, if it cannot be read.
    fn pkey(&self, port: u8, index: u16) -> u16 {
        let mut pkey = 0;
        // SAFETY: the context is open, and the call writes one key.
        unsafe { ibv::ibv_query_pkey(self.context.as_ptr(), port, index.into(), &mut pkey) };
        u16::from_be(pkey)
    }

    /// The next event, which is acknowledged at once: until then its object cannot be destroyed.
    pub fn next_event(&self) -> Option<Event> {
        let mut event = MaybeUninit::<ibv::ibv_async_event>::zeroed();
        // SAFETY: the context is open, and its descriptor does not block. The event's object lives
        // until the acknowledgement.
        unsafe {
            (ibv::ibv_get_async_event(self.context.as_ptr(), event.as_mut_ptr()) == 0).then(|| {
                let described = describe(event.as_ptr());
                ibv::ibv_ack_async_event(event.as_mut_ptr());
                described
            })
        }
    }

    /// Pins the pages that `span` has now. They stay valid for the adapter even if they are freed.
    pub fn register(self: &Arc<Self>, span: Span, access: Access) -> io::Result<Region> {
        use ibv::ibv_access_flags as flags;
        let (write, read) = (flags::IBV_ACCESS_LOCAL_WRITE, flags::IBV_ACCESS_REMOTE_READ);
        // Payload is looked at only after a completion. Adapters that lack this flag ignore it.
        let relaxed = flags::IBV_ACCESS_RELAXED_ORDERING;
        let rights = match access {
            Access::Local => write | relaxed,
            Access::Source => read | relaxed,
            Access::Library => write | read | relaxed,
            Access::Words => write | read | flags::IBV_ACCESS_REMOTE_WRITE,
            Access::Outgoing => relaxed,
            Access::Region { read: reads, write: writes, update } => {
                let grant =
                    |is_granted, right| if is_granted { right } else { ibv::ibv_access_flags(0) };
                grant(reads, read)
                    | grant(writes, write | flags::IBV_ACCESS_REMOTE_WRITE)
                    | grant(update, write | flags::IBV_ACCESS_REMOTE_ATOMIC)
            }
        };
        let (start, address) = (span.as_ptr().cast(), span.as_ptr().expose_provenance() as u64);
        let register = |is_relaxed| {
            let rights = if is_relaxed { rights | relaxed } else { rights };
            // SAFETY: the kernel checks the range, and registering alone touches none of it.
            hold_off(|| unsafe {
                made(ibv::ibv_reg_mr_iova2(self.domain, start, span.len(), address, rights.0))
            })
        };
        let is_relaxed = rights.0 & relaxed.0 != 0;
        let region = if is_relaxed { register(true) } else { self.ordering.register(register) }?;
        // SAFETY: it was just made.
        let ibv::ibv_mr { lkey, rkey, .. } = unsafe { *region.as_ptr() };
        Ok(Region { region, device: self.clone(), local_key: lkey, remote_key: rkey })
    }
}

/// # Safety
/// `event` must have been filled in, and not yet acknowledged.
unsafe fn describe(event: *const ibv::ibv_async_event) -> Event {
    use ibv::ibv_event_type::*;
    // SAFETY: `event` is filled in and not yet acknowledged. The type is read as a number, since a
    // newer library may have more of them than the binding's enum. Each type says which member of
    // the union is set.
    unsafe {
        let (kind, element) =
            ((&raw const (*event).event_type).cast::<u32>().read(), &(*event).element);
        let is = |kinds: &[ibv::ibv_event_type]| kinds.iter().any(|&one| one as u32 == kind);
        if is(&[IBV_EVENT_QP_FATAL, IBV_EVENT_QP_REQ_ERR, IBV_EVENT_QP_ACCESS_ERR]) {
            Event::PairFailed { tag: (*element.qp).qp_context.addr() as u64 }
        } else if is(&[IBV_EVENT_QP_LAST_WQE_REACHED]) {
            Event::PairQuiet { tag: (*element.qp).qp_context.addr() as u64 }
        } else if is(&[IBV_EVENT_CQ_ERR]) {
            Event::QueueFailed { tag: (*element.cq).cq_context.addr() as u64 }
        } else if is(&[IBV_EVENT_SRQ_ERR]) {
            Event::QueueFailed { tag: (*element.srq).srq_context.addr() as u64 }
        } else if is(&[IBV_EVENT_DEVICE_FATAL]) {
            Event::DeviceFailed
        } else if is(&[
            IBV_EVENT_PORT_ACTIVE,
            IBV_EVENT_PORT_ERR,
            IBV_EVENT_LID_CHANGE,
            IBV_EVENT_PKEY_CHANGE,
            IBV_EVENT_SM_CHANGE,
            IBV_EVENT_GID_CHANGE,
        ]) {
            Event::TableChanged
        } else {
            Event::Other
        }
    }
}

/// A port's speed, from the codes for its number of lanes and for each lane's speed, which stop at NDR.
fn gbps(width: u8, speed: u8) -> u16 {
    let lanes = match width {
        2 => 4,
        4 => 8,
        8 => 12,
        16 => 2,
        _ => 1,
    };
    lanes * [3, 5, 10, 10, 14, 25, 50, 100, 0][speed.trailing_zeros() as usize]
}

impl AsFd for Device {
    /// It is readable while there are events.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.context.descriptors()[1]
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        if !self.domain.is_null() {
            // SAFETY: all that was made from it keeps the device alive, and so is gone.
            unsafe { ibv::ibv_dealloc_pd(self.domain) };
        }
    }
}

pub(crate) struct Region {
    region: NonNull<ibv::ibv_mr>,
    pub device: Arc<Device>,
    pub local_key: u32,
    pub remote_key: u32,
}

// SAFETY: any thread may deregister, and nothing else uses the pointer.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: the region is ours, and its domain is alive.
        hold_off(|| unsafe { ibv::ibv_dereg_mr(self.region.as_ptr()) });
    }
}
