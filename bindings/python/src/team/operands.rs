//! A collective's buffers, and what its numbers are.

use pyo3::prelude::*;
use selvedge::{Buffer, Reduction, Scalar};

use crate::error::invalid;
use crate::memory::{Element, Loans, Use, View, integers};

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

    /// Gives the input's bytes and the output's, which `loans` then keeps alive.
    pub fn lend(self, loans: &mut Loans) -> (Buffer, Buffer) {
        let mut lend = |view: Option<View>| view.map_or_else(Buffer::default, |it| loans.lend(it));
        (lend(self.input), lend(self.output))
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
