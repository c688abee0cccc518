//! The memory of a region that peers on this host can map: a file of its own, never reused.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use selvedge_core::link::Link;
use selvedge_core::memory::Span;

use crate::AnyLink;
use crate::Backoff;
use crate::host::explain;
use crate::shm::arena::check_fits_machine;
use crate::shm::{Mapping, create_file};
use crate::transport::Kind;

/// After the bytes, in a line of its own, is the count of the owner's watches.
const LINE: usize = 128;

pub struct RegionMemory {
    mapping: Mapping,
    len: usize,
    /// The owner's, for passing on.
    file: Option<OwnedFd>,
}

fn file_len(len: usize) -> io::Result<usize> {
    let len = len.checked_next_multiple_of(LINE).and_then(|len| len.checked_add(LINE));
    len.ok_or(io::ErrorKind::OutOfMemory.into())
}

impl RegionMemory {
    pub fn new(len: usize) -> Result<Self, String> {
        let make = || {
            check_fits_machine(len)?;
            let file = create_file("selvedge-region", file_len(len)? as u64)?;
            let mapping = Mapping::of_file(&file, 0, file_len(len)?)?;
            io::Result::Ok(Self { mapping, len, file: Some(file) })
        };
        make().map_err(explain)
    }

    /// Gives the number by which the peer can `adopt` it, or `None` if that peer may not map it.
    /// `WouldBlock` means that `backoff` wants another try.
    pub fn share(&self, link: &mut AnyLink, backoff: &mut Backoff) -> Option<io::Result<u64>> {
        let Kind::Shm(link) = &mut link.0 else { return None };
        let file = self.file.as_ref().filter(|_| link.direct().is_some())?;
        Some(backoff.pass(|| link.pass_file(file)))
    }

    pub fn adopt(link: &mut AnyLink, number: u64, len: u64) -> io::Result<Self> {
        let len = usize::try_from(len).map_err(io::Error::other)?;
        let mapping = Mapping::of_file(link.take_file(number)?, 0, file_len(len)?)?;
        Ok(Self { mapping, len, file: None })
    }

    pub fn bytes(&self) -> Span {
        Span::new(self.mapping.base(), self.len)
    }

    pub fn watches(&self) -> &AtomicU32 {
        // SAFETY: it is an aligned word of the mapping.
        unsafe { AtomicU32::from_ptr(self.mapping.base().add(self.mapping.len() - LINE).cast()) }
    }

    /// Keeps the bytes where they are, and out of the reach of all others who map the file.
    pub fn sever(&self) -> io::Result<()> {
        let (Some(file), base, len) = (&self.file, self.mapping.base(), self.mapping.len()) else {
            return Ok(());
        };
        // SAFETY: `new` mapped all of this file.
        unsafe { self.mapping.unshare(file.as_fd()) }?;
        for offset in (0..len).step_by(rustix::param::page_size()) {
            // SAFETY: it is an aligned word of the mapping, which the exchange leaves as it is.
            let word = unsafe { AtomicU32::from_ptr(base.add(offset).cast()) };
            _ = word.fetch_update(Relaxed, Relaxed, |old| Some(std::hint::black_box(old)));
        }
        Ok(())
    }
}
