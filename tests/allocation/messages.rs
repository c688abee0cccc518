//! Tagged messages, in every form.

use std::cell::Cell;
use std::thread;

use selvedge::*;

use crate::rig::*;

/// Rounds of eight non-blocking sends and receives, with the receives posted early or late.
fn exchange(Pair { mut a, mut b, to_b, .. }: Pair, len: usize, late: bool, timed: bool) {
    let buffers = || [(); 8].map(|()| Buffer::from(vec![1; len]));
    let (mut sources, mut rooms, mut tag) = (buffers(), buffers(), 0);
    assert_settles(here, || {
        // Labels that never repeat must not make the matching tables grow.
        tag += 1;
        let (mut to, mut from) = (to_b.channel(tag), Selector::tag(1).channel(tag));
        if timed {
            (to, from) = (to.deadline(far()), from.deadline(far()));
        }
        sources.iter_mut().for_each(|source| _ = a.send(to, std::mem::take(source), 0));
        while late && b.probe(from).unwrap().is_none() {
            a.progress();
        }
        rooms.iter_mut().for_each(|room| _ = b.receive(from, std::mem::take(room), 0));
        rooms.fill_with(|| finish(&mut b, &mut a));
        sources.fill_with(|| finish(&mut a, &mut b));
    });
}

#[test]
fn try_sends_allocate_nothing_even_when_refused() {
    for Pair { mut a, mut b, to_b, .. } in pairs("0") {
        let mut room = Buffer::from(vec![0; MEDIUM]);
        assert_settles(here, || {
            let sent = (0..100).filter(|_| a.try_send(to_b, &[1; MEDIUM]).is_ok()).count();
            for _ in 0..sent {
                b.receive(Selector::any(), std::mem::take(&mut room), 0);
                room = finish(&mut b, &mut a);
            }
            a.progress();
            b.progress();
        });
    }
}

#[test]
fn eager_messages_allocate_nothing() {
    [SHORT, MEDIUM]
        .into_iter()
        .for_each(|len| pairs("0").for_each(|p| exchange(p, len, false, false)));
}

#[test]
fn messages_that_arrive_before_their_receives_allocate_nothing() {
    for len in [SHORT, MEDIUM, 70_000] {
        pairs("0").for_each(|pair| exchange(pair, len, true, false));
    }
}

#[test]
fn rendezvous_messages_allocate_nothing() {
    pairs("0").for_each(|pair| exchange(pair, LONG, false, false));
}

#[test]
fn deadlines_allocate_nothing() {
    for len in [SHORT, 70_000] {
        pairs("0").for_each(|pair| exchange(pair, len, false, true));
    }
}

/// A blocking ping-pong between two threads. Each answer carries the far thread's count.
fn ping_pong(Pair { mut a, mut b, to_b, .. }: Pair, len: usize) {
    let echo = thread::spawn(move || {
        let mut room = vec![0; len];
        while let Ok(Status { peer, len: 1.., .. }) = b.receive_blocking(Selector::any(), &mut room)
        {
            b.send_blocking(Envelope::new(peer, here()), &room).unwrap();
        }
    });
    let (mut room, there) = (vec![0; len], Cell::new(0));
    assert_settles(
        || here() + there.get(),
        || {
            a.send_blocking(to_b, &room).unwrap();
            there.set(a.receive_blocking(Selector::any().deadline(far()), &mut room).unwrap().tag);
        },
    );
    a.send_blocking(to_b, &[]).unwrap();
    echo.join().unwrap();
}

#[test]
fn blocking_calls_allocate_nothing() {
    for len in [SHORT, LONG] {
        pairs("100us").for_each(|pair| ping_pong(pair, len));
    }
}

#[test]
fn sleeping_allocates_nothing() {
    for len in [SHORT, LONG] {
        pairs("0").for_each(|pair| ping_pong(pair, len));
    }
}

#[test]
fn an_engine_allocates_nothing_on_any_thread() {
    for (transport, context) in contexts("20us") {
        let engine = Engine::with_threads(&context, 2).unwrap();
        let [a, b] = engine.handles() else { unreachable!() };
        let peer = a.peer(b.address()).wait().unwrap();
        for len in [SHORT, LONG] {
            let (mut source, mut room) = (Buffer::from(vec![1; len]), Buffer::from(vec![0; len]));
            assert_settles(
                || here() + on_progress_thread(a) + on_progress_thread(b),
                || {
                    let from = Selector::any().deadline(far());
                    let receive = b.receive(from, std::mem::take(&mut room));
                    source =
                        a.send(Envelope::new(peer, 1), std::mem::take(&mut source)).wait().buffer;
                    let done = receive.wait();
                    assert_eq!(done.result.unwrap().len, len);
                    room = done.buffer;
                },
            );
        }
        assert_eq!(a.path(peer).wait().unwrap().unwrap().transport, transport);
    }
}
