//! Waits for words in this side's regions.
//!
//! A store to a word tells nobody, so the words are polled: a few at each `progress`, in turn, and
//! all of them before the worker sleeps.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use foldhash::HashMap;
use selvedge_core::NOBODY;

use super::Memory;
use crate::buffer::Protocol;
use crate::{Error, RemoteKey, Request};

/// The most words that one `progress` reads.
const PER_TURN: usize = 16;

#[derive(Default)]
pub(super) struct Watches {
    by_request: HashMap<Request, Watch>,
    /// The order of the looks. A watch that is forgotten leaves its entry behind.
    turns: VecDeque<Request>,
}

/// While it lives, the region's file tells peers that their signals need a frame too.
struct Watch {
    memory: Arc<Memory>,
    offset: u64,
    at_least: u64,
}

impl Watches {
    pub fn add(
        &mut self,
        protocol: &mut Protocol,
        request: Request,
        memory: &Arc<Memory>,
        (offset, at_least): (u64, u64),
    ) -> Result<(), Error> {
        memory.place(offset, 8, 8)?;
        memory.watch()?;
        let watch = Watch { memory: memory.clone(), offset, at_least };
        if watch.look(protocol, request) {
            self.by_request.insert(request, watch);
            self.turns.push_back(request);
        }
        Ok(())
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.turns.is_empty()
    }

    pub fn place_of(&self, request: Request) -> Option<(RemoteKey, u64)> {
        self.by_request.get(&request).map(|watch| (watch.memory.key, watch.offset))
    }

    /// Lets go of the region of a watch that has been cancelled.
    pub fn forget(&mut self, request: Request) {
        if self.by_request.remove(&request).is_some()
            && self.turns.len() > 2 * self.by_request.len()
        {
            self.turns.retain(|request| self.by_request.contains_key(request));
        }
    }

    /// Reads the next few words, and says whether any watch ended.
    pub fn take_turn(&mut self, protocol: &mut Protocol) -> bool {
        self.look_at(protocol, PER_TURN)
    }

    /// Reads every word, if one turn does not, and says whether any watch ended.
    pub fn catch_up(&mut self, protocol: &mut Protocol) -> bool {
        self.turns.len() > PER_TURN && self.look_at(protocol, usize::MAX)
    }

    #[inline(never)]
    fn look_at(&mut self, protocol: &mut Protocol, most: usize) -> bool {
        let before = self.turns.len();
        for _ in 0..most.min(before) {
            let Some(request) = self.turns.pop_front() else { break };
            if self.by_request.get(&request).is_some_and(|watch| watch.look(protocol, request)) {
                self.turns.push_back(request);
            } else {
                self.by_request.remove(&request);
            }
        }
        self.turns.len() < before
    }
}

impl Watch {
    /// Ends its operation if the word has got there. False once the operation has ended.
    fn look(&self, protocol: &mut Protocol, request: Request) -> bool {
        // After a deadline the program may have had the completion, and freed raw memory.
        if !protocol.is_pending(request) {
            return false;
        }
        let word = self.memory.bytes.as_ptr().wrapping_add(self.offset as usize);
        // SAFETY: `add` checked that it is an aligned word of the region, which stays valid while
        // the watch is pending.
        let is_there = unsafe { AtomicU64::from_ptr(word.cast()) }.load(SeqCst) >= self.at_least;
        if is_there {
            protocol.finish_external(request, Ok(NOBODY));
        }
        !is_there
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.memory.unwatch();
    }
}
