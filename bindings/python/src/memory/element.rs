//! What a buffer's items are.

use selvedge::Scalar;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Element {
    Number(Scalar),
    Bool,
    /// A pair of these.
    Complex(Scalar),
    /// Pointers to Python objects, which mean nothing to a peer and must never be overwritten.
    Object,
    /// Anything else, such as a record or a number in the other byte order.
    Opaque,
}

impl Element {
    /// From a format of the `struct` module.
    pub fn of_format(format: &[u8], size: usize) -> Self {
        let own_order = if cfg!(target_endian = "little") { b'<' } else { b'>' };
        let code = match format {
            [order, code @ ..] if [b'@', b'=', own_order].contains(order) => code,
            code => code,
        };
        match code {
            [b'b' | b'h' | b'i' | b'l' | b'q' | b'n'] => Self::signed(size),
            [b'B' | b'H' | b'I' | b'L' | b'Q' | b'N'] => Self::unsigned(size),
            [b'e' | b'f' | b'd'] => Self::float(size),
            [b'Z', b'e' | b'f' | b'd'] | [b'F' | b'D'] => Self::complex(size),
            [b'?'] => Self::Bool,
            // A record has its fields' names between colons.
            _ if code.split(|&it| it == b':').step_by(2).any(|it| it.contains(&b'O')) => {
                Self::Object
            }
            _ => Self::Opaque,
        }
    }

    pub fn signed(size: usize) -> Self {
        Self::among(&[Scalar::I8, Scalar::I16, Scalar::I32, Scalar::I64], size)
    }

    pub fn unsigned(size: usize) -> Self {
        Self::among(&[Scalar::U8, Scalar::U16, Scalar::U32, Scalar::U64], size)
    }

    pub fn float(size: usize) -> Self {
        Self::among(&[Scalar::F16, Scalar::F32, Scalar::F64], size)
    }

    pub fn complex(size: usize) -> Self {
        match Self::float(size / 2) {
            Self::Number(part) => Self::Complex(part),
            other => other,
        }
    }

    fn among(scalars: &[Scalar], size: usize) -> Self {
        scalars.iter().find(|it| it.size() == size).map_or(Self::Opaque, |&it| Self::Number(it))
    }
}
