//! Streams that follow one another closely, and so use the same memory.

use std::io::{ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::net::Shutdown;

use crate::alone::in_a_process_of_its_own;
use crate::rig::*;

/// The inodes of the streams' files that this process has mapped, once for each mapping.
fn mapped_files() -> Vec<String> {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let lines = maps.lines().filter(|line| line.contains("selvedge-stream"));
    lines.map(|line| line.split_whitespace().nth(4).unwrap().into()).collect()
}

#[test]
fn a_stream_has_nothing_of_an_earlier_ones_bytes_or_ending() {
    Pair::on_each_transport(|pair| {
        let listener = pair.b.bind(1).wait().unwrap();
        let (mut random, mut unread) = (fastrand::Rng::with_seed(1), Vec::new());
        for round in 0..400 {
            let mut near = pair.a.open_stream(pair.to_b, 1).wait().unwrap();
            let mut far = listener.accept().wait().unwrap();
            assert_eq!((near.available(), far.available()), (0, 0));
            let (question, answer) = (pattern(round, random.usize(1..20_000)), pattern(round, 9));
            near.write_all(&question).unwrap();
            far.write_all(&answer).unwrap();
            let mut heard = vec![0; answer.len()];
            near.read_exact(&mut heard).unwrap();
            assert_eq!(heard, answer);
            match random.u8(..4) {
                0 => {
                    near.abort().unwrap();
                    let error = far.read_to_end(&mut Vec::new()).unwrap_err();
                    assert_eq!(error.kind(), ErrorKind::ConnectionReset);
                }
                // Both ends are shut, and yet one has bytes to read after many more streams.
                1 => {
                    eventually(|| far.available() == question.len());
                    far.shutdown(Shutdown::Both).unwrap();
                    unread.push((far, question));
                }
                2 => drop(far),
                _ => {
                    drop(near);
                    heard.clear();
                    far.read_to_end(&mut heard).unwrap();
                    assert!(heard == question);
                }
            }
        }
        for (mut stream, question) in unread {
            let mut heard = Vec::new();
            stream.read_to_end(&mut heard).unwrap();
            assert!(heard == question);
        }
    });
}

#[test]
fn short_streams_use_a_few_files_again_and_give_them_back_when_quiet() {
    in_a_process_of_its_own(|| {
        let pair = Pair::new("shm");
        let (listener, mut seen) = (pair.b.bind(1).wait().unwrap(), Vec::new());
        for _ in 0..200 {
            let near = pair.a.open_stream(pair.to_b, 1).wait().unwrap();
            let far = listener.accept().wait().unwrap();
            seen.extend(mapped_files());
            drop((near, far));
            pair.settle();
        }
        seen.sort();
        seen.dedup();
        assert!((1..50).contains(&seen.len()), "{} files", seen.len());
        eventually(|| mapped_files().is_empty());
    });
}

#[test]
fn vectored_calls_move_the_same_bytes_however_they_are_cut() {
    Pair::on_each_transport_with(&[("stream_buffer", "64KiB")], |pair| {
        let ((mut near, mut far), bytes) = (pair.stream(), pattern(1, 2_000_000));
        let mut heard = vec![0; bytes.len()];
        let cut = |random: &mut fastrand::Rng| random.usize(..100_000) >> random.u8(..20);
        assert_eq!(near.write_vectored(&[IoSlice::new(&[]); 3]).unwrap(), 0);
        assert_eq!(far.read_vectored(&mut [IoSliceMut::new(&mut [])]).unwrap(), 0);
        // One call takes from every buffer, and not only from the first that has bytes.
        let first = [&[], &bytes[..1], &[], &bytes[1..10]].map(IoSlice::new);
        assert_eq!(near.write_vectored(&first).unwrap(), 10);
        eventually(|| far.available() == 10);
        let (one, other) = heard.split_at_mut(3);
        assert_eq!(far.read_vectored(&mut [one, &mut [], other].map(IoSliceMut::new)).unwrap(), 10);

        std::thread::scope(|scope| {
            scope.spawn(|| {
                let (mut left, mut random) = (&bytes[10..], fastrand::Rng::with_seed(1));
                while !left.is_empty() {
                    let mut rest = left;
                    let part = |()| rest.split_off(..cut(&mut random).min(rest.len())).unwrap();
                    left =
                        &left[near.write_vectored(&[(); 4].map(part).map(IoSlice::new)).unwrap()..];
                }
            });
            let (mut at, mut random) = (10, fastrand::Rng::with_seed(2));
            while at < heard.len() {
                let mut rest = &mut heard[at..];
                let part = |()| rest.split_off_mut(..cut(&mut random).min(rest.len())).unwrap();
                at += far.read_vectored(&mut [(); 4].map(part).map(IoSliceMut::new)).unwrap();
            }
        });
        assert!(heard == bytes);
    });
}
