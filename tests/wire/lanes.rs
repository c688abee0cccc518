//! Sequence frames, and what a new lane carries.

use selvedge::{Envelope, Event, Selector};

use crate::far_end::{FarEnd, drive, frame};

const SEQUENCE: u8 = 24;
const WANTS_ACKNOWLEDGEMENT: u8 = 64;
const GOODBYE: u8 = 16;

fn receive(end: &mut FarEnd) -> u64 {
    end.worker.receive_vec(Selector::any(), 0);
    end.completion().result.unwrap().tag
}

#[test]
fn a_new_lane_carries_again_what_was_not_acknowledged() {
    let mut end = FarEnd::new();
    end.worker.try_send(Envelope::new(end.peer, 1), b"one").unwrap();
    assert_eq!(end.hear_any(), (frame(1, 1, 0, b"one"), 27));
    end.say(frame(SEQUENCE, 0, 27, &[]));
    end.say(frame(1, 9, 0, b"four"));
    assert_eq!(receive(&mut end), 9);
    end.worker.try_send(Envelope::new(end.peer, 2), b"two").unwrap();
    assert_eq!(end.hear_any().0, frame(1, 2, 0, b"two"));

    end.change_lanes();
    assert_eq!(end.hear_any().0, frame(SEQUENCE, 27, 28, &[]));
    assert_eq!(end.hear_any().0, frame(1, 2, 0, b"two"));
    let event = drive(&mut end.worker, |worker| worker.next_event());
    assert!(matches!(event, Event::Failover { peer, .. } if peer == end.peer), "{event:?}");
}

#[test]
fn a_frame_that_comes_again_is_passed_over() {
    let mut end = FarEnd::new();
    end.say(frame(1, 1, 0, &[]));
    assert_eq!(receive(&mut end), 1);
    end.change_lanes();
    [1, 2].into_iter().for_each(|tag| end.say(frame(1, tag, 0, &[])));
    assert_eq!(receive(&mut end), 2);
}

#[test]
fn frames_that_are_early_are_dropped_when_the_sender_goes_back() {
    let mut end = FarEnd::new();
    for (offset, tag) in [(24, 7), (0, 1), (24, 2)] {
        end.say(frame(SEQUENCE, offset, 0, &[]));
        end.say(frame(1, tag, 0, &[]));
    }
    assert_eq!([receive(&mut end), receive(&mut end)], [1, 2]);
}

#[test]
fn an_acknowledgement_is_sent_when_asked_for() {
    let mut end = FarEnd::new();
    end.say(frame(1, 1, 0, b"one"));
    end.say(frame(SEQUENCE, 27, 0, &[]).flags(WANTS_ACKNOWLEDGEMENT));
    assert_eq!(end.hear_any().0, frame(SEQUENCE, 0, 27, &[]));
}

#[test]
fn a_goodbye_and_a_false_acknowledgement_each_end_the_link() {
    let goodbye = frame(SEQUENCE, 0, 0, &[]).flags(GOODBYE);
    for (last, cause) in [(goodbye, "dropped the link"), (frame(SEQUENCE, 0, 1, &[]), "never sent")]
    {
        let mut end = FarEnd::new();
        end.say(last);
        let event = drive(&mut end.worker, |worker| worker.next_event());
        assert!(matches!(&event, Event::Failed { error, .. } if error.to_string().contains(cause)));
    }
}

#[test]
fn a_link_that_has_closed_still_gives_its_last_frames_to_a_new_lane() {
    let mut end = FarEnd::new();
    end.say(frame(15, 0, 0, &[]));
    let event = drive(&mut end.worker, |worker| worker.next_event());
    assert!(matches!(event, Event::Closed { .. }), "{event:?}");
    end.change_lanes();
    let expected = [
        frame(SEQUENCE, 0, 24, &[]),
        frame(15, 0, 0, &[]),
        frame(SEQUENCE, 24, 24, &[]).flags(GOODBYE),
    ];
    assert_eq!([(); 3].map(|()| end.hear_any().0), expected);
}
