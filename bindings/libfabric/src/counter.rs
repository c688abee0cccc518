//! Counters.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use crate::abi::*;
use crate::boundary::{Result, checked, ensure, guarded};
use crate::counts::Counts;
use crate::domain::DomainHandle;
use crate::object::{Body, Object, Out, table};
use crate::waiting::Waitable;

pub struct Counter {
    pub domain: DomainHandle,
    pub waitable: Arc<Waitable>,
    pub counts: Arc<Counts>,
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
    pub fn try_wait(&self) -> Result {
        self.waitable.try_wait(|| self.counts.successes.has_news() | self.counts.errors.has_news())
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
        let waitable = Arc::new(Waitable::new(attr.wait_obj, domain.threading)?);
        let parent = domain.fid();
        let (domain, counts) = (Arc::clone(domain), Arc::default());
        let counter = Arc::new(Counter { domain, waitable, counts });
        Object::open((out, parent), FI_CLASS_CNTR, context, TABLE.address(), counter)
    })
}

extern "C" fn read<const ERRORS: bool>(counter: &Object<CounterHandle>) -> u64 {
    guarded(|| counter.waitable.progress());
    counter.counts.of(!ERRORS).read()
}

extern "C" fn add<const ERRORS: bool>(counter: &Object<CounterHandle>, value: u64) -> c_int {
    counter.counts.add(!ERRORS, value);
    guarded(|| counter.waitable.wake())
}

extern "C" fn set<const ERRORS: bool>(counter: &Object<CounterHandle>, value: u64) -> c_int {
    counter.counts.of(!ERRORS).set(value);
    guarded(|| counter.waitable.wake())
}

/// An error ends the wait even if it came earlier, unless the program has seen it.
extern "C" fn wait(counter: &Object<CounterHandle>, threshold: u64, timeout: c_int) -> c_int {
    checked(|| {
        let errors = counter.counts.errors.last_read();
        let ended = counter.waitable.wait(timeout, || {
            let has_reached = counter.counts.successes.read() >= threshold;
            (has_reached || counter.counts.errors.read() > errors).then_some(has_reached)
        });
        ensure(ended?.ok_or(libc::ETIMEDOUT)?, FI_EAVAIL)
    })
}
