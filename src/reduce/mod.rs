//! What a reduction computes.
//!
//! Every operation is commutative to the bit, so two ranks that combine each other's values agree.

mod fold;

use std::convert::identity;

pub(crate) use fold::Fold;

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use selvedge_core::copy::copy;
use selvedge_core::memory::Span;

use crate::Scalar;

/// Numbers are loaded this many bytes at a time, so that the compiler need not know how the operands overlap.
const BLOCK: usize = 128;
/// `f16` are worked on as `f32`, this many at a time.
const HALVES_AT_ONCE: usize = 128;

/// How a reduction combines the ranks' numbers.
///
/// Integers wrap round. Among floats a NaN wins, and negative zero is less than zero.
///
/// The numbers that `as` gives for the variants are not promised.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// The sum.
    Sum = 0,
    /// The product.
    Product = 1,
    /// The least.
    Min = 2,
    /// The greatest.
    Max = 3,
    /// Bitwise and, for integers.
    And = 4,
    /// Bitwise or, for integers.
    Or = 5,
    /// Bitwise exclusive or, for integers.
    Xor = 6,
    /// The sum, divided by the team's size. For floats.
    Average = 7,
}

/// A Rust type that a reduction works on: one for each [`Scalar`]. Those of 16 bits are the `half` crate's.
pub trait Number: Copy + sealed::Sealed {
    /// Its name at run time.
    const SCALAR: Scalar;
}

mod sealed {
    /// Any bits are a value of the type, and it has no padding.
    pub trait Sealed {}
}

/// Where a reduction reads two runs of numbers, and writes a third. All are as long as `other`.
///
/// Invariant: all are valid and initialized, and `into` is writable, and either `own` or apart from
/// both. No reference is made to `other`, which may lie in a ring where a peer is changing it.
#[derive(Clone, Copy)]
pub(crate) struct Operands {
    into: *mut u8,
    own: *const u8,
    other: Span,
}

impl Operands {
    /// # Safety
    /// The caller must keep the type's invariant, apart from the lengths.
    #[inline]
    pub unsafe fn new(into: Span, own: Span, other: Span) -> Self {
        assert!(other.len() <= into.len().min(own.len()));
        Self { into: into.as_ptr(), own: own.as_ptr(), other }
    }

    /// Works on whole `T`s from the byte `at` on, and gives where they end. Any bytes must make a `T`.
    #[inline(always)]
    fn zip<T: Copy>(self, mut at: usize, both: impl Fn(T, T) -> T) -> usize {
        while self.other.len() - at >= size_of::<T>() {
            // SAFETY: the type's invariant, and a `T` fits at `at`.
            unsafe {
                let own = self.own.add(at).cast::<T>().read_unaligned();
                let other = self.other.as_ptr().add(at).cast::<T>().read_unaligned();
                self.into.add(at).cast::<T>().write_unaligned(both(own, other));
            }
            at += size_of::<T>();
        }
        at
    }

    #[inline(always)]
    fn each<N: Number, const LANES: usize>(self, both: impl Fn(N, N) -> N) {
        let rest = self.zip(
            0,
            #[inline(always)]
            |mut own: [N; LANES], other| {
                for lane in 0..LANES {
                    own[lane] = both(own[lane], other[lane]);
                }
                own
            },
        );
        self.zip(rest, both);
    }

    /// Has `work` reduce runs of `f16` as `f32`.
    #[inline(always)]
    fn as_singles(self, work: impl Fn(Self)) {
        for at in (0..self.other.len()).step_by(2 * HALVES_AT_ONCE) {
            let (other, mut narrow) =
                (self.other.part(at, 2 * HALVES_AT_ONCE), [f16::ZERO; HALVES_AT_ONCE]);
            let mut wide = [[0.0; HALVES_AT_ONCE]; 2];
            for (from, wide) in
                [self.own.wrapping_add(at), other.as_ptr()].into_iter().zip(&mut wide)
            {
                // SAFETY: the type's invariant, and `narrow` is long enough.
                unsafe { copy(from, narrow.as_mut_ptr().cast(), other.len()) };
                narrow.convert_to_f32_slice(wide);
            }
            let [own, theirs] = wide.each_mut().map(|it| it.as_mut_ptr().cast());
            work(Self { into: own, own, other: Span::new(theirs, 4 * HALVES_AT_ONCE) });
            narrow.convert_from_f32_slice(&wide[0]);
            // SAFETY: as above.
            unsafe { copy(narrow.as_ptr().cast(), self.into.add(at), other.len()) };
        }
    }
}

macro_rules! each {
    ($type:ty, $operands:ident, $both:expr) => {
        $operands.each::<$type, { BLOCK / size_of::<$type>() }>($both)
    };
}

macro_rules! integers {
    ($type:ty, $reduction:ident, $operands:ident) => {
        match $reduction {
            Reduction::Sum | Reduction::Average => each!($type, $operands, <$type>::wrapping_add),
            Reduction::Product => each!($type, $operands, <$type>::wrapping_mul),
            Reduction::Min => each!($type, $operands, Ord::min),
            Reduction::Max => each!($type, $operands, Ord::max),
            Reduction::And | Reduction::Or | Reduction::Xor => unreachable!("bits have no type"),
        }
    };
}

/// Numbers are stored as `$stored`, and worked on as `$type`.
macro_rules! floats {
    ($type:ty, $reduction:ident, $operands:ident) => {
        floats!($type as $type, identity, identity, $reduction, $operands)
    };
    ($stored:ty as $type:ty, $load:path, $store:path, $reduction:ident, $operands:ident) => {{
        /// Which NaN an instruction gives depends on the order of its operands.
        #[inline(always)]
        fn plain(value: $type) -> $stored {
            $store(if value.is_nan() { <$type>::NAN } else { value })
        }
        #[inline(always)]
        fn least(a: $type, b: $type) -> $type {
            let tie = <$type>::from_bits(a.to_bits() | b.to_bits());
            let unordered = if a == b { tie } else { <$type>::NAN };
            if a < b {
                a
            } else if b < a {
                b
            } else {
                unordered
            }
        }
        match $reduction {
            Reduction::Sum | Reduction::Average => {
                each!($stored, $operands, |a, b| plain($load(a) + $load(b)))
            }
            Reduction::Product => each!($stored, $operands, |a, b| plain($load(a) * $load(b))),
            Reduction::Min => each!($stored, $operands, |a, b| $store(least($load(a), $load(b)))),
            Reduction::Max => each!($stored, $operands, |a, b| plain(-least(-$load(a), -$load(b)))),
            Reduction::And | Reduction::Or | Reduction::Xor => unreachable!("bits have no type"),
        }
    }};
}

macro_rules! halves {
    ($type:ty, $reduction:ident, $operands:ident) => {
        $operands.as_singles(
            #[inline(always)]
            |singles| floats!(f32, $reduction, singles),
        )
    };
}

macro_rules! bfloats {
    ($type:ty, $reduction:ident, $operands:ident) => {
        floats!(bf16 as f32, widen, narrow, $reduction, $operands)
    };
}

/// Unlike the `half` crate's, this and `narrow` have no branch, and so are vectorized.
#[inline(always)]
fn widen(value: bf16) -> f32 {
    f32::from_bits(u32::from(value.to_bits()) << 16)
}

/// Rounds to nearest, and ties to even. A NaN's low 16 bits must be zero.
#[inline(always)]
fn narrow(value: f32) -> bf16 {
    let bits = value.to_bits();
    bf16::from_bits((bits.wrapping_add(0x7FFF + (bits >> 16 & 1)) >> 16) as u16)
}

macro_rules! scalars {
    ($($name:ident: $type:ty, $family:ident;)*) => {
        impl Reduction {
            #[inline(always)]
            fn combine_plainly(self, scalar: Scalar, operands: Operands) {
                match (self, scalar) {
                    (Self::And, _) => each!(u8, operands, |a, b| a & b),
                    (Self::Or, _) => each!(u8, operands, |a, b| a | b),
                    (Self::Xor, _) => each!(u8, operands, |a, b| a ^ b),
                    $((_, Scalar::$name) => $family!($type, self, operands),)*
                    _ => unreachable!("every scalar is listed"),
                }
            }
        }

        $(
            impl sealed::Sealed for $type {}

            impl Number for $type {
                const SCALAR: Scalar = Scalar::$name;
            }
        )*
    };
}

scalars! {
    I8: i8, integers;
    U8: u8, integers;
    I16: i16, integers;
    U16: u16, integers;
    I32: i32, integers;
    U32: u32, integers;
    I64: i64, integers;
    U64: u64, integers;
    F32: f32, floats;
    F64: f64, floats;
    F16: f16, halves;
    BF16: bf16, bfloats;
}

impl Reduction {
    #[inline]
    pub(crate) fn applies_to(self, scalar: Scalar) -> bool {
        let is_float = matches!(scalar, Scalar::F16 | Scalar::BF16 | Scalar::F32 | Scalar::F64);
        match self {
            Self::And | Self::Or | Self::Xor => !is_float,
            Self::Average => is_float,
            Self::Sum | Self::Product | Self::Min | Self::Max => true,
        }
    }

    /// Each number is worked on alone, so the processor's wider vectors give the same bits as any others.
    #[inline]
    pub(crate) fn combine(self, scalar: Scalar, operands: Operands) {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            // SAFETY: the processor has those instructions.
            return unsafe { self.combine_with_avx2(scalar, operands) };
        }
        self.combine_plainly(scalar, operands);
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    fn combine_with_avx2(self, scalar: Scalar, operands: Operands) {
        self.combine_plainly(scalar, operands);
    }
}

/// Makes averages of the sums of `count` floats.
pub(crate) fn divide(scalar: Scalar, sums: &mut [u8], count: usize) {
    macro_rules! each_by_count {
        ($stored:ty, $type:ty, $load:path, $store:path) => {
            for sum in sums.as_chunks_mut().0 {
                *sum = $store($load(<$stored>::from_ne_bytes(*sum)) / count as $type).to_ne_bytes();
            }
        };
    }
    match scalar {
        Scalar::F64 => each_by_count!(f64, f64, identity, identity),
        Scalar::F32 => each_by_count!(f32, f32, identity, identity),
        Scalar::BF16 => each_by_count!(bf16, f32, widen, narrow),
        _ => unreachable!("integers have no average, and `f16` is widened for one"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reduced(own: &[u8], other: &[u8], work: impl FnOnce(Operands)) -> Vec<u8> {
        let mut into = vec![0; own.len()];
        let place = Span::new(into.as_mut_ptr(), into.len());
        // SAFETY: the three are apart, and outlive the work.
        work(unsafe { Operands::new(place, Span::of(own), Span::of(other)) });
        into
    }

    #[test]
    fn every_processor_gets_the_same_bits() {
        use Reduction::*;
        let mut random = fastrand::Rng::with_seed(1);
        let mut bytes =
            || std::iter::repeat_with(|| random.u8(..)).take(80_008).collect::<Vec<_>>();
        for scalar in [Scalar::F16, Scalar::BF16, Scalar::F32, Scalar::F64, Scalar::I8] {
            for reduction in [Sum, Product, Min, Max] {
                let (one, other) = (bytes(), bytes());
                let wide = reduced(&one, &other, |it| reduction.combine(scalar, it));
                let plain = reduced(&other, &one, |it| reduction.combine_plainly(scalar, it));
                assert!(wide == plain && wide != one, "{reduction:?} of {scalar:?}");
            }
        }
    }

    #[test]
    fn bfloats_are_rounded_as_the_half_crate_does() {
        for high in 0..=u32::from(u16::MAX) {
            for low in [0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF] {
                let value = f32::from_bits(high << 16 | low);
                assert!(
                    value.is_nan() || narrow(value).to_bits() == bf16::from_f32(value).to_bits()
                );
            }
        }
    }
}
