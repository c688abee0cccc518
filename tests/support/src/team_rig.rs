//! Ranks that one thread drives, on hosts that they only pretend to have.

use std::ops::Range;
use std::time::{Duration, Instant};

use selvedge::*;

use crate::pattern::pattern;

/// Only turns a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// Where an address has its host, in the wire format.
const HOST_BYTES: Range<usize> = 22..30;

/// The host of each rank.
pub type Hosts = fn(usize) -> usize;
pub const ONE_HOST: Hosts = |_| 0;
pub const A_HOST_EACH: Hosts = |rank| rank;
pub const IN_THREES: Hosts = |rank| rank / 3;
pub const DEALT_TO_THREE: Hosts = |rank| rank % 3;
pub const SPREADS: [Hosts; 4] = [ONE_HOST, A_HOST_EACH, IN_THREES, DEALT_TO_THREE];

/// Each worker and link takes a few. Gives the new limit.
pub fn allow_all_descriptors() -> u64 {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: it writes only the limit.
    assert_eq!(unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) }, 0);
    limit.rlim_cur = limit.rlim_max;
    // SAFETY: it only reads the limit.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &limit) }, 0);
    limit.rlim_cur
}

pub fn builder(transports: &str) -> Builder {
    allow_all_descriptors();
    Context::builder().force("transports", transports).force("devices", "lo")
}

/// For workers that are dropped on one thread, where lingering could achieve nothing.
pub fn context(transports: &str) -> Context {
    builder(transports).force("linger", "0").build().unwrap()
}

pub fn on_host(address: &Address, host: usize) -> Address {
    let mut bytes = address.to_bytes();
    bytes[HOST_BYTES].copy_from_slice(&(host as u64 + 1).to_le_bytes());
    Address::from_bytes(&bytes).unwrap()
}

pub struct Rank {
    pub worker: Worker,
    pub job: Job,
    pub team: Team,
}

pub fn ranks(context: &Context, size: usize, hosts: Hosts) -> Vec<Rank> {
    let workers: Vec<_> = (0..size).map(|_| context.worker().unwrap()).collect();
    let addresses = workers.iter().zip(0..).map(|(one, rank)| on_host(one.address(), hosts(rank)));
    let addresses: Vec<_> = addresses.collect();
    let join = |(rank, mut worker): (usize, Worker)| {
        let job = Job::new(rank, addresses.clone()).unwrap();
        Rank { team: Team::new(&mut worker, &job).unwrap(), job, worker }
    };
    workers.into_iter().enumerate().map(join).collect()
}

/// Gives a completion of each rank. One that has its own is no longer driven.
#[track_caller]
pub fn finish(ranks: &mut [Rank]) -> Vec<Completion> {
    let give_up = Instant::now() + PATIENCE;
    let mut ends: Vec<_> = ranks.iter_mut().map(|rank| rank.worker.next_completion()).collect();
    while ends.iter().any(Option::is_none) {
        for (rank, end) in ranks.iter_mut().zip(&mut ends).filter(|(_, end)| end.is_none()) {
            rank.worker.progress();
            *end = rank.worker.next_completion();
        }
        assert!(Instant::now() < give_up, "some hang: {ends:?}");
    }
    ends.into_iter().flatten().collect()
}

/// Drives every rank, until each has had `count` completions.
#[track_caller]
pub fn finish_many(ranks: &mut [Rank], count: usize) -> Vec<Vec<Completion>> {
    let give_up = Instant::now() + PATIENCE;
    let mut ends: Vec<_> = ranks.iter().map(|_| Vec::new()).collect();
    while ends.iter().any(|ends| ends.len() < count) {
        for (rank, ends) in ranks.iter_mut().zip(&mut ends) {
            rank.worker.progress();
            ends.extend(std::iter::from_fn(|| rank.worker.next_completion()));
        }
        assert!(Instant::now() < give_up, "some hang: {ends:?}");
    }
    ends
}

pub fn stir(ranks: &mut [Rank], times: usize) {
    for _ in 0..times {
        ranks.iter_mut().for_each(|rank| _ = rank.worker.progress());
    }
}

/// Gives each rank a new team, in place of one that is broken.
pub fn renew(ranks: &mut [Rank]) {
    for rank in ranks {
        rank.team = Team::new(&mut rank.worker, &rank.job).unwrap();
    }
}

/// A collective whose inputs follow from the ranks, and a serial model of it.
#[derive(Clone, Copy, Debug)]
pub enum Case {
    Barrier,
    Broadcast { root: usize, len: usize },
    AllGather { block: usize },
    AllToAll { block: usize },
    Sum { count: usize },
    Gather { root: usize, block: usize },
    Scatter { root: usize, block: usize },
    AllGatherInto { block: usize },
    AllGatherUneven { block: usize },
    AllToAllUneven { block: usize },
    SumTo { root: usize, count: usize },
    SumInto { count: usize },
    SumScattered { count: usize },
}

/// The length of one rank's block for another: none, `block`, or a little over twice that.
fn uneven(block: usize, from: usize, to: usize) -> usize {
    [block, 2 * block + 1, 0][(from + 2 * to) % 3]
}

impl Case {
    /// One of each kind, with about `len` bytes in its buffer.
    pub fn all(size: usize, len: usize) -> [Self; 5] {
        let block = len.div_ceil(size);
        [
            Self::Barrier,
            Self::Broadcast { root: len % size, len },
            Self::AllGather { block },
            Self::AllToAll { block },
            Self::Sum { count: len.div_ceil(4) },
        ]
    }

    /// The same for the kinds that go from an input to an output.
    pub fn all_between(size: usize, len: usize) -> [Self; 8] {
        let (root, block, count) = (len % size, len.div_ceil(size), len.div_ceil(4));
        [
            Self::Gather { root, block },
            Self::Scatter { root, block },
            Self::AllGatherInto { block },
            Self::AllGatherUneven { block },
            Self::AllToAllUneven { block },
            Self::SumTo { root, count },
            Self::SumInto { count },
            Self::SumScattered { count: count.div_ceil(size) },
        ]
    }

    /// Such a collective can end on one rank before another has started it.
    pub fn has_root(self) -> bool {
        use Case::*;
        matches!(self, Broadcast { .. } | Gather { .. } | Scatter { .. } | SumTo { .. })
    }

    pub fn start(self, worker: &mut Worker, team: &Team, token: u64) -> Request {
        let (me, size) = (team.rank(), team.size());
        let own = |len| pattern(me as u64, len);
        let output = || vec![0xEE; self.expected(me, size).len()];
        let lens = |len: &dyn Fn(usize) -> usize| (0..size).map(len).collect::<Vec<_>>();
        let (sum, words) = (Reduction::Sum, Scalar::U32);
        match self {
            Self::Gather { root, block } => worker.gather(team, root, own(block), output(), token),
            Self::Scatter { root, block } => {
                let input = own(if me == root { size * block } else { 0 });
                worker.scatter(team, root, input, output(), token)
            }
            Self::AllGatherInto { block } => {
                worker.all_gather_into(team, own(block), output(), token)
            }
            Self::AllGatherUneven { block } => {
                let lens = lens(&|from| uneven(block, from, 0));
                worker.all_gather_uneven(team, own(lens[me]), output(), &lens, token)
            }
            Self::AllToAllUneven { block } => {
                let sent = lens(&|to| uneven(block, me, to));
                let input = joined(size, |to| pattern((me << 16 | to) as u64, sent[to]));
                let expected = lens(&|from| uneven(block, from, me));
                worker.all_to_all_uneven(team, input, &sent, output(), &expected, token)
            }
            Self::SumTo { root, count } => {
                worker.reduce(team, root, sum, words, own(4 * count), output(), token)
            }
            Self::SumInto { count } => {
                worker.all_reduce_into(team, sum, words, own(4 * count), output(), token)
            }
            Self::SumScattered { count } => {
                worker.reduce_scatter(team, sum, words, own(4 * count * size), output(), token)
            }
            Self::Barrier => worker.barrier(team, token),
            Self::Broadcast { root, len } => worker.broadcast(team, root, own(len), token),
            Self::AllGather { block } => {
                let mut blocks = vec![0xEE; size * block];
                blocks[me * block..][..block].copy_from_slice(&own(block));
                worker.all_gather(team, blocks, token)
            }
            Self::AllToAll { block } => {
                let input = joined(size, |to| pattern((me << 16 | to) as u64, block));
                worker.all_to_all(team, input, vec![0xEE; size * block], token)
            }
            Self::Sum { count } => {
                worker.all_reduce(team, Reduction::Sum, Scalar::U32, own(4 * count), token)
            }
        }
    }

    fn expected(self, me: usize, size: usize) -> Vec<u8> {
        match self {
            Self::Barrier => Vec::new(),
            Self::Broadcast { root, len } => pattern(root as u64, len),
            Self::Gather { root, .. } | Self::SumTo { root, .. } if me != root => Vec::new(),
            Self::AllGather { block }
            | Self::AllGatherInto { block }
            | Self::Gather { block, .. } => joined(size, |from| pattern(from as u64, block)),
            Self::Scatter { root, block } => {
                pattern(root as u64, size * block)[me * block..][..block].into()
            }
            Self::AllGatherUneven { block } => {
                joined(size, |from| pattern(from as u64, uneven(block, from, 0)))
            }
            Self::AllToAllUneven { block } => {
                joined(size, |from| pattern((from << 16 | me) as u64, uneven(block, from, me)))
            }
            Self::SumScattered { count } => Self::Sum { count: count * size }.expected(me, size)
                [4 * count * me..][..4 * count]
                .into(),
            Self::AllToAll { block } => {
                joined(size, |from| pattern((from << 16 | me) as u64, block))
            }
            Self::Sum { count } | Self::SumTo { count, .. } | Self::SumInto { count } => {
                let mut sums = vec![0_u32; count];
                for bytes in (0..size).map(|from| pattern(from as u64, 4 * count)) {
                    for (sum, term) in sums.iter_mut().zip(bytes.as_chunks().0) {
                        *sum = sum.wrapping_add(u32::from_ne_bytes(*term));
                    }
                }
                sums.iter().flat_map(|sum| sum.to_ne_bytes()).collect()
            }
        }
    }

    #[track_caller]
    pub fn check(self, team: &Team, completion: Completion) {
        let status =
            completion.result.unwrap_or_else(|error| panic!("{self:?}, {team:?}: {error}"));
        let bytes = completion.buffer.into_parts().pop().unwrap().into_vec();
        assert_eq!(status.len, bytes.len());
        assert!(bytes == self.expected(team.rank(), team.size()), "{self:?} is wrong on {team:?}");
    }

    pub fn start_on(self, ranks: &mut [Rank]) -> Vec<Request> {
        ranks.iter_mut().map(|rank| self.start(&mut rank.worker, &rank.team, 0)).collect()
    }

    #[track_caller]
    pub fn run(self, ranks: &mut [Rank]) {
        self.start_on(ranks);
        for (completion, rank) in finish(ranks).into_iter().zip(ranks) {
            self.check(&rank.team, completion);
        }
    }
}

fn joined(size: usize, block: impl Fn(usize) -> Vec<u8>) -> Vec<u8> {
    (0..size).map(block).collect::<Vec<_>>().concat()
}

#[track_caller]
pub fn assert_fails(completion: &Completion, kind: ErrorKind, saying: &str) {
    let error = completion.result.as_ref().unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(saying), "{error:?}");
}

/// What `rank` has sent to each of the job's ranks.
pub fn sent(rank: &mut Rank) -> Vec<Counters> {
    let peers: Vec<_> =
        (0..rank.job.size()).map(|to| rank.job.peer(&mut rank.worker, to)).collect();
    peers.into_iter().map(|peer| rank.worker.counters(peer.unwrap()).unwrap()).collect()
}
