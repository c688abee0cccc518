//! What eager messages cost, and the frames that move credit.

use selvedge::{Envelope, Selector};

use crate::far_end::{FarEnd, frame};

const FIRST_CREDIT: usize = 32 << 10;

#[test]
fn a_worker_spends_its_first_credit_and_then_asks_for_more() {
    for (len, cost) in [(0, 256), (40, 256), (41, 256 + 64), (1025, 256 + 2048)] {
        let (mut far, payload) = (FarEnd::new(), vec![1; len]);
        let envelope = Envelope::new(far.peer, 7);
        for _ in 0..FIRST_CREDIT / cost {
            far.worker.try_send(envelope, &payload).unwrap();
            assert_eq!(far.hear(), frame(1, 7, 0, &payload));
        }
        far.worker.try_send(envelope, &payload).unwrap_err();
        assert_eq!(far.hear(), frame(10, 0, 0, &[]));

        far.say(frame(9, cost as u64, 0, &[]));
        far.say(frame(1, 8, 0, &[]));
        far.worker.receive_vec(Selector::tag(8), 0);
        far.completion().result.unwrap();
        far.worker.try_send(envelope, &payload).unwrap();
        far.worker.try_send(envelope, &payload).unwrap_err();
    }
}

#[test]
fn a_credit_request_is_answered_with_credit_until_the_window_cannot_grow() {
    let mut far = FarEnd::new();
    let mut answers = (0..20).map(|_| {
        far.say(frame(10, 0, 0, &[]));
        far.hear()
    });
    let first = answers.next().unwrap();
    assert!(first.a > 0);
    assert_eq!(first, frame(9, first.a, 0, &[]));
    assert_eq!(answers.last().unwrap(), frame(9, 0, 0, &[]).flags(16));
}

#[test]
fn a_recall_is_answered_with_a_release() {
    let mut far = FarEnd::new();
    far.say(frame(9, 1 << 20, 0, &[]));
    far.say(frame(11, 0, 0, &[]));
    let release = far.hear();
    assert!((1..=1 << 20).contains(&release.a));
    assert_eq!(release, frame(12, release.a, 0, &[]));
}
