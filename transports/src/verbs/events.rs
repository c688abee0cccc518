//! Carries an adapter's events to the workers that they concern. All of a context's workers share
//! the adapter, and whichever looks first reads everybody's.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, Weak};

use super::queues::ConnectionId;
use super::sys::Event;
use crate::EventFd;
use crate::fork::lock;

/// What a queue or a pair is made with: its mailbox's number, then a generation and an index.
#[derive(Clone, Copy)]
pub(super) struct Tag(pub u64);

impl Tag {
    const MAILBOXES: u32 = 1 << 24;

    fn mailbox(self) -> u32 {
        (self.0 >> 40) as u32
    }

    pub fn connection(self) -> ConnectionId {
        ConnectionId { index: self.0 as u32 & 0xFF_FFFF, generation: (self.0 >> 24) as u16 }
    }
}

pub(super) struct Mailbox {
    number: u32,
    events: Mutex<Vec<Event>>,
    bell: EventFd,
}

impl Mailbox {
    pub fn tag(&self, ConnectionId { index, generation }: ConnectionId) -> Tag {
        Tag(u64::from(self.number) << 40 | u64::from(generation) << 24 | u64::from(index))
    }

    fn deliver(&self, event: Event) {
        lock(&self.events).push(event);
        // A full counter is readable already.
        self.bell.ring();
    }

    pub fn take(&self) -> Vec<Event> {
        self.bell.drain();
        std::mem::take(&mut lock(&self.events))
    }
}

impl AsFd for Mailbox {
    /// It is readable while there are events.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}

#[derive(Default)]
pub(super) struct Mailboxes {
    by_number: HashMap<u32, Weak<Mailbox>>,
    last: u32,
}

impl Mailboxes {
    pub fn open(&mut self) -> io::Result<Arc<Mailbox>> {
        let bell = EventFd::new()?;
        self.by_number.retain(|_, mailbox| mailbox.strong_count() > 0);
        self.last = (self.last + 1) % Tag::MAILBOXES;
        while self.by_number.contains_key(&self.last) {
            self.last = (self.last + 1) % Tag::MAILBOXES;
        }
        let mailbox = Arc::new(Mailbox { number: self.last, events: Mutex::default(), bell });
        self.by_number.insert(self.last, Arc::downgrade(&mailbox));
        Ok(mailbox)
    }

    pub fn deliver(&self, event: Event) {
        let deliver = |mailbox: &Weak<Mailbox>| mailbox.upgrade().map(|to| to.deliver(event));
        match event {
            Event::PairFailed { tag } | Event::PairQuiet { tag } | Event::QueueFailed { tag } => {
                self.by_number.get(&Tag(tag).mailbox()).and_then(deliver);
            }
            Event::DeviceFailed => {
                self.by_number.values().for_each(|mailbox| _ = deliver(mailbox));
            }
            Event::TableChanged | Event::Other => {}
        }
    }
}
