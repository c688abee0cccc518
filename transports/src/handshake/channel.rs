//! A socket that carries handshake messages, and on one host descriptors too.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, sockopt,
};

use super::attempt::Setback;
use super::message::{Bytes, LEN, MAGIC, Message};
use crate::poller::{Poller, Token, Watched};

const MAX_FILES: usize = 3;
const SPACE: usize = rustix::cmsg_space!(ScmRights(MAX_FILES));

pub(super) struct Channel {
    pub socket: Watched,
    pub unix: bool,
    /// Boxed, as is all that a handshake moves about: it may run on a stack of 16 KiB.
    bytes: Box<Bytes>,
    filled: usize,
    pub files: Vec<OwnedFd>,
    /// Descriptors were sent that this process had no room for.
    pub lost_files: bool,
}

impl Channel {
    pub fn new(socket: Watched, unix: bool) -> Self {
        let bytes = Box::new([0; LEN]);
        Self { socket, unix, bytes, filled: 0, files: Vec::new(), lost_files: false }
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

    /// The whole exchange fits in any socket's buffer, so a short send means a broken socket.
    pub fn send(&self, bytes: &Bytes, files: &[BorrowedFd<'_>]) -> Result<(), Setback> {
        let mut space = [MaybeUninit::uninit(); SPACE];
        let mut extra = SendAncillaryBuffer::new(&mut space);
        if !files.is_empty() {
            assert!(extra.push(SendAncillaryMessage::ScmRights(files)));
        }
        match net::sendmsg(&self.socket, &[IoSlice::new(bytes)], &mut extra, SendFlags::NOSIGNAL)? {
            LEN => Ok(()),
            _ => Err(Setback::Dropped),
        }
    }

    /// The next message, once all of it has come. A refusal is an error.
    pub fn receive(&mut self) -> Result<Option<(Message, Box<Bytes>)>, Setback> {
        let mut space = [MaybeUninit::uninit(); SPACE];
        let mut extra = RecvAncillaryBuffer::new(&mut space);
        let mut room = [IoSliceMut::new(&mut self.bytes[self.filled..])];
        let got = match net::recvmsg(&self.socket, &mut room, &mut extra, RecvFlags::CMSG_CLOEXEC) {
            Err(Errno::AGAIN | Errno::INTR) => return Ok(None),
            Ok(got) if got.bytes == 0 => return Err(Setback::Dropped),
            got => got?,
        };
        for message in extra.drain() {
            if let RecvAncillaryMessage::ScmRights(files) = message {
                self.files.extend(files);
                self.files.truncate(MAX_FILES);
            }
        }
        self.lost_files |= got.flags.contains(ReturnFlags::CTRUNC);
        self.filled += got.bytes;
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
            message => Ok(Some((message, self.bytes.clone()))),
        }
    }

    /// Tells the other side why it is turned away, if it is still there to hear.
    pub fn refuse(&self, wrong_worker: bool, reason: String) -> Setback {
        _ = self.send(&Message::Refuse { wrong_worker, reason: reason.clone() }.encode(), &[]);
        Setback::Refused(reason)
    }
}
