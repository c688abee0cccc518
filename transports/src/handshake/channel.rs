//! A socket that carries handshake messages, and on one host descriptors too.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, sockopt};

use super::attempt::Setback;
use super::message::{Bytes, LEN, MAGIC, Message};
use crate::poller::{Poller, Token, Watched};
use crate::rights::{self, Loss, MAX_FILES};

pub(super) struct Channel {
    pub socket: Watched,
    pub unix: bool,
    /// Boxed, as is all that a handshake moves about: it may run on a stack of 16 KiB.
    bytes: Box<Bytes>,
    filled: usize,
    pub files: Vec<OwnedFd>,
    /// Set if a descriptor was sent and did not arrive.
    loss: Option<Loss>,
}

impl Channel {
    pub fn new(socket: Watched, unix: bool) -> Self {
        let bytes = Box::new([0; LEN]);
        Self { socket, unix, bytes, filled: 0, files: Vec::new(), loss: None }
    }

    pub fn watch(
        &mut self,
        poller: &Poller,
        attempt: u64,
        flags: EventFlags,
    ) -> Result<(), Setback> {
        Ok(self.socket.watch(poller, Token::Attempt(attempt), flags)?)
    }

    /// Whether a connect that was started has finished.
    pub fn is_connected(&self) -> Result<bool, Setback> {
        sockopt::socket_error(&self.socket)??;
        Ok(net::getpeername(&self.socket).is_ok())
    }

    /// Fails if the other side has gone, and takes nothing.
    pub fn check_open(&self) -> Result<(), Setback> {
        match net::recv(&self.socket, &mut [0; 1], RecvFlags::PEEK | RecvFlags::DONTWAIT) {
            Ok((0, _)) => Err(Setback::Dropped),
            Ok(_) | Err(Errno::AGAIN | Errno::INTR) => Ok(()),
            Err(cause) => Err(cause.into()),
        }
    }

    pub fn send(&self, bytes: &Bytes) -> Result<(), Setback> {
        Ok(self.send_with(bytes, &[])?)
    }

    /// The whole exchange fits in any socket's buffer, so a short send means a broken socket.
    pub fn send_with(&self, bytes: &Bytes, files: &[BorrowedFd<'_>]) -> io::Result<()> {
        match rights::send(&self.socket, bytes, files)? {
            LEN => Ok(()),
            _ => Err(Errno::PIPE.into()),
        }
    }

    /// The files that have come. There is at least one, and none is missing.
    pub fn all_files(&self) -> io::Result<&[OwnedFd]> {
        match self.loss {
            None if !self.files.is_empty() => Ok(&self.files),
            loss => Err(loss.unwrap_or_default().into()),
        }
    }

    /// The next message, once all of it has come. A refusal is an error.
    pub fn receive(&mut self) -> Result<Option<(Message, Box<Bytes>)>, Setback> {
        let got = match rights::receive(&self.socket, &mut self.bytes[self.filled..]) {
            Err(Errno::AGAIN | Errno::INTR) => return Ok(None),
            Ok(got) if got.len == 0 => return Err(Setback::Dropped),
            got => got?,
        };
        self.files.extend(got.files);
        self.files.truncate(MAX_FILES);
        self.loss = self.loss.or(got.loss);
        self.filled += got.len;
        if !MAGIC.starts_with(&self.bytes[..self.filled.min(MAGIC.len())]) {
            return Err(Setback::garbled());
        }
        if self.filled < LEN {
            return Ok(None);
        }
        self.filled = 0;
        match Message::decode(&self.bytes).ok_or_else(Setback::garbled)? {
            Message::Refuse { wrong_worker: true, reason } => Err(Setback::Unreachable(reason)),
            Message::Refuse { reason, .. } => Err(Setback::Refused(reason)),
            Message::Busy => Err(Setback::Busy),
            message => Ok(Some((message, self.bytes.clone()))),
        }
    }

    /// Has the dialler start again later, if it is still there to hear.
    pub fn put_off(&self) -> Setback {
        _ = self.send(&Message::Busy.encode());
        Setback::Busy
    }

    /// Tells the other side why it is turned away, if it is still there to hear.
    pub fn refuse(&self, wrong_worker: bool, reason: String) -> Setback {
        _ = self.send(&Message::Refuse { wrong_worker, reason: reason.clone() }.encode());
        Setback::Refused(reason)
    }
}
