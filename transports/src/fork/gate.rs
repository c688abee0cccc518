//! Keeps a fork from falling in the middle of a step that a child could not finish or undo.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::{PoisonError, RwLock, RwLockWriteGuard};

/// Steps share it, and a fork takes it alone.
static GATE: RwLock<()> = RwLock::new(());

// Neither has a destructor, so they serve a thread to its very end.
thread_local! {
    /// Only a thread's outermost step or fork takes the gate, so that it never waits for itself.
    static DEPTH: Cell<u32> = const { Cell::new(0) };
    static SHUT: Cell<Option<ManuallyDrop<RwLockWriteGuard<'static, ()>>>> =
        const { Cell::new(None) };
}

/// Says whether this is the thread's outermost.
fn enter() -> bool {
    DEPTH.replace(DEPTH.get() + 1) == 0
}

fn leave() {
    DEPTH.set(DEPTH.get() - 1);
}

struct Step;

impl Drop for Step {
    fn drop(&mut self) {
        leave();
    }
}

/// Has other threads' forks wait until `step` ends.
///
/// The thread that forks may hold any lock, so a step must take none of its own, and must not log.
pub(crate) fn hold_off<T>(step: impl FnOnce() -> T) -> T {
    super::watch();
    let (is_outermost, _step) = (enter(), Step);
    let _shared = is_outermost.then(|| GATE.read().unwrap_or_else(PoisonError::into_inner));
    step()
}

pub(super) extern "C" fn shut() {
    if enter() {
        SHUT.set(Some(ManuallyDrop::new(GATE.write().unwrap_or_else(PoisonError::into_inner))));
    }
}

pub(super) extern "C" fn open() {
    if DEPTH.get() == 1 {
        drop(SHUT.take().map(ManuallyDrop::into_inner));
    }
    leave();
}
