//! The nodes' regions, and a plain owner for them: it answers attaches, and revokes.
//!
//! A region starts with words of two-bit counts, one for each atomic or signal. The rest is noise,
//! and a put complements a range of it that no other put has. So memory shows what each access did.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use fastrand::Rng;
use selvedge_core::frame::{Header, flag, kind};
use selvedge_core::link::Link;
use selvedge_core::memory::Span;
use selvedge_core::remote::{RemotePlace, RemoteRegion};
use selvedge_core::{Extent, Mapped, Peer, RemoteKey, Rights, Route, Violation};

use crate::above::Guests;
use crate::judge::node_of;
use crate::ledger::NOISE;
use crate::sights::Sight;
use crate::world::{Node, Worker, World};

pub const KEYS: usize = 2;
pub const MARKS_PER_WORD: usize = 32;
pub const MARKS: usize = 1024;
pub const MARK_BYTES: usize = MARKS / MARKS_PER_WORD * 8;

pub struct Region {
    bytes: Span,
    _words: Vec<u64>,
    /// Those that have attached, each with whether it reaches the region without frames or an adapter.
    peers: Vec<(Peer, bool)>,
    is_revoking: bool,
    /// Such a peer was lost, and may go on writing. A real owner keeps its gate, and closes that.
    is_exposed: bool,
    /// Keeps it registered with the adapters, until its revocation completes.
    keeper: Option<Arc<()>>,
    /// Its bytes at that moment.
    frozen: Option<Vec<u8>>,
}

impl Region {
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: they are the vector's, and nothing writes them except during a call to a protocol.
        unsafe { self.bytes.as_slice() }
    }

    pub fn word_of(&self, mark: usize) -> u64 {
        u64::from_ne_bytes(self.bytes().as_chunks().0[mark / MARKS_PER_WORD])
    }

    pub fn check_revocation(&self) {
        assert!(
            !self.is_revoking || self.keeper.is_none(),
            "a revocation waits for {:?}",
            self.peers
        );
        let is_unchanged = self.frozen.as_ref().is_none_or(|frozen| frozen == self.bytes());
        assert!(is_unchanged, "a region changed after its revocation");
    }
}

/// One node's key, and the regions that have had it in turn.
pub struct Site {
    pub key: RemoteKey,
    pub len: usize,
    pub rights: Rights,
    pub regions: Vec<Region>,
    /// How many bytes and marks accesses have been given.
    pub used: usize,
    pub marks: usize,
    /// How many regions have been made, and revocations begun. It is odd while the key works.
    pub epoch: usize,
    /// A revocation has not waited for a peer, whose writes may then have been dropped.
    pub was_forced: bool,
    /// Where its bytes lie in the noise.
    salt: usize,
}

impl Site {
    pub fn new(rng: &mut Rng, index: usize) -> Self {
        let rare = [Rights::READ, Rights::WRITE, Rights::READ | Rights::ATOMIC];
        Self {
            key: RemoteKey::from_bits((index % KEYS) as u64),
            len: [4000, 60_000, 150_000][rng.usize(..3)],
            rights: rare.get(rng.usize(..24)).copied().unwrap_or(Rights::ALL),
            regions: Vec::new(),
            used: MARK_BYTES,
            marks: 0,
            epoch: 0,
            was_forced: false,
            salt: index * 1001,
        }
    }

    /// What a range holds before a put, and after it.
    pub fn contents(&self, range: &Range<usize>) -> [&'static [u8]; 2] {
        NOISE.each_ref().map(|noise| &noise[self.salt..][range.clone()])
    }

    /// Makes a region, unless the key is in use.
    pub fn register(&mut self) {
        if self.live().is_some() {
            return;
        }
        let mut words = vec![0_u64; self.len / 8];
        let bytes = Span::new(words.as_mut_ptr().cast(), self.len);
        let [noise, _] = self.contents(&(MARK_BYTES..self.len));
        // SAFETY: that many bytes follow the marks.
        unsafe { bytes.as_ptr().add(MARK_BYTES).copy_from(noise.as_ptr(), noise.len()) };
        let (peers, is_revoking, is_exposed, frozen) = Default::default();
        let keeper = Some(Arc::default());
        self.regions.push(Region {
            bytes,
            _words: words,
            peers,
            is_revoking,
            is_exposed,
            keeper,
            frozen,
        });
        self.epoch += 1;
    }

    fn live(&mut self) -> Option<&mut Region> {
        self.regions.last_mut().filter(|region| region.keeper.is_some())
    }

    fn finish_if_free(&mut self) {
        if let Some(region) = self.live().filter(|it| it.is_revoking && it.peers.is_empty()) {
            region.keeper = None;
            region.frozen = (!region.is_exposed).then(|| region.bytes().to_vec());
        }
    }
}

impl Guests<'_> {
    pub fn on_region_frame(
        &mut self,
        protocol: &mut Worker,
        peer: Peer,
        header: Header,
        word: Option<u64>,
    ) -> Result<(), Violation> {
        let own = self.at * KEYS + header.a as usize;
        match header.kind() {
            kind::ATTACH => self.on_attach(protocol, peer, own),
            kind::ATTACHED => return self.on_attached(protocol, peer, header, word),
            kind::REVOKE => return protocol.detach(peer, header),
            kind::DETACHED if protocol.is_revoked(peer, RemoteKey::from_bits(header.a)) => {
                protocol.forget(peer, RemoteKey::from_bits(header.a));
            }
            kind::DETACHED => {
                protocol.forget(peer, RemoteKey::from_bits(header.a));
                let region =
                    self.sites[own].live().filter(|it| it.is_revoking).expect("it is revoking");
                let place = region.peers.iter().position(|&(other, _)| other == peer);
                region.peers.remove(place.expect("a peer lets go once"));
                self.sites[own].finish_if_free();
                self.sights.see(Sight::RevocationWaited);
            }
            other => panic!("a frame of kind {other} was raised"),
        }
        Ok(())
    }

    fn on_attach(&mut self, protocol: &mut Worker, peer: Peer, site: usize) {
        let Site { key, rights, .. } = self.sites[site];
        let Some(region) =
            self.sites[site].live().filter(|it| !it.is_revoking && !protocol.is_revoked(peer, key))
        else {
            let refusal = Header::new(kind::ATTACHED, 0, 0).with_flags(flag::DECLINED);
            return protocol.tell(peer, refusal, None);
        };
        // SAFETY: a region lasts as long as the world.
        unsafe { protocol.grant(peer, key, region.bytes, rights) };
        protocol.follow(peer);
        let link = protocol.link_mut(peer).expect("the frame came on it");
        // One that can be neither mapped nor registered goes in frames.
        let is_shared = self.rng.u8(..3) != 0;
        let is_again = region.peers.extract_if(.., |(other, _)| *other == peer).count() > 0;
        assert!(!is_again || link.rdma().is_some(), "only a new adapter makes a peer attach again");
        region.peers.push((peer, is_shared && link.may_map()));
        let mut header = Extent::of(region.bytes, rights).header();
        let (flags, word, sight) = match &region.keeper {
            _ if is_shared && link.may_map() && self.rng.bool() => {
                let address = region.bytes.as_ptr().expose_provenance() as u64;
                (flag::PRIVATE, Some(address), Sight::AttachedByKernel)
            }
            _ if is_shared && link.may_map() => (flag::MAPPED, None, Sight::AttachedMapped),
            Some(keeper) if is_shared && link.rdma().is_some() => {
                // SAFETY: as above.
                let place = unsafe { link.register(region.bytes, keeper) };
                header.a = place.key.into();
                match self.rng.bool() {
                    true => (
                        flag::REMOTE | flag::CALL,
                        Some(place.address),
                        Sight::AttachedWithAdapterAtomics,
                    ),
                    false => (flag::REMOTE, Some(place.address), Sight::AttachedByRdma),
                }
            }
            _ => (0, None, Sight::AttachedByFrames),
        };
        self.sights.see(sight);
        let file = (flags == flag::MAPPED).then(|| self.sites[site].regions.len() as u64 - 1);
        protocol.tell(peer, header.with_flags(flags), word.or(file));
    }

    fn on_attached(
        &mut self,
        protocol: &mut Worker,
        peer: Peer,
        header: Header,
        word: Option<u64>,
    ) -> Result<(), Violation> {
        static WATCHES: [AtomicU32; 2] = [AtomicU32::new(0), AtomicU32::new(1)];
        let key = protocol.key_asked_of(peer)?;
        let site = &self.sites[node_of(self.peers, peer) * KEYS + key.to_bits() as usize];
        let mapped = word.filter(|_| header.has(flag::MAPPED)).map(|file| {
            let (bytes, watches) =
                (site.regions[file as usize].bytes, &WATCHES[self.rng.usize(..2)]);
            // SAFETY: a region lasts as long as the world.
            unsafe { Mapped::new(bytes, watches, Box::new(())) }
        });
        let route = match (mapped, word) {
            (Some(mapped), _) => Route::Mapped(mapped),
            (_, Some(address)) if header.has(flag::REMOTE) => {
                let start = RemotePlace::new(address, header.a as u32);
                Route::Adapter(RemoteRegion { start, has_atomics: header.has(flag::CALL) })
            }
            (_, Some(address)) => Route::Process { address, takes_writes: true },
            _ => Route::Frames,
        };
        let answer = (Extent::from_header(header), route);
        protocol.attached(peer, (!header.has(flag::DECLINED)).then_some(answer));
        Ok(())
    }

    /// Stops waiting for a peer that has ended.
    pub fn shut_out(&mut self, protocol: &mut Worker, peer: Peer) {
        for site in &mut self.sites[self.at * KEYS..][..KEYS] {
            let Some(region) = site.live() else { continue };
            for (_, maps) in region.peers.extract_if(.., |(other, _)| *other == peer) {
                region.is_exposed |= maps && !protocol.has_stopped(peer);
                self.sights.see_if(region.is_revoking, Sight::RevocationOutlivedAPeer);
            }
            site.finish_if_free();
        }
    }
}

impl World {
    pub fn revoke_or_register(&mut self, at: usize) {
        let site = &mut self.accesses.sites[at * KEYS + self.rng.usize(..KEYS)];
        let (Node { protocol, .. }, key) = (&mut self.nodes[at], site.key);
        match site.live() {
            None => site.register(),
            Some(region) if region.is_revoking => {}
            Some(region) => {
                region.is_revoking = true;
                let mut was_forced = false;
                for &(peer, _) in &region.peers {
                    let direct = protocol.link_mut(peer).and_then(Link::direct);
                    let flags =
                        direct.inspect(|it| it.inbound_gate().close()).map_or(0, |_| flag::COUNTED);
                    protocol.tell(
                        peer,
                        Header::new(kind::REVOKE, key.to_bits(), 0).with_flags(flags),
                        None,
                    );
                }
                // The owner may not wait for its peers, unless an adapter would have to be stopped.
                if self.rng.bool() {
                    let is_by_frames = |&mut (peer, _): &mut _| {
                        protocol.link_mut(peer).is_some_and(|it| it.rdma().is_none())
                    };
                    for (peer, _) in region.peers.extract_if(.., is_by_frames).collect::<Vec<_>>() {
                        protocol.revoke(peer, key, None);
                        was_forced = true;
                        self.sights.see(Sight::RevocationForced);
                    }
                }
                (site.epoch, site.was_forced) = (site.epoch + 1, site.was_forced || was_forced);
                site.finish_if_free();
            }
        }
    }
}
