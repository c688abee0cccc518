//! The regions of one peer's that this side has attached to, and the way to each.

use foldhash::{HashMap, HashSet};

use super::{Extent, Mapped, RmaOp, Verb};
use crate::frame::{Header, kind};
use crate::gate::{Gate, Pass};
use crate::link::Link;
use crate::port::Port;
use crate::remote::{RemotePlace, RemoteRegion, Update};
use crate::{RemoteKey, Request, Violation};

/// How puts and gets reach a region.
pub enum Route {
    Frames,
    Mapped(Mapped),
    /// The kernel can copy from this address in the owner's process, and perhaps to it.
    Process {
        address: u64,
        takes_writes: bool,
    },
    Adapter(RemoteRegion),
}

pub(super) struct Attachment {
    pub extent: Extent,
    pub route: Route,
    /// Tells it from earlier regions that had its key.
    pub serial: u32,
    /// The keys of the peer's other adapters, and how many rails the link had when those were last asked for.
    pub rail_keys: Vec<u64>,
    rails_asked: usize,
}

impl Attachment {
    /// Nothing waits for the answer, so an owner that is not driven holds nothing up.
    pub fn ask_for_rail_keys<L: Link>(&mut self, port: &mut Port<L>, key: RemoteKey) {
        let rails = port.rdma().map_or(0, |rdma| rdma.rails());
        if rails > self.rails_asked && port.put_frame(Header::new(kind::ASK_RAILS, key.0, 0), &[]) {
            self.rails_asked = rails;
        }
    }

    /// `None` unless the operation is an atomic that is allowed, and the adapter's to perform.
    #[inline]
    pub fn adapter_update(&self, op: &RmaOp) -> Option<(RemotePlace, Update)> {
        let Route::Adapter(region) = self.route else { return None };
        let (Verb::Update(atomic) | Verb::Fetch(atomic)) = op.verb else { return None };
        let update =
            atomic.for_adapter().filter(|_| region.has_atomics && self.extent.allows(op, 0));
        Some((region.start.plus(op.offset as usize), update?))
    }

    /// The region's address, if the kernel can carry out this access.
    #[inline]
    pub fn address_for(&self, op: &RmaOp) -> Option<u64> {
        match (&self.route, op.verb) {
            (&Route::Process { address, .. }, Verb::Get)
            | (&Route::Process { address, takes_writes: true }, Verb::Put(_)) => Some(address),
            _ => None,
        }
    }
}

#[derive(Default)]
pub(super) struct Attachments {
    all: HashMap<RemoteKey, Attachment>,
    /// Those whose way has changed, with their serials. Each is asked about again when it is used.
    stale: HashMap<RemoteKey, u32>,
    last_serial: u32,
    /// The key that the peer has been asked about, and for which operation.
    asking: Option<(RemoteKey, Request)>,
    /// The adapter has changed since it was asked.
    is_answer_stale: bool,
    /// Keys that attaches with no completion were refused, for the next try of each to report.
    pub unknown: HashSet<RemoteKey>,
    /// Present on one host, from the first attachment.
    pub pass: Option<Pass>,
    /// The gate of a worker's link to itself.
    own_gate: Option<Box<Gate>>,
}

impl Attachments {
    #[inline]
    pub fn get(&self, key: RemoteKey) -> Option<&Attachment> {
        self.all.get(&key)
    }

    #[inline]
    pub fn get_mut(&mut self, key: RemoteKey) -> Option<&mut Attachment> {
        self.all.get_mut(&key)
    }

    /// Whether the region that had this serial still has its key.
    pub fn is_current(&self, key: RemoteKey, serial: u32) -> bool {
        self.get(key).map(|it| it.serial).or_else(|| self.stale.get(&key).copied()) == Some(serial)
    }

    /// Asks the peer about a key, unless an answer is due.
    pub fn ask<L: Link>(&mut self, port: &mut Port<L>, key: RemoteKey, asker: Request) {
        if self.asking.is_none() && port.put_frame(Header::new(kind::ATTACH, key.0, 0), &[]) {
            self.asking = Some((key, asker));
        }
    }

    /// The key that the peer's next answer is about.
    pub fn key_asked_about(&self) -> Option<RemoteKey> {
        self.asking.map(|(key, _)| key)
    }

    /// Takes that answer. If there is no such region, it gives the key and the operation that asked.
    pub fn on_attached<L: Link>(
        &mut self,
        port: &mut Port<L>,
        answer: Option<(Extent, Route)>,
    ) -> Option<(RemoteKey, Request)> {
        let (key, asker) = self.asking.take()?;
        let is_stale = std::mem::take(&mut self.is_answer_stale);
        let Some((mut extent, mut route)) = answer else { return Some((key, asker)) };
        self.last_serial += 1;
        let serial = self.stale.remove(&key).unwrap_or(self.last_serial);
        if is_stale {
            self.stale.insert(key, serial);
            return None;
        }
        if self.pass.is_none() {
            self.pass = self.find_pass(port, matches!(route, Route::Mapped(_)));
        }
        match &mut route {
            // What this side touches itself is checked against what it has mapped.
            Route::Mapped(mapped) => extent = extent.over(mapped.bytes),
            Route::Adapter(region) => match port.rdma() {
                Some(rdma) => region.has_atomics &= rdma.has_atomics(),
                None => route = Route::Frames,
            },
            Route::Process { .. } if port.direct().is_none_or(|it| !it.copies_regions()) => {
                route = Route::Frames;
            }
            Route::Process { .. } | Route::Frames => {}
        }
        self.all.insert(
            key,
            Attachment { extent, route, serial, rail_keys: Vec::new(), rails_asked: 0 },
        );
        self.unknown.remove(&key);
        None
    }

    fn find_pass<L: Link>(&mut self, port: &mut Port<L>, is_needed: bool) -> Option<Pass> {
        // SAFETY: a link keeps its gate until its peer has ended, which drops the pass.
        let of_link =
            port.direct().map(|it| unsafe { Pass::new(it.outbound_gate(), it.must_fence()) });
        of_link.or_else(|| {
            // SAFETY: the two are dropped together.
            is_needed.then(|| unsafe { Pass::new(self.own_gate.insert(Box::default()), false) })
        })
    }

    /// The low half of `word` names a rail, and the high half is the region's key there.
    pub fn add_rail_key(&mut self, key: RemoteKey, word: u64) {
        if let Some(Attachment { rail_keys, rails_asked, .. }) = self.get_mut(key) {
            rail_keys.retain(|&other| other as u32 != word as u32);
            // The peer may have one that this side has yet to count.
            rail_keys.extend((rail_keys.len() <= *rails_asked).then_some(word));
        }
    }

    /// Forgets a region. One that has only `moved` is still the same when it is attached again.
    pub fn remove(&mut self, key: RemoteKey, has_moved: bool) -> Result<(), Violation> {
        let serial = self.all.remove(&key).map(|it| it.serial).or_else(|| self.stale.remove(&key));
        let serial = serial.ok_or("it revoked a region that this side did not have")?;
        self.stale.extend(has_moved.then_some((key, serial)));
        Ok(())
    }

    /// What the peer has said of its adapter no longer holds.
    pub fn make_all_stale(&mut self) {
        self.stale.extend(self.all.drain().map(|(key, it)| (key, it.serial)));
        self.is_answer_stale = self.asking.is_some();
    }
}
