//! What each atomic operation does to each type.

use std::ffi::c_int;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering::SeqCst};

use crate::abi::*;
use crate::boundary::Result;
use crate::lock::hold;

/// Which of libfabric's three families of calls an atomic came through.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Family {
    Plain,
    Fetching,
    Comparing,
}

/// An element's size, if the operation is supported.
pub fn element_size(family: Family, datatype: c_int, op: c_int) -> Result<usize> {
    let size = match datatype {
        FI_INT8 | FI_UINT8 => 1,
        FI_INT16 | FI_UINT16 => 2,
        FI_INT32 | FI_UINT32 | FI_FLOAT => 4,
        FI_INT64 | FI_UINT64 | FI_DOUBLE => 8,
        _ => return Err(libc::EOPNOTSUPP),
    };
    let is_supported = match op {
        FI_BOR | FI_BAND | FI_BXOR | FI_MSWAP if datatype >= FI_FLOAT => false,
        FI_MIN..=FI_BXOR | FI_ATOMIC_WRITE => family != Family::Comparing,
        FI_ATOMIC_READ => family == Family::Fetching,
        FI_CSWAP..=FI_MSWAP => family == Family::Comparing,
        _ => false,
    };
    is_supported.then_some(size).ok_or(libc::EOPNOTSUPP)
}

/// The new value of an element, all as bits. `None` leaves it alone.
fn combine(datatype: c_int, op: c_int, [old, operand, compared]: [u64; 3]) -> Option<u64> {
    macro_rules! on {
        ($from_bits:expr, $to_bits:expr, $add:expr, $multiply:expr) => {{
            let [old, new, compared] = [old, operand, compared].map($from_bits);
            let (has_old, has_new) = (old != $from_bits(0), new != $from_bits(0));
            let truth = |is_true: bool| Some($to_bits(i8::from(is_true) as _));
            let replaces = match op {
                FI_SUM => return Some($to_bits($add(old, new))),
                FI_PROD => return Some($to_bits($multiply(old, new))),
                FI_LOR => return truth(has_old || has_new),
                FI_LAND => return truth(has_old && has_new),
                FI_LXOR => return truth(has_old != has_new),
                FI_MIN => new < old,
                FI_MAX => new > old,
                FI_CSWAP => compared == old,
                FI_CSWAP_NE => compared != old,
                FI_CSWAP_LE => compared <= old,
                FI_CSWAP_LT => compared < old,
                FI_CSWAP_GE => compared >= old,
                FI_CSWAP_GT => compared > old,
                _ => op == FI_ATOMIC_WRITE,
            };
            replaces.then_some(operand)
        }};
        ($integer:ident) => {
            on!(
                |bits: u64| bits as $integer,
                |it: $integer| it as u64,
                $integer::wrapping_add,
                $integer::wrapping_mul
            )
        };
        ($float:ident as $bits:ident) => {
            on!(
                |bits: u64| $float::from_bits(bits as $bits),
                |it: $float| it.to_bits() as u64,
                std::ops::Add::add,
                std::ops::Mul::mul
            )
        };
    }
    match (op, datatype) {
        (FI_BOR, _) => Some(old | operand),
        (FI_BAND, _) => Some(old & operand),
        (FI_BXOR, _) => Some(old ^ operand),
        (FI_MSWAP, _) => Some(operand & compared | old & !compared),
        (_, FI_INT8) => on!(i8),
        (_, FI_UINT8) => on!(u8),
        (_, FI_INT16) => on!(i16),
        (_, FI_UINT16) => on!(u16),
        (_, FI_INT32) => on!(i32),
        (_, FI_UINT32) => on!(u32),
        (_, FI_INT64) => on!(i64),
        (_, FI_FLOAT) => on!(f32 as u32),
        (_, FI_DOUBLE) => on!(f64 as u64),
        _ => on!(u64),
    }
}

/// The processor cannot update these atomically, so they take turns.
static MISALIGNED: Mutex<()> = Mutex::new(());

/// Updates `len` bytes of elements, and appends their old values to `old_values`.
///
/// `arguments` has the operands, and then the values to compare with. Absent ones count as zero.
///
/// # Safety
/// `target` must have `len` bytes that can be read, and written unless the operation only reads.
pub unsafe fn update(
    (datatype, op, size): (c_int, c_int, usize),
    (target, len): (*mut u8, usize),
    arguments: &[u8],
    old_values: &mut Vec<u8>,
) {
    macro_rules! on {
        ($word:ident, $atomic:ident) => {
            for at in (0..len / size).map(|index| index * size) {
                let argument = |at: usize| {
                    let bytes = arguments.get(at..).and_then(<[u8]>::first_chunk);
                    bytes.map_or(0, |&bytes| $word::from_ne_bytes(bytes) as u64)
                };
                let (operand, compared) = (argument(at), argument(len + at));
                let change = |old: $word| {
                    combine(datatype, op, [old as u64, operand, compared]).map(|new| new as $word)
                };
                let element = target.wrapping_add(at).cast::<$word>();
                let old = if element.addr().is_multiple_of(size) {
                    // SAFETY: it is aligned, and within the caller's bytes.
                    let element = unsafe { $atomic::from_ptr(element) };
                    element.fetch_update(SeqCst, SeqCst, change).unwrap_or_else(|old| old)
                } else {
                    let _turn = hold(&MISALIGNED);
                    // SAFETY: it is within the caller's bytes.
                    let old = unsafe { element.read_unaligned() };
                    // SAFETY: the same.
                    change(old).inspect(|&new| unsafe { element.write_unaligned(new) });
                    old
                };
                old_values.extend(old.to_ne_bytes());
            }
        };
    }
    match size {
        1 => on!(u8, AtomicU8),
        2 => on!(u16, AtomicU16),
        4 => on!(u32, AtomicU32),
        _ => on!(u64, AtomicU64),
    }
}
