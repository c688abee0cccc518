//! Endpoints, scalable endpoints and their contexts: opening, binding and options.

mod calls;

use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub use calls::query_atomic;

use crate::abi::*;
use crate::addresses::VectorHandle;
use crate::boundary::{Result, checked, ensure, posted, write_name};
use crate::counter::CounterHandle;
use crate::domain::DomainHandle;
use crate::getinfo::{Attributes, RMA_ORDER, RX_FLAGS, TX_FLAGS};
use crate::limits;
use crate::names::name_of;
use crate::object::{Body, Object, Out, table, unsupported};
use crate::queue::QueueHandle;
use crate::worker::EndpointWorker;

pub struct Endpoint {
    domain: DomainHandle,
    class: usize,
    /// The first of `workers`.
    pub worker: Arc<EndpointWorker>,
    workers: Vec<Arc<EndpointWorker>>,
    /// The flags of calls that take none.
    tx_flags: AtomicU64,
    rx_flags: AtomicU64,
}

table!(
    /// `fi_ops_ep`, without the counts of room left.
    TABLE = [cancel, get_option, set_option, open_tx, open_rx, unsupported, unsupported]
);
table!(
    /// `fi_ops_cm`, of which an unconnected endpoint has only `getname`.
    NAMING = [
        unsupported, get_name, unsupported, unsupported, unsupported, unsupported, unsupported,
        unsupported, unsupported,
    ]
);
table!(
    /// `fi_ops_collective`
    COLLECTIVES = [
        unsupported, unsupported, unsupported, unsupported, unsupported, unsupported, unsupported,
        unsupported, unsupported, unsupported, unsupported,
    ]
);

impl Body for Endpoint {
    type Head = [*const c_void; 7];

    fn close(self) -> Result {
        if matches!(self.class, FI_CLASS_EP | FI_CLASS_SEP) {
            return self.workers.iter().map(|it| it.close()).fold(Ok(()), Result::and);
        }
        _ = self.worker.visit(|state| state.close_side(self.sides()));
        Ok(())
    }

    unsafe fn bind(&self, other: *const Fid, flags: u64) -> Result {
        let is_ours = |domain| ensure(Arc::ptr_eq(domain, &self.domain), FI_EDOMAIN);
        // SAFETY: `other` is an open object of this provider's, so it starts with a `Fid`.
        self.workers.iter().try_for_each(|worker| match unsafe { (*other).fclass } {
            FI_CLASS_AV => {
                // SAFETY: its class says so.
                let vector = unsafe { Object::<VectorHandle>::body_of(other) };
                is_ours(&vector.domain)?;
                worker.with(|state| state.bind_vector(&vector.names))
            }
            FI_CLASS_CQ => {
                // SAFETY: its class says so.
                let queue = unsafe { Object::<QueueHandle>::body_of(other) };
                is_ours(&queue.domain)?;
                worker.with(|state| state.bind_queue(&queue.completions, flags, self.sides()))?;
                queue.waitable.drive(worker)
            }
            FI_CLASS_CNTR => {
                // SAFETY: its class says so.
                let counter = unsafe { Object::<CounterHandle>::body_of(other) };
                is_ours(&counter.domain)?;
                worker.with(|state| state.bind_counter(&counter.counts, flags, self.sides()))?;
                counter.waitable.drive(worker)
            }
            class => ensure(class == FI_CLASS_EQ, libc::EINVAL),
        })
    }

    unsafe fn control(&self, command: c_int, argument: *mut c_void) -> Result {
        match command {
            FI_ENABLE if self.class == FI_CLASS_SEP => Ok(()),
            FI_ENABLE => self.worker.with(|state| state.check_bindings(self.class == FI_CLASS_EP)),
            FI_GETOPSFLAG | FI_SETOPSFLAG => {
                // SAFETY: both commands point to flags.
                let flags = unsafe { argument.cast::<u64>().as_mut() }.ok_or(libc::EINVAL)?;
                let (defaults, allowed) = match *flags & (FI_SEND | FI_RECV) {
                    FI_SEND => (&self.tx_flags, TX_FLAGS),
                    FI_RECV => (&self.rx_flags, RX_FLAGS),
                    _ => return Err(libc::EINVAL),
                };
                if command == FI_GETOPSFLAG {
                    *flags = defaults.load(Relaxed);
                } else {
                    defaults.store(only(*flags & !(FI_SEND | FI_RECV), allowed)?, Relaxed);
                }
                Ok(())
            }
            _ => Err(libc::ENOSYS),
        }
    }
}

fn only(flags: u64, allowed: u64) -> Result<u64> {
    ensure(flags & !allowed == 0, FI_EBADFLAGS).map(|()| flags)
}

impl Endpoint {
    fn open(
        (domain, class): (&DomainHandle, usize),
        workers: impl FnOnce() -> Result<Vec<Arc<EndpointWorker>>>,
        (tx_flags, rx_flags): (u64, u64),
        out: (Out<Self>, Option<&Fid>),
        context: Context,
    ) -> Result {
        let (tx_flags, rx_flags) =
            (only(tx_flags, TX_FLAGS)?.into(), only(rx_flags, RX_FLAGS)?.into());
        let (domain, workers) = (domain.clone(), workers()?);
        let worker = workers[0].clone();
        let head = [
            TABLE.address(),
            NAMING.address(),
            calls::MESSAGES.address(),
            calls::RMA.address(),
            calls::TAGGED.address(),
            calls::ATOMICS.address(),
            COLLECTIVES.address(),
        ];
        let endpoint = Self { domain, class, worker, workers, tx_flags, rx_flags };
        Object::open(out, class, context, head, endpoint)
    }

    #[inline(always)]
    pub fn tx_flags(&self) -> u64 {
        self.tx_flags.load(Relaxed)
    }

    #[inline(always)]
    pub fn rx_flags(&self) -> u64 {
        self.rx_flags.load(Relaxed)
    }

    fn sides(&self) -> u64 {
        match self.class {
            FI_CLASS_TX_CTX => FI_SEND,
            FI_CLASS_RX_CTX => FI_RECV,
            _ => FI_SEND | FI_RECV,
        }
    }

    fn open_context(
        &self,
        (class, index): (usize, c_int),
        flags: (u64, u64),
        out: (Out<Self>, Option<&Fid>),
        context: Context,
    ) -> Result {
        let worker = self.workers.get(index as usize).filter(|_| self.class == FI_CLASS_SEP);
        let workers = || Ok(vec![worker.ok_or(libc::EINVAL)?.clone()]);
        Self::open((&self.domain, class), workers, flags, out, context)
    }
}

/// # Safety
/// `info`'s pointers must be null or valid.
unsafe fn open_as(
    class: usize,
    domain: &Object<DomainHandle>,
    info: &Info,
    out: Out<Endpoint>,
    context: Context,
) -> Result {
    // SAFETY: each of `info`'s pointers is null or valid.
    let Attributes { tx, rx, ep, .. } = unsafe { Attributes::of(info) };
    let count = ep.tx_ctx_cnt.max(ep.rx_ctx_cnt).max(1);
    ensure(count <= limits::CONTEXTS && [0, FI_EP_RDM].contains(&ep.r#type), libc::EINVAL)?;
    let workers = || {
        let mut made = Vec::new();
        for _ in 0..if class == FI_CLASS_SEP { count } else { 1 } {
            let worker = domain.add_worker((info.caps | rx.caps, tx.msg_order & RMA_ORDER != 0));
            made.push(worker.inspect_err(|_| {
                made.iter().for_each(|it: &Arc<EndpointWorker>| _ = it.close())
            })?);
        }
        Ok(made)
    };
    Endpoint::open(
        (domain, class),
        workers,
        (tx.op_flags, rx.op_flags),
        (out, domain.fid()),
        context,
    )
}

pub unsafe extern "C" fn open(
    domain: &Object<DomainHandle>,
    info: &Info,
    out: Out<Endpoint>,
    context: Context,
) -> c_int {
    // SAFETY: the contract of `fi_endpoint`.
    checked(|| unsafe { open_as(FI_CLASS_EP, domain, info, out, context) })
}

pub unsafe extern "C" fn open_scalable(
    domain: &Object<DomainHandle>,
    info: &Info,
    out: Out<Endpoint>,
    context: Context,
) -> c_int {
    // SAFETY: the contract of `fi_scalable_ep`.
    checked(|| unsafe { open_as(FI_CLASS_SEP, domain, info, out, context) })
}

extern "C" fn open_tx(
    scalable: &Object<Endpoint>,
    index: c_int,
    attr: Option<&TxAttr>,
    out: Out<Endpoint>,
    context: Context,
) -> c_int {
    let flags = attr.map_or(scalable.tx_flags(), |attr| attr.op_flags);
    checked(|| {
        scalable.open_context((FI_CLASS_TX_CTX, index), (flags, 0), (out, scalable.fid()), context)
    })
}

extern "C" fn open_rx(
    scalable: &Object<Endpoint>,
    index: c_int,
    attr: Option<&RxAttr>,
    out: Out<Endpoint>,
    context: Context,
) -> c_int {
    let flags = attr.map_or(scalable.rx_flags(), |attr| attr.op_flags);
    checked(|| {
        scalable.open_context((FI_CLASS_RX_CTX, index), (0, flags), (out, scalable.fid()), context)
    })
}

unsafe extern "C" fn get_name(endpoint: &Object<Endpoint>, to: *mut u8, len: &mut usize) -> c_int {
    checked(|| {
        let name = name_of(endpoint.workers.iter().map(|worker| &worker.address));
        // SAFETY: the program's buffer is that long.
        ensure(unsafe { write_name(&name, to, len) }, FI_ETOOSMALL)
    })
}

extern "C" fn cancel(endpoint: &Object<Endpoint>, context: Context) -> isize {
    posted(|| endpoint.worker.visit(|state| state.cancel(context)))
}

fn is_min_multi_recv(level: c_int, name: c_int) -> Result {
    ensure((level, name) == (FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV), libc::ENOPROTOOPT)
}

unsafe extern "C" fn get_option(
    endpoint: &Object<Endpoint>,
    level: c_int,
    name: c_int,
    to: *mut u8,
    len: &mut usize,
) -> c_int {
    checked(|| {
        is_min_multi_recv(level, name)?;
        let value = endpoint.worker.with(|state| Ok(*state.min_multi_recv()))?;
        // SAFETY: the program's buffer is that long.
        ensure(unsafe { write_name(&value.to_ne_bytes(), to, len) }, FI_ETOOSMALL)
    })
}

unsafe extern "C" fn set_option(
    endpoint: &Object<Endpoint>,
    level: c_int,
    name: c_int,
    value: *const usize,
    len: usize,
) -> c_int {
    checked(|| {
        is_min_multi_recv(level, name)?;
        ensure(len == size_of::<usize>(), libc::EINVAL)?;
        // SAFETY: the program gave that many bytes.
        let value = unsafe { value.read_unaligned() };
        let mut workers = endpoint.workers.iter();
        workers.try_for_each(|worker| worker.visit(|state| *state.min_multi_recv() = value))
    })
}
