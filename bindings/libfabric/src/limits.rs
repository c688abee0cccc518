//! The limits that the provider both advertises and enforces.

/// The longest inject, and the longest read or write whose order is promised.
pub const INJECT: usize = 8 << 10;
/// The most bytes that one atomic updates.
pub const ATOMIC: usize = selvedge::MAX_ARRAY_BYTES;
/// The most reads, writes and atomics of one worker's whose buffers are in use.
pub const ACCESSES: usize = 1 << 16;
/// The most local buffers in one operation.
pub const PARTS: usize = 32;
/// The most transmit contexts of a scalable endpoint, and the most receive contexts.
pub const CONTEXTS: usize = 255;
/// The longest text of an error entry, with its terminator.
pub const ERROR_TEXT: usize = 512;
