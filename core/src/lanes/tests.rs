use super::{Connection, Lanes, Sizes};
use crate::frame::{Header, kind};
use crate::frame_queue::FrameQueue;
use crate::link::{Incoming, Put};
use crate::memory::Span;
use crate::segments::Batch;

/// It takes every byte, and gives those that the test has put here.
struct Wire(Vec<u8>);

// SAFETY: `read` writes nothing, and says so.
unsafe impl Connection for Wire {
    unsafe fn write(&mut self, parts: &[Span]) -> usize {
        parts.iter().map(|part| part.len()).sum()
    }

    fn flush(&mut self) -> bool {
        true
    }

    fn fill(&mut self, queue: &mut FrameQueue, _: usize) -> bool {
        queue.push_bytes(&self.0);
        !std::mem::take(&mut self.0).is_empty()
    }

    unsafe fn read(&mut self, _: Batch, _: &mut FrameQueue) -> usize {
        0
    }

    fn is_broken(&self) -> bool {
        false
    }

    fn has_ended(&self) -> bool {
        false
    }

    fn delay(&mut self, _: usize) -> u64 {
        0
    }
}

#[test]
fn an_acknowledgement_behind_an_unread_frame_spares_the_copy_of_a_loan() {
    let mut lanes = Lanes::new(Sizes { window: 1 << 20, long: 100, block: 1000, batch: 1000 });
    let (body, credit) = ([7; 500], Header::new(kind::CREDIT, 1, 0));
    lanes.add(Wire(credit.to_bytes().into()), 0);
    // SAFETY: the body outlives the loan.
    let put = unsafe { lanes.lend(Header::new(kind::EAGER, 0, 0), Span::of(&body), 1) };
    assert!(put == Put::Sent && lanes.poll());
    let acknowledgement = Header::new(kind::SEQUENCE, credit.frame_len() as u64, lanes.end());
    lanes.all_mut()[0].connection.0.extend(acknowledgement.to_bytes());
    lanes.settle(1);
    assert_eq!(lanes.unacknowledged(), 0);
    assert!(matches!(lanes.peek(), Incoming::Frame(header, _) if header == credit));
}
