//! A domain: one Selvedge context, and the regions that its endpoints serve.

use std::ffi::c_void;
use std::sync::{Arc, Mutex, Weak};

use crate::abi::*;
use crate::boundary::{Result, ensure, explained};
use crate::loader::Loader;
use crate::lock::{Threading, hold};
use crate::object::Body;
use crate::regions::Regions;
use crate::stack::with_large_stack;
use crate::waiting::Waitable;
use crate::worker::{EndpointWorker, ProgressThread};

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
    /// Those of the counters that are bound to regions, which any worker can reach.
    counters: Vec<Weak<Waitable>>,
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

impl Domain {
    pub fn new(attr: &DomainAttr) -> Result<Self> {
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
        Ok(Self {
            context: settings.build().map_err(explained)?,
            threading,
            thread: has_threads.then(ProgressThread::new).transpose()?,
            regions: Arc::new(Regions::new(attr.mr_mode)?),
            members: Mutex::default(),
        })
    }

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
    pub fn drive_all_from(&self, counter: &Arc<Waitable>) -> Result {
        let mut members = hold(&self.members);
        members.counters.retain(|it| it.strong_count() > 0 && it.as_ptr() != Arc::as_ptr(counter));
        members.counters.push(Arc::downgrade(counter));
        let mut workers = members.workers.iter().filter_map(Weak::upgrade);
        workers.try_for_each(|worker| count_through(counter, &worker))
    }
}

/// Has a region's counter drive a worker, and hear of the writes that come through it.
fn count_through(counter: &Waitable, worker: &Arc<EndpointWorker>) -> Result {
    _ = worker.visit(|state| state.ask_for_reports(FI_REMOTE_WRITE));
    counter.drive(worker)
}
