//! Stands in for the binding in a build without one. No device opens, so nothing else can exist.

use std::convert::Infallible;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use selvedge_core::memory::Span;
use selvedge_core::remote::Chain;

use super::{Access, Atomics, Event, Route, WriteOrdering};
use crate::verbs::queues::{Buffers, Done, Plan, Work};
use crate::verbs::table::Port;

pub(crate) struct Device {
    never: Infallible,
    pub name: String,
    pub reads: [u8; 2],
    pub atomics: Atomics,
    pub ordering: WriteOrdering,
}

pub(crate) struct Region {
    pub device: Arc<Device>,
    pub local_key: u32,
    pub remote_key: u32,
}

pub(crate) struct Queues(Arc<Device>);

pub(crate) struct QueuePair {
    device: Arc<Device>,
    pub number: u32,
    pub inline: usize,
}

pub(crate) fn status_text(status: u32) -> String {
    status.to_string()
}

impl Device {
    pub fn open_all(_: impl Fn(&str) -> bool) -> io::Result<Vec<(String, io::Result<Self>)>> {
        Err(io::Error::other("this build has no verbs binding; turn on the cargo feature `verbs`"))
    }

    pub fn is_active(&self, _: u8) -> bool {
        match self.never {}
    }

    pub fn ports(&self, _: bool) -> io::Result<Vec<Port>> {
        match self.never {}
    }

    pub fn next_event(&self) -> Option<Event> {
        match self.never {}
    }

    pub fn register(self: &Arc<Self>, _: Span, _: Access) -> io::Result<Region> {
        match self.never {}
    }
}

impl AsFd for Device {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self.never {}
    }
}

impl Queues {
    pub fn new(device: &Arc<Device>, _: &Plan, _: Buffers, _: u64) -> io::Result<Self> {
        match device.never {}
    }

    pub fn new_pair(&self, _: u32, _: u8, _: u16, _: u64) -> io::Result<QueuePair> {
        match self.0.never {}
    }

    pub unsafe fn post_receives(&mut self, _: &[u32]) -> usize {
        match self.0.never {}
    }

    pub fn poll(&mut self) -> usize {
        match self.0.never {}
    }

    pub fn done(&self, _: usize) -> Done {
        match self.0.never {}
    }

    pub fn arm(&self) -> io::Result<()> {
        match self.0.never {}
    }

    pub fn take_notices(&self) {
        match self.0.never {}
    }
}

impl AsFd for Queues {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self.0.never {}
    }
}

impl QueuePair {
    pub fn connect(&mut self, _: &Route) -> io::Result<()> {
        match self.device.never {}
    }

    pub fn break_off(&mut self) {
        match self.device.never {}
    }

    pub unsafe fn post(&mut self, _: &[Work]) -> Result<(), i32> {
        match self.device.never {}
    }

    pub unsafe fn post_chain(&mut self, _: &mut ChainRoom, _: u64, _: &Chain) -> Result<(), i32> {
        match self.device.never {}
    }
}

#[derive(Default)]
pub(crate) struct ChainRoom(());
