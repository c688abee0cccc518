//! One thread's communication state.

mod active;
mod blocking;
mod blocking_collectives;
mod collectives;
mod guests;
mod hold_off;
mod leaving;
mod messages;
mod metrics;
mod one_sided;
mod pacer;
mod peers;
mod sharing;
mod snapshots;
mod streams;
mod wait;

use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::polling::spin::Spin;
use crate::polling::yield_policy::YieldPolicy;
use guests::Guests;
use hold_off::HoldOff;
use pacer::Pacer;
use selvedge_core::Queue;
use selvedge_core::caches::STREAM_BYPASS;
use selvedge_transports::fork::{self, Birth};
use selvedge_transports::{Host, Network};

use crate::region::{Hosting, Registry};
use crate::settings::Tuning;
use crate::stream::Streams;
use crate::team::Teams;
use crate::{Buffer, Completion, Error, ErrorKind, Request, Status};

/// One thread's end of the network. It can move between threads, but not be shared by them.
///
/// Nothing happens unless the worker is driven, by [`progress`](Self::progress),
/// [`wait`](Self::wait) or a blocking call. That includes accepting peers.
///
/// Non-blocking calls never fail. They take a buffer and a token, and end in a [`Completion`]
/// that hands both back.
///
/// ```
/// use selvedge::{Context, Envelope, Selector};
///
/// let mut worker = Context::new()?.worker()?;
/// let myself = worker.peer(&worker.address().clone());
/// worker.receive(Selector::tag(1), Vec::with_capacity(64), 10);
/// worker.send(Envelope::new(myself, 1), b"ping".to_vec(), 20);
///
/// let mut pending = 2;
/// while pending > 0 {
///     worker.wait(None);
///     while let Some(completion) = worker.next_completion() {
///         completion.result?;
///         assert_eq!(completion.buffer.into_vec(), b"ping");
///         pending -= 1;
///     }
/// }
/// # Ok::<(), selvedge::Error>(())
/// ```
///
/// Dropping a worker ends its receives with [`ErrorKind::Closed`], and closes its links. It waits up
/// to `SELVEDGE_LINGER` for unfinished sends and streams, and [`finish`](Self::finish) says what
/// that left undelivered. If a peer is writing into a buffer just then, it also waits for that
/// chunk to end, unless the peer has been stopped.
///
/// In a forked child, an inherited worker refuses every operation and makes no progress, and
/// dropping it leaves the parent's links alone.
pub struct Worker {
    pub(crate) network: ManuallyDrop<Network<Buffer>>,
    guests: Guests,
    pub(crate) spin: Spin,
    yield_policy: YieldPolicy,
    /// The waker was used during a blocking call, and the next wait has to say so.
    woken: bool,
    hold_off: HoldOff,
    pacer: Pacer,
    linger: Duration,
    made_at: Instant,
    pub(crate) join_timeout: Duration,
    pub(crate) birth: Birth,
    not_sync: PhantomData<Cell<()>>,
}

impl Worker {
    pub(crate) fn new(
        host: Arc<Host>,
        regions: Arc<Registry>,
        tuning: &Tuning,
        numa_node: Option<usize>,
    ) -> Result<Self, Error> {
        let (birth, network) = (Birth::now(), Network::new(host, tuning.budget, numa_node)?);
        let bypass = network.host().config.bypass(STREAM_BYPASS);
        let streams = Streams::new(tuning, bypass, network.waker().clone(), birth);
        let teams = Teams::new(regions.clone());
        let hosting =
            Hosting::new(regions, network.waker().clone(), network.host().config.kernel_copy);
        Ok(Self {
            network: ManuallyDrop::new(network),
            guests: Guests {
                handlers: Default::default(),
                hosting,
                streams,
                teams,
                holds_handlers: false,
            },
            spin: Spin::new(tuning.spin),
            yield_policy: YieldPolicy::NEW,
            woken: false,
            hold_off: HoldOff::default(),
            pacer: Pacer::default(),
            linger: tuning.linger,
            made_at: Instant::now(),
            join_timeout: tuning.join_timeout,
            birth,
            not_sync: PhantomData,
        })
    }

    /// Does a bounded amount of work without waiting, and says whether there was any.
    #[inline]
    pub fn progress(&mut self) -> bool {
        !self.birth.is_inherited() && self.network.progress() | self.serve_guests(false)
    }

    #[inline(always)]
    fn serve_guests(&mut self, just_one: bool) -> bool {
        self.network.protocol.needs_above() && self.serve_each_guest(just_one)
    }

    #[inline(never)]
    fn serve_each_guest(&mut self, just_one: bool) -> bool {
        if self.network.protocol.take_summons() {
            self.answer_inspectors();
        }
        self.guests.serve(&mut self.network, just_one)
    }

    /// Starts an operation that is given no buffer.
    #[inline(always)]
    fn start(
        &mut self,
        token: u64,
        start: impl FnOnce(&mut Network<Buffer>) -> Request,
    ) -> Request {
        if self.birth.is_inherited() {
            self.refuse(Buffer::default(), token)
        } else {
            start(&mut self.network)
        }
    }

    /// What a forked child gets for any operation.
    #[cold]
    fn refuse(&mut self, buffer: Buffer, token: u64) -> Request {
        self.network.protocol.refuse(token, buffer, fork::inherited())
    }

    /// Takes the oldest completion. It makes no progress itself.
    #[inline(always)]
    pub fn next_completion(&mut self) -> Option<Completion> {
        self.network.protocol.next_finished_as(Completion::new)
    }

    /// For bindings: the oldest completion's request, token and status, only if it has succeeded with a
    /// raw buffer, so that there is nothing to hand back, and its token `is_wanted`.
    #[doc(hidden)]
    #[inline(always)]
    pub fn next_raw_completion(
        &mut self,
        is_wanted: impl Fn(u64) -> bool,
    ) -> Option<(Request, u64, Status)> {
        self.network.protocol.next_raw(is_wanted)
    }

    /// For bindings: whether [`next_completion`](Self::next_completion) would give one.
    #[doc(hidden)]
    #[inline(always)]
    pub fn has_completion(&self) -> bool {
        self.network.protocol.has_finished(Queue::PROGRAM)
    }

    /// Ends an operation early, whatever its peer is doing.
    ///
    /// The operation still has its one completion: success if it was done already, and otherwise
    /// [`ErrorKind::Cancelled`] with an [`Outcome`](crate::Outcome). That is ready on return,
    /// unless a peer on this host is just then writing into the buffer: it comes when that chunk
    /// ends, or within milliseconds if the peer has been stopped. An RDMA read that is in flight
    /// ends first too, which needs only the peer's adapter, unless the peer has let its whole
    /// receive queue fill up. A cancelled receive leaves its message for another. Cancelling a
    /// close drops the link at once.
    ///
    /// The buffer of a cancelled receive may be partly overwritten. If a stopped peer was writing
    /// into a `SharedBuffer`, the buffer may come back on other physical pages. That matters only
    /// if the program has pinned it for a device itself.
    pub fn cancel(&mut self, request: Request) {
        if !self.birth.is_inherited() {
            self.network.protocol.cancel(request, ErrorKind::Cancelled);
            self.guests.end_cancelled(&mut self.network);
        }
    }

    /// Cancels a receive that no message has matched yet, and says whether it was one.
    ///
    /// Its buffer is then untouched, as `MPI_Cancel` requires. Any other operation goes on.
    #[must_use = "if this gives false, the operation goes on"]
    pub fn cancel_unmatched(&mut self, request: Request) -> bool {
        !self.birth.is_inherited() && self.network.protocol.cancel_unmatched(request)
    }

    /// Has any operation cancelled at `when`, with [`ErrorKind::TimedOut`]. It replaces an
    /// earlier deadline.
    ///
    /// The error names the operation, its peer and what it was waiting for.
    pub fn set_deadline(&mut self, request: Request, when: Instant) {
        self.network.protocol.set_deadline(request, when);
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Worker").field(self.address()).finish()
    }
}
