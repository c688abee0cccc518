//! How `SELVEDGE_PEER_TIMEOUT` is spent: a shorter outage must never fail a peer, and a lasting one
//! must within one and a half times as long.
//!
//! An outage begins some time after the peer's host was last heard, by at most the keepalive's idle time.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use rustix::net::sockopt;

/// Linux 6.15.
const TCP_RTO_MAX_MS: libc::c_int = 44;
/// The kernel's limit for each of the keepalive's times.
const MOST_SECONDS: u64 = 32767;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    timeout: Duration,
    /// The keepalive's, which the kernel counts in seconds.
    idle: u64,
    interval: u64,
    probes: u64,
}

impl Timing {
    pub fn new(timeout: Duration) -> Self {
        let timeout = timeout.clamp(Duration::from_secs(2), Duration::from_secs(5 * MOST_SECONDS));
        let seconds = timeout.as_secs();
        let (idle, interval) = ((seconds / 5).max(1), (seconds / 20).max(1));
        // The last probe follows the longest outage that is to be survived, if that leaves time to give up.
        let wanted = (timeout.as_millis() as u64).div_ceil(1000 * interval) + 1;
        let affordable =
            ((timeout * 3 / 2 - Duration::from_millis(400)).as_secs() - idle) / interval;
        Self { timeout, idle, interval, probes: wanted.min(affordable) }
    }

    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// A peer fails when it has not been heard for this long.
    pub fn limit(&self) -> Duration {
        self.timeout * 3 / 2 - (self.timeout / 20).max(Duration::from_millis(100))
    }

    /// How long the peer's host has been silent when the kernel ends an idle connection.
    pub fn keepalive_limit(&self) -> Duration {
        Duration::from_secs(self.idle + self.interval * self.probes)
    }

    /// A connection whose path works is never silent for longer.
    pub fn longest_silence(&self) -> Duration {
        Duration::from_secs(self.idle + self.interval + 1)
    }

    /// After this long a connect starts afresh, since the kernel's own gaps between tries grow.
    pub fn connect_patience(&self) -> Duration {
        (self.timeout / 10).clamp(Duration::from_millis(250), Duration::from_secs(1))
    }

    /// Has the kernel probe the connection while it is idle, and end it after `keepalive_limit`.
    pub fn keep_alive(&self, socket: impl AsFd) -> io::Result<()> {
        sockopt::set_socket_keepalive(&socket, true)?;
        sockopt::set_tcp_keepidle(&socket, Duration::from_secs(self.idle))?;
        sockopt::set_tcp_keepintvl(&socket, Duration::from_secs(self.interval))?;
        sockopt::set_tcp_keepcnt(&socket, self.probes as u32)?;
        // The kernel gives up after 15 such gaps. An older one lets them grow, and a new lane makes up for that.
        let gap = (self.timeout / 10).as_millis().clamp(1000, 120_000) as libc::c_int;
        let (fd, len) = (socket.as_fd().as_raw_fd(), size_of_val(&gap) as libc::socklen_t);
        // SAFETY: the kernel reads one int.
        unsafe {
            libc::setsockopt(fd, libc::IPPROTO_TCP, TCP_RTO_MAX_MS, (&raw const gap).cast(), len)
        };
        Ok(())
    }

    /// Also ends it if a connect or a message takes that long. That would end a connection whose peer
    /// merely does not read, so it is only for handshakes.
    pub fn bound_delivery(&self, socket: impl AsFd, is_bounded: bool) -> io::Result<()> {
        let limit = self.keepalive_limit() - Duration::from_millis(250);
        Ok(sockopt::set_tcp_user_timeout(
            socket,
            if is_bounded { limit.as_millis() as u32 } else { 0 },
        )?)
    }
}

/// What a look at a connection says of its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Health {
    /// Nothing waits, so the kernel's keepalive watches the path. The peer's host was last heard then.
    Idle(std::time::Instant),
    /// Bytes have been acknowledged since the last look.
    Moving,
    /// The peer's host answers, and has no room.
    ShutOut,
    /// It is too soon to say.
    Waiting,
    /// The path has delivered nothing since then.
    Stalled(std::time::Instant),
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_timeout_leaves_room_for_a_shorter_outage_and_ends_in_time() {
        for millis in (2000..40_000).step_by(100).chain([3_600_000, 86_400_000]) {
            let timeout = Duration::from_millis(millis);
            let timing = Timing::new(timeout);
            assert!((1..=127).contains(&timing.probes), "{timing:?}");
            assert!(timing.keepalive_limit() < timing.limit() && timing.limit() < timeout * 3 / 2);
            let longest =
                timing.limit() - Duration::from_secs(timing.idle) - timing.connect_patience();
            assert!(longest >= timeout || timeout < Duration::from_secs(3), "{timing:?}");
        }
    }
}
