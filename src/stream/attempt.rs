//! The reads, writes and flushes of a stream, as things that may have to wait.

use std::io::{IoSlice, IoSliceMut};
use std::iter;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::Relaxed;

use selvedge_core::memory::Span;
use selvedge_core::pipe::Bell;

use super::ends::Ends;
use super::waiting::Waiters;
use crate::Error;

/// Something to do to a stream, that may have to wait.
pub(super) trait Attempt {
    /// For errors, before "the stream".
    const VERB: &'static str;

    /// `None` if it has to wait.
    fn make(&mut self, ends: &Ends) -> Option<Result<usize, Error>>;
    /// Whether `make` is worth another try. It takes no lock and writes nothing.
    fn is_ready(ends: &Ends) -> bool;
    fn place(ends: &Ends) -> (&Waiters, &Bell) {
        (&ends.writing, ends.outgoing.writers_bell())
    }
    /// The program is told that it did not happen.
    fn give_up(&self, _: &Ends) {}
}

/// Invariant: the span is borrowed exclusively for `'a`.
pub(super) struct Read<'a>(Span, PhantomData<&'a mut [u8]>);
pub(super) struct ReadVectored<'a, 'b>(pub &'a mut [IoSliceMut<'b>]);
pub(super) struct Write<'a>(pub &'a [IoSlice<'a>]);
pub(super) struct Flush;

impl<'a> Read<'a> {
    #[inline]
    pub fn into(buffer: &'a mut [u8]) -> Self {
        Self(Span::new(buffer.as_mut_ptr(), buffer.len()), PhantomData)
    }

    #[cfg(feature = "tokio")]
    pub fn into_unfilled(buffer: &'a mut [std::mem::MaybeUninit<u8>]) -> Self {
        Self(Span::new(buffer.as_mut_ptr().cast(), buffer.len()), PhantomData)
    }
}

impl Attempt for Read<'_> {
    const VERB: &'static str = "read from";

    #[inline]
    fn make(&mut self, ends: &Ends) -> Option<Result<usize, Error>> {
        // SAFETY: the type's invariant.
        unsafe { ends.try_read(iter::once(self.0)) }
    }

    #[inline]
    fn is_ready(ends: &Ends) -> bool {
        ends.is_readable()
    }

    fn place(ends: &Ends) -> (&Waiters, &Bell) {
        (&ends.reading, ends.incoming.readers_bell())
    }
}

impl Attempt for ReadVectored<'_, '_> {
    const VERB: &'static str = "read from";

    fn make(&mut self, ends: &Ends) -> Option<Result<usize, Error>> {
        let buffers = self.0.iter_mut().map(|buffer| Span::new(buffer.as_mut_ptr(), buffer.len()));
        // SAFETY: they are borrowed exclusively.
        unsafe { ends.try_read(buffers) }
    }

    fn is_ready(ends: &Ends) -> bool {
        Read::is_ready(ends)
    }

    fn place(ends: &Ends) -> (&Waiters, &Bell) {
        Read::place(ends)
    }
}

impl Attempt for Write<'_> {
    const VERB: &'static str = "write to";

    #[inline]
    fn make(&mut self, ends: &Ends) -> Option<Result<usize, Error>> {
        ends.try_write(self.0)
    }

    #[inline]
    fn is_ready(ends: &Ends) -> bool {
        ends.is_writable()
    }

    fn give_up(&self, ends: &Ends) {
        ends.has_more_to_write.store(false, Relaxed);
    }
}

impl Attempt for Flush {
    const VERB: &'static str = "flush of";

    fn make(&mut self, ends: &Ends) -> Option<Result<usize, Error>> {
        // The other way round, a reader that took the last bytes and left in between would fail it.
        let is_cut_off = ends.is_cut_off();
        if ends.is_flushed() { Some(Ok(0)) } else { is_cut_off.then(|| Err(ends.broken())) }
    }

    fn is_ready(ends: &Ends) -> bool {
        ends.is_flushed() || ends.is_cut_off()
    }
}
