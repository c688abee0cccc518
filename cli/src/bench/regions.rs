//! The memory that the one-sided tests aim at, and its owner's part in a pass.
//!
//! A region has a lane for each initiating thread, and a lane has a slot for each checked message
//! in flight.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use selvedge::{Access, Peer, Region, RemoteKey, Rights};
use serde::{Deserialize, Serialize};

use super::control::{self, Pass, hear, tell};
use super::memory::{PAGE, check, fill};
use super::options::Test;
use super::rally::Rally;
use super::session::{Session, WINDOW};

pub const WORD: usize = size_of::<u64>();
/// Two cache lines, which some processors fetch as a pair.
const APART: usize = 128;
const LOOK_AT_PEER_EVERY: Duration = Duration::from_millis(100);

/// This side's region for the present row, and the key to the other's.
pub struct Exposed {
    region: Region,
    pub theirs: RemoteKey,
}

#[derive(Serialize, Deserialize)]
struct Offer {
    key: u64,
    /// For the leader's other threads. Empty between hosts, where they dial.
    address: String,
}

impl Pass {
    pub fn offset(&self, lane: usize, slot: usize) -> u64 {
        let stride =
            (self.size + WORD).next_multiple_of(if self.size < PAGE { APART } else { PAGE });
        ((lane * Self { verify: true, ..*self }.slots() + slot) * stride) as u64
    }

    /// Just after the first slot, so that a short put and its signal share a cache line.
    fn signal_offset(&self) -> u64 {
        self.size.next_multiple_of(WORD) as u64
    }
}

/// The number of the message that a get finds in a slot.
pub fn resident(lane: usize, slot: usize) -> u64 {
    (lane * WINDOW + slot) as u64
}

/// Marks the last put of a pass, so that no earlier one can be taken for it.
pub fn mark_as_last(bytes: &mut [u8]) {
    bytes.iter_mut().take(WORD).for_each(|byte| *byte = !*byte);
}

/// Both sides do this at the start of a row. It gives the other's address.
pub fn exchange(
    session: &mut Session,
    peer: Peer,
    pass: &Pass,
    leads: bool,
    meets_at: Option<&str>,
) -> Result<String> {
    let is_target = !leads || pass.test == Test::PutLatency;
    let len = if is_target { pass.offset(pass.threads.into(), 0) as usize } else { WORD };
    let region = session.context.allocate_region(len, Rights::ALL)?;
    let worker = &mut session.worker;
    let address = control::unless_remote(worker.address(), meets_at);
    tell(worker, peer, &Offer { key: region.key().to_bits(), address })?;
    let Offer { key, address } = hear(worker, control::from(peer))?;
    let theirs = RemoteKey::from_bits(key);
    let attach = worker.attach(peer, theirs, 0);
    worker.wait_for(attach).result?;
    session.exposed = Some(Exposed { region, theirs });
    Ok(address)
}

pub fn exposed(exposed: &Option<Exposed>) -> Result<&Exposed> {
    exposed.as_ref().context("the test has no region")
}

/// The target's part. It only waits for a message, so it sleeps unless the accesses need it.
pub fn host(session: &mut Session, leader: Peer, pass: &Pass) -> Result<()> {
    let Session { worker, exposed: ours, incoming, .. } = session;
    let region = &exposed(ours)?.region;
    // SAFETY: the slot exists, and no operation uses it.
    let bytes = unsafe { incoming.bytes(0) };
    let lanes = 0..usize::from(pass.threads);
    for (lane, slot) in lanes.clone().flat_map(|lane| (0..pass.slots()).map(move |at| (lane, at))) {
        match pass.test {
            Test::GetLatency | Test::GetBandwidth => fill(bytes, resident(lane, slot)),
            _ => bytes.fill(0),
        }
        region.write(pass.offset(lane, slot), bytes)?;
    }
    tell(worker, leader, &())?;
    hear::<()>(worker, control::from(leader))?;
    for (lane, offset) in lanes.map(|lane| (lane, pass.offset(lane, 0))) {
        match pass.test {
            Test::PutRate | Test::PutBandwidth => {
                region.read(offset, bytes)?;
                mark_as_last(bytes);
                check(bytes, resident(lane, 0)).context("the last put is not in the region")?;
            }
            Test::AtomicRate => {
                let (arrived, count) = (region.atomic_u64(offset)?.load(Acquire), pass.count);
                ensure!(arrived == count, "{arrived} of {count} additions arrived");
            }
            _ => {}
        }
    }
    tell(worker, leader, &())
}

/// A ping-pong of puts, each with a signal that the other side watches for.
pub struct Signalled<'a> {
    session: &'a mut Session,
    peer: Peer,
    access: Access,
    pass: Pass,
}

impl<'a> Signalled<'a> {
    /// Call it before the other side may start.
    pub fn reset(session: &Session, pass: &Pass) -> Result<()> {
        exposed(&session.exposed)?.region.atomic_u64(pass.signal_offset())?.store(0, Release);
        Ok(())
    }

    pub fn new(session: &'a mut Session, peer: Peer, pass: Pass) -> Result<Self> {
        let access = Access::new(peer, exposed(&session.exposed)?.theirs, 0);
        Ok(Self { session, peer, access: access.signal(pass.signal_offset(), 1), pass })
    }
}

impl Rally for Signalled<'_> {
    type Sending = ();

    #[inline(always)]
    fn serve(&mut self, number: u64) -> Result<()> {
        // SAFETY: the slot exists, and a blocking put only borrows it for the call.
        let bytes = unsafe { self.session.outgoing.bytes(0) };
        if self.pass.verify {
            fill(bytes, number);
        }
        Ok(self.session.worker.put_blocking(self.access, bytes)?)
    }

    #[inline(always)]
    fn take(&mut self, number: u64, (): ()) -> Result<()> {
        let Session { worker, exposed: ours, incoming, .. } = self.session;
        let region = &exposed(ours)?.region;
        worker.watch(region, self.pass.signal_offset(), number / 2 + 1, 0);
        // A watch names no peer, so it would outlast the other side.
        let watched = loop {
            if let Some(completion) = worker.next_completion() {
                break completion;
            }
            if !worker.wait(Some(LOOK_AT_PEER_EVERY)) {
                worker.probe(control::from(self.peer))?;
            }
        };
        watched.result?;
        if !self.pass.verify {
            return Ok(());
        }
        // SAFETY: the slot exists, and no operation uses it.
        let bytes = unsafe { incoming.bytes(0) };
        region.read(0, bytes)?;
        check(bytes, number)
    }
}
