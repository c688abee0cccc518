//! The leader's threads in a one-sided test. The first is its own, and each other has a worker.

use std::sync::Barrier;
use std::time::{Duration, Instant};

use anyhow::Result;
use selvedge::{Peer, Placement, Worker};

use super::accesses::Lane;
use super::control::{self, Pass, hear, tell};
use super::leader::reach;
use super::memory::Slots;
use super::options::Buffers;
use super::regions::{self, exposed};
use super::seating::{Seating, joined};
use super::session::Session;

/// What one of the other threads keeps for a row. The fields are dropped in this order.
pub struct Hand {
    worker: Worker,
    slots: Slots,
    peer: Peer,
    placement: Placement,
    seating: Seating,
}

/// The leader's part at the start of a row. It gives the other threads' CPUs.
pub fn gather(
    session: &mut Session,
    follower: Peer,
    pass: &Pass,
    seating: &Seating,
    dials: Option<&str>,
) -> Result<Vec<Option<usize>>> {
    let address = regions::exchange(session, follower, pass, true, dials)?;
    let (context, key) = (&session.context, exposed(&session.exposed)?.theirs);
    for _ in 1..pass.threads {
        let hand = seating.apart(session.builder.clone(), pass.test, |placing| {
            let placement = placing.pin_thread()?;
            let mut worker = context.worker()?;
            let peer = reach(&mut worker, &address, dials)?;
            let attach = worker.attach(peer, key, 0);
            worker.wait_for(attach).result?;
            let slots = Slots::new(context, Buffers::Plain, 0, 0)?;
            Ok(Hand { worker, slots, peer, placement, seating: *seating })
        })?;
        session.thread_pool.push(hand);
    }
    tell(&mut session.worker, follower, &())?;
    Ok(session.thread_pool.iter().map(|hand| hand.placement.cpu()).collect())
}

/// The follower's part.
pub fn admit(
    session: &mut Session,
    leader: Peer,
    pass: &Pass,
    listens_at: Option<&str>,
) -> Result<()> {
    listens_at.map(|host_port| session.worker.listen(host_port)).transpose()?;
    regions::exchange(session, leader, pass, false, listens_at)?;
    hear::<()>(&mut session.worker, control::from(leader))?;
    session.worker.stop_listening();
    Ok(())
}

/// Gives the time from the first thread's start to the last one's end, once the target has checked
/// its memory.
pub fn run(session: &mut Session, follower: Peer, pass: Pass) -> Result<Duration> {
    let Session { worker, outgoing, thread_pool, context, .. } = session;
    let key = exposed(&session.exposed)?.theirs;
    let all_ready = &Barrier::new(thread_pool.len() + 1);
    let (start, end) = std::thread::scope(|scope| {
        let spawn = |(hand, index): (_, usize)| {
            let (Hand { worker, slots, peer, placement, seating }, context): (&mut _, _) =
                (hand, &*context);
            scope.spawn(move || {
                let ready = seating.move_to(placement.cpu());
                let ready = ready.and_then(|()| slots.fit(context, &pass, pass.slots()));
                time(
                    ready.map(|()| Lane { worker, slots, peer: *peer, key, index, pass }),
                    all_ready,
                )
            })
        };
        let others: Vec<_> = thread_pool.iter_mut().zip(1..).map(spawn).collect();
        let own = Lane { worker, slots: outgoing, peer: follower, key, index: 0, pass };
        others.into_iter().try_fold(time(Ok(own), all_ready)?, |(first, last), other| {
            joined(other).map(|(start, end)| (first.min(start), last.max(end)))
        })
    })?;
    tell(worker, follower, &())?;
    hear::<()>(worker, control::from(follower))?;
    Ok(end - start)
}

/// A thread that has failed still comes to the barrier, or the others would wait for good.
fn time(mut lane: Result<Lane<'_>>, all_ready: &Barrier) -> Result<(Instant, Instant)> {
    lane.iter_mut().for_each(Lane::prepare);
    all_ready.wait();
    let (mut lane, start) = (lane?, Instant::now());
    lane.run()?;
    let end = Instant::now();
    lane.check().map(|()| (start, end))
}
