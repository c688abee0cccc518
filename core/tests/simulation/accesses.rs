//! The simulated programs' one-sided accesses.

use selvedge_core::{
    Access, AccessList, Atomic, Error, ErrorKind, Finished, MAX_TRY_SEND, Notify, Outcome, Piece,
};

use crate::access_ledger::{Record, Verb, bit_of};
use crate::actions::length;
use crate::judge::{is_given_up, is_of_link, node_of};
use crate::regions::{KEYS, MARKS_PER_WORD};
use crate::sights::Sight;
use crate::world::{Node, Pending, World};

/// An access that has yet to be given its place.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub from: usize,
    pub to: usize,
    pub site: usize,
    pub verb: Verb,
    pub len: usize,
    pub signals: bool,
    /// It ends one byte past the region.
    pub overruns: bool,
}

/// Cuts `len` bytes into pieces, in any order but with the first byte first, by which the ledger sees a put begin.
fn list_of(len: usize, rng: &mut fastrand::Rng) -> AccessList<Vec<u8>> {
    let (longest, mut pieces, mut local) = (1 << rng.u32(4..15), Vec::new(), 0);
    while local < len {
        pieces.push(Piece {
            local,
            remote: local as u64,
            len: rng.usize(..longest).min(len - local),
        });
        local += pieces[pieces.len() - 1].len;
    }
    let first = pieces.iter().position(|piece| piece.len > 0).map_or(0, |at| at + 1);
    rng.shuffle(&mut pieces[first..]);
    AccessList { pieces, is_raw: false, notification: None }
}

impl World {
    fn plan(&mut self, from: usize, to: usize, verb: Verb) -> Plan {
        let rng = &mut self.rng;
        let site = to * KEYS + rng.usize(..KEYS);
        if self.accesses.sites[site].epoch == 0 && rng.u8(..8) != 0 {
            self.accesses.sites[site].register();
        }
        let has_bytes = matches!(verb, Verb::Put | Verb::Get);
        let len = if has_bytes { length(rng) } else { 0 };
        let (signals, overruns) = (verb == Verb::Put && rng.bool(), has_bytes && rng.u8(..32) == 0);
        Plan { from, to, site, verb, len, signals, overruns }
    }

    /// Gives a record's place, its bytes if it is a put, and its atomic if it is one.
    fn spell_out(&mut self, record: &Record) -> (Access, &'static [u8], Atomic) {
        let (plan, site) = (record.plan, &self.accesses.sites[record.plan.site]);
        let mark = record.mark.unwrap_or(0);
        let (word, bit) = ((mark / MARKS_PER_WORD * 8) as u64, bit_of(mark));
        let (offset, bytes) = match plan.verb {
            Verb::Update | Verb::Fetch => (word, &[][..]),
            _ if plan.overruns => (site.len as u64 - 7, &[0; 8][..]),
            _ => (record.range.start as u64, site.contents(&record.range)[1]),
        };
        let access = Access::new(self.nodes[plan.from].peers[plan.to], site.key, offset);
        let access = if plan.signals { access.signal(word, bit) } else { access };
        // No adapter performs the second, and either shows if it is done twice.
        (access, bytes, if self.rng.u8(..3) != 0 { Atomic::add(bit) } else { Atomic::xor(bit) })
    }

    pub fn access(&mut self, at: usize, to: usize, verb: Verb) {
        let plan = self.plan(at, to, verb);
        let Some(mut record) = self.accesses.draft(plan, &mut self.rng) else { return };
        let (access, bytes, atomic) = self.spell_out(&record);
        let deadline = self.deadline().filter(|_| verb != Verb::Attach);
        let access = deadline.map_or(access, |when| access.deadline(when));
        let Node { protocol, peers, pending, .. } = &mut self.nodes[at];
        let is_counted = !matches!(verb, Verb::Fetch | Verb::Attach) && self.rng.u8(..4) == 0;
        let tally = is_counted.then(|| protocol.new_tally());
        let notify = tally.map_or(Notify::Token(0), Notify::Tally);
        let list = (self.rng.u8(..3) == 0).then(|| list_of(bytes.len(), &mut self.rng));
        self.sights.see_if(list.is_some() && !bytes.is_empty(), Sight::ListStarted);
        let request = match (verb, list) {
            // SAFETY: it is not raw.
            (Verb::Put, Some(list)) => unsafe {
                protocol.put_list(access, bytes.to_vec(), list, notify)
            },
            // SAFETY: likewise.
            (Verb::Get, Some(list)) => unsafe {
                protocol.get_list(access, vec![0; bytes.len()], list, notify)
            },
            (Verb::Put, _) => protocol.put(access, bytes.to_vec(), notify),
            (Verb::Get, _) => protocol.get(access, vec![0; bytes.len()], notify),
            (Verb::Update, _) => protocol.atomic(access, atomic, notify),
            (Verb::Fetch, _) => protocol.fetch_atomic(access, atomic, 0),
            (Verb::Attach, _) => {
                protocol.attach_region(peers[to], self.accesses.sites[plan.site].key, 0)
            }
        };
        record.counted = tally.map(|tally| (request, tally));
        let awaited = tally.map_or(request, |tally| protocol.watch_tally(tally, 1, 0));
        pending.push((awaited, Pending::Access(self.accesses.enter(record))));
        self.nodes[at].note_deadline(request, deadline);
    }

    pub fn try_any_access(&mut self, at: usize, to: usize) {
        let verb = if self.rng.bool() { Verb::Put } else { Verb::Update };
        let plan = self.plan(at, to, verb);
        self.try_access(Plan { len: plan.len.min(MAX_TRY_SEND), ..plan });
    }

    pub fn try_access(&mut self, plan: Plan) {
        let Some(mut record) = self.accesses.draft(plan, &mut self.rng) else { return };
        let (access, bytes, atomic) = self.spell_out(&record);
        let access = if self.rng.bool() { access.more() } else { access };
        let node = &mut self.nodes[plan.from];
        let result = match plan.verb {
            Verb::Put => node.protocol.try_put(access, bytes),
            _ => node.protocol.try_atomic(access, atomic),
        };
        match &result {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                return node.refused_access = Some(plan);
            }
            Err(error) => self.check_error(plan.from, Some(plan.to), error),
            Ok(()) => assert!(record.is_allowed, "{record:?} was let through"),
        }
        record.outcome = Some(if result.is_ok() { Outcome::Done } else { Outcome::NotDone });
        self.accesses.enter(record);
    }

    pub fn fence(&mut self, at: usize, to: usize) {
        let only = self.rng.bool().then_some(to);
        let Node { protocol, peers, .. } = &mut self.nodes[at];
        protocol.fence(only.map(|to| peers[to]));
        self.accesses.fence(at, only);
    }

    pub fn flush_memory(&mut self, at: usize, to: usize) {
        let (to, count) = (self.rng.bool().then_some(to), self.accesses.records.len());
        let Node { protocol, peers, pending, .. } = &mut self.nodes[at];
        let request = protocol.flush_memory(to.map(|to| peers[to]), 0);
        self.sights.see_if(protocol.is_pending(request), Sight::FlushOfMemoryWaited);
        pending.push((request, Pending::FlushMemory { to, count }));
    }

    pub fn judge_flush_of_memory(
        &mut self,
        at: usize,
        only: Option<usize>,
        count: usize,
        error: Option<&Error>,
    ) {
        if let Some(error) = error {
            if error.kind() == ErrorKind::Denied {
                self.accesses.doubt(at);
                self.sights.see(Sight::FlushDenied);
            }
            let Node { protocol, peers, has_heard_of_loss, .. } = &mut self.nodes[at];
            if let Some(peer) = error.peer().filter(|_| !is_given_up(error)) {
                has_heard_of_loss[node_of(peers, peer)] |= !protocol.is_open(peer);
            }
            return self
                .sights
                .see_if(only.is_none() && is_of_link(error), Sight::FlushOfAllFailed);
        }
        for to in self.others(at) {
            let was_told = self.nodes[at].has_heard_of_loss[to] && self.harm.is_broken(at, to);
            if only.map_or(!was_told, |only| only == to) {
                self.accesses.promise(at, to, count);
            }
        }
    }

    pub fn judge_access(&mut self, id: usize, Finished { result, memory, .. }: Finished<Vec<u8>>) {
        let record = &mut self.accesses.records[id];
        record.outcome = Some(result.as_ref().map_or_else(Error::outcome, |_| Outcome::Done));
        let (plan, site) = (record.plan, &self.accesses.sites[record.plan.site]);
        let status = match result {
            Ok(status) => status,
            Err(error) => return self.judge_failed_access(id, &error),
        };
        assert!(record.is_allowed, "{record:?} was let through");
        self.sights.see_if(site.regions.len() > 1, Sight::KeyReused);
        if let Some((_, tally)) = record.counted {
            assert_eq!(self.nodes[plan.from].protocol.tally(tally).ok(), Some(1));
            return self.sights.see(Sight::CountedByTally);
        }
        match plan.verb {
            Verb::Attach => assert_eq!(status.len, site.len),
            Verb::Put => {
                assert!(memory == site.contents(&record.range)[1], "a put's buffer was changed");
                self.sights.see(Sight::PutDone);
            }
            Verb::Get => self.accesses.judge_get(id, &memory, &self.sights),
            Verb::Update => self.sights.see(Sight::UpdateDone),
            Verb::Fetch => {
                self.accesses.judge_fetch(id, status.immediate.expect("a fetch has a value"));
                self.sights.see(Sight::FetchDone);
            }
        }
    }

    fn judge_failed_access(&self, id: usize, error: &Error) {
        let record = &self.accesses.records[id];
        let is_halfway = record.plan.verb == Verb::Put && error.outcome() == Outcome::Unknown;
        if error.kind() == ErrorKind::Denied {
            let site = &self.accesses.sites[record.plan.site];
            let was_open = site.epoch == record.epoch && site.epoch % 2 == 1;
            // An initiator that was not waited for may still have the key's last region in mind.
            assert!(!(record.is_allowed && was_open) || site.was_forced, "{record:?}: {error}");
            self.sights.see_if(was_open, Sight::DeniedByItsTerms);
            let was_revoked = record.is_allowed && record.epoch % 2 == 1;
            self.sights.see_if(was_revoked, Sight::DeniedByRevocation);
            self.sights.see_if(is_halfway, Sight::DeniedHalfway);
        } else {
            assert!(is_given_up(error) || is_of_link(error), "{record:?}: {error}");
            self.sights.see_if(is_given_up(error) && is_halfway, Sight::AccessCancelledHalfway);
            self.sights
                .see_if(error.kind() == ErrorKind::PeerFailed, Sight::AccessFailedWithItsPeer);
        }
    }
}
