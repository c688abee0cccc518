//! What the kernel says about a connection. Some, as gVisor, say nothing.

use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

/// The bytes in the socket's send queue, sent or not.
pub(super) fn unacknowledged(socket: impl AsFd) -> Option<u64> {
    let mut count: libc::c_int = 0;
    // SAFETY: this request writes one int.
    let answered = unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), libc::TIOCOUTQ, &mut count) };
    u64::try_from(count).ok().filter(|_| answered == 0)
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Info {
    /// The window that the peer last advertised. Kernels before Linux 5.4 do not say.
    pub window: Option<u64>,
    /// That window has no room for what waits, so only probes are sent.
    pub is_shut_out: bool,
    /// About how much is in the send queue, sent or not.
    pub queued: u64,
    pub bytes_acknowledged: u64,
    pub segments_received: u32,
    pub unanswered_probes: u8,
    /// For how long in all the send queue has had anything in it.
    pub busy: Duration,
    /// Since the peer's host last sent anything.
    pub silence: Duration,
    pub round_trip: Duration,
}

impl Info {
    pub fn of(socket: impl AsFd) -> Option<Self> {
        // SAFETY: the structure has only integers.
        let mut info: libc::tcp_info = unsafe { std::mem::zeroed() };
        let (fd, mut len) = (socket.as_fd().as_raw_fd(), size_of_val(&info) as libc::socklen_t);
        // SAFETY: the kernel writes at most `len` bytes there.
        let answered = unsafe {
            libc::getsockopt(
                fd,
                libc::IPPROTO_TCP,
                libc::TCP_INFO,
                (&raw mut info).cast(),
                &mut len,
            )
        };
        let has = |offset: usize| answered == 0 && len as usize > offset;
        let window =
            has(offset_of!(libc::tcp_info, tcpi_snd_wnd)).then_some(info.tcpi_snd_wnd.into());
        let (segment, unsent) = (u64::from(info.tcpi_snd_mss), u64::from(info.tcpi_notsent_bytes));
        let is_shut_out = match (window, info.tcpi_unacked) {
            (None, in_flight) => in_flight == 0,
            (Some(window), 0) => window < segment.min(unsent),
            (Some(window), _) => window == 0,
        };
        (has(offset_of!(libc::tcp_info, tcpi_busy_time)) && segment > 0).then(|| Self {
            window,
            is_shut_out,
            queued: unsent + u64::from(info.tcpi_unacked) * segment,
            bytes_acknowledged: info.tcpi_bytes_acked,
            segments_received: info.tcpi_segs_in,
            unanswered_probes: info.tcpi_probes,
            busy: Duration::from_micros(info.tcpi_busy_time),
            silence: Duration::from_millis(
                info.tcpi_last_ack_recv.min(info.tcpi_last_data_recv).into(),
            ),
            round_trip: Duration::from_micros(info.tcpi_rtt.into()),
        })
    }
}
