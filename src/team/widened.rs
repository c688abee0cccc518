//! Averages `f16` as `f32`. Its range is so narrow that the sum of ordinary values overflows, and
//! dividing first would flush small ones to zero.

use half::f16;
use selvedge_core::error;
use selvedge_core::memory::Span;

use super::Call;
use crate::{Error, ErrorKind};

pub(super) struct Widened {
    /// The program's own input and output.
    source: Span,
    data: Span,
    /// The same as `f32`, end to end. The call's spans are parts of it.
    all: Span,
    _owner: Vec<f32>,
}

impl Widened {
    pub fn put_in(call: &mut Call) -> Result<(), Error> {
        let (inputs, outputs) = (call.source.len() / 2, call.data.len() / 2);
        let mut numbers = Vec::new();
        numbers.try_reserve_exact(inputs + outputs).map_err(|_| {
            let text = "there is no memory to average these `f16` as `f32`; use shorter calls";
            error::new(ErrorKind::OutOfMemory, text)
        })?;
        numbers.resize(inputs + outputs, 0.0);
        let all = Span::new(numbers.as_mut_ptr().cast(), 4 * numbers.len());
        let widened = Some(Self { source: call.source, data: call.data, all, _owner: numbers });
        (call.source, call.data) = (all.part(0, 4 * inputs), all.part(4 * inputs, 4 * outputs));
        call.block_len *= 2;
        (call.len, call.extras.get_or_insert_default().widened) = (2 * call.len, widened);
        Ok(())
    }

    /// Reads the input, which is the output too if the call has no other.
    ///
    /// # Safety
    /// The program's spans must be valid, and no transfer may be using the call's.
    pub unsafe fn load(&self) {
        let input = if self.source.is_empty() { self.data } else { self.source };
        // SAFETY: the caller keeps the input readable.
        let halves = unsafe { input.as_slice() }.as_chunks().0;
        for (at, half) in halves.iter().enumerate() {
            // SAFETY: there is an aligned `f32` for each number of the input.
            unsafe {
                self.all.as_ptr().cast::<f32>().add(at).write(f16::from_ne_bytes(*half).to_f32())
            };
        }
    }

    /// # Safety
    /// As for `load`.
    pub unsafe fn store(&self) {
        // SAFETY: it is this value's own, and nothing is writing it.
        let results = unsafe { self.all.part(2 * self.source.len(), usize::MAX).as_slice() };
        for (at, wide) in results.as_chunks().0.iter().map(|it| f32::from_ne_bytes(*it)).enumerate()
        {
            let place = self.data.part(2 * at, 2).as_ptr().cast::<[u8; 2]>();
            // SAFETY: the output is writable, and has two bytes for each result.
            unsafe { place.write(f16::from_f32(wide).to_ne_bytes()) };
        }
    }
}
