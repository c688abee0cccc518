//! Counters.

use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use crate::abi::*;
use crate::boundary::{Result, checked, ensure, guarded};
use crate::domain::DomainHandle;
use crate::object::{Body, Object, Out, table};
use crate::waiting::Waitable;

pub struct Counter {
    pub domain: DomainHandle,
    pub waitable: Waitable,
    successes: Count,
    errors: Count,
}

#[derive(Default)]
struct Count {
    value: AtomicU64,
    /// What the program last read.
    seen: AtomicU64,
}

impl Count {
    fn read(&self) -> u64 {
        let value = self.value.load(Acquire);
        self.seen.store(value, Relaxed);
        value
    }

    fn has_news(&self) -> bool {
        self.seen.load(Relaxed) != self.read()
    }
}

pub type CounterHandle = Arc<Counter>;

impl Body for CounterHandle {
    type Head = *const c_void;

    unsafe fn control(&self, command: c_int, argument: *mut c_void) -> Result {
        // SAFETY: `argument` points to what `command` requires, as in `fi_control`.
        unsafe { self.waitable.control(command, argument) }
    }
}

impl Counter {
    #[inline]
    pub fn add(&self, succeeded: bool, count: u64) {
        (if succeeded { &self.successes } else { &self.errors }).value.fetch_add(count, Release);
    }

    pub fn try_wait(&self) -> Result {
        self.waitable.try_wait(|| self.successes.has_news() | self.errors.has_news())
    }

    fn of<const ERRORS: bool>(&self) -> &Count {
        if ERRORS { &self.errors } else { &self.successes }
    }
}

table!(
    /// `fi_ops_cntr`
    TABLE = [read::<false>, read::<true>, add::<false>, set::<false>, wait, add::<true>, set::<true>]
);

pub extern "C" fn open(
    domain: &Object<DomainHandle>,
    attr: &CntrAttr,
    out: Out<CounterHandle>,
    context: Context,
) -> c_int {
    checked(|| {
        ensure(attr.events == FI_CNTR_EVENTS_COMP, libc::ENOSYS)?;
        ensure(attr.flags == 0, FI_EBADFLAGS)?;
        let waitable = Waitable::new(attr.wait_obj, domain.threading)?;
        let parent = domain.fid();
        let (domain, (successes, errors)) = (Arc::clone(domain), Default::default());
        let counter = Arc::new(Counter { domain, waitable, successes, errors });
        Object::open((out, parent), FI_CLASS_CNTR, context, TABLE.address(), counter)
    })
}

extern "C" fn read<const ERRORS: bool>(counter: &Object<CounterHandle>) -> u64 {
    guarded(|| counter.waitable.progress());
    counter.of::<ERRORS>().read()
}

extern "C" fn add<const ERRORS: bool>(counter: &Object<CounterHandle>, value: u64) -> c_int {
    counter.of::<ERRORS>().value.fetch_add(value, AcqRel);
    guarded(|| counter.waitable.wake())
}

extern "C" fn set<const ERRORS: bool>(counter: &Object<CounterHandle>, value: u64) -> c_int {
    counter.of::<ERRORS>().value.store(value, Release);
    guarded(|| counter.waitable.wake())
}

/// An error ends the wait even if it came earlier, unless the program has seen it.
extern "C" fn wait(counter: &Object<CounterHandle>, threshold: u64, timeout: c_int) -> c_int {
    checked(|| {
        let errors = counter.errors.seen.load(Relaxed);
        let ended = counter.waitable.wait(timeout, || {
            let has_reached = counter.successes.read() >= threshold;
            (has_reached || counter.errors.read() > errors).then_some(has_reached)
        });
        ensure(ended?.ok_or(libc::ETIMEDOUT)?, FI_EAVAIL)
    })
}
