//! Counts the accesses that peers have made here, and gives their completion data to the queue.

use selvedge::{Accessed, Rights};

use super::State;
use crate::abi::*;
use crate::completions::Record;

impl State {
    /// Has peers report the accesses that a counter in these directions would count.
    pub fn ask_for_reports(&mut self, directions: u64) {
        for (direction, effect) in
            [(FI_REMOTE_READ, Rights::READ), (FI_REMOTE_WRITE, Rights::WRITE)]
        {
            if directions & direction != 0 {
                self.worker.report_accesses(effect);
            }
        }
    }

    /// Says whether there were any.
    #[inline(always)]
    pub(super) fn take_reports(&mut self) -> bool {
        let mut any = false;
        while let Some(accessed) = self.worker.next_accessed() {
            self.take_report(&accessed);
            any = true;
        }
        any
    }

    #[inline(never)]
    fn take_report(&mut self, accessed: &Accessed) {
        let flags = if accessed.is_atomic { FI_ATOMIC } else { FI_RMA }
            | if accessed.reads { FI_REMOTE_READ } else { FI_REMOTE_WRITE };
        if accessed.writes {
            self.regions.count_writes(accessed.key, accessed.count);
        }
        self.bindings.counters.of(flags).inspect(|counter| counter.add(true, accessed.count));
        if let Some(data) = accessed.immediate {
            let mut record = Record::new(0, flags | FI_REMOTE_CQ_DATA, None);
            (record.entry.len, record.entry.data) = (accessed.len as usize, data);
            record.source = self.peers.source_of(accessed.peer);
            self.bindings.report(FI_RECV | FI_COMPLETION, record);
        }
    }
}
