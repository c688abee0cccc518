//! What a reduction computes.
//!
//! Every operation is commutative to the bit, so two ranks that combine each other's values agree.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use crate::Scalar;

/// Floats of 16 bits are worked on as `f32`, this many at a time.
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

#[inline(always)]
fn zip<const N: usize>(into: &mut [u8], from: &[u8], both: impl Fn([u8; N], [u8; N]) -> [u8; N]) {
    for (into, from) in into.as_chunks_mut().0.iter_mut().zip(from.as_chunks().0) {
        *into = both(*into, *from);
    }
}

macro_rules! each {
    ($type:ty, $into:ident, $from:ident, $both:expr) => {
        zip($into, $from, |a, b| {
            let both: fn($type, $type) -> $type = $both;
            both(<$type>::from_ne_bytes(a), <$type>::from_ne_bytes(b)).to_ne_bytes()
        })
    };
}

macro_rules! integers {
    ($type:ty, $reduction:ident, $into:ident, $from:ident) => {
        match $reduction {
            Reduction::Sum | Reduction::Average => {
                each!($type, $into, $from, |a, b| a.wrapping_add(b))
            }
            Reduction::Product => each!($type, $into, $from, |a, b| a.wrapping_mul(b)),
            Reduction::Min => each!($type, $into, $from, |a, b| a.min(b)),
            Reduction::Max => each!($type, $into, $from, |a, b| a.max(b)),
            Reduction::And | Reduction::Or | Reduction::Xor => bitwise($reduction, $into, $from),
        }
    };
}

macro_rules! floats {
    ($type:ty, $reduction:ident, $into:ident, $from:ident) => {{
        /// Which NaN an instruction gives depends on the order of its operands.
        fn plain(value: $type) -> $type {
            if value.is_nan() { <$type>::NAN } else { value }
        }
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
            Reduction::Sum | Reduction::Average => each!($type, $into, $from, |a, b| plain(a + b)),
            Reduction::Product => each!($type, $into, $from, |a, b| plain(a * b)),
            Reduction::Min => each!($type, $into, $from, least),
            Reduction::Max => each!($type, $into, $from, |a, b| plain(-least(-a, -b))),
            Reduction::And | Reduction::Or | Reduction::Xor => bitwise($reduction, $into, $from),
        }
    }};
}

#[inline(always)]
fn bitwise(reduction: Reduction, into: &mut [u8], from: &[u8]) {
    match reduction {
        Reduction::And => each!(u8, into, from, |a, b| a & b),
        Reduction::Or => each!(u8, into, from, |a, b| a | b),
        _ => each!(u8, into, from, |a, b| a ^ b),
    }
}

/// Has `work` change floats of 16 bits as `f32`, beside those of `from` if it has any.
macro_rules! as_f32 {
    ($type:ty, $into:expr, $from:expr, $work:expr) => {{
        let mut others = $from.chunks(2 * HALVES_AT_ONCE);
        for into in $into.chunks_mut(2 * HALVES_AT_ONCE) {
            let mut wide = [[0.0; HALVES_AT_ONCE]; 2];
            let mut narrow = [<$type>::ZERO; HALVES_AT_ONCE];
            for (bytes, wide) in [&*into, others.next().unwrap_or_default()].iter().zip(&mut wide) {
                let numbers = bytes.as_chunks().0.iter().map(|it| <$type>::from_ne_bytes(*it));
                narrow.iter_mut().zip(numbers).for_each(|(place, number)| *place = number);
                narrow.convert_to_f32_slice(wide);
            }
            let [ours, theirs] = &mut wide;
            $work(bytes_of(ours), &*bytes_of(theirs));
            narrow.convert_from_f32_slice(ours);
            let places = into.as_chunks_mut().0.iter_mut();
            places.zip(narrow).for_each(|(place, number)| *place = number.to_ne_bytes());
        }
    }};
}

macro_rules! halves {
    ($type:ty, $reduction:ident, $into:ident, $from:ident) => {
        as_f32!($type, $into, $from, |into, from| floats!(f32, $reduction, into, from))
    };
}

#[inline(always)]
fn bytes_of<N: Number>(numbers: &mut [N]) -> &mut [u8] {
    // SAFETY: a number has no padding, and any bytes make one.
    unsafe { std::slice::from_raw_parts_mut(numbers.as_mut_ptr().cast(), size_of_val(numbers)) }
}

macro_rules! scalars {
    ($($name:ident: $type:ty, $family:ident;)*) => {
        impl Reduction {
            #[inline(always)]
            fn combine_plainly(self, scalar: Scalar, into: &mut [u8], from: &[u8]) {
                match scalar {
                    $(Scalar::$name => $family!($type, self, into, from),)*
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
    BF16: bf16, halves;
}

impl Reduction {
    pub(super) fn applies_to(self, scalar: Scalar) -> bool {
        let is_float = matches!(scalar, Scalar::F16 | Scalar::BF16 | Scalar::F32 | Scalar::F64);
        match self {
            Self::And | Self::Or | Self::Xor => !is_float,
            Self::Average => is_float,
            Self::Sum | Self::Product | Self::Min | Self::Max => true,
        }
    }

    /// Reduces `from` into `into`. Each number is worked on alone, so the processor's wider vectors
    /// give the same bits as any others.
    #[inline]
    pub(super) fn combine(self, scalar: Scalar, into: &mut [u8], from: &[u8]) {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            // SAFETY: the processor has those instructions.
            return unsafe { self.combine_with_avx2(scalar, into, from) };
        }
        self.combine_plainly(scalar, into, from);
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    fn combine_with_avx2(self, scalar: Scalar, into: &mut [u8], from: &[u8]) {
        self.combine_plainly(scalar, into, from);
    }
}

/// Makes averages of the sums of `count` floats.
pub(super) fn divide(scalar: Scalar, sums: &mut [u8], count: usize) {
    macro_rules! each_by_count {
        ($type:ty, $sums:expr) => {
            for sum in $sums.as_chunks_mut().0 {
                *sum = (<$type>::from_ne_bytes(*sum) / count as $type).to_ne_bytes();
            }
        };
    }
    let singles = |sums: &mut [u8], _: &[u8]| each_by_count!(f32, sums);
    match scalar {
        Scalar::F64 => each_by_count!(f64, sums),
        Scalar::F32 => singles(sums, &[]),
        Scalar::BF16 => as_f32!(bf16, sums, [0_u8; 0], singles),
        _ => unreachable!("integers have no average, and `f16` is widened for one"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_processor_gets_the_same_bits() {
        use Reduction::*;
        let mut random = fastrand::Rng::with_seed(1);
        let mut bytes =
            || std::iter::repeat_with(|| random.u8(..)).take(80_008).collect::<Vec<_>>();
        for scalar in [Scalar::F16, Scalar::BF16, Scalar::F32, Scalar::F64, Scalar::I8] {
            for reduction in [Sum, Product, Min, Max] {
                let (one, other) = (bytes(), bytes());
                let (mut wide, mut plain) = (one.clone(), other.clone());
                reduction.combine(scalar, &mut wide, &other);
                reduction.combine_plainly(scalar, &mut plain, &one);
                assert!(wide == plain && wide != one, "{reduction:?} of {scalar:?}");
            }
        }
    }
}
