//! Copies straight between the buffers of two processes of one user.

use std::cell::OnceCell;
use std::io;
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use selvedge_core::board::Board;
use selvedge_core::copy::copy;
use selvedge_core::direct::{Direct, Pieces, Place, Refusal};
use selvedge_core::gate::Gate;
use selvedge_core::memory::Span;
use selvedge_core::segments::Batch;

use super::arena::{Arena, Hold, View};
use super::link::{Rest, ShmLink, Side};
use super::process::{Process, Vectors};
use super::signal::FRAMES;
use super::threads::Threads;
use crate::os_error::explain;
use crate::{Config, Method, SizeRange, memcheck};

/// Below this, a second copier saves less than the invitation costs.
const SHARE_FROM: usize = 32 << 10;
/// Bounds the time that one progress call spends copying for one peer.
const MAX_CHUNK: usize = 512 << 10;

/// A sender that runs ends its chunk well within this, which costs less than an eviction.
const EVICT_AFTER: Duration = Duration::from_millis(1);

pub(super) struct Access {
    process: Process,
    arena: Arc<Arena>,
    view: View,
    /// Why the kernel does not read the peer's memory for this side.
    refusal: Option<String>,
    may_write: bool,
    /// The peer's, if this side can see whether they are stopped. It is found out at first need.
    threads: OnceCell<Option<Threads>>,
    /// The arena's pages that an evicted peer may yet write, each with the chunk cursor that it holds.
    given_up: Vec<(usize, Hold)>,
    vectors: Vectors,
    epoch: Instant,
}

impl Access {
    pub fn new(process: Process, arena: Arc<Arena>, view: View, refusal: Option<String>) -> Self {
        let (may_write, threads, given_up) = (refusal.is_none(), OnceCell::new(), Vec::new());
        let (vectors, epoch) = (Vectors::default(), Instant::now());
        Self { process, arena, view, refusal, may_write, threads, given_up, vectors, epoch }
    }

    pub fn threads(&self) -> Option<Threads> {
        *self.threads.get_or_init(|| Threads::of(self.process.pid))
    }

    /// Reads a known word out of the peer, and gives the reason if that cannot be done.
    pub fn probe(
        process: &Process,
        unwatched: Option<&io::Error>,
        theirs: &Side,
        config: &Config,
    ) -> Option<String> {
        if !config.kernel_copy {
            return Some("SELVEDGE_KERNEL_COPY is off".into());
        }
        if process.pid == 0 {
            return Some(
                "the peer's process cannot be seen from here; share a pid namespace".into(),
            );
        }
        if let Some(cause) = unwatched {
            let errno = Errno::from_io_error(cause).unwrap_or(Errno::NOSYS);
            return Some(format!("pidfd_open cannot watch the peer's process: {}", explain(errno)));
        }
        let (address, mut seen) = (theirs.own_address.load(Acquire), 0_u64);
        // SAFETY: `seen` is eight bytes of ours.
        match unsafe {
            process.read(&mut Vectors::for_one(), [(address, Span::new((&raw mut seen).cast(), 8))])
        } {
            Ok(()) if seen == address => None,
            Ok(()) => Some("the peer's socket belongs to another process than its worker".into()),
            Err(cause) => Some(refused(&cause)),
        }
    }

    /// Calls `copy` with the address of each piece that is mapped. False if one is out of range.
    fn copy_mapped(&mut self, pieces: &Pieces, copy: impl Fn(*mut u8, Span)) -> bool {
        pieces.as_slice().iter().all(|&(place, ours)| match place {
            Place::Mapped(offset) => {
                self.view.reach(offset, ours.len()).map(|theirs| copy(theirs, ours)).is_some()
            }
            Place::Private(_) => true,
        })
    }

    pub fn let_go(&mut self) {
        self.vectors = Vectors::default();
        self.view.let_go();
    }
}

/// The pieces that only the kernel can copy.
fn private(pieces: &Pieces) -> impl Iterator<Item = (u64, Span)> {
    pieces.as_slice().iter().filter_map(|&(place, ours)| match place {
        Place::Private(address) => Some((address, ours)),
        Place::Mapped(_) => None,
    })
}

fn places(base: u64, batch: Batch) -> impl Iterator<Item = (u64, Span)> {
    batch.iter().map(move |segment| (base.wrapping_add(segment.offset), segment.local))
}

fn refused(cause: &io::Error) -> String {
    format!(
        "process_vm_readv is refused ({cause}); allow it in seccomp, share a user namespace, and \
         for Yama start both with one launcher, set kernel.yama.ptrace_scope to 0 or grant \
         CAP_SYS_PTRACE"
    )
}

/// Whether an error means that no later call will work either.
fn is_final(cause: &io::Error) -> bool {
    !matches!(cause.raw_os_error(), Some(libc::EFAULT | libc::ESRCH | libc::ENOMEM))
}

impl Rest {
    /// Whether the peer's pid still means the peer. The kernel's copies take a bare pid, which
    /// another process can inherit, and which survives an exec.
    fn is_still_there(&self) -> bool {
        let Some(exit) = &self.exit else { return false };
        let mut fds = [
            PollFd::from_borrowed_fd(exit.as_fd(), PollFlags::IN),
            PollFd::from_borrowed_fd(self.socket.as_fd(), PollFlags::RDHUP),
        ];
        poll(&mut fds, Some(&Timespec::default())) == Ok(0)
    }
}

impl Rest {
    /// Lets the arena use its own pages again, where an evicted peer has since ended its write.
    pub(super) fn forget_finished_writes(&mut self) {
        let Some(access) = &mut self.access else { return };
        access
            .given_up
            .retain(|&(cursor, _)| !self.gone && self.half.board().is_being_written(cursor));
    }
}

impl Drop for Rest {
    fn drop(&mut self) {
        self.forget_finished_writes();
        // Nothing will tell when the peer ends these writes, so the pages stay given up.
        self.access
            .iter_mut()
            .flat_map(|it| it.given_up.drain(..))
            .for_each(|(_, hold)| hold.keep());
    }
}

impl ShmLink {
    /// How messages from the peer travel, and why, if long ones are streamed.
    pub(crate) fn methods(&self) -> (Vec<SizeRange>, Option<String>) {
        let (plain, shared, why) = match self.rest.access.as_ref().map(|access| &access.refusal) {
            Some(None) => (Method::KernelCopy, Method::MappedCopy, None),
            Some(why) => (Method::Streamed, Method::MappedCopy, why.clone()),
            None => (Method::Streamed, Method::Streamed, Some("the peer is another user".into())),
        };
        (self.rest.eager.size_ranges(plain, shared), why)
    }
}

impl Direct for ShmLink {
    fn expose(&self, span: Span) -> Option<Place> {
        let mapped = self.rest.access.as_ref()?.arena.offset_of(span).map(Place::Mapped);
        mapped.or(Some(Place::Private(span.as_ptr().expose_provenance() as u64)))
    }

    fn is_better_pulled(&self, payload: Span) -> bool {
        payload.len() > self.rest.eager.shared
            && matches!(self.expose(payload), Some(Place::Mapped(_)))
    }

    unsafe fn admit(&mut self, buffer: Span) -> Option<(Range<usize>, Place)> {
        self.rest.forget_finished_writes();
        let access = self.rest.access.as_ref()?;
        memcheck::mark_defined(buffer);
        // SAFETY: the caller's receive owns the buffer, and does not need its contents.
        if let Some(offset) = unsafe { access.arena.offset_for_writer(buffer) } {
            // Only whole pages can be taken away from the peer.
            let (page, start) = (rustix::param::page_size(), offset as usize);
            let (first, end) = (start.next_multiple_of(page), (start + buffer.len()) / page * page);
            return (first < end)
                .then(|| (first - start..end - start, Place::Mapped(first as u64)));
        }
        access.threads()?;
        Some((0..buffer.len(), Place::Private(buffer.as_ptr().expose_provenance() as u64)))
    }

    unsafe fn evict(&mut self, cursor: usize, place: Place, chunk: Span) -> bool {
        let Rest { half, access: Some(access), .. } = &mut *self.rest else { return false };
        match place {
            Place::Mapped(_) => {
                // SAFETY: a chunk of what `admit` gave is whole pages, which the caller gives up.
                let hold = unsafe { access.arena.replace_pages(chunk) };
                hold.map(|hold| access.given_up.push((cursor, hold))).is_some()
            }
            Place::Private(_) => {
                let [_, theirs] = half.write_lists();
                let writer = theirs.void();
                access.threads().is_some_and(|threads| threads.is_outside_write(writer))
            }
        }
    }

    fn eviction_time(&self) -> Option<Instant> {
        Some(Instant::now() + EVICT_AFTER)
    }

    fn prepare_write(&mut self) {
        let [ours, _] = self.rest.half.write_lists();
        ours.renew();
    }

    fn reaches(&self, place: Place) -> bool {
        let access = self.rest.access.as_ref();
        access.is_some_and(|access| matches!(place, Place::Mapped(_)) || access.refusal.is_none())
    }

    fn chunk(&self, len: usize) -> usize {
        let page = rustix::param::page_size();
        if len < SHARE_FROM { len } else { (len / 2).next_multiple_of(page).min(MAX_CHUNK) }
    }

    unsafe fn read(&mut self, pieces: &Pieces) -> bool {
        let Some(access) = &mut self.rest.access else { return false };
        // SAFETY: the view holds the source, and the caller vouches for the buffer.
        let by_cpu =
            |theirs: *mut u8, ours: Span| unsafe { copy(theirs, ours.as_ptr(), ours.len()) };
        if !access.copy_mapped(pieces, by_cpu) {
            return false;
        }
        if private(pieces).next().is_none() {
            return true;
        }
        // SAFETY: the caller vouches for the buffer.
        let read = unsafe { access.process.read(&mut access.vectors, private(pieces)) };
        let read =
            read.inspect_err(|cause| access.refusal = is_final(cause).then(|| refused(cause)));
        read.is_ok() && self.rest.is_still_there()
    }

    unsafe fn write(&mut self, pieces: &Pieces) -> bool {
        let Some(access) = &mut self.rest.access else { return false };
        // SAFETY: the view holds the buffer, and the caller vouches for the source and the chunk cursor.
        let by_cpu =
            |theirs: *mut u8, ours: Span| unsafe { copy(ours.as_ptr(), theirs, ours.len()) };
        if !access.copy_mapped(pieces, by_cpu) {
            return false;
        }
        if private(pieces).next().is_none() {
            return true;
        }
        let allowed = access.may_write && self.rest.is_still_there();
        let (Rest { half, access: Some(access), .. }, true) = (&mut *self.rest, allowed) else {
            return false;
        };
        let [list, _] = half.write_lists();
        // SAFETY: the caller vouches for the source, and holds the peer's chunk cursors.
        let written = unsafe { access.process.write((&mut access.vectors, list), private(pieces)) };
        written.inspect_err(|cause| access.may_write = list.is_void() || !is_final(cause)).is_ok()
    }

    fn inbound(&self) -> &Board {
        &self.ours().board
    }

    fn outbound(&self) -> &Board {
        &self.theirs().board
    }

    fn inbound_gate(&self) -> &Gate {
        &self.rest.half.entrances()[1].gate
    }

    fn outbound_gate(&self) -> &Gate {
        &self.rest.half.entrances()[0].gate
    }

    fn must_fence(&self) -> bool {
        self.always_fence
    }

    fn copies_regions(&self) -> bool {
        self.reaches(Place::Private(0))
    }

    unsafe fn read_region(&mut self, base: u64, batch: Batch) -> Result<(), Refusal> {
        let access = self.rest.access.as_mut().ok_or(Refusal::Lasting)?;
        // SAFETY: the caller vouches for the segments.
        let read = unsafe { access.process.read(&mut access.vectors, places(base, batch)) };
        (read.is_ok() && self.rest.is_still_there()).then_some(()).ok_or(Refusal::Lasting)
    }

    fn prepare_region_write(&mut self) {
        self.rest.half.entrances()[0].list.renew();
    }

    unsafe fn write_region(&mut self, base: u64, batch: Batch) -> Result<(), Refusal> {
        let is_there = self.rest.is_still_there();
        let (Rest { half, access: Some(access), .. }, true) = (&mut *self.rest, is_there) else {
            return Err(Refusal::Lasting);
        };
        let list = &half.entrances()[0].list;
        // SAFETY: the caller vouches for the segments, and for their places until the list is voided.
        let written =
            unsafe { access.process.write((&mut access.vectors, list), places(base, batch)) };
        written.map_err(|_| if list.is_void() { Refusal::Passing } else { Refusal::Lasting })
    }

    fn nanoseconds(&mut self) -> u64 {
        self.rest.access.as_ref().map_or(0, |access| access.epoch.elapsed().as_nanos() as u64)
    }

    fn peer_sleeps(&self) -> bool {
        self.theirs().wants.0.has(FRAMES)
    }

    fn nudge(&mut self) {
        self.notify(FRAMES);
    }

    fn peer_is_gone(&self) -> bool {
        self.rest.gone
    }
}
