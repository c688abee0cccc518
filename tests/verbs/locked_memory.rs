//! An ordinary user, who may lock little memory or none.

use selvedge::{Envelope, Selector};

use crate::fabric::{Fabric, is_lab};
use crate::flows::exchange;
use crate::holdings::Holdings;
use crate::memlock::Limit;
use crate::needs;
use crate::node::deadline;
use crate::process::{Process, assert_has};
use crate::rig::*;

const NOBODY: u32 = 65534;

/// A child that has no worker yet.
fn unprivileged(limit: usize) -> Process {
    let mut process = Process::under(&[]);
    process.set("limit", limit).run(|me| {
        std::mem::forget(Limit::new(me.get("limit")));
        // SAFETY: no memory is involved. A change of user clears both flags.
        unsafe {
            if libc::geteuid() == 0 {
                assert_eq!((libc::setgid(NOBODY), libc::setuid(NOBODY)), (0, 0));
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as usize);
                libc::prctl(libc::PR_SET_DUMPABLE, 1_usize);
            }
        }
    });
    process
}

fn start(fabric: &Fabric, end: usize, limit: usize, more: &str) -> Process {
    unprivileged(limit).with_worker(&fabric.settings(end, more))
}

/// With an equal and with a peer that has no limit. Gives the first process.
fn works_with(fabric: &Fabric, limit: usize) -> Process {
    let mut user = start(fabric, 0, limit, "");
    for mut peer in [start(fabric, 1, limit, ""), fabric.start(1, "")] {
        link_by_verbs(&mut user, &mut peer);
        exchange(&mut user, &mut peer, 5);
        // This is more than the limit, so it cannot be registered whole.
        peer.set("len", limit + 1).begin(|me| {
            me.receive(me.peer(), 1, me.get("len")).unwrap();
            me.send(me.peer(), 2, me.get("len")).unwrap();
        });
        user.set("len", limit + 1).run(|me| {
            me.send(me.peer(), 1, me.get("len")).unwrap();
            me.receive(me.peer(), 2, me.get("len")).unwrap();
        });
        peer.finish();
        let pinned = Holdings::of(&user).pinned_bytes;
        assert!((1..=limit).contains(&pinned), "{pinned} bytes are pinned");
    }
    user
}

/// `in_lab` in its name keeps `scripts/test` from running it on a host's own adapter.
#[test]
fn with_64_kib_everything_arrives_in_lab() {
    let Some(fabric) = adapters() else { return };
    if needs::that(is_lab(), "the lab, as a real adapter's own queues may take the 64 KiB") {
        works_with(&fabric, 64 << 10);
    }
}

/// The smallest completion queue serves 32 links.
#[test]
fn more_links_than_one_completion_queue_serves_get_another_in_lab() {
    const LINKS: u64 = 34;
    let Some(fabric) = adapters() else { return };
    if !needs::that(is_lab(), "the lab, as a real adapter's own queues may take the 48 KiB") {
        return;
    }
    let (mut user, mut crowd) = (start(&fabric, 0, 48 << 10, ""), fabric.start(1, ""));
    crowd.set("address", &user.address).run(|me| {
        let context = me.context();
        for tag in 0..LINKS {
            let mut worker = context.worker().unwrap();
            let to = Envelope::new(worker.peer(&me.get("address")), tag).deadline(deadline());
            worker.send_blocking(to, &[1]).unwrap();
            std::mem::forget(worker);
        }
    });
    user.run(|me| {
        for tag in 0..LINKS {
            me.worker()
                .receive_blocking(Selector::tag(tag).deadline(deadline()), &mut [0])
                .unwrap();
        }
    });
    assert_eq!(Holdings::of(&user).queue_pairs, LINKS as usize);
}

#[test]
fn with_8_mib_everything_arrives_and_what_fits_is_read() {
    let Some(fabric) = adapters() else { return };
    works_with(&fabric, 8 << 20).run(|me| assert!(reads(me) > 0));
}

#[test]
fn with_none_tcp_is_taken_and_both_sides_know_the_limit_and_the_remedy() {
    let Some(fabric) = adapters() else { return };
    let mut user = start(&fabric, 0, 0, "transports=verbs,tcp");
    for user_dials in [true, false] {
        let mut peer = fabric.start(1, "transports=verbs,tcp");
        if user_dials {
            user.link(&mut peer)
        } else {
            peer.link(&mut user)
        }
        exchange(&mut user, &mut peer, 5);
        for side in [&mut user, &mut peer] {
            assert_has(&side.run(say_why_tcp), &[" 0 ", "ulimit -l"]);
        }
    }
}

#[test]
fn with_none_verbs_alone_is_an_error_with_the_limit_and_the_remedy() {
    let Some(fabric) = adapters() else { return };
    let peer = fabric.start(1, "");
    let mut user = unprivileged(0);
    user.set("settings", fabric.settings(0, "")).set("address", &peer.address).run(|me| {
        let linked = me.context().worker().and_then(|mut worker| {
            me.peers.push(worker.peer(&me.get("address")));
            me.worker = Some(worker);
            me.connect()
        });
        assert_has(&linked.unwrap_err().to_string(), &[" 0 ", "ulimit -l"]);
    });
}
