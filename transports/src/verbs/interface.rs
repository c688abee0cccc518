//! One worker's queues and buffers on one adapter, with the real adapter under the accounting.
//!
//! The worker's links and its driver share the queues under a lock that is never contended. Polling
//! an idle link reads a flag, and takes no lock.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use selvedge_core::memory::Span;
use selvedge_core::remote::{Chain, RemotePlace};
use try_lock::{Locked, TryLock};

use super::RdmaHost;
use super::adapters::OpenAdapter;
use super::events::{Mailbox, Tag};
use super::pinning::{self, Charge, Limit, Pages, Pin, REGISTER_FROM};
use super::queues::{
    Adapter, Buffers, CancelEpoch, ConnectionId, Done, Fault, Owner, Patience, Plan, QueueSet, Work,
};
use super::sys::{Access, ChainRoom, Event, QueuePair, Queues};
use super::table::Candidate;

/// Leaves time for lost packets to be sent again, and for a chunk to cross a crowded network.
const RECALL_PATIENCE: Duration = Duration::from_millis(1500);

/// The fields go in this order: the queue pair, what the peer could read through it, and last the
/// lanes whose closing tells the peer that nothing more will come.
pub(super) struct Pair {
    pub queue_pair: QueuePair,
    /// The sends that the peer may read, by their ids.
    pub exposed: HashMap<u64, Arc<Pin>>,
    pub kept: Option<Box<dyn Send>>,
    /// Others watch it to learn that the pair has been destroyed.
    pub life: Arc<()>,
    _send_queue: Charge,
}

/// The queues go before the memory that they refer to.
pub(super) struct Hardware {
    pub queues: Queues,
    _buffers: Pages,
    epochs: Vec<Pages>,
    chain: ChainRoom,
}

impl Adapter for Hardware {
    type Pair = Pair;
    type Pin = Arc<Pin>;

    #[inline(always)]
    unsafe fn post(&mut self, pair: &mut Pair, work: &[Work]) -> Result<(), i32> {
        // SAFETY: the caller keeps each request's memory valid until the request is over.
        unsafe { pair.queue_pair.post(work) }
    }

    #[inline(always)]
    unsafe fn post_chain(&mut self, pair: &mut Pair, first: u64, chain: &Chain) -> Result<(), i32> {
        // SAFETY: the caller keeps the segments' memory valid until their requests are over.
        unsafe { pair.queue_pair.post_chain(&mut self.chain, first, chain) }
    }

    fn post_receives(&mut self, buffers: &[u32]) -> usize {
        // SAFETY: the queue set hands over only buffers that it has finished with.
        unsafe { self.queues.post_receives(buffers) }
    }

    #[inline(always)]
    fn poll(&mut self) -> usize {
        self.queues.poll()
    }

    #[inline(always)]
    fn done(&self, index: usize) -> Done {
        self.queues.done(index)
    }

    fn break_off(&mut self, pair: &mut Pair) {
        pair.queue_pair.break_off();
    }
}

pub(super) struct Interface {
    /// A worker's driver and its links share it, and are used by one thread at a time.
    queue_set: TryLock<QueueSet<Hardware>>,
    pub adapter: Arc<OpenAdapter>,
    pub mailbox: Arc<Mailbox>,
    pub host: Arc<RdmaHost>,
    pub is_software: bool,
    limit: Limit,
}

impl Interface {
    /// Takes less memory, down to a few small buffers, for as long as the limit refuses.
    pub fn new(host: Arc<RdmaHost>, adapter: Arc<OpenAdapter>, gbps: u16) -> io::Result<Self> {
        adapter.probe_page()?;
        let (mailbox, limit) = (adapter.open_mailbox()?, Limit::read());
        let Tag(tag) = mailbox.tag(ConnectionId { index: 0, generation: 0 });
        let linger = host.config.peer_timeout;
        let patience = Patience { linger, recall: RECALL_PATIENCE };
        let set_up = |plan: Plan| {
            let pages = Pages::new(&adapter.device, plan.bytes(), Access::Local)?;
            let buffers = Buffers { span: pages.span(), key: pages.pin.key() };
            let queues = Queues::new(&adapter.device, &plan, buffers, tag)?;
            let hardware = Hardware {
                queues,
                _buffers: pages,
                epochs: Vec::new(),
                chain: ChainRoom::default(),
            };
            // SAFETY: the pages were made for this, and go only after the queues.
            io::Result::Ok(unsafe { QueueSet::new(hardware, plan, buffers, patience) })
        };
        let mut plan = Plan::for_port(gbps, limit.for_buffers());
        let queue_set = loop {
            match set_up(plan) {
                Err(_) if plan.bytes() > Plan::LEAST_BYTES => {
                    plan = Plan::within(plan.bytes() / 4);
                }
                queue_set => break TryLock::new(queue_set?),
            }
        };
        Ok(Self { queue_set, is_software: adapter.is_software(), adapter, mailbox, host, limit })
    }

    #[inline(always)]
    pub fn queue_set(&self) -> Locked<'_, QueueSet<Hardware>> {
        self.queue_set.try_lock().expect("the queue set calls nothing that could reach it again")
    }

    /// Adds a connection whose pair is yet to be connected. Gives its index and its cancellation epoch's place.
    pub fn add(&self, candidate: &Candidate, owner: Owner) -> io::Result<(u32, RemotePlace)> {
        let mut queue_set = self.queue_set();
        let (id, plan) = (queue_set.next_id().ok_or(io::ErrorKind::OutOfMemory)?, queue_set.plan());
        let Hardware { queues, epochs, .. } = queue_set.adapter();
        let per_page = rustix::param::page_size() / CancelEpoch::LEN;
        let (page, within) = (id.index as usize / per_page, id.index as usize % per_page);
        if page == epochs.len() {
            epochs.push(Pages::new(
                &self.adapter.device,
                per_page * CancelEpoch::LEN,
                Access::Words,
            )?);
        }
        let (words, pin) = (
            epochs[page].span().part(within * CancelEpoch::LEN, CancelEpoch::LEN),
            &epochs[page].pin,
        );
        // SAFETY: the pages outlive every connection, and each index has words of its own.
        let (epoch, place) = (unsafe { CancelEpoch::new(words, pin.key()) }, pin.place_of(words));
        let (port, Tag(tag)) = (candidate.port, self.mailbox.tag(id));
        let queue_pair = queues.new_pair(plan.depth, port, candidate.pkey_index, tag)?;
        let number = queue_pair.number;
        // Soft-RoCE keeps its queues in the kernel.
        let _send_queue = Charge::of(if self.is_software { 0 } else { plan.send_queue_bytes() });
        let pair = Pair {
            queue_pair,
            exposed: HashMap::new(),
            kept: None,
            life: Arc::new(()),
            _send_queue,
        };
        Ok((queue_set.add(pair, number, epoch, owner), place))
    }

    /// A registration that covers `span`, if one can be had at a fair cost.
    pub fn pin(&self, span: Span, access: Access) -> Option<Arc<Pin>> {
        self.lasting_pin(span).or_else(|| self.pin_afresh(span, access))
    }

    /// That of the memory which the program has registered around `span`, if it has.
    pub fn programs_pin(&self, span: Span) -> Option<Arc<Pin>> {
        self.host.registered.around(span)?.on(&self.adapter.device, self.limit)
    }

    /// The same, or that of the library's buffer around it.
    pub fn lasting_pin(&self, span: Span) -> Option<Arc<Pin>> {
        let block = self.host.arena.as_ref().and_then(|arena| arena.registrations_of(span));
        block
            .and_then(|block| block.on(&self.adapter.device, self.limit))
            .or_else(|| self.programs_pin(span))
    }

    /// One for a single transfer, if that pays.
    pub fn pin_afresh(&self, span: Span, access: Access) -> Option<Arc<Pin>> {
        if span.len() < REGISTER_FROM {
            return None;
        }
        self.register(span, access).map(Arc::new).map_err(|cause| self.note_streaming(cause)).ok()
    }

    /// A new registration, within the share of the limit that payloads have.
    pub fn register(&self, span: Span, access: Access) -> io::Result<Pin> {
        match self.limit.allows_payload(span) {
            true => Pin::new(&self.adapter.device, span, access),
            false => Err(io::Error::from_raw_os_error(libc::ENOMEM)),
        }
    }

    #[cold]
    fn note_streaming(&self, cause: io::Error) {
        if !self.host.adapters.warned_of_limit.swap(true, Relaxed) {
            let why = pinning::explain(cause);
            crate::note!(
                Warn,
                "some long messages are copied, as they cannot be registered: {why}"
            );
        }
    }

    /// Why no long message can be read by RDMA, if none can.
    pub fn why_streamed(&self) -> Option<String> {
        pinning::remedy().filter(|_| !self.limit.could_allow(REGISTER_FROM))
    }

    /// Acts on the adapter's events, and says whether the queues can still be used.
    pub fn read_events(&self) -> bool {
        self.adapter.sort_events();
        let (mut queue_set, device) = (self.queue_set(), &self.adapter.device);
        let (events, mut is_usable) = (self.mailbox.take(), true);
        if !events.is_empty() {
            // A failed request's completion tells more than the event that follows it.
            queue_set.drain();
        }
        for event in events {
            if let Event::PairFailed { tag } | Event::PairQuiet { tag } = event {
                match (queue_set.find(Tag(tag).connection()), event) {
                    (Some(index), Event::PairQuiet { .. }) => queue_set.on_quiet(index),
                    (Some(index), _) => {
                        let why = "the adapter refused one of its requests, or failed";
                        queue_set.fail(index, Fault::Other(why.into()));
                    }
                    (None, _) => {}
                }
                continue;
            }
            is_usable = false;
            let why = format!("{} failed, or was removed; see the kernel's log", device.name);
            for index in queue_set.indexes() {
                queue_set.fail(index, Fault::Other(why.clone()));
            }
        }
        is_usable
    }
}
