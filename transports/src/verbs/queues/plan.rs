//! The sizes of one worker's queues and buffers, which are fixed when they are made.
//!
//! The completion queue is never resized: some providers unmap it when a resize is refused.
//!
//! A worker whose connections outnumber the plan's makes another set of queues.

use super::STEP;

/// Room for 8 KiB and a header. The odd line also keeps buffers out of each other's cache sets.
const BUFFER: usize = (8 << 10) + 64;
/// For a locked-memory limit that would allow only a few of those.
const SMALL_BUFFER: usize = (1 << 10) + 64;
/// For each 100 Gb/s.
const MOST_BUFFERS: usize = 768;
const LEAST_BUFFERS: usize = 11;
const LEAST_FULL_BUFFERS: usize = 24;
/// What a ConnectX pins for each place in a send queue, before it rounds the whole up.
const PLACE_BYTES: usize = 384;
/// Under a limit, this many send queues take no more than the buffers may.
const FITTING_QUEUES: usize = 96;

/// A port's speed, in the hundreds of Gb/s that sizes grow with.
fn hundreds(gbps: u16) -> usize {
    usize::from(gbps / 100).clamp(1, 8)
}

/// Bytes in flight that fill a path of this speed, and are few enough that a cancellation soon has its buffer.
pub(crate) fn enough_in_flight(gbps: u16) -> usize {
    hundreds(gbps) * (2 << 20)
}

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

    /// For a port of up to 100 Gb/s.
    pub fn within(bytes: usize) -> Self {
        Self::for_port(100, bytes)
    }

    /// The largest plan whose buffers take at most `bytes`, or else the smallest.
    pub fn for_port(gbps: u16, bytes: usize) -> Self {
        let buffer = if bytes / BUFFER >= LEAST_FULL_BUFFERS { BUFFER } else { SMALL_BUFFER };
        let count = (bytes / buffer).clamp(LEAST_BUFFERS, hundreds(gbps) * MOST_BUFFERS) as u32;
        let sends = count / 3;
        let receives = count - sends;
        // Adapters round a completion queue up to a power of two, after adding one.
        let half = (receives * 8).next_power_of_two();
        let entries = half - receives - 1;
        let queue_bytes = 1 << (bytes / FITTING_QUEUES).clamp(8 << 10, 64 << 10).ilog2();
        let depth = (entries / 3).min(128).min((queue_bytes / PLACE_BYTES) as u32);
        Self {
            buffer,
            receives,
            sends,
            window: (receives / 4).min(Self::MOST_WINDOW),
            entries,
            connections: half / STEP,
            depth,
            signal_every: depth / 4,
        }
    }

    pub fn bytes(&self) -> usize {
        (self.receives + self.sends) as usize * self.buffer
    }

    /// What each queue pair takes of the locked-memory limit.
    pub fn send_queue_bytes(&self) -> usize {
        (self.depth as usize * PLACE_BYTES).next_power_of_two()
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

    #[test]
    fn a_faster_port_gets_more_receives_and_more_in_flight() {
        let sizes =
            |gbps| (Plan::for_port(gbps, usize::MAX).receives, enough_in_flight(gbps) >> 20);
        assert_eq!([3, 100, 400, 1600].map(sizes), [(512, 2), (512, 2), (2048, 8), (4096, 16)]);
    }

    #[test]
    fn send_queues_shrink_under_a_limit() {
        let kibibytes = |limit: usize| Plan::within(limit / 4).send_queue_bytes() >> 10;
        assert_eq!([usize::MAX, 64 << 20, 8 << 20, 1 << 20].map(kibibytes), [64, 64, 16, 8]);
    }
}
