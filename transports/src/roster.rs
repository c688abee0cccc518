//! What the network knows about each peer: who it is, where it lives and how it is reached.

use std::collections::{HashMap, VecDeque};
use std::time::Instant;

use selvedge_core::{Peer, slot_of};

use crate::identity::WorkerId;
use crate::{Address, Path};

/// A key's slot has the bits below these, and a lane's number has these.
const LANE_SHIFT: u32 = 24;
const LANE_BITS: u64 = 0xFF << LANE_SHIFT;

/// Names one of a link's lanes. It leads to the same peer as the link's key.
pub(crate) fn lane_key(link_key: u64, number: u8) -> u64 {
    link_key | u64::from(number) << LANE_SHIFT
}

pub(crate) struct Entry {
    pub peer: Peer,
    pub id: WorkerId,
    /// Names the link in the kernel's events: the slot, and above it a serial number, so that a
    /// late event never reaches the slot's next peer.
    pub key: u64,
    pub address: Option<Address>,
    /// The program has had this handle for the peer's address.
    pub looked_up: bool,
    /// Set once there is a link, and kept after it ends.
    pub path: Option<Path>,
    /// The protocol's traffic count, and when it was last seen to change.
    pub traffic: u64,
    pub stirred_at: Instant,
    /// The link may hold memory that it does not need when quiet.
    pub warm: bool,
}

#[derive(Default)]
pub(crate) struct Roster {
    by_slot: Vec<Option<Entry>>,
    /// Only peers that have not ended.
    by_id: HashMap<WorkerId, Peer>,
    /// Each worker's last ended peer, until its slot is used again.
    departed: HashMap<WorkerId, Peer>,
    serial: u64,
    /// Peers that have failed since the layer above last asked. `None` until it wants to know.
    pub failed: Option<VecDeque<(Peer, WorkerId)>>,
}

impl Roster {
    pub fn add(&mut self, peer: Peer, id: WorkerId, address: Option<Address>) {
        let slot = slot_of(peer);
        self.by_slot.resize_with(self.by_slot.len().max(slot + 1), || None);
        self.serial = (self.serial + 1) % (1 << 28);
        let (key, stirred_at) = (self.serial << 32 | slot as u64, Instant::now());
        let entry = Entry {
            peer,
            id,
            key,
            address,
            looked_up: false,
            path: None,
            traffic: 0,
            stirred_at,
            warm: false,
        };
        if let Some(old) = self.by_slot[slot].replace(entry)
            && self.departed.get(&old.id) == Some(&old.peer)
        {
            self.departed.remove(&old.id);
        }
        self.by_id.insert(id, peer);
    }

    /// The worker's address gives a new handle from now on.
    pub fn forget(&mut self, peer: Peer) {
        if let Some(&Entry { id, .. }) = self.get(peer)
            && self.present(id) == Some(peer)
        {
            self.by_id.remove(&id);
            self.departed.insert(id, peer);
        }
    }

    pub fn departed(&self, id: WorkerId) -> Option<Peer> {
        self.departed.get(&id).copied()
    }

    pub fn get(&self, peer: Peer) -> Option<&Entry> {
        self.at(slot_of(peer)).filter(|entry| entry.peer == peer)
    }

    pub fn get_mut(&mut self, peer: Peer) -> Option<&mut Entry> {
        self.by_slot.get_mut(slot_of(peer))?.as_mut().filter(|entry| entry.peer == peer)
    }

    #[inline]
    pub fn at(&self, slot: usize) -> Option<&Entry> {
        self.by_slot.get(slot)?.as_ref()
    }

    pub fn slots(&self) -> usize {
        self.by_slot.len()
    }

    #[inline]
    pub fn peer_of(&self, key: u64) -> Option<Peer> {
        let key = key & !LANE_BITS;
        self.at(key as u32 as usize).filter(|entry| entry.key == key).map(|entry| entry.peer)
    }

    pub fn keys(&self) -> impl Iterator<Item = u64> {
        self.by_slot.iter().flatten().map(|entry| entry.key)
    }

    pub fn present(&self, id: WorkerId) -> Option<Peer> {
        self.by_id.get(&id).copied()
    }

    /// The peer with this id, if it has a link.
    pub fn linked(&self, id: WorkerId) -> Option<Peer> {
        self.present(id).filter(|&peer| self.get(peer).is_some_and(|entry| entry.path.is_some()))
    }
}
