//! The calls of other parts that take a `Handle`, kept here so that those parts know of no engine.

use std::task::Waker;

use crate::job::{Meanwhile, Patience};
use crate::{Error, Handle, Job, StreamSet};

impl Job {
    /// [`from_env`](Self::from_env), for a worker that an engine or a driver has.
    ///
    /// It blocks the calling thread, which must not be the one that drives. Every 20 ms or so it
    /// asks `is_wanted`, and ends with [`Cancelled`](crate::ErrorKind::Cancelled) if that says no.
    pub fn from_env_on(
        handle: &Handle,
        mut is_wanted: impl FnMut() -> bool,
    ) -> Result<Self, Error> {
        let settings =
            handle.ask(|worker| Ok((worker.network.host().config.clone(), worker.join_timeout)));
        let (config, limit) = settings.wait()?;
        let mut ask = || if is_wanted() { Meanwhile::Idle } else { Meanwhile::GiveUp };
        Self::join(handle.address().clone(), config, &mut Patience::new(&mut ask, limit))
    }
}

impl StreamSet {
    /// Adds an entry for something else that `handle`'s worker brings, such as what
    /// [`Listener::poll_accept`](crate::Listener::poll_accept) waits for. It is given as readable once after its waker is woken, and
    /// may be given needlessly.
    pub fn insert_waker(&mut self, handle: &Handle) -> (usize, Waker) {
        let (worker, spin) = handle.sharing();
        self.insert_bare(worker, &spin)
    }
}
