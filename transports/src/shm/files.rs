//! Passes files over a link's socket, among its wake-ups. A frame then names each by its inode.

use std::collections::VecDeque;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::fstat;
use rustix::io::Errno;
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

/// The most streams' files that may be ahead of their frames, and one region's besides. Past it,
/// the oldest is closed.
pub const FILES_IN_FLIGHT: usize = 16;
const SPACE: usize = rustix::cmsg_space!(ScmRights(1));

pub(super) fn pass(socket: impl AsFd, file: &OwnedFd) -> io::Result<u64> {
    let (mut space, files) = ([MaybeUninit::uninit(); SPACE], [file.as_fd()]);
    let mut extra = SendAncillaryBuffer::new(&mut space);
    assert!(extra.push(SendAncillaryMessage::ScmRights(&files)));
    let flags = SendFlags::NOSIGNAL | SendFlags::DONTWAIT;
    net::sendmsg(socket, &[IoSlice::new(&[0])], &mut extra, flags)?;
    Ok(fstat(file)?.st_ino as u64)
}

/// Files that have come, and that no frame has named yet.
#[derive(Default)]
pub(super) struct Arrivals(VecDeque<(u64, OwnedFd)>);

impl Arrivals {
    /// Takes some bytes off the socket, and gives their count. Zero means that it has closed.
    pub fn read(&mut self, socket: impl AsFd) -> Result<usize, Errno> {
        let (mut space, mut bytes) = ([MaybeUninit::uninit(); SPACE], [0; 64]);
        let mut extra = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
        let got = net::recvmsg(socket, &mut [IoSliceMut::new(&mut bytes)], &mut extra, flags)?;
        for message in extra.drain() {
            if let RecvAncillaryMessage::ScmRights(files) = message {
                self.0.extend(files.filter_map(|it| Some((fstat(&it).ok()?.st_ino as u64, it))));
                self.0.drain(..self.0.len().saturating_sub(FILES_IN_FLIGHT + 1));
            }
        }
        Ok(got.bytes)
    }

    pub fn take(&mut self, number: u64) -> Option<OwnedFd> {
        let at = self.0.iter().position(|(other, _)| *other == number)?;
        self.0.remove(at).map(|(_, file)| file)
    }
}
