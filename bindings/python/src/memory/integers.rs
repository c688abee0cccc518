//! Offsets and lengths, from an array or a sequence.

use pyo3::prelude::*;
use pyo3::types::{PyList, PyRange, PyTuple};
use selvedge::Scalar;

use super::{Element, Use, View};
use crate::error::invalid;

/// Reads up to `most` of them, with no Python object for an array's items. Errors call them `name`.
pub fn integers(object: &Bound<'_, PyAny>, name: &str, most: usize) -> PyResult<Vec<usize>> {
    let check_count = |count| match count <= most {
        true => Ok(()),
        false => Err(invalid(format!("`{name}` has {count} numbers; give at most {most}"))),
    };
    let negative = || invalid(format!("`{name}` has a negative number; count from 0"));
    if object.is_instance_of::<PyList>()
        || object.is_instance_of::<PyTuple>()
        || object.is_instance_of::<PyRange>()
    {
        check_count(object.len()?)?;
        let number = |item: PyResult<Bound<'_, PyAny>>| {
            usize::try_from(item?.extract::<i64>()?).map_err(|_| negative())
        };
        return object.try_iter()?.map(number).collect();
    }
    let view = View::of(object, Use::Read)?;
    check_count(view.len / view.item_size.max(1))?;
    macro_rules! read {
        ($($scalar:ident: $kind:ty),*) => {
            match view.element {
                $(Element::Number(Scalar::$scalar) => {
                    let items = view.bytes().as_chunks().0.iter();
                    items.map(|&it| usize::try_from(<$kind>::from_ne_bytes(it) as i128).ok()).collect()
                })*
                _ if view.len == 0 => Some(Vec::new()),
                _ => return Err(invalid(format!("`{name}` is not of integers; give it such a type"))),
            }
        };
    }
    let numbers: Option<_> =
        read!(I8: i8, U8: u8, I16: i16, U16: u16, I32: i32, U32: u32, I64: i64, U64: u64);
    numbers.ok_or_else(negative)
}
