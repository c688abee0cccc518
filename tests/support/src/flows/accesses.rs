//! One-sided accesses, and regions that come and go.

use selvedge::{
    Access, Atomic, Buffer, Envelope, Peer, Region, RegionOptions, RemoteKey, Request, Rights,
    Selector, Status, Worker,
};

use super::transfers::{await_note, hear, tell, try_tell};
use super::{CHANNEL, Part, Transfer, WINDOW};
use crate::node::{Node, deadline, payload};
use crate::process::context;

const LONGEST: usize = 300_001;
/// Soft-RoCE can complete a write while it is still sending it again, and then breaks the queue pair
/// once the memory is deregistered. A put of this length goes through send buffers instead.
const LONGEST_UNDER_LOSS: usize = 200_001;

pub struct Accesses {
    transfer: Transfer,
    peer: Peer,
    key: RemoteKey,
    /// The owner sees nothing of the flow, so it is told when that is under way.
    is_note_due: bool,
    lengths: [usize; 3],
}

impl Accesses {
    pub fn new(transfer: Transfer, me: &mut Node) -> Self {
        let is_at_risk =
            matches!(transfer, Transfer::Puts(_)) && me.values.contains_key("loses_packets");
        let lengths = [8, 9000, if is_at_risk { LONGEST_UNDER_LOSS } else { LONGEST }];
        let peer = me.peer();
        let key = RemoteKey::from_bits(hear(me.worker(), peer));
        Self { transfer, peer, key, is_note_due: false, lengths }
    }

    fn len_of(&self, number: u64) -> usize {
        self.lengths[number as usize % self.lengths.len()]
    }
}

impl Part for Accesses {
    fn start(&mut self, worker: &mut Worker, peer: Peer, number: u64) -> Request {
        let (at, len) = (Access::new(peer, self.key, 0), self.len_of(number));
        match self.transfer {
            Transfer::Puts(_) if number % 4 < 2 => worker.put(at, payload(0, len), 0),
            Transfer::Puts(_) if number % 4 == 2 => worker.flush_memory(Some(peer), 0),
            Transfer::Puts(_) => {
                worker.fence(Some(peer));
                worker.get(at, vec![0; self.len_of(number - 2)], 0)
            }
            Transfer::Gets(_) => worker.get(at, vec![0; len], 0),
            _ => {
                worker.fence(Some(peer));
                worker.fetch(at, Atomic::add(1_u64), 0)
            }
        }
    }

    fn tend(&mut self, worker: &mut Worker) -> u64 {
        self.is_note_due = self.is_note_due && !try_tell(worker, self.peer);
        0
    }

    /// The note cannot pass accesses that a fence holds.
    fn window(&self) -> usize {
        if self.is_note_due { 0 } else { WINDOW }
    }

    fn check(&mut self, number: u64, status: Status, buffer: Buffer) {
        self.is_note_due |= number == 0;
        match self.transfer {
            Transfer::Puts(_) if number % 4 < 3 => {}
            Transfer::Puts(_) | Transfer::Gets(_) => {
                let len = buffer.len();
                assert!(len > 0 && buffer.into_vec() == payload(0, len), "get {number} is damaged");
            }
            _ => assert_eq!(status.immediate, Some(number)),
        }
    }
}

pub struct Owner {
    transfer: Transfer,
    region: Option<Region>,
}

impl Owner {
    pub fn new(transfer: Transfer, direct: bool, worker: &mut Worker, peer: Peer) -> Self {
        let options = RegionOptions::from(Rights::ALL);
        let region = match direct {
            true => context().allocate_region(LONGEST, options.adapter_atomics()).unwrap(),
            false => context().register_region(&mut vec![0; LONGEST], options).unwrap(),
        };
        if let Transfer::Gets(_) = transfer {
            region.write(0, &payload(0, LONGEST)).unwrap();
        }
        tell(worker, peer, region.key().to_bits());
        Self { transfer, region: Some(region) }
    }
}

impl Part for Owner {
    fn start(&mut self, worker: &mut Worker, peer: Peer, _: u64) -> Request {
        await_note(worker, peer)
    }

    fn mourn(&mut self, worker: &mut Worker, _: Peer) {
        let bytes = revoke(worker, self.region.take().unwrap());
        if !matches!(self.transfer, Transfer::Atomics(_)) {
            // A put may have been cut short.
            let is_good = |(found, sent): (&u8, u8)| *found == sent || *found == 0;
            assert!(bytes.iter().zip(payload(0, LONGEST)).all(is_good), "the region is damaged");
        }
    }
}

fn revoke(worker: &mut Worker, region: Region) -> Vec<u8> {
    let request = worker.revoke(&region, 0);
    worker.set_deadline(request, deadline());
    worker.wait_for(request).result.unwrap();
    region.into_vec().unwrap()
}

/// Makes a region, sends its key, hears that it was used, and revokes it.
#[derive(Default)]
pub struct Lender(Option<Region>);

impl Part for Lender {
    fn start(&mut self, worker: &mut Worker, peer: Peer, number: u64) -> Request {
        match number % 3 {
            0 => {
                let region = self.0.insert(context().allocate_region(4096, Rights::ALL).unwrap());
                worker.send(Envelope::new(peer, region.key().to_bits()).channel(CHANNEL), vec![], 0)
            }
            1 => worker.receive_vec(Selector::any().from(peer).channel(CHANNEL), 0),
            _ => worker.revoke(self.0.as_ref().unwrap(), 0),
        }
    }

    fn check(&mut self, number: u64, _: Status, _: Buffer) {
        if number % 3 == 2 {
            assert_eq!(self.0.take().unwrap().into_vec().unwrap()[..8], 1_u64.to_ne_bytes());
        }
    }

    fn mourn(&mut self, worker: &mut Worker, _: Peer) {
        self.0.take().map(|region| revoke(worker, region));
    }

    fn window(&self) -> usize {
        1
    }
}

/// Hears a key, attaches by adding one to its region, and says so.
#[derive(Default)]
pub struct Visitor(u64);

impl Part for Visitor {
    fn start(&mut self, worker: &mut Worker, peer: Peer, number: u64) -> Request {
        let word = Access::new(peer, RemoteKey::from_bits(self.0), 0);
        match number % 3 {
            0 => worker.receive_vec(Selector::any().from(peer).channel(CHANNEL), 0),
            1 => worker.fetch(word, Atomic::add(1_u64), 0),
            _ => worker.send(Envelope::new(peer, 0).channel(CHANNEL), vec![], 0),
        }
    }

    fn check(&mut self, number: u64, status: Status, _: Buffer) {
        if number.is_multiple_of(3) {
            self.0 = status.tag;
        }
    }

    fn mourn(&mut self, worker: &mut Worker, peer: Peer) {
        _ = worker.receive_blocking(Selector::any().from(peer).channel(CHANNEL), &mut []);
    }

    fn window(&self) -> usize {
        1
    }
}
