//! An io_uring that receives for many sockets into one pool of buffers.
//!
//! The ring defers its work until its own thread enters it. So an idle check is one load, and
//! an open ring touches the pool only inside that call. One that is left behind when the worker
//! moves to another thread therefore takes no more bytes from its sockets.
//!
//! Deferred work is not certain to wake a thread that polls the ring's descriptor, so an eventfd
//! does that. Some kernels signal it many milliseconds late, so it only backs up the driver.

mod refusal;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicU16, AtomicU64, Ordering, fence};

use io_uring::types::{BufRingEntry, Fd, Timespec};
use io_uring::{EnterFlags, IoUring, cqueue, opcode, squeue};
use rustix::event::{PollFd, PollFlags, poll};

use crate::EventFd;
use crate::fork::Parental;
use crate::mapping::Mapping;

const BUFFERS: u16 = 64;
pub(super) const BUFFER_LEN: usize = 16 << 10;
const GROUP: u16 = 0;
const COMPLETIONS: u32 = 512;
/// The thread of a ring that must never be entered again.
const NO_THREAD: u64 = u64::MAX;
/// The user data of a request that is for no link. No link's key is zero.
const PROD: u64 = Job::Cancel as u64;

/// What a request is for. It is kept in the low bits of its user data, below the link's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Job {
    Readable = 0,
    Writable = 1,
    Receive = 2,
    Cancel = 3,
}

pub(super) struct Completed {
    pub key: u64,
    pub job: Job,
    pub result: i32,
    pub more: bool,
    pub buffer: Option<u16>,
}

pub(crate) struct Uring {
    /// Its requests keep their sockets open for as long as any process has it open or mapped.
    ring: Parental<IoUring>,
    offers: Mapping,
    pool: Mapping,
    offered: u16,
    /// Completions that made room for later ones, which are in the ring.
    spilled: VecDeque<cqueue::Entry>,
    /// Signalled for new work while the worker sleeps. It is never read: only its edges count.
    bell: EventFd,
    prodded: bool,
    thread: u64,
}

/// Unlike a thread's id in the kernel, this is never reused.
#[inline]
fn this_thread() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    thread_local!(static NUMBER: u64 = NEXT.fetch_add(1, Ordering::Relaxed));
    NUMBER.with(|number| *number)
}

fn descriptor_of(ring: &IoUring) -> BorrowedFd<'_> {
    // SAFETY: the ring keeps its descriptor open.
    unsafe { BorrowedFd::borrow_raw(ring.as_raw_fd()) }
}

impl Uring {
    /// The error gives the reason and the remedy.
    pub fn new() -> Result<Self, String> {
        let mut builder = IoUring::builder();
        builder
            .dontfork()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_taskrun_flag()
            .setup_submit_all()
            .setup_cqsize(COMPLETIONS);
        let ring = Parental::new(|| builder.build(64), |ring| vec![descriptor_of(ring)])
            .map_err(refusal::by("io_uring_setup"))?;
        let map = |each| Mapping::private(usize::from(BUFFERS) * each).map_err(refusal::by("mmap"));
        let (offers, pool) = (map(size_of::<BufRingEntry>())?, map(BUFFER_LEN)?);
        let address = offers.base() as u64;
        // SAFETY: the entries are page-aligned, and the kernel pins them for as long as it needs.
        unsafe { ring.submitter().register_buf_ring_with_flags(address, BUFFERS, GROUP, 0) }
            .map_err(refusal::by("io_uring_register"))?;
        let bell = EventFd::new().map_err(refusal::by("eventfd"))?;
        ring.submitter()
            .register_eventfd(bell.as_fd().as_raw_fd())
            .map_err(refusal::by("io_uring_register"))?;
        let (thread, spilled) = (this_thread(), VecDeque::new());
        let mut uring =
            Self { ring, offers, pool, offered: 0, spilled, bell, prodded: false, thread };
        uring.get_up();
        (0..BUFFERS).for_each(|buffer| uring.offer(buffer));
        // A filter may allow the ring to be made and not used.
        uring.enter().map_err(refusal::by("io_uring_enter"))?;
        Ok(uring)
    }

    #[inline]
    pub fn is_on_its_thread(&self) -> bool {
        self.thread == this_thread()
    }

    pub(super) fn bell(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }

    /// Has the bell rung for work that comes from now on. False if some has come already.
    pub(super) fn fall_asleep(&mut self) -> bool {
        self.ring.completion().enable_eventfd();
        fence(Ordering::SeqCst);
        if !self.has_work() {
            return true;
        }
        // The flag can be set with no work behind it. The descriptor is exact.
        let mut fds = [PollFd::from_borrowed_fd(descriptor_of(&self.ring), PollFlags::IN)];
        poll(&mut fds, Some(&Default::default())) == Ok(0)
    }

    /// Spares the kernel the bell while the worker polls.
    pub(super) fn get_up(&mut self) {
        self.ring.completion().disable_eventfd();
    }

    /// The kernel can leave its flag for deferred work set after doing that work, and clears it
    /// only when it has more to do. Until then every poll would enter the ring, so this makes some.
    pub(super) fn clear_stale_flag(&mut self) {
        static AT_ONCE: Timespec = Timespec::new();
        if !self.prodded && self.ring.submission().taskrun() && self.ring.completion().is_empty() {
            let entry = opcode::Timeout::new(&AT_ONCE).build().user_data(PROD);
            // SAFETY: the request refers only to a static.
            self.prodded = unsafe { self.ring.submission().push(&entry) }.is_ok();
        }
    }

    fn offer_at(&mut self, count: u16) -> &mut BufRingEntry {
        let entries = self.offers.base().cast::<BufRingEntry>();
        // SAFETY: the entry is in the mapping, and an open ring reads it only inside `enter`.
        unsafe { &mut *entries.add(usize::from(count % BUFFERS)) }
    }

    /// Gives a buffer to the kernel.
    pub(super) fn offer(&mut self, buffer: u16) {
        let address = self.pool.base() as u64 + u64::from(buffer) * BUFFER_LEN as u64;
        let entry = self.offer_at(self.offered);
        entry.set_addr(address);
        entry.set_len(BUFFER_LEN as u32);
        entry.set_bid(buffer);
        self.offered = self.offered.wrapping_add(1);
        let entries = self.offers.base().cast();
        // SAFETY: the tail is an aligned field of the first entry.
        let tail = unsafe { AtomicU16::from_ptr(BufRingEntry::tail(entries).cast_mut()) };
        tail.store(self.offered, Ordering::Release);
    }

    /// What a completion says that the kernel put in a buffer.
    pub(super) fn received(&self, buffer: u16, len: usize) -> &[u8] {
        assert!(buffer < BUFFERS && len <= BUFFER_LEN);
        let start = self.pool.base().wrapping_add(usize::from(buffer) * BUFFER_LEN);
        // SAFETY: it is in the pool, which changes only in calls that take `&mut self`.
        unsafe { std::slice::from_raw_parts(start, len) }
    }

    /// Queues a request. A cancel is for the link's receive.
    pub(super) fn request(&mut self, socket: impl AsFd, key: u64, job: Job) -> io::Result<()> {
        let fd = Fd(socket.as_fd().as_raw_fd());
        let entry: squeue::Entry = match job {
            Job::Readable => opcode::PollAdd::new(fd, libc::POLLIN as u32).build(),
            Job::Writable => opcode::PollAdd::new(fd, libc::POLLOUT as u32).build(),
            Job::Receive => opcode::RecvMulti::new(fd, GROUP).build(),
            Job::Cancel => opcode::AsyncCancel::new(key << 2 | Job::Receive as u64).build(),
        };
        if self.ring.submission().is_full() {
            self.enter()?;
        }
        // SAFETY: these requests refer to no memory but the offers, which `drop` takes back.
        let pushed =
            unsafe { self.ring.submission().push(&entry.user_data(key << 2 | job as u64)) };
        pushed.map_err(io::Error::other)
    }

    /// Whether `enter` or `next` has anything to do.
    #[inline]
    pub(super) fn has_work(&mut self) -> bool {
        self.needs_enter() || !self.ring.completion().is_empty()
    }

    #[inline]
    pub(super) fn needs_enter(&mut self) -> bool {
        let queue = self.ring.submission();
        queue.taskrun() || queue.cq_overflow() || !queue.is_empty()
    }

    /// Call before closing a socket, so that no queued request meets its number reused.
    pub(super) fn submit_or_retire(&mut self) {
        if self.needs_enter() {
            _ = self.enter();
        }
        if !self.ring.submission().is_empty() {
            self.thread = NO_THREAD;
        }
    }

    /// Submits what is queued, and has the kernel do the receives that are due. It leaves no
    /// completion with the kernel, where only this thread could get at it.
    pub(super) fn enter(&mut self) -> io::Result<()> {
        if !self.is_on_its_thread() {
            return Err(io::Error::from_raw_os_error(libc::EEXIST));
        }
        self.enter_once()?;
        while self.ring.submission().cq_overflow() {
            self.spilled.extend(self.ring.completion());
            self.enter_once()?;
        }
        Ok(())
    }

    fn enter_once(&mut self) -> io::Result<()> {
        let (queued, flags) = (self.ring.submission().len() as u32, EnterFlags::GETEVENTS.bits());
        // SAFETY: there is no argument, and the queued requests were checked when pushed.
        match unsafe { self.ring.submitter().enter::<libc::sigset_t>(queued, 0, flags, None) } {
            Err(e)
                if !matches!(e.raw_os_error(), Some(libc::EINTR | libc::EBUSY | libc::EAGAIN)) =>
            {
                Err(e)
            }
            _ => Ok(()),
        }
    }

    pub(super) fn next(&mut self) -> Option<Completed> {
        let entry = self.spilled.pop_front().or_else(|| self.ring.completion().next())?;
        self.prodded &= entry.user_data() != PROD;
        let jobs = [Job::Readable, Job::Writable, Job::Receive, Job::Cancel];
        Some(Completed {
            key: entry.user_data() >> 2,
            job: jobs[entry.user_data() as usize & 3],
            result: entry.result(),
            more: cqueue::more(entry.flags()),
            buffer: cqueue::buffer_select(entry.flags()),
        })
    }

    /// Gives back the pool's pages, unless a completion still refers to one.
    pub(super) fn trim(&mut self) {
        self.spilled.shrink_to_fit();
        if self.spilled.is_empty() && self.ring.completion().is_empty() {
            // SAFETY: every buffer is on offer, so its contents mean nothing.
            unsafe { self.pool.let_go(0..usize::MAX) }
        }
    }
}

impl Drop for Uring {
    /// Some kernels run a closed ring's deferred receives later, on its old thread. Given no
    /// address, those fail, and neither take a socket's bytes nor write where the pool was.
    fn drop(&mut self) {
        (0..BUFFERS).for_each(|count| self.offer_at(count).set_addr(0));
    }
}
