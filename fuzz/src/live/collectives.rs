//! Collectives in a team of two: any that the input asks for, and honest ones with known results.

use selvedge::{Buffer, Reduction, Request, Scalar, Team, Worker};

use crate::input::Input;

/// Starts one of a `family` from 1 to 4, with `len` bytes of input. It may have bad arguments.
pub fn start_any(
    worker: &mut Worker,
    team: &Team,
    (family, member): (usize, usize),
    (len, token): (usize, u64),
    input: &mut Input,
) -> Request {
    let (own, room) = (vec![1; len], |len| vec![0; len]);
    let uneven = [len / 4, len - len / 4];
    match (family, member % 4) {
        (1, 0 | 1) => worker.broadcast(team, input.below(3), own, token),
        (1, 2) => worker.gather(team, input.below(3), own, room(2 * len), token),
        (1, _) => worker.scatter(team, input.below(3), own, room(len / 2), token),
        (2, 0 | 1) => worker.all_gather(team, own, token),
        (2, 2) => worker.all_gather_into(team, own, room(2 * len), token),
        (2, _) => worker.all_gather_uneven(team, room(uneven[team.rank()]), own, &uneven, token),
        (3, 0 | 1) => worker.all_to_all(team, own, room(len), token),
        (3, _) => {
            let lens = [uneven[team.rank()]; 2];
            worker.all_to_all_uneven(team, own, &uneven, room(2 * lens[0]), &lens, token)
        }
        (_, member) => {
            use {Reduction::*, Scalar::*};
            let how = input.pick(&[Sum, Max, Xor, Average, Min, Product]);
            let scalar = input.pick(&[U8, I32, F64, F16, BF16, F32]);
            match member {
                0 => worker.all_reduce(team, how, scalar, own, token),
                1 => worker.all_reduce_into(team, how, scalar, own, room(len), token),
                2 => worker.reduce(team, len / 8 % 2, how, scalar, own, room(len), token),
                _ => worker.reduce_scatter(team, how, scalar, own, room(len / 2), token),
            }
        }
    }
}

/// One rank's part of a collective that both ranks start alike.
pub struct Honest {
    kind: usize,
    input: Vec<u8>,
    output: Vec<u8>,
}

impl Honest {
    /// Rank `r` puts in `len` bytes of `r + 1`, or twice as many. The root is rank 0.
    pub fn new(kind: usize, rank: usize, len: usize) -> Self {
        let (kind, own) = (kind % 7, 1 + rank as u8);
        let (both, at_root) = ([vec![1; len], vec![2; len]].concat(), usize::from(rank == 0));
        let halves = |bits: u16| bits.to_ne_bytes().repeat(len);
        let (input, output) = match kind {
            0 => (vec![own; len], vec![3; len]),
            1 => (vec![own; len], vec![3; at_root * len]),
            2 => (vec![own; 2 * len], vec![3; len]),
            3 => (vec![own; len], both.repeat(at_root)),
            4 => (both.repeat(at_root), vec![own; len]),
            5 => (vec![own; 2 * len], both),
            // The average of 1 and 3, as `f16`.
            _ => (halves([0x3C00, 0x4200][rank]), halves(0x4000)),
        };
        Self { kind, input, output }
    }

    /// The bytes of its completion.
    pub fn result(&self) -> Vec<u8> {
        let input = if self.kind == 0 { &[][..] } else { &self.input };
        [input, &self.output].concat()
    }

    pub fn start(self, worker: &mut Worker, team: &Team, token: u64) -> Request {
        let (sum, bytes, lens) = (Reduction::Sum, Scalar::U8, [self.input.len() / 2; 2]);
        let (input, output) = (self.input, Buffer::from(vec![0; self.output.len()]));
        match self.kind {
            0 => worker.all_reduce(team, sum, bytes, input, token),
            1 => worker.reduce(team, 0, sum, bytes, input, output, token),
            2 => worker.reduce_scatter(team, sum, bytes, input, output, token),
            3 => worker.gather(team, 0, input, output, token),
            4 => worker.scatter(team, 0, input, output, token),
            5 => worker.all_to_all_uneven(team, input, &lens, output, &lens, token),
            _ => {
                worker.all_reduce_into(team, Reduction::Average, Scalar::F16, input, output, token)
            }
        }
    }
}
