//! An adapter whose reads end, and whose cancellation epoch answers, when the script says so.

use std::collections::VecDeque;
use std::mem;

use selvedge_core::memory::Span;
use selvedge_core::remote::{Remote, RemotePlace};

struct Read {
    id: u32,
    room: Span,
    is_stopped: bool,
}

#[derive(Default)]
pub struct ScriptedAdapter {
    pub refuses: bool,
    /// The word in this side's cancellation epoch that the peer writes.
    pub commits: u32,
    reads: Vec<Read>,
    landed: VecDeque<u32>,
    is_asking: bool,
    answer: Option<u32>,
    pub is_aborted: bool,
}

impl ScriptedAdapter {
    /// Fills a room only now, so that one which was given back too soon is a bad access.
    pub fn land(&mut self, which: usize) {
        let Some(at) = which.checked_rem(self.reads.len()) else { return };
        let Read { id, room, .. } = self.reads.remove(at);
        // SAFETY: the room is valid until `next_landed` names the read.
        unsafe { room.as_ptr().write_bytes(1, room.len()) };
        self.landed.push_back(id);
    }

    pub fn answer(&mut self, withdrawals: u32) {
        if self.is_asking {
            self.answer.get_or_insert(withdrawals);
        }
    }

    /// Ends one stopped read, if the link was aborted.
    pub fn poll(&mut self) -> bool {
        let stopped = self.reads.iter().position(|read| read.is_stopped && self.is_aborted);
        stopped.map(|at| self.land(at)).is_some()
    }

    pub fn is_idle(&self) -> bool {
        self.reads.is_empty()
    }
}

// SAFETY: only a read in `reads` writes, and it leaves before it is named or `stop_read` says true.
// Places come from the input, so they are never followed.
unsafe impl Remote for ScriptedAdapter {
    fn expose(&mut self, _: u64, _: Span) -> Option<RemotePlace> {
        (!self.refuses).then(RemotePlace::default)
    }

    fn conceal(&mut self, _: u64) {}

    fn withdraw(&mut self) -> u32 {
        self.commits
    }

    unsafe fn start_read(&mut self, id: u32, _: RemotePlace, room: Span) -> bool {
        assert!(!self.landed.contains(&id) && self.reads.iter().all(|read| read.id != id));
        let starts = !(self.refuses || room.is_empty());
        self.reads.extend(starts.then_some(Read { id, room, is_stopped: false }));
        starts
    }

    fn stop_read(&mut self, id: u32) -> bool {
        self.landed.retain(|&landed| landed != id);
        let read = self.reads.iter_mut().find(|read| read.id == id);
        read.map(|read| read.is_stopped = true).is_none()
    }

    fn next_landed(&mut self) -> Option<u32> {
        self.landed.pop_front()
    }

    fn ask_epoch(&mut self, _: u32) {
        assert!(!mem::replace(&mut self.is_asking, true), "two questions at once");
    }

    fn epoch_answer(&mut self) -> Option<u32> {
        self.answer.take().inspect(|_| self.is_asking = false)
    }

    fn abort(&mut self) {
        self.is_aborted = true;
    }
}
