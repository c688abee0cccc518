//! Each side's part in one pass of each test.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use selvedge::Peer;

use super::control::{self, Order, Pass, hear, tell};
use super::handles::Handled;
use super::options::{Test, Unit};
use super::overlap::{self, Computation, Times};
use super::rally::{ping, pong};
use super::regions::{self, Signalled};
use super::session::Session;
use super::streams::Streamed;
use super::traffic::Tagged;
use super::{active, thread_pool};

/// What the passes of one row keep, beside their length.
#[derive(Default)]
pub struct Samples {
    /// Round trips in ns, which a pass adds while there is room.
    pub trips: Vec<u64>,
    /// Of the last pass of `overlap`.
    pub times: Option<Times>,
    computation: Computation,
}

/// Gives the time from the first send until the follower is known to have every message.
pub fn lead(
    session: &mut Session,
    peer: Peer,
    pass: Pass,
    samples: &mut Samples,
) -> Result<Duration> {
    session.prepare(&pass, true)?;
    if pass.test == Test::PutLatency {
        Signalled::reset(session, &pass)?;
    }
    tell(&mut session.worker, peer, &Order::Run(pass))?;
    hear::<()>(&mut session.worker, control::from(peer))?;
    let (count, trips) = (pass.count, &mut samples.trips);
    let start = Instant::now();
    match (pass.test, pass.verify) {
        (Test::Latency, _) => ping(Tagged::new(session, peer, pass), count, trips)?,
        (Test::Rate | Test::Bandwidth, true) => session.flood::<true, false>(peer, pass)?,
        (Test::Rate | Test::Bandwidth, false) => session.flood::<false, false>(peer, pass)?,
        (Test::ActiveLatency, _) => active::ping(session, peer, pass, trips)?,
        (Test::ActiveRate, true) => session.flood::<true, true>(peer, pass)?,
        (Test::ActiveRate, false) => session.flood::<false, true>(peer, pass)?,
        (Test::StreamLatency, _) => ping(Streamed::new(session, &pass)?, count, trips)?,
        (Test::StreamBandwidth, _) => Streamed::new(session, &pass)?.write(count)?,
        (Test::EngineLatency, _) => ping(Handled::new(session, pass)?, count, trips)?,
        (Test::Overlap, _) => {
            samples.times = Some(overlap::sample(session, pass, &mut samples.computation)?);
        }
        (Test::PutLatency, _) => ping(Signalled::new(session, peer, pass)?, count, trips)?,
        (Test::PutRate | Test::PutBandwidth | Test::AtomicRate, _)
        | (Test::GetLatency | Test::GetBandwidth, _) => {
            return thread_pool::run(session, peer, pass);
        }
    }
    if let Unit::MillionsPerSecond | Unit::GigabytesPerSecond = pass.test.unit() {
        let arrived: u64 = hear(&mut session.worker, control::from(peer))?;
        ensure!(arrived == count, "{arrived} of {count} messages arrived");
    }
    Ok(start.elapsed())
}

/// `sender` is where the messages come from: `leader`, or else its engine.
pub fn follow(session: &mut Session, leader: Peer, sender: Peer, pass: Pass) -> Result<()> {
    session.prepare(&pass, false)?;
    if pass.test == Test::PutLatency {
        Signalled::reset(session, &pass)?;
    }
    // The others say so once their handlers or their regions are ready.
    if !(matches!(pass.test, Test::ActiveLatency | Test::ActiveRate) || pass.test.has_lanes()) {
        session.say_ready(leader)?;
    }
    let count = pass.count;
    let arrived = match pass.test {
        Test::Latency => return pong(Tagged::new(session, leader, pass), count),
        Test::Rate | Test::Bandwidth if pass.verify => session.absorb::<true>(leader, pass)?,
        Test::Rate | Test::Bandwidth => session.absorb::<false>(leader, pass)?,
        Test::ActiveLatency => return active::receive::<true>(session, leader, pass).map(drop),
        Test::ActiveRate => active::receive::<false>(session, leader, pass)?,
        Test::StreamLatency => return pong(Streamed::new(session, &pass)?, count),
        Test::StreamBandwidth => Streamed::new(session, &pass)?.read(count)?,
        Test::EngineLatency => return pong(Handled::new(session, pass)?, count),
        Test::Overlap => return overlap::receive(session, sender, &pass),
        Test::PutLatency => return pong(Signalled::new(session, leader, pass)?, count),
        Test::PutRate
        | Test::PutBandwidth
        | Test::AtomicRate
        | Test::GetLatency
        | Test::GetBandwidth => return regions::host(session, leader, &pass),
    };
    tell(&mut session.worker, leader, &arrived)
}
