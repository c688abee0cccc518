//! A worker that changes threads in the middle of its traffic loses nothing.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use selvedge::*;

use crate::rig::*;

const HOPS: u64 = 12;
const PER_HOP: u64 = 25;

fn length(tag: u64) -> usize {
    [SHORT, 9000, 0, 300_000, SHORT][tag as usize % 5]
}

/// Answers its share of the messages, and leaves with transfers under way and the worker armed.
fn serve(mut end: End, hop: u64) -> End {
    for tag in hop * PER_HOP..(hop + 1) * PER_HOP {
        let receive = end.receive_vec(Selector::any(), 0);
        assert_eq!(check(end.finish(receive), tag, length(tag)).tag, tag);
        end.put(tag, pattern(!tag, length(tag)));
    }
    if hop.is_multiple_of(2) {
        (0..1000).find(|_| end.arm());
    }
    end
}

fn hop_between_threads(link: Link, old_threads_exit: bool) {
    let Pair { mut a, mut b, .. } = link.pair_with(&[("spin", "0")]);
    let steady = thread::spawn(move || {
        // Answers are awaited a little behind the sends, so messages arrive during each move.
        const LAG: u64 = 7;
        for turn in 0..HOPS * PER_HOP + LAG {
            if turn < HOPS * PER_HOP {
                a.put(turn, pattern(turn, length(turn)));
            }
            if let Some(tag) = turn.checked_sub(LAG) {
                let receive = a.receive_vec(Selector::any(), 0);
                check(a.finish(receive), !tag, length(tag));
            }
        }
        a
    });
    let mut stayers = Vec::new();
    for hop in 0..HOPS {
        let ((hand_over, handed), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
        let thread = thread::spawn(move || {
            hand_over.send(serve(b, hop)).unwrap();
            _ = released.recv();
        });
        b = handed.recv().unwrap();
        if old_threads_exit {
            drop(release);
            thread.join().unwrap();
        } else {
            stayers.push(release);
        }
    }
    spin_until(|| {
        b.step();
        b.wait(Some(Duration::from_millis(1)));
        steady.is_finished()
    });
    let _a = steady.join().unwrap();
    assert_eq!(b.path(b.other).unwrap().transport, link.transport());
}

pub fn a_worker_outlives_the_threads_that_drove_it(link: Link) {
    hop_between_threads(link, true);
}

pub fn a_worker_leaves_threads_that_stay_blocked(link: Link) {
    hop_between_threads(link, false);
}
