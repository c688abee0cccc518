//! Which of a team's ranks share a host.

use std::ops::Range;

use foldhash::HashMap;

/// Hosts are numbered in the order of their lowest ranks, which are their *leaders*.
pub(super) struct Layout {
    /// The ranks, host by host, and in their own order on each.
    order: Box<[u32]>,
    /// Where each host starts in `order`, and then where the last one ends.
    starts: Box<[u32]>,
    hosts: Box<[u32]>,
    /// The most ranks on one host.
    pub widest: usize,
    rank: usize,
}

impl Layout {
    /// A rank whose host is unknown counts as alone on it.
    pub fn new(names: impl Iterator<Item = Option<u64>>, rank: usize) -> Self {
        let (mut numbers, mut starts) = (HashMap::default(), vec![0_u32]);
        let number = |name: Option<u64>| {
            let next = starts.len() - 1;
            let host = name.map_or(next, |name| *numbers.entry(name).or_insert(next));
            starts.resize(starts.len().max(host + 2), 0);
            starts[host + 1] += 1;
            host as u32
        };
        let hosts: Box<[u32]> = names.map(number).collect();
        let widest = starts.iter().max().map_or(0, |&count| count as usize);
        (1..starts.len()).for_each(|host| starts[host] += starts[host - 1]);
        let mut order: Box<[u32]> = (0..hosts.len() as u32).collect();
        order.sort_by_key(|&rank| hosts[rank as usize]);
        Self { order, starts: starts.into(), hosts, widest, rank }
    }

    #[inline]
    pub fn rank(&self) -> usize {
        self.rank
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.order.len()
    }

    pub fn host_count(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn host_of(&self, rank: usize) -> usize {
        self.hosts[rank] as usize
    }

    /// The rank at a place in the order by host. Places wrap round.
    pub fn rank_at(&self, place: usize) -> u32 {
        self.order[place % self.size()]
    }

    /// The places of some hosts' ranks. Hosts wrap round too.
    pub fn places(&self, hosts: Range<usize>) -> Range<usize> {
        let count = self.host_count();
        let start = |host: usize| self.starts[host % count] as usize + host / count * self.size();
        start(hosts.start)..start(hosts.end)
    }

    pub fn ranks_on(&self, host: usize) -> &[u32] {
        &self.order[self.places(host..host + 1)]
    }

    /// A rank's index among those of its host.
    pub fn seat_of(&self, rank: usize) -> usize {
        self.ranks_on(self.host_of(rank)).partition_point(|&other| (other as usize) < rank)
    }

    /// The ranks of this rank's host.
    pub fn neighbours(&self) -> Group<impl Fn(usize) -> u32> {
        let ranks = self.ranks_on(self.host_of(self.rank));
        Group { len: ranks.len(), me: self.seat_of(self.rank), rank: move |seat| ranks[seat] }
    }

    /// The leaders, if this rank is one.
    pub fn leaders(&self) -> Option<Group<impl Fn(usize) -> u32>> {
        let rank = |host| self.ranks_on(host)[0];
        let (len, me) = (self.host_count(), self.host_of(self.rank));
        (rank(me) as usize == self.rank).then_some(Group { len, me, rank })
    }
}

/// Some ranks that include this one, numbered from zero.
pub(super) struct Group<F> {
    pub len: usize,
    pub me: usize,
    pub rank: F,
}

impl<F: Fn(usize) -> u32> Group<F> {
    pub fn at(&self, index: usize) -> u32 {
        (self.rank)(index)
    }

    /// The most members that can pair off in every round. Each of the rest leans on one of them.
    pub fn core(&self) -> usize {
        1 << self.len.ilog2()
    }

    /// The member that this one leans on, or that leans on it.
    pub fn companion(&self) -> Option<u32> {
        Some(self.me ^ self.core()).filter(|&other| other < self.len).map(|other| self.at(other))
    }
}

/// The powers of `radix` that are less than `end`.
pub(super) fn powers(radix: usize, end: usize) -> impl DoubleEndedIterator<Item = usize> {
    let count = end.saturating_sub(1).checked_ilog(radix).map_or(0, |log| log + 1);
    (0..count).map(move |exponent| radix.pow(exponent))
}
