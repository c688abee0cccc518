//! A program that makes whatever public calls the input says, to one peer.

use std::sync::{Arc, Mutex};

use selvedge::{
    Active, Buffer, Envelope, Peer, Region, RegionOptions, RemoteKey, Rights, Selector, Symmetric,
    Tally, Team,
};

use super::collectives;
use super::handlers::{self, Desk};
use super::party::Party;
use super::party::Promise::{Ends, Gives, MayWait};
use super::streams::Streams;
use crate::input::Input;

const REGION_LEN: usize = 2000;

pub struct Program {
    pub party: Party,
    pub peer: Peer,
    pub desk: Arc<Mutex<Desk>>,
    pub has_closed: bool,
    streams: Streams,
    team: Team,
    symmetric: Option<Symmetric>,
    /// Their keys are 0 and 1, and the read-only one's is 2.
    regions: Vec<Region>,
    read_only: Region,
    tally: Tally,
    tallied: u64,
}

impl Program {
    pub fn new(mut party: Party, peer: Peer, team: Team) -> Self {
        let (worker, context) = (&mut party.worker, &party.context);
        let options = |key, rights| RegionOptions::from(rights).key(RemoteKey::from_bits(key));
        let [mapped, heap, read_only] = [
            context.allocate_region(REGION_LEN, options(0, Rights::ALL)),
            context.register_region(&mut vec![0; REGION_LEN], options(1, Rights::ALL)),
            context.register_region(&mut vec![0; REGION_LEN], options(2, Rights::READ)),
        ]
        .map(|region| region.expect("an earlier worker's regions were never let go"));
        Self {
            peer,
            desk: handlers::install(worker),
            has_closed: false,
            streams: Streams::new(worker),
            team,
            symmetric: None,
            regions: vec![mapped, heap],
            read_only,
            tally: worker.new_tally(),
            tallied: 0,
            party,
        }
    }

    pub fn act(&mut self, input: &mut Input) {
        match input.below(16) {
            0..3 => self.exchange_messages(input),
            3..5 => self.use_active_messages(input),
            5..8 => self.access_regions(input),
            8 => self.host_regions(input),
            9..12 => self.streams.act(&mut self.party.worker, self.peer, input),
            12..14 => self.start_collective(input),
            14 => {
                let pending = input.recent(&self.party.pending);
                if let Some(it) = pending.filter(|it| !matches!(it.promise, Gives(_))) {
                    self.party.worker.cancel(it.request);
                }
            }
            _ if input.byte() < 192 => self.party.start(Ends, |it, n| it.flush(self.peer, n)),
            _ => {
                self.has_closed = true;
                self.party.start(Ends, |it, n| it.close(self.peer, n));
            }
        }
    }

    fn buffer(&self, input: &mut Input) -> Buffer {
        match (input.length(), input.below(4)) {
            // Long enough for both sides to share the copying.
            (len, 0) => self.party.context.allocate(8 * len).unwrap().into(),
            (len, 1) => [vec![1; len / 3], vec![1; len]].into_iter().collect(),
            (len, _) => vec![1; len].into(),
        }
    }

    fn exchange_messages(&mut self, input: &mut Input) {
        let (action, tag, buffer) = (input.below(9), input.below(3) as u64, self.buffer(input));
        let (party, envelope) = (&mut self.party, Envelope::new(self.peer, tag));
        let selector = Selector::tag(tag).from(self.peer);
        match action {
            0 | 1 => party.start(Ends, |it, n| it.send(envelope, buffer, n)),
            2 => party.start(Ends, |it, n| it.send(envelope.synchronous().immediate(n), buffer, n)),
            3 | 4 => party.start(Ends, |it, n| it.receive(selector, buffer, n)),
            5 => party.start(Ends, |it, n| it.receive_vec(selector, n)),
            6 => party.start(MayWait, |it, n| it.receive(Selector::any(), buffer, n)),
            7 => {
                let claim = party.worker.claim(selector).ok().flatten();
                self.desk.lock().unwrap().claims.extend(claim);
            }
            _ => {
                // Enough to fill a ring, or use up a window.
                let (count, bytes) = (input.length() / 8, vec![1; buffer.len() % 1000]);
                _ = (0..count).try_for_each(|_| party.worker.try_send(envelope, &bytes));
            }
        }
    }

    fn use_active_messages(&mut self, input: &mut Input) {
        let (action, header) = (input.below(7), vec![1; input.below(64)]);
        let active = Active::new(self.peer, input.pick(&[0, 0, 0, 1])).header(&header);
        let (buffer, party) = (self.buffer(input), &mut self.party);
        let desk = || self.desk.lock().unwrap();
        let (claim, caller) = match action {
            0 => return party.start(Ends, |it, n| it.send_active(active, buffer, n)),
            1 | 2 => return party.start(Ends, |it, n| it.call(active, buffer, n)),
            3 => {
                let bytes = vec![1; input.below(256) * 32];
                let flood = |_| party.worker.try_send_active(active, &bytes);
                return drop((0..input.length() / 8).try_for_each(flood));
            }
            4 => return desk().plan = input.byte(),
            5 => (desk().claims.pop(), None),
            _ => (None, desk().callers.pop()),
        };
        if let Some(claim) = claim {
            party.start(Ends, |it, n| it.receive(Selector::claimed(claim), buffer, n));
        } else if let Some(caller) = caller {
            _ = party.worker.reply(caller, buffer);
        }
    }

    fn access_regions(&mut self, input: &mut Input) {
        let (action, access, party) = (input.below(12), input.access(self.peer), &mut self.party);
        let (bytes, whom) = (vec![2; input.length()], input.pick(&[Some(self.peer), None]));
        match action {
            0 => party.start(Ends, |it, n| it.put(access, bytes, n)),
            1 => party.start(Ends, |it, n| it.get(access, bytes, n)),
            2 => party.start(Ends, |it, n| it.atomic(access, input.atomic(), n)),
            3 => party.start(Ends, |it, n| it.fetch(access, input.atomic(), n)),
            4 => _ = party.worker.try_put(access, &bytes),
            5 => _ = party.worker.try_atomic(access, input.atomic()),
            6 => party.worker.fence(whom),
            7 => party.start(Ends, |it, n| it.flush_memory(whom, n)),
            8 => party.start(Ends, |it, n| it.attach(self.peer, input.key(), n)),
            9 => party.start(Ends, |it, n| it.watch_tally(self.tally, self.tallied, n)),
            10 => _ = party.worker.put(access, bytes, self.tally),
            _ => _ = party.worker.get(access, bytes, self.tally),
        }
        self.tallied += u64::from(action >= 10);
    }

    fn host_regions(&mut self, input: &mut Input) {
        let Some(at) = input.below(2).checked_rem(self.regions.len()) else { return };
        let region = &self.regions[at];
        match input.below(4) {
            0 => self.party.start(MayWait, |it, n| it.watch(region, input.word(&[]), 1, n)),
            1 => self.party.start(Ends, |it, n| it.revoke(region, n)),
            // Its memory is freed, so that a late access is a bad one.
            2 => {
                let kept = self.regions.remove(at).into_vec().err();
                self.regions.extend(kept);
            }
            _ => drop(self.regions.remove(at)),
        }
    }

    fn start_collective(&mut self, input: &mut Input) {
        let (choice, len) = (usize::from(input.byte()), 8 * input.length().min(2000));
        let team = &self.team;
        self.party.start(Ends, |it, n| match choice % 6 {
            0 => it.barrier(team, n),
            family @ 1..5 => {
                collectives::start_any(it, team, (family, choice / 6), (len, n), input)
            }
            _ => {
                let request;
                (self.symmetric, request) = it.allocate_symmetric(team, 8, Rights::ALL, n);
                request
            }
        });
    }

    /// For when the peer has ended, and all that waited for it.
    pub fn check_ended(&mut self) {
        self.streams.check_ended();
        assert_eq!(self.desk.lock().unwrap().receiving, 0, "a continuation never ran");
        if let Ok(count) = self.party.worker.tally(self.tally) {
            assert_eq!(count, self.tallied, "an access was not counted once");
        }
        let mut bytes = [0; REGION_LEN];
        self.read_only.read(0, &mut bytes).unwrap();
        assert!(bytes == [0; REGION_LEN], "a read-only region was written");
    }
}
