//! The blocking calls, with a thread for each rank.

use std::sync::mpsc;
use std::thread;

use selvedge::*;

use crate::rig::*;

/// Each rank's worker is dropped as soon as it has done its part.
fn on_threads(transports: &str, size: usize, hosts: Hosts, part: fn(&mut Worker, &Team)) {
    let context = builder(transports).build().unwrap();
    let (done, ends) = mpsc::channel();
    for Rank { mut worker, team, .. } in ranks(&context, size, hosts) {
        let done = done.clone();
        thread::spawn(move || {
            part(&mut worker, &team);
            done.send(()).unwrap();
        });
    }
    drop(done);
    (0..size).for_each(|_| ends.recv_timeout(PATIENCE).unwrap());
}

#[test]
fn the_blocking_calls_work_on_borrowed_slices() {
    for (transports, hosts) in [("shm", ONE_HOST), ("tcp", IN_THREES)] {
        on_threads(transports, 5, hosts, |worker, team| {
            let me = team.rank();
            let heap = worker.allocate_symmetric_blocking(team, 8, Rights::ALL).unwrap();
            let counter = heap.access(worker, 0, 0).unwrap();
            let mut ticket = [1 << worker.fetch_blocking(counter, Atomic::add(1_u64)).unwrap()];
            worker.all_reduce_blocking::<u8>(team, Reduction::Or, &mut ticket).unwrap();
            assert_eq!(ticket, [0b11111]);

            for len in [3, 100_003] {
                let blocks = |value: &dyn Fn(usize) -> usize| -> Vec<u8> {
                    (0..5 * len).map(|at| value(at / len) as u8).collect()
                };
                let mut bytes = blocks(&|_| me);
                worker.broadcast_blocking(team, 4, &mut bytes).unwrap();
                assert!(bytes == blocks(&|_| 4));
                worker.all_to_all_blocking(team, &blocks(&|to| me * 5 + to), &mut bytes).unwrap();
                assert!(bytes == blocks(&|from| from * 5 + me));
                worker.all_gather_blocking(team, &mut bytes).unwrap();
                assert!(bytes == blocks(&|from| from * 6));
                let mut numbers = vec![me as f64; len];
                worker.all_reduce_blocking(team, Reduction::Sum, &mut numbers).unwrap();
                assert!(numbers == vec![10.0; len]);
            }
        });
    }
}

#[test]
fn far_more_ranks_than_cores_pass_many_barriers() {
    on_threads("shm", 64, ONE_HOST, |worker, team| {
        (0..100).for_each(|_| worker.barrier_blocking(team).unwrap());
    });
}

#[test]
fn short_blocking_calls_mix_with_others_with_messages_and_with_mistakes() {
    for size in [2, 3] {
        on_threads("shm", size, ONE_HOST, |worker, team| {
            let (me, size) = (team.rank() as u64, team.size() as u64);
            let next = team.peer(worker, ((me + 1) % size) as usize).unwrap();
            for round in 0..3000_u64 {
                let sends = round % 5 == 0;
                if sends {
                    worker.send_blocking(Envelope::new(next, round), b"between").unwrap();
                }
                let mut sum = [round + me];
                if (round + me) % 7 == 0 {
                    let bytes = sum[0].to_ne_bytes().to_vec();
                    let request = worker.all_reduce(team, Reduction::Sum, Scalar::U64, bytes, 0);
                    let bytes = worker.wait_for(request).buffer.into_vec();
                    sum = [u64::from_ne_bytes(bytes.try_into().unwrap())];
                } else {
                    worker.all_reduce_blocking(team, Reduction::Sum, &mut sum).unwrap();
                }
                assert_eq!(sum, [(0..size).map(|rank| round + rank).sum()]);
                if sends {
                    worker.receive_blocking(Selector::tag(round), &mut [0; 7]).unwrap();
                }
                if round % 11 == 0 {
                    let uneven = &mut [0; 3][..=me as usize];
                    let error =
                        worker.all_reduce_blocking::<u8>(team, Reduction::Or, uneven).unwrap_err();
                    assert_eq!(error.kind(), ErrorKind::InvalidInput);
                }
            }
        });
    }
}
