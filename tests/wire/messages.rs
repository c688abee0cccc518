//! Tagged messages, flushing and closing.

use selvedge::{Envelope, Selector};

use crate::far_end::{FarEnd, frame};
use crate::words;

#[test]
fn eager_messages_each_way() {
    let mut far = FarEnd::new();
    far.worker.try_send(Envelope::new(far.peer, 7), b"plain").unwrap();
    assert_eq!(far.hear(), frame(1, 7, 0, b"plain"));
    let labelled = || frame(1, 8, 9, b"labelled").flags(1).channel(0x102);
    far.worker.send(
        Envelope::new(far.peer, 8).channel(0x102).immediate(9),
        b"labelled".to_vec(),
        0,
    );
    assert_eq!(far.hear(), labelled());
    far.completion().result.unwrap();

    far.say_padded(labelled(), 40);
    far.worker.receive_vec(Selector::tag(8).channel(0x102), 0);
    let done = far.completion();
    assert_eq!(done.result.unwrap().immediate, Some(9));
    assert_eq!(done.buffer.into_vec(), b"labelled");
}

/// Gives the send's id.
fn rts_from_worker(far: &mut FarEnd) -> (selvedge::Request, u64) {
    let envelope = Envelope::new(far.peer, 7).channel(3).immediate(9).synchronous();
    let request = far.worker.send(envelope, b"payload".to_vec(), 0);
    let rts = far.hear();
    let send = rts.word_at(0);
    assert_eq!(rts, frame(2, 7, 9, &words([send, 7, 0])).flags(1).channel(3));
    (request, send)
}

#[test]
fn a_worker_offers_and_serves_as_much_as_is_fetched() {
    let mut far = FarEnd::new();
    for wanted in [&b"payload"[..], b"pay", b""] {
        let (_, send) = rts_from_worker(&mut far);
        far.say(frame(3, send, 55, &words([wanted.len() as u64])));
        assert_eq!(far.hear(), frame(4, 55, 0, wanted));
        far.say(frame(7, send, 0, &[]));
        far.completion().result.unwrap();
    }
}

#[test]
fn a_cancelled_send_is_withdrawn_and_a_declined_one_fails() {
    let mut far = FarEnd::new();
    let (request, send) = rts_from_worker(&mut far);
    far.worker.cancel(request);
    assert_eq!(far.hear(), frame(8, send, 0, &[]));
    far.completion().result.unwrap_err();

    let (_, send) = rts_from_worker(&mut far);
    far.say(frame(7, send, 0, &[]).flags(16));
    far.completion().result.unwrap_err();
}

#[test]
fn a_worker_fetches_pauses_and_fetches_again() {
    let mut far = FarEnd::new();
    far.say(frame(2, 7, 0, &words([44, 6, 0])));
    let first = far.worker.receive(Selector::tag(7), vec![0; 6], 0);
    let fetch = far.hear();
    assert_eq!(fetch, frame(3, 44, fetch.b, &words([6])));
    far.worker.cancel(first);
    assert_eq!(far.hear(), frame(5, 44, 0, &[]));
    far.completion().result.unwrap_err();

    far.worker.receive(Selector::tag(7), vec![0; 6], 0);
    let fetch = far.hear();
    assert_eq!(fetch, frame(3, 44, fetch.b, &words([6])));
    far.say(frame(4, fetch.b, 0, b"pie"));
    far.say(frame(4, fetch.b, 3, b"ces"));
    assert_eq!(far.hear(), frame(7, 44, 0, &[]));
    assert_eq!(far.completion().buffer.into_vec(), b"pieces");
}

#[test]
fn a_flush_is_answered_by_a_receipt() {
    let mut far = FarEnd::new();
    far.worker.try_send(Envelope::new(far.peer, 7), b"").unwrap();
    far.worker.flush(far.peer, 0);
    assert_eq!([far.hear(), far.hear()], [frame(1, 7, 0, &[]), frame(13, 0, 0, &[])]);
    far.say(frame(14, 1, 0, &[]));
    far.completion().result.unwrap();

    far.say(frame(1, 7, 0, &[]));
    far.say(frame(2, 7, 0, &words([44, 6, 0])));
    far.say(frame(13, 0, 0, &[]));
    assert_eq!(far.hear(), frame(14, 2, 0, &[]));
}

#[test]
fn a_close_is_answered_by_another() {
    let mut far = FarEnd::new();
    far.worker.close(far.peer, 0);
    assert_eq!(far.hear(), frame(15, 0, 0, &[]));
    far.say(frame(15, 0, 0, &[]));
    far.completion().result.unwrap();

    let mut far = FarEnd::new();
    far.say(frame(1, 7, 0, &[]));
    far.say(frame(15, 0, 0, &[]));
    assert_eq!(far.hear(), frame(15, 1, 0, &[]));
}
