//! The simulated link's RDMA reads. An end's adapter takes one small step when that end is polled.

use std::collections::{HashMap, VecDeque};
use std::mem;

use fastrand::Rng;

use super::rdma::SendQueue;
use super::{Cable, Frame, SimLink, Wire};
use crate::copy::copy;
use crate::memory::Span;
use crate::remote::{Remote, RemotePlace};

pub(super) const RUBBISH: u8 = 0xEE;

/// A copy stands for the pinned pages, which outlive the buffer.
struct Exposure {
    send: u64,
    address: usize,
    bytes: Vec<u8>,
}

struct Read {
    id: u32,
    key: u32,
    buffer: Span,
    filled: usize,
    is_stopped: bool,
}

/// The next step of a question to the peer's cancellation epoch.
#[derive(Clone, Copy, Default)]
enum Question {
    #[default]
    None,
    Write(u32),
    Read,
    Return(u32),
    Answered(u32),
}

#[derive(Default)]
pub(super) struct Adapter {
    /// By key.
    exposures: HashMap<u32, Exposure>,
    last_key: u32,
    generation: u32,
    withdrawals: u32,
    commits: u32,
    question: Question,
    reads: VecDeque<Read>,
    landed: VecDeque<u32>,
    pub queue: SendQueue,
    /// Frames that wait for a put, or for a stopped read to end.
    pub fenced: Vec<Frame>,
}

impl Adapter {
    pub fn is_fencing(&self) -> bool {
        self.has_stopped_read() || self.queue.has_waiting_put()
    }

    fn has_stopped_read(&self) -> bool {
        self.reads.iter().any(|read| read.is_stopped)
    }

    fn is_asking(&self) -> bool {
        !matches!(self.question, Question::None | Question::Answered(_))
    }

    fn advance_question(&mut self, peer: &mut Self) {
        self.question = match self.question {
            Question::Write(commits) => {
                peer.commits = commits;
                Question::Read
            }
            Question::Read => Question::Return(peer.withdrawals),
            Question::Return(withdrawals) => Question::Answered(withdrawals),
            idle => idle,
        };
    }

    fn land_chunk(&mut self, peer: &Self, at: usize, chunk: usize) {
        let read = &mut self.reads[at];
        let exposure = peer.exposures.get(&read.key).expect("concealed memory was read");
        let buffer = read.buffer.part(read.filled, chunk);
        let bytes = &exposure.bytes[read.filled..][..buffer.len()];
        // SAFETY: the buffer is valid until its read has left `reads`, and the lengths are the same.
        unsafe { copy(bytes.as_ptr(), buffer.as_ptr(), buffer.len()) };
        read.filled += buffer.len();
        if read.is_stopped || read.filled == read.buffer.len() {
            self.landed.extend(self.reads.remove(at).map(|read| read.id));
        }
    }

    /// On a broken link only stopped reads end, and they may leave anything behind.
    fn flush_stopped(&mut self) -> bool {
        let at = self.reads.iter().position(|read| read.is_stopped);
        let Some(read) = at.and_then(|at| self.reads.remove(at)) else { return false };
        // SAFETY: the buffer is valid until `next_landed` names the read.
        unsafe { read.buffer.as_ptr().write_bytes(RUBBISH, read.buffer.len()) };
        self.landed.push_back(read.id);
        true
    }
}

impl Wire {
    /// Says whether the end's adapter has anything under way.
    pub(super) fn step_adapter(&mut self, end: usize, chunk: usize, rng: &mut Rng) -> bool {
        // A dropped end's memory can be read for as long as it has frames to deliver.
        let is_alone = self.dropped[1 - end] && self.lanes[end].is_empty();
        let is_broken = self.cut || self.dropped[end] || is_alone;
        let [ours, theirs] = self.adapters.get_disjoint_mut([end, 1 - end]).unwrap();
        if is_broken {
            ours.fenced.clear();
            let is_reading = ours.has_stopped_read() && (rng.bool() || ours.flush_stopped());
            return ours.queue.flush(rng) || is_reading;
        }
        let is_busy = ours.is_asking() || !ours.reads.is_empty() || ours.queue.is_busy();
        if !is_busy {
            return false;
        }
        self.cut = ours.queue.step(&theirs.queue, rng).is_none();
        match (rng.u8(..3), rng.choice(0..ours.reads.len())) {
            (0, Some(at)) => ours.land_chunk(theirs, at, chunk),
            (1, _) => ours.advance_question(theirs),
            _ => {}
        }
        if !ours.is_fencing() {
            self.lanes[1 - end].extend(ours.fenced.drain(..));
        }
        true
    }
}

impl Cable {
    /// Replaces both ends' queue pairs, if the link works. `tell` has to tell both protocols, and its
    /// argument says whether a read or an access was under way.
    pub fn change_adapters(&self, tell: impl FnOnce(bool)) {
        let (mut guard, mut was_busy) = (self.0.wire(), false);
        let wire = &mut *guard;
        if wire.cut || wire.dropped.contains(&true) {
            return;
        }
        for end in 0..2 {
            let [ours, theirs] = wire.adapters.get_disjoint_mut([end, 1 - end]).unwrap();
            was_busy |= ours.queue.is_busy() || !ours.reads.is_empty();
            ours.queue.end_all(&theirs.queue).expect("a region went while it was in use");
            for read in ours.reads.drain(..) {
                // SAFETY: the buffer is valid until the protocol has been told.
                unsafe { read.buffer.as_ptr().write_bytes(RUBBISH, read.buffer.len()) };
            }
            ours.exposures.clear();
            ours.landed.clear();
            (ours.question, ours.generation) = (Question::None, ours.generation + 1);
            wire.lanes[1 - end].extend(ours.fenced.drain(..));
        }
        drop(guard);
        tell(was_busy);
        self.0.wire().adapters.iter_mut().for_each(|adapter| adapter.queue.settle_all());
    }

    /// The program has a buffer back, and writes over it. It panics if an adapter is still filling
    /// the buffer, or has an access that refers to it.
    pub fn reuse(&self, buffer: &[u8]) {
        let address = buffer.as_ptr();
        for Adapter { exposures, reads, queue, .. } in &mut self.0.wire().adapters {
            assert!(!queue.refers_to(Span::of(buffer)), "an access ended before its last wr_id");
            let is_filling = reads.iter().any(|read| read.buffer.as_ptr().addr() == address.addr());
            assert!(!is_filling, "a receive ended while its buffer was being written");
            let stale = exposures.values_mut().filter(|one| one.address == address.addr());
            stale.for_each(|exposure| exposure.bytes.fill(RUBBISH));
        }
    }

    /// The sends that can still be read. A link's end deregisters them all.
    pub fn exposures(&self) -> usize {
        let wire = self.0.wire();
        let present = (0..2).filter(|&end| !wire.dropped[end]);
        present.map(|end| wire.adapters[end].exposures.len()).sum()
    }
}

impl SimLink {
    pub(super) fn with_adapter<T>(&self, act: impl FnOnce(&mut Adapter) -> T) -> T {
        act(&mut self.shared.wire().adapters[self.end])
    }

    /// Now and then a registration fails, as under a low locked-memory limit.
    pub(super) fn can_register(&mut self, span: Span) -> bool {
        !span.is_empty() && self.rng.u8(..8) != 0
    }
}

// SAFETY: only a read in `reads` writes, and it leaves before it is named or `stop_read` says true.
unsafe impl Remote for SimLink {
    fn expose(&mut self, send: u64, bytes: Span) -> Option<RemotePlace> {
        let address = self.can_register(bytes).then(|| bytes.as_ptr().addr())?;
        // SAFETY: the protocol exposes only the bytes of a send, which owns them during this call.
        let bytes = unsafe { bytes.as_slice() }.to_vec();
        self.with_adapter(|Adapter { exposures, last_key, generation, .. }| {
            assert!(exposures.values().all(|one| one.send != send), "a send was exposed twice");
            *last_key += 1;
            exposures.insert(*last_key, Exposure { send, address, bytes });
            Some(RemotePlace { address: address as u64, key: *last_key, generation: *generation })
        })
    }

    fn conceal(&mut self, send: u64) {
        self.with_adapter(|adapter| adapter.exposures.retain(|_, one| one.send != send));
    }

    fn withdraw(&mut self) -> u32 {
        self.with_adapter(|adapter| {
            adapter.withdrawals += 1;
            adapter.commits
        })
    }

    unsafe fn start_read(&mut self, id: u32, from: RemotePlace, buffer: Span) -> bool {
        self.can_register(buffer)
            && self.with_adapter(|adapter| adapter.generation) == from.generation
            && self.with_adapter(|Adapter { reads, landed, .. }| {
                let is_taken = landed.contains(&id) || reads.iter().any(|read| read.id == id);
                assert!(!is_taken, "two reads have one id");
                reads.push_back(Read { id, key: from.key, buffer, filled: 0, is_stopped: false });
                true
            })
    }

    fn stop_read(&mut self, id: u32) -> bool {
        let is_in_flight = self.rng.u8(..4) != 0;
        self.with_adapter(|Adapter { reads, landed, .. }| {
            landed.retain(|&landed| landed != id);
            let Some(at) = reads.iter().position(|read| read.id == id) else { return true };
            let was_stopped = mem::replace(&mut reads[at].is_stopped, true);
            !(is_in_flight || was_stopped) && reads.remove(at).is_some()
        })
    }

    fn next_landed(&mut self) -> Option<u32> {
        self.with_adapter(|adapter| adapter.landed.pop_front())
    }

    fn ask_epoch(&mut self, commits: u32) {
        let last =
            self.with_adapter(|one| mem::replace(&mut one.question, Question::Write(commits)));
        assert!(matches!(last, Question::None), "the epoch was asked two questions at once");
    }

    fn epoch_answer(&mut self) -> Option<u32> {
        self.with_adapter(|adapter| {
            let Question::Answered(withdrawals) = adapter.question else { return None };
            adapter.question = Question::None;
            Some(withdrawals)
        })
    }

    /// It loses the frames that the adapter had yet to send.
    fn abort(&mut self) {
        let mut wire = self.shared.wire();
        wire.cut = true;
        let lane = &mut wire.lanes[1 - self.end];
        lane.truncate(self.rng.usize(..=lane.len()));
    }
}
