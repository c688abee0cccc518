//! The calls that make regions.

use std::ptr::NonNull;

use selvedge_core::memory::Span;
use selvedge_transports::Registration;

use crate::region::Backing;
use crate::storage::Heap;
use crate::{Context, Error, Region, RegionOptions};

impl Context {
    /// Makes a region of `len` zeroed bytes, aligned to a page. Peers of the same user on this host
    /// map it, and then need nothing more of this process. It takes a descriptor.
    pub fn allocate_region(
        &self,
        len: usize,
        options: impl Into<RegionOptions>,
    ) -> Result<Region, Error> {
        self.regions().allocate(len, options.into())
    }

    /// Makes a region of a vector's bytes, which [`Region::into_vec`] gives back. Puts and gets on this
    /// host need no progress from this side, wherever the kernel lets one process copy to another.
    ///
    /// It leaves the vector empty, or after an error as it was.
    pub fn register_region(
        &self,
        bytes: &mut Vec<u8>,
        options: impl Into<RegionOptions>,
    ) -> Result<Region, Error> {
        self.regions().add(options.into(), || {
            let heap = Heap::new(std::mem::take(bytes));
            (heap.0.filled(), Backing::Heap(heap.into()), None)
        })
    }

    /// The same for memory that the caller goes on owning. Until it is revoked it also counts as
    /// [registered](Self::register_raw), for this side's own sends and accesses.
    ///
    /// # Safety
    /// The memory must be initialized, and valid on any thread, until the region has been dropped,
    /// its revocation has completed and its watches have ended. Until then no reference to it may
    /// exist that a peer's rights could break. It need be writable only if peers or the region's
    /// own calls write it.
    pub unsafe fn register_region_raw(
        &self,
        start: NonNull<u8>,
        len: usize,
        options: impl Into<RegionOptions>,
    ) -> Result<Region, Error> {
        let bytes = Span::new(start.as_ptr(), len);
        // SAFETY: the caller keeps the memory until the revocation, whose end drops this.
        let registration =
            self.host().ok().map(|host| unsafe { Registration::new(&host.rdma, bytes) });
        self.regions().add(options.into(), || (bytes, Backing::Callers, registration))
    }

    /// A region of this process's first `len` addresses, in which an offset is an address. It suits a
    /// runtime whose peers are told of memory as it comes and goes, as with MPI's dynamic windows. No
    /// adapter can register it, so between hosts every access needs this side's progress.
    ///
    /// # Safety
    /// Whatever peers or the region's own calls touch must be as [`register_region_raw`](Self::register_region_raw)
    /// requires. So every peer that has the key must be trusted with the whole process.
    pub unsafe fn register_address_space(
        &self,
        len: usize,
        options: impl Into<RegionOptions>,
    ) -> Result<Region, Error> {
        let bytes =
            Span::new(std::ptr::with_exposed_provenance_mut(0), len.min(isize::MAX as usize));
        self.regions().add(options.into(), || (bytes, Backing::Callers, None))
    }
}
