//! What an all-reduce computes.
//!
//! Every operation is commutative to the bit, so two ranks that combine each other's values agree.

use crate::Scalar;

/// How an all-reduce combines the ranks' numbers.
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
}

/// A Rust type that an all-reduce works on: one for each [`Scalar`].
pub trait Number: Copy + sealed::Sealed {
    /// Its name at run time.
    const SCALAR: Scalar;
}

mod sealed {
    /// Any bits are a value of the type, and it has no padding.
    pub trait Sealed {}
}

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
            Reduction::Sum => each!($type, $into, $from, |a, b| a.wrapping_add(b)),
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
            Reduction::Sum => each!($type, $into, $from, |a, b| plain(a + b)),
            Reduction::Product => each!($type, $into, $from, |a, b| plain(a * b)),
            Reduction::Min => each!($type, $into, $from, least),
            Reduction::Max => each!($type, $into, $from, |a, b| plain(-least(-a, -b))),
            Reduction::And | Reduction::Or | Reduction::Xor => bitwise($reduction, $into, $from),
        }
    }};
}

fn bitwise(reduction: Reduction, into: &mut [u8], from: &[u8]) {
    match reduction {
        Reduction::And => each!(u8, into, from, |a, b| a & b),
        Reduction::Or => each!(u8, into, from, |a, b| a | b),
        _ => each!(u8, into, from, |a, b| a ^ b),
    }
}

macro_rules! scalars {
    ($($name:ident: $type:ty, $family:ident;)*) => {
        impl Reduction {
            pub(super) fn combine(self, scalar: Scalar, into: &mut [u8], from: &[u8]) {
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
}

impl Reduction {
    pub(super) fn applies_to(self, scalar: Scalar) -> bool {
        !(matches!(self, Self::And | Self::Or | Self::Xor)
            && matches!(scalar, Scalar::F32 | Scalar::F64))
    }
}
