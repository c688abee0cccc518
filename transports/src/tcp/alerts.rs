//! Lets a lane tell its worker, from inside any call on its link, that the link needs looking after.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};

#[derive(Default)]
struct Shared {
    is_raised: AtomicBool,
    /// Only the worker's thread takes the lock.
    keys: Mutex<Vec<u64>>,
}

#[derive(Clone, Default)]
pub(crate) struct Alerts(Arc<Shared>);

impl Alerts {
    #[cold]
    pub fn raise(&self, key: u64) {
        self.0.keys.lock().unwrap_or_else(PoisonError::into_inner).push(key);
        self.0.is_raised.store(true, Relaxed);
    }

    #[inline(always)]
    pub fn is_raised(&self) -> bool {
        self.0.is_raised.load(Relaxed)
    }

    #[cold]
    pub fn take(&self) -> Option<u64> {
        let mut keys = self.0.keys.lock().unwrap_or_else(PoisonError::into_inner);
        self.0.is_raised.store(keys.len() > 1, Relaxed);
        keys.pop()
    }
}
