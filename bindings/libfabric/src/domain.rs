//! A domain: one Selvedge context, and the regions that its endpoints serve.

use std::ffi::{c_int, c_void};
use std::sync::{Arc, Mutex, Weak};

use crate::abi::*;
use crate::boundary::{Result, checked, ensure, explained};
use crate::counter::Counter;
use crate::fabric::Fabric;
use crate::getinfo::{self, Attributes};
use crate::loader::Loader;
use crate::lock::{Threading, hold};
use crate::memory::Regions;
use crate::object::{Body, Object, Out, table, unsupported};
use crate::stack::with_large_stack;
use crate::worker::{EndpointWorker, ProgressThread};
use crate::{addresses, calls, counter, endpoint, memory, queue};

pub struct Domain {
    pub context: selvedge::Context,
    pub threading: Threading,
    /// For automatic progress.
    thread: Option<Arc<ProgressThread>>,
    pub regions: Arc<Regions>,
    members: Mutex<Members>,
}

#[derive(Default)]
struct Members {
    workers: Vec<Weak<EndpointWorker>>,
    /// Those that are bound to regions, which any worker can reach.
    counters: Vec<Weak<Counter>>,
}

pub type DomainHandle = Arc<Domain>;

impl Body for DomainHandle {
    type Head = [*const c_void; 2];

    unsafe fn bind(&self, other: *const Fid, flags: u64) -> Result {
        // SAFETY: `other` is an open object of this provider's, so it starts with a `Fid`.
        ensure(unsafe { (*other).fclass } == FI_CLASS_EQ, libc::EINVAL)?;
        ensure(flags == 0, FI_EBADFLAGS)
    }
}

table!(
    /// `fi_ops_domain`, without poll sets, shared contexts and collectives.
    TABLE = [
        addresses::open,
        queue::open,
        endpoint::open,
        endpoint::open_scalable,
        counter::open,
        unsupported,
        unsupported,
        unsupported,
        calls::query_atomic,
        unsupported,
    ]
);

pub unsafe extern "C" fn open(
    _: &Object<Fabric>,
    info: &Info,
    out: Out<DomainHandle>,
    context: Context,
) -> c_int {
    checked(|| {
        // SAFETY: the contract of `fi_domain`.
        let attr = unsafe { Attributes::of(info) }.domain;
        // SAFETY: the same.
        ensure(unsafe { getinfo::is_ours(attr.name) }, libc::EINVAL)?;
        let has_threads = attr.data_progress == FI_PROGRESS_AUTO
            || Loader::get().is_some_and(Loader::forces_threads);
        let mut settings = selvedge::Context::builder().set("log", "warn");
        if has_threads {
            // A ring belongs to one thread, and these workers are always driven by two.
            settings = settings.set("transports", "shm,verbs,epoll");
        }
        let threading = if attr.threading == FI_THREAD_DOMAIN && !has_threads {
            // SAFETY: the program serializes its calls, and no call takes a lock twice.
            unsafe { Threading::serial() }
        } else {
            Threading::CONCURRENT
        };
        let domain = Domain {
            context: settings.build().map_err(explained)?,
            threading,
            thread: has_threads.then(ProgressThread::new).transpose()?,
            regions: Arc::new(Regions::new(attr.mr_mode)?),
            members: Mutex::default(),
        };
        let head = [TABLE.address(), memory::TABLE.address()];
        // Open MPI 5 closes the fabric while its two components still share the domain, which needs nothing of it.
        Object::open((out, None), FI_CLASS_DOMAIN, context, head, Arc::new(domain))
    })
}

impl Domain {
    /// `manner` has its capabilities, and whether its reads and writes keep their order.
    pub fn add_worker(&self, manner: (u64, bool)) -> Result<Arc<EndpointWorker>> {
        let worker = with_large_stack(|| -> Result<_> {
            let worker = self.context.worker().map_err(explained)?;
            Ok(Arc::new(EndpointWorker::new(worker, manner, self.regions.clone(), self.threading)))
        })?;
        let mut members = hold(&self.members);
        for counter in members.counters.iter().filter_map(Weak::upgrade) {
            count_through(&counter, &worker)?;
        }
        members.workers.retain(|worker| worker.strong_count() > 0);
        members.workers.push(Arc::downgrade(&worker));
        self.thread.iter().try_for_each(|thread| thread.add(worker.clone()))?;
        Ok(worker)
    }

    pub fn workers(&self) -> Vec<Arc<EndpointWorker>> {
        hold(&self.members).workers.iter().filter_map(Weak::upgrade).collect()
    }

    /// Has a counter drive every worker, those made later too.
    pub fn drive_all_from(&self, counter: &Arc<Counter>) -> Result {
        let mut members = hold(&self.members);
        members.counters.retain(|it| it.strong_count() > 0 && it.as_ptr() != Arc::as_ptr(counter));
        members.counters.push(Arc::downgrade(counter));
        let mut workers = members.workers.iter().filter_map(Weak::upgrade);
        workers.try_for_each(|worker| count_through(counter, &worker))
    }
}

/// Has a region's counter drive a worker, and hear of the writes that come through it.
fn count_through(counter: &Counter, worker: &Arc<EndpointWorker>) -> Result {
    _ = worker.visit(|state| state.ask_for_reports(FI_REMOTE_WRITE));
    counter.waitable.drive(worker)
}
