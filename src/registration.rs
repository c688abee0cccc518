//! The program's own memory, registered once.

use std::fmt;
use std::ptr::NonNull;

use selvedge_core::memory::Span;

use crate::{Context, Error, SharedBuffer};

/// Keeps memory registered that the program goes on owning. [`Context::register_raw`] makes one.
#[must_use = "dropping it ends the registration"]
pub struct Registration {
    _inner: selvedge_transports::Registration,
}

impl Context {
    /// Takes over memory of the program's, such as a vector or a mapping, and registers it.
    ///
    /// Split the result into as many buffers as are needed. Each RDMA adapter registers all of it once, at
    /// its first use, and then sends, receives and accesses use it where it lies. `memory` is dropped with
    /// the last of those buffers.
    ///
    /// ```
    /// let context = selvedge::Context::new()?;
    /// let mut pool = context.register(vec![0_u8; 1 << 20])?;
    /// let blocks: Vec<_> = (0..256).rev().map(|block| pool.split_off(block * 4096)).collect();
    /// assert!(blocks.iter().all(|block| block.len() == 4096));
    /// # Ok::<(), selvedge::Error>(())
    /// ```
    pub fn register(
        &self,
        memory: impl AsMut<[u8]> + Send + 'static,
    ) -> Result<SharedBuffer, Error> {
        let host = self.host()?;
        // SAFETY: the buffer drops the registration before the memory.
        Ok(SharedBuffer::adopt(memory, |bytes| unsafe {
            selvedge_transports::Registration::new(&host.rdma, bytes)
        }))
    }

    /// The same for memory that the caller goes on owning. Any buffer that lies within it then counts as registered.
    ///
    /// # Safety
    /// Nothing may free, unmap or remap the memory, or give its pages back, until the result has been dropped.
    pub unsafe fn register_raw(
        &self,
        start: NonNull<u8>,
        len: usize,
    ) -> Result<Registration, Error> {
        let (host, bytes) = (self.host()?, Span::new(start.as_ptr(), len));
        // SAFETY: the caller keeps the bytes on their pages.
        let _inner = unsafe { selvedge_transports::Registration::new(&host.rdma, bytes) };
        Ok(Registration { _inner })
    }
}

impl fmt::Debug for Registration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Registration")
    }
}
