//! What an atomic or an all-reduce computes, and on which type.

use selvedge::{ArrayAtomic, ArrayOp, Atomic, Reduction, Scalar, Word};

use crate::error::{Failed, Result};

/// What to compute: one SELVEDGE_OP_* and one SELVEDGE_TYPE_*, joined with `|`.
/// Atomics take the integers of 32 and 64 bits, array atomics all but the floats of 16 bits, and
/// reductions any type.
pub type selvedge_op_t = u32;

/// The sum, which for an atomic is an add. Integers wrap round.
pub const SELVEDGE_OP_SUM: selvedge_op_t = 1;
/// The lesser. In a reduction of floats a NaN wins, and negative zero is less than zero.
pub const SELVEDGE_OP_MIN: selvedge_op_t = 2;
/// The greater, in the same way.
pub const SELVEDGE_OP_MAX: selvedge_op_t = 3;
/// Bitwise and, for integers.
pub const SELVEDGE_OP_AND: selvedge_op_t = 4;
/// Bitwise or, for integers.
pub const SELVEDGE_OP_OR: selvedge_op_t = 5;
/// Bitwise exclusive or, for integers.
pub const SELVEDGE_OP_XOR: selvedge_op_t = 6;
/// Stores the operand. Only for an atomic.
pub const SELVEDGE_OP_SWAP: selvedge_op_t = 7;
/// Stores the operand if the word is `expected`. Only for an atomic.
pub const SELVEDGE_OP_COMPARE_SWAP: selvedge_op_t = 8;
/// The product. Only for a reduction or an array atomic.
pub const SELVEDGE_OP_PRODUCT: selvedge_op_t = 9;
/// Leaves the number alone. This and the nine below are only for an array atomic.
pub const SELVEDGE_OP_LOAD: selvedge_op_t = 10;
/// One if neither is zero, and otherwise zero.
pub const SELVEDGE_OP_LOGICAL_AND: selvedge_op_t = 11;
/// One unless both are zero.
pub const SELVEDGE_OP_LOGICAL_OR: selvedge_op_t = 12;
/// One if just one of them is zero.
pub const SELVEDGE_OP_LOGICAL_XOR: selvedge_op_t = 13;
/// Stores the operand if the number differs from its comparand.
pub const SELVEDGE_OP_SWAP_IF_UNEQUAL: selvedge_op_t = 14;
/// The same if the number is less.
pub const SELVEDGE_OP_SWAP_IF_LESS: selvedge_op_t = 15;
/// The same if it is less or equal.
pub const SELVEDGE_OP_SWAP_IF_AT_MOST: selvedge_op_t = 16;
/// The same if it is greater.
pub const SELVEDGE_OP_SWAP_IF_GREATER: selvedge_op_t = 17;
/// The same if it is greater or equal.
pub const SELVEDGE_OP_SWAP_IF_AT_LEAST: selvedge_op_t = 18;
/// Stores those bits of the operand that are set in the comparand, for integers.
pub const SELVEDGE_OP_SWAP_MASKED: selvedge_op_t = 19;
/// The sum, divided by the team's size. Only for a reduction of floats.
pub const SELVEDGE_OP_AVERAGE: selvedge_op_t = 20;

/// int8_t.
pub const SELVEDGE_TYPE_I8: selvedge_op_t = 0x100;
/// uint8_t.
pub const SELVEDGE_TYPE_U8: selvedge_op_t = 0x200;
/// int16_t.
pub const SELVEDGE_TYPE_I16: selvedge_op_t = 0x300;
/// uint16_t.
pub const SELVEDGE_TYPE_U16: selvedge_op_t = 0x400;
/// int32_t.
pub const SELVEDGE_TYPE_I32: selvedge_op_t = 0x500;
/// uint32_t.
pub const SELVEDGE_TYPE_U32: selvedge_op_t = 0x600;
/// int64_t.
pub const SELVEDGE_TYPE_I64: selvedge_op_t = 0x700;
/// uint64_t.
pub const SELVEDGE_TYPE_U64: selvedge_op_t = 0x800;
/// float.
pub const SELVEDGE_TYPE_F32: selvedge_op_t = 0x900;
/// double.
pub const SELVEDGE_TYPE_F64: selvedge_op_t = 0xA00;
/// IEEE half precision. Only for a reduction.
pub const SELVEDGE_TYPE_F16: selvedge_op_t = 0xB00;
/// bfloat16, the upper half of a float. Only for a reduction.
pub const SELVEDGE_TYPE_BF16: selvedge_op_t = 0xC00;

const OP: selvedge_op_t = 0xFF;

#[inline(always)]
pub(crate) fn atomic(operation: u32, expected: u64, operand: u64) -> Result<Atomic> {
    let op = operation & OP;
    let known = match operation & !OP {
        SELVEDGE_TYPE_I32 => update(op, expected as i32, operand as i32),
        SELVEDGE_TYPE_U32 => update(op, expected as u32, operand as u32),
        SELVEDGE_TYPE_I64 => update(op, expected as i64, operand as i64),
        SELVEDGE_TYPE_U64 => update(op, expected, operand),
        _ => None,
    };
    known.ok_or_else(|| unknown(operation, "an atomic", "an integer type of 32 or 64 bits"))
}

#[inline(always)]
fn update<W: Word>(op: u32, expected: W, operand: W) -> Option<Atomic> {
    Some(match op {
        SELVEDGE_OP_SUM => Atomic::add(operand),
        SELVEDGE_OP_MIN => Atomic::min(operand),
        SELVEDGE_OP_MAX => Atomic::max(operand),
        SELVEDGE_OP_AND => Atomic::and(operand),
        SELVEDGE_OP_OR => Atomic::or(operand),
        SELVEDGE_OP_XOR => Atomic::xor(operand),
        SELVEDGE_OP_SWAP => Atomic::swap(operand),
        SELVEDGE_OP_COMPARE_SWAP => Atomic::compare_swap(expected, operand),
        _ => return None,
    })
}

/// The length of the word that a valid atomic updates.
#[inline(always)]
pub(crate) fn word_len(operation: u32) -> usize {
    if matches!(operation & !OP, SELVEDGE_TYPE_I32 | SELVEDGE_TYPE_U32) { 4 } else { 8 }
}

pub(crate) fn reduction(operation: u32) -> Result<(Reduction, Scalar)> {
    let refusal = || Err(unknown(operation, "an all-reduce", "a SELVEDGE_TYPE_*"));
    let reduction = match operation & OP {
        SELVEDGE_OP_SUM => Reduction::Sum,
        SELVEDGE_OP_MIN => Reduction::Min,
        SELVEDGE_OP_MAX => Reduction::Max,
        SELVEDGE_OP_AND => Reduction::And,
        SELVEDGE_OP_OR => Reduction::Or,
        SELVEDGE_OP_XOR => Reduction::Xor,
        SELVEDGE_OP_PRODUCT => Reduction::Product,
        SELVEDGE_OP_AVERAGE => Reduction::Average,
        _ => return refusal(),
    };
    scalar(operation).map_or_else(refusal, |scalar| Ok((reduction, scalar)))
}

pub(crate) fn array_atomic(operation: u32) -> Result<ArrayAtomic> {
    let refusal =
        || unknown(operation, "an array atomic", "a SELVEDGE_TYPE_*, of integers if it is bitwise");
    let op = match operation & OP {
        SELVEDGE_OP_SUM => ArrayOp::Sum,
        SELVEDGE_OP_MIN => ArrayOp::Min,
        SELVEDGE_OP_MAX => ArrayOp::Max,
        SELVEDGE_OP_AND => ArrayOp::And,
        SELVEDGE_OP_OR => ArrayOp::Or,
        SELVEDGE_OP_XOR => ArrayOp::Xor,
        SELVEDGE_OP_SWAP => ArrayOp::Swap,
        SELVEDGE_OP_COMPARE_SWAP => ArrayOp::CompareSwap,
        SELVEDGE_OP_PRODUCT => ArrayOp::Product,
        SELVEDGE_OP_LOAD => ArrayOp::Load,
        SELVEDGE_OP_LOGICAL_AND => ArrayOp::LogicalAnd,
        SELVEDGE_OP_LOGICAL_OR => ArrayOp::LogicalOr,
        SELVEDGE_OP_LOGICAL_XOR => ArrayOp::LogicalXor,
        SELVEDGE_OP_SWAP_IF_UNEQUAL => ArrayOp::SwapIfUnequal,
        SELVEDGE_OP_SWAP_IF_LESS => ArrayOp::SwapIfLess,
        SELVEDGE_OP_SWAP_IF_AT_MOST => ArrayOp::SwapIfAtMost,
        SELVEDGE_OP_SWAP_IF_GREATER => ArrayOp::SwapIfGreater,
        SELVEDGE_OP_SWAP_IF_AT_LEAST => ArrayOp::SwapIfAtLeast,
        SELVEDGE_OP_SWAP_MASKED => ArrayOp::SwapMasked,
        _ => return Err(refusal()),
    };
    scalar(operation).and_then(|scalar| ArrayAtomic::new(op, scalar)).ok_or_else(refusal)
}

fn scalar(operation: u32) -> Option<Scalar> {
    Some(match operation & !OP {
        SELVEDGE_TYPE_I8 => Scalar::I8,
        SELVEDGE_TYPE_U8 => Scalar::U8,
        SELVEDGE_TYPE_I16 => Scalar::I16,
        SELVEDGE_TYPE_U16 => Scalar::U16,
        SELVEDGE_TYPE_I32 => Scalar::I32,
        SELVEDGE_TYPE_U32 => Scalar::U32,
        SELVEDGE_TYPE_I64 => Scalar::I64,
        SELVEDGE_TYPE_U64 => Scalar::U64,
        SELVEDGE_TYPE_F32 => Scalar::F32,
        SELVEDGE_TYPE_F64 => Scalar::F64,
        SELVEDGE_TYPE_F16 => Scalar::F16,
        SELVEDGE_TYPE_BF16 => Scalar::BF16,
        _ => return None,
    })
}

#[cold]
#[inline(never)]
fn unknown(operation: u32, user: &str, types: &str) -> Failed {
    Failed::invalid(format_args!(
        "{user} has no operation {operation:#x}; join a SELVEDGE_OP_* that it takes with {types}"
    ))
}
