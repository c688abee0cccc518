//! An owner's puts and gets, each between two blocks of memory of its own, and its atomics.

use std::collections::VecDeque;

use selvedge_core::RemoteKey;
use selvedge_core::memory::Span;
use selvedge_core::remote::{Chunk, RemotePlace, Update, Way};

use super::adapter::POISON;
use super::fabric::Fabric;
use super::memory::{pattern, place_of};
use super::world::World;

pub struct Access {
    way: Way,
    is_pinned: bool,
    local: (Span, u32),
    remote: (Span, u32),
    /// How much the queue set has taken, and the first and last work-request ids for that.
    done: usize,
    first: Option<u64>,
    wr_id: u64,
    is_hastened: bool,
    is_cancelled: bool,
    /// The queue set has said that it no longer uses `local`, which is poisoned.
    is_released: bool,
}

/// A word that each atomic adds one to.
#[derive(Default)]
pub struct Counter {
    word: Option<RemotePlace>,
    started: u64,
    /// The work-request ids of the fetches, and what each must find.
    pub fetching: VecDeque<(u64, u64)>,
}

impl Access {
    fn is_taken(&self) -> bool {
        self.is_cancelled || self.done == self.local.0.len()
    }
}

impl World {
    pub fn queue_access(&mut self, at: usize, way: Way, len: usize, is_pinned: bool) {
        let Fabric { memory, lent, .. } = &mut *self.fabric.borrow_mut();
        let [local, remote] = [0; 2].map(|_| memory.allocate(len));
        lent.insert(local.1);
        let (span, key) = if way == Way::Put { local } else { remote };
        memory.bytes(place_of(span, key), len).copy_from_slice(&pattern(local.1.into(), len));
        self.ends[at].accesses.push_back(Access {
            way,
            is_pinned,
            local,
            remote,
            done: 0,
            first: None,
            wr_id: 0,
            is_hastened: false,
            is_cancelled: false,
            is_released: false,
        });
    }

    /// Says whether the buffer is free at once.
    pub fn cancel_access(&mut self, at: usize, which: usize) -> bool {
        let fabric = self.fabric.clone();
        let (end, queue_set) = self.parts(at);
        let access = &mut end.accesses[which];
        access.is_cancelled = true;
        let held =
            access.first.and_then(|first| queue_set.release(end.index, first..=access.wr_id));
        access.is_released = held.is_none();
        if access.is_released {
            let (fabric, (span, key)) = (&mut *fabric.borrow_mut(), access.local);
            assert!(!fabric.refers_to(at, key), "a buffer was released under its piece");
            fabric.memory.bytes(place_of(span, key), span.len()).fill(POISON);
        }
        access.is_released
    }

    pub fn cancel_any_fetch(&mut self, at: usize) {
        let Some(which) = self.rng.choice(0..self.ends[at].counter.fetching.len()) else { return };
        let (end, queue_set) = self.parts(at);
        let (wr_id, _) = end.counter.fetching[which];
        if wr_id > queue_set.wr_ids(end.index).succeeded {
            assert_eq!(queue_set.release(end.index, wr_id..=wr_id), None);
            end.counter.fetching.remove(which);
        }
    }

    /// It does nothing if there is no room. Like the protocol, it never comes between two pieces.
    pub fn update(&mut self, at: usize) {
        if self.ends[at].accesses.iter().any(|access| access.done > 0 && !access.is_taken()) {
            return;
        }
        let (fabric, adds, fetches) = (self.fabric.clone(), self.rng.bool(), self.rng.bool());
        let (end, queue_set) = self.parts(at);
        let Counter { word, started, fetching } = &mut end.counter;
        let word = *word.get_or_insert_with(|| {
            let (span, key) = fabric.borrow_mut().memory.allocate(8);
            place_of(span, key)
        });
        let swap = Update::CompareSwap { expected: *started, new: *started + 1 };
        if let Some(wr_id) =
            queue_set.update(end.index, word, if adds { Update::Add(1) } else { swap }, fetches)
        {
            fetching.extend(fetches.then_some((wr_id, *started)));
            *started += 1;
        }
    }

    pub fn take_olds(&mut self, at: usize) -> bool {
        let (end, queue_set) = self.parts(at);
        let (wr_ids, fetching) = (queue_set.wr_ids(end.index), &mut end.counter.fetching);
        let count = fetching.partition_point(|&(wr_id, _)| wr_id <= wr_ids.ended);
        for (wr_id, old) in fetching.drain(..count) {
            assert_eq!(queue_set.next_old(end.index), (wr_id <= wr_ids.succeeded).then_some(old));
        }
        assert_eq!(queue_set.next_old(end.index), None, "nothing fetched this");
        count > 0
    }

    pub fn start_pieces(&mut self, at: usize) -> bool {
        let (fabric, mut any) = (self.fabric.clone(), false);
        let (end, queue_set) = self.parts(at);
        for access in &mut end.accesses {
            let Access { way, is_pinned, local: (whole, key), remote, .. } = *access;
            while !access.is_taken() {
                let len = queue_set.room(end.index, way, whole.len() - access.done, is_pinned);
                if len == 0 {
                    return any;
                }
                let local = whole.part(access.done, len);
                let remote = place_of(remote.0, remote.1).plus(access.done);
                let target = (RemoteKey::from_bits(remote.key.into()), remote.address);
                let piece = Chunk { way, local, key: is_pinned.then_some(key), remote, target };
                // SAFETY: there is room, and the memory is freed only once the work-request id has ended.
                let wr_id = unsafe { queue_set.start_piece(end.index, piece) };
                assert!(wr_id > access.wr_id, "wr_ids do not count up");
                if way == Way::Put && !is_pinned {
                    fabric.borrow_mut().memory.bytes(place_of(local, key), len).fill(POISON);
                }
                access.first.get_or_insert(wr_id);
                (access.done, access.wr_id, any) = (access.done + len, wr_id, true);
            }
        }
        any
    }

    pub fn end_accesses(&mut self, at: usize) -> bool {
        let fabric = self.fabric.clone();
        let (end, queue_set) = self.parts(at);
        let (wr_ids, before) = (queue_set.wr_ids(end.index), end.accesses.len());
        let is_broken = queue_set.fault(end.index).is_some();
        while let Some(access) = end.accesses.front_mut().filter(|it| it.is_taken() || is_broken) {
            if access.wr_id > if is_broken { wr_ids.ended } else { wr_ids.visible } {
                if !std::mem::replace(&mut access.is_hastened, true) {
                    queue_set.hasten(end.index);
                }
                break;
            }
            let Access { way, local, remote, .. } = *access;
            let fabric = &mut *fabric.borrow_mut();
            assert!(!fabric.refers_to(at, local.1), "a buffer was given back under its piece");
            if access.is_cancelled {
                let bytes = fabric.memory.bytes(place_of(local.0, local.1), local.0.len());
                let is_untouched = bytes.iter().all(|&byte| byte == POISON);
                assert!(is_untouched || !access.is_released, "a released buffer was written");
            } else if access.is_taken() && access.wr_id <= wr_ids.succeeded {
                let (span, key) = if way == Way::Put { remote } else { local };
                let bytes = fabric.memory.bytes(place_of(span, key), span.len());
                assert!(*bytes == pattern(local.1.into(), span.len()), "an access is damaged");
            } else {
                assert!(is_broken, "an access failed on a sound connection");
            }
            [local.1, remote.1].into_iter().for_each(|key| fabric.memory.free(key));
            end.accesses.pop_front();
        }
        end.accesses.len() < before
    }
}
