//! The link between hosts that have RDMA adapters: a queue pair, and TCP lanes that stand by.
//!
//! The lanes tell whether the peer lives. When the pair breaks, each side replays on them what its
//! adapter had not had acknowledged, and the link goes on there until a new pair has been made, on
//! whichever ports work. Each direction changes over by itself, at a handover frame, so nothing is
//! lost, repeated or reordered. The changes are made in `shift`, outside any call of the protocol's.

mod adapter;
mod driver;
mod link;
mod rails;
mod renewal;
pub(crate) mod replay;
mod shift;

use rails::Appetite;
use renewal::Renewal;
use replay::Replay;
pub(crate) use shift::Shift;

use crate::tcp::{Alerts, TcpLink};
use crate::verbs::{Bundle, VerbsLink};

/// Where the peer's next frame comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Inbound {
    Pair,
    /// What the broken pair had brought, and then what the peer replays.
    Replay,
    Lanes,
}

pub(crate) struct DualLink {
    /// This side's frames go on it. A broken one stays until the next `shift`.
    pair: Option<Bundle>,
    inbound: Inbound,
    /// The lanes may have something to read or write, so they are polled beside the pair.
    lanes_have_news: bool,
    /// They have frames from before the pair that have yet to go.
    lanes_hold_frames: bool,
    /// TCP may carry the program's frames. Otherwise those wait for a new pair.
    has_tcp: bool,
    /// How many pairs the link has had. It tells a place in the peer's memory that an older one knew.
    generation: u32,
    /// Work-request ids go on from pair to pair. This is the last of the broken ones.
    last_wr_id: u64,
    /// Taken only when the link is dropped.
    lanes: Option<Box<TcpLink>>,
    rest: Box<Rest>,
}

/// What the fast path does not need.
struct Rest {
    alerts: Alerts,
    key: u64,
    eager_max: usize,
    has_alerted: bool,
    /// A new pair that the dialler has yet to move to.
    standby: Option<VerbsLink>,
    replay: Replay,
    /// Until the peer has carried out this side's replay, the last work-request id that took effect.
    unsettled_from: Option<u64>,
    /// The last pair's cancellation epoch, which the next goes on from: withdrawals and commits.
    epoch: [u32; 2],
    /// Why verbs is not in use, when it is not. It is empty while a pair works.
    why_no_pair: String,
    renewal: Renewal,
    appetite: Appetite,
    /// A broken pair is the end of the link.
    is_final: bool,
    is_sealed: bool,
}

/// How a handshake has left a link.
pub(crate) struct Beginning {
    /// The error is why there is none.
    pub pair: Result<VerbsLink, String>,
    pub has_tcp: bool,
    pub is_dialler: bool,
    pub eager_max: usize,
}

impl DualLink {
    /// `key` is the link's, for `alerts`.
    pub fn new(lanes: Box<TcpLink>, beginning: Beginning, alerts: Alerts, key: u64) -> Self {
        let Beginning { pair, has_tcp, is_dialler, eager_max } = beginning;
        let rest = Box::new(Rest {
            alerts,
            key,
            eager_max,
            has_alerted: false,
            standby: None,
            replay: Replay::default(),
            unsettled_from: None,
            epoch: [0; 2],
            why_no_pair: pair.as_ref().err().cloned().unwrap_or_default(),
            renewal: Renewal::new(is_dialler, pair.is_ok(), std::time::Instant::now()),
            appetite: Appetite::default(),
            is_final: false,
            is_sealed: false,
        });
        Self {
            inbound: if pair.is_ok() { Inbound::Pair } else { Inbound::Lanes },
            generation: pair.is_ok().into(),
            pair: pair.ok().map(Bundle::new),
            lanes_have_news: true,
            lanes_hold_frames: false,
            has_tcp,
            last_wr_id: 0,
            lanes: Some(lanes),
            rest,
        }
    }

    pub fn pair(&self) -> Option<&Bundle> {
        self.pair.as_ref()
    }

    pub fn has_had_a_pair(&self) -> bool {
        self.generation > 0
    }

    /// Whoever takes them may give them news.
    #[inline]
    pub fn lanes(&mut self) -> &mut TcpLink {
        self.lanes_have_news = true;
        self.tcp()
    }

    #[inline]
    fn tcp(&mut self) -> &mut TcpLink {
        self.lanes.as_mut().expect("they go only with the link")
    }

    fn tcp_ref(&self) -> &TcpLink {
        self.lanes.as_ref().expect("they go only with the link")
    }

    /// Has the worker call `shift`.
    #[cold]
    fn alert(&mut self) {
        if !std::mem::replace(&mut self.rest.has_alerted, true) {
            self.rest.alerts.raise(self.rest.key);
        }
    }

    /// The pair has news, which may be its end.
    pub fn look_at_pair(&mut self) {
        if self.pair.as_ref().is_some_and(Bundle::has_destroyed_any) && !self.rest.is_final {
            self.alert();
        }
    }
}
