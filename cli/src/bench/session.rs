//! One side's worker for one transport, with its idle peers and its memory.

use anyhow::{Result, bail};
use selvedge::{Builder, Context, Envelope, MAX_TRY_SEND, Peer, Selector, Transport, Worker};

use super::control::Pass;
use super::memory::Slots;
use super::options::{Buffers, Test};

/// The most messages in flight, as in `ucx_perftest`.
pub const WINDOW: usize = 64;
/// Checked messages need a slot each, and get fewer slots once they would take more than this.
const CHECKED_BYTES: usize = 8 << 20;

pub struct Session {
    /// Dropped before the slots, which its operations may still be using after an error.
    pub worker: Worker,
    pub outgoing: Slots,
    pub incoming: Slots,
    idle: Vec<Worker>,
    context: Context,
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

impl Session {
    pub fn open(builder: Builder, transport: Transport, idle_peers: u16) -> Result<Self> {
        let context = builder.force("transports", transport).build()?;
        let none = || Slots::new(&context, Buffers::Plain, 0, 0);
        let (outgoing, incoming) = (none()?, none()?);
        let mut session =
            Self { worker: context.worker()?, outgoing, incoming, idle: Vec::new(), context };
        (0..idle_peers).try_for_each(|_| session.add_idle_peer())?;
        Ok(session)
    }

    /// The peer is a worker of this process, with a real link that has carried a message.
    fn add_idle_peer(&mut self) -> Result<()> {
        let mut idle = self.context.worker()?;
        let peer = idle.peer(self.worker.address());
        idle.send(Envelope::new(peer, 0).synchronous(), vec![0; 8], 0);
        let receive = self.worker.receive_vec(Selector::any(), 0);
        let sent = loop {
            self.worker.progress();
            idle.progress();
            if let Some(sent) = idle.next_completion() {
                break sent;
            }
        };
        sent.result?;
        self.worker.wait_for(receive).result?;
        self.idle.push(idle);
        Ok(())
    }

    /// Whether a try-send takes a message of this length, and sends it as `send` would.
    pub fn can_try(&self, peer: Peer, size: usize) -> bool {
        let eager_max = self.worker.path(peer).and_then(|path| path.sizes.first()?.to);
        size <= MAX_TRY_SEND && Some(size) <= eager_max
    }

    /// Gets the memory ready for a pass. No operation may be pending.
    pub fn prepare(&mut self, pass: &Pass, leads: bool) -> Result<()> {
        let count = match pass.test {
            Test::Rate | Test::Bandwidth if pass.verify => {
                (CHECKED_BYTES / pass.size.max(1)).clamp(1, WINDOW)
            }
            _ => 1,
        };
        for (slots, sends) in [(&mut self.outgoing, true), (&mut self.incoming, false)] {
            let count = if pass.test == Test::Latency || sends == leads { count } else { 0 };
            if (slots.kind, slots.size, slots.count) != (pass.buffers, pass.size, count) {
                // The old memory goes first, since both might not fit.
                *slots = Slots::new(&self.context, pass.buffers, 0, 0)?;
                *slots = Slots::new(&self.context, pass.buffers, pass.size, count)?;
            }
        }
        Ok(())
    }
}
