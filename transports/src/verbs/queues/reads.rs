//! One connection's RDMA reads, a few chunks at a time, and its questions to the peer's cancellation epoch.
//!
//! A read waits until earlier sends are acknowledged or their credit is back, and pauses further
//! sends meanwhile.

use std::collections::VecDeque;

use selvedge_core::memory::Span;
use selvedge_core::remote::RemotePlace;

use super::send_queue::{Hold, SendQueue};
use super::shared::SharedQueues;
use super::{Action, Adapter, CancelEpoch};

struct Read<P> {
    id: u32,
    from: RemotePlace,
    buffer: Span,
    key: u32,
    /// How much of the buffer has been asked for, and how much of that is known to have ended.
    asked: usize,
    ended: usize,
    is_stopped: bool,
    _pin: P,
}

/// What is yet to be posted for the peer's cancellation epoch.
#[derive(Clone, Copy)]
enum Question {
    /// The write of these commits, and a read.
    New(u32),
    /// The read overtook the write, which has ended by now.
    Again,
}

pub(super) struct Reads<P> {
    /// The longest single request.
    pub chunk: usize,
    moving: VecDeque<Read<P>>,
    landed: VecDeque<u32>,
    bytes_in_flight: usize,
    pub bytes_landed: u64,
    /// No more is posted while this much is in flight.
    pub enough_bytes: usize,
    pub epoch: CancelEpoch,
    question: Option<Question>,
    /// The commits that were last written to the peer's cancellation epoch.
    told: u32,
    pub answer: Option<u32>,
}

impl<P> Read<P> {
    fn is_due(&self) -> bool {
        !self.is_stopped && self.asked < self.buffer.len()
    }
}

impl<P> Reads<P> {
    pub fn new(epoch: CancelEpoch) -> Self {
        let (moving, landed, question, answer) = Default::default();
        let (chunk, bytes_in_flight, enough_bytes, told) = Default::default();
        Self {
            chunk,
            moving,
            landed,
            bytes_landed: 0,
            bytes_in_flight,
            enough_bytes,
            epoch,
            question,
            told,
            answer,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.moving.is_empty()
    }

    /// # Safety
    /// `buffer` must not be empty, must be registered under `key` while `pin` lives, and must stay
    /// valid until `next_landed` names the read, `stop` says true or the pair is destroyed.
    pub unsafe fn start(&mut self, id: u32, from: RemotePlace, buffer: Span, key: u32, pin: P) {
        let read = Read { id, from, buffer, key, asked: 0, ended: 0, is_stopped: false, _pin: pin };
        self.moving.push_back(read);
    }

    /// False if a chunk is still in flight.
    pub fn stop(&mut self, id: u32) -> bool {
        self.landed.retain(|&landed| landed != id);
        let Some(at) = self.moving.iter().position(|read| read.id == id) else { return true };
        let read = &mut self.moving[at];
        read.is_stopped = true;
        read.asked == read.ended && self.moving.remove(at).is_some()
    }

    pub fn has_stopped(&self) -> bool {
        self.moving.iter().any(|read| read.is_stopped)
    }

    pub fn next_landed(&mut self) -> Option<u32> {
        self.landed.pop_front()
    }

    /// A read that failed is reported only once it is stopped, which the link's end brings about.
    pub fn on_chunk(&mut self, id: u32, succeeded: bool) {
        let Some(at) = self.moving.iter().position(|read| read.id == id) else { return };
        let read = &mut self.moving[at];
        let len = self.chunk.min(read.asked - read.ended);
        read.ended += len;
        self.bytes_in_flight -= len;
        self.bytes_landed += len as u64;
        let is_whole = succeeded && read.ended == read.buffer.len();
        if is_whole || (read.is_stopped && read.ended == read.asked) {
            self.moving.remove(at);
            self.landed.push_back(id);
        }
    }

    pub fn ask_epoch(&mut self, commits: u32) {
        self.question = Some(Question::New(commits));
    }

    /// The withdrawals count only if they were read after the commits had been written.
    pub fn on_answer(&mut self, is_after_write: bool) {
        let [withdrawals, commits] = self.epoch.answer();
        if is_after_write || commits == self.told {
            self.answer = Some(withdrawals);
        } else {
            self.question = Some(Question::Again);
        }
    }

    /// Says whether a question is left for lack of a place.
    pub fn post_question<A: Adapter>(
        &mut self,
        queue: &mut SendQueue<A>,
        shared: &mut SharedQueues<A>,
    ) -> bool {
        let Some(question) = self.question.take_if(|_| queue.has_place(shared)) else {
            return self.question.is_some();
        };
        // The answer could not show whether a write of the same value had taken effect.
        if let Question::New(commits) = question
            && std::mem::replace(&mut self.told, commits) != commits
        {
            let (word, to) = self.epoch.question(commits);
            // SAFETY: the cancellation epoch outlives the pair.
            unsafe { queue.post_one(shared, Action::Write(to), word, None) };
        }
        let (answer, from) = self.epoch.reply();
        let hold = Hold::EpochAnswer(matches!(question, Question::Again));
        // SAFETY: the cancellation epoch outlives the pair.
        unsafe { queue.post_one(shared, Action::Read(from), answer, Some(hold)) };
        false
    }

    pub fn has_chunk_due(&self) -> bool {
        self.bytes_in_flight < self.enough_bytes && self.moving.iter().any(Read::is_due)
    }

    /// Posts what there is room for, and says whether anything is left that only lacks a place.
    pub fn post_chunks<A: Adapter>(
        &mut self,
        queue: &mut SendQueue<A>,
        shared: &mut SharedQueues<A>,
    ) -> bool {
        while self.bytes_in_flight < self.enough_bytes
            && let Some(at) = self.moving.iter().position(Read::is_due)
        {
            if !queue.has_place(shared) {
                return true;
            }
            let read = &mut self.moving[at];
            let buffer = read.buffer.part(read.asked, self.chunk);
            let action = Action::Read(read.from.plus(read.asked));
            read.asked += buffer.len();
            self.bytes_in_flight += buffer.len();
            let hold = Some(Hold::Chunk(read.id));
            // SAFETY: the read, and so its buffer, stays until the hold is released.
            unsafe { queue.post_one(shared, action, (buffer, Some(read.key)), hold) };
            if read.is_due() {
                // The others get their turn.
                self.moving.rotate_left(at + 1);
            }
        }
        false
    }

    pub fn trim(&mut self) {
        self.moving.shrink_to_fit();
        self.landed.shrink_to_fit();
    }
}
