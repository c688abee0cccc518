//! The measured loops of one thread's puts, gets and atomics.
//!
//! Operations borrow the lane's slots. That is sound because each loop waits for all that it
//! started, and after an error the worker is dropped before its slots.

use std::hint::black_box;

use anyhow::{Result, bail, ensure};
use selvedge::{Access, Atomic, ErrorKind, Peer, RemoteKey, Status, Transport, Worker};

use super::control::Pass;
use super::memory::{Slots, check, fill};
use super::options::Test;
use super::regions::{WORD, mark_as_last, resident};
use super::session::{WINDOW, can_try};
use super::traffic::next_completion;

/// One thread's share of a pass.
pub struct Lane<'a> {
    pub worker: &'a mut Worker,
    pub slots: &'a mut Slots,
    pub peer: Peer,
    pub key: RemoteKey,
    pub index: usize,
    pub pass: Pass,
}

/// Starts `count` operations, with up to a window in flight, and shows each result to `ended`.
#[inline(always)]
fn windowed(
    worker: &mut Worker,
    count: u64,
    mut start: impl FnMut(&mut Worker, u64),
    mut ended: impl FnMut(Status),
) -> Result<()> {
    let window = count.min(WINDOW as u64);
    for number in 0..count + window {
        if number >= window {
            ended(next_completion(worker).result?);
        }
        if number < count {
            start(worker, number);
        }
    }
    Ok(())
}

/// Each put stays in the loop, since the library's copies are volatile or opaque.
#[inline(always)]
fn put_soon(worker: &mut Worker, access: Access, bytes: &[u8]) -> Result<()> {
    loop {
        match worker.try_put(access.more(), bytes) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => _ = worker.wait(None),
            put => return Ok(put?),
        }
    }
}

impl Lane<'_> {
    fn bytes(&mut self, slot: usize) -> &mut [u8] {
        assert!(slot < self.slots.count);
        // SAFETY: the slot exists, and no operation is under way between loops.
        unsafe { self.slots.bytes(slot) }
    }

    /// What comes before the clock starts.
    pub fn prepare(&mut self) {
        let (test, message) = (self.pass.test, resident(self.index, 0));
        match test {
            Test::PutRate | Test::PutBandwidth => fill(self.bytes(0), message),
            _ => self.bytes(0).fill(0),
        }
    }

    /// Returns once every access has taken effect.
    pub fn run(&mut self) -> Result<()> {
        let Pass { test, count, verify, .. } = self.pass;
        match test {
            Test::PutRate | Test::PutBandwidth => self.puts(),
            Test::GetLatency => self.gets_in_turn(),
            Test::GetBandwidth if verify => {
                let (index, slots) = (self.index, self.slots.count);
                (0..count).step_by(slots).try_for_each(|done| {
                    self.get_and_check(slots.min((count - done) as usize), resident(index, 0))
                })
            }
            Test::GetBandwidth => self.get(count, |_| 0),
            Test::AtomicRate => self.fetch_adds(),
            _ => bail!("{test:?} has no lanes"),
        }
    }

    /// What comes after the clock stops. The target checks what was written.
    pub fn check(&mut self) -> Result<()> {
        let (test, message) = (self.pass.test, resident(self.index, 0));
        match test {
            Test::GetLatency | Test::GetBandwidth => check(self.bytes(0), message),
            _ => Ok(()),
        }
    }

    fn flush(&mut self) -> Result<()> {
        let flush = self.worker.flush_memory(Some(self.peer), 0);
        Ok(self.worker.wait_for(flush).result.map(drop)?)
    }

    fn puts(&mut self) -> Result<()> {
        let all_but_one = self.pass.count.saturating_sub(1);
        if self.pass.verify {
            self.put_and_read_back(all_but_one)?;
            self.prepare();
        } else if self.pass.size == WORD && can_try(self.worker, self.peer, WORD) {
            self.put_words(all_but_one)?;
        } else {
            self.put(all_but_one, |_| 0)?;
        }
        self.worker.fence(Some(self.peer));
        mark_as_last(self.bytes(0));
        self.put(1, |_| 0)?;
        self.flush()
    }

    /// A word is put by value, as a program would, and each is another number.
    #[inline(never)]
    fn put_words(&mut self, count: u64) -> Result<()> {
        let (access, worker) = (self.places()(0), &mut *self.worker);
        (0..count).try_for_each(|number| put_soon(worker, access, &number.to_ne_bytes()))
    }

    /// `slot_of` gives each put's slot, here and there.
    #[inline(never)]
    fn put(&mut self, count: u64, slot_of: impl Fn(u64) -> usize) -> Result<()> {
        let (place, mut view) = (self.places(), self.slots.view());
        if can_try(self.worker, self.peer, self.pass.size) {
            let worker = &mut *self.worker;
            return (0..count).map(slot_of).try_for_each(|slot| {
                // SAFETY: the slot exists, and a try only borrows it for the call.
                put_soon(worker, place(slot), unsafe { view.bytes(slot) })
            });
        }
        let start = |worker: &mut Worker, number| {
            let slot = slot_of(number);
            // SAFETY: see the top of this file.
            worker.put(place(slot), unsafe { view.lend(slot) }, 0);
        };
        windowed(self.worker, count, start, drop)
    }

    #[inline(never)]
    fn get(&mut self, count: u64, slot_of: impl Fn(u64) -> usize) -> Result<()> {
        let (place, view) = (self.places(), self.slots.view());
        let start = |worker: &mut Worker, number| {
            let slot = slot_of(number);
            // SAFETY: see the top of this file. Only unchecked gets overlap.
            worker.get(place(slot), unsafe { view.lend(slot) }, 0);
        };
        windowed(self.worker, count, start, drop)
    }

    /// Gives each slot's access, with no division left for a loop to do.
    fn places(&self) -> impl Fn(usize) -> Access + use<> {
        let (peer, key, first) = (self.peer, self.key, self.pass.offset(self.index, 0));
        let stride = self.pass.offset(0, 1);
        move |slot| Access::new(peer, key, first + slot as u64 * stride)
    }

    fn put_and_read_back(&mut self, count: u64) -> Result<()> {
        for done in (0..count).step_by(self.slots.count) {
            let slots = self.slots.count.min((count - done) as usize);
            (0..slots).for_each(|slot| fill(self.bytes(slot), done + slot as u64));
            self.put(slots as u64, |number| number as usize)?;
            self.flush()?;
            self.get_and_check(slots, done)?;
        }
        Ok(())
    }

    /// The first `slots` slots should hold the messages from number `first` on.
    fn get_and_check(&mut self, slots: usize, first: u64) -> Result<()> {
        (0..slots).for_each(|slot| self.bytes(slot).fill(0));
        self.get(slots as u64, |number| number as usize)?;
        (0..slots).try_for_each(|slot| check(self.bytes(slot), first + slot as u64))
    }

    #[inline(never)]
    fn gets_in_turn(&mut self) -> Result<()> {
        let (access, Pass { count, verify, .. }) = (self.places()(0), self.pass);
        // SAFETY: the slot exists, and a blocking get only borrows it for the call.
        let bytes = unsafe { self.slots.bytes(0) };
        for _ in 0..count {
            if verify {
                bytes.fill(0);
            }
            self.worker.get_blocking(access, black_box(&mut *bytes))?;
            if verify {
                check(bytes, resident(self.index, 0))?;
            }
        }
        Ok(())
    }

    /// On shared memory an atomic has ended when its call returns, so a window would gain nothing.
    #[inline(never)]
    fn fetch_adds(&mut self) -> Result<()> {
        let (access, count, add) = (self.places()(0), self.pass.count, Atomic::add(1_u64));
        let (worker, mut sum) = (&mut *self.worker, 0_u64);
        if worker.path(self.peer).is_some_and(|path| path.transport == Transport::Shm) {
            for _ in 0..count {
                sum = sum.wrapping_add(worker.fetch_blocking(access, add)?);
            }
        } else {
            let ended = |status: Status| sum = sum.wrapping_add(status.immediate.unwrap_or(0));
            windowed(worker, count, |worker, _| _ = worker.fetch(access, add, 0), ended)?;
        }
        let expected = u128::from(count) * u128::from(count.saturating_sub(1)) / 2;
        ensure!(sum == expected as u64, "{count} additions fetched the wrong old values");
        Ok(())
    }
}
