//! Finds out from the outside whether a queue set with no connections has lost anything.

use super::super::Plan;
use super::node::Node;
use super::world::{Weather, World};

/// How many frames each of a row of stalled connections takes, until one takes at most the one
/// that it has entries of its own for.
fn capacity(world: &mut World, node: usize, inline: usize) -> Vec<usize> {
    let plan = Plan { window: Plan::MOST_WINDOW, ..Plan::within(0) };
    world.nodes.push(Node::new(&world.fabric, plan));
    let nodes = [node, world.nodes.len() - 1];
    let fill = || {
        let at = world.connect(nodes, [inline; 2], 1);
        // Near the end of a window, it matters whether the owner asks for room first.
        world.ends[at].backlog.extend([(0, false); Plan::MOST_WINDOW as usize * 3 / 4]);
        world.put_backlog(at);
        Some(world.ends[at].sent.len()).filter(|&count| count > 1)
    };
    std::iter::from_fn(fill).collect()
}

/// Without inline sends the buffers run out, and with them the entries.
fn capacities(world: &mut World, node: usize) -> [Vec<usize>; 2] {
    [0, 64].map(|inline| capacity(world, node, inline))
}

/// Sends stray packets until every receive buffer must have come round.
fn check_receives(world: &mut World, node: usize) {
    let card = world.nodes[node].card;
    let Some(pair) = world.ends.iter().position(|end| end.node == node) else { return };
    let before = world.fabric.borrow().cards[card].buffers.clone();
    world.fabric.borrow_mut().is_grudging = false;
    for _ in 0..2 * before.len() {
        assert!(world.fabric.borrow_mut().deliver(pair, 0, &[]), "no receive is posted");
        world.turn(node);
    }
    for (before, after) in before.iter().zip(&world.fabric.borrow().cards[card].buffers) {
        assert!(after.times_posted > before.times_posted, "a receive buffer is lost");
    }
}

pub fn check_all_is_back(world: &mut World, node: usize) {
    check_receives(world, node);
    let mut fresh = World::new(Weather::Fair, 0, &[world.nodes[node].queue_set.plan()]);
    assert_eq!(capacities(world, node), capacities(&mut fresh, 0), "buffers or entries are lost");
}
