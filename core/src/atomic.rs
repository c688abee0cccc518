//! Atomic operations, as they travel and as the CPU performs them.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicI64, AtomicU32, AtomicU64};

use crate::remote::Update;

// The numbers go on the wire.
const ADD: u8 = 0;
const MIN: u8 = 1;
const MAX: u8 = 2;
const AND: u8 = 3;
const OR: u8 = 4;
const XOR: u8 = 5;
const SWAP: u8 = 6;
const COMPARE_SWAP: u8 = 7;
const OPERATION: u8 = 15;
const WIDE: u8 = 16;
const SIGNED: u8 = 32;

mod sealed {
    /// A `Word` bound lets other crates reach these items, but they are not promised.
    pub trait Sealed {
        #[doc(hidden)]
        const CODE: u8;
        #[doc(hidden)]
        fn bits(self) -> u64;
    }
}

/// The integers that an [`Atomic`] works on: `u32`, `i32`, `u64` and `i64`.
///
/// It is only a bound. The items of its private supertrait may change in any release.
pub trait Word: sealed::Sealed {}

macro_rules! words {
    ($($word:ty, $unsigned:ty, $code:expr;)*) => {$(
        impl Word for $word {}
        impl sealed::Sealed for $word {
            const CODE: u8 = $code;

            #[inline]
            fn bits(self) -> u64 {
                u64::from(self as $unsigned)
            }
        }
    )*};
}

words! { u32, u32, 0; i32, u32, SIGNED; u64, u64, WIDE; i64, u64, WIDE | SIGNED; }

/// An update of one aligned word. The operand's type gives the word's, so write `1_u64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Atomic {
    pub(crate) code: u8,
    pub(crate) operand: u64,
    pub(crate) expected: u64,
}

macro_rules! updates {
    ($($name:ident, $code:ident, $doc:literal;)*) => {$(
        #[doc = $doc]
        #[inline]
        pub fn $name<W: Word>(operand: W) -> Self {
            Self { code: W::CODE | $code, operand: operand.bits(), expected: 0 }
        }
    )*};
}

impl Atomic {
    updates! {
        add, ADD, "Adds, and wraps on overflow.";
        min, MIN, "Keeps the lesser of the word and the operand.";
        max, MAX, "Keeps the greater of the word and the operand.";
        and, AND, "Bitwise and.";
        or, OR, "Bitwise or.";
        xor, XOR, "Bitwise exclusive or.";
        swap, SWAP, "Stores the operand.";
    }

    /// Stores `new` if the word is `expected`.
    #[inline]
    pub fn compare_swap<W: Word>(expected: W, new: W) -> Self {
        Self { code: W::CODE | COMPARE_SWAP, operand: new.bits(), expected: expected.bits() }
    }

    pub(crate) fn decode(code: u16, operand: u64, expected: u64) -> Option<Self> {
        let is_known = code & !u16::from(WIDE | SIGNED) <= COMPARE_SWAP.into();
        is_known.then_some(Self { code: code as u8, operand, expected })
    }

    pub(crate) fn for_adapter(self) -> Option<Update> {
        match (self.code & OPERATION, self.width()) {
            (ADD, 8) => Some(Update::Add(self.operand)),
            (COMPARE_SWAP, 8) => {
                Some(Update::CompareSwap { expected: self.expected, new: self.operand })
            }
            _ => None,
        }
    }

    /// The word's length in bytes.
    #[inline(always)]
    pub(crate) fn width(self) -> usize {
        if self.code & WIDE == 0 { 4 } else { 8 }
    }

    /// Gives the old value's bits.
    ///
    /// # Safety
    /// `word` must be aligned to the width, and valid for that many bytes.
    #[inline(always)]
    pub(crate) unsafe fn apply(self, word: *mut u8) -> u64 {
        macro_rules! on {
            ($atomic:ty) => {{
                // SAFETY: `word` is aligned to this width, and valid for that many bytes.
                let word = unsafe { <$atomic>::from_ptr(word.cast()) };
                let operand = self.operand as _;
                sealed::Sealed::bits(match self.code & OPERATION {
                    ADD => word.fetch_add(operand, SeqCst),
                    MIN => word.fetch_min(operand, SeqCst),
                    MAX => word.fetch_max(operand, SeqCst),
                    AND => word.fetch_and(operand, SeqCst),
                    OR => word.fetch_or(operand, SeqCst),
                    XOR => word.fetch_xor(operand, SeqCst),
                    SWAP => word.swap(operand, SeqCst),
                    _ => word
                        .compare_exchange(self.expected as _, operand, SeqCst, SeqCst)
                        .unwrap_or_else(|old| old),
                })
            }};
        }
        match (self.code & WIDE != 0, self.code & SIGNED != 0) {
            (false, false) => on!(AtomicU32),
            (false, true) => on!(AtomicI32),
            (true, false) => on!(AtomicU64),
            (true, true) => on!(AtomicI64),
        }
    }
}
