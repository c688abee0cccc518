//! The handover frames: how what a broken pair did not deliver crosses TCP, and is put together again.

use selvedge_core::Violation;
use selvedge_core::body::Joined;
use selvedge_core::frame::{Header, flag, kind};
use selvedge_core::frame_queue::FrameQueue;
use selvedge_core::lanes::NO_MEMORY;
use selvedge_core::memory::Span;

use crate::tcp::TcpLink;
use crate::verbs::{Arrived, LostWrite, Unsent};

/// What a handover frame says, in its channel field.
pub(super) mod step {
    /// The body is a put frame that stands for an RDMA write, which followed `a` bytes of packets.
    pub const WRITE: u16 = 0;
    /// The body is the pair's bytes from offset `a`.
    pub const BYTES: u16 = 1;
    /// The pair's bytes end at `a`, and the sender's frames go on in the lanes.
    pub const END: u16 = 2;
    /// The sender has carried out all of the other's replay.
    pub const SETTLED: u16 = 3;
    /// The sender's frames go on in the pair that `a` names.
    pub const MOVED: u16 = 4;
    /// The sender has made the pair that `a` names a rail.
    pub const RAIL: u16 = 5;
    /// The sender moves long payloads.
    pub const WANT: u16 = 6;
    /// The sender reads `b` bytes a millisecond on the pair that `a` names.
    pub const SPEED: u16 = 7;
}

const PIECE: usize = 32 << 10;
/// No more is taken off the lanes while this much waits to be read.
const ENOUGH_BYTES: usize = 1 << 20;
const LOST: Violation = "its queue pair broke after acknowledging packets that never arrived";

pub(super) fn handover(step: u16, a: u64) -> Header {
    Header::new(kind::HANDOVER, a, 0).with_channel(step)
}

/// The writes go first: one may overtake earlier frames, and no later frame may overtake it.
pub(super) fn send(Unsent { writes, frames, offset }: Unsent, lanes: &mut TcpLink) {
    for LostWrite { after, to: (key, start), bytes } in writes {
        for (piece, at) in bytes.chunks(PIECE).zip((start..).step_by(PIECE)) {
            let put = Header::new(kind::PUT, key.to_bits(), at).with_flags(flag::REMOTE);
            let put = put.with_body_len(piece.len()).to_bytes();
            lanes.slip_in(handover(step::WRITE, after), Joined(&put, piece));
        }
    }
    for (piece, at) in frames.chunks(PIECE).zip((offset..).step_by(PIECE)) {
        lanes.slip_in(handover(step::BYTES, at), piece);
    }
    lanes.slip_in(handover(step::END, offset + frames.len() as u64), &[][..]);
}

/// The peer's frames from the broken pair that have yet to be read.
#[derive(Default)]
pub struct Replay {
    frames: FrameQueue,
    /// The start of the frame that the pair was in the middle of. It follows the writes.
    partial: Vec<u8>,
    /// How many of the pair's bytes have come, one way or the other.
    received: u64,
    is_whole: bool,
}

impl Replay {
    pub fn after(Arrived { frames, partial, received }: Arrived) -> Self {
        Self { frames, partial, received, is_whole: false }
    }

    /// Takes a write, some bytes or the end, and passes over what the pair had delivered.
    pub fn take(&mut self, header: Header, body: &[u8]) -> Result<(), Violation> {
        let new = match header.channel() {
            // A later packet has come, so the write has too, and must not be repeated after that.
            step::WRITE if header.a < self.received => return Ok(()),
            step::WRITE => body,
            step::BYTES | step::END => {
                self.frames.push_bytes(&std::mem::take(&mut self.partial));
                let known = self.received.checked_sub(header.a).ok_or(LOST)?;
                let new = &body[known.min(body.len() as u64) as usize..];
                self.received += new.len() as u64;
                self.is_whole = header.channel() == step::END;
                new
            }
            _ => return Err("it sent a handover frame out of turn"),
        };
        self.frames.try_room(new.len()).then(|| self.frames.push_bytes(new)).ok_or(NO_MEMORY)
    }

    pub fn is_whole(&self) -> bool {
        self.is_whole
    }

    pub fn wants_more(&self) -> bool {
        !self.is_whole && (self.frames.len() < ENOUGH_BYTES || self.front().is_none())
    }

    pub fn front(&self) -> Option<(Header, Span)> {
        let (header, body) = self.frames.front()?;
        (body.len() == header.body_len()).then(|| (header, Span::of(body)))
    }

    pub fn consume(&mut self, header: Header) {
        self.frames.advance(header.frame_len());
    }

    /// Whether every frame has been read. It is an error if bytes are left that make none.
    pub fn is_spent(&self) -> Result<bool, Violation> {
        match (self.is_whole && self.front().is_none(), self.frames.is_empty()) {
            (true, false) => Err("its replay ends inside a frame"),
            (is_spent, _) => Ok(is_spent),
        }
    }
}

#[cfg(test)]
mod tests {
    use selvedge_core::frame::HEADER_LEN;

    use super::*;

    fn frame(kind: u8, a: u64) -> Vec<u8> {
        [&Header::new(kind, a, 0).with_body_len(8).to_bytes()[..], &[7; 8]].concat()
    }

    #[test]
    fn wherever_a_pair_breaks_each_frame_comes_once_and_no_write_follows_a_later_frame() {
        const LEN: usize = HEADER_LEN + 8;
        let stream: Vec<u8> = (0..3).flat_map(|a| frame(kind::EAGER, a)).collect();
        for (received, acknowledged) in (0..=3 * LEN).flat_map(|r| (0..=r).map(move |a| (r, a))) {
            let (whole, partial) = stream[..received].split_at(received / LEN * LEN);
            let mut frames = FrameQueue::default();
            frames.push_bytes(whole);
            let arrived = Arrived { frames, partial: partial.into(), received: received as u64 };
            let mut replay = Replay::after(arrived);
            // The write came between the second frame and the third.
            replay.take(handover(step::WRITE, 2 * LEN as u64), &frame(kind::PUT, 9)).unwrap();
            replay
                .take(handover(step::BYTES, acknowledged as u64), &stream[acknowledged..])
                .unwrap();
            replay.take(handover(step::END, stream.len() as u64), &[]).unwrap();
            let mut read = Vec::new();
            while let Some((header, _)) = replay.front() {
                read.push(header.a);
                replay.consume(header);
            }
            let mut expected = vec![0, 1, 2];
            if received <= 2 * LEN {
                expected.insert(received / LEN, 9);
            }
            assert_eq!((read, replay.is_spent()), (expected, Ok(true)));
        }
    }

    #[test]
    fn a_gap_or_a_cut_frame_is_an_error() {
        assert_eq!(Replay::default().take(handover(step::END, 1), &[]), Err(LOST));
        let mut replay = Replay::default();
        replay.take(handover(step::BYTES, 0), &frame(kind::EAGER, 0)[..30]).unwrap();
        replay.take(handover(step::END, 30), &[]).unwrap();
        assert!(replay.is_spent().is_err());
    }
}
