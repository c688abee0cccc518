//! What a target does for an access after its handler: long reads and writes, and reports.
//!
//! A handler could start them itself, but then closing their region could not cancel them.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use selvedge::{Buffer, Claim, Peer, Request, Selector};
use slab::Slab;

use super::State;
use super::operations::{IGNORED, TRANSFER};
use super::receive::Outcome;
use super::rma_header::{Opcode, RmaHeader};
use super::target::{count, flags_of, reply_to};
use crate::abi::*;
use crate::memory::Region;
use crate::parts::raw_buffer;
use crate::queue::Record;

pub struct Transfer {
    pub peer: Peer,
    pub header: RmaHeader,
    pub region: Arc<Region>,
}

/// Work that the handler leaves for after it has returned.
pub enum Deferred {
    /// It has the address that the region gave, and a write's payload.
    Transfer(Transfer, usize, Option<Claim>),
    /// Of an access that is done, and came with completion data.
    Report(Peer, RmaHeader),
}

pub struct Transfers {
    /// It is empty whenever the worker's lock is free.
    deferred: (Sender<Deferred>, Receiver<Deferred>),
    under_way: Slab<(Transfer, Request)>,
}

impl Transfers {
    pub fn new() -> Self {
        Self { deferred: mpsc::channel(), under_way: Slab::new() }
    }

    pub fn deferred(&self) -> Sender<Deferred> {
        self.deferred.0.clone()
    }
}

impl State {
    /// Says whether there were any.
    #[inline]
    pub(super) fn start_transfers(&mut self) -> bool {
        let mut any = false;
        while let Ok(work) = self.transfers.deferred.1.try_recv() {
            any = true;
            match work {
                Deferred::Transfer(transfer, start, claim) => {
                    self.start_transfer(transfer, start, claim)
                }
                Deferred::Report(peer, header) => self.report_access(peer, &header),
            }
        }
        any
    }

    fn start_transfer(&mut self, transfer: Transfer, start: usize, claim: Option<Claim>) {
        let Transfer { peer, header, .. } = transfer;
        // SAFETY: the region allowed this range, and closing it waits for the transfer.
        let bytes = unsafe { raw_buffer(std::ptr::with_exposed_provenance_mut(start), header.len) };
        let token = self.transfers.under_way.vacant_key() as u64 | TRANSFER;
        let request = match claim {
            Some(claim) => self.worker.receive(Selector::claimed(claim), bytes, token),
            None => self.worker.send(reply_to(peer, &header, None), bytes, token),
        };
        self.transfers.under_way.insert((transfer, request));
    }

    pub(super) fn end_transfer(&mut self, slot: usize, outcome: Outcome) {
        let (Transfer { peer, header, region }, _) = self.transfers.under_way.remove(slot);
        let error =
            outcome.err().map(|_| if region.is_open() { libc::EIO } else { libc::EKEYREJECTED });
        if error.is_none() {
            count(header.opcode, &region, &self.bindings.counters);
            self.report_access(peer, &header);
        }
        let reply = reply_to(peer, &header, error);
        // A try leaves at once, and the program may now stop making progress.
        if (error.is_some() || matches!(header.opcode, Opcode::Write))
            && self.worker.try_send(reply, &[]).is_err()
        {
            self.worker.send(reply, Buffer::default(), IGNORED);
        }
    }

    fn report_access(&mut self, peer: Peer, header: &RmaHeader) {
        let Some(data) = header.data else { return };
        let mut record = Record::new(0, flags_of(header.opcode) | FI_REMOTE_CQ_DATA, None);
        (record.entry.len, record.entry.data, record.source) =
            (header.len, data, self.peers.source_of(peer));
        self.bindings.report(FI_RECV | FI_COMPLETION, record);
    }

    pub(super) fn end_transfers(&mut self, region: &Arc<Region>) {
        loop {
            let transfers = self.transfers.under_way.iter().map(|(_, it)| it);
            let mut transfers =
                transfers.filter(|(it, _)| Arc::ptr_eq(&it.region, region)).peekable();
            if transfers.peek().is_none() {
                return;
            }
            transfers.for_each(|&(_, request)| self.worker.cancel(request));
            self.await_work();
        }
    }
}
