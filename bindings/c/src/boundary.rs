//! What every call from C goes through: no panic gets out, and no object is borrowed twice.

use std::any::Any;
use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use crate::error::{Failed, Result, SELVEDGE_ERROR_IN_USE, SELVEDGE_ERROR_INTERNAL, SELVEDGE_OK};

/// What a call that succeeds can return.
pub(crate) trait Answer {
    fn code(self) -> c_int;
}

impl Answer for () {
    fn code(self) -> c_int {
        SELVEDGE_OK
    }
}

impl Answer for bool {
    fn code(self) -> c_int {
        self.into()
    }
}

impl Answer for usize {
    /// Whoever counts has kept to [`MAX_COUNT`].
    fn code(self) -> c_int {
        self as c_int
    }
}

/// The most items or bytes that one call handles, so that their number fits its result.
pub(crate) const MAX_COUNT: usize = c_int::MAX as usize;

#[inline(always)]
pub(crate) fn answer<A: Answer>(body: impl FnOnce() -> Result<A>) -> c_int {
    // One word comes back. A `Result` would be stored in parts and loaded whole, and such a load
    // waits for every earlier store, the one to a peer's ring too.
    let body = AssertUnwindSafe(
        #[inline(always)]
        || match body() {
            Ok(answer) => answer.code(),
            Err(Failed(code)) => code,
        },
    );
    catch_unwind(body).unwrap_or_else(|panic| panicked(panic).0)
}

/// Compiles a hot call twice: in place for its usual argument, which is then a constant, and apart
/// for any other. The usual call then decodes nothing, and keeps its values in registers.
macro_rules! specialized {
    ($argument:ident == $usual:expr, $call:expr) => {
        if PartialEq::eq(&$argument, &$usual) {
            let $argument = $usual;
            $call
        } else {
            $crate::boundary::apart(move || $call)
        }
    };
}
pub(crate) use specialized;

#[inline(never)]
pub(crate) fn apart(call: impl FnOnce() -> c_int) -> c_int {
    call()
}

pub(crate) fn free<T>(object: Option<Box<T>>) -> c_int {
    answer(|| {
        drop(object);
        Ok(())
    })
}

#[cold]
fn panicked(panic: Box<dyn Any + Send>) -> Failed {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    let what = formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
    Failed::new(
        SELVEDGE_ERROR_INTERNAL,
        format_args!("a fault in Selvedge ({what}); please report it"),
    )
}

const IDLE: u8 = 0;
const ENTERED: u8 = 1;
/// A panic may have left the value half changed.
const BROKEN: u8 = 2;
/// The value has had its last use.
const RETIRED: u8 = 3;

/// A value that C can reach again from a callback, while a call has borrowed it.
///
/// It is no lock. The state is atomic only so that a program that breaks the rule of one thread at
/// a time is likely to be told.
pub(crate) struct Exclusive<T> {
    state: AtomicU8,
    value: UnsafeCell<T>,
}

impl<T> Exclusive<T> {
    #[inline(always)]
    pub fn new(value: T) -> Self {
        Self { state: AtomicU8::new(IDLE), value: UnsafeCell::new(value) }
    }

    #[inline(always)]
    pub fn enter<A>(&self, body: impl FnOnce(&mut T) -> Result<A>) -> Result<A> {
        let state = self.state.load(Relaxed);
        if state != IDLE {
            return Err(refusal(state));
        }
        self.state.store(ENTERED, Relaxed);
        let unwinding = Leaves(&self.state, BROKEN);
        // SAFETY: one thread is here at a time, and the state shows that it has no other borrow.
        let result = body(unsafe { &mut *self.value.get() });
        std::mem::forget(unwinding);
        self.state.store(IDLE, Relaxed);
        result
    }

    /// Enters for the last time, even after a panic. Callbacks that `body` runs are still refused.
    /// If `body` itself panics, a second call succeeds and runs nothing.
    pub fn retire(&self, body: impl FnOnce(&mut T)) -> Result<()> {
        match self.state.load(Relaxed) {
            ENTERED => return Err(refusal(ENTERED)),
            RETIRED => return Ok(()),
            _ => self.state.store(IDLE, Relaxed),
        }
        let _however_it_ends = Leaves(&self.state, RETIRED);
        self.enter(|value| {
            body(value);
            Ok(())
        })
    }
}

/// Sets a state when it is dropped.
struct Leaves<'a>(&'a AtomicU8, u8);

impl Drop for Leaves<'_> {
    fn drop(&mut self) {
        self.0.store(self.1, Relaxed);
    }
}

#[cold]
fn refusal(state: u8) -> Failed {
    if state != ENTERED {
        let text = "an earlier call met a fault in Selvedge; free this worker and make another";
        return Failed::new(SELVEDGE_ERROR_INTERNAL, text);
    }
    let text = "the worker or responder is in another call; in a callback use only the responder \
                that it was given, and use a worker on one thread at a time";
    Failed::new(SELVEDGE_ERROR_IN_USE, text)
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;
    use crate::error::selvedge_last_error;

    #[test]
    fn a_panic_becomes_an_error_and_leaves_an_object_that_can_only_be_retired() {
        let object = Exclusive::new(0);
        let code = answer(|| object.enter(|value| -> Result<()> { panic!("at {value}") }));
        assert_eq!(code, SELVEDGE_ERROR_INTERNAL);
        // SAFETY: no call fails while the text is in use.
        let text = unsafe { CStr::from_ptr(selvedge_last_error()) }.to_str().unwrap().to_owned();
        assert!(text.contains("(at 0)"), "{text}");

        assert_eq!(answer(|| object.enter(|_| Ok(()))), SELVEDGE_ERROR_INTERNAL);
        let mut retired = false;
        assert_eq!(answer(|| object.retire(|_| retired = true)), SELVEDGE_OK);
        assert!(retired);
    }

    #[test]
    fn an_object_whose_retirement_panics_is_not_retired_twice() {
        let object = Exclusive::new(());
        let retire = || answer(|| object.retire(|()| panic!("on purpose")));
        assert_eq!(retire(), SELVEDGE_ERROR_INTERNAL);
        assert_eq!(answer(|| object.enter(|()| Ok(()))), SELVEDGE_ERROR_INTERNAL);
        assert_eq!(retire(), SELVEDGE_OK);
    }
}
