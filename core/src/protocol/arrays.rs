//! Accepts array atomics.

use super::Protocol;
use crate::link::Link;
use crate::memory::Memory;
use crate::rma::Verb;
use crate::{Access, ArrayAtomic, Error, ErrorKind, MAX_ARRAY_BYTES, Notify, Request, error};

#[cold]
fn misfit(atomic: ArrayAtomic, len: usize) -> Error {
    let text = format!(
        "{len} bytes do not suit {atomic:?}; give one buffer, writable for a fetch, with at most \
         {MAX_ARRAY_BYTES} bytes of whole operands, and then as many of any comparands"
    );
    error::new(ErrorKind::InvalidInput, text)
}

impl<L: Link, M: Memory> Protocol<L, M> {
    #[inline]
    pub fn try_array_atomic(
        &mut self,
        access: Access,
        atomic: ArrayAtomic,
        operands: &[u8],
    ) -> Result<(), Error> {
        if !atomic.takes(operands.len()) {
            return Err(self.count_failure(access.peer, misfit(atomic, operands.len())));
        }
        self.try_access(access, Verb::UpdateArray(atomic), operands)
    }

    pub fn array_atomic(
        &mut self,
        access: Access,
        (atomic, fetches): (ArrayAtomic, bool),
        mut memory: M,
        notify: Notify,
    ) -> Request {
        let len = memory.source_len();
        if atomic.takes(len) && memory.parts() == 1 && (!fetches || memory.single_sink().is_some())
        {
            let (verb, local) = match fetches {
                true => (Verb::FetchArray(atomic), None),
                false => (Verb::UpdateArray(atomic), Some(memory.source(0))),
            };
            return self.start_access(access, verb, (memory, local), notify);
        }
        self.start_notified(&access, memory, notify).map_or_else(
            |refused| refused,
            |op| {
                let request = self.requests[op].request();
                self.requests.fail(op, misfit(atomic, len));
                request
            },
        )
    }
}
