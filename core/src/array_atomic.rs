//! Atomic updates of each number in an array, as they travel and as the CPU performs them.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64};
use std::sync::{Mutex, PoisonError};

use crate::Scalar;
use crate::memory::Span;

/// The most bytes of a region that one [`ArrayAtomic`] updates.
pub const MAX_ARRAY_BYTES: usize = 4 << 10;

/// What an [`ArrayAtomic`] does with a number and its operand. Integers wrap round.
///
/// The stores that have a condition take a second operand, the *comparand*. The numbers that `as`
/// gives for the variants are not promised.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ArrayOp {
    /// Leaves the number alone. It needs only the right to read.
    Load = 0,
    /// Stores the operand.
    Swap = 1,
    /// Adds.
    Sum = 2,
    /// Multiplies.
    Product = 3,
    /// Stores an operand that is less.
    Min = 4,
    /// Stores an operand that is greater.
    Max = 5,
    /// Bitwise and, for integers.
    And = 6,
    /// Bitwise or, for integers.
    Or = 7,
    /// Bitwise exclusive or, for integers.
    Xor = 8,
    /// One if neither is zero, and otherwise zero.
    LogicalAnd = 9,
    /// One unless both are zero.
    LogicalOr = 10,
    /// One if just one of them is zero.
    LogicalXor = 11,
    /// Stores the operand if the number equals the comparand.
    CompareSwap = 12,
    /// The same if it does not.
    SwapIfUnequal = 13,
    /// The same if the number is less than the comparand.
    SwapIfLess = 14,
    /// The same if it is less or equal.
    SwapIfAtMost = 15,
    /// The same if it is greater.
    SwapIfGreater = 16,
    /// The same if it is greater or equal.
    SwapIfAtLeast = 17,
    /// Stores those bits of the operand that are set in the comparand, for integers.
    SwapMasked = 18,
}

use ArrayOp::*;

/// By their numbers, which go on the wire.
#[rustfmt::skip]
const OPS: [ArrayOp; 19] = [
    Load, Swap, Sum, Product, Min, Max, And, Or, Xor, LogicalAnd, LogicalOr, LogicalXor, CompareSwap,
    SwapIfUnequal, SwapIfLess, SwapIfAtMost, SwapIfGreater, SwapIfAtLeast, SwapMasked,
];

/// An update of up to [`MAX_ARRAY_BYTES`] bytes of numbers, each of which changes atomically.
///
/// Its buffer has an operand for each number, and after those any comparands. The owner's worker
/// performs it, in order with the other array atomics from the same peer. Numbers that are not aligned in
/// the owner's memory are atomic only among array atomics.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct ArrayAtomic {
    op: ArrayOp,
    scalar: Scalar,
}

/// The processor cannot update these atomically, so they take turns.
static MISALIGNED: Mutex<()> = Mutex::new(());

impl ArrayAtomic {
    /// `None` for a bitwise operation on floats, and for floats of 16 bits.
    #[inline]
    pub fn new(op: ArrayOp, scalar: Scalar) -> Option<Self> {
        let is_bitwise = matches!(op, And | Or | Xor | SwapMasked);
        match scalar {
            Scalar::F16 | Scalar::BF16 => None,
            Scalar::F32 | Scalar::F64 if is_bitwise => None,
            _ => Some(Self { op, scalar }),
        }
    }

    #[inline]
    pub(crate) fn encode(self) -> u16 {
        u16::from_le_bytes([self.op as u8, self.scalar as u8])
    }

    #[inline]
    pub(crate) fn decode(code: u16) -> Option<Self> {
        let [op, scalar] = code.to_le_bytes();
        Self::new(*OPS.get(usize::from(op))?, Scalar::decode(scalar)?)
    }

    #[inline]
    pub(crate) fn writes(self) -> bool {
        self.op != Load
    }

    #[inline]
    fn compares(self) -> bool {
        self.op as u8 >= CompareSwap as u8
    }

    /// How many of the region's bytes it covers, with a buffer of `len`.
    #[inline]
    pub(crate) fn reach(self, len: usize) -> usize {
        len >> u8::from(self.compares())
    }

    /// Whether a buffer of `len` bytes is whole numbers, and not too many.
    #[inline]
    pub(crate) fn takes(self, len: usize) -> bool {
        let unit = self.scalar.size() << u8::from(self.compares());
        len & (unit - 1) == 0 && self.reach(len) <= MAX_ARRAY_BYTES
    }

    /// Updates the numbers at `to`, and puts their old values in `old_values`.
    ///
    /// # Safety
    /// `operands` must be valid for reading, with a length that this takes. `to` must be valid for the
    /// reach of that, for writing too unless this only loads.
    pub(crate) unsafe fn apply(self, to: *mut u8, operands: Span, old_values: &mut Vec<u8>) {
        let reach = self.reach(operands.len());
        let comparands = if self.compares() { reach } else { 0 };
        old_values.clear();
        macro_rules! on {
            ($number:ident, $bits:ident, $atomic:ident, $add:expr, $multiply:expr) => {{
                let number = |bits: $bits| $number::from_ne_bytes(bits.to_ne_bytes());
                let bits = |number: $number| $bits::from_ne_bytes(number.to_ne_bytes());
                let combine = |[old, operand, comparand]: [$bits; 3]| {
                    let [was, new, other] = [old, operand, comparand].map(number);
                    let (has_old, has_new) = (was != 0 as $number, new != 0 as $number);
                    let truth = |is_true: bool| Some(bits(u8::from(is_true) as $number));
                    let stores = match self.op {
                        Sum => return Some(bits($add(was, new))),
                        Product => return Some(bits($multiply(was, new))),
                        And => return Some(old & operand),
                        Or => return Some(old | operand),
                        Xor => return Some(old ^ operand),
                        SwapMasked => return Some(operand & comparand | old & !comparand),
                        LogicalAnd => return truth(has_old && has_new),
                        LogicalOr => return truth(has_old || has_new),
                        LogicalXor => return truth(has_old != has_new),
                        Load => false,
                        Swap => true,
                        Min => new < was,
                        Max => new > was,
                        CompareSwap => was == other,
                        SwapIfUnequal => was != other,
                        SwapIfLess => was < other,
                        SwapIfAtMost => was <= other,
                        SwapIfGreater => was > other,
                        SwapIfAtLeast => was >= other,
                    };
                    stores.then_some(operand)
                };
                let is_aligned = to.addr().is_multiple_of(size_of::<$bits>());
                let _turn = (!is_aligned).then(|| MISALIGNED.lock().unwrap_or_else(PoisonError::into_inner));
                for at in (0..reach).step_by(size_of::<$bits>()) {
                    // SAFETY: both lie in the operands. A peer may be changing them, so each is read once.
                    let [operand, comparand] = [at, comparands + at].map(|at| unsafe {
                        operands.as_ptr().add(at).cast::<$bits>().read_unaligned()
                    });
                    let change = |old| combine([old, operand, comparand]);
                    let place = to.wrapping_add(at).cast::<$bits>();
                    // SAFETY: it is within the reach, and is used as an atomic only if it is aligned.
                    let old = unsafe {
                        if is_aligned {
                            $atomic::from_ptr(place).fetch_update(SeqCst, SeqCst, change).unwrap_or_else(|old| old)
                        } else {
                            let old = place.read_unaligned();
                            change(old).inspect(|&new| place.write_unaligned(new));
                            old
                        }
                    };
                    old_values.extend_from_slice(&old.to_ne_bytes());
                }
            }};
            ($integer:ident, $bits:ident, $atomic:ident) => {
                on!($integer, $bits, $atomic, $integer::wrapping_add, $integer::wrapping_mul)
            };
        }
        match self.scalar {
            Scalar::I8 => on!(i8, u8, AtomicU8),
            Scalar::U8 => on!(u8, u8, AtomicU8),
            Scalar::I16 => on!(i16, u16, AtomicU16),
            Scalar::U16 => on!(u16, u16, AtomicU16),
            Scalar::I32 => on!(i32, u32, AtomicU32),
            Scalar::U32 => on!(u32, u32, AtomicU32),
            Scalar::I64 => on!(i64, u64, AtomicU64),
            Scalar::U64 => on!(u64, u64, AtomicU64),
            Scalar::F32 => on!(f32, u32, AtomicU32, std::ops::Add::add, std::ops::Mul::mul),
            Scalar::F64 => on!(f64, u64, AtomicU64, std::ops::Add::add, std::ops::Mul::mul),
            Scalar::F16 | Scalar::BF16 => unreachable!("`new` refuses these"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_code_that_decodes_encodes_to_itself() {
        let known = (0..=u16::MAX).filter_map(|code| Some((code, ArrayAtomic::decode(code)?)));
        assert!(known.clone().all(|(code, atomic)| atomic.encode() == code));
        // Floats lack four operations.
        assert_eq!(known.count(), 10 * OPS.len() - 2 * 4);
    }
}
