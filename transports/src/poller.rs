//! A worker's one descriptor: an epoll set of everything that can need its attention.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use libc::c_long;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use rustix::net::{Shutdown, shutdown};

use crate::fork::Parental;

/// What a descriptor is for. The numbers are an index, an attempt's id or a link's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Token {
    Waker,
    Timer,
    Uring,
    Inspector,
    Listener(u64),
    Attempt(u64),
    /// A shared-memory link's socket.
    Control(u64),
    Data(u64),
    Process(u64),
    /// A verbs interface's completion channel, and its adapter's events.
    Completions(u64),
    Adapter(u64),
}

impl Token {
    fn pack(self) -> EventData {
        let (kind, number) = match self {
            Self::Waker => (0, 0),
            Self::Timer => (1, 0),
            Self::Uring => (2, 0),
            Self::Listener(number) => (3, number),
            Self::Attempt(number) => (4, number),
            Self::Control(number) => (5, number),
            Self::Data(number) => (6, number),
            Self::Process(number) => (7, number),
            Self::Completions(number) => (8, number),
            Self::Adapter(number) => (9, number),
            Self::Inspector => (10, 0),
        };
        EventData::new_u64(number << 4 | kind)
    }

    fn unpack(data: EventData) -> Self {
        let number = data.u64() >> 4;
        match data.u64() & 15 {
            0 => Self::Waker,
            1 => Self::Timer,
            2 => Self::Uring,
            3 => Self::Listener(number),
            4 => Self::Attempt(number),
            5 => Self::Control(number),
            6 => Self::Data(number),
            7 => Self::Process(number),
            8 => Self::Completions(number),
            9 => Self::Adapter(number),
            _ => Self::Inspector,
        }
    }
}

#[derive(Clone)]
pub(crate) struct Poller(Arc<Parental<OwnedFd>>);

pub(crate) const EVENTS_PER_WAIT: usize = 64;
pub(crate) type EventSpace = [MaybeUninit<epoll::Event>; EVENTS_PER_WAIT];

impl Poller {
    pub fn new() -> io::Result<Self> {
        Ok(Self(Arc::new(Parental::open(|| epoll::create(CreateFlags::CLOEXEC))?)))
    }

    /// For a descriptor that lives as long as the poller, or until `remove`.
    pub fn add(&self, fd: impl AsFd, token: Token) -> io::Result<()> {
        Ok(epoll::add(self, fd, token.pack(), EventFlags::IN)?)
    }

    /// Like `add`, for a descriptor that stays readable, and is news only when it is signalled.
    pub fn add_edges(&self, fd: impl AsFd, token: Token) -> io::Result<()> {
        Ok(epoll::add(self, fd, token.pack(), EventFlags::IN | EventFlags::ET)?)
    }

    pub fn remove(&self, fd: impl AsFd) {
        // It fails only if the descriptor is not in the set, which is the aim.
        _ = epoll::delete(self, fd);
    }

    /// An interrupted wait gives no events, and the caller's loop goes round again.
    pub fn wait<'a>(
        &self,
        space: &'a mut EventSpace,
        block: bool,
    ) -> impl Iterator<Item = (Token, EventFlags)> + use<'a> {
        let [set, timeout] =
            [self.as_fd().as_raw_fd(), if block { -1 } else { 0 }].map(c_long::from);
        let (start, no_mask) = (space.as_mut_ptr().cast::<epoll::Event>(), 0_usize);
        // rustix leaves the last argument unset, which valgrind reports, and the C library's
        // `epoll_wait` is a point at which a thread can be cancelled.
        // SAFETY: the space has room for that many events, and the kernel fills as many as it says.
        let events = unsafe {
            let call = libc::SYS_epoll_pwait;
            let count = libc::syscall(call, set, start, EVENTS_PER_WAIT, timeout, no_mask, 0_usize);
            std::slice::from_raw_parts(start, usize::try_from(count).unwrap_or(0))
        };
        events.iter().map(|event| (Token::unpack(event.data), event.flags))
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A descriptor that leaves the poller, and is shut down, before it closes. A child that is on its
/// way to `exec` may hold a copy, and then closing alone would leave it in the poller, and tell the
/// other end nothing.
pub(crate) struct Watched {
    fd: Parental<OwnedFd>,
    poller: Option<Poller>,
}

impl Watched {
    /// This leaves no moment at which a forked child could keep the descriptor.
    pub fn open<E>(open: impl FnMut() -> Result<OwnedFd, E>) -> Result<Self, E> {
        Ok(Self { fd: Parental::open(open)?, poller: None })
    }

    pub fn watch(&mut self, poller: &Poller, token: Token, flags: EventFlags) -> io::Result<()> {
        match self.poller {
            Some(_) => epoll::modify(poller, &self.fd, token.pack(), flags)?,
            None => epoll::add(poller, &self.fd, token.pack(), flags)?,
        }
        self.poller = Some(poller.clone());
        Ok(())
    }

    pub fn is_watched(&self) -> bool {
        self.poller.is_some()
    }

    pub fn unwatch(&mut self) {
        if let Some(poller) = self.poller.take() {
            poller.remove(&self.fd);
        }
    }
}

impl AsFd for Watched {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        if self.fd.is_inherited() {
            return;
        }
        self.unwatch();
        // It fails if this is no socket, or has no connection to end.
        _ = shutdown(&self.fd, Shutdown::Both);
    }
}
