//! Automatic progress: a thread that drives a station whenever the program does not.

use std::mem::{self, MaybeUninit};
use std::sync::Arc;
use std::time::Duration;

use super::Station;
use crate::boundary::{Result, checked};
use crate::waiting::Bell;

/// While the program is using the station, its thread only looks in this often. If it slept on the
/// worker, each of the program's calls would have to wake it.
const NAP: Duration = Duration::from_millis(1);

impl Station {
    /// The thread ends by itself once the station is closed.
    pub fn start_thread(self: Arc<Self>) -> Result {
        let bell = Bell::new()?;
        let builder = std::thread::Builder::new().name("selvedge-fi".into());
        let run = move || while checked(|| self.take_turn(&bell)) == 0 {};
        without_signals(|| builder.spawn(run)).map(drop).map_err(|_| libc::ENOMEM)
    }

    fn take_turn(&self, bell: &Arc<Bell>) -> Result {
        let mut guard = self.state.lock();
        let state = guard.as_mut().ok_or(libc::ESHUTDOWN)?;
        if mem::take(&mut state.was_used) && state.sleepers.is_empty() {
            state.progress();
            drop(guard);
            std::thread::sleep(NAP);
        } else if let Some(descriptor) = state.arm(bell) {
            drop(guard);
            bell.sleep(&[descriptor], None);
            bell.silence();
        }
        Ok(())
    }
}

/// A thread inherits its maker's mask, and this one must take none of the program's signals.
fn without_signals<T>(make: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each call fills the set that the next one reads.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let made = make();
    // SAFETY: it was filled above.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut()) };
    made
}
