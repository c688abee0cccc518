//! In steady state, short collectives cost no allocation.

use selvedge::*;

use crate::counting::{assert_settles, finish, here};
use crate::rig::{ONE_HOST, context, ranks};

#[test]
fn barriers_and_short_reductions_allocate_nothing() {
    let [a, b] = &mut ranks(&context("shm"), 2, ONE_HOST)[..] else { unreachable!() };
    let mut buffers = [vec![0; 8], vec![0; 8]].map(Buffer::from);
    assert_settles(here, || {
        for (rank, buffer) in [&mut *a, &mut *b].into_iter().zip(&mut buffers) {
            rank.worker.barrier(&rank.team, 0);
            let buffer = std::mem::take(buffer);
            rank.worker.all_reduce(&rank.team, Reduction::Sum, Scalar::U64, buffer, 0);
        }
        for _ in 0..2 {
            buffers = [finish(&mut a.worker, &mut b.worker), finish(&mut b.worker, &mut a.worker)];
        }
    });
}
