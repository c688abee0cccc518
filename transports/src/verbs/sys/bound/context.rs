//! The two objects of libibverbs that own descriptors.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::NonNull;

use super::{ibv, made};

pub(super) struct Context(NonNull<ibv::ibv_context>);

impl Context {
    /// # Safety
    /// `device` must be in a list that has not been freed.
    pub unsafe fn open(device: *mut ibv::ibv_device) -> io::Result<Self> {
        // SAFETY: `device` is in a device list that has not been freed.
        made(unsafe { ibv::ibv_open_device(device) }).map(Self)
    }

    pub fn as_ptr(&self) -> *mut ibv::ibv_context {
        self.0.as_ptr()
    }

    /// The one for commands, and the one for events.
    pub fn descriptors(&self) -> [BorrowedFd<'_>; 2] {
        let context = self.as_ptr();
        // SAFETY: both are open for as long as the context is. No reference to the whole struct is
        // made, since other threads use its mutex.
        unsafe { [(*context).cmd_fd, (*context).async_fd].map(|fd| BorrowedFd::borrow_raw(fd)) }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: all that was made from it keeps its device alive, and so is gone.
        unsafe { ibv::ibv_close_device(self.as_ptr()) };
    }
}

pub(super) struct Channel(NonNull<ibv::ibv_comp_channel>);

impl Channel {
    /// # Safety
    /// The context must outlive the channel, and the channel the queues that use it.
    pub unsafe fn open(context: &Context) -> io::Result<Self> {
        // SAFETY: the context is open.
        made(unsafe { ibv::ibv_create_comp_channel(context.as_ptr()) }).map(Self)
    }

    pub fn as_ptr(&self) -> *mut ibv::ibv_comp_channel {
        self.0.as_ptr()
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the channel is.
        unsafe { BorrowedFd::borrow_raw(self.0.as_ref().fd) }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: the context is still open, and the queues that used the channel are gone.
        unsafe { ibv::ibv_destroy_comp_channel(self.as_ptr()) };
    }
}
