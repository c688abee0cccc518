//! Seeded runs in which both ends access, cancel, revoke and close at random, on simulated links.
//!
//! `CHAOS_CASES=5000` runs more of them.

use std::collections::HashMap;

use fastrand::Rng;
use selvedge::sim::{self, Cable, Conditions};

use super::*;

const LEN: usize = 40_000;
const KEYS: u64 = 2;

/// One end: what it has started, and the regions that the other end aims at.
struct Player {
    worker: Worker,
    other: Peer,
    /// Each with how much it adds to a first word.
    pending: HashMap<Request, u64>,
    /// In the order of starting, so that a seed always picks the same one.
    started: Vec<Request>,
    regions: Vec<Region>,
    /// Which region each revocation is of, and each region's bytes when its first one completed.
    revocations: HashMap<Request, usize>,
    frozen: HashMap<usize, Vec<u8>>,
    /// The bounds on what its accesses have added.
    added: [u64; 2],
}

impl Player {
    fn collect(&mut self) {
        while let Some(done) = self.worker.next_completion() {
            let adds = self.pending.remove(&done.request).expect("it ended twice");
            let outcome = done.result.as_ref().map_or_else(Error::outcome, |_| Outcome::Done);
            self.added[0] += adds * u64::from(outcome == Outcome::Done);
            self.added[1] += adds * u64::from(outcome != Outcome::NotDone);
            match (done.result, self.revocations.get(&done.request)) {
                (Ok(_), Some(&at)) => {
                    _ = self.frozen.entry(at).or_insert(contents(&self.regions[at]))
                }
                (Err(error), _) => assert!(!error.to_string().contains("broke"), "{error}"),
                (Ok(_), None) => {}
            }
        }
    }

    fn note(&mut self, request: Request, adds: u64) {
        self.started.push(request);
        self.pending.insert(request, adds);
    }

    fn revoke(&mut self, region: usize) -> Request {
        let revoke = self.worker.revoke(&self.regions[region], 0);
        self.revocations.insert(revoke, region);
        revoke
    }

    fn act(&mut self, rng: &mut Rng, context: &Context, may_close: bool) {
        let (key, other) = (RemoteKey::from_bits(rng.u64(..KEYS)), self.other);
        let (first, rest) = (Access::new(other, key, 0), Access::new(other, key, 8));
        let len = [0, 8, 900, LEN - 8, LEN][rng.usize(..5)];
        let (worker, peer) = (&mut self.worker, rng.bool().then_some(other));
        let (request, adds) = match rng.u8(..40) {
            0..3 => (worker.put(rest.signal(0, 1), vec![rng.u8(..); len], 0), 1),
            3..5 => (worker.get(rest, vec![0; len], 0), 0),
            5..7 => (worker.atomic(first, increment(), 0), 1),
            7..9 => (worker.fetch(first, increment(), 0), 1),
            9 => (worker.flush_memory(peer, 0), 0),
            10 => (worker.flush(other, 0), 0),
            11 => (worker.attach(other, key, 0), 0),
            12 => (worker.send(Envelope::new(other, 0), vec![0; 8], 0), 0),
            13 if !self.regions.is_empty() => (self.revoke(rng.usize(..self.regions.len())), 0),
            14 if may_close && rng.u8(..8) == 0 => (worker.close(other, 0), 0),
            15 => return worker.fence(peer),
            16..18 => {
                let is_taken = worker.try_put(rest.signal(0, 1).more(), &[1]).is_ok();
                return self.added = self.added.map(|sum| sum + u64::from(is_taken));
            }
            18..20 => {
                let recent = self.started.iter().rev().nth(rng.usize(..6));
                return recent.into_iter().for_each(|&request| worker.cancel(request));
            }
            20..23 => {
                let options = RegionOptions::from(Rights::ALL).key(key);
                return self.regions.extend(context.register_region(&mut vec![0; LEN], options));
            }
            _ => {
                worker.progress();
                return;
            }
        };
        self.note(request, adds);
    }
}

fn players(contexts: &[Context; 2], seed: u64) -> ([Player; 2], Cable) {
    let mut workers = workers(contexts);
    let addresses = [1, 0].map(|other| workers[other].address().clone());
    let (links, cable) = sim::pair(Conditions::from_seed(seed), seed);
    for ((worker, address), link) in workers.iter_mut().zip(&addresses).zip(links) {
        worker.link_simulated(address, link);
    }
    let mut addresses = addresses.iter();
    let players = workers.map(|mut worker| {
        let other = worker.peer(addresses.next().unwrap());
        let (pending, started, regions, revocations, frozen, added) = Default::default();
        Player { worker, other, pending, started, regions, revocations, frozen, added }
    });
    (players, cable)
}

/// Drives both until every operation has ended.
fn settle(players: &mut [Player; 2]) {
    for _ in 0..100_000 {
        for player in &mut *players {
            player.worker.progress();
            player.collect();
            while let Some(event) = player.worker.next_event() {
                let Event::Failed { error, .. } = event else { continue };
                assert!(!error.to_string().contains("broke"), "{error}");
            }
        }
        if players.iter().all(|player| player.pending.is_empty()) {
            return;
        }
    }
    panic!("these never ended: {:?}", players.each_ref().map(|player| &player.pending));
}

fn run(contexts: &[Context; 2], seed: u64) {
    let (mut rng, (mut players, cable)) = (Rng::with_seed(seed), players(contexts, seed));
    let (may_close, cut_at) = (rng.bool(), rng.u32(..2000));
    for step in 0..rng.u32(..500) {
        let at = rng.usize(..2);
        players[at].act(&mut rng, &contexts[at], may_close);
        players[at].collect();
        if step == cut_at {
            cable.cut();
        }
    }
    settle(&mut players);
    for player in &mut players {
        for region in 0..player.regions.len() {
            let revoke = player.revoke(region);
            player.note(revoke, 0);
        }
    }
    settle(&mut players);
    for at in [0, 1] {
        let flush = players[at].worker.flush(players[at].other, 0);
        players[at].note(flush, 0);
        settle(&mut players);
        let flush = players[at].worker.flush_memory(Some(players[at].other), 0);
        let has_delivered = players[at].worker.wait_for(flush).result.is_ok();
        let ([least, most], owner) = (players[at].added, &players[1 - at]);
        let sum: u64 = owner.regions.iter().map(|region| word(region, 0)).sum();
        assert!(sum <= most && (sum >= least || !has_delivered), "{sum} of {least} to {most}");
        for (region, bytes) in owner.regions.iter().enumerate() {
            assert!(contents(bytes) == owner.frozen[&region], "it changed after its revocation");
        }
    }
}

#[test]
fn every_operation_ends_once_with_a_true_outcome_and_none_outlasts_a_revocation() {
    let contexts = [(); 2].map(|()| Link::Simulated.contexts(&[])[0].clone());
    for seed in 0..std::env::var("CHAOS_CASES").map_or(150, |text| text.parse().unwrap()) {
        println!("seed {seed}");
        run(&contexts, seed);
    }
}
