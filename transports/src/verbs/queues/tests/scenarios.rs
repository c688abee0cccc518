//! Cases that random ones reach too seldom, or cannot judge.

use std::time::Duration;

use selvedge_core::frame::{Header, kind};
use selvedge_core::link::Put;
use selvedge_core::remote::Way;

use super::super::{MAX_BODY, POLL_BATCH, Plan};
use super::node::PATIENCE;
use super::world::{Weather, World};

const FRAGMENT: u32 = 1 << 7;

fn two_workers(plan: Plan) -> World {
    World::new(Weather::Fair, 1, &[plan; 2])
}

fn connect(world: &mut World) -> usize {
    world.connect([0, 1], [220; 2], 1 << 20)
}

fn frame(claimed: usize, len: usize) -> Vec<u8> {
    [&Header::new(kind::EAGER, 0, 0).with_body_len(claimed).to_bytes()[..], &vec![0; len]].concat()
}

#[test]
fn each_violation_ends_its_own_connection() {
    let plan = Plan::within(usize::MAX);
    let long_fragment = (FRAGMENT, frame(MAX_BODY + 1, 8000));
    // Each with the number of sound frames before it.
    let violations = [
        ("another's label", 0, vec![(1 << 8, frame(0, 0))]),
        ("nobody's label", 0, vec![(9 << 8, frame(0, 0))]),
        ("unearned credit", 0, vec![(1, Vec::new())]),
        ("half a header", 0, vec![(0, vec![0; 12])]),
        ("half a body", 0, vec![(0, frame(9, 8))]),
        ("half a second frame", 1, vec![(0, [frame(0, 0), frame(9, 8)].concat())]),
        ("too long a frame", 0, vec![long_fragment; 3]),
        ("too long a packet", 0, vec![(0, frame(plan.buffer, plan.buffer))]),
        (
            "too many packets",
            plan.window as usize,
            vec![(0, frame(0, 0)); plan.window as usize + 1],
        ),
    ];
    for (name, sound, packets) in violations {
        let mut world = two_workers(plan);
        let [victim, bystander] = [0; 2].map(|_| connect(&mut world));
        // Otherwise the honest peer would end the connection, over credit that it never earned.
        world.stall(victim, true);
        packets.iter().for_each(|(immediate, bytes)| world.inject(victim, *immediate, bytes));
        world.inject(victim, 0, &frame(0, 0));
        world.nodes[0].queue_set.drain();
        world.ends[bystander ^ 1].backlog.push_back((8, false));
        world.run(Duration::from_secs(1));
        assert!(world.ends[victim].is_gone, "{name} was forgiven");
        assert_eq!(world.ends[victim].received, sound, "a frame came after {name}");
        assert_eq!(world.ends[bystander].received, 1, "after {name}");
        world.finish();
    }
}

fn serve_one_beside_stalled_peers(mut world: World, stalled: usize) {
    let healthy = connect(&mut world);
    for _ in 0..stalled {
        let at = connect(&mut world);
        world.stall(at, true);
        world.ends[at].backlog.extend([(1000, false); 100]);
        world.put_backlog(at);
    }
    world.run(Duration::ZERO);
    world.ends[healthy].backlog.extend([(MAX_BODY, true), (0, true), (1000, false)].repeat(10));
    world.start_read(healthy, 10_000);
    [Way::Get, Way::Put].into_iter().for_each(|way| world.queue_access(healthy, way, 1000, false));
    world.serve(healthy);
    world.nodes[0].is_asleep = false;
    world.run(Duration::ZERO);
    world.check_rest();
    world.finish();
}

#[test]
fn stalled_peers_that_hold_every_shared_entry_do_not_starve_a_healthy_one() {
    let (least, most) = (Plan::within(0), Plan::within(usize::MAX));
    serve_one_beside_stalled_peers(two_workers(least), least.connections as usize - 1);
    serve_one_beside_stalled_peers(two_workers(most), 300);
}

#[test]
fn a_queue_set_takes_no_more_connections_than_its_completion_queue_has_entries_for() {
    let plan = Plan::within(0);
    let mut world = two_workers(plan);
    while world.nodes[0].queue_set.next_id().is_some() {
        let at = connect(&mut world);
        world.stall(at, true);
        world.ask_epoch(at);
        world.queue_access(at, Way::Put, 10_000, false);
        world.serve(at);
    }
    assert_eq!(world.ends.len(), 2 * plan.connections as usize);
    // Every request now completes before the next poll.
    for at in (0..world.ends.len()).step_by(2) {
        world.harm(at);
        world.fabric.borrow_mut().fail_oldest(at);
        while world.fabric.borrow_mut().step(at) {}
    }
    world.finish();
}

#[test]
fn a_read_that_overtakes_the_epochs_write_misses_no_withdrawal() {
    for seed in 0..200 {
        let mut world = World::new(Weather::Fair, seed, &[Plan::within(0); 2]);
        let at = connect(&mut world);
        world.ask_epoch(at);
        while world.fabric.borrow_mut().step(at) {
            world.withdraw(at ^ 1);
        }
        world.finish();
    }
}

/// Nine connections each send 60 packets to a stopped worker, whose queue holds 512.
fn overfilled() -> (World, Vec<usize>) {
    let mut world = two_workers(Plan::within(usize::MAX));
    let ends: Vec<_> = (0..9).map(|_| connect(&mut world)).collect();
    world.nodes[1].is_stopped = true;
    for &at in &ends {
        world.ends[at].backlog.extend([(8, false); 60]);
        world.put_backlog(at);
        world.nodes[0].is_asleep = false;
        world.run(Duration::ZERO);
    }
    assert!(world.fabric.borrow().pairs[ends[8]].unended().count() > 0, "the queue is not full");
    (world, ends)
}

#[test]
fn a_sender_that_leaves_waits_for_refused_messages_but_not_for_a_refused_close() {
    let (mut world, ends) = overfilled();
    let indexes = [ends[0], ends[8]].map(|at| world.ends[at].index);
    for (at, index) in [ends[0], ends[8]].into_iter().zip(indexes) {
        // The model's owners know only messages.
        world.ends[at ^ 1].is_forged = true;
        assert_eq!(
            world.nodes[0].queue_set.put_close(index, Header::new(kind::CLOSE, 0, 0)),
            Put::Sent
        );
    }
    let state = |world: &mut World| {
        world.run(2 * PATIENCE);
        let queue_set = &mut world.nodes[0].queue_set;
        indexes.map(|index| (queue_set.is_delivering(index), queue_set.could_lose(index)))
    };
    assert_eq!(state(&mut world), [(false, false), (true, true)]);
    world.nodes[1].is_stopped = false;
    assert_eq!(state(&mut world), [(false, false); 2]);
    assert_eq!(world.ends[ends[8] ^ 1].received, 61);
}

#[test]
fn a_sender_that_leaves_stops_waiting_when_its_path_fails_and_knows_of_the_loss() {
    let (mut world, ends) = overfilled();
    let index = world.ends[ends[8]].index;
    assert!(world.nodes[0].queue_set.is_delivering(index));
    world.fabric.borrow_mut().fail_oldest(ends[8]);
    let queue_set = &mut world.nodes[0].queue_set;
    queue_set.drain();
    assert!(!queue_set.is_delivering(index) && queue_set.could_lose(index));
}

#[test]
fn a_frame_that_was_taken_needs_no_credit_from_a_stopped_peer() {
    let mut world = two_workers(Plan::within(usize::MAX));
    let at = connect(&mut world);
    world.nodes[1].is_stopped = true;
    // One short packet leaves an odd amount of credit for frames of two.
    world.ends[at].backlog.push_back((0, false));
    world.ends[at].backlog.extend([(MAX_BODY, false); 40]);
    world.run(Duration::ZERO);
    let (end, queue_set) = world.parts(at);
    queue_set.is_delivering(end.index);
    world.run(Duration::ZERO);
    let (end, queue_set) = world.parts(at);
    assert!(
        !(end.backlog.is_empty()
            || queue_set.is_delivering(end.index)
            || queue_set.could_lose(end.index))
    );
}

#[test]
fn everything_behind_a_stopped_peers_full_queue_is_cancelled_at_once_and_no_message_is_lost() {
    let (mut world, ends) = overfilled();
    let at = ends[8];
    (0..8).for_each(|_| world.update(at));
    for (len, is_pinned) in [(8, false), (20_000, true), (1 << 20, true)] {
        for way in [Way::Get, Way::Put] {
            world.queue_access(at, way, len, is_pinned);
            world.serve(at);
            world.run(Duration::ZERO);
            assert!(world.cancel_access(at, world.ends[at].accesses.len() - 1));
        }
    }
    while !world.ends[at].counter.fetching.is_empty() {
        world.cancel_any_fetch(at);
    }
    world.start_read(at, 300_000);
    world.run(Duration::ZERO);
    world.stop_read(at, 0);
    assert!(world.ends[at].reads.is_empty(), "the adapter keeps the read's buffer");
    world.run(2 * PATIENCE);
    world.nodes[1].is_stopped = false;
    world.run(Duration::ZERO);
    assert!(ends.iter().all(|at| world.ends[at ^ 1].received == 60));
    world.finish();
}

/// Cancels a read, a get or a put whose buffer the adapter has, on a path that has fallen silent.
fn cancelled_in_silence(way: Option<Way>) -> (World, usize) {
    let mut world = two_workers(Plan::within(usize::MAX));
    let at = connect(&mut world);
    world.stall(at, true);
    if let Some(way) = way {
        world.queue_access(at, way, 300_000, true);
        world.serve(at);
        assert!(!world.cancel_access(at, 0));
    } else {
        world.start_read(at, 300_000);
        world.stop_read(at, 0);
    }
    world.run(PATIENCE / 2);
    assert!(world.ends[at].is_busy());
    (world, at)
}

#[test]
fn a_dead_path_keeps_a_cancelled_buffer_only_for_so_long() {
    for way in [None, Some(Way::Get), Some(Way::Put)] {
        let (mut world, at) = cancelled_in_silence(way);
        world.harm(at);
        world.run(PATIENCE);
        assert!(world.ends[at].is_gone && !world.ends[at].is_busy(), "{way:?}");
        world.finish();
    }
}

#[test]
fn a_path_that_answers_in_time_outlives_a_cancellation() {
    for way in [None, Some(Way::Get), Some(Way::Put)] {
        let (mut world, at) = cancelled_in_silence(way);
        world.stall(at, false);
        // The worker is not driven until long after the answer has come.
        while world.fabric.borrow_mut().step(at) {}
        world.pass_time(world.now + 2 * PATIENCE);
        world.run(2 * PATIENCE);
        assert!(!(world.ends[at].is_gone || world.ends[at].is_busy()), "{way:?}");
        world.finish();
    }
}

#[test]
fn a_read_waits_only_for_the_sends_that_came_before_it() {
    let mut world = two_workers(Plan::within(usize::MAX));
    let at = connect(&mut world);
    world.ends[at].backlog.push_back((8, false));
    world.put_backlog(at);
    world.start_read(at, 300_000);
    for _ in 0..3 {
        while world.fabric.borrow_mut().step(at) {}
        world.ends[at].backlog.push_back((8, false));
        world.put_backlog(at);
        world.turn(0);
        world.serve(at);
    }
    assert!(world.ends[at].reads.is_empty());
    world.finish();
}

#[test]
fn quiet_connections_cannot_keep_all_the_entries() {
    let mut world = two_workers(Plan::within(0));
    for _ in 0..Plan::within(0).connections {
        let at = connect(&mut world);
        world.ends[at].backlog.push_back((0, false));
        world.run(Duration::ZERO);
    }
    world.check_rest();
    world.finish();
}

#[test]
fn packets_that_came_before_a_failure_outlive_the_pair() {
    // The seed decides whether destroying the pair discards its completions.
    for seed in 0..8 {
        let mut world = World::new(Weather::Fair, seed, &[Plan::within(usize::MAX); 2]);
        let at = connect(&mut world);
        world.ends[at ^ 1].backlog.extend([(0, false); POLL_BATCH + 1]);
        world.put_backlog(at ^ 1);
        while world.fabric.borrow_mut().step(at ^ 1) {}
        world.harm(at);
        world.nodes[0].queue_set.on_quiet(world.ends[at].index);
        world.run(Duration::from_secs(1));
        assert_eq!(world.ends[at].received, POLL_BATCH + 1);
        world.finish();
    }
}

#[test]
fn a_long_read_keeps_little_in_flight_and_still_lands() {
    let mut world = two_workers(Plan::within(usize::MAX));
    let at = connect(&mut world);
    world.start_read(at, (8 << 20) + 1);
    let in_flight: usize =
        world.fabric.borrow().pairs[at].unended().map(|read| read.work.local.len()).sum();
    assert!(in_flight <= 4 << 20, "a cancellation would wait for {in_flight} bytes");
    world.finish();
}

#[test]
fn a_probe_crosses_only_a_path_that_works() {
    let mut world = two_workers(Plan::within(0));
    let [good, bad] = [0; 2].map(|_| connect(&mut world));
    [good, bad].into_iter().for_each(|at| world.probe(at));
    world.fabric.borrow_mut().fail_oldest(bad);
    (0..10).for_each(|_| {
        [good, bad].into_iter().for_each(|at| _ = world.fabric.borrow_mut().step(at))
    });
    let queue_set = &mut world.nodes[0].queue_set;
    queue_set.drain();
    assert_eq!([good, bad].map(|at| queue_set.has_crossed(world.ends[at].index)), [true, false]);
}
