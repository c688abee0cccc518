//! Links that have both of the lab's adapters on each side, and so two queue pairs.

use std::sync::OnceLock;
use std::time::Duration;

use selvedge::{Access, Envelope, ErrorKind, Region, RegionOptions, RemoteKey, Rights, Selector};

use crate::holdings::Holdings;
use crate::node::{Node, deadline, payload};
use crate::process::{Process, context, eventually};
use crate::rig::*;
use crate::wire::{BOTH_WAYS, Loss, Throttle};

const LEN: usize = (6 << 20) + 77;

/// The two prefer different adapters, so both rails cross the wire.
fn on_both_adapters(more: &str) -> (Process, Process) {
    let [mut a, mut b] = ["rxe0,rxe1", "rxe1,rxe0"].map(|devices| {
        let settings = format!("transports=verbs,epoll devices=lo,{devices} spin=0 {more}");
        Process::under(&["taskset", "-c", "0"]).with_worker(&settings)
    });
    link_by_verbs(&mut a, &mut b);
    (a, b)
}

fn pass(from: &mut Process, to: &mut Process, len: usize) {
    to.set("len", len).begin(|me| me.receive(me.peer(), 1, me.get("len")).unwrap());
    from.set("len", len).run(|me| me.send(me.peer(), 1, me.get("len")).unwrap());
    to.finish();
}

fn count_pairs(side: &mut Process) -> String {
    side.run(|me| {
        me.worker().wait(Some(Duration::from_millis(20)));
        let count = me.path().queue_pairs.len();
        me.say(count);
    })
}

fn with_two_rails() -> (Process, Process) {
    let (mut a, mut b) = on_both_adapters("");
    pass(&mut a, &mut b, 3 << 20);
    eventually("a second queue pair", || [count_pairs(&mut a), count_pairs(&mut b)] == ["2"; 2]);
    // The dialler has yet to hear that the other side has it.
    count_pairs(&mut a);
    count_pairs(&mut b);
    (a, b)
}

#[test]
fn long_messages_take_both_rails_and_short_ones_make_no_second() {
    let Some(_lab) = whole_lab() else { return };
    let (mut a, mut b) = on_both_adapters("");
    (0..10).for_each(|_| pass(&mut a, &mut b, 300_000));
    assert_eq!([count_pairs(&mut a), count_pairs(&mut b)], ["1"; 2]);

    let (mut a, mut b) = with_two_rails();
    let before = Holdings::of(&a).registered_bytes;
    pass(&mut a, &mut b, LEN);
    pass(&mut b, &mut a, LEN);
    for side in [&mut a, &mut b] {
        side.run(|me| {
            let path = me.path();
            assert!(path.queue_pairs.iter().all(|it| it.bytes_received >= 3 << 20), "{path}");
        });
    }
    assert_eq!(Holdings::of(&a).registered_bytes, before);
}

#[test]
fn a_rail_that_is_slower_than_it_says_gets_less() {
    let Some(_lab) = whole_lab() else { return };
    let mut shares = Vec::new();
    for interface in ["lab0", "lab1"] {
        let (mut a, mut b) = with_two_rails();
        let _throttle = Throttle::new(interface, 12);
        (0..8).for_each(|_| pass(&mut a, &mut b, 2 << 20));
        shares.push(b.run(|me| {
            let [main, rail] = [0, 1].map(|at| me.path().queue_pairs[at].bytes_received);
            // The first pair has also had the message that asked for a second.
            let main = main - (3 << 20);
            assert!(main.max(rail) > 3 * main.min(rail) / 2, "{}", me.path());
            me.say(main > rail);
        }));
    }
    assert_ne!(shares[0], shares[1]);
}

#[test]
fn a_striped_message_can_be_cancelled_or_cut_short_and_stays_whole() {
    let Some(_lab) = whole_lab() else { return };
    let (mut a, mut b) = with_two_rails();
    a.begin(|me| (2..4).for_each(|tag| me.send(me.peer(), tag, LEN).unwrap()));
    b.run(|me| {
        me.worker().probe_blocking(Selector::tag(2)).unwrap();
        let receive = me.worker().receive(Selector::tag(2), vec![0; LEN], 0);
        me.worker().progress();
        me.worker().cancel(receive);
        assert_eq!(me.outcome(receive).unwrap_err().kind(), ErrorKind::Cancelled);
        me.receive(me.peer(), 2, LEN).unwrap();
        let receive = me.worker().receive(Selector::tag(3), vec![0; LEN / 2], 0);
        let completion = me.worker().wait_for(receive);
        assert_eq!(completion.result.unwrap_err().kind(), ErrorKind::Truncated);
        assert!(completion.buffer.into_vec() == payload(3, LEN)[..LEN / 2]);
        assert_eq!(me.path().failovers, 0);
    });
    a.finish();
}

/// In the owner's process.
static REGION: OnceLock<Region> = OnceLock::new();

fn region_at(me: &Node) -> Access {
    Access::new(me.peer(), RemoteKey::from_bits(7), 0).deadline(deadline())
}

/// Puts, tells the owner by a message, and gets the bytes back.
fn put_and_get(initiator: &mut Process, owner: &mut Process, tag: u64) {
    owner.set("tag", tag).begin(|me| {
        me.receive(me.peer(), 0, 0).unwrap();
        let mut bytes = vec![0; LEN];
        REGION.get().unwrap().read(0, &mut bytes).unwrap();
        assert!(bytes == payload(me.get("tag"), LEN), "the message overtook the put");
        me.receive(me.peer(), 1, 0).unwrap();
    });
    initiator.set("tag", tag).run(|me| {
        let (access, bytes, peer) = (region_at(me), payload(me.get("tag"), LEN), me.peer());
        let put = me.worker().put(access, bytes.clone(), 0);
        me.outcome(put).unwrap_or_else(|error| panic!("{error}: {}", me.path()));
        me.worker().send_blocking(Envelope::new(peer, 0), &[]).unwrap();
        let mut room = vec![0; LEN];
        me.worker().get_blocking(access, &mut room).unwrap();
        assert!(room == bytes);
        me.send(peer, 1, 0).unwrap();
    });
    owner.finish();
}

fn count_used_pairs(me: &mut Node) {
    let pairs = me.path().queue_pairs;
    me.say(pairs.iter().filter(|it| it.bytes_sent.min(it.bytes_received) > 0).count());
}

#[test]
fn long_accesses_take_both_rails_whichever_side_dialled_and_outlast_their_loss() {
    let Some(_lab) = whole_lab() else { return };
    for is_reversed in [false, true] {
        let (mut a, mut b) = on_both_adapters("");
        if is_reversed {
            std::mem::swap(&mut a, &mut b);
        }
        b.run(|_| {
            let options = RegionOptions::from(Rights::ALL).key(RemoteKey::from_bits(7));
            REGION.set(context().allocate_region(LEN, options).unwrap()).unwrap();
        });
        // The rail is made beside the traffic, so no count of accesses is sure to see it.
        let mut tag = 10;
        eventually("both rails to carry accesses each way", || {
            tag += 1;
            put_and_get(&mut a, &mut b, tag);
            a.run(count_used_pairs) == "2"
        });
        // Only the writes of one rail are lost.
        let _loss = Loss::total(if is_reversed { &["lab0"] } else { &["lab1"] });
        put_and_get(&mut a, &mut b, 9);
        a.run(|me| assert!(me.path().failovers > 0));
    }
}

#[test]
fn a_striped_message_arrives_though_both_rails_fall_silent() {
    let Some(_lab) = whole_lab() else { return };
    let (mut a, mut b) = with_two_rails();
    a.begin(|me| me.send(me.peer(), 2, LEN).unwrap());
    b.run(|me| _ = me.worker().probe_blocking(Selector::tag(2)).unwrap());
    let _loss = Loss::total(BOTH_WAYS);
    b.run(|me| me.receive(me.peer(), 2, LEN).unwrap());
    a.finish();
    a.run(|me| assert_eq!(me.path().failovers, 1));
}
