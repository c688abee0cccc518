//! Random reads, writes and shutdowns at both ends, against a queue for each direction.

use std::cell::RefCell;
use std::collections::VecDeque;

use quickcheck::{Arbitrary, Gen, QuickCheck};

use super::*;

#[derive(Clone, Copy, Debug)]
enum Action {
    Write(usize),
    Read(usize),
    Progress,
    ShutWriting,
}

impl Arbitrary for Action {
    fn arbitrary(g: &mut Gen) -> Self {
        let most = *g.choose(&[9, 700, RING + 2, 5 * RING]).unwrap();
        let len = match u8::arbitrary(g) % 8 {
            0 => *g.choose(&[0, 1, RING - 1, RING, RING + 1]).unwrap(),
            _ => u32::arbitrary(g) as usize % most,
        };
        match u16::arbitrary(g) % 199 {
            100 => Self::ShutWriting,
            pick => [Self::Write(len), Self::Read(len), Self::Progress][usize::from(pick % 3)],
        }
    }
}

/// One direction of a stream.
#[derive(Default)]
struct Model {
    queue: VecDeque<u8>,
    is_shut: bool,
}

impl Model {
    fn write(&mut self, mut stream: &Stream, bytes: &[u8], most_queued: usize) {
        match unless_blocked(stream.write(bytes)) {
            Some(Ok(0)) => assert!(bytes.is_empty()),
            Some(Ok(count)) => {
                assert!(!self.is_shut);
                self.queue.extend(&bytes[..count]);
                assert!(self.queue.len() <= most_queued);
            }
            Some(Err(error)) => assert!(self.is_shut && error.kind() == io::ErrorKind::BrokenPipe),
            None => assert!(!self.is_shut),
        }
    }

    fn read(&mut self, mut stream: &Stream, len: usize) {
        let (available, mut room) = (stream.available(), vec![0; len]);
        let count = unless_blocked(stream.read(&mut room)).map(Result::unwrap);
        assert!(available <= self.queue.len());
        assert_eq!(count.unwrap_or(0), available.min(len));
        if count == Some(0) && len > 0 {
            assert!(self.is_shut && self.queue.is_empty(), "the end came too soon");
        }
        assert!(self.queue.drain(..count.unwrap_or(0)).eq(room.drain(..count.unwrap_or(0))));
    }
}

thread_local! {
    /// A property cannot capture the pair, or the sum of its ends' buffers.
    static SUBJECT: RefCell<Option<(Pair, usize)>> = const { RefCell::new(None) };
}

/// Each action is `b`'s if its flag is set.
fn follows_the_model(script: Vec<(bool, Action)>) {
    SUBJECT.with_borrow_mut(|subject| {
        let (p, most_queued) = subject.as_mut().unwrap();
        let streams = <[Stream; 2]>::from(p.stream());
        let mut written_by = [Model::default(), Model::default()];
        for (seed, (is_b, action)) in (0..).zip(script) {
            let (at, stream) = (usize::from(is_b), &streams[usize::from(is_b)]);
            match action {
                Action::Write(len) => {
                    written_by[at].write(stream, &pattern(seed, len), *most_queued)
                }
                Action::Read(len) => written_by[1 - at].read(stream, len),
                Action::Progress => [&mut p.a, &mut p.b][at].step(),
                Action::ShutWriting => {
                    stream.shutdown(Shutdown::Write).unwrap();
                    written_by[at].is_shut = true;
                }
            }
        }
        for (at, model) in written_by.iter_mut().enumerate() {
            streams[at].shutdown(Shutdown::Write).unwrap();
            p.expect_rest(&streams[1 - at], model.queue.make_contiguous(), Ok(()));
        }
    });
}

fn check_scripts(pair: Pair, most_queued: usize) {
    let cases = std::env::var("STREAM_CASES").map_or(30, |text| text.parse().unwrap());
    SUBJECT.set(Some((pair, most_queued)));
    let check = QuickCheck::new().rng(Gen::from_size_and_seed(300, cases + most_queued as u64));
    check.tests(cases).max_tests(cases).quickcheck(follows_the_model as fn(_));
    SUBJECT.take();
}

pub fn a_stream_is_a_queue_of_bytes_each_way(link: Link) {
    check_scripts(link.pair_with(SMALL_RINGS), 2 * RING);
}

pub fn the_ends_of_a_stream_need_not_agree_on_its_buffer(link: Link) {
    let odd: Settings = &[("stream_buffer", "20001")];
    // A size may be rounded up to a power of two.
    check_scripts(link.unequal_pair(SMALL_RINGS, odd), RING + (32 << 10));
    check_scripts(link.unequal_pair(odd, SMALL_RINGS), RING + (32 << 10));
}
