//! Senders that exit as soon as they may.

use std::time::{Duration, Instant};

use selvedge::{Envelope, ErrorKind};

use super::Start;
use crate::node::{Node, payload};
use crate::process::Step;

const COUNT: u64 = 100;

/// Eager ones first and last, and rendezvous between them.
fn len_of(tag: u64) -> usize {
    if tag % 20 == 10 { 300_001 } else { tag as usize * 100 }
}

fn send_all(me: &mut Node) {
    for tag in 0..COUNT {
        let envelope = Envelope::new(me.peer(), tag);
        me.worker().send(envelope, payload(tag, len_of(tag)), 0);
    }
}

const WAYS_OUT: [Step; 3] = [
    |me| {
        send_all(me);
        me.worker = None;
        std::process::exit(0);
    },
    |me| {
        send_all(me);
        let peer = me.peer();
        let close = me.worker().close(peer, 0);
        me.outcome(close).unwrap();
        std::process::exit(0);
    },
    |me| {
        send_all(me);
        let peer = me.peer();
        me.worker().close(peer, 0);
        me.worker = None;
        std::process::exit(0);
    },
];

pub fn leave(start: Start) {
    // What fits in the link needs nothing of the receiver.
    let (mut sender, mut receiver) = (start("linger=100ms"), start(""));
    sender.link(&mut receiver);
    receiver.stop();
    sender.run(|me| {
        (0..20).for_each(|tag| me.send(me.peer(), tag, 500).unwrap());
        me.worker = None;
    });
    sender.end();
    receiver.signal(libc::SIGCONT);
    receiver.run(|me| {
        (0..20).for_each(|tag| me.receive(me.peer(), tag, 500).unwrap());
        assert_closed(me);
        me.busy = true;
    });

    // The rest is waited for, and so is the link itself.
    for way_out in WAYS_OUT {
        let mut sender = start("linger=60s");
        receiver.meet(&sender);
        sender.meet(&receiver).begin(way_out);
        std::thread::sleep(Duration::from_millis(100));
        receiver.run(|me| {
            for tag in 0..COUNT {
                std::thread::sleep(Duration::from_millis(1));
                me.receive(me.peer(), tag, len_of(tag)).unwrap();
                // A socket that is closed with bytes unread discards what it has yet to send.
                let answer = Envelope::new(me.peer(), tag);
                _ = me.worker().try_send(answer, &[1]);
            }
            assert_closed(me);
        });
    }
}

/// A sender completes all that it can while its receiver is stopped, and goes without lingering.
pub fn outrun(sender: Start, receiver: Start) {
    for (len, tries) in [(8, true), (4096, false), (16_000, true), (100_000, false)] {
        let (mut sender, mut receiver) = (sender("linger=0"), receiver(""));
        sender.link(&mut receiver);
        // Unmatched messages make the credit grow past all that the link can hold.
        sender.run(|me| (0..1000).for_each(|_| me.send(me.peer(), 0, 8000).unwrap()));
        receiver.run(|me| {
            (0..1000).for_each(|_| me.receive(me.peer(), 0, 8000).unwrap());
            me.send(me.peer(), 0, 0).unwrap();
        });
        sender.run(|me| me.receive(me.peer(), 0, 0).unwrap());
        receiver.stop();
        let completed = sender.set("len", len).set("tries", tries).run(send_until_stuck);
        sender.end();
        receiver.signal(libc::SIGCONT);
        receiver.set("len", len).set("completed", completed).run(|me| {
            for tag in 0..me.get("completed") {
                // A closed socket answers this with a reset, and discards what it has yet to send.
                let answer = Envelope::new(me.peer(), tag);
                _ = me.worker().try_send(answer, &[1]);
                me.receive(me.peer(), tag, me.get("len")).unwrap();
            }
        });
    }
}

fn send_until_stuck(me: &mut Node) {
    let (peer, len, tries) = (me.peer(), me.get("len"), me.get::<bool>("tries"));
    let is_completed = |&tag: &u64| {
        let (bytes, give_up) = (payload(tag, len), Instant::now() + Duration::from_millis(100));
        let (worker, envelope) = (me.worker(), Envelope::new(peer, tag));
        if !tries {
            return worker.send_blocking(envelope.deadline(give_up), &bytes).is_ok();
        }
        while worker.try_send(envelope, &bytes).is_err() {
            if Instant::now() >= give_up {
                return false;
            }
            worker.wait(Some(Duration::from_millis(10)));
        }
        true
    };
    let completed = (0..).take_while(is_completed).count();
    me.worker.take().unwrap().finish().unwrap();
    me.say(completed);
}

fn assert_closed(me: &mut Node) {
    let error = me.receive(me.peer(), 0, 0).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::PeerClosed, "{error}");
}
