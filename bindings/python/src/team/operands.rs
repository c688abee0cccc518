//! A collective's buffers, and what its numbers are.

use std::sync::Arc;

use pyo3::prelude::*;
use selvedge::{Buffer, Handle, Operation, Reduction, Scalar};

use crate::error::invalid;
use crate::host::Host;
use crate::memory::{Element, Loans, Use, View, integers};
use crate::wait::Transfer;

/// An input and an output that do not overlap. Either may be missing, as off a root.
pub struct Operands {
    pub input: Option<View>,
    pub output: Option<View>,
}

impl Operands {
    pub fn new(data: Option<&Bound<'_, PyAny>>, out: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        let input = data.map(|it| View::of(it, Use::Read)).transpose()?;
        let output = out.map(|it| View::of(it, Use::Write)).transpose()?;
        let overlapping = input.as_ref().zip(output.as_ref()).filter(|(a, b)| a.overlaps(b));
        let copy = overlapping.map(|(input, _)| input.copied()).transpose()?;
        Ok(Self { input: copy.or(input), output })
    }

    /// Starts a collective on the input's bytes and the output's.
    pub fn start(
        self,
        host: &Arc<Host>,
        start: impl FnOnce(&Handle, Buffer, Buffer) -> Operation,
    ) -> Transfer {
        let has_input = self.input.is_some();
        let loans = Loans::of_all(self.input.into_iter().chain(self.output));
        Transfer::new(host, loans, |handle, both| {
            let mut parts = both.into_parts().into_iter();
            let input = has_input.then(|| parts.next()).flatten().unwrap_or_default();
            start(handle, input, parts.next().unwrap_or_default())
        })
    }

    pub fn reduction(&self, op: &str) -> PyResult<(Reduction, Scalar)> {
        let mut elements = [&self.input, &self.output].into_iter().flatten().map(|it| it.element);
        let element = elements.next().unwrap_or(Element::Opaque);
        if elements.any(|other| other != element) {
            return Err(invalid(
                "the input and the output are of different types; give both the same",
            ));
        }
        reduction(op, element)
    }
}

fn reduction(op: &str, element: Element) -> PyResult<(Reduction, Scalar)> {
    use Reduction::{And, Average, Max, Min, Or, Product, Sum, Xor};
    let reduction = match op {
        "sum" => Sum,
        "product" => Product,
        "min" => Min,
        "max" => Max,
        "and" => And,
        "or" => Or,
        "xor" => Xor,
        "average" => Average,
        _ => {
            let choices = "sum, product, min, max, and, or, xor or average";
            return Err(invalid(format!("`op` is {op:?}; use {choices}")));
        }
    };
    match (element, reduction) {
        (Element::Number(scalar), _) | (Element::Complex(scalar), Sum | Average) => {
            Ok((reduction, scalar))
        }
        (Element::Bool, Min | Max | And | Or | Xor) => Ok((reduction, Scalar::U8)),
        (Element::Bool, _) => {
            Err(invalid(format!("booleans have no {op}; use and, or, or integers")))
        }
        (Element::Complex(_), _) => {
            Err(invalid(format!("complex numbers have no {op}; use sum or average")))
        }
        _ => Err(invalid(
            "the buffer's items are not numbers that can be reduced; give integers or floats of up \
             to 64 bits, in this machine's byte order",
        )),
    }
}

/// The length in bytes of each of `ranks` blocks of a buffer. With no `counts` they are equal.
pub fn block_lens(
    view: Option<&View>,
    counts: Option<&Bound<'_, PyAny>>,
    name: &str,
    ranks: usize,
) -> PyResult<Vec<usize>> {
    let (len, item_size) = view.map_or((0, 1), |view| (view.len, view.item_size.max(1)));
    let counts = match counts {
        Some(counts) => integers(counts, name, ranks)?,
        None => vec![len / item_size / ranks; ranks],
    };
    Ok(counts.into_iter().map(|count| count.saturating_mul(item_size)).collect())
}
