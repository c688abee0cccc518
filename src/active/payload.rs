//! What a send with no completion is given.

use bytes::Bytes;
use selvedge_core::memory::try_copy;

use crate::{Buffer, Error, SharedBuffer};

/// Bytes for a send that has no completion. Make one with `into()`.
///
/// A slice is copied: to the link if it can go at once, and otherwise to a queue. Anything that
/// makes a [`Buffer`] is kept until it has been sent, and then dropped.
#[derive(Debug)]
pub struct Payload<'a>(Result<&'a [u8], Buffer>);

impl Payload<'_> {
    /// Tries `now`, and if that declines, gives `later` a buffer.
    #[inline(always)]
    pub(super) fn send<T>(
        self,
        with: &mut T,
        now: impl FnOnce(&mut T, &[u8]) -> bool,
        later: impl FnOnce(&mut T, Buffer) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let bytes = self.0.as_ref().map_or_else(Buffer::as_slice, |bytes| Some(bytes));
        if bytes.is_some_and(|bytes| now(with, bytes)) {
            return Ok(());
        }
        later(with, self.0.map_or_else(Ok, |bytes| try_copy(bytes).map(Buffer::from))?)
    }
}

impl<'a> From<&'a [u8]> for Payload<'a> {
    #[inline]
    fn from(bytes: &'a [u8]) -> Self {
        Self(Ok(bytes))
    }
}

impl<'a, const N: usize> From<&'a [u8; N]> for Payload<'a> {
    #[inline]
    fn from(bytes: &'a [u8; N]) -> Self {
        Self(Ok(bytes))
    }
}

macro_rules! from_owned {
    ($($kind:ty),*) => {$(
        impl From<$kind> for Payload<'_> {
            #[inline]
            fn from(bytes: $kind) -> Self {
                Self(Err(bytes.into()))
            }
        }
    )*};
}

from_owned!(Vec<u8>, Bytes, SharedBuffer, Buffer);
