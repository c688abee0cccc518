//! What the client and the server agree on. Every message is a row of little-endian words.

pub const BLOCK: usize = 64 << 10;
/// The most blocks under one lease.
pub const BATCH: usize = 200;

/// Calls that take blocks' ids. The reply has the pool's key, a lease, and each block's slot.
pub const READ: u16 = 1;
pub const WRITE: u16 = 2;
pub const MISSING: u64 = u64::MAX;

/// The tag of the notification that returns a lease.
pub const DONE: u64 = 1;

pub fn encode(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

pub fn decode(bytes: &[u8]) -> Vec<u64> {
    bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()
}
