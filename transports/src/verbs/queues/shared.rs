//! What a queue set's connections share: the adapter, the buffers and the completion queue's entries.
//!
//! Peers that are stalled, by RNR or a dead path, keep what they hold: some 10 can hold all the
//! buffers, and 30 to 60 all the entries, or about 5 under a low locked-memory limit. A connection
//! that can get no buffer sends inline fragments, and one that can get no entry goes a request at a
//! time on its own two. Others wait for the stalled peers only if the adapter cannot send inline.

use selvedge_core::memory::Span;

use super::{Adapter, Plan};

/// Registered memory for a plan's buffers: those for receiving, and then those for sending.
#[derive(Clone, Copy)]
pub(crate) struct Buffers {
    pub span: Span,
    pub key: u32,
}

pub(super) struct SharedQueues<A> {
    pub adapter: A,
    pub plan: Plan,
    pub buffers: Buffers,
    /// A stack, so that the buffer which is used next is likely to be in the cache.
    pub free_sends: Vec<u32>,
    /// Receive buffers that wait to be posted together.
    spent: Vec<u32>,
    repost_at: usize,
    /// The shared entries that are left. It is negative while connections use their own.
    pub free_entries: i32,
    /// Counts the worker's rounds of progress.
    pub round: u32,
    /// Connections that are ending, or wait for something shared, and so are looked at in each poll.
    pub watched: Vec<u32>,
}

impl<A: Adapter> SharedQueues<A> {
    pub fn new(adapter: A, plan: Plan, buffers: Buffers) -> Self {
        assert!(buffers.span.len() >= plan.bytes());
        let mut shared = Self {
            adapter,
            plan,
            buffers,
            free_sends: (plan.receives..plan.receives + plan.sends).collect(),
            spent: (0..plan.receives).collect(),
            repost_at: (plan.receives as usize / 8).clamp(1, 32),
            free_entries: plan.entries.cast_signed(),
            round: 0,
            watched: Vec::new(),
        };
        shared.repost();
        shared
    }

    /// The first `len` bytes of a buffer.
    #[inline(always)]
    pub fn buffer(&self, number: u32, len: usize) -> Span {
        let start = self.buffers.span.as_ptr().wrapping_add(number as usize * self.plan.buffer);
        Span::new(start, len)
    }

    #[inline(always)]
    pub fn give_back(&mut self, receive: u32) {
        self.spent.push(receive);
        if self.spent.len() >= self.repost_at {
            self.repost();
        }
    }

    #[inline(never)]
    fn repost(&mut self) {
        let taken = self.adapter.post_receives(&self.spent);
        self.spent.drain(..taken);
    }
}
