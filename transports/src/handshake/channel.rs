//! A socket that carries handshake messages, and on one host descriptors too.

use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, sockopt};

use super::attempt::Setback;
use super::message::{Bytes, LEN, MAGIC, Message};
use crate::poller::{Poller, Token, Watched};
use crate::rights::{self, Loss, MAX_FILES};
use crate::socket::Ends;
use crate::stack::with_large_stack;
use crate::tcp::Handed;
use crate::tls::Tls;
use crate::{Encryption, Host};

pub(super) struct Channel {
    pub socket: Watched,
    pub unix: bool,
    /// Boxed, as is all that a handshake moves about: it may run on a stack of 16 KiB.
    bytes: Box<Bytes>,
    filled: usize,
    pub files: Vec<OwnedFd>,
    /// Set if a descriptor was sent and did not arrive.
    loss: Option<Loss>,
    /// Known once a TCP socket has connected.
    pub ends: Ends,
    tls: Option<Box<Tls>>,
    /// What has been decrypted, and not yet read.
    plain: Vec<u8>,
}

impl Channel {
    pub fn new(socket: Watched, unix: bool) -> Self {
        let bytes = Box::new([0; LEN]);
        let (files, loss, tls, plain) = Default::default();
        Self { socket, unix, bytes, filled: 0, files, loss, ends: Ends::NONE, tls, plain }
    }

    /// Whether this side insists on TLS. The socket must be connected.
    pub fn wants_tls(&mut self, encryption: Encryption) -> Result<bool, Setback> {
        if self.unix {
            return Ok(false);
        }
        self.ends = Ends::of(&self.socket).map_err(|_| Setback::Dropped)?;
        Ok(match encryption {
            Encryption::Auto => !self.ends.is_loopback(),
            Encryption::Off => false,
            Encryption::Required => true,
        })
    }

    pub fn start_tls(&mut self, host: &Host, is_dialler: bool) -> Result<(), Setback> {
        with_large_stack(|| {
            let started = Tls::start(host.tls()?, is_dialler).map_err(|cause| cause.to_string());
            started.map(|tls| self.tls = Some(tls))
        })
        .map_err(|why| Setback::Unreachable(format!("cannot start TLS: {why}")))?;
        Ok(self.flush()?)
    }

    /// Goes on with TLS's own handshake, and gives the exported key once that is over.
    pub fn secure(&mut self) -> Result<Option<[u8; 32]>, Setback> {
        self.read_records()?;
        Ok(with_large_stack(|| self.tls.as_ref()?.exported_key()))
    }

    fn read_records(&mut self) -> Result<(), Setback> {
        let (Some(tls), mut records) = (&mut self.tls, vec![0; 4 * LEN]) else { return Ok(()) };
        let len = match net::recv(&self.socket, &mut records[..], RecvFlags::DONTWAIT) {
            Err(Errno::AGAIN | Errno::INTR) => return Ok(()),
            Ok((0, _)) => return Err(Setback::Dropped),
            got => got?.0,
        };
        with_large_stack(|| tls.decrypt(&records[..len], |plain| self.plain.extend(plain)))
            .map_err(|cause| Setback::Unreachable(format!("TLS failed: {cause}")))?;
        Ok(self.flush()?)
    }

    fn flush(&mut self) -> Result<(), Errno> {
        self.tls.as_mut().map_or(Ok(()), |tls| tls.flush(self.socket.as_fd(), &mut 0))
    }

    /// How much has come that no event will tell of.
    pub fn buffered(&self) -> usize {
        self.plain.len()
    }

    pub fn hand_over(mut self) -> Handed {
        // Its next owner watches it under another name.
        self.socket.unwatch();
        Handed { socket: self.socket, ends: self.ends, tls: self.tls, surplus: self.plain }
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

    pub fn send(&mut self, bytes: &[u8]) -> Result<(), Setback> {
        let Some(tls) = &mut self.tls else { return Ok(self.send_with(bytes, &[])?) };
        with_large_stack(|| tls.encrypt(&[IoSlice::new(bytes)]));
        Ok(self.flush()?)
    }

    /// The whole exchange fits in any socket's buffer, so a short send means a broken socket.
    pub fn send_with(&self, bytes: &[u8], files: &[BorrowedFd<'_>]) -> io::Result<()> {
        match rights::send(&self.socket, bytes, files)? {
            sent if sent == bytes.len() => Ok(()),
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

    /// Adds to the message that is coming.
    fn read_on(&mut self) -> Result<(), Setback> {
        let wanted = LEN - self.filled;
        if self.tls.is_some() {
            if self.plain.len() < wanted {
                self.read_records()?;
            }
            let len = self.plain.len().min(wanted);
            self.bytes[self.filled..][..len].copy_from_slice(self.plain.drain(..len).as_slice());
            self.filled += len;
            return Ok(());
        }
        let got = match rights::receive(&self.socket, &mut self.bytes[self.filled..]) {
            Err(Errno::AGAIN | Errno::INTR) => return Ok(()),
            Ok(got) if got.len == 0 => return Err(Setback::Dropped),
            got => got?,
        };
        self.files.extend(got.files);
        self.files.truncate(MAX_FILES);
        self.loss = self.loss.or(got.loss);
        self.filled += got.len;
        Ok(())
    }

    /// The next message, once all of it has come. A refusal is an error.
    pub fn receive(&mut self) -> Result<Option<(Message, Box<Bytes>)>, Setback> {
        self.read_on()?;
        if !MAGIC.starts_with(&self.bytes[..self.filled.min(MAGIC.len())]) {
            return Err(Setback::garbled());
        }
        if self.filled < LEN {
            return Ok(None);
        }
        self.filled = 0;
        match Message::decode(&self.bytes).ok_or_else(Setback::garbled)? {
            Message::Refuse { wrong_worker: true, reason } => Err(Setback::Stranger(reason)),
            Message::Refuse { reason, .. } => Err(Setback::Refused(reason)),
            Message::Busy => Err(Setback::Busy),
            Message::NoLink => Err(Setback::Disowned),
            message => Ok(Some((message, self.bytes.clone()))),
        }
    }

    /// Has the dialler start again later, if it is still there to hear.
    pub fn put_off(&mut self) -> Setback {
        _ = self.send(&Message::Busy.encode());
        Setback::Busy
    }

    /// Tells the other side why it is turned away, if it is still there to hear.
    pub fn refuse(&mut self, wrong_worker: bool, reason: String) -> Setback {
        _ = self.send(&Message::Refuse { wrong_worker, reason: reason.clone() }.encode());
        Setback::Refused(reason)
    }
}
