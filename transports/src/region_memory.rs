//! The memory of a region that peers on this host can map: a file of its own, never reused.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use selvedge_core::link::Link;
use selvedge_core::memory::Span;

use crate::AnyLink;
use crate::Backoff;
use crate::fork::lock;
use crate::mapping::{Mapping, create_file};
use crate::os_error::explain;
use crate::shm::arena::check_fits_machine;
use crate::transport::Kind;

/// After the bytes, in a line of its own, is the count of the owner's watches.
const LINE: usize = 128;

pub struct RegionMemory {
    mapping: Mapping,
    len: usize,
    /// The owner's, for passing on.
    file: Option<OwnedFd>,
    /// The offsets of the pages that are no longer the file's.
    severed: Mutex<BTreeSet<usize>>,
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
            io::Result::Ok(Self { mapping, len, file: Some(file), severed: Mutex::default() })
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
        Ok(Self { mapping, len, file: None, severed: Mutex::default() })
    }

    pub fn bytes(&self) -> Span {
        Span::new(self.mapping.base(), self.len)
    }

    pub fn watches(&self) -> &AtomicU32 {
        // SAFETY: it is an aligned word of the mapping.
        unsafe { AtomicU32::from_ptr(self.mapping.base().add(self.mapping.len() - LINE).cast()) }
    }

    /// Keeps the pages that hold these offsets where they are, and out of the reach of all others who map the file.
    pub fn sever(&self, range: Range<u64>) -> io::Result<()> {
        let (Some(file), page) = (&self.file, rustix::param::page_size()) else { return Ok(()) };
        let [start, end] = [range.start, range.end].map(|it| it.min(self.len as u64) as usize);
        let mut severed = lock(&self.severed);
        for offset in (start / page * page..end).step_by(page).filter(|_| start < end) {
            if !severed.contains(&offset) {
                // SAFETY: `new` mapped all of this file, and this page has not been swapped before.
                unsafe { self.mapping.unshare(file.as_fd(), offset..offset + page) }?;
                // SAFETY: it is an aligned word of the mapping, which the exchange leaves as it is.
                let word = unsafe { AtomicU32::from_ptr(self.mapping.base().add(offset).cast()) };
                _ = word.fetch_update(Relaxed, Relaxed, |old| Some(std::hint::black_box(old)));
                severed.insert(offset);
            }
        }
        Ok(())
    }
}
