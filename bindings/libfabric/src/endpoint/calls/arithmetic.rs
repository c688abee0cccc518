//! libfabric's atomic types and operations, in the library's terms.

use std::ffi::c_int;

use selvedge::{ArrayAtomic, ArrayOp, Scalar};

use crate::abi::*;
use crate::boundary::Result;

/// Which of libfabric's three families of calls an atomic came through.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Plain,
    Fetching,
    Comparing,
}

/// The atomic and the size of its elements, if it is supported.
#[inline]
pub fn translate(family: Family, datatype: c_int, op: c_int) -> Result<(ArrayAtomic, usize)> {
    let scalar = match datatype {
        FI_INT8 => Scalar::I8,
        FI_UINT8 => Scalar::U8,
        FI_INT16 => Scalar::I16,
        FI_UINT16 => Scalar::U16,
        FI_INT32 => Scalar::I32,
        FI_UINT32 => Scalar::U32,
        FI_INT64 => Scalar::I64,
        FI_UINT64 => Scalar::U64,
        FI_FLOAT => Scalar::F32,
        FI_DOUBLE => Scalar::F64,
        _ => return Err(libc::EOPNOTSUPP),
    };
    // libfabric's conditions have the comparand on the left.
    let op = match (family, op) {
        (Family::Comparing, FI_CSWAP) => ArrayOp::CompareSwap,
        (Family::Comparing, FI_CSWAP_NE) => ArrayOp::SwapIfUnequal,
        (Family::Comparing, FI_CSWAP_LE) => ArrayOp::SwapIfAtLeast,
        (Family::Comparing, FI_CSWAP_LT) => ArrayOp::SwapIfGreater,
        (Family::Comparing, FI_CSWAP_GE) => ArrayOp::SwapIfAtMost,
        (Family::Comparing, FI_CSWAP_GT) => ArrayOp::SwapIfLess,
        (Family::Comparing, FI_MSWAP) => ArrayOp::SwapMasked,
        (Family::Comparing, _) => return Err(libc::EOPNOTSUPP),
        (Family::Fetching, FI_ATOMIC_READ) => ArrayOp::Load,
        (_, FI_ATOMIC_WRITE) => ArrayOp::Swap,
        (_, FI_MIN) => ArrayOp::Min,
        (_, FI_MAX) => ArrayOp::Max,
        (_, FI_SUM) => ArrayOp::Sum,
        (_, FI_PROD) => ArrayOp::Product,
        (_, FI_LOR) => ArrayOp::LogicalOr,
        (_, FI_LAND) => ArrayOp::LogicalAnd,
        (_, FI_LXOR) => ArrayOp::LogicalXor,
        (_, FI_BOR) => ArrayOp::Or,
        (_, FI_BAND) => ArrayOp::And,
        (_, FI_BXOR) => ArrayOp::Xor,
        _ => return Err(libc::EOPNOTSUPP),
    };
    Ok((ArrayAtomic::new(op, scalar).ok_or(libc::EOPNOTSUPP)?, scalar.size()))
}
