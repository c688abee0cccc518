//! Streams that several threads share, with progress threads to move their bytes.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::thread;
use std::time::Duration;

use selvedge::*;

use crate::rig::*;

const SMALL_RINGS: Settings = &[("stream_buffer", "4KiB")];

#[test]
fn streams_and_listeners_are_shared_between_threads() {
    fn shared<T: Send + Sync + 'static>(value: T) -> T {
        value
    }
    let p = Pair::new("shm");
    let listener = shared(block_on(p.b.bind(0)).unwrap());
    let accept = listener.accept();
    let accepted = thread::spawn(move || accept.wait());
    let opened = shared(p.a.open_stream(p.to_b, listener.port()).wait_timeout(PATIENCE).unwrap());
    assert_eq!(accepted.join().unwrap().unwrap().port(), opened.port());
    let error = listener.accept().wait_timeout(Duration::from_millis(5)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut);
}

#[test]
fn one_thread_reads_while_another_writes_at_both_ends() {
    for (settings, len) in [(SMALL_RINGS, 300_001), (&[], 5 * LONG)] {
        Pair::on_each_transport_with(settings, |p| {
            let (a, b) = p.stream();
            thread::scope(|scope| {
                for (seed, mut from, to) in [(1, a.clone(), b.clone()), (2, b, a)] {
                    scope.spawn(move || {
                        pattern(seed, len).chunks(9973).for_each(|c| from.write_all(c).unwrap());
                        from.shutdown(Shutdown::Write).unwrap();
                    });
                    scope.spawn(move || assert!(rest_of(&to) == pattern(seed, len)));
                }
            });
        });
    }
}

#[test]
fn several_readers_and_writers_share_every_byte_once() {
    const EACH: usize = 100_003;
    Pair::on_each_transport_with(SLEEPY, |p| {
        let (a, b) = p.stream();
        let mut counts = [0; 3];
        thread::scope(|scope| {
            for byte in 0..3 {
                let mut a = a.clone();
                scope.spawn(move || a.write_all(&[byte; EACH]).unwrap());
            }
            drop(a);
            for reader in [(); 3].map(|()| scope.spawn(|| rest_of(&b))) {
                reader.join().unwrap().into_iter().for_each(|byte| counts[usize::from(byte)] += 1);
            }
        });
        assert_eq!(counts, [EACH; 3]);
    });
}

#[test]
fn a_write_goes_on_while_its_caller_does_nothing() {
    Pair::on_each_transport_with(&[("spin", "0")], |p| {
        let (mut a, mut b) = p.stream();
        for len in [1, 900_001] {
            assert_eq!(a.write(&pattern(1, len)).unwrap(), len);
            eventually(|| b.available() == len);
            let mut room = vec![0; len + 1];
            assert_eq!(b.read(&mut room).unwrap(), len);
            assert!(room[..len] == pattern(1, len));
        }
    });
}

#[test]
fn threads_that_sleep_for_every_byte_miss_none() {
    let length = |round: u64| if round % 50 == 7 { 3000 } else { 1 };
    Pair::on_each_transport_with(SLEEPY, |p| {
        let (mut a, b) = p.stream();
        let echo = thread::spawn(move || io::copy(&mut &b, &mut &b).unwrap());
        for round in 0..1000 {
            let mut room = vec![0; length(round)];
            a.write_all(&pattern(round, room.len())).unwrap();
            // Varies how far the other threads have got towards sleep.
            thread::sleep(Duration::from_micros(round % 4 * 20));
            a.read_exact(&mut room).unwrap();
            assert!(room == pattern(round, room.len()));
        }
        drop(a);
        assert_eq!(echo.join().unwrap(), (0..1000).map(length).sum::<usize>() as u64);
    });
}

#[test]
fn tasks_that_sleep_for_every_byte_miss_none() {
    Pair::on_each_transport_with(SLEEPY, |p| {
        let (a, b) = p.stream();
        let echo = thread::spawn(move || block_on(echo_bytes(&b)));
        block_on(ping(&a, 500));
        drop(a);
        echo.join().unwrap();
    });
}

#[test]
fn binds_opens_and_accepts_dropped_or_forgotten_at_any_moment_lose_nothing() {
    Pair::on_each_transport(|p| {
        for turns in 0..40 {
            let pause = || (0..turns).for_each(|_| thread::yield_now());
            let bind = p.b.bind(1);
            pause();
            drop(bind);
            let mut bound = None;
            eventually(|| {
                bound = block_on(p.b.bind(1)).ok();
                bound.is_some()
            });
            let listener = bound.unwrap();
            let (accept, open) = (listener.accept(), p.a.open_stream(p.to_b, 1));
            pause();
            if turns % 8 == 7 {
                std::mem::forget(accept)
            } else {
                drop(accept)
            }
            block_on(open).unwrap().write_all(b"kept").unwrap();
            assert_eq!(rest_of(&patient(block_on(listener.accept()).unwrap())), b"kept");
        }
    });
}

#[test]
fn each_of_several_waiting_accepts_gets_a_stream() {
    let p = Pair::new("shm");
    let listener = block_on(p.b.bind(1)).unwrap();
    thread::scope(|scope| {
        let accept = || rest_of(&patient(block_on(listener.accept()).unwrap()));
        let acceptors = [(); 4].map(|()| scope.spawn(accept));
        for byte in 0..4 {
            block_on(p.a.open_stream(p.to_b, 1)).unwrap().write_all(&[byte]).unwrap();
        }
        let mut bytes = acceptors.map(|acceptor| acceptor.join().unwrap()).concat();
        bytes.sort_unstable();
        assert_eq!(bytes, [0, 1, 2, 3]);
    });
}

#[test]
fn a_streams_timeouts_name_the_operation_and_the_peer() {
    Pair::on_each_transport_with(SLEEPY, |pair| {
        let name = pair.a.path(pair.to_b).wait().unwrap().unwrap().peer_name;
        let (mut near, _far) = pair.stream();
        near.set_read_timeout(Some(Duration::from_millis(1)));
        near.set_write_timeout(Some(Duration::from_millis(20)));
        let read = near.read(&mut [0]).unwrap_err().to_string();
        assert!(read.contains(&format!("read from the stream with {name}")), "{read}");
        let write = near.write_all(&vec![0; 1 << 20]).unwrap_err().to_string();
        assert!(write.contains(&format!("write to the stream with {name}")), "{write}");
        let accept =
            pair.b.bind(9).wait().unwrap().accept().wait_timeout(Duration::ZERO).unwrap_err();
        assert!(accept.to_string().contains("accept of a stream on port 9"), "{accept}");
    });
}
