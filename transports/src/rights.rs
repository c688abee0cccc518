//! Sends and receives bytes together with descriptors (`SCM_RIGHTS`). No call here waits.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::io::{Errno, fcntl_dupfd_cloexec};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

use crate::stdio;

/// In one message.
pub(crate) const MAX_FILES: usize = 3;
const SPACE: usize = rustix::cmsg_space!(ScmRights(MAX_FILES));

pub(crate) fn send(socket: impl AsFd, bytes: &[u8], files: &[BorrowedFd<'_>]) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut extra = SendAncillaryBuffer::new(&mut space);
    if !files.is_empty() {
        assert!(extra.push(SendAncillaryMessage::ScmRights(files)));
    }
    let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
    Ok(net::sendmsg(socket, &[IoSlice::new(bytes)], &mut extra, flags)?)
}

pub(crate) struct Received {
    /// Zero means that the socket has closed.
    pub len: usize,
    pub files: Vec<OwnedFd>,
    pub loss: Option<Loss>,
}

pub(crate) fn receive(socket: impl AsFd, buffer: &mut [u8]) -> Result<Received, Errno> {
    let mut space = [MaybeUninit::uninit(); SPACE];
    let mut extra = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
    let got = net::recvmsg(&socket, &mut [IoSliceMut::new(buffer)], &mut extra, flags)?;
    // `MSG_CTRUNC` gives no cause.
    let diagnose = || if is_table_full(&socket) { Loss::TableFull } else { Loss::Withheld };
    let loss = got.flags.contains(ReturnFlags::CTRUNC).then(diagnose);
    let mut received = Received { len: got.bytes, files: Vec::new(), loss };
    for message in extra.drain() {
        let RecvAncillaryMessage::ScmRights(files) = message else { continue };
        for file in files.map(stdio::lift) {
            match file {
                Ok(file) => received.files.push(file),
                Err(_) => received.loss = Some(Loss::TableFull),
            }
        }
    }
    Ok(received)
}

/// Why a descriptor did not arrive.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Loss {
    TableFull,
    /// As when SELinux does not let this process use it.
    Withheld,
    #[default]
    NotSent,
}

/// Tries whether the process has room for another descriptor.
pub(crate) fn is_table_full(any: impl AsFd) -> bool {
    matches!(fcntl_dupfd_cloexec(any, stdio::FIRST_FREE), Err(Errno::MFILE))
}

impl From<Loss> for io::Error {
    fn from(loss: Loss) -> Self {
        match loss {
            Loss::TableFull => Errno::MFILE.into(),
            Loss::Withheld => Self::other(
                "recvmsg withheld the peer's descriptor (MSG_CTRUNC), though there is room for it",
            ),
            Loss::NotSent => Self::other("the peer passed no descriptor"),
        }
    }
}
