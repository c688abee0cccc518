//! Puts a message into a receive's buffer, and completes the receive.

use super::{Requests, Slot, complete};
use crate::copy::copy;
use crate::memory::{Cursor, Memory, Span};
use crate::{ErrorKind, Status, cold, error};

impl<M: Memory> Requests<M> {
    /// Completes a receive with a payload that is at hand. False if the receive has failed for want
    /// of memory instead, which leaves the message for another. The payload is shorter than the
    /// status says if an earlier receive truncated it and handed it back.
    ///
    /// `on_success` runs before the copy if it can, so that the caller keeps no value across that.
    ///
    /// # Safety
    /// `payload` must be valid for reading, and apart from the receive's buffer.
    #[inline(always)]
    pub unsafe fn fill(
        &mut self,
        receive: Slot,
        (status, arrival): (&Status, u64),
        payload: Span,
        on_success: impl FnOnce(),
    ) -> bool {
        let records = &mut self.records[..];
        let record = &mut records[receive as usize];
        record.set_status(status);
        record.order = arrival;
        match record.memory.single_sink() {
            Some(buffer) if payload.len() == status.len && status.len <= buffer.len() => {
                on_success();
                // SAFETY: the buffer has one part, and the copy below fills this much of it.
                unsafe { record.memory.set_single_filled(payload.len()) };
                complete(records, &mut self.completed, receive);
                // SAFETY: the caller vouches for the payload, and it fits.
                unsafe { copy(payload.as_ptr(), buffer.as_ptr(), payload.len()) };
                true
            }
            _ => {
                cold();
                // SAFETY: the caller vouches for the payload.
                unsafe { self.scatter(receive, payload) }.then(on_success).is_some()
            }
        }
    }

    /// The same for a buffer that has yet to be allocated, is a list, is too short, or absorbs.
    ///
    /// # Safety
    /// As for `fill`.
    #[inline(never)]
    unsafe fn scatter(&mut self, receive: Slot, payload: Span) -> bool {
        let record = &mut self[receive];
        let Status { immediate, len, .. } = record.status();
        // SAFETY: the caller vouches for the payload.
        if payload.len() == len && unsafe { record.memory.absorb(immediate, payload) } {
            self.succeed(receive);
            return true;
        }
        let Some(len) = self.make_room(receive) else { return false };
        let len = len.min(payload.len());
        // SAFETY: the caller vouches for the payload, and the receive has room for this much of it.
        unsafe {
            Cursor::default().scatter(payload.part(0, len), &mut self[receive].memory);
            self.finish_receive(receive, len);
        }
        true
    }

    /// How much of the message in its status a receive has room for, once any buffer has been
    /// allocated. `None` if that failed, and the receive with it.
    pub fn make_room(&mut self, receive: Slot) -> Option<usize> {
        let record = &mut self[receive];
        let len = record.len;
        if record.allocates {
            let Some(memory) = M::allocate(len) else {
                let text = format!(
                    "cannot allocate {len} bytes for a message; it is still queued, and a receive \
                     with a shorter buffer will truncate it"
                );
                self.fail(receive, error::new(ErrorKind::OutOfMemory, text));
                return None;
            };
            record.memory = memory;
        }
        Some(record.capacity().unwrap_or(0).min(len))
    }

    /// # Safety
    /// The first `len` bytes of the receive's buffer must have been written.
    pub unsafe fn finish_receive(&mut self, receive: Slot, len: usize) {
        let record = &mut self[receive];
        // SAFETY: the caller wrote that much.
        unsafe { record.memory.set_filled(len) };
        let result =
            if len < record.len { Err(error::truncated(record.status(), len)) } else { Ok(()) };
        self.finish(receive, result);
    }
}
