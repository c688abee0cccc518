//! One thread's communication state.

mod active;
mod blocking;
mod collectives;
mod courtesy;
mod guests;
mod messages;
mod one_sided;
mod peers;
mod snapshots;
pub(crate) mod spin;
mod streams;
mod wait;

use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use courtesy::Courtesy;
use guests::Guests;
use selvedge_core::caches::STREAM_BYPASS;
use selvedge_transports::fork::{self, Birth};
use selvedge_transports::{AnyLink, Host, Network, note};
use spin::Spin;

use crate::region::{Hosting, Registry};
use crate::settings::Tuning;
use crate::stream::Streams;
use crate::team::Teams;
use crate::{Buffer, Completion, Error, ErrorKind, Request};

pub(crate) type Protocol = selvedge_core::Protocol<AnyLink, Buffer>;

/// How often a worker that is going away asks whether its last bytes have been acknowledged.
const SETTLE_POLL: Duration = Duration::from_millis(1);
/// Even with no time to linger, what an adapter has been given gets this long to arrive.
const LAST_FRAMES: Duration = Duration::from_millis(250);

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
/// to `SELVEDGE_LINGER` for unfinished sends and streams. If a peer is writing into a raw buffer
/// just then, it also waits for that chunk to end or the peer to die.
///
/// In a forked child, an inherited worker refuses every operation and makes no progress, and
/// dropping it leaves the parent's links alone.
pub struct Worker {
    pub(crate) network: ManuallyDrop<Network<Buffer>>,
    guests: Guests,
    pub(crate) spin: Spin,
    courtesy: Courtesy,
    /// The waker was used during a blocking call, and the next wait has to say so.
    woken: bool,
    /// Counts the blocking gets and fetches that had no need to wait.
    direct_reads: u8,
    linger: Duration,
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
        let bypass_from = network.host().config.bypass_from(STREAM_BYPASS);
        let streams = Streams::new(tuning, bypass_from, network.waker().clone(), birth);
        let teams = Teams::new(regions.clone());
        let hosting = Hosting::new(regions, network.waker().clone());
        Ok(Self {
            network: ManuallyDrop::new(network),
            guests: Guests { handlers: Default::default(), hosting, streams, teams },
            spin: Spin::new(tuning.spin),
            courtesy: Courtesy::default(),
            woken: false,
            direct_reads: 0,
            linger: tuning.linger,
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
        self.guests.serve(&mut self.network.protocol, just_one)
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
        self.network.protocol.next_finished().map(Completion::new)
    }

    /// Ends an operation early, whatever its peer is doing.
    ///
    /// The operation still has its one completion: success if it was done already, and otherwise
    /// [`ErrorKind::Cancelled`] with an [`Outcome`](crate::Outcome). That is ready on return,
    /// unless a peer on this host is just then writing into the buffer: it comes when that chunk
    /// ends or the peer dies. An RDMA read that is in flight ends first too, which needs only the
    /// peer's adapter, unless the peer has let its whole receive queue fill up. A cancelled receive leaves its message for another. Cancelling a close drops
    /// the link at once.
    pub fn cancel(&mut self, request: Request) {
        if !self.birth.is_inherited() {
            self.network.protocol.cancel(request, ErrorKind::Cancelled);
            self.guests.end_cancelled(&mut self.network.protocol);
            self.guests.hosting.forget_ended(&mut self.network.protocol);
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
    pub fn set_deadline(&mut self, request: Request, when: Instant) {
        self.network.protocol.set_deadline(request, when);
    }

    /// Ends every operation and link. Only completions are left afterwards.
    pub(crate) fn wind_down(&mut self) {
        self.network.stop_listening();
        self.guests.handlers.close();
        self.guests.streams.unbind_all();
        self.network.protocol.cancel_receives(ErrorKind::Closed);
        // Teams have to say that they are broken before the links close.
        self.guests.teams.serve(&mut self.network.protocol);
        self.guests.end_cancelled(&mut self.network.protocol);
        let linger = std::mem::take(&mut self.linger);
        let give_up = Instant::now() + linger;
        // A peer that has its end of a link already would take silence for a failure.
        self.wait_until(Some(linger), |worker| !worker.network.awaits_go());
        let mut unsettled = self.network.protocol.present_peers();
        self.network.protocol.close_all();
        loop {
            self.progress();
            unsettled.retain(|&peer| !self.network.is_settled(peer));
            if unsettled.is_empty() || Instant::now() >= give_up {
                break;
            }
            self.wait_until(Some(SETTLE_POLL), |worker| worker.network.is_settled(unsettled[0]));
        }
        for &peer in &unsettled {
            let name = self.network.protocol.name(peer);
            note!(
                Warn,
                "a worker ended with messages to {name} undelivered; close the link first, or raise SELVEDGE_LINGER"
            );
        }
        self.network.protocol.abandon_all();
        // An owned buffer can be leaked instead, but a raw one goes back to the program.
        self.wait_until(None, |worker| {
            let protocol = &mut worker.network.protocol;
            !(protocol.awaits_writer(Buffer::is_raw) || protocol.awaits_adapter())
        });
        let left = give_up.saturating_duration_since(Instant::now()).max(LAST_FRAMES);
        self.wait_until(Some(left), |worker| !worker.network.is_lingering());
        self.serve_guests(false);
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // A forked child shares the links with its parent, and must leave them alone.
        if !self.birth.is_inherited() {
            // Even after a panic the links go before the guests, whose memory they may be using.
            let wound_down = catch_unwind(AssertUnwindSafe(|| self.wind_down()));
            // SAFETY: the field is not used again.
            unsafe { ManuallyDrop::drop(&mut self.network) };
            wound_down.unwrap_or_else(|panic| resume_unwind(panic));
        }
    }
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Worker").field(self.address()).finish()
    }
}
