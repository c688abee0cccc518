//! A record of the one-sided accesses, and the promises that the regions' bytes must satisfy.

use std::ops::Range;

use fastrand::Rng;
use selvedge_core::{Outcome, Request, Rights, Tally, allows};

use crate::accesses::Plan;
use crate::regions::{KEYS, MARKS, MARKS_PER_WORD, Region, Site};
use crate::sights::{Sight, Sights};
use crate::world::Harm;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Attach,
    Put,
    Get,
    Update,
    Fetch,
}

#[derive(Debug)]
pub struct Record {
    pub plan: Plan,
    pub range: Range<usize>,
    /// The count that its atomic or its signal adds one to.
    pub mark: Option<usize>,
    /// The put whose range a get reads, and whether it had landed when the get began.
    source: Option<(usize, bool)>,
    /// The mark's word when it began.
    word_before: u64,
    pub is_allowed: bool,
    /// Its site's, when it began.
    pub epoch: usize,
    /// How many records there were at the last fence before it.
    fenced: usize,
    /// Its own request, and the tally that counts it.
    pub counted: Option<(Request, Tally)>,
    pub outcome: Option<Outcome>,
    has_landed: bool,
    /// What showed that it had not landed when it should have. Only its failure excuses that.
    missed_by: Option<&'static str>,
    /// A flush has said that writes were dropped.
    is_doubted: bool,
}

const FLUSH: &str = "a flush or a close";

pub fn bit_of(mark: usize) -> u64 {
    1 << (mark % MARKS_PER_WORD * 2)
}

fn count_in(word: u64, mark: usize) -> u64 {
    word / bit_of(mark) % 4
}

/// Whether each byte is from before a put, or from after it.
fn is_between(bytes: &[u8], [old, new]: [&[u8]; 2]) -> bool {
    let each = || bytes.iter().zip(old).all(|(&byte, &old)| byte == old || byte == !old);
    bytes.len() == old.len() && (bytes == new || bytes == old || each())
}

impl Record {
    fn writes(&self) -> bool {
        !matches!(self.plan.verb, Verb::Attach | Verb::Get)
    }

    fn is_marked(&self, region: &Region) -> bool {
        self.mark.is_some_and(|mark| count_in(region.word_of(mark), mark) > 0)
    }

    fn has_begun(&self, site: &Site) -> bool {
        let first = self.range.start..self.range.end.min(self.range.start + 1);
        let is_written =
            |region: &Region| region.bytes()[first.clone()] != *site.contents(&first)[0];
        site.regions.iter().any(|region| self.is_marked(region) || is_written(region))
    }

    fn is_whole_in(&self, site: &Site, region: &Region) -> bool {
        (self.mark.is_none() || self.is_marked(region))
            && region.bytes()[self.range.clone()] == *site.contents(&self.range)[1]
    }

    fn look_for(&mut self, sites: &[Site]) -> bool {
        let site = &sites[self.plan.site];
        self.has_landed =
            self.has_landed || site.regions.iter().any(|it| self.is_whole_in(site, it));
        self.has_landed
    }

    fn check(&mut self, sites: &[Site], harm: &Harm) {
        let (site, outcome) =
            (&sites[self.plan.site], self.outcome.expect("every access has ended"));
        let may_write = self.writes() && self.is_allowed && outcome != Outcome::NotDone;
        let mut count = 0;
        for region in site.regions.iter().filter(|_| self.source.is_none()) {
            let (bytes, contents) =
                (&region.bytes()[self.range.clone()], site.contents(&self.range));
            let is_right =
                if may_write { is_between(bytes, contents) } else { bytes == contents[0] };
            assert!(is_right, "the range of {self:?} is wrong");
            count += self.mark.map_or(0, |mark| count_in(region.word_of(mark), mark));
        }
        assert!(count <= u64::from(may_write), "{self:?} was done {count} times");
        if self.writes() && outcome == Outcome::Done {
            // A fence is no promise about a write that is dropped, but a flush that succeeds is.
            let is_excused = site.was_forced && (self.missed_by != Some(FLUSH) || self.is_doubted);
            assert!(self.missed_by.is_none() || is_excused, "{self:?}");
            let is_broken = harm.is_broken(self.plan.from, self.plan.to);
            assert!(self.look_for(sites) || is_broken || is_excused, "{self:?} was lost");
        }
    }
}

pub struct AccessLedger {
    pub sites: Vec<Site>,
    pub records: Vec<Record>,
    /// By initiator and target: how many records there were at the last fence.
    fences: Vec<Vec<usize>>,
    /// Writes that memory does not show yet, and whose showing promises something.
    unseen: Vec<usize>,
}

impl AccessLedger {
    pub fn new(rng: &mut Rng, nodes: usize) -> Self {
        let sites = (0..nodes * KEYS).map(|index| Site::new(rng, index)).collect();
        Self { sites, records: Vec::new(), fences: vec![vec![0; nodes]; nodes], unseen: Vec::new() }
    }

    /// Finds a place for an access, unless it needs a mark and none is left.
    pub fn draft(&mut self, plan: Plan, rng: &mut Rng) -> Option<Record> {
        let is_source = |it: &Record| it.plan.verb == Verb::Put && it.plan.site == plan.site;
        let rereads = plan.verb == Verb::Get && !plan.overruns && rng.u8(..4) != 0;
        let source = rereads.then(|| self.records.iter().rposition(is_source)).flatten();
        let source = source.map(|put| (put, self.records[put].look_for(&self.sites)));
        let site = &self.sites[plan.site];
        // A long one leaves room for others.
        let len = if plan.overruns { 0 } else { plan.len.min((site.len - site.used) / 2) };
        let range =
            source.map_or(site.used..site.used + len, |it| self.records[it.0].range.clone());
        let mark =
            (plan.signals || matches!(plan.verb, Verb::Update | Verb::Fetch)).then_some(site.marks);
        let has_right = match plan.verb {
            Verb::Attach => true,
            Verb::Put => allows(site.rights, Rights::WRITE),
            Verb::Get => allows(site.rights, Rights::READ),
            Verb::Update | Verb::Fetch => allows(site.rights, Rights::ATOMIC),
        };
        (mark != Some(MARKS)).then(|| Record {
            plan,
            range,
            mark,
            source,
            word_before: site.regions.first().zip(mark).map_or(0, |(it, mark)| it.word_of(mark)),
            is_allowed: has_right && !plan.overruns,
            epoch: site.epoch,
            fenced: self.fences[plan.from][plan.to],
            counted: None,
            outcome: None,
            has_landed: false,
            missed_by: None,
            is_doubted: false,
        })
    }

    /// Gives a draft its place, and says its index.
    pub fn enter(&mut self, record: Record) -> usize {
        let (site, id) = (&mut self.sites[record.plan.site], self.records.len());
        site.used = site.used.max(record.range.end);
        site.marks += usize::from(record.mark.is_some());
        let shows = record.writes() && (record.mark.is_some() || !record.range.is_empty());
        if shows && record.is_allowed && (record.fenced > 0 || record.plan.signals) {
            self.unseen.push(id);
        }
        self.records.push(record);
        id
    }

    pub fn fence(&mut self, from: usize, only: Option<usize>) {
        let count = self.records.len();
        match only {
            Some(to) => self.fences[from][to] = count,
            None => self.fences[from].fill(count),
        }
    }

    /// The first `count` records' writes between two nodes have to be there by now.
    fn expect(&mut self, (from, to): (usize, usize), count: usize, witness: &'static str) {
        let is_due = |it: &&mut Record| (it.plan.from, it.plan.to) == (from, to) && it.writes();
        for record in self.records[..count].iter_mut().filter(is_due) {
            let may_be_done = record.outcome.is_none_or(|outcome| outcome == Outcome::Done);
            if may_be_done && !record.look_for(&self.sites) {
                record.missed_by = Some(witness);
            }
        }
    }

    /// A flush or a close, begun when there were `count` records, has succeeded.
    pub fn promise(&mut self, from: usize, to: usize, count: usize) {
        self.expect((from, to), count, FLUSH);
    }

    /// A flush has failed because an owner has dropped some of this node's writes.
    pub fn doubt(&mut self, from: usize) {
        self.records.iter_mut().for_each(|record| record.is_doubted |= record.plan.from == from);
    }

    /// Looks at memory as a program might at any moment, for what fences and signals promise.
    pub fn observe(&mut self, sights: &Sights) {
        let mut unseen = std::mem::take(&mut self.unseen);
        unseen.retain(|&id| {
            let record @ &Record { plan, fenced, .. } = &self.records[id];
            let site = &self.sites[plan.site];
            if !record.has_begun(site) {
                return record.outcome != Some(Outcome::NotDone);
            }
            let signalled = site.regions.iter().find(|it| plan.signals && record.is_marked(it));
            if let Some(region) = signalled {
                assert!(record.is_whole_in(site, region), "the signal of {record:?} came first");
                sights.see(Sight::SignalSeen);
            }
            sights.see_if(fenced > 0, Sight::WriteSeenAfterFence);
            let awaits_signal = plan.signals && signalled.is_none();
            self.expect((plan.from, plan.to), fenced, "a write after a fence");
            awaits_signal
        });
        self.unseen = unseen;
    }

    /// Whether `read` comes after a fence that `write` came before, in a key's only region.
    fn is_fenced_before(&self, write: usize, read: usize) -> bool {
        let Record { plan, fenced, .. } = self.records[read];
        write < fenced
            && self.records[write].plan.from == plan.from
            && self.sites[plan.site].regions.len() == 1
    }

    pub fn judge_get(&mut self, id: usize, bytes: &[u8], sights: &Sights) {
        let record = &self.records[id];
        let site = &self.sites[record.plan.site];
        let contents @ [old, new] = site.contents(&record.range);
        sights.see(Sight::GetDone);
        let Some((put, had_landed)) = record.source else {
            return assert!(bytes == old, "{record:?} is damaged");
        };
        assert!(is_between(bytes, contents), "{record:?} is damaged");
        assert!(bytes == new || !had_landed || site.regions.len() > 1, "{record:?} is stale");
        if self.is_fenced_before(put, id) {
            sights.see_if(bytes == new && !had_landed, Sight::GetSawFencedPut);
            if bytes != new {
                self.records[put].missed_by = Some("a get after a fence");
            }
        }
    }

    pub fn judge_fetch(&mut self, id: usize, old: u64) {
        let record @ &Record { plan, word_before, .. } = &self.records[id];
        let (site, mark) = (&self.sites[plan.site], record.mark.expect("a fetch has a mark"));
        let region = site.regions.iter().find(|region| record.is_marked(region));
        let now = region.expect("a fetch that has its value is done").word_of(mark);
        let floor = if site.regions.len() == 1 { word_before } else { 0 };
        let is_past_value = old & floor == floor && old & now == old && count_in(old, mark) == 0;
        assert!(is_past_value, "{record:?} got {old:x}, and the word is {now:x}");
        for earlier in 0..id {
            let Record { plan: theirs, mark: their_mark, .. } = self.records[earlier];
            let is_missed = their_mark.is_some_and(|it| {
                it / MARKS_PER_WORD == mark / MARKS_PER_WORD && count_in(old, it) == 0
            });
            if is_missed && theirs.site == plan.site && self.is_fenced_before(earlier, id) {
                self.records[earlier].missed_by = Some("a fetch after a fence");
            }
        }
    }

    pub fn check_revocations(&self) {
        self.sites.iter().flat_map(|site| &site.regions).for_each(Region::check_revocation);
    }

    pub fn check(&mut self, harm: &Harm) {
        self.records.iter_mut().for_each(|record| record.check(&self.sites, harm));
        for site in &self.sites {
            let [rest, _] = site.contents(&(site.used..site.len));
            for region in &site.regions {
                let unused = site.marks..MARKS.min(site.marks + MARKS_PER_WORD);
                let is_unmarked =
                    unused.into_iter().all(|it| count_in(region.word_of(it), it) == 0);
                assert!(is_unmarked && region.bytes().ends_with(rest), "no access was meant there");
            }
        }
    }
}
