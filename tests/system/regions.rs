//! Regions between processes, of which one may stop, die or fork.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use selvedge::{
    Access, Active, Atomic, Context, ErrorKind, Outcome, Region, RemoteKey, Rights, Transport,
};

use crate::forked::fork;
use crate::node::{Node, deadline, payload};
use crate::process::Process;

on_each! {
    a_loop_of_accesses_alone_learns_of_its_owners_death,
    a_loop_of_accesses_alone_answers_a_revocation,
    a_forked_child_can_neither_use_nor_harm_a_region
    => shm, uring, epoll
}

// On shm it has ended before it could be given up.
on_each! { a_revocation_that_is_given_up_does_not_claim_to_have_had_no_effect => uring, epoll }

const LEN: usize = 1 << 20;

/// An owner's context and region, from one step to the next.
static OWNED: Mutex<Option<(Context, Region)>> = Mutex::new(None);

fn take_owned() -> (Context, Region) {
    OWNED.lock().unwrap().take().unwrap()
}

fn owner_on(transports: &str) -> (Process, String) {
    let mut owner = Process::new(&format!("transports={transports}"));
    owner.address = owner.run(|me| {
        let context = me.context();
        let worker = context.worker().unwrap();
        me.say(worker.address().to_text());
        me.worker = Some(worker);
        let region = context.allocate_region(LEN, Rights::ALL).unwrap();
        *OWNED.lock().unwrap() = Some((context, region));
    });
    let key = owner.run(|me| me.say(OWNED.lock().unwrap().as_ref().unwrap().1.key().to_bits()));
    (owner, key)
}

/// A process that has attached to the owner's region, and added one to its first word.
fn initiator(transport: Transport, (owner, key): &mut (Process, String)) -> Process {
    let mut initiator = Process::on(transport);
    initiator.link(owner);
    initiator.set("key", key).run(|me| _ = increment(me).unwrap());
    initiator
}

fn at(me: &Node, offset: u64) -> Access {
    Access::new(me.peer(), RemoteKey::from_bits(me.get("key")), offset).deadline(deadline())
}

fn increment(me: &mut Node) -> Result<u64, selvedge::Error> {
    let word = at(me, 0);
    me.worker().fetch_blocking(word, Atomic::add(1_u64))
}

#[test]
fn a_mapped_region_is_used_while_its_owner_is_stopped() {
    let mut owner = owner_on("shm");
    let mut peer = initiator(Transport::Shm, &mut owner);
    owner.0.stop();
    peer.run(|me| {
        let place = at(me, 8).signal(0, 1);
        me.worker().put_blocking(place, &payload(1, LEN - 8)).unwrap();
        assert_eq!(increment(me).unwrap(), 2);
        let flush = me.worker().flush_memory(None, 0);
        me.outcome(flush).unwrap();
    });
    owner.0.signal(libc::SIGCONT);
    owner.0.run(|_| {
        let mut found = vec![0; LEN - 8];
        take_owned().1.read(8, &mut found).unwrap();
        assert!(found == payload(1, LEN - 8));
    });
}

#[test]
fn processes_on_shm_and_on_tcp_lose_no_update_of_one_word() {
    let mut owner = owner_on("shm,tcp");
    let [mut near, mut far] =
        [Transport::Shm, Transport::Epoll].map(|it| initiator(it, &mut owner));
    // The one with the mapping keeps on until the other has signalled that it is done.
    near.begin(|me| {
        let (flag, mut count) = (at(me, 8), 0_u64);
        while me.worker().fetch_blocking(flag, Atomic::or(0_u64)).unwrap() == 0 {
            count += increment(me).map(|_| 1).unwrap();
        }
        me.say(count);
    });
    far.run(|me| {
        let (word, tally) = (at(me, 0), me.worker().new_tally());
        (0..100_000).for_each(|_| _ = me.worker().atomic(word, Atomic::add(1_u64), tally));
        me.worker().fence(None);
        me.worker().put_blocking(word.signal(8, 1), &[]).unwrap();
    });
    let expected = 2 + 100_000 + near.finish().parse::<u64>().unwrap();
    let found = owner.0.run(|me| me.say(take_owned().1.atomic_u64(0).unwrap().load(SeqCst)));
    assert_eq!(found, expected.to_string());
}

const LOOPS: [&str; 6] = ["put", "get", "fetch", "flush", "try_put", "try_atomic"];

/// It drives the worker only if it is told to.
fn access(me: &mut Node, word: Access, kind: &str) -> Result<(), selvedge::Error> {
    let worker = me.worker();
    let result = match kind {
        "put" => worker.put_blocking(word, &[1; 8]),
        "get" => worker.get_blocking(word, &mut [0; 8]),
        "fetch" => worker.fetch_blocking(word, Atomic::add(1_u64)).map(drop),
        "try_put" => worker.try_put(word, &[1; 8]),
        "try_atomic" => worker.try_atomic(word, Atomic::add(1_u64)),
        _ => {
            let requests = [worker.put(word, vec![1; 8], 0), worker.flush_memory(None, 0)];
            requests.map(|it| worker.wait_for(it).result.map(drop)).into_iter().collect()
        }
    };
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(_ = worker.progress()),
        result => result,
    }
}

/// Says the kind of the error that ends the loop.
fn access_until_error(me: &mut Node) {
    let (word, kind, give_up) = (at(me, 0), me.values["loop"].clone(), deadline());
    let error = loop {
        match access(me, word, &kind) {
            Ok(()) => assert!(Instant::now() < give_up, "{kind} never failed"),
            Err(error) => break error,
        }
    };
    assert!(!std::fs::read_to_string("/proc/self/maps").unwrap().contains("selvedge-region"));
    me.say(format!("{:?}", error.kind()));
}

/// An initiator whose worker nothing drives between steps.
fn busy_initiator(transport: Transport, owner: &mut (Process, String), kind: &str) -> Process {
    let mut peer = initiator(transport, owner);
    peer.set("loop", kind).run(|me| me.busy = true);
    peer
}

fn a_loop_of_accesses_alone_learns_of_its_owners_death(transport: Transport) {
    for kind in LOOPS {
        let mut owner = owner_on(transport.name());
        let mut peer = busy_initiator(transport, &mut owner, kind);
        peer.begin(access_until_error);
        owner.0.signal(libc::SIGKILL);
        assert_eq!(peer.finish(), "PeerFailed", "{kind}");
    }
}

fn a_loop_of_accesses_alone_answers_a_revocation(transport: Transport) {
    for kind in LOOPS {
        let mut owner = owner_on(transport.name());
        let mut peer = busy_initiator(transport, &mut owner, kind);
        peer.begin(access_until_error);
        owner.0.run(|me| {
            let revoke = me.worker().revoke(&OWNED.lock().unwrap().as_ref().unwrap().1, 0);
            me.pending.push(revoke);
        });
        assert_eq!(peer.finish(), "Denied", "{kind}");
        owner.0.run(|me| _ = me.outcome(me.pending[0]).unwrap());
    }
}

#[test]
fn a_slow_loop_learns_of_its_owners_death_within_a_few_accesses() {
    for kind in LOOPS {
        let mut owner = owner_on("shm");
        let mut peer = busy_initiator(Transport::Shm, &mut owner, kind);
        drop(owner);
        peer.run(|me| {
            let (word, kind) = (at(me, 0), me.values["loop"].clone());
            let fails = |_| {
                std::thread::sleep(Duration::from_millis(20));
                access(me, word, &kind).is_err()
            };
            assert!((0..10).any(fails), "{kind}");
        });
    }
}

#[test]
fn a_try_runs_no_handler_and_asks_for_progress_if_a_death_lies_behind_one() {
    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    let mut owner = owner_on("shm");
    let mut peer = busy_initiator(Transport::Shm, &mut owner, "try_put");
    peer.run(|me| me.worker().set_handler(1, |_, _| HAS_RUN.store(true, SeqCst)));
    owner.0.run(|me| {
        let active = Active::new(me.peer(), 1);
        let request = me.worker().send_active(active, Vec::new(), 0);
        me.outcome(request).unwrap();
    });
    drop(owner);
    peer.run(|me| {
        let (word, give_up) = (at(me, 0), deadline());
        while me.worker().try_put(word, &[1]).is_ok() {
            assert!(Instant::now() < give_up, "the death went unnoticed");
        }
        assert_eq!(me.worker().try_put(word, &[1]).unwrap_err().kind(), ErrorKind::WouldBlock);
        assert!(!HAS_RUN.load(SeqCst));
    });
    assert_eq!(peer.run(access_until_error), "PeerFailed");
    peer.run(|_| assert!(HAS_RUN.load(SeqCst)));
}

fn a_revocation_that_is_given_up_does_not_claim_to_have_had_no_effect(transport: Transport) {
    let mut owner = owner_on(transport.name());
    let peer = initiator(transport, &mut owner);
    peer.stop();
    owner.0.run(|me| {
        let (owned, worker) = (OWNED.lock().unwrap(), me.worker());
        let [cancelled, late] = [(); 2].map(|()| worker.revoke(&owned.as_ref().unwrap().1, 0));
        worker.cancel(cancelled);
        worker.set_deadline(late, Instant::now());
        for (request, kind) in [(cancelled, ErrorKind::Cancelled), (late, ErrorKind::TimedOut)] {
            let error = worker.wait_for(request).result.unwrap_err();
            assert_eq!((error.kind(), error.outcome()), (kind, Outcome::Unknown));
        }
    });
    peer.signal(libc::SIGCONT);
    owner.0.run(|me| {
        let again = me.worker().revoke(&OWNED.lock().unwrap().as_ref().unwrap().1, 0);
        me.outcome(again).unwrap();
    });
}

fn a_forked_child_can_neither_use_nor_harm_a_region(transport: Transport) {
    let mut owner = owner_on(transport.name());
    let mut peer = initiator(transport, &mut owner);
    owner.0.run(|me| {
        let ((context, region), myself) = (take_owned(), me.worker().address().clone());
        let myself = me.worker().peer(&myself);
        let word = Access::new(myself, region.key(), 0);
        assert_eq!(me.worker().fetch_blocking(word, Atomic::or(0_u64)).unwrap(), 1);
        let watch = me.worker().watch(&region, 0, 2, 0);
        me.pending.push(watch);
        let mut region = Some(region);
        fork(&mut || {
            let (region, mut inherited) = (region.take().unwrap(), me.worker.take().unwrap());
            assert!(region.write(0, &[9]).is_err() && region.atomic_u64(0).is_err());
            assert!(inherited.try_put(word, &[9]).is_err());
            assert!(inherited.fetch_blocking(word, Atomic::add(9_u64)).is_err());
            inherited.put(word, vec![9], 0);
            assert!(inherited.next_completion().unwrap().result.is_err());

            let mut fresh = context.worker().unwrap();
            let itself = fresh.peer(&fresh.address().clone());
            let error = fresh.put_blocking(Access::new(itself, region.key(), 0), &[9]).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Denied);
            for request in [fresh.watch(&region, 0, 0, 0), fresh.revoke(&region, 0)] {
                fresh.wait_for(request).result.unwrap_err();
            }
            // It may lie where the parent's did, and has to outlast the drop of that one.
            let own = context.allocate_region(LEN, Rights::ALL).unwrap();
            drop((region.into_vec().unwrap_err(), inherited));
            own.write(0, &payload(1, LEN)).unwrap();
        })
        .join();
        *OWNED.lock().unwrap() = Some((context, region.unwrap()));
    });
    owner.0.begin(|me| _ = me.outcome(me.pending[0]).unwrap());
    peer.run(|me| {
        let place = at(me, 0).signal(0, 1);
        me.worker().put_blocking(place, &[]).unwrap();
    });
    owner.0.finish();
    peer.run(|me| assert_eq!(increment(me).unwrap(), 2));
}
