//! The sizes of one worker's queues and buffers, which are fixed when they are made.
//!
//! The completion queue is never resized: some providers unmap it when a resize is refused.

use super::STEP;

/// Room for 8 KiB and a header. The odd line also keeps buffers out of each other's cache sets.
const BUFFER: usize = (8 << 10) + 64;
/// For a locked-memory limit that would allow only a few of those.
const SMALL_BUFFER: usize = (1 << 10) + 64;
const MOST_BUFFERS: usize = 768;
const LEAST_BUFFERS: usize = 11;
const LEAST_FULL_BUFFERS: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Plan {
    /// The length of each buffer.
    pub buffer: usize,
    pub receives: u32,
    pub sends: u32,
    /// The packets that one peer may have unconsumed.
    pub window: u32,
    /// The completion queue's entries that the send queues share.
    pub entries: u32,
    /// The most connections. Each has one step's entries of its own.
    pub connections: u32,
    /// The places in each send queue.
    pub depth: u32,
    /// A request is signalled at least this often.
    pub signal_every: u32,
}

impl Plan {
    pub const MOST_WINDOW: u32 = 64;
    pub const LEAST_BYTES: usize = LEAST_BUFFERS * SMALL_BUFFER;

    /// The largest plan whose buffers take at most `bytes`, or else the smallest.
    pub fn within(bytes: usize) -> Self {
        let buffer = if bytes / BUFFER >= LEAST_FULL_BUFFERS { BUFFER } else { SMALL_BUFFER };
        let count = (bytes / buffer).clamp(LEAST_BUFFERS, MOST_BUFFERS) as u32;
        let sends = count / 3;
        let receives = count - sends;
        // Adapters round a completion queue up to a power of two, after adding one.
        let half = (receives * 8).next_power_of_two();
        let entries = half - receives - 1;
        Self {
            buffer,
            receives,
            sends,
            window: (receives / 4).min(Self::MOST_WINDOW),
            entries,
            connections: half / STEP,
            depth: (entries / 3).min(128),
            signal_every: (entries / 12).min(32),
        }
    }

    pub fn bytes(&self) -> usize {
        (self.receives + self.sends) as usize * self.buffer
    }

    /// The most of a put or a get that goes through one buffer: whole packets on the wire.
    pub fn longest_copy(&self) -> usize {
        self.buffer & !1023
    }

    /// Every request and every receive may complete before the next poll.
    pub fn completions(&self) -> u32 {
        self.entries + self.connections * STEP + self.receives
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_plan_fits_its_memory_and_leaves_room_for_a_signalled_request() {
        for bytes in (0..8 << 20).step_by(997) {
            let plan = Plan::within(bytes);
            assert!(plan.bytes() <= bytes.max(Plan::LEAST_BYTES), "{plan:?}");
            assert!(plan.window >= 2 && plan.sends >= 2, "{plan:?}");
            assert!(plan.signal_every + 2 <= plan.depth.min(plan.entries / 2), "{plan:?}");
        }
        let Plan { receives, sends, window, depth, connections, .. } = Plan::within(usize::MAX);
        assert_eq!((receives, sends, window, depth, connections), (512, 256, 64, 128, 2048));
    }
}
