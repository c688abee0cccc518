//! Automatic progress: one thread for a domain, which drives its workers whenever the program does not.

use std::mem;
use std::os::fd::RawFd;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::{EndpointWorker, State};
use crate::bell::Bell;
use crate::boundary::{Result, guarded};
use crate::lock::hold;
use crate::signals;

/// While the thread sleeps on a worker, the program's next call has to wake it. So while it is woken
/// only by those, it naps instead, for ever longer.
const SHORTEST_NAP: Duration = Duration::from_micros(20);
const LONGEST_NAP: Duration = Duration::from_millis(1);

pub struct ProgressThread {
    bell: Arc<Bell>,
    /// The workers that it has yet to take on. `None` while it is not running.
    newcomers: Mutex<Option<Vec<Arc<EndpointWorker>>>>,
}

struct Charge {
    worker: Arc<EndpointWorker>,
    /// While the worker is armed, and that has not turned readable.
    descriptor: Option<RawFd>,
    nap: Duration,
    next_look: Instant,
}

impl ProgressThread {
    pub fn new() -> Result<Arc<Self>> {
        Ok(Arc::new(Self { bell: Bell::new()?, newcomers: Mutex::default() }))
    }

    /// The thread ends by itself once every worker is closed.
    pub fn add(self: &Arc<Self>, worker: Arc<EndpointWorker>) -> Result {
        let mut newcomers = hold(&self.newcomers);
        if newcomers.is_none() {
            let (builder, this) =
                (std::thread::Builder::new().name("selvedge-fi".into()), self.clone());
            signals::deaf(|| builder.spawn(move || guarded(|| this.run())))
                .map_err(|_| libc::ENOMEM)?;
        }
        newcomers.get_or_insert_default().push(worker);
        self.bell.ring();
        Ok(())
    }

    fn run(&self) {
        // By default the kernel would add 50 µs to each nap.
        // SAFETY: it changes only this thread's timers.
        unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, 1000 as libc::c_ulong) };
        let mut charges: Vec<Charge> = Vec::new();
        loop {
            let now = Instant::now();
            charges.retain_mut(|charge| charge.tend(&self.bell, now));
            let mut newcomers = hold(&self.newcomers);
            let charge =
                |worker| Charge { worker, descriptor: None, nap: Duration::ZERO, next_look: now };
            charges.extend(newcomers.iter_mut().flat_map(mem::take).map(charge));
            if charges.is_empty() {
                return *newcomers = None;
            }
            drop(newcomers);
            let unarmed = charges.iter().filter(|it| it.descriptor.is_none());
            let timeout = unarmed.map(|it| it.next_look.saturating_duration_since(now)).min();
            let armed = Vec::from_iter(charges.iter().filter_map(|it| it.descriptor));
            for ready in self.bell.sleep(&armed, timeout) {
                let charge = charges.iter_mut().find(|it| it.descriptor == Some(ready));
                charge.into_iter().for_each(|it| (it.descriptor, it.nap) = (None, Duration::ZERO));
            }
            self.bell.silence();
        }
    }
}

impl Charge {
    /// False once the worker is closed.
    fn tend(&mut self, bell: &Arc<Bell>, now: Instant) -> bool {
        if self.descriptor.is_none() && now < self.next_look {
            return true;
        }
        let is_left_to_program = match self.worker.state.try_lock().as_deref_mut() {
            None => true,
            Some(None) => return false,
            Some(Some(state)) if self.descriptor.is_some() && state.has_sleeper(bell) => {
                return true;
            }
            Some(Some(state)) => {
                let was_used = mem::take(&mut state.was_used) && state.sleepers.is_empty();
                if was_used && state.progress() {
                    self.nap = Duration::ZERO;
                }
                let naps = was_used && !self.nap.is_zero();
                self.descriptor = (!naps).then(|| state.arm(bell)).flatten();
                if was_used && !naps {
                    self.nap = SHORTEST_NAP / 2;
                }
                naps
            }
        };
        if is_left_to_program {
            self.nap = (2 * self.nap).clamp(SHORTEST_NAP, LONGEST_NAP);
            (self.descriptor, self.next_look) = (None, now + self.nap);
        }
        true
    }
}

impl State {
    fn has_sleeper(&self, bell: &Arc<Bell>) -> bool {
        self.sleepers.iter().any(|other| Arc::ptr_eq(other, bell))
    }
}
