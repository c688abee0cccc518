//! The bytes of a stream, whoever waits for them.

use std::io::{Read, Write};
use std::task::{self, Poll};

use selvedge::*;

use crate::rig::*;

#[test]
fn polled_streams_allocate_nothing() {
    for Pair { mut a, mut b, peer, .. } in pairs("0") {
        let (listener, mut cx) =
            (b.bind(1).unwrap(), task::Context::from_waker(task::Waker::noop()));
        let [from, to] = [a.open_stream(peer, 1), listener.accept()].map(|mut new| {
            drive(&mut a, &mut b, |_| ready(std::pin::Pin::new(&mut new).poll(&mut cx))).unwrap()
        });
        for len in [SHORT, LONG] {
            let mut bytes = vec![0; len];
            assert_settles(here, || {
                let (mut written, mut read) = (0, 0);
                drive(&mut a, &mut b, |_| {
                    read += ready(to.poll_read(&mut cx, &mut bytes)).map_or(0, Result::unwrap);
                    let write = from.poll_write(&mut cx, &bytes[written..]);
                    written += ready(write).map_or(0, Result::unwrap);
                    (read == len).then_some(())
                });
            });
        }
    }
}

fn ready<T>(poll: Poll<T>) -> Option<T> {
    if let Poll::Ready(value) = poll { Some(value) } else { None }
}

#[test]
fn an_engines_streams_allocate_nothing_on_any_thread() {
    for (_, context) in contexts("20us") {
        let engine = Engine::with_threads(&context, 2).unwrap();
        let [a, b] = engine.handles() else { unreachable!() };
        let (peer, listener) = (a.peer(b.address()).wait().unwrap(), b.bind(1).wait().unwrap());
        let [mut from, mut to] = [a.open_stream(peer, 1), listener.accept()]
            .map(|mut new| new.wait_timeout(PATIENCE).unwrap());
        to.set_read_timeout(Some(PATIENCE));
        for len in [SHORT, LONG] {
            let mut bytes = vec![0; len];
            assert_settles(
                || here() + on_progress_thread(a) + on_progress_thread(b),
                || {
                    from.write_all(&bytes).unwrap();
                    from.flush().unwrap();
                    to.read_exact(&mut bytes).unwrap();
                },
            );
        }
    }
}
