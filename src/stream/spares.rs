//! Keeps the memory of short streams that have just ended, for the next ones.
//!
//! Mapping it, faulting it in and unmapping it cost several times what the rest of such a stream does.
//! A file that two peers map is used again only by them, and only once both have let go of it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use selvedge_transports::stream_memory::StreamMemory;

use super::ends::Ends;
use crate::Peer;

const MOST: usize = 16;
/// A stream that has moved more may have touched many pages.
const MOST_BYTES: u64 = 64 << 10;
const KEPT_FOR: Duration = Duration::from_millis(400);

struct Spare {
    memory: StreamMemory,
    peer: Peer,
    is_openers: bool,
}

#[derive(Default)]
pub(super) struct Spares {
    /// Streams that the worker has done with, and that the program may still hold.
    retired: Vec<Arc<Ends>>,
    /// The oldest first.
    kept: VecDeque<Spare>,
    /// When all are dropped, unless another stream ends first.
    expiry: Option<Instant>,
}

impl Spares {
    #[inline(always)]
    pub fn expiry(&self) -> Option<Instant> {
        self.expiry
    }

    pub fn retire(&mut self, ends: Arc<Ends>) {
        if ends.bytes_moved() <= MOST_BYTES {
            if self.retired.len() == MOST {
                self.retired.remove(0);
            }
            self.retired.push(ends);
            self.expiry = Some(Instant::now() + KEPT_FOR);
            self.collect();
        }
    }

    /// `now` may be a little old.
    pub fn tend(&mut self, now: Option<Instant>) {
        if self.expiry.is_some_and(|expiry| now >= Some(expiry)) {
            self.retired.clear();
            // An opener that has claimed a file names it in its next frame, or its link ends.
            self.kept.retain(|spare| !spare.memory.withdraw());
            self.expiry = None;
        }
        if !self.retired.is_empty() {
            self.collect();
        }
    }

    fn collect(&mut self) {
        let unheld = self.retired.extract_if(.., |ends| Arc::strong_count(ends) == 1);
        for ends in unheld.filter_map(Arc::into_inner).filter(|it| it.bytes_moved() <= MOST_BYTES) {
            let (peer, is_openers) = (ends.peer, ends.is_opener);
            if self.kept.len() == MOST {
                // One that its opener has claimed is about to be asked for.
                let Some(at) = self.kept.iter().position(|it| it.memory.withdraw()) else {
                    continue;
                };
                self.kept.remove(at);
            }
            let memory = ends.into_memory();
            if !is_openers {
                memory.offer();
            }
            self.kept.push_back(Spare { memory, peer, is_openers });
        }
    }

    fn take(&mut self, is_it: impl Fn(&Spare) -> bool) -> Option<StreamMemory> {
        let at = self.kept.iter().rposition(is_it)?;
        self.kept.remove(at).map(|spare| spare.memory)
    }

    pub fn take_private(&mut self) -> Option<StreamMemory> {
        self.take(|spare| spare.memory.file().is_none()).map(StreamMemory::cleared)
    }

    /// For an opener: a file that `peer` has kept too.
    pub fn claim_file(&mut self, peer: Peer) -> Option<StreamMemory> {
        let claims = |it: &Spare| it.peer == peer && it.is_openers && it.memory.claim();
        self.take(claims).map(StreamMemory::cleared)
    }

    /// For an acceptor: the file that `peer` has claimed.
    pub fn take_file(&mut self, peer: Peer, file: u64) -> Option<StreamMemory> {
        self.take(|it| it.peer == peer && !it.is_openers && it.memory.file() == Some(file))
            .map(StreamMemory::taken_up)
    }

    pub fn forget(&mut self, peer: Peer) {
        self.retired.retain(|ends| ends.peer != peer);
        self.kept.retain(|spare| spare.peer != peer);
    }
}
