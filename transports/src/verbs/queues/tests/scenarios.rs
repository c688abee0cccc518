//! Cases that random ones reach too seldom, or cannot judge.

use std::time::Duration;

use selvedge_core::frame::{Header, kind};
use selvedge_core::remote::Way;

use super::super::{MAX_BODY, POLL_BATCH, Plan};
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
        world.nodes[0].hub.drain();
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
fn three_hundred_stalled_peers_do_not_starve_a_healthy_one() {
    for bytes in [0, usize::MAX] {
        serve_one_beside_stalled_peers(two_workers(Plan::within(bytes)), 300);
    }
}

#[test]
fn forty_stalled_peers_need_no_longer_queue() {
    let world = two_workers(Plan::within(usize::MAX));
    world.fabric.borrow_mut().can_resize = false;
    serve_one_beside_stalled_peers(world, 40);
}

#[test]
fn quiet_connections_cannot_keep_all_the_entries() {
    let mut world = two_workers(Plan::within(0));
    world.fabric.borrow_mut().can_resize = false;
    for _ in 0..100 {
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
        world.nodes[0].hub.on_quiet(world.ends[at].index);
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
    let hub = &mut world.nodes[0].hub;
    hub.drain();
    assert_eq!([good, bad].map(|at| hub.has_crossed(world.ends[at].index)), [true, false]);
}
