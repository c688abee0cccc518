//! Automatic progress: a thread that drives a worker whenever the program does not.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use super::EndpointWorker;
use crate::boundary::{Result, checked};
use crate::signals;
use crate::waiting::Bell;

/// While the program is using the worker, the thread only looks in this often. If it slept on the
/// worker, each of the program's calls would have to wake it.
const NAP: Duration = Duration::from_millis(1);

impl EndpointWorker {
    /// The thread ends by itself once the worker is closed.
    pub fn start_thread(self: Arc<Self>) -> Result {
        let bell = Bell::new()?;
        let builder = std::thread::Builder::new().name("selvedge-fi".into());
        let run = move || while checked(|| self.progress_or_sleep(&bell)) == 0 {};
        signals::deaf(|| builder.spawn(run)).map(drop).map_err(|_| libc::ENOMEM)
    }

    fn progress_or_sleep(&self, bell: &Arc<Bell>) -> Result {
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
