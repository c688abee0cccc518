//! Passes files over a link's socket, among its wake-ups. A frame then names each by its inode.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::fstat;
use rustix::io::Errno;

use crate::rights::{self, Loss, Received};

/// The most streams' files that may be ahead of their frames, and one region's besides. Past it,
/// the oldest is closed.
pub const FILES_IN_FLIGHT: usize = 16;

pub(super) fn pass(socket: impl AsFd, file: &OwnedFd) -> io::Result<u64> {
    rights::send(socket, &[0], &[file.as_fd()])?;
    Ok(fstat(file)?.st_ino as u64)
}

/// Files that have come, and that no frame has named yet.
#[derive(Default)]
pub(super) struct Arrivals {
    files: VecDeque<(u64, OwnedFd)>,
    /// What became of the latest that did not come.
    pub loss: Loss,
}

impl Arrivals {
    /// Takes some bytes off the socket, and gives their count. Zero means that it has closed.
    pub fn read(&mut self, socket: impl AsFd) -> Result<usize, Errno> {
        let Received { len, files, loss } = rights::receive(socket, &mut [0; 64])?;
        let numbered = |file| Some((fstat(&file).ok()?.st_ino as u64, file));
        self.files.extend(files.into_iter().filter_map(numbered));
        self.files.drain(..self.files.len().saturating_sub(FILES_IN_FLIGHT + 1));
        self.loss = loss.unwrap_or(self.loss);
        Ok(len)
    }

    pub fn take(&mut self, number: u64) -> Option<OwnedFd> {
        let at = self.files.iter().position(|(other, _)| *other == number)?;
        self.files.remove(at).map(|(_, file)| file)
    }
}
