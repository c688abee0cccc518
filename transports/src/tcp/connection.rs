//! One lane's socket, with its TLS if it has any.
//!
//! Sends are direct system calls that never wait, so the kernel holds no buffer of the program's
//! between calls, and any operation can be cancelled at once.

use std::io::IoSlice;
use std::os::fd::AsFd;
use std::time::Instant;

use rustix::io::Errno;
use rustix::net::{self, Shutdown};
use selvedge_core::copy::copy;
use selvedge_core::frame_queue::FrameQueue;
use selvedge_core::lanes::{Connection, READ_LEN};
use selvedge_core::memory::Span;
use selvedge_core::segments::Batch;

use super::alerts::Alerts;
use super::health::Examiner;
use super::info::Info;
use super::rate::Rate;
use super::uring::BUFFER_LEN;
use super::window::PeerWindow;
use crate::liveness::Health;
use crate::liveness::Timing;
use crate::poller::Watched;
use crate::rails::Breakage;
use crate::socket::{self, Ends};
use crate::tls::Tls;

/// Who reads the socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reader {
    /// Nobody, until the driver says that there is something to read.
    Idle,
    /// The link, at every poll, until this many more have found nothing. With zero, it stops as
    /// soon as the socket looks empty.
    Polling(u32),
    /// The kernel, into the ring's buffers.
    Ring,
    /// The same, but it has been asked to hand over.
    RingStopping,
}

/// Empty polls before a link stops reading a socket itself: about a millisecond's worth.
pub(super) const PATIENCE: u32 = 2000;
/// TLS adds less than one byte to so many, beyond a few for each write.
const BYTES_PER_TLS_BYTE: usize = 512;

/// The most places that one read fills. Their list is on the stack.
const MOST_ROOMS: usize = 64;

/// A connection whose handshake is over.
pub(crate) struct Handed {
    pub socket: Watched,
    pub ends: Ends,
    pub tls: Option<Box<Tls>>,
    /// What the handshake has decrypted beyond its own messages.
    pub surplus: Vec<u8>,
}

pub(crate) struct Socket {
    pub(super) fd: Watched,
    pub(super) ends: Ends,
    /// Names it in the kernel's events.
    pub(super) key: u64,
    tls: Option<Box<Tls>>,
    /// Room for records that are about to be decrypted.
    pub(super) records: FrameQueue,
    pub(super) reader: Reader,
    /// The ring has been asked to say when the socket can be read, or written.
    pub(super) awaits: [bool; 2],
    pub(super) window: PeerWindow,
    rate: Rate,
    examiner: Examiner,
    pub(super) is_stalled: bool,
    /// It has been written since it was last examined, and the worker has been told.
    is_stirred: bool,
    alerts: Alerts,
    /// The first thing that went wrong, and whether that has been acted on.
    pub(super) breakage: Option<Breakage>,
    pub(super) is_mourned: bool,
    has_ended: bool,
}

impl Socket {
    pub fn new(Handed { socket, ends, tls, .. }: Handed, key: u64, alerts: Alerts) -> Self {
        let (records, window, rate, examiner) = Default::default();
        Self {
            fd: socket,
            ends,
            key,
            tls,
            records,
            reader: Reader::Idle,
            awaits: [false; 2],
            window,
            rate,
            examiner,
            is_stalled: false,
            is_stirred: false,
            alerts,
            breakage: None,
            is_mourned: false,
            has_ended: false,
        }
    }

    pub fn is_encrypted(&self) -> bool {
        self.tls.is_some()
    }

    /// Stops sending. Reading then ends by itself, after what the kernel already has.
    pub fn fail(&mut self, breakage: Breakage) {
        if self.breakage.is_none() {
            self.breakage = Some(breakage);
            self.alerts.raise(self.key);
            // This also ends the ring's receive, which closing the socket would not.
            _ = net::shutdown(&self.fd, Shutdown::Read);
        }
    }

    /// Reads no more either. The peer has to hear of that now, or it would go on sending here, while the
    /// lane is kept for frames that wait on others. It is a reset, since an orderly close would suggest
    /// that this process has gone.
    #[cold]
    pub fn end(&mut self, breakage: Breakage) {
        self.fail(breakage);
        (self.has_ended, self.reader) = (true, Reader::Idle);
        _ = net::connect_unspec(&self.fd);
        self.alerts.raise(self.key);
    }

    /// How many more bytes the peer's kernel has room for, up to `most`.
    #[inline]
    pub fn room(&mut self, most: usize) -> usize {
        let overhead = if self.is_encrypted() { most / BYTES_PER_TLS_BYTE } else { 0 };
        self.window.room(&self.fd, most + overhead).saturating_sub(overhead)
    }

    pub fn known_room(&self) -> usize {
        let room = self.window.edge().saturating_sub(self.window.written) as usize;
        room - if self.is_encrypted() { room / BYTES_PER_TLS_BYTE } else { 0 }
    }

    pub fn covers_promises(&mut self) -> bool {
        self.is_broken() || self.window.covers_promises(&self.fd)
    }

    pub fn in_flight(&mut self) -> Option<u64> {
        self.window.in_flight(&self.fd)
    }

    pub fn has_delivered_all(&self) -> bool {
        !self.is_broken() && self.window.has_delivered_all(&self.fd)
    }

    /// Also says whether it has been written since the last call.
    pub fn examine(&mut self, now: Instant, timing: &Timing) -> (Health, bool) {
        let health = Info::of(&self.fd).map(|info| self.examiner.examine(info, now, timing));
        (health.unwrap_or(Health::Idle(now)), std::mem::take(&mut self.is_stirred))
    }

    /// Takes bytes that the ring received.
    pub(super) fn take_in(&mut self, bytes: &[u8], queue: &mut FrameQueue) {
        // Growing by steps would leave a trail of resident pages with the allocator.
        let len = if queue.is_empty() { READ_LEN + BUFFER_LEN } else { bytes.len() };
        if self.has_ended || !self.make_room(queue, len) {
            return;
        }
        match self.is_encrypted() {
            // SAFETY: there is no room to write.
            true => _ = unsafe { self.decrypt(bytes, Span::EMPTY, queue) },
            false => queue.push_bytes(bytes),
        }
    }

    #[inline]
    fn make_room(&mut self, queue: &mut FrameQueue, len: usize) -> bool {
        let has_memory = queue.try_room(len);
        if !has_memory {
            self.end(Breakage::NoMemory);
        }
        has_memory
    }

    /// Fills `room` first, and gives the count of bytes there.
    ///
    /// # Safety
    /// `room` must be valid for writing.
    unsafe fn decrypt(&mut self, records: &[u8], room: Span, queue: &mut FrameQueue) -> usize {
        let (Some(tls), mut count, mut has_memory) = (&mut self.tls, 0, true) else { return 0 };
        let result = tls.decrypt(records, |plain| {
            let (wanted, beyond) = plain.split_at(plain.len().min(room.len() - count));
            // SAFETY: the room has space for that many after those that it holds.
            unsafe { copy(wanted.as_ptr(), room.as_ptr().add(count), wanted.len()) };
            count += wanted.len();
            has_memory = has_memory && queue.try_room(beyond.len());
            queue.push_bytes(if has_memory { beyond } else { &[] });
        });
        match result {
            Ok(()) if has_memory => {}
            Ok(()) => self.end(Breakage::NoMemory),
            Err(cause) => {
                self.end(Breakage::Other(format!("its bytes were altered on the way ({cause})")))
            }
        }
        count
    }

    /// Gives the count of bytes in `room`, and whether the socket had any.
    ///
    /// # Safety
    /// `room` must be valid for writing.
    unsafe fn receive_records(&mut self, room: Span, queue: &mut FrameQueue) -> (usize, bool) {
        let (mut records, mut count) = (std::mem::take(&mut self.records), 0);
        // Records beyond the room would cost a copy.
        let len = if room.is_empty() { READ_LEN } else { READ_LEN.min(room.len() + BUFFER_LEN) };
        let has_any = self.receive_into(&mut records, len);
        if !records.is_empty() {
            // SAFETY: the caller vouches for the room.
            count = unsafe { self.decrypt(records.bytes(), room, queue) };
            records.advance(records.len());
        }
        self.records = records;
        (count, has_any)
    }

    /// Says whether anything happened.
    #[inline]
    fn receive_into(&mut self, queue: &mut FrameQueue, len: usize) -> bool {
        if !matches!(self.reader, Reader::Polling(_)) {
            return false;
        }
        if self.make_room(queue, len) {
            // SAFETY: the room is the queue's, and the read initializes as much as it says.
            unsafe {
                let count = self.receive(&[queue.room(len)]);
                queue.grow(count);
                return count > 0 || self.has_ended;
            }
        }
        true
    }

    /// # Safety
    /// The rooms must be valid for writing.
    #[inline]
    unsafe fn receive(&mut self, rooms: &[Span]) -> usize {
        let Reader::Polling(patience) = self.reader else { return 0 };
        let wanted = rooms.iter().map(|room| room.len()).sum();
        // SAFETY: the caller vouches for the rooms.
        match unsafe { socket::receive_spans(self.fd.as_fd(), rooms) } {
            Ok(0) => self.end(Breakage::Closed),
            Ok(count) => {
                let done = patience == 0 && count < wanted;
                self.reader = if done { Reader::Idle } else { Reader::Polling(PATIENCE) };
                return count;
            }
            Err(Errno::INTR) => {}
            Err(Errno::AGAIN) => {
                self.reader = patience.checked_sub(1).map_or(Reader::Idle, Reader::Polling);
            }
            Err(cause) => self.end(Breakage::Failed(cause)),
        }
        0
    }

    fn has_sent(&mut self, result: Result<(), Errno>) -> bool {
        match result {
            Ok(()) | Err(Errno::AGAIN | Errno::INTR) => {}
            Err(cause) => self.fail(Breakage::Failed(cause)),
        }
        result.is_ok()
    }

    /// # Safety
    /// The parts must be valid for reading, and not change.
    unsafe fn write_records(&mut self, parts: &[Span]) -> usize {
        let mut taken = 0;
        for parts in parts.chunks(16) {
            let mut slices = [IoSlice::new(&[]); 16];
            for (slice, part) in slices.iter_mut().zip(parts) {
                // SAFETY: the caller vouches for the bytes.
                *slice = IoSlice::new(unsafe { part.as_slice() });
            }
            let count = self.encrypt(&mut slices[..parts.len()]);
            taken += count;
            if count < parts.iter().map(|part| part.len()).sum() {
                break;
            }
        }
        taken
    }

    fn encrypt(&mut self, mut left: &mut [IoSlice<'_>]) -> usize {
        let mut taken = 0;
        while !left.is_empty()
            && self.flush()
            && let Some(count @ 1..) = self.tls.as_mut().map(|tls| tls.encrypt(left))
        {
            IoSlice::advance_slices(&mut left, count);
            taken += count;
        }
        taken
    }
}

// SAFETY: a count is the kernel's, or that of the bytes copied.
unsafe impl Connection for Socket {
    #[inline]
    unsafe fn write(&mut self, parts: &[Span]) -> usize {
        if self.is_broken() {
            return 0;
        }
        if !std::mem::replace(&mut self.is_stirred, true) {
            self.alerts.raise(self.key);
        }
        if self.is_encrypted() {
            // SAFETY: a link that has an encrypted lane copies the bytes that may change.
            return unsafe { self.write_records(parts) };
        }
        // SAFETY: the caller keeps the parts readable.
        let sent = unsafe { socket::send_spans(self.fd.as_fd(), parts) };
        self.has_sent(sent.map(drop));
        self.window.written += sent.unwrap_or(0) as u64;
        sent.unwrap_or(0)
    }

    #[inline]
    fn flush(&mut self) -> bool {
        let Some(tls) = &mut self.tls else { return true };
        let result = tls.flush(self.fd.as_fd(), &mut self.window.written);
        self.has_sent(result)
    }

    #[inline]
    fn fill(&mut self, queue: &mut FrameQueue, most: usize) -> bool {
        match self.is_encrypted() {
            // SAFETY: there is no room to write.
            true => unsafe { self.receive_records(Span::EMPTY, queue) }.1,
            false => self.receive_into(queue, most),
        }
    }

    unsafe fn read(&mut self, room: Batch, queue: &mut FrameQueue) -> usize {
        let mut rooms = [Span::EMPTY; MOST_ROOMS];
        let count = rooms.iter_mut().zip(room.iter()).map(|(room, it)| *room = it.local).count();
        if !self.is_encrypted() {
            // SAFETY: the caller keeps the rooms writable during the call.
            return unsafe { self.receive(&rooms[..count]) };
        }
        // Part of a record gives nothing yet, and the rest may be there already.
        loop {
            // SAFETY: as above.
            match unsafe { self.receive_records(rooms[0], queue) } {
                (0, true) if !self.has_ended => {}
                (count, _) => return count,
            }
        }
    }

    #[inline]
    fn is_broken(&self) -> bool {
        self.breakage.is_some()
    }

    #[inline]
    fn has_ended(&self) -> bool {
        self.has_ended
    }

    fn delay(&mut self, len: usize) -> u64 {
        Info::of(&self.fd).map_or(0, |info| self.rate.delay(info, len))
    }
}

#[cfg(test)]
mod tests {
    use std::io::{ErrorKind, Read};
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn the_peer_hears_that_a_lane_is_no_longer_read_though_it_is_kept() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut peer = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let socket = Watched::open(|| listener.accept().map(|(it, _)| it.into())).unwrap();
        let handed = Handed { socket, ends: Ends::NONE, tls: None, surplus: Vec::new() };
        let mut lane = Socket::new(handed, 0, Alerts::default());
        lane.fail(Breakage::Superseded);
        lane.reader = Reader::Polling(0);
        lane.fill(&mut FrameQueue::default(), 100);
        assert!(lane.has_ended());
        peer.set_read_timeout(Some(std::time::Duration::from_secs(10))).unwrap();
        assert_eq!(peer.read(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
    }
}
