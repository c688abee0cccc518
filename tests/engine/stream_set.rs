//! One thread that waits for many streams.

use std::collections::HashMap;
use std::io::{ErrorKind, Read, Write};
use std::sync::{Arc, mpsc};
use std::task::{Poll, Wake};
use std::thread;
use std::time::Duration;

use selvedge::{Interest, StreamSet};

use crate::rig::*;

struct Ring(mpsc::Sender<()>);

impl Wake for Ring {
    fn wake(self: Arc<Self>) {
        _ = self.0.send(());
    }
}

struct Selector(StreamSet, mpsc::Receiver<()>);

impl Selector {
    fn new() -> Self {
        let (ring, rung) = mpsc::channel();
        Self(StreamSet::new(Arc::new(Ring(ring)).into()), rung)
    }

    fn now(&mut self) -> Vec<(usize, Interest)> {
        let mut ready = Vec::new();
        self.0.take_ready(|key, interest| ready.push((key, interest)));
        ready
    }

    /// A wake that is lost fails the test.
    fn wait(&mut self) -> Vec<(usize, Interest)> {
        loop {
            let ready = self.now();
            if !ready.is_empty() {
                return ready;
            }
            if !self.0.spin(|| false) && self.0.arm() {
                self.1.recv_timeout(PATIENCE).unwrap();
            }
        }
    }
}

#[test]
fn readiness_is_a_level_and_follows_the_interest() {
    Pair::on_each_transport_with(SLEEPY, |pair| {
        let ((near, mut far), mut selector) = (pair.stream(), Selector::new());
        let key = selector.0.insert(&near);
        selector.0.set_interest(key, Interest::READABLE | Interest::WRITABLE);
        assert_eq!(selector.now(), [(key, Interest::WRITABLE)]);
        assert_eq!(near.try_read(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
        assert!(!near.wait_readable(Some(Duration::from_millis(1))));

        selector.0.set_interest(key, Interest::READABLE);
        far.write_all(b"ab").unwrap();
        for byte in *b"ab" {
            assert_eq!(selector.wait(), [(key, Interest::READABLE)]);
            let mut room = [0];
            assert_eq!((near.try_read(&mut room).unwrap(), room), (1, [byte]));
        }
        assert_eq!(selector.now(), []);

        selector.0.set_interest(key, Interest::WRITABLE);
        let reader = thread::spawn(move || rest_of(&far));
        let bytes = pattern(1, 100_000);
        let mut left = bytes.as_slice();
        while !left.is_empty() {
            assert_eq!(selector.wait(), [(key, Interest::WRITABLE)]);
            left = &left[near.try_write(left).unwrap()..];
        }
        near.shutdown(std::net::Shutdown::Write).unwrap();
        assert!(reader.join().unwrap() == bytes);

        selector.0.set_interest(key, Interest::READABLE);
        assert_eq!(selector.wait(), [(key, Interest::READABLE)]);
        assert_eq!(near.try_read(&mut [0]).unwrap(), 0);
        selector.0.remove(key);
        assert_eq!(selector.now(), []);
    });
}

#[test]
fn no_wake_is_lost_as_streams_go_hot_and_cold_and_new_ones_come() {
    for settings in [SLEEPY, &[]] {
        Pair::on_each_transport_with(settings, |pair| {
            let (listener, mut selector) = (pair.b.bind(1).wait().unwrap(), Selector::new());
            let (door, waker) = selector.0.insert_waker(&pair.b);
            waker.wake_by_ref();
            let (client, to_b) = (pair.a.clone(), pair.to_b);
            let client = thread::spawn(move || {
                let (mut streams, mut chance) = (Vec::new(), fastrand::Rng::with_seed(1));
                for round in 0..3000_u32 {
                    if round % 300 == 0 {
                        streams.push(patient(client.open_stream(to_b, 1).wait().unwrap()));
                    }
                    // Mostly the newest, so that the others go cold.
                    let newest = streams.len() - 1;
                    let at = if chance.u8(..) == 0 { chance.usize(..=newest) } else { newest };
                    let (mut stream, mut echo) = (&streams[at], [0]);
                    stream.write_all(&[round as u8]).unwrap();
                    stream.read_exact(&mut echo).unwrap();
                    assert_eq!(echo, [round as u8]);
                }
            });
            let (mut streams, mut ended) = (HashMap::new(), 0);
            while ended < 10 {
                for (key, _) in selector.wait() {
                    while key == door
                        && let Poll::Ready(stream) =
                            listener.poll_accept(&mut std::task::Context::from_waker(&waker))
                    {
                        let key = selector.0.insert(stream.as_ref().unwrap());
                        selector.0.set_interest(key, Interest::READABLE);
                        streams.insert(key, stream.unwrap());
                    }
                    let (Some(stream), mut byte) = (streams.get(&key), [0]) else { continue };
                    if stream.try_read(&mut byte).unwrap() == 1 {
                        assert_eq!(stream.try_write(&byte).unwrap(), 1);
                    } else {
                        selector.0.remove(key);
                        ended += 1;
                    }
                }
            }
            client.join().unwrap();
        });
    }
}

#[test]
fn a_key_that_is_given_out_again_is_reported_once() {
    let (pair, mut selector) = (Pair::new("shm"), Selector::new());
    let (near, _far) = pair.stream();
    let add = |set: &mut StreamSet| {
        let key = set.insert(&near);
        set.set_interest(key, Interest::WRITABLE);
        key
    };
    let keys = [(); 3].map(|()| add(&mut selector.0));
    keys.into_iter().for_each(|key| selector.0.remove(key));
    let again = add(&mut selector.0);
    selector.0.insert(&near);
    assert_eq!(selector.now(), [(again, Interest::WRITABLE)]);
}
