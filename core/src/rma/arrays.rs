//! The target's side of array atomics: performing them, and sending their old values back.

use std::collections::VecDeque;

use super::frames::{ARRAY_WEIGHT, MAX_ASKED};
use crate::frame::{Header, kind};
use crate::link::Link;
use crate::memory::Span;
use crate::port::Port;
use crate::{ArrayAtomic, Violation};

#[derive(Default)]
pub(super) struct Arrays {
    old_values: Vec<u8>,
    /// The answers that the link had no room for, each with its id.
    unsent: VecDeque<(u64, Box<[u8]>)>,
}

impl Arrays {
    /// With an `id`, the old values go back under that.
    ///
    /// # Safety
    /// As for [`ArrayAtomic::apply`].
    pub unsafe fn perform<L: Link>(
        &mut self,
        port: &mut Port<L>,
        (atomic, to, operands): (ArrayAtomic, *mut u8, Span),
        id: Option<u64>,
    ) -> Result<(), Violation> {
        // Fetches that were cancelled no longer count against the initiator's own limit.
        if self.unsent.len() > 4 * MAX_ASKED / ARRAY_WEIGHT {
            return Err("it asks for old values and reads none");
        }
        // SAFETY: the caller vouches for both places.
        unsafe { atomic.apply(to, operands, &mut self.old_values) };
        let Some(id) = id else { return Ok(()) };
        if self.owes() || !port.put_frame(Header::new(kind::FETCHED, id, 0), &self.old_values) {
            self.unsent.push_back((id, self.old_values[..].into()));
        }
        if self.owes() || port.is_held() {
            port.set_busy(true);
        }
        Ok(())
    }

    #[inline]
    pub fn owes(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// Says whether the link took any.
    pub fn send<L: Link>(&mut self, port: &mut Port<L>) -> bool {
        let before = self.unsent.len();
        while let Some((id, old)) = self.unsent.front()
            && port.put_frame(Header::new(kind::FETCHED, *id, 0), old)
        {
            self.unsent.pop_front();
        }
        self.unsent.len() < before
    }

    pub fn trim(&mut self) {
        self.old_values = Vec::new();
        self.unsent.shrink_to_fit();
    }
}
