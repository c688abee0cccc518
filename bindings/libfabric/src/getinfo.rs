//! Answers `fi_getinfo`: what the provider offers, cut to the program's hints.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use crate::abi::*;
use crate::boundary::{Result, checked, ensure};
use crate::loader::Loader;
use crate::names::name_len;
use crate::{NAME, limits};

const KINDS: u64 = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC;
const MESSAGING: u64 = FI_SEND | FI_RECV;
const ACCESSING: u64 = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
const REACH: u64 = FI_LOCAL_COMM | FI_REMOTE_COMM;
const TX_CAPS: u64 = KINDS | FI_SEND | FI_READ | FI_WRITE | FI_NAMED_RX_CTX;
const RX_CAPS: u64 = KINDS
    | FI_RECV
    | FI_REMOTE_READ
    | FI_REMOTE_WRITE
    | FI_DIRECTED_RECV
    | FI_MULTI_RECV
    | FI_RMA_EVENT
    | FI_SOURCE;
const CAPS: u64 = TX_CAPS | RX_CAPS | REACH;

/// The flags that an endpoint can have as its defaults.
pub const TX_FLAGS: u64 = FI_COMPLETION
    | FI_INJECT
    | FI_INJECT_COMPLETE
    | FI_TRANSMIT_COMPLETE
    | FI_DELIVERY_COMPLETE
    | FI_MATCH_COMPLETE;
pub const RX_FLAGS: u64 = FI_COMPLETION | FI_MULTI_RECV;

/// It takes fences, so it is given only when it is asked for.
pub const RMA_ORDER: u64 = (FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW)
    | (FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW);
const FREE_ORDER: u64 = FI_ORDER_SAS
    | (FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW);

/// Of both the addresses and the protocol.
const FORMAT: u32 = FI_PROV_SPECIFIC | 0x5345;
const PROTOCOL_VERSION: u32 = 1;
/// Given for queues and tables that only memory limits, unless the program asks for more.
const PLENTY: usize = 1 << 16;
/// A utility provider is looking for a base, which this one is not meant to be.
const FOR_UTILITY: u64 = 1 << 59;
/// Manual progress, with the program's promise about control calls. The headers of libfabric 1.17 lack it.
const PROGRESS_CONTROL_UNIFIED: c_int = 3;
/// Before this, error entries were shorter and `mr_mode` was an enum.
const OLDEST_VERSION: u32 = 1 << 16 | 5;

/// A copy of an `fi_info`'s attributes, with zeros for those that it lacks.
#[derive(Default)]
pub struct Attributes {
    pub info: Info,
    pub tx: TxAttr,
    pub rx: RxAttr,
    pub ep: EpAttr,
    pub domain: DomainAttr,
    fabric: FabricAttr,
}

impl Attributes {
    /// # Safety
    /// Its pointers must be null or valid.
    pub unsafe fn of(info: &Info) -> Self {
        // SAFETY: each of `info`'s pointers is null or valid.
        unsafe {
            Self {
                info: *info,
                tx: info.tx_attr.as_ref().copied().unwrap_or_default(),
                rx: info.rx_attr.as_ref().copied().unwrap_or_default(),
                ep: info.ep_attr.as_ref().copied().unwrap_or_default(),
                domain: info.domain_attr.as_ref().copied().unwrap_or_default(),
                fabric: info.fabric_attr.as_ref().copied().unwrap_or_default(),
            }
        }
    }
}

/// # Safety
/// `name` must be null or a C string.
pub unsafe fn is_ours(name: *const c_char) -> bool {
    // SAFETY: `name` is a C string unless it is null, which is checked first.
    name.is_null()
        || unsafe { CStr::from_ptr(name) }.to_bytes().eq_ignore_ascii_case(NAME.to_bytes())
}

fn require(condition: bool) -> Result {
    ensure(condition, libc::ENODATA)
}

fn subset(asked: u64, offered: u64) -> Result<u64> {
    require(asked & !offered == 0).map(|()| asked)
}

fn at_least(asked: usize, offered: usize) -> Result<usize> {
    require(asked <= offered).map(|()| offered)
}

/// An enum's value as it was asked for, or the default.
fn echo(asked: c_int, last: c_int, default: c_int) -> Result<c_int> {
    require((0..=last).contains(&asked)).map(|()| if asked == 0 { default } else { asked })
}

/// Capabilities that cost something, or change what calls mean, are given only when asked for.
fn capabilities(hints: &Attributes) -> Result<u64> {
    let asked = hints.info.caps | hints.tx.caps | hints.rx.caps;
    let mut caps = subset(asked, CAPS | FI_REMOTE_CQ_DATA)? | REACH;
    if hints.info.caps == 0 {
        return Ok(CAPS);
    }
    if caps & KINDS == 0 {
        caps |= KINDS;
    }
    for (kinds, directions) in [(FI_MSG | FI_TAGGED, MESSAGING), (FI_RMA | FI_ATOMIC, ACCESSING)] {
        if caps & kinds != 0 && caps & directions == 0 {
            caps |= directions;
        }
    }
    Ok(if caps & FI_MSG != 0 && caps & FI_RECV != 0 { caps | FI_MULTI_RECV } else { caps })
}

/// A program that gives no hints is shown everything.
fn order(hints: &Attributes, has_hints: bool) -> Result<u64> {
    let asked = subset(hints.tx.msg_order | hints.rx.msg_order, RMA_ORDER | FREE_ORDER)?;
    Ok(if asked & RMA_ORDER != 0 || !has_hints { RMA_ORDER | FREE_ORDER } else { FREE_ORDER })
}

fn transmit(hints: &TxAttr, caps: u64, msg_order: u64) -> Result<TxAttr> {
    Ok(TxAttr {
        caps: caps & TX_CAPS,
        mode: 0,
        op_flags: subset(hints.op_flags, TX_FLAGS)?,
        msg_order,
        comp_order: subset(hints.comp_order, 0)?,
        inject_size: at_least(hints.inject_size, limits::INJECT)?,
        size: hints.size.max(PLENTY),
        iov_limit: at_least(hints.iov_limit, limits::PARTS)?,
        rma_iov_limit: at_least(hints.rma_iov_limit, 1)?,
    })
}

fn receive(hints: &RxAttr, caps: u64, msg_order: u64) -> Result<RxAttr> {
    Ok(RxAttr {
        caps: caps & RX_CAPS,
        mode: 0,
        op_flags: subset(hints.op_flags, RX_FLAGS)?,
        msg_order,
        comp_order: subset(hints.comp_order, 0)?,
        total_buffered_recv: 0,
        size: hints.size.max(PLENTY),
        iov_limit: at_least(hints.iov_limit, limits::PARTS)?,
    })
}

fn endpoint(hints: &EpAttr) -> Result<EpAttr> {
    require([0, FI_EP_RDM].contains(&hints.r#type) && [0, FORMAT].contains(&hints.protocol))?;
    require(hints.protocol_version <= PROTOCOL_VERSION && hints.auth_key_size == 0)?;
    require(hints.tx_ctx_cnt.max(hints.rx_ctx_cnt) <= limits::CONTEXTS)?;
    Ok(EpAttr {
        r#type: FI_EP_RDM,
        protocol: FORMAT,
        protocol_version: PROTOCOL_VERSION,
        max_msg_size: at_least(hints.max_msg_size, isize::MAX as usize)?,
        msg_prefix_size: 0,
        max_order_raw_size: at_least(hints.max_order_raw_size, limits::INJECT)?,
        max_order_war_size: at_least(hints.max_order_war_size, limits::INJECT)?,
        max_order_waw_size: at_least(hints.max_order_waw_size, limits::INJECT)?,
        // Any bit can be ignored alone, which alternating bits say.
        mem_tag_format: Some(hints.mem_tag_format)
            .filter(|&it| it != 0)
            .unwrap_or(u64::MAX / 3 * 2),
        tx_ctx_cnt: hints.tx_ctx_cnt.max(1),
        rx_ctx_cnt: hints.rx_ctx_cnt.max(1),
        auth_key_size: 0,
    })
}

fn domain(hints: &DomainAttr) -> Result<DomainAttr> {
    require(hints.auth_key_size == 0)?;
    Ok(DomainAttr {
        domain: hints.domain,
        name: NAME.as_ptr().cast_mut(),
        threading: echo(hints.threading, FI_THREAD_ENDPOINT, FI_THREAD_SAFE)?,
        // Control calls finish at once, which satisfies every model.
        control_progress: echo(hints.control_progress, c_int::MAX, FI_PROGRESS_AUTO)?,
        data_progress: echo(hints.data_progress, PROGRESS_CONTROL_UNIFIED, FI_PROGRESS_MANUAL)?,
        resource_mgmt: echo(hints.resource_mgmt, FI_RM_ENABLED, FI_RM_ENABLED)?,
        av_type: echo(hints.av_type, FI_AV_TABLE, 0)?,
        mr_mode: match hints.mr_mode {
            mode if mode & FI_MR_BASIC != 0 => require(mode == FI_MR_BASIC).map(|()| mode)?,
            FI_MR_SCALABLE => FI_MR_SCALABLE,
            _ => 0,
        },
        mr_key_size: at_least(hints.mr_key_size, size_of::<u64>())?,
        cq_data_size: at_least(hints.cq_data_size, size_of::<u64>())?,
        cq_cnt: hints.cq_cnt.max(PLENTY),
        ep_cnt: hints.ep_cnt.max(PLENTY),
        tx_ctx_cnt: hints.tx_ctx_cnt.max(PLENTY),
        rx_ctx_cnt: hints.rx_ctx_cnt.max(PLENTY),
        max_ep_tx_ctx: at_least(hints.max_ep_tx_ctx, limits::CONTEXTS)?,
        max_ep_rx_ctx: at_least(hints.max_ep_rx_ctx, limits::CONTEXTS)?,
        max_ep_stx_ctx: at_least(hints.max_ep_stx_ctx, 0)?,
        max_ep_srx_ctx: at_least(hints.max_ep_srx_ctx, 0)?,
        cntr_cnt: hints.cntr_cnt.max(PLENTY),
        mr_iov_limit: at_least(hints.mr_iov_limit, 1)?,
        caps: subset(hints.caps, REACH)? | REACH,
        mode: 0,
        auth_key: null_mut(),
        auth_key_size: 0,
        max_err_data: limits::ERROR_TEXT,
        mr_cnt: hints.mr_cnt.max(PLENTY),
    })
}

/// A copy that `fi_freeinfo` can free. It is null if there is nothing to copy, or no memory.
///
/// # Safety
/// `bytes` must be null, or have that length.
unsafe fn allocated(bytes: *const c_void, len: usize) -> *mut c_void {
    // SAFETY: any length may be asked for.
    let copy = if bytes.is_null() { null_mut() } else { unsafe { libc::malloc(len) } };
    // SAFETY: both have that length.
    if copy.is_null() { copy } else { unsafe { libc::memcpy(copy, bytes, len) } }
}

pub unsafe extern "C" fn get_info(
    version: u32,
    node: *const c_char,
    service: *const c_char,
    flags: u64,
    hints: Option<&Info>,
    out: &mut MaybeUninit<*mut Info>,
) -> c_int {
    checked(|| {
        let has_hints = hints.is_some();
        // SAFETY: the contract of `fi_getinfo`.
        let hints = hints.map_or_else(Attributes::default, |it| unsafe { Attributes::of(it) });
        // SAFETY: the same.
        require(unsafe { is_ours(hints.fabric.name) && is_ours(hints.domain.name) })?;
        require(flags & FOR_UTILITY == 0 && [0, FORMAT].contains(&hints.info.addr_format))?;
        // Intel MPI first lists the providers with no version.
        require(version >= OLDEST_VERSION || version == 0)?;
        // A name holds a secret, so none can be made from a host and a port. That leaves no use for a
        // local port, but fabtests and its like give one even when they pass names out of band.
        require(node.is_null() && (service.is_null() || flags & FI_SOURCE != 0))?;
        let (caps, order) = (capabilities(&hints)?, order(&hints, has_hints)?);
        let (tx, rx) = (transmit(&hints.tx, caps, order)?, receive(&hints.rx, caps, order)?);
        let (ep, domain) = (endpoint(&hints.ep)?, domain(&hints.domain)?);

        let info = Loader::get().and_then(Loader::new_info).ok_or(libc::ENOMEM)?;
        (info.caps, info.addr_format) = (caps, FORMAT);
        info.src_addrlen = name_len(ep.tx_ctx_cnt.max(ep.rx_ctx_cnt));
        // SAFETY: it has every attribute, each at least as long as ours. The sources are valid.
        unsafe {
            (*info.tx_attr, *info.rx_attr, *info.ep_attr) = (tx, rx, ep);
            *info.domain_attr = DomainAttr { name: libc::strdup(domain.name), ..domain };
            (*info.fabric_attr).name = libc::strdup(NAME.as_ptr());
            // Like a wildcard address, it only says how long a name is.
            info.src_addr = libc::calloc(1, info.src_addrlen);
            info.dest_addr = allocated(hints.info.dest_addr, hints.info.dest_addrlen);
        }
        info.dest_addrlen = if info.dest_addr.is_null() { 0 } else { hints.info.dest_addrlen };
        out.write(info);
        Ok(())
    })
}
