//! Where streams start.

use std::sync::Arc;

use crate::stream::Door;
use crate::{Error, Listener, NewStream, Peer, Worker};

impl Worker {
    /// Lets peers open streams to `port`. Port 0 takes a free one.
    ///
    /// Each worker has ports of its own, which have nothing to do with TCP's.
    pub fn bind(&mut self, port: u16) -> Result<Listener, Error> {
        self.birth.check()?;
        self.guests.streams.bind(port)
    }

    /// Opens a stream to a peer's [`Listener`].
    ///
    /// It is ready once the peer's worker has queued it for accepting. If nothing is bound to the
    /// port, it fails with [`Unreachable`](crate::ErrorKind::Unreachable).
    pub fn open_stream(&mut self, peer: Peer, port: u16) -> NewStream {
        let door = Door::new(self.birth, None);
        self.open_stream_at(&door, peer, port);
        NewStream::at(door)
    }

    pub(crate) fn open_stream_at(&mut self, door: &Arc<Door>, peer: Peer, port: u16) {
        if !self.birth.is_inherited() {
            self.guests.streams.open(&mut self.network.protocol, door, peer, port);
        }
    }
}
