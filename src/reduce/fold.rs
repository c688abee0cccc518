//! A receive that reduces its message where that lies, in a ring or a link's buffer, with no copy.

use selvedge_core::memory::Span;

use super::Operands;
use super::Reduction;
use crate::Scalar;

/// What is left of a piece that is being reduced. The three spans have one length.
#[derive(Clone, Copy)]
pub(crate) struct Fold {
    pub(crate) how: (Reduction, Scalar),
    /// The immediate data of the piece's messages. No other is reduced.
    pub(crate) stamp: u64,
    pub(crate) own: Span,
    /// It is `own`, or apart from it.
    pub(crate) into: Span,
    /// Where a message lands that does not come whole. It is apart from `own`, and may be `into`.
    pub(crate) room: Span,
}

impl Fold {
    pub fn room(&self) -> Span {
        self.room
    }

    /// Reduces the piece's next numbers with `payload`, and says whether that could be such numbers.
    ///
    /// # Safety
    /// All the spans must be valid, and `payload` must be apart from them, or start the room.
    pub unsafe fn absorb(&mut self, immediate: Option<u64>, payload: Span) -> bool {
        let ((reduction, scalar), len) = (self.how, payload.len());
        if immediate != Some(self.stamp) || len > self.room.len() || len % scalar.size() != 0 {
            return false;
        }
        // Reductions commute, so a payload that has landed in `into` can be the first operand.
        let (own, other) = match payload.as_ptr() == self.into.as_ptr() {
            true => (payload, self.own.part(0, len)),
            false => (self.own, payload),
        };
        // SAFETY: the caller vouches for the spans, and only the first operand can be `into`.
        reduction.combine(scalar, unsafe { Operands::new(self.into, own, other) });
        [self.own, self.into, self.room] =
            [self.own, self.into, self.room].map(|span| span.part(len, usize::MAX));
        true
    }
}
