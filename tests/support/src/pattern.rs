//! What the tests send, and how they know it again.

use selvedge::{Completion, Status};

/// Bytes that differ with the seed and never repeat, so that a misplaced chunk shows.
pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let mut state = seed.wrapping_mul(0x9E37_79B9_7F4A_7C15) | 1 << 63;
    let mut bytes = Vec::with_capacity(len + 8);
    while bytes.len() < len {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        bytes.extend_from_slice(&state.to_le_bytes());
    }
    bytes.truncate(len);
    bytes
}

/// Checks that a receive got `pattern(seed, len)`.
#[track_caller]
pub fn check(completion: Completion, seed: u64, len: usize) -> Status {
    let status = completion.result.unwrap();
    assert_eq!(status.len, len);
    assert!(completion.buffer.into_vec() == pattern(seed, len), "wrong bytes: {seed}, {len} long");
    status
}
