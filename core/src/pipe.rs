//! One direction of a stream: a ring of bytes with one writer and one reader.
//!
//! The two may be in different processes. Neither trusts the other's words, so false ones can only
//! spoil that stream's own bytes. Zeros are an empty pipe.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use crate::caches::copy_non_temporal;
use crate::copy::copy;
use crate::memory::Span;

/// At each multiple of this, a writer that finds the pipe empty starts again at its front. So a
/// stream touches only as much memory as it has ever had queued.
const REWIND_EVERY: u64 = 16 << 10;

/// How one end of a pipe was shut. The first way stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Clean = 1,
    /// The stream was cut short, and the other end gets an error.
    Reset = 2,
}

impl Ending {
    /// Zero is none, and a number that a peer made up is no clean end.
    #[inline]
    fn found_in(word: &AtomicU32) -> Option<Self> {
        let word = word.load(Acquire);
        (word != 0).then_some(if word == Self::Clean as u32 { Self::Clean } else { Self::Reset })
    }

    fn record_in(self, word: &AtomicU32) {
        _ = word.compare_exchange(0, self as u32, Release, Relaxed);
    }
}

#[repr(C, align(128))]
struct Line<T>(T);

#[repr(C)]
struct Front {
    written: AtomicU64,
    /// Positions before this were skipped by a rewind.
    start: AtomicU64,
    finished: AtomicU32,
}

#[repr(C)]
struct Listening {
    bell: Bell,
    stopped: AtomicU32,
    reuse: AtomicU32,
}

/// Each line is written by one side, or seldom.
#[repr(C)]
struct Words {
    front: Line<Front>,
    read: Line<AtomicU64>,
    reader: Line<Listening>,
    writer: Line<Bell>,
}

/// The room that a pipe's words take.
pub const WORDS_LEN: usize = size_of::<Words>();

/// Says who waits at one end. The bits above the waiters count rings, so that it can be a futex.
#[repr(transparent)]
pub struct Bell(pub AtomicU32);

impl Bell {
    /// A thread that sleeps on the word itself.
    pub const THREAD: u32 = 1;
    /// A worker, for itself or for tasks.
    pub const WORKER: u32 = 2;
    const WAITERS: u32 = Self::THREAD | Self::WORKER;

    /// Asks to be told of the next change, and gives the word. Look at the pipe again afterwards.
    pub fn listen(&self, who: u32) -> u32 {
        let word = self.0.load(Relaxed);
        let word = if word & who == 0 { self.0.fetch_or(who, Relaxed) | who } else { word };
        fence(SeqCst);
        word
    }

    /// Call after a change. If anyone listens and `is_worth_it`, gives those who must be told.
    #[inline]
    pub fn ring(&self, is_worth_it: impl FnOnce() -> bool) -> u32 {
        fence(SeqCst);
        if self.0.load(Relaxed) & Self::WAITERS == 0 || !is_worth_it() {
            return 0;
        }
        // Two steps and not a loop, which a peer could keep from ending.
        self.0.fetch_add(Self::WAITERS + 1, SeqCst);
        self.0.fetch_and(!Self::WAITERS, SeqCst) & Self::WAITERS
    }
}

/// Invariant: `words` and `bytes` are valid while this lives, and the latter's length is a power
/// of two.
#[derive(Clone, Copy)]
pub struct Pipe {
    words: *const Words,
    bytes: Span,
}

// SAFETY: the words are atomics, and only the one writer and the one reader touch the bytes.
unsafe impl Send for Pipe {}
// SAFETY: as above.
unsafe impl Sync for Pipe {}

/// The later of two positions, which wrap.
#[inline(always)]
fn later(one: u64, other: u64) -> u64 {
    if other.wrapping_sub(one) as i64 > 0 { other } else { one }
}

impl Pipe {
    /// # Safety
    /// The caller must keep the type's invariant, with `words` aligned to 128 bytes, and make at
    /// most one [`Writer`] and one [`Reader`].
    pub unsafe fn new(words: *mut u8, bytes: Span) -> Self {
        assert!(bytes.len().is_power_of_two());
        Self { words: words.cast(), bytes }
    }

    #[inline(always)]
    fn words(&self) -> &Words {
        // SAFETY: the invariant. Any bits are valid.
        unsafe { &*self.words }
    }

    #[inline(always)]
    pub fn capacity(&self) -> usize {
        self.bytes.len()
    }

    #[inline(always)]
    fn between(&self, from: u64, to: u64) -> usize {
        later(from, to).wrapping_sub(from).min(self.capacity() as u64) as usize
    }

    /// At most `len` bytes from a position, and none past the end of the ring.
    #[inline(always)]
    fn run(&self, position: u64, len: usize) -> Span {
        self.bytes.part(position as usize & (self.capacity() - 1), len)
    }

    /// Where the unread bytes start, and their count, for a reader that has got to `read`.
    #[inline(always)]
    fn unread_from(&self, read: u64) -> (u64, usize) {
        let front = &self.words().front.0;
        let written = front.written.load(Acquire);
        let from = later(read, front.start.load(Acquire));
        let count = self.between(from, written);
        // A false position that is far ahead yields one ringful, and not bytes without end.
        (later(from, written).wrapping_sub(count as u64), count)
    }

    #[inline]
    pub fn unread(&self) -> usize {
        self.unread_from(self.words().read.0.load(Acquire)).1
    }

    /// Whether a writer that waits should be woken. Any sooner, it would be woken for each read.
    #[inline]
    pub fn is_half_free(&self) -> bool {
        self.unread() <= self.capacity() / 2
    }

    /// Makes it empty and open again, for a new [`Writer`] and [`Reader`].
    pub fn clear(&self) {
        let Words { front: Line(front), read, reader: Line(reader), writer } = self.words();
        for word in [&front.written, &front.start, &read.0] {
            word.store(0, Relaxed);
        }
        for word in [&front.finished, &reader.bell.0, &reader.stopped, &writer.0.0] {
            word.store(0, Relaxed);
        }
    }

    /// For the two ends to agree on using the memory again. `clear` leaves it alone.
    pub fn reuse_word(&self) -> &AtomicU32 {
        &self.words().reader.0.reuse
    }

    /// Says that no more will be written.
    pub fn finish(&self, how: Ending) {
        how.record_in(&self.words().front.0.finished);
    }

    #[inline]
    pub fn finished(&self) -> Option<Ending> {
        Ending::found_in(&self.words().front.0.finished)
    }

    /// Says that no more is wanted.
    pub fn stop(&self, how: Ending) {
        how.record_in(&self.words().reader.0.stopped);
    }

    #[inline]
    pub fn stopped(&self) -> Option<Ending> {
        Ending::found_in(&self.words().reader.0.stopped)
    }

    #[inline]
    pub fn readers_bell(&self) -> &Bell {
        &self.words().reader.0.bell
    }

    #[inline]
    pub fn writers_bell(&self) -> &Bell {
        &self.words().writer.0
    }
}

pub struct Writer {
    pipe: Pipe,
    written: u64,
    /// The reader's position when it was last looked at, and the writer's then.
    read: u64,
    looked_at: u64,
}

impl Writer {
    pub fn new(pipe: Pipe) -> Self {
        Self { pipe, written: 0, read: 0, looked_at: 0 }
    }

    #[inline(always)]
    fn room(&self) -> usize {
        self.pipe.capacity() - self.pipe.between(self.read, self.written)
    }

    #[inline(never)]
    fn look_at_reader(&mut self) {
        let words = self.pipe.words();
        self.read = later(self.read, words.read.0.load(Acquire));
        if self.read == self.written {
            let lap = self.pipe.capacity() as u64 - 1;
            self.written = self.written.wrapping_add(lap) & !lap;
            self.read = self.written;
            // A third thread that finds the pipe empty by this must see what its reader had done.
            words.front.0.start.store(self.written, Release);
        }
        self.looked_at = self.written;
    }

    #[inline]
    pub fn has_room_for(&mut self, len: usize) -> bool {
        if self.room() < len || self.written.wrapping_sub(self.looked_at) >= REWIND_EVERY {
            self.look_at_reader();
        }
        self.room() >= len
    }

    /// Adds as much as fits, and gives the count. The reader sees it after `publish`.
    ///
    /// # Safety
    /// `from` must be valid for reading.
    #[inline]
    pub unsafe fn write(&mut self, from: Span, is_non_temporal: bool) -> usize {
        let mut left = if self.has_room_for(from.len()) { from } else { from.part(0, self.room()) };
        let count = left.len();
        while !left.is_empty() {
            let room = self.pipe.run(self.written, left.len());
            // SAFETY: the caller vouches for the source, and this room is free.
            unsafe {
                if is_non_temporal {
                    copy_non_temporal(left.as_ptr(), room.as_ptr(), room.len());
                } else {
                    copy(left.as_ptr(), room.as_ptr(), room.len());
                }
            }
            self.written = self.written.wrapping_add(room.len() as u64);
            left = left.part(room.len(), usize::MAX);
        }
        count
    }

    #[inline]
    pub fn publish(&mut self) {
        self.pipe.words().front.0.written.store(self.written, Release);
    }
}

pub struct Reader {
    pipe: Pipe,
    read: u64,
}

impl Reader {
    pub fn new(pipe: Pipe) -> Self {
        Self { pipe, read: 0 }
    }

    /// The next unread bytes that lie in one piece, up to `most`. They stay until `pass`.
    #[inline]
    pub fn peek(&mut self, most: usize) -> Span {
        let (from, unread) = self.pipe.unread_from(self.read);
        self.read = from;
        self.pipe.run(from, unread.min(most))
    }

    #[inline]
    pub fn pass(&mut self, count: usize) {
        self.read = self.read.wrapping_add(count as u64);
        self.pipe.words().read.0.store(self.read, Release);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use quickcheck::{Gen, QuickCheck};

    use super::*;

    const CAPACITY: usize = 64 << 10;

    fn with_pipe<T>(start: u64, test: impl FnOnce(Pipe, Writer, Reader) -> T) -> T {
        // SAFETY: zeros are valid atomics.
        let mut words: Words = unsafe { std::mem::zeroed() };
        for word in [&words.front.0.written, &words.front.0.start, &words.read.0] {
            word.store(start, Relaxed);
        }
        let mut bytes = vec![0; CAPACITY];
        // SAFETY: both outlive the test.
        let pipe =
            unsafe { Pipe::new((&raw mut words).cast(), Span::new(bytes.as_mut_ptr(), CAPACITY)) };
        let writer = Writer { pipe, written: start, read: start, looked_at: start };
        test(pipe, writer, Reader { pipe, read: start })
    }

    /// Positions start just short of wrapping.
    fn behaves_as_a_queue(steps: Vec<(bool, u8, u32)>) -> bool {
        with_pipe(0_u64.wrapping_sub(3 * CAPACITY as u64), |pipe, mut writer, mut reader| {
            let (mut model, mut numbers) = (VecDeque::<u8>::new(), (0..251_u8).cycle());
            for (writes, scale, len) in steps {
                let len = (len as usize % (2 * CAPACITY)) >> (scale % 12);
                if writes {
                    let bytes: Vec<u8> = numbers.by_ref().take(len).collect();
                    // SAFETY: it is a vector.
                    let count = unsafe { writer.write(Span::of(&bytes), len >= 5000) };
                    writer.publish();
                    assert_eq!(count, len.min(CAPACITY - model.len()));
                    model.extend(&bytes[..count]);
                } else {
                    // SAFETY: nothing writes meanwhile.
                    let got = unsafe { reader.peek(len).as_slice() };
                    assert_eq!(got.is_empty(), len == 0 || model.is_empty());
                    assert!(model.drain(..got.len()).eq(got.iter().copied()));
                    reader.pass(got.len());
                }
                assert_eq!(pipe.unread(), model.len());
            }
            true
        })
    }

    #[test]
    fn a_pipe_behaves_as_a_queue() {
        let mut check = QuickCheck::new().rng(Gen::from_size_and_seed(200, 1)).tests(60);
        check.quickcheck(behaves_as_a_queue as fn(_) -> bool);
    }

    #[test]
    fn a_reader_that_keeps_up_leaves_the_far_pages_untouched() {
        with_pipe(0, |pipe, mut writer, mut reader| {
            for _ in 0..10_000 {
                // SAFETY: it is an array.
                unsafe { writer.write(Span::of(&[1; 100]), false) };
                writer.publish();
                let count = reader.peek(100).len();
                reader.pass(count);
            }
            // SAFETY: nothing writes meanwhile.
            let far = unsafe { pipe.bytes.part(REWIND_EVERY as usize + 100, CAPACITY).as_slice() };
            assert!(far.iter().all(|&byte| byte == 0));
        });
    }

    #[test]
    fn a_false_position_yields_at_most_one_ringful() {
        with_pipe(0, |pipe, _, mut reader| {
            pipe.words().front.0.written.store(1 << 62, Relaxed);
            let count = reader.peek(usize::MAX).len();
            reader.pass(count);
            assert_eq!((count, reader.peek(usize::MAX).len(), pipe.unread()), (CAPACITY, 0, 0));
        });
    }

    #[test]
    fn false_words_keep_both_ends_inside_the_ring() {
        fn holds(written: u64, start: u64, read: u64) -> bool {
            with_pipe(0, |pipe, mut writer, mut reader| {
                pipe.words().front.0.written.store(written, Relaxed);
                pipe.words().front.0.start.store(start, Relaxed);
                pipe.words().read.0.store(read, Relaxed);
                let run = reader.peek(usize::MAX);
                let end = run.as_ptr().addr() + run.len() - pipe.bytes.as_ptr().addr();
                // SAFETY: it is a vector.
                let count = unsafe { writer.write(Span::of(&vec![1; 2 * CAPACITY]), false) };
                end <= CAPACITY && count <= CAPACITY
            })
        }
        QuickCheck::new()
            .rng(Gen::from_size_and_seed(100, 1))
            .quickcheck(holds as fn(_, _, _) -> _);
    }
}
