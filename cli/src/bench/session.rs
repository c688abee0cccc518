//! One side's worker for one transport, with its idle peers and its memory.

use anyhow::{Result, bail};
use selvedge::{
    Address, Builder, Context, Envelope, MAX_TRY_SEND, Peer, Selector, Transport, Worker,
};

use super::control::{Pass, tell};
use super::memory::Slots;
use super::options::{Buffers, Unit};
use super::regions::Exposed;
use super::thread_pool::Hand;
use super::threaded::Threaded;
use super::trial::Trial;

/// The most messages in flight, as in `ucx_perftest`.
pub const WINDOW: usize = 64;

pub struct Session {
    /// Dropped before the slots, which its operations may still be using after an error.
    pub worker: Worker,
    /// The present row's engine, which is dropped before the slots for the same reason.
    pub threaded: Option<Threaded>,
    pub thread_pool: Vec<Hand>,
    pub exposed: Option<Exposed>,
    /// The leader's gets land here too.
    pub outgoing: Slots,
    pub incoming: Slots,
    pub idle: Vec<Worker>,
    /// Held to the session's transport.
    pub builder: Builder,
    pub context: Context,
}

/// An error with the reason if this process cannot use `transport`.
pub fn require(builder: Builder, transport: Transport) -> Result<()> {
    match why_unusable(builder, transport) {
        Some(why) => bail!("{transport} is unusable: {why}"),
        None => Ok(()),
    }
}

pub fn why_unusable(builder: Builder, transport: Transport) -> Option<String> {
    match builder.build() {
        Ok(context) => {
            context.transports().into_iter().find(|each| each.transport == transport)?.unusable
        }
        Err(error) => Some(error.to_string()),
    }
}

/// A worker of this process, with a real link that has carried a message to `address`.
pub fn idle_peer(
    context: &Context,
    address: &Address,
    mut drive_other: impl FnMut(),
) -> Result<Worker> {
    let mut idle = context.worker()?;
    let peer = idle.peer(address);
    idle.send(Envelope::new(peer, 0).synchronous(), vec![0; 8], 0);
    loop {
        drive_other();
        idle.progress();
        if let Some(sent) = idle.next_completion() {
            sent.result?;
            return Ok(idle);
        }
    }
}

/// Whether a try-send takes a message of this length, and sends it as `send` would.
pub fn can_try(worker: &Worker, peer: Peer, size: usize) -> bool {
    let eager_max = worker.path(peer).and_then(|path| path.sizes.first()?.to);
    size <= MAX_TRY_SEND && Some(size) <= eager_max
}

impl Session {
    pub fn open(
        builder: Builder,
        transport: Transport,
        idle_peers: u16,
        trial: Option<Trial>,
    ) -> Result<Self> {
        let builder = trial.into_iter().fold(builder, |builder, trial| trial.impose(builder));
        let builder = builder.force("transports", transport);
        let context = builder.clone().build()?;
        let none = || Slots::new(&context, Buffers::Plain, 0, 0);
        let (outgoing, incoming) = (none()?, none()?);
        let mut session = Self {
            worker: context.worker()?,
            threaded: None,
            thread_pool: Vec::new(),
            exposed: None,
            outgoing,
            incoming,
            idle: Vec::new(),
            builder,
            context,
        };
        (0..idle_peers).try_for_each(|_| session.add_idle_peer())?;
        Ok(session)
    }

    fn add_idle_peer(&mut self) -> Result<()> {
        let receive = self.worker.receive_vec(Selector::any(), 0);
        let address = self.worker.address().clone();
        let idle = idle_peer(&self.context, &address, || _ = self.worker.progress())?;
        self.worker.wait_for(receive).result?;
        self.idle.push(idle);
        Ok(())
    }

    /// Lets go of what the last row had.
    pub fn end_row(&mut self) -> Result<()> {
        self.thread_pool.clear();
        self.exposed = None;
        self.use_engine(None)
    }

    /// Replaces the engine. The slots go too, since shared ones belong to one context.
    pub fn use_engine(&mut self, threaded: Option<Threaded>) -> Result<()> {
        self.threaded = threaded;
        for slots in [&mut self.outgoing, &mut self.incoming] {
            *slots = Slots::new(&self.context, Buffers::Plain, 0, 0)?;
        }
        Ok(())
    }

    /// Lets the leader start its pass.
    pub fn say_ready(&mut self, leader: Peer) -> Result<()> {
        tell(&mut self.worker, leader, &())
    }

    /// Gets the memory ready for a pass. No operation may be pending.
    pub fn prepare(&mut self, pass: &Pass, leads: bool) -> Result<()> {
        let context = self.threaded.as_ref().map_or(&self.context, |threaded| &threaded.context);
        let both_ways = pass.test.unit() == Unit::Nanoseconds;
        for (slots, sends) in [(&mut self.outgoing, true), (&mut self.incoming, false)] {
            slots.fit(context, pass, if both_ways || sends == leads { pass.slots() } else { 0 })?;
        }
        Ok(())
    }
}
