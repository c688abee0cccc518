//! Feeds a peer's bytes to what reads them on a verbs link: an RTS's stripes, and the handover of a
//! broken queue pair.

use selvedge_core::frame::{Header, kind};
use selvedge_core::frame_queue::FrameQueue;
use selvedge_transports::verbs_parsers::{Arrived, Replay, read_stripes};

use crate::input::Input;

/// What is accepted covers the payload exactly, with no pair used twice.
fn stripes_tile_the_payload(input: &mut Input) {
    let (len, pairs) = (input.word(&[]) as usize, [0, 1, 2, 3]);
    let words = (0..input.below(12)).flat_map(|_| input.word(&[]).to_le_bytes());
    let Some(stripes) = read_stripes(&Vec::from_iter(words), len, &pairs) else { return };
    let (mut end, mut is_used) = (len, [false; 4]);
    for stripe in stripes {
        assert!(stripe.bytes.start <= end && stripe.bytes.end == end);
        assert!(!std::mem::replace(&mut is_used[stripe.pair], true));
        assert_eq!(stripe.key.is_none(), stripe.pair == 0);
        end = stripe.bytes.start;
    }
    assert_eq!(end, 0);
}

/// Some frames end to end, cut anywhere.
fn some_frames(input: &mut Input) -> Vec<u8> {
    let mut bytes = Vec::new();
    for _ in 0..input.below(4) {
        let (header, body) = input.frame(&[]);
        bytes.extend(header.with_padding(input.pick(&[0, 0, 0, 40])).to_bytes());
        bytes.extend(body);
    }
    bytes.truncate(bytes.len().saturating_sub(input.pick(&[0, 0, 1, 20, 30])));
    bytes
}

/// No more is read than came, and only whole frames.
fn a_handover_gives_only_what_came(input: &mut Input) {
    let partial = some_frames(input);
    let (mut unread, mut sent) = (partial.len(), partial.len() as u64);
    let mut replay =
        Replay::after(Arrived { frames: FrameQueue::default(), partial, received: sent });
    while !input.is_spent() && replay.wants_more() {
        let (step, body) = (input.below(4) as u16, some_frames(input));
        let offset = if input.byte() < 192 { sent } else { input.instead_of(sent, &[]) };
        if replay.take(Header::new(kind::HANDOVER, offset, 0).with_channel(step), &body).is_err() {
            return;
        }
        unread += body.len();
        if step > 0 {
            assert!(offset <= sent, "a gap went unnoticed");
            sent = sent.max(offset + body.len() as u64);
        }
        while let Some((header, body)) = replay.front() {
            assert_eq!(body.len(), header.body_len());
            // SAFETY: a frame's body lies in the replay until it is consumed.
            std::hint::black_box(unsafe { body.as_slice() }.to_vec());
            unread = unread.checked_sub(header.frame_len()).expect("it made bytes up");
            replay.consume(header);
        }
        assert_eq!(replay.is_spent() == Ok(false), !replay.is_whole());
    }
}

pub fn run(bytes: &[u8]) {
    let mut input = Input(bytes);
    stripes_tile_the_payload(&mut input);
    a_handover_gives_only_what_came(&mut input);
}
