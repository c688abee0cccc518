//! Frames that name memory, which TCP never carries. A simulated link stands in for shm and verbs.

use selvedge::sim::{self, Conditions, SimLink};
use selvedge::{Envelope, Peer, Selector, Worker};
use selvedge_core::frame::Header;
use selvedge_core::link::{Incoming, Limits, Link, Put};

use crate::far_end::{Frame, drive, frame};
use crate::{context, words};

const CHUNK: usize = 64 << 10;
const LEN: usize = 4 * CHUNK;

fn linked(direct_chunk: Option<usize>, read_chunk: Option<usize>) -> (Worker, Peer, SimLink) {
    let limits = Limits { eager_max: 64, chunk: CHUNK };
    let conditions =
        Conditions { limits, capacity: 16, delay: 0, batches: false, direct_chunk, read_chunk };
    let ([near, far], _) = sim::pair(conditions, 0);
    let [mut worker, other] = [(); 2].map(|()| context("epoll").worker().unwrap());
    let peer = worker.link_simulated(other.address(), near);
    (worker, peer, far)
}

fn hear(worker: &mut Worker, far: &mut SimLink) -> Frame {
    drive(worker, |_| {
        far.poll();
        let Incoming::Frame(header, body) = far.peek() else { return None };
        // SAFETY: a body stays valid until it is consumed.
        let heard = Frame::from_parts(header.to_bytes(), unsafe { body.as_slice() });
        far.consume(header);
        Some(heard)
    })
}

#[test]
fn a_private_rts_and_its_counted_withdrawal() {
    let ((mut worker, peer, mut far), payload) = (linked(Some(CHUNK), None), vec![0; LEN]);
    let place = payload.as_ptr() as u64;
    let request = worker.send(Envelope::new(peer, 7), payload, 0);
    let rts = hear(&mut worker, &mut far);
    let send = rts.word_at(0);
    assert_eq!(rts, frame(2, 7, 0, &words([send, LEN as u64, place])).flags(2));
    worker.cancel(request);
    assert_eq!(hear(&mut worker, &mut far), frame(8, send, 0, &[]).flags(8));
}

#[test]
fn a_remote_rts() {
    let ((mut worker, peer, mut far), payload) = (linked(None, Some(CHUNK)), vec![0; LEN]);
    let place = payload.as_ptr() as u64;
    worker.send(Envelope::new(peer, 7), payload, 0);
    let rts = hear(&mut worker, &mut far);
    let body = words([rts.word_at(0), LEN as u64, place, rts.word_at(24)]);
    assert_eq!(rts, frame(2, 7, 0, &body).flags(32));
}

#[test]
fn an_invitation_and_a_counted_finish() {
    let (payload, room) = (vec![1u8; LEN], vec![0u8; LEN]);
    let [from, into] = [&payload, &room].map(|it| it.as_ptr().expose_provenance() as u64);
    let (mut worker, _, mut far) = linked(Some(CHUNK), None);
    let rts = frame(2, 7, 0, &words([44, LEN as u64, from])).flags(2);
    assert_eq!(far.put(Header::from_bytes(&rts.header(0)), &rts.body[..], false), Put::Sent);
    worker.receive(Selector::tag(7), room, 0);

    // The link chooses the part of the buffer that the sender may write.
    let invitation = hear(&mut worker, &mut far);
    let (start, len) = (invitation.word_at(0) - into, invitation.word_at(8));
    assert!(start > 0 && len > CHUNK as u64 && start + len <= LEN as u64);
    let (first_cursor_and_serial, body) = (1 << 32, words([into + start, len, CHUNK as u64]));
    assert_eq!(invitation, frame(6, 44, first_cursor_and_serial | start << 8, &body).flags(2));
    assert_eq!(hear(&mut worker, &mut far), frame(7, 44, 0, &[]).flags(8));
    assert!(drive(&mut worker, Worker::next_completion).buffer.into_vec() == payload);
}
