//! The packets and RDMA writes of one queue pair that the peer's adapter has yet to acknowledge,
//! for another path to deliver if the pair breaks.
//!
//! Only what went inline is copied. The rest is in memory that its request holds anyway.

use std::collections::VecDeque;

use selvedge_core::RemoteKey;
use selvedge_core::frame_queue::FrameQueue;
use selvedge_core::memory::Span;
use selvedge_core::remote::Chain;
use selvedge_core::segments::Segment;

/// A region's key, and an offset in it.
type Destination = (RemoteKey, u64);

enum Bytes {
    /// The next so many in `copies`.
    Copied(usize),
    Held(Span),
    /// The next so many in `segments`, each with its own offset in this region.
    Chained(usize, RemoteKey),
}

struct Entry {
    wr_id: u64,
    bytes: Bytes,
    /// A packet has none.
    to: Option<Destination>,
}

/// An RDMA write that may not have taken effect.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct LostWrite {
    /// How many bytes of packets went before it. If the peer has a later byte, it has the write.
    pub after: u64,
    pub to: Destination,
    pub bytes: Vec<u8>,
}

/// What a broken pair may not have delivered.
#[derive(Default)]
pub(crate) struct Unsent {
    pub writes: Vec<LostWrite>,
    /// The pair's last bytes of frames, and the offset of the first of them.
    pub frames: Vec<u8>,
    pub offset: u64,
}

#[derive(Default)]
pub(super) struct Journal {
    entries: VecDeque<Entry>,
    copies: FrameQueue,
    segments: VecDeque<Segment>,
    /// The bytes of packets that have been acknowledged.
    acknowledged: u64,
    /// Made when the pair breaks, since its requests then let go of their memory.
    unsent: Option<Box<Unsent>>,
}

impl Journal {
    /// # Safety
    /// `bytes` must be valid for reading: with `is_held` until `acknowledge` covers `wr_id` or
    /// `secure` is called, and otherwise for this call.
    #[inline(always)]
    pub unsafe fn record(
        &mut self,
        wr_id: u64,
        bytes: Span,
        is_held: bool,
        to: Option<Destination>,
    ) {
        let bytes = if is_held {
            Bytes::Held(bytes)
        } else {
            // SAFETY: the caller keeps them valid for this call.
            self.copies.push_bytes(unsafe { bytes.as_slice() });
            Bytes::Copied(bytes.len())
        };
        self.entries.push_back(Entry { wr_id, bytes, to });
    }

    /// # Safety
    /// The segments must be valid for reading until `acknowledge` covers `wr_id` or `secure` is called.
    pub unsafe fn record_chain(&mut self, wr_id: u64, chain: &Chain) {
        self.segments.extend(chain.segments);
        let bytes = Bytes::Chained(chain.segments.len(), chain.name);
        self.entries.push_back(Entry { wr_id, bytes, to: None });
    }

    pub fn acknowledged(&self) -> u64 {
        self.acknowledged
    }

    /// Forgets the requests up to `wr_id`.
    #[inline]
    pub fn acknowledge(&mut self, wr_id: u64) {
        while let Some(entry) = self.entries.front().filter(|entry| entry.wr_id <= wr_id) {
            let len = match entry.bytes {
                Bytes::Copied(len) => {
                    self.copies.advance(len);
                    len
                }
                Bytes::Held(bytes) => bytes.len(),
                Bytes::Chained(count, _) => {
                    self.segments.drain(..count);
                    0
                }
            };
            self.acknowledged += if entry.to.is_none() { len as u64 } else { 0 };
            self.entries.pop_front();
        }
    }

    /// Copies all that is left. Nothing is acknowledged after this.
    #[cold]
    pub fn secure(&mut self) -> &mut Unsent {
        let offset = self.acknowledged;
        let unsent =
            self.unsent.get_or_insert_with(|| Box::new(Unsent { offset, ..Unsent::default() }));
        let mut copies = self.copies.bytes();
        for Entry { bytes, to, .. } in self.entries.drain(..) {
            let after = unsent.offset + unsent.frames.len() as u64;
            let bytes = match bytes {
                Bytes::Copied(len) => copies.split_off(..len).expect("each entry has its copy"),
                // SAFETY: `record`'s caller keeps them valid until now.
                Bytes::Held(bytes) => unsafe { bytes.as_slice() },
                Bytes::Chained(count, key) => {
                    for Segment { local, offset } in self.segments.drain(..count) {
                        // SAFETY: `record_chain`'s caller keeps them valid until now.
                        let bytes = unsafe { local.as_slice() }.into();
                        unsent.writes.push(LostWrite { after, to: (key, offset), bytes });
                    }
                    continue;
                }
            };
            match to {
                Some(to) => unsent.writes.push(LostWrite { after, to, bytes: bytes.into() }),
                None => unsent.frames.extend(bytes),
            }
        }
        self.copies = FrameQueue::default();
        unsent
    }

    /// Says whether it holds no memory.
    pub fn trim(&mut self) -> bool {
        self.entries.shrink_to_fit();
        self.segments.shrink_to_fit();
        self.copies.trim() && self.entries.is_empty()
    }
}
