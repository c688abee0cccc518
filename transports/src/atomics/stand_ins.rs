//! Atomics with the layout of the real ones, so that they can lie in shared memory. They are the
//! real ones, except during a model's race.

use std::sync::atomic;
use std::sync::atomic::Ordering::{self, AcqRel, Relaxed, SeqCst};

use rustix::thread::MembarrierCommand;

use super::model::{Race, is_kept, kept};

macro_rules! stand_in {
    ($name:ident, $int:ty) => {
        #[derive(Default)]
        #[repr(transparent)]
        pub(crate) struct $name(atomic::$name);

        #[allow(dead_code, reason = "each width needs only some of them")]
        impl $name {
            pub const fn new(value: $int) -> Self {
                Self(atomic::$name::new(value))
            }

            pub fn as_ptr(&self) -> *mut $int {
                self.0.as_ptr()
            }

            /// Loom's word starts at zero, so it holds the bits that differ from those in memory,
            /// which a race leaves alone. `act` is given them too.
            fn in_race(&self, act: impl FnOnce(&Word, u64) -> u64) -> Option<$int> {
                let (race, start) = (Race::current()?, u64::from(self.0.load(Relaxed)));
                // SAFETY: it is this atomic's own byte, and a race keeps all that it touches.
                let place = unsafe { race.place(self.as_ptr().cast()) };
                Some((act(&place.word, start) ^ start) as $int)
            }

            #[track_caller]
            pub fn load(&self, order: Ordering) -> $int {
                let order = kept(order);
                self.in_race(|word, _| word.load(order)).unwrap_or_else(|| self.0.load(order))
            }

            #[track_caller]
            pub fn store(&self, value: $int, order: Ordering) {
                let order = kept(order);
                let store = |word: &Word, start| {
                    word.store(u64::from(value) ^ start, order);
                    0
                };
                if self.in_race(store).is_none() {
                    self.0.store(value, order);
                }
            }

            #[track_caller]
            pub fn swap(&self, value: $int, order: Ordering) -> $int {
                let order = kept(order);
                self.in_race(|word, start| word.swap(u64::from(value) ^ start, order))
                    .unwrap_or_else(|| self.0.swap(value, order))
            }

            #[track_caller]
            pub fn fetch_or(&self, bits: $int, order: Ordering) -> $int {
                let order = kept(order);
                let set = |word: &Word, start| {
                    assert_eq!(start & u64::from(bits), 0, "{CHANGED_BITS}");
                    word.fetch_or(bits.into(), order)
                };
                self.in_race(set).unwrap_or_else(|| self.0.fetch_or(bits, order))
            }

            #[track_caller]
            pub fn fetch_and(&self, bits: $int, order: Ordering) -> $int {
                let order = kept(order);
                let clear = |word: &Word, start| {
                    assert_eq!(start & u64::from(!bits), 0, "{CHANGED_BITS}");
                    word.fetch_and(bits.into(), order)
                };
                self.in_race(clear).unwrap_or_else(|| self.0.fetch_and(bits, order))
            }
        }
    };
}

type Word = loom::sync::atomic::AtomicU64;

const CHANGED_BITS: &str = "the bits that a race sets or clears must be zero when it starts";

stand_in!(AtomicU8, u8);
stand_in!(AtomicU32, u32);
stand_in!(AtomicU64, u64);

#[track_caller]
pub(crate) fn fence(order: Ordering) {
    match Race::current() {
        None => atomic::fence(order),
        Some(_) if is_kept() => loom::sync::atomic::fence(order),
        Some(_) => {}
    }
}

/// A `membarrier` interrupts each thread either before this point or after it. Two such points order
/// nothing between themselves, so each thread has a word of its own for the interrupt.
#[track_caller]
pub(crate) fn compiler_fence(order: Ordering) {
    match Race::current() {
        None => atomic::compiler_fence(order),
        Some(race) if order == SeqCst && is_kept() => {
            _ = race.own_interrupt().map(|interrupt| interrupt.swap(0, AcqRel))
        }
        Some(_) => {}
    }
}

#[track_caller]
pub(crate) fn membarrier(command: MembarrierCommand) -> rustix::io::Result<()> {
    let Some(race) = Race::current() else { return rustix::thread::membarrier(command) };
    if is_kept() {
        race.interrupts.iter().for_each(|interrupt| _ = interrupt.swap(0, AcqRel));
    }
    Ok(())
}
