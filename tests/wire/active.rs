//! Active messages, calls and replies.

use selvedge::Active;

use crate::far_end::{FarEnd, frame};
use crate::words;

const REPLIES: u16 = 65_281;

#[test]
fn a_short_one_and_a_long_one() {
    let mut far = FarEnd::new();
    let active = Active::new(far.peer, 0x102).header(b"head");
    far.worker.try_send_active(active, b"payload").unwrap();
    assert_eq!(far.hear(), frame(64, 0, 4, b"headpayload").channel(0x102));

    far.worker.send_active(active, vec![0; 2 << 20], 0);
    let rts = far.hear();
    let body = [&b"head"[..], &words([rts.word_at(4), 2 << 20, 0])].concat();
    assert_eq!(rts, frame(65, 0, 4, &body).channel(0x102));
}

#[test]
fn a_worker_calls() {
    let mut far = FarEnd::new();
    far.worker.call(Active::new(far.peer, 5).header(b"head"), b"question".to_vec(), 0);
    let call = far.hear();
    assert_eq!(call, frame(64, call.a, 4, b"headquestion").flags(64).channel(5));
    far.say(frame(1, call.a, 0, b"answer").channel(REPLIES));
    assert_eq!(far.completion().buffer.into_vec(), b"answer");
}

#[test]
fn a_worker_replies_or_says_why_not() {
    let mut far = FarEnd::new();
    far.worker.set_handler(5, |responder, message| {
        responder.reply(message.promise_reply().unwrap(), message.header()).unwrap();
    });
    far.say(frame(64, 77, 4, b"headpayload").flags(64).channel(5));
    assert_eq!(far.hear(), frame(1, 77, 0, b"head").channel(REPLIES));

    far.worker.set_handler(2, |_, _| panic!("on purpose"));
    far.worker.set_handler(3, |_, _| {});
    for failure in 1..=3 {
        far.say(frame(64, 78, 0, &[]).flags(64).channel(failure));
        assert_eq!(far.hear(), frame(1, 78, failure.into(), &[]).flags(1).channel(REPLIES));
    }
}
