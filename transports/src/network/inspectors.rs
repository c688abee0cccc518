//! The socket at which `selvedge inspect` asks a worker for its snapshot.
//!
//! To connect is to ask. Nothing is read, and the answer ends with the connection.

use std::io;
use std::sync::Arc;

use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use rustix::net::{self, SendFlags};

use crate::identity::WorkerId;
use crate::poller::{Poller, Token, Watched};
use crate::shm::is_ours_or_roots;
use crate::socket::{self, BACKLOG, Endpoint};

/// A newer one pushes out the oldest, so those that gave up or never read cost nothing for long.
const MOST_AT_ONCE: usize = 4;

struct Inspector {
    socket: Watched,
    /// With how much of it has been sent.
    answer: Option<(Arc<[u8]>, usize)>,
}

pub struct Inspectors {
    listener: Option<Watched>,
    all: Vec<Inspector>,
    poller: Poller,
}

impl Inspectors {
    pub(super) fn new(id: WorkerId, poller: Poller) -> Self {
        let listen = || {
            let mut listener = Endpoint::Abstract(id.socket_name() + "-inspect").listen()?;
            // By edges, so that a process with no descriptor to spare does not spin on it.
            listener.watch(&poller, Token::Inspector, EventFlags::IN | EventFlags::ET)?;
            io::Result::Ok(listener)
        };
        let listener = listen()
            .map_err(|cause| crate::note!(Info, "worker {id} cannot be inspected: {cause}"));
        Self { listener: listener.ok(), all: Vec::new(), poller }
    }

    /// Says whether any of them needs an answer.
    pub(super) fn attend(&mut self) -> bool {
        let accept = || socket::accept(self.listener.as_ref()?).ok();
        for (socket, _) in std::iter::from_fn(accept).take(BACKLOG as usize + 1) {
            if is_ours_or_roots(&socket) {
                self.all.drain(..self.all.len().saturating_sub(MOST_AT_ONCE - 1));
                self.all.push(Inspector { socket, answer: None });
            }
        }
        self.send();
        self.all.iter().any(|inspector| inspector.answer.is_none())
    }

    pub fn answer(&mut self, text: String) {
        let bytes: Arc<[u8]> = text.into_bytes().into();
        for inspector in &mut self.all {
            inspector.answer.get_or_insert_with(|| (bytes.clone(), 0));
        }
        self.send();
    }

    fn send(&mut self) {
        self.all.retain_mut(|Inspector { socket, answer }| {
            let Some((bytes, sent)) = answer else { return true };
            match net::send(&*socket, &bytes[*sent..], SendFlags::NOSIGNAL) {
                Ok(count) => *sent += count,
                Err(Errno::AGAIN | Errno::INTR) => {}
                Err(_) => return false,
            }
            *sent < bytes.len()
                && socket.watch(&self.poller, Token::Inspector, EventFlags::OUT).is_ok()
        });
    }
}
