//! Lets the kernel gather a run of frames that each have to leave with no later progress.
//!
//! Such a run turns Nagle's algorithm on, so what follows a packet waits for its acknowledgement.
//! The peer is told, and acknowledges whatever it reads at once. The last frame of a run then waits
//! for a round trip at most, and never for the timer of a delayed acknowledgement.

use std::os::fd::AsFd;

use rustix::net::sockopt::{set_tcp_nodelay, set_tcp_quickack};
use selvedge_core::frame::{Header, kind};

/// So many frames with no poll between them start a burst.
const RUN: u8 = 3;
const BEGINS: u64 = 1;
const ENDS: u64 = 2;

#[derive(Default)]
pub(super) struct Burst {
    run: u8,
    /// The peer has been told of a burst, and not of its end.
    is_announced: bool,
    /// Likewise this side.
    is_heard: bool,
}

impl Burst {
    /// Call it before queueing any frame. It may give another that has to go first.
    #[inline]
    pub fn before_frame(
        &mut self,
        sockets: impl IntoIterator<Item: AsFd>,
        batch: bool,
    ) -> Option<Header> {
        self.run = self.run.saturating_add(u8::from(!batch));
        // Not sooner, or the news itself could be held back.
        if self.run == RUN + 1 && !batch {
            sockets.into_iter().for_each(|socket| _ = set_tcp_nodelay(socket, false));
        }
        let is_burst = self.run >= RUN;
        (std::mem::replace(&mut self.is_announced, is_burst) != is_burst)
            .then(|| Header::new(kind::NUDGE, if is_burst { BEGINS } else { ENDS }, 0))
    }

    /// The program is making progress, so it has no more for now. This sends what the kernel held.
    #[inline]
    pub fn end(&mut self, sockets: impl IntoIterator<Item: AsFd>) {
        if std::mem::take(&mut self.run) > RUN {
            sockets.into_iter().for_each(|socket| _ = set_tcp_nodelay(socket, true));
        }
    }

    #[inline]
    pub fn note_frame(&mut self, sockets: impl IntoIterator<Item: AsFd>, header: Header) {
        if header.kind() == kind::NUDGE && matches!(header.a, BEGINS | ENDS) {
            self.is_heard = header.a == BEGINS;
            self.note_read(sockets);
        }
    }

    #[inline]
    pub fn note_read(&self, sockets: impl IntoIterator<Item: AsFd>) {
        if self.is_heard {
            sockets.into_iter().for_each(|socket| _ = set_tcp_quickack(socket, true));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use rustix::net::sockopt::{tcp_nodelay, tcp_quickack};

    use super::*;

    #[test]
    fn the_kernel_holds_frames_back_only_for_a_peer_that_acknowledges_at_once() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let ours = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let theirs = listener.accept().unwrap().0;
        ours.set_nodelay(true).unwrap();
        let (mut sender, mut receiver) = (Burst::default(), Burst::default());
        // Whether the frame could be held back, and whether it would be acknowledged at once.
        let mut send = |sender: &mut Burst, batch| {
            sender
                .before_frame([&ours], batch)
                .inspect(|news| receiver.note_frame([&theirs], *news));
            set_tcp_quickack(&theirs, false).unwrap();
            receiver.note_read([&theirs]);
            (!tcp_nodelay(&ours).unwrap(), tcp_quickack(&theirs).unwrap())
        };
        for _ in 0..2 {
            for count in 1..300 {
                let expected = (count > u32::from(RUN), count >= u32::from(RUN));
                assert_eq!(send(&mut sender, false), expected);
                assert_eq!(send(&mut sender, true), expected);
            }
            sender.end([&ours]);
            assert_eq!(send(&mut sender, true), (false, false));
        }
    }
}
