//! A connection's owner, which uses it as the protocol does and checks all that it is told.

use std::collections::VecDeque;

use selvedge_core::Peer;
use selvedge_core::frame::{Header, kind};
use selvedge_core::link::{Incoming, Put, Take};
use selvedge_core::memory::Span;

use super::super::{MAX_BODY, Remains};
use super::accesses::{Access, Counter};
use super::adapter::Pin;
use super::fabric::State;
use super::memory::{pattern, place_of};
use super::world::World;

pub struct Read {
    id: u32,
    room: (Span, u32),
    source_key: u32,
    is_stopped: bool,
}

/// Ends have the numbers of their queue pairs.
#[derive(Default)]
pub struct End {
    pub node: usize,
    pub index: u32,
    pub peer: Option<Peer>,
    /// The lengths of the frames that wait for room, and whether each may be batched.
    pub backlog: VecDeque<(usize, bool)>,
    /// The lengths of the frames that were taken, and how many of the peer's have come.
    pub sent: Vec<usize>,
    pub received: usize,
    pub is_holding: bool,
    pub reads: Vec<Read>,
    pub accesses: VecDeque<Access>,
    pub counter: Counter,
    /// The commits that were last asked about, and last answered for.
    pub asked: u32,
    pub answered: u32,
    /// The peer's withdrawals when the open question was asked.
    pub question: Option<u32>,
    /// The peer's commits, as each withdrawal found them.
    pub withdrawals: Vec<u32>,
    /// Where its replay would start, and how many bytes it had received, when its pair was destroyed.
    pub left_at: Option<(u64, u64)>,
    pub is_parked: bool,
    /// It lets go as soon as the queue set says that everything is delivered.
    pub is_closing: bool,
    pub is_gone: bool,
    /// Something was done to the connection that may lose frames.
    pub is_harmed: bool,
    /// Packets were forged on the connection, so its frames may be anything.
    pub is_forged: bool,
}

fn header(serial: usize) -> Header {
    Header::new(if serial % 4 == 3 { kind::DATA } else { kind::EAGER }, serial as u64, 0)
}

fn body(from: usize, serial: usize, len: usize) -> Vec<u8> {
    pattern((from << 32 | serial) as u64, len)
}

impl End {
    pub fn is_busy(&self) -> bool {
        let waits = self.is_holding || self.is_closing || self.question.is_some();
        waits || !self.backlog.is_empty() || self.lends_memory()
    }

    fn lends_memory(&self) -> bool {
        !(self.reads.is_empty() && self.accesses.is_empty() && self.counter.fetching.is_empty())
    }

    pub fn check_frame(&mut self, from: usize, sent: &[usize], got: Header, bytes: Span) {
        assert!(bytes.len() == got.body_len() && bytes.len() <= MAX_BODY);
        // SAFETY: the queue set keeps a body valid until it is consumed.
        let bytes = unsafe { bytes.as_slice() }.to_vec();
        let serial = self.received;
        self.received += 1;
        if !self.is_forged {
            let len = *sent.get(serial).expect("a frame came that was never put");
            assert_eq!(got, header(serial).with_body_len(len), "a frame is out of order");
            assert!(bytes == body(from, serial, len), "a frame is damaged");
        }
    }
}

impl World {
    /// Does all that an owner can do, and says whether that was anything.
    pub fn serve(&mut self, at: usize) -> bool {
        let worked = self.flush(at) | self.take_frames(at, usize::MAX) | self.put_backlog(at);
        let worked = worked | self.start_pieces(at) | self.end_accesses(at) | self.take_olds(at);
        worked | self.take_landed(at) | self.take_answer(at) | self.leave_if_over(at)
    }

    pub fn flush(&mut self, at: usize) -> bool {
        let (end, queue_set) = self.parts(at);
        let flushed = end.is_holding && queue_set.flush(end.index);
        end.is_holding &= !flushed;
        flushed
    }

    pub fn put_backlog(&mut self, at: usize) -> bool {
        let asks_first = self.rng.bool();
        let (end, queue_set) = self.parts(at);
        let before = end.sent.len();
        while let Some(&(len, batch)) = end.backlog.front() {
            let serial = end.sent.len();
            if asks_first && !queue_set.has_room(end.index) {
                break;
            }
            let put = queue_set.put(end.index, header(serial), &body(at, serial, len)[..], batch);
            if put == Put::Full {
                assert!(
                    !asks_first || queue_set.fault(end.index).is_some(),
                    "it said that it had room"
                );
                break;
            }
            end.is_holding = put == Put::Held;
            end.backlog.pop_front();
            end.sent.push(len);
        }
        end.sent.len() > before
    }

    pub fn take_frames(&mut self, at: usize, most: usize) -> bool {
        let [end, other] = self.ends.get_disjoint_mut([at, at ^ 1]).unwrap();
        let (queue_set, index, before) =
            (&mut self.nodes[end.node].queue_set, end.index, end.received);
        let is_empty = matches!(queue_set.peek(index), Incoming::Nothing);
        assert_eq!(queue_set.readable(index).get(), !is_empty, "the flag is wrong");
        if self.rng.bool() {
            queue_set.take_while(index, most, |header, bytes| {
                end.check_frame(at ^ 1, &other.sent, header, bytes);
                if end.received % 5 == 0 { Take::Last } else { Take::Yes }
            });
        }
        while end.received - before < most
            && let Incoming::Frame(header, bytes) = queue_set.peek(index)
        {
            // A put may poll while the protocol is looking at a frame.
            if self.rng.u8(..8) == 0 {
                queue_set.poll();
            }
            end.check_frame(at ^ 1, &other.sent, header, bytes);
            queue_set.consume(index);
        }
        end.received > before
    }

    pub fn start_read(&mut self, at: usize, len: usize) {
        let fabric = self.fabric.clone();
        let [room, (source, source_key)] = [0; 2].map(|_| fabric.borrow_mut().memory.allocate(len));
        fabric.borrow_mut().lent.insert(room.1);
        let (from, bytes) = (place_of(source, source_key), pattern(source_key.into(), len));
        fabric.borrow_mut().memory.bytes(from, len).copy_from_slice(&bytes);
        let (end, queue_set) = self.parts(at);
        // The protocol uses an id again as soon as it may.
        let id = (0..).find(|&id| end.reads.iter().all(|read| read.id != id)).unwrap();
        end.reads.push(Read { id, room, source_key, is_stopped: false });
        // SAFETY: the room stays until `release`.
        unsafe {
            queue_set.start_read(end.index, (id, from), room, Pin { fabric, pair: at, key: room.1 })
        };
    }

    pub fn stop_read(&mut self, at: usize, which: usize) -> bool {
        let read = &mut self.ends[at].reads[which];
        if std::mem::replace(&mut read.is_stopped, true) {
            return false;
        }
        let (id, key) = (read.id, read.room.1);
        let (end, queue_set) = self.parts(at);
        let is_over = queue_set.stop_read(end.index, id);
        self.fabric.borrow_mut().note_stop(at, key);
        if is_over {
            self.release(at, which);
        }
        true
    }

    fn release(&mut self, at: usize, which: usize) {
        let Read { room: (room, key), source_key, is_stopped, .. } =
            self.ends[at].reads.remove(which);
        let fabric = &mut *self.fabric.borrow_mut();
        assert!(!fabric.refers_to(at, key), "a room was given back under its read");
        let bytes = fabric.memory.bytes(place_of(room, key), room.len());
        assert!(
            is_stopped || *bytes == pattern(source_key.into(), room.len()),
            "a read is damaged"
        );
        [key, source_key].into_iter().for_each(|key| fabric.memory.free(key));
    }

    fn take_landed(&mut self, at: usize) -> bool {
        let before = self.ends[at].reads.len();
        while let (end, queue_set) = self.parts(at)
            && let Some(id) = queue_set.next_landed(end.index)
        {
            let which = end.reads.iter().position(|read| read.id == id);
            self.release(at, which.expect("a read lands only once"));
        }
        self.ends[at].reads.len() < before
    }

    fn take_answer(&mut self, at: usize) -> bool {
        let withdrawals = self.ends[at ^ 1].withdrawals.clone();
        let (end, queue_set) = self.parts(at);
        let Some(answer) = queue_set.epoch_answer(end.index) else { return false };
        let then = end.question.take().expect("an answer came with no question");
        assert!(answer >= then, "the epoch's answer is stale");
        let is_heard = withdrawals[answer as usize..].iter().all(|&commits| commits == end.asked);
        assert!(is_heard, "a commit and a withdrawal missed each other");
        end.answered = end.asked;
        true
    }

    fn leave_if_over(&mut self, at: usize) -> bool {
        let may_fail = self.ends[at].is_harmed || self.ends[at ^ 1].is_gone;
        let (end, queue_set) = self.parts(at);
        let fault = queue_set.fault(end.index).cloned();
        assert!(may_fail || fault.is_none(), "a sound connection failed: {fault:?}");
        if matches!(queue_set.peek(end.index), Incoming::Ended) {
            let stopped = (0..end.reads.len()).rev().filter(|&i| self.stop_read(at, i)).count();
            let (end, other) = (&self.ends[at], &self.ends[at ^ 1]);
            assert!(end.is_harmed || end.received == other.sent.len(), "the last frames are lost");
            if !end.lends_memory() {
                self.check_remains(at);
                self.abandon(at);
            }
            return stopped > 0 || self.ends[at].is_gone;
        }
        let is_done = end.is_closing && end.backlog.is_empty() && !end.lends_memory();
        if !(is_done && queue_set.settle(end.index)) {
            return false;
        }
        if queue_set.fault(end.index).is_none() {
            let pair = &self.fabric.borrow().pairs[at];
            let is_all_over = pair.unended().all(|request| request.bytes.is_empty());
            assert!(is_all_over || pair.state != State::Ready, "it settled too soon");
        }
        self.ends[at].is_holding = false;
        self.abandon(at);
        true
    }

    /// What a destroyed pair leaves must be enough for another path to deliver every frame.
    fn check_remains(&mut self, at: usize) {
        let is_forged = self.ends[at].is_forged || self.ends[at ^ 1].is_forged;
        let (end, queue_set) = self.parts(at);
        let Some(Remains { unsent, arrived, .. }) = queue_set.remains(end.index) else { return };
        let frame = |(serial, &len): (usize, &usize)| {
            [&header(serial).with_body_len(len).to_bytes()[..], &body(at, serial, len)].concat()
        };
        let all = end.sent.iter().enumerate().map(frame).collect::<Vec<_>>().concat();
        assert!(unsent.frames == all[unsent.offset as usize..], "the journal is wrong");
        end.left_at = Some((unsent.offset, arrived.received));
        if let Some((offset, received)) = self.ends[at ^ 1].left_at.filter(|_| !is_forged) {
            assert!(offset <= arrived.received && unsent.offset <= received, "there is a gap");
        }
    }

    /// What was posted must still arrive, unless a read is under way.
    pub fn abandon(&mut self, at: usize) {
        let (end, queue_set) = self.parts(at);
        queue_set.abandon(end.index);
        end.is_gone = true;
        if end.is_holding || !end.reads.is_empty() {
            self.harm(at);
        }
    }
}
