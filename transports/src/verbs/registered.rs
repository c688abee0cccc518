//! The memory that the program has registered with a context, by address.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use selvedge_core::memory::Span;

use super::RdmaHost;
use super::Registrations;
use crate::Hold;
use crate::fork::{Birth, lock};

/// Registrations may overlap, so a search tries this many that start below its address.
const MOST_TRIED: usize = 8;

#[derive(Default)]
pub(crate) struct Registered {
    /// Most programs register nothing, and then no lock is taken.
    has_any: AtomicBool,
    /// By their first addresses, and then by their own.
    all: Mutex<BTreeMap<(usize, usize), Arc<Registrations>>>,
}

impl Registered {
    pub fn around(&self, span: Span) -> Option<Arc<Registrations>> {
        let all = self.has_any.load(Relaxed).then(|| lock(&self.all))?;
        let below = all.range(..=(span.as_ptr().addr(), usize::MAX)).rev().take(MOST_TRIED);
        below.map(|(_, it)| it).find(|it| it.block.contains(span)).cloned()
    }
}

/// While it lives, each adapter registers its memory once, when a transfer first uses any of it.
pub struct Registration {
    host: Arc<RdmaHost>,
    /// `None` if an earlier registration covers it.
    place: Option<(usize, usize)>,
    _pages: Option<Hold>,
    birth: Birth,
}

impl Registration {
    /// # Safety
    /// The bytes must stay on their pages for as long as it lives.
    pub unsafe fn new(host: &Arc<RdmaHost>, bytes: Span) -> Self {
        let registered = &host.registered;
        let place = (!bytes.is_empty() && registered.around(bytes).is_none()).then(|| {
            let registrations = Arc::new(Registrations::of(bytes));
            let place = (bytes.as_ptr().addr(), Arc::as_ptr(&registrations).addr());
            lock(&registered.all).insert(place, registrations);
            registered.has_any.store(true, Relaxed);
            place
        });
        Self { host: host.clone(), place, _pages: host.hold_pages(bytes), birth: Birth::now() }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if self.birth.is_inherited() {
            // The adapters are the parent's, and its lock may be held for good.
            return std::mem::forget(self.host.clone());
        }
        // Deregistering is slow, so it happens after the lock is released.
        let registrations = self.place.and_then(|it| lock(&self.host.registered.all).remove(&it));
        drop(registrations);
    }
}
