//! The descriptors and shared pages that a child gives up as it is born.
//!
//! Its copy of a socket would keep a port, a CPU claim or a connection alive after the parent had
//! dropped it or died. Its view of the library's buffers would let it write into the parent's.

use std::collections::BTreeSet;
use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut, Range};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::Mutex;

use super::{Birth, hold_off, lock};
use crate::stdio;

static HOLDINGS: Mutex<BTreeSet<Holding>> = Mutex::new(BTreeSet::new());

/// They sort in the order of use: pages need their exceptions, and their file.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Holding {
    /// Private pages that have replaced part of some `Pages`. The child keeps its copy of them.
    Replaced { address: usize, len: usize },
    /// A shared mapping. The child gets a private one, of the same file and at the same address.
    Pages { address: usize, len: usize, file: RawFd, offset: u64 },
    /// The child gets an inert descriptor under the same number.
    Descriptor(RawFd),
    /// The address of a word that the child sets to zero.
    Word(usize),
    /// The address of a `u32`, which the child finds zero.
    Count(usize),
}

/// A value whose descriptors or pages stay with the process that made it.
///
/// A child never drops it: by then the child may have closed those numbers and used them again.
pub struct Parental<T> {
    value: ManuallyDrop<T>,
    birth: Birth,
    holdings: Box<[Holding]>,
}

impl<T> Parental<T> {
    /// No fork falls between `make` and the listing of what it made. So `make`, and the value's
    /// drop, must neither take a lock nor log.
    ///
    /// # Safety
    /// The value must own what `list` gives for as long as it lives, and pages' files must outlive it.
    pub(crate) unsafe fn holding<E>(
        make: impl FnOnce() -> Result<T, E>,
        list: impl FnOnce(&T) -> Vec<Holding>,
    ) -> Result<Self, E> {
        hold_off(|| {
            let value = ManuallyDrop::new(make()?);
            let holdings = list(&value).into_boxed_slice();
            lock(&HOLDINGS).extend(&holdings);
            Ok(Self { value, birth: Birth::now(), holdings })
        })
    }

    /// For a value that owns the descriptors which `list` gives, and is never made to close or swap
    /// one: a child would lose whatever had its number by then. `make` must not lock or log.
    /// It is called again if one of them is 0, 1 or 2.
    pub fn new<E>(
        make: impl FnMut() -> Result<T, E>,
        list: impl Fn(&T) -> Vec<BorrowedFd<'_>>,
    ) -> Result<Self, E> {
        let make = || stdio::avoid(make, &list);
        let holding = |fd: &BorrowedFd<'_>| Holding::Descriptor(fd.as_raw_fd());
        // SAFETY: no pages are listed, and the value keeps its descriptors, as said above.
        unsafe { Self::holding(make, |value| list(value).iter().map(holding).collect()) }
    }

    pub(crate) fn is_inherited(&self) -> bool {
        self.birth.is_inherited()
    }
}

impl<T: AsFd> Parental<T> {
    pub fn open<E>(make: impl FnMut() -> Result<T, E>) -> Result<Self, E> {
        Self::new(make, |value| vec![value.as_fd()])
    }
}

impl<T> Deref for Parental<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Parental<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl<T: AsFd> AsFd for Parental<T> {
    #[inline(always)]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.value.as_fd()
    }
}

impl<T: fmt::Debug> fmt::Debug for Parental<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        T::fmt(self, f)
    }
}

impl<T> Drop for Parental<T> {
    fn drop(&mut self) {
        if self.is_inherited() {
            return;
        }
        hold_off(|| {
            self.holdings.iter().for_each(|holding| _ = lock(&HOLDINGS).remove(holding));
            // SAFETY: the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.value) };
        });
    }
}

/// Runs in a new child, so it makes only system calls.
pub(super) fn give_up_all() {
    // It is held only if a signal handler forked in the middle of this thread's own step.
    let Ok(mut holdings) = HOLDINGS.try_lock() else { return };
    let mut inert = None;
    // The child starts a list of its own, for its children.
    let all = ManuallyDrop::new(std::mem::take(&mut *holdings));
    for &holding in all.iter() {
        // SAFETY: a listed holding is a live value's, and the child has no other thread.
        unsafe {
            match holding {
                Holding::Replaced { .. } => {}
                Holding::Count(address) => {
                    std::ptr::with_exposed_provenance_mut::<u32>(address).write(0)
                }
                Holding::Pages { address, len, file, offset } => {
                    for_each_unreplaced(&all, address..address + len, |part| {
                        let within = (part.start - address) as u64;
                        make_private(part.start, part.len(), file, offset + within);
                    });
                }
                Holding::Word(address) => {
                    std::ptr::with_exposed_provenance_mut::<usize>(address).write(0)
                }
                Holding::Descriptor(fd) => {
                    let inert = *inert.get_or_insert_with(|| make_inert(fd));
                    libc::dup3(inert, fd, libc::O_CLOEXEC);
                }
            }
        }
    }
}

/// Visits the parts of `pages` that no [`Holding::Replaced`] covers.
fn for_each_unreplaced(all: &BTreeSet<Holding>, pages: Range<usize>, visit: impl Fn(Range<usize>)) {
    let replaced = all.iter().map_while(|holding| match *holding {
        Holding::Replaced { address, len } => Some(address..address + len),
        _ => None,
    });
    let mut from = pages.start;
    for gap in replaced.filter(|gap| pages.contains(&gap.start)) {
        if from < gap.start {
            visit(from..gap.start);
        }
        from = from.max(gap.end);
    }
    if from < pages.end {
        visit(from..pages.end);
    }
}

/// Turns `fd` into a descriptor that is never readable. It needs no free number.
///
/// # Safety
/// `fd` must be the caller's to replace, and no other thread may run.
unsafe fn make_inert(fd: RawFd) -> RawFd {
    // SAFETY: `fd` is the caller's to replace, and no other thread runs to take its number.
    unsafe {
        libc::close(fd);
        let made = libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK);
        if made != fd {
            libc::dup3(made, fd, libc::O_CLOEXEC);
            libc::close(made);
        }
    }
    fd
}

/// # Safety
/// The range must be the caller's mapping of that part of `file`.
unsafe fn make_private(address: usize, len: usize, file: RawFd, offset: u64) {
    let start = std::ptr::with_exposed_provenance_mut(address);
    let flags = libc::MAP_PRIVATE | libc::MAP_FIXED | libc::MAP_NORESERVE;
    // Where overcommit is off, there may be no room for pages that the child could write.
    for rights in [libc::PROT_READ | libc::PROT_WRITE, libc::PROT_READ] {
        // SAFETY: the range already maps this part of `file`, so it keeps the same bytes.
        if unsafe { libc::mmap(start, len, rights, flags, file, offset as libc::off_t) } == start {
            return;
        }
    }
}
