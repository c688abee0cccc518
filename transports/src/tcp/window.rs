//! Tracks how much the peer's kernel has room for, so that a send completes only once it fits.
//!
//! Bytes within the peer's receive window arrive however long its program computes. Bytes beyond it
//! wait in this side's kernel, which discards them if the socket is closed and the peer then speaks.
//! Offsets count the bytes that this side has sent since the handshake.

use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use selvedge_core::MAX_TRY_SEND;
use selvedge_core::frame::{HEADER_LEN, Header, kind};

/// The room that a peer is taken to have after the last byte that it says it has read. It is all
/// there is to go by where the kernel does not report windows, as under gVisor.
const FLOOR: u64 = 32 << 10;
/// Left free behind each message, for the control frames and the close that follow it.
const SLACK: usize = 1 << 10;
/// A sleeper looks at the window again after this long, and then ever more seldom.
const FIRST_RECHECK: Duration = Duration::from_micros(200);
/// From here on only the peer's receipt wakes it.
const LAST_RECHECK: Duration = Duration::from_millis(500);

const _: () = assert!(need(MAX_TRY_SEND) as u64 <= FLOOR);

/// The room that a frame waits for. A longer one than a try-send may overhang the window, since
/// windows grow only as bytes arrive, and its send completes later.
const fn need(body_len: usize) -> usize {
    HEADER_LEN + SLACK + if body_len < MAX_TRY_SEND { body_len } else { MAX_TRY_SEND }
}

/// Whether the frame's operation ends with no answer from the peer.
fn completes_locally(kind: u8) -> bool {
    matches!(
        kind,
        kind::EAGER | kind::EAGER_ACKED | kind::ACTIVE | kind::PUT | kind::ATOMIC | kind::BYTES
    )
}

pub(super) struct PeerWindow {
    /// What the socket has taken.
    written: u64,
    /// The peer's kernel has room up to here.
    edge: u64,
    /// The end of the last frame that completes locally.
    promised: u64,
    /// The room that a refused frame waits for, or 0.
    wanted: usize,
    /// The offsets that the peer was last asked about, and that it has said it has read.
    asked: u64,
    heard: u64,
    /// The widest window that the kernel has reported.
    widest: u64,
    recheck_after: Duration,
    /// The worker is going, and takes on nothing more.
    is_sealed: bool,
}

impl PeerWindow {
    pub fn new() -> Self {
        Self {
            written: 0,
            edge: FLOOR,
            promised: 0,
            wanted: 0,
            asked: 0,
            heard: 0,
            widest: 0,
            recheck_after: FIRST_RECHECK,
            is_sealed: false,
        }
    }

    #[inline]
    pub fn note_written(&mut self, count: usize) {
        self.written += count as u64;
    }

    /// Whether a frame may follow the `queued` bytes that the socket has yet to take.
    #[inline]
    pub fn admits(&mut self, socket: impl AsFd, header: Header, len: usize, queued: usize) -> bool {
        match header.kind() {
            // These count as done once they are taken, so their senders cut them to `room`.
            kind::PUT | kind::BYTES => {
                self.has_room(&socket, need(len), queued) && self.room(socket, len, queued) == len
            }
            kind if completes_locally(kind) => self.has_room(socket, need(len), queued),
            // A long payload would otherwise keep the window full, and starve the refused frame.
            kind::DATA => {
                !self.is_sealed && (self.wanted == 0 || self.has_room(socket, self.wanted, queued))
            }
            _ => true,
        }
    }

    /// The longest body of at most `most` bytes that fits the window whole.
    #[inline]
    pub fn room(&mut self, socket: impl AsFd, most: usize, queued: usize) -> usize {
        let start = self.written + (queued + need(0)) as u64;
        self.reaches(socket, start + most as u64);
        self.edge.saturating_sub(start).min(most as u64) as usize
    }

    /// Whether any frame would be admitted.
    #[inline]
    pub fn admits_any(&mut self, socket: impl AsFd, queued: usize) -> bool {
        self.has_room(socket, need(MAX_TRY_SEND), queued)
    }

    #[inline]
    fn has_room(&mut self, socket: impl AsFd, need: usize, queued: usize) -> bool {
        let fits = !self.is_sealed && self.reaches(socket, self.written + (queued + need) as u64);
        self.wanted = if fits { 0 } else { need };
        fits
    }

    /// Notes a frame that was admitted, and is the last of the `queued` bytes.
    #[inline]
    pub fn note_queued(&mut self, header: Header, queued: usize) {
        // A signal is never refused, since it is part of a put that has been admitted.
        if completes_locally(header.kind()) || header.kind() == kind::SIGNAL {
            self.promised = self.written + queued as u64;
        }
    }

    /// Whether every frame so far may complete.
    #[inline]
    pub fn covers_promises(&mut self, socket: impl AsFd) -> bool {
        self.promised <= self.written && self.reaches(socket, self.promised)
    }

    #[inline]
    fn reaches(&mut self, socket: impl AsFd, offset: u64) -> bool {
        offset <= self.edge || {
            self.refresh(socket);
            offset <= self.edge
        }
    }

    #[inline(never)]
    fn refresh(&mut self, socket: impl AsFd) {
        // In this order, an acknowledgement between the two questions can only understate the edge.
        if let Some((acknowledged, window)) = self.acknowledged(&socket).zip(send_window(&socket)) {
            self.widest = self.widest.max(window);
            self.extend_to(acknowledged + window);
        }
    }

    fn extend_to(&mut self, edge: u64) {
        if edge > self.edge {
            (self.edge, self.recheck_after) = (edge, FIRST_RECHECK);
        }
    }

    fn acknowledged(&self, socket: impl AsFd) -> Option<u64> {
        unacknowledged(socket).map(|count| self.written.saturating_sub(count))
    }

    /// Whether a frame or a completion waits for the window to open.
    pub fn is_awaited(&self) -> bool {
        self.wanted > 0 || self.promised > self.edge
    }

    /// Whether only the peer's own word is likely to open the window.
    pub fn is_narrow(&self) -> bool {
        self.widest < FLOOR
    }

    /// A frame that asks the peer to say when it has read all that is queued, unless it has been asked.
    pub fn question(&mut self, queued: usize) -> Option<Header> {
        let end = self.written + queued as u64;
        (end > self.asked).then(|| {
            self.asked = end + HEADER_LEN as u64;
            Header::new(kind::FLUSH, self.asked, 0)
        })
    }

    /// Takes the peer's answer out of a receipt.
    #[inline]
    pub fn note_frame(&mut self, header: Header) {
        if header.kind() == kind::RECEIPT && header.b > self.heard {
            self.heard = header.b.min(self.asked);
            self.extend_to(self.heard + FLOOR);
        }
    }

    /// When a sleeper should look again. No event tells of a window that the peer's kernel opens.
    pub fn next_recheck(&mut self) -> Option<Duration> {
        let after = self.recheck_after;
        (after <= LAST_RECHECK).then(|| std::mem::replace(&mut self.recheck_after, after * 2))
    }

    pub fn seal(&mut self) {
        self.is_sealed = true;
    }

    /// The offset up to which the peer's host is known to have everything.
    fn delivered(&self, socket: impl AsFd) -> u64 {
        self.acknowledged(socket).unwrap_or(0).max(self.heard)
    }

    pub fn has_delivered_all(&self, socket: impl AsFd) -> bool {
        self.delivered(socket) >= self.written
    }

    /// The bytes of completed sends that the peer's host has room for, and is not known to have.
    pub fn in_flight(&self, socket: impl AsFd) -> u64 {
        self.promised.min(self.edge).saturating_sub(self.delivered(socket))
    }
}

/// The bytes in the socket's send queue, sent or not, if the kernel says.
fn unacknowledged(socket: impl AsFd) -> Option<u64> {
    let mut count: libc::c_int = 0;
    // SAFETY: this request writes one int.
    let answered = unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), libc::TIOCOUTQ, &mut count) };
    u64::try_from(count).ok().filter(|_| answered == 0)
}

/// The window that the peer last advertised. Kernels before Linux 5.4 leave it zero.
fn send_window(socket: impl AsFd) -> Option<u64> {
    // SAFETY: the structure has only integers.
    let mut info: libc::tcp_info = unsafe { std::mem::zeroed() };
    let (fd, mut len) = (socket.as_fd().as_raw_fd(), size_of_val(&info) as libc::socklen_t);
    // SAFETY: the kernel writes at most `len` bytes there.
    let answered = unsafe {
        libc::getsockopt(fd, libc::IPPROTO_TCP, libc::TCP_INFO, (&raw mut info).cast(), &mut len)
    };
    (answered == 0).then_some(info.tcpi_snd_wnd.into())
}
