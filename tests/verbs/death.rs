//! A killed peer takes only its own operations with it, and leaves nothing behind.

use std::time::Duration;

use selvedge::{Envelope, ErrorKind, Event};

use crate::flows::{Kind, TRANSFERS, Transfer, assert_no_more_completions};
use crate::holdings::Holdings;
use crate::node::{Node, payload};
use crate::ordeals::{Arena, count_from};
use crate::process::Process;
use crate::rig::{adapters, link_by_verbs};

fn assert_victim_failed(me: &mut Node) {
    let failed = me.event(|event| match event {
        Event::Failed { peer, .. } => Some(peer),
        _ => None,
    });
    assert_eq!(Some(failed), me.peers.pop());
    assert_no_more_completions(me.worker());
}

/// The rest only combine these, as far as the adapter can tell.
const ADAPTERS_OWN: [Transfer; 5] = [
    Transfer::Messages(Kind::Streamed),
    Transfer::Messages(Kind::ReadPlain),
    Transfer::Puts(true),
    Transfer::Gets(true),
    Transfer::Atomics(true),
];

/// With `KILLS=200` it goes through every kind.
#[test]
fn at_a_random_moment_of_each_kind_of_transfer() {
    let Some(fabric) = adapters() else { return };
    let start_victim = || fabric.start(1, "");
    let kills = count_from("KILLS", 2 * ADAPTERS_OWN.len());
    let transfers: &[_] = if kills < 2 * TRANSFERS.len() { &ADAPTERS_OWN } else { &TRANSFERS };
    let mut arena = Arena::new(fabric.start(0, ""), &start_victim).among(transfers);
    let before = settled_holdings(&mut arena.survivor);
    println!("{}", arena.kill(kills));
    before.await_return(&arena.survivor);
}

/// For a worker that has one link, and nothing in flight.
fn settled_holdings(process: &mut Process) -> Holdings {
    process.run(|me| assert_no_more_completions(me.worker()));
    let holdings = Holdings::of(process);
    assert!(holdings.queue_pairs == 1 && holdings.pinned_bytes > 0, "{holdings:?}");
    holdings
}

/// An idle queue pair never notices that its peer has gone.
#[test]
fn while_we_sleep_with_long_sends_on_offer() {
    let Some(fabric) = adapters() else { return };
    let (mut survivor, mut bystander) = fabric.pair("");
    survivor.talk(&mut bystander);
    let before = settled_holdings(&mut survivor);
    let mut victim = fabric.start(1, "");
    link_by_verbs(&mut survivor, &mut victim);
    survivor.begin(|me| {
        let to = Envelope::new(me.peer(), 0);
        let sends = [(); 3].map(|()| me.worker().send(to, payload(0, 1 << 20), 0));
        for send in sends {
            // A deadline would be a timer.
            let error = me.worker().wait_for(send).result.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::PeerFailed, "{error}");
        }
        assert_victim_failed(me);
    });
    std::thread::sleep(Duration::from_secs(1));
    survivor.await_state('S');
    victim.signal(libc::SIGKILL);
    survivor.finish();
    before.await_return(&survivor);
    survivor.talk(&mut bystander);
}
