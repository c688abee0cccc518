//! The receiver's side of a rendezvous by RDMA: has the adapter read the payload, and then checks
//! that the sender had not taken it back.

use crate::Error;
use crate::memory::Span;
use crate::remote::{Remote, RemotePlace};
use crate::request::Slot;

/// No further read starts while this many are under way, or twice what the link keeps in flight is
/// still to come. Each may have its buffer registered, which counts against the locked-memory limit.
const MOST_READS: usize = 64;
/// This many take turns however long they are, so that a short one does not wait for a long one's end.
const TAKING_TURNS: usize = 4;

/// The RDMA reads from one peer that are under way.
#[derive(Default)]
pub(super) struct Reads {
    all: Vec<Read>,
    /// Reads that have completed their receives.
    commits: u32,
    /// A read of the sender's cancellation epoch is in flight.
    is_asking: bool,
}

struct Read {
    receive: Slot,
    len: usize,
    state: State,
}

enum State {
    Moving,
    Landed,
    /// The read of the cancellation epoch that is in flight counts it among the commits.
    Asked,
    /// It is good unless it is among the sender's first so many withdrawals.
    Answered(u32),
    /// The adapter has yet to let go of its buffer.
    Stopped(Error),
}

impl Reads {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn has_room(&self, remote: &dyn Remote) -> bool {
        let moving = self.all.iter().filter(|read| matches!(read.state, State::Moving));
        let enough = 2 * remote.in_flight();
        self.all.len() < MOST_READS
            && moving.map(|read| read.len.min(enough / TAKING_TURNS)).sum::<usize>() < enough
    }

    fn position(&self, receive: Slot) -> Option<usize> {
        self.all.iter().position(|read| read.receive == receive)
    }

    /// False if the adapter cannot do it, or it is not worth it.
    ///
    /// # Safety
    /// `buffer` must stay valid for writing until `next_good` or `on_landed` names the receive, or
    /// `stop` says true.
    pub unsafe fn start(
        &mut self,
        remote: &mut dyn Remote,
        receive: Slot,
        (from, stripes): (RemotePlace, &[u8]),
        buffer: Span,
    ) -> bool {
        // SAFETY: those three name a receive only once the link has freed its buffer.
        let has_started = unsafe {
            match stripes {
                [] => remote.start_read(receive, from, buffer),
                _ => remote.start_striped_read(receive, from, stripes, buffer),
            }
        };
        if has_started {
            self.all.push(Read { receive, len: buffer.len(), state: State::Moving });
        }
        has_started
    }

    /// Notes a read that the adapter has finished with. Gives its error if it had been stopped.
    pub fn on_landed(&mut self, receive: Slot) -> Option<Error> {
        let at = self.position(receive)?;
        let State::Stopped(error) = std::mem::replace(&mut self.all[at].state, State::Landed)
        else {
            return None;
        };
        self.all.remove(at);
        Some(error)
    }

    /// Forgets every read. It gives their receives, and the errors of those that had been stopped.
    pub fn take_all(&mut self) -> impl Iterator<Item = (Slot, Option<Error>)> + use<> {
        self.is_asking = false;
        std::mem::take(&mut self.all).into_iter().map(|read| match read.state {
            State::Stopped(error) => (read.receive, Some(error)),
            _ => (read.receive, None),
        })
    }

    /// Takes the cancellation epoch's answer, and asks about what has landed since. True if it did either.
    pub fn consult_epoch(&mut self, remote: &mut dyn Remote) -> bool {
        let answer = remote.epoch_answer();
        if let Some(withdrawals) = answer {
            self.is_asking = false;
            let asked = self.all.iter_mut().filter(|read| matches!(read.state, State::Asked));
            asked.for_each(|read| read.state = State::Answered(withdrawals));
        }
        if self.is_asking || !self.all.iter().any(|read| matches!(read.state, State::Landed)) {
            return answer.is_some();
        }
        let mut commits = self.commits;
        for read in &mut self.all {
            if matches!(read.state, State::Landed) {
                read.state = State::Asked;
            }
            let may_commit = matches!(read.state, State::Asked | State::Answered(_));
            commits = commits.wrapping_add(may_commit.into());
        }
        self.is_asking = true;
        remote.ask_epoch(commits);
        true
    }

    /// Takes a read that no withdrawal still on its way can be about.
    pub fn next_good(&mut self, withdrawals_seen: u32) -> Option<Slot> {
        let is_good = |read: &Read| match read.state {
            State::Answered(count) => withdrawals_seen.wrapping_sub(count).cast_signed() >= 0,
            _ => false,
        };
        let Read { receive, .. } = self.all.remove(self.all.iter().position(is_good)?);
        self.commits = self.commits.wrapping_add(1);
        Some(receive)
    }

    /// Stops a receive's read, if it has one. False if the adapter is still writing: the read then
    /// ends with `error` when that does. It replaces the error of one that is stopping already.
    pub fn stop(&mut self, remote: &mut dyn Remote, receive: Slot, error: &Error) -> bool {
        let Some(at) = self.position(receive) else { return true };
        let is_secured = match self.all[at].state {
            State::Moving => remote.stop_read(receive),
            State::Stopped(_) => false,
            _ => true,
        };
        if is_secured {
            self.all.remove(at);
        } else {
            self.all[at].state = State::Stopped(error.clone());
        }
        is_secured
    }
}
