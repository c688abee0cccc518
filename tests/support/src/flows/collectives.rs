//! Reductions in a team of two: empty, in the meeting, and after it.

use selvedge::{Buffer, Job, Peer, Reduction, Request, Scalar, Status, Team, Worker};

use super::Part;
use crate::node::{Node, payload};

pub struct Collectives(Team);

impl Collectives {
    /// With the process that was met last.
    pub fn new(me: &mut Node, leads: bool) -> Self {
        let mut addresses = vec![me.get("address"), me.worker().address().clone()];
        addresses.rotate_left(leads.into());
        let job = Job::new((!leads).into(), addresses).unwrap();
        Self(Team::new(me.worker(), &job).unwrap())
    }
}

fn term(number: u64, rank: usize) -> Vec<u8> {
    payload(2 * number + rank as u64, [0, 8, 600_000][number as usize % 3])
}

impl Part for Collectives {
    fn start(&mut self, worker: &mut Worker, _: Peer, number: u64) -> Request {
        worker.all_reduce(&self.0, Reduction::Xor, Scalar::U64, term(number, self.0.rank()), 0)
    }

    fn check(&mut self, number: u64, _: Status, buffer: Buffer) {
        let expected = term(number, 0).into_iter().zip(term(number, 1)).map(|(a, b)| a ^ b);
        assert!(buffer.into_vec().into_iter().eq(expected), "reduction {number} is wrong");
    }
}
