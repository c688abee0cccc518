//! The types of the numbers that reductions and array atomics work on.

/// The type of the numbers in a buffer, which are in this machine's byte order and need no alignment.
///
/// The numbers that `as` gives for the variants are not promised.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Scalar {
    /// `i8`.
    I8 = 0,
    /// `u8`.
    U8 = 1,
    /// `i16`.
    I16 = 2,
    /// `u16`.
    U16 = 3,
    /// `i32`.
    I32 = 4,
    /// `u32`.
    U32 = 5,
    /// `i64`.
    I64 = 6,
    /// `u64`.
    U64 = 7,
    /// `f32`.
    F32 = 8,
    /// `f64`.
    F64 = 9,
    /// IEEE half precision. Only for reductions.
    F16 = 10,
    /// bfloat16, the upper half of an `f32`. Only for reductions.
    BF16 = 11,
}

impl Scalar {
    /// The length of one number, in bytes.
    #[inline]
    pub fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::BF16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    #[inline]
    pub(crate) fn decode(code: u8) -> Option<Self> {
        use Scalar::*;
        [I8, U8, I16, U16, I32, U32, I64, U64, F32, F64].get(usize::from(code)).copied()
    }
}
