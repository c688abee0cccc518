//! Active messages and calls. What does allocate is a reply's vector, a continuation that captures
//! something, and the copy of a short payload that is received or claimed.

use std::sync::mpsc;

use selvedge::*;

use crate::rig::*;

const HEADER: &[u8] = b"a header";

#[test]
fn short_active_messages_and_their_handlers_answers_allocate_nothing() {
    for len in [SHORT, MEDIUM] {
        for Pair { mut a, mut b, peer, .. } in pairs("0") {
            b.set_handler(1, |responder, message| {
                let answer = Envelope::new(message.peer(), 1);
                responder.send(answer, message.payload().unwrap()).unwrap();
                let answer = Active::new(message.peer(), 1).header(message.header());
                responder.send_active(answer, message.payload().unwrap()).unwrap();
            });
            a.set_handler(1, |_, _| {});
            let active = Active::new(peer, 1).header(HEADER);
            let [mut source, mut room] = [(); 2].map(|()| Buffer::from(vec![1; len]));
            assert_settles(here, || {
                a.send_active(active, std::mem::take(&mut source), 0);
                source = finish(&mut a, &mut b);
                a.try_send_active(active, source.as_slice().unwrap()).unwrap();
                for _ in 0..2 {
                    a.receive(Selector::any(), std::mem::take(&mut room), 0);
                    room = finish(&mut a, &mut b);
                }
            });
        }
    }
}

#[test]
fn long_active_messages_allocate_nothing() {
    for Pair { mut a, mut b, peer, .. } in pairs("0") {
        let (tell, claims) = mpsc::sync_channel(1);
        b.set_handler(1, move |responder, message| _ = tell.try_send(responder.claim(message)));
        let [mut source, mut room] = [(); 2].map(|()| Buffer::from(vec![1; 2 * LONG]));
        assert_settles(here, || {
            a.send_active(Active::new(peer, 1).header(HEADER), std::mem::take(&mut source), 0);
            let claim = drive(&mut b, &mut a, |_| claims.try_recv().ok()).unwrap();
            b.receive(Selector::claimed(claim), std::mem::take(&mut room), 0);
            (room, source) = (finish(&mut b, &mut a), finish(&mut a, &mut b));
        });
    }
}

#[test]
fn a_call_allocates_only_its_reply() {
    for Pair { mut a, mut b, peer, .. } in pairs("0") {
        b.set_handler(1, |responder, message| {
            responder.reply(message.promise_reply().unwrap(), message.payload().unwrap()).unwrap();
        });
        let (mut buffer, replies) = (Buffer::from(vec![1; SHORT]), std::cell::Cell::new(0));
        assert_settles(
            || here() - replies.get(),
            || {
                let active = Active::new(peer, 1).header(HEADER).deadline(far());
                a.call(active, std::mem::take(&mut buffer), 0);
                buffer = finish(&mut a, &mut b);
                replies.set(replies.get() + 1);
            },
        );
    }
}
