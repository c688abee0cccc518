//! Feeds a peer's arbitrary bytes to the lanes of a TCP link, which break and are added meanwhile.

use std::collections::VecDeque;

use selvedge_core::frame::{Header, kind};
use selvedge_core::frame_queue::FrameQueue;
use selvedge_core::lanes::{Connection, Lanes, Sizes};
use selvedge_core::link::{EVERY_LENDER, Incoming};
use selvedge_core::memory::Span;
use selvedge_core::segments::{Batch, Segment};

use crate::input::Input;

const SIZES: Sizes = Sizes { window: 32 << 10, long: 1000, block: 2048, batch: 4096 };
const MOST_LANES: usize = 3;

/// A connection whose far end is the script.
#[derive(Default)]
struct Scripted {
    incoming: VecDeque<u8>,
    /// How many more bytes it takes, and the most that one read gives.
    room: usize,
    read_len: usize,
    is_broken: bool,
}

impl Scripted {
    fn take(&mut self, most: usize) -> Vec<u8> {
        self.incoming.drain(..most.min(self.read_len).min(self.incoming.len())).collect()
    }
}

// SAFETY: `read` copies as many bytes as it says.
unsafe impl Connection for Scripted {
    unsafe fn write(&mut self, parts: &[Span]) -> usize {
        // SAFETY: the caller keeps the parts readable, which the sanitizer checks.
        let read = |part: &Span| std::hint::black_box(unsafe { part.as_slice() }.to_vec()).len();
        let taken = parts.iter().map(read).sum::<usize>().min(self.room);
        self.room -= taken;
        taken
    }

    fn flush(&mut self) -> bool {
        true
    }

    fn fill(&mut self, queue: &mut FrameQueue, most: usize) -> bool {
        let bytes = self.take(most);
        queue.push_bytes(&bytes);
        !bytes.is_empty()
    }

    unsafe fn read(&mut self, room: Batch, _: &mut FrameQueue) -> usize {
        let bytes = self.take(room.len());
        // SAFETY: the caller's room holds that many.
        unsafe { room.first(bytes.len()).scatter(bytes.as_ptr()) };
        bytes.len()
    }

    fn is_broken(&self) -> bool {
        self.is_broken
    }

    fn has_ended(&self) -> bool {
        self.is_broken && self.incoming.is_empty()
    }

    fn delay(&mut self, _: usize) -> u64 {
        self.read_len as u64
    }
}

struct Victim {
    lanes: Lanes<Scripted>,
    /// The bodies that the lanes have on loan.
    lent: Vec<Vec<u8>>,
    /// Where the script's frames have begun, and last the offset after them.
    offsets: Vec<u64>,
    /// The bytes that the script has sent and that have not been delivered.
    undelivered: usize,
}

impl Victim {
    fn add_lane(&mut self, input: &mut Input) {
        if self.lanes.all().len() < MOST_LANES {
            let read_len = input.pick(&[usize::MAX, 1000, 23]);
            let lane =
                Scripted { room: input.pick(&[usize::MAX, 3000]), read_len, ..Scripted::default() };
            self.lanes.add(lane, input.below(2) as u32);
        }
    }

    fn act_as_peer(&mut self, action: usize, input: &mut Input) {
        let (at, sent) = (input.below(self.lanes.all().len().max(1)), self.lanes.end());
        let Some(lane) = self.lanes.all_mut().get_mut(at) else { return };
        let lane = &mut lane.connection;
        let (header, len) = match action {
            0 => return lane.is_broken = true,
            1 => return lane.room = lane.room.saturating_add(input.length()),
            2 => {
                let (offset, acknowledged) = (input.word(&self.offsets), input.word(&[sent]));
                (Header::new(kind::SEQUENCE, offset, acknowledged).with_flags(input.byte()), 0)
            }
            3 => (Header::new(kind::DATA, 0, input.word(&[])), input.length()),
            4 => (Header::new(kind::EAGER, 0, 0), input.length()),
            _ => {
                let words = [(); 3].map(|()| input.word(&[]));
                (Header::from_words(words), input.length())
            }
        };
        let header = if action < 5 { header.with_body_len(len) } else { header };
        let header = header.with_padding(input.pick(&[0, 0, 0, 40]));
        if !lane.is_broken {
            let rest = header.body_offset() - header.to_bytes().len() + len;
            lane.incoming.extend(header.to_bytes().into_iter().chain(std::iter::repeat_n(1, rest)));
            self.undelivered += header.body_offset() + len;
            if action != 2 {
                self.offsets.push(self.offsets.last().unwrap() + header.frame_len() as u64);
            }
        }
    }

    fn act_as_protocol(&mut self, action: usize, input: &mut Input) {
        let (lanes, header) = (&mut self.lanes, Header::new(kind::EAGER, 0, 0));
        match action {
            0 => _ = lanes.put(header, &vec![0; input.length()][..], input.byte() < 128),
            1 => {
                self.lent.push(vec![0; input.length()]);
                // SAFETY: the body is kept until every loan has been reclaimed.
                _ = unsafe { lanes.lend(header, Span::of(self.lent.last().unwrap()), 0) };
            }
            2 => {
                lanes.settle(EVERY_LENDER);
                self.lent.clear();
            }
            3 => lanes.ask_for_acknowledgement(),
            4 => _ = lanes.trim(),
            5 => _ = lanes.tail(usize::MAX),
            _ => _ = lanes.remove_ended(input.byte() < 32),
        }
    }

    /// Says whether anything happened.
    fn read(&mut self, room: usize) -> bool {
        let worked = self.lanes.poll();
        let delivered = match self.lanes.peek() {
            Incoming::Frame(header, body) => {
                assert!(body.len() == header.body_len() && header.kind() != kind::SEQUENCE);
                // SAFETY: the body is readable until it is consumed, which the sanitizer checks.
                std::hint::black_box(unsafe { body.as_slice() }.to_vec());
                self.lanes.consume(header);
                Some(body.len())
            }
            Incoming::Bulk(header) => {
                let room = room.min(header.body_len());
                let mut buffer = vec![0_u8; room];
                let place = Segment { local: Span::new(buffer.as_mut_ptr(), room), offset: 0 };
                // SAFETY: the room is the buffer.
                let count = unsafe { self.lanes.read_bulk((room > 0).then(|| Batch::of(&place))) };
                count.inspect(|&count| assert!(count <= room))
            }
            Incoming::Nothing | Incoming::Ended => None,
        };
        let left = self.undelivered.checked_sub(delivered.unwrap_or(0));
        self.undelivered = left.expect("it delivered more than came");
        worked || delivered.is_some()
    }

    /// Every lane breaks, and no other comes. The link must then end.
    fn finish(mut self) {
        self.lanes.all_mut().iter_mut().for_each(|lane| lane.connection.is_broken = true);
        self.lanes.give_up("the script ended".into());
        assert!((0..1_000_000).any(|_| !self.read(5000)), "it never came to rest");
        assert!(matches!(self.lanes.peek(), Incoming::Ended));
    }
}

pub fn run(bytes: &[u8]) {
    let mut input = Input(bytes);
    let mut victim =
        Victim { lanes: Lanes::new(SIZES), lent: Vec::new(), offsets: vec![0], undelivered: 0 };
    victim.add_lane(&mut input);
    while !input.is_spent() {
        match input.below(20) {
            action @ 0..6 => victim.act_as_peer(action, &mut input),
            action @ 6..13 => victim.act_as_protocol(action - 6, &mut input),
            13 => victim.add_lane(&mut input),
            _ => _ = victim.read(input.length()),
        }
        assert!(victim.lanes.acknowledged() <= victim.lanes.end());
    }
    victim.finish();
}
