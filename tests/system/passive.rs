//! Accesses whose target is stopped, and revocations whose peer is.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use selvedge::{
    Access, Atomic, Error, ErrorKind, Piece, Region, RegionOptions, RemoteKey, Rights, Transport,
};

use crate::node::{Node, deadline, payload};
use crate::process::{Process, eventually};

on_each! {
    a_peer_that_is_stopped_in_the_middle_of_its_puts_changes_nothing_once_revoked,
    no_get_of_a_stopped_peers_succeeds_with_what_was_written_after_its_revocation
    => shm, uring, epoll
}

const LEN: usize = 4 << 20;
const KEY: u64 = 5;

/// In the owner's process.
static REGION: OnceLock<Region> = OnceLock::new();

fn region() -> &'static Region {
    REGION.get().unwrap()
}

fn contents() -> Vec<u8> {
    let mut bytes = vec![0; LEN];
    region().read(0, &mut bytes).unwrap();
    bytes
}

fn owner(transport: Transport, is_allocated: bool) -> Process {
    let mut owner = Process::new(&format!("transports={}", transport.name()));
    owner.address = owner.set("is_allocated", is_allocated).run(|me| {
        let (context, options) =
            (me.context(), RegionOptions::from(Rights::ALL).key(RemoteKey::from_bits(KEY)));
        let region = match me.get("is_allocated") {
            true => context.allocate_region(LEN, options),
            false => context.register_region(&mut vec![0; LEN], options),
        };
        REGION.set(region.unwrap()).unwrap();
        let worker = context.worker().unwrap();
        me.say(worker.address().to_text());
        me.worker = Some(worker);
    });
    owner
}

fn at(me: &Node, offset: u64) -> Access {
    Access::new(me.peer(), RemoteKey::from_bits(KEY), offset).deadline(deadline())
}

fn initiator(transport: Transport, owner: &mut Process) -> Process {
    let mut initiator = Process::on(transport);
    initiator.link(owner);
    initiator.run(|me| {
        let peer = me.peer();
        let attach = me.worker().attach(peer, RemoteKey::from_bits(KEY), 0);
        me.outcome(attach).unwrap();
    });
    initiator
}

fn flush(me: &mut Node) -> Result<(), Error> {
    let flush = me.worker().flush_memory(None, 0);
    me.outcome(flush).map(drop)
}

#[test]
fn the_programs_own_memory_is_put_and_got_while_its_owner_is_stopped() {
    let mut owner = owner(Transport::Shm, false);
    let mut peer = initiator(Transport::Shm, &mut owner);
    owner.stop();
    peer.run(|me| {
        let place = at(me, 0);
        for (tag, len) in (0..).zip([1, 8, 5000, 100_000, LEN, 8]) {
            me.worker().put_blocking(place, &payload(tag, len)).unwrap();
            flush(me).unwrap();
            let mut room = vec![0; len];
            me.worker().get_blocking(place, &mut room).unwrap();
            assert!(room == payload(tag, len));
        }
        let piece =
            |at: usize| Piece { local: at * 4096, remote: (1023 - at) as u64 * 4096, len: 4096 };
        let pieces: Vec<_> = (0..1024).map(piece).collect();
        let put = me.worker().put_list(place, payload(9, LEN), pieces.clone(), 0);
        me.outcome(put).unwrap();
        flush(me).unwrap();
        let get = me.worker().get_list(place, vec![0; LEN], pieces, 0);
        assert!(me.worker().wait_for(get).buffer.into_vec() == payload(9, LEN));
    });
    owner.signal(libc::SIGCONT);
    peer.talk(&mut owner);
    // The frames that it finds in its ring now must not be carried out over what came after them.
    owner.run(|_| assert!(contents().rchunks(4096).eq(payload(9, LEN).chunks(4096))));
}

#[test]
fn more_accesses_than_a_ring_holds_need_nothing_from_a_stopped_owner() {
    for (len, are_puts) in [(8, false), (200_000, false), (8, true), (20_000, true)] {
        let mut owner = owner(Transport::Shm, false);
        let mut peer = initiator(Transport::Shm, &mut owner);
        owner.stop();
        peer.set("len", len).set("are_puts", are_puts).run(|me| {
            let (place, len, are_puts) = (at(me, 0), me.get("len"), me.get("are_puts"));
            let worker = me.worker();
            let start = |_| match are_puts {
                true => worker.put(place, vec![1; len], 0),
                false => worker.get(place, vec![1; len], 0),
            };
            for request in Vec::from_iter((0..1500).map(start)) {
                me.outcome(request).unwrap();
            }
            flush(me).unwrap();
        });
    }
}

/// An owner of an allocated region, and a peer that is nearly always in the middle of a store to it.
fn owner_and_stopped_writer() -> (Process, Process) {
    let mut owner = owner(Transport::Shm, true);
    let mut writer = initiator(Transport::Shm, &mut owner);
    writer.begin(|me| {
        let (place, bytes) = (at(me, 0), vec![1; LEN]);
        while me.worker().put_blocking(place, &bytes).is_ok() {}
    });
    eventually("a put", || owner.run(|me| me.say(contents()[LEN - 1])) == "1");
    writer.stop();
    (owner, writer)
}

#[test]
fn a_revocation_of_one_peer_that_is_given_up_keeps_no_other_out() {
    let (mut owner, _writer) = owner_and_stopped_writer();
    owner.run(|me| {
        let peer = me.peer();
        let revoke = me.worker().revoke_peer(region(), peer, 0);
        me.worker().cancel(revoke);
        _ = me.outcome(revoke);
        let grace_is_over = Instant::now() + Duration::from_millis(200);
        while Instant::now() < grace_is_over {
            me.worker().wait(Some(Duration::from_millis(10)));
        }
    });
    initiator(Transport::Shm, &mut owner);
}

#[test]
fn no_put_is_undone_or_repeated_while_its_target_comes_and_goes() {
    let mut owner = owner(Transport::Shm, false);
    let mut peer = initiator(Transport::Shm, &mut owner);
    owner.begin(|me| {
        for turn in 0_u64.. {
            if region().atomic_u64(0).unwrap().load(SeqCst) == 1 {
                break;
            }
            (0..turn % 50).for_each(|_| _ = me.worker().progress());
            std::thread::sleep(Duration::from_micros(turn % 7 * 5));
        }
    });
    peer.run(|me| {
        let (place, end) = (at(me, 8), at(me, 0));
        for round in 0..20_000 {
            let (len, mut room) = ([8, 300, 20_000][round as usize % 3], [0; 20_000]);
            me.worker().put_blocking(place, &payload(round, len)).unwrap();
            me.worker().fence(None);
            if round % 4 == 0 {
                me.worker().get_blocking(place, &mut room[..len]).unwrap();
                assert!(room[..len] == payload(round, len), "round {round}");
            }
        }
        me.worker().put_blocking(end, &1_u64.to_ne_bytes()).unwrap();
        flush(me).unwrap();
    });
    owner.finish();
}

/// Stops `peer` in its loop, and has the owner revoke and then fill the region with nines.
fn revoke_under(peer: &Process, owner: &mut Process, is_one: bool) {
    peer.stop();
    owner.set("is_one", is_one).run(|me| {
        let (is_one, peer) = (me.get("is_one"), me.peer());
        let revoke = match is_one {
            true => me.worker().revoke_peer(region(), peer, 0),
            false => me.worker().revoke(region(), 0),
        };
        me.outcome(revoke).unwrap();
        region().write(0, &vec![9; LEN]).unwrap();
    });
    peer.signal(libc::SIGCONT);
}

/// Whether the region is allocated, and whether only one peer is shut out.
const WAYS: [(bool, bool); 4] = [(false, false), (false, true), (true, false), (true, true)];

fn a_peer_that_is_stopped_in_the_middle_of_its_puts_changes_nothing_once_revoked(
    transport: Transport,
) {
    for (is_allocated, is_one) in WAYS.into_iter().cycle().take(8) {
        let mut owner = owner(transport, is_allocated);
        let mut bystander = initiator(transport, &mut owner);
        let mut peer = initiator(transport, &mut owner);
        peer.begin(|me| {
            let (place, bytes) = (at(me, 0), vec![1; LEN]);
            let error = loop {
                if let Err(error) = me.worker().put_blocking(place, &bytes) {
                    break error;
                }
            };
            assert_eq!(error.kind(), ErrorKind::Denied, "{error}");
            _ = flush(me);
        });
        eventually("a put", || owner.run(|me| me.say(contents()[LEN - 1])) == "1");
        revoke_under(&peer, &mut owner, is_one);
        peer.finish();
        peer.talk(&mut owner);
        owner.run(|_| assert!(contents() == vec![9; LEN]));
        if is_one {
            bystander.run(|me| {
                let (word, all) = (at(me, 8), at(me, 0));
                let old = me.worker().fetch_blocking(word, Atomic::swap(0_u64)).unwrap();
                assert_eq!(old, u64::from_ne_bytes([9; 8]));
                me.worker().put_blocking(all, &vec![2; LEN]).unwrap();
                flush(me).unwrap();
            });
            owner.run(|_| assert!(contents() == vec![2; LEN]));
        }
    }
}

fn no_get_of_a_stopped_peers_succeeds_with_what_was_written_after_its_revocation(
    transport: Transport,
) {
    for (is_allocated, is_one) in WAYS {
        let mut owner = owner(transport, is_allocated);
        let mut peer = initiator(transport, &mut owner);
        peer.begin(|me| {
            let (place, mut room) = (at(me, 8), vec![0; LEN - 8]);
            let word = at(me, 0);
            me.worker().get_blocking(place, &mut room).unwrap();
            me.worker().put_blocking(word, &[1]).unwrap();
            let error = loop {
                match me.worker().get_blocking(place, &mut room) {
                    Ok(()) => assert!(room.iter().step_by(4096).all(|&byte| byte == 0)),
                    Err(error) => break error,
                }
            };
            assert_eq!(error.kind(), ErrorKind::Denied, "{error}");
        });
        eventually("a get", || owner.run(|me| me.say(contents()[0])) == "1");
        revoke_under(&peer, &mut owner, is_one);
        peer.finish();
    }
}
