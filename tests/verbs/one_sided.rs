//! Puts and gets by RDMA, and how they mix with frames, revocation and death.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, OnceLock};

use selvedge::{
    Access, Atomic, Buffer, Envelope, Error, ErrorKind, Piece, Region, RemoteKey, Rights,
    SharedBuffer, Transport, Worker,
};

use crate::fabric::Fabric;
use crate::holdings::Holdings;
use crate::memlock::{Limit, lower_to_nothing};
use crate::node::{Node, deadline, payload};
use crate::process::{Process, context};
use crate::rig::{adapters, link_by_verbs};

const LEN: usize = 1 << 20;

/// In the owner's process.
static REGION: OnceLock<Region> = OnceLock::new();

fn key() -> RemoteKey {
    RemoteKey::from_bits(7)
}

fn region() -> &'static Region {
    REGION.get().unwrap()
}

fn offer(_: &mut Node) {
    let options = selvedge::RegionOptions::from(Rights::ALL).key(key());
    REGION.set(context().allocate_region(LEN, options).unwrap()).unwrap();
}

fn at(me: &Node, offset: usize) -> Access {
    Access::new(me.peer(), key(), offset as u64).deadline(deadline())
}

fn attach(me: &mut Node) {
    let peer = me.peer();
    let request = me.worker().attach(peer, key(), 0);
    assert_eq!(me.outcome(request).unwrap().len, LEN);
}

fn flush(me: &mut Node) {
    let request = me.worker().flush_memory(None, 0);
    me.outcome(request).unwrap();
}

fn put(me: &mut Node, access: Access, buffer: impl Into<Buffer>) {
    let request = me.worker().put(access, buffer, 0);
    me.outcome(request).unwrap();
}

fn try_put(me: &mut Node, access: Access, bytes: &[u8]) {
    retry(me, |worker| worker.try_put(access, bytes));
}

fn retry(me: &mut Node, attempt: impl Fn(&mut Worker) -> Result<(), Error>) {
    while let Err(error) = attempt(me.worker()) {
        assert_eq!(error.kind(), ErrorKind::WouldBlock);
        assert!(me.worker().wait(Some(crate::process::PATIENCE)), "no room came");
    }
}

fn get(me: &mut Node, offset: usize, len: usize) -> Vec<u8> {
    let (access, mut room) = (at(me, offset), vec![0; len]);
    me.worker().get_blocking(access, &mut room).unwrap();
    room
}

/// An initiator that has attached, and the region's owner.
fn attached(fabric: &Fabric) -> (Process, Process) {
    let (mut initiator, mut owner) = fabric.pair("");
    owner.run(offer);
    initiator.run(attach);
    (initiator, owner)
}

/// Inline, through one send buffer, through several, and registered for the transfer.
fn put_and_get_each_length(me: &mut Node) {
    for len in [0, 8, 1000, 20_001, 300_000] {
        let bytes = payload(len as u64, len);
        put(me, at(me, 3), bytes.clone());
        flush(me);
        assert!(get(me, 3, len) == bytes, "{len} bytes are damaged");
    }
}

#[test]
fn puts_gets_and_flushes_need_nothing_from_a_stopped_owner() {
    let Some(fabric) = adapters() else { return };
    let (mut initiator, mut owner) = attached(&fabric);
    owner.stop();
    initiator.run(put_and_get_each_length);
    initiator.run(|me| {
        let mut shared = context().allocate(40_000).unwrap();
        shared.copy_from_slice(&payload(1, 40_000));
        put(me, at(me, 0), shared);
        let (access, mut room) = (at(me, 0), context().allocate(40_000).unwrap());
        me.worker().get_blocking(access, &mut room).unwrap();
        assert!(*room == payload(1, 40_000));

        // More than a send queue holds, and then the longest try.
        let bytes = payload(2, 2400 + selvedge::MAX_TRY_SEND);
        let (words, rest) = bytes.split_at(2400);
        words.chunks(8).zip(0..).for_each(|(word, i)| try_put(me, at(me, 8 * i), word));
        me.worker().fence(None);
        try_put(me, at(me, 2400), rest);
        flush(me);
    });
    owner.signal(libc::SIGCONT);
    owner.run(|_| {
        let mut bytes = vec![0; 2400 + selvedge::MAX_TRY_SEND];
        region().read(0, &mut bytes).unwrap();
        assert!(bytes == payload(2, bytes.len()));
    });
}

#[test]
fn a_signal_follows_its_bytes_and_a_fence_holds_rdma_behind_frames() {
    let Some(fabric) = adapters() else { return };
    let (mut initiator, mut owner) = attached(&fabric);
    owner.begin(|me| {
        let request = me.worker().watch(region(), 0, 1, 0);
        me.outcome(request).unwrap();
        let mut bytes = vec![0; 300_000];
        region().read(64, &mut bytes).unwrap();
        assert!(bytes == payload(1, bytes.len()), "the signal came first");
    });
    initiator.run(|me| {
        // It leaves a batch open, which the signal then joins.
        let access = at(me, 8).more();
        me.worker().try_atomic(access, Atomic::add(1_u64)).unwrap();
        let access = at(me, 64).signal(0, 1);
        put(me, access, payload(1, 300_000));
        flush(me);
    });
    owner.finish();

    owner.stop();
    initiator.run(|me| {
        let word = at(me, 16);
        me.worker().atomic(word, Atomic::swap(1_u64), 0);
        me.worker().fence(None);
        let request = me.worker().put(word, 2_u64.to_ne_bytes().to_vec(), 0);
        me.pending.push(request);
    });
    owner.signal(libc::SIGCONT);
    initiator.run(|me| {
        me.outcome(me.pending[0]).unwrap();
        flush(me);
        assert_eq!(get(me, 16, 8), 2_u64.to_ne_bytes(), "the put passed the fence");
    });
}

#[test]
fn declared_atomics_need_nothing_from_a_stopped_owner() {
    let Some(fabric) = adapters() else { return };
    let (mut initiator, mut owner) = fabric.pair("");
    owner.run(|_| {
        let options = selvedge::RegionOptions::from(Rights::ATOMIC).key(key()).adapter_atomics();
        REGION.set(context().register_region(&mut vec![0; LEN], options).unwrap()).unwrap();
    });
    initiator.run(attach);
    owner.stop();
    initiator.run(|me| {
        let word = at(me, 8);
        // More than there is room for at once.
        for _ in 0..300 {
            retry(me, |worker| worker.try_atomic(word, Atomic::add(2_u64)));
        }
        me.worker().fence(None);
        let mut fetch = |atomic| me.worker().fetch_blocking(word, atomic).unwrap();
        assert_eq!(fetch(Atomic::add(-100_i64)), 600);
        assert_eq!(fetch(Atomic::compare_swap(499_u64, 1)), 500);
        assert_eq!(fetch(Atomic::compare_swap(500_u64, 1 << 40)), 500);
        let cancelled = me.worker().fetch(word, Atomic::add(1_u64), 0);
        me.worker().cancel(cancelled);
        assert_eq!(me.outcome(cancelled).unwrap_err().outcome(), selvedge::Outcome::Unknown);
        assert_eq!(me.worker().fetch_blocking(word, Atomic::add(1_u64)).unwrap(), (1 << 40) + 1);
        flush(me);
    });
    owner.signal(libc::SIGCONT);
    initiator.run(|me| {
        let word = at(me, 8);
        assert_eq!(me.worker().fetch_blocking(word, Atomic::xor(3_u64)).unwrap(), (1 << 40) + 2);
    });
    owner.run(|_| assert_eq!(region().atomic_u64(8).unwrap().load(SeqCst), (1 << 40) + 1));
}

#[test]
fn a_revocation_waits_for_rdma_and_then_deregisters() {
    let Some(fabric) = adapters() else { return };
    let (mut initiator, mut owner) = attached(&fabric);
    let before = Holdings::of(&owner);
    initiator.begin(|me| {
        let denial = loop {
            let access = at(me, 0);
            let puts = [0; 4].map(|_| me.worker().put(access, vec![1; 30_000], 0));
            if let Some(error) = puts.map(|put| me.outcome(put).err()).into_iter().flatten().next()
            {
                break error;
            }
            me.worker().progress();
        };
        assert_eq!(denial.kind(), ErrorKind::Denied, "{denial}");
        me.send(me.peer(), 1, 8).unwrap();
    });
    owner.run(|me| {
        crate::process::eventually("a put", || region().atomic_u64(0).unwrap().load(SeqCst) != 0);
        let request = me.worker().revoke(region(), 0);
        me.outcome(request).unwrap();
        region().write(0, &[0; 8]).unwrap();
        me.receive(me.peer(), 1, 8).unwrap();
        assert_eq!(region().atomic_u64(0).unwrap().load(SeqCst), 0);
    });
    initiator.finish();
    assert_eq!(Holdings::of(&owner).registered_bytes, before.registered_bytes - LEN);
}

#[test]
fn a_cancelled_or_orphaned_get_gives_back_a_buffer_that_stays_as_it_is() {
    let Some(fabric) = adapters() else { return };
    let (mut initiator, owner) = attached(&fabric);
    initiator.run(|me| {
        for len in [100_000, LEN] {
            let access = at(me, 0);
            let request = me.worker().get(access, vec![1; len], 0);
            me.worker().cancel(request);
            let completion = me.worker().wait_for(request);
            assert_eq!(completion.result.unwrap_err().kind(), ErrorKind::Cancelled);
            let mut buffer = completion.buffer.into_vec();
            buffer.fill(2);
            assert_eq!(get(me, 0, 8), [0; 8]);
            assert!(buffer.iter().all(|&byte| byte == 2), "the adapter still wrote");
        }
        // It must not hear of the death before it has started the gets.
        me.busy = true;
    });
    owner.signal(libc::SIGKILL);
    owner.await_death();
    initiator.run(|me| {
        let access = at(me, 0);
        for request in [LEN, 8].map(|len| me.worker().get(access, vec![1; len], 0)) {
            assert_eq!(me.outcome(request).unwrap_err().kind(), ErrorKind::PeerFailed);
        }
    });
}

#[test]
fn a_region_that_cannot_be_registered_is_reached_by_frames() {
    let Some(fabric) = adapters() else { return };
    let mut owner = Process::under(&[]);
    owner.run(|_| std::mem::forget(Limit::new(8 << 20)));
    let (mut initiator, mut owner) =
        (fabric.start(0, ""), owner.with_worker(&fabric.settings(1, "")));
    link_by_verbs(&mut initiator, &mut owner);
    owner.run(|_| lower_to_nothing());
    owner.run(offer);
    initiator.run(put_and_get_each_length);
    owner.run(|me| {
        let peer = me.peer();
        assert!(me.worker().counters(peer).unwrap().bytes_received > 300_000);
    });
}

#[test]
fn one_word_stays_atomic_under_shm_verbs_and_tcp_peers_at_once() {
    const ADDS: u64 = 1000;
    let Some(fabric) = adapters() else { return };
    let start = |end, transports: &str| {
        let devices = crate::fabric::devices_setting(end);
        fabric.start(end, &format!("transports={transports} devices={devices},lo"))
    };
    let mut owner = start(1, "shm,verbs,tcp");
    owner.run(offer);
    let mut peers = ["shm", "verbs", "tcp"].map(|transport| {
        let mut peer = start(0, transport);
        peer.link(&mut owner);
        peer.run(attach);
        let used = peer.run(|me| {
            let used = me.path().transport;
            me.say(match used {
                Transport::Shm => "shm",
                Transport::Verbs => "verbs",
                _ => "tcp",
            });
        });
        assert_eq!(used, transport);
        peer
    });
    // Each goes on until all have done their share, so that they overlap whatever their speeds.
    for peer in &mut peers {
        peer.begin(|me| {
            let (word, finished, one) = (at(me, 0), at(me, 8), Atomic::add(1_u64));
            let mut adds = 0;
            while me
                .worker()
                .fetch_blocking(finished, Atomic::add(u64::from(adds == ADDS)))
                .unwrap()
                < 3
            {
                let batch = [0; 50].map(|_| me.worker().fetch(word, one, 0));
                batch.into_iter().for_each(|add| _ = me.outcome(add).unwrap());
                adds += batch.len() as u64;
            }
            me.say(adds);
        });
    }
    let adds: u64 = peers.iter_mut().map(|peer| peer.finish().parse::<u64>().unwrap()).sum();
    let sum = owner.run(|me| me.say(region().atomic_u64(0).unwrap().load(SeqCst)));
    assert_eq!(sum, adds.to_string());
}

#[test]
fn a_pool_is_registered_once_for_its_lists_and_its_messages() {
    static POOL: Mutex<Option<SharedBuffer>> = Mutex::new(None);
    let Some(fabric) = adapters() else { return };
    let (mut initiator, mut owner) = attached(&fabric);
    initiator.run(put_and_get_each_length);
    let before = Holdings::of(&initiator);
    owner.stop();
    initiator.run(|me| {
        let piece =
            |at: usize| Piece { local: at * 4096, remote: (255 - at as u64) * 4096, len: 4096 };
        let (access, pieces) = (at(me, 0), Vec::from_iter((0..256).map(piece)));
        let mut pool = context().register([payload(1, LEN), vec![0; LEN]].concat()).unwrap();
        let room = pool.split_off(LEN);
        let put = me.worker().put_list(access, pool, pieces.clone(), 0);
        me.outcome(put).unwrap();
        flush(me);
        let get = me.worker().get_list(access, room, pieces, 0);
        let room = me.worker().wait_for(get).buffer.into_shared().unwrap();
        assert!(*room == payload(1, LEN));
        *POOL.lock().unwrap() = Some(room);
    });
    owner.signal(libc::SIGCONT);
    let with_pool = Holdings::of(&initiator);
    assert_eq!(with_pool.regions, before.regions + 1);
    assert_eq!(with_pool.registered_bytes, before.registered_bytes + 2 * LEN);
    initiator.run(|me| {
        let (block, to) = (POOL.lock().unwrap().take().unwrap(), Envelope::new(me.peer(), 1));
        let send = me.worker().send(to, block, 0);
        me.pending.push(send);
    });
    assert_eq!(Holdings::of(&initiator).regions, with_pool.regions);
    owner.run(|me| me.receive(me.peer(), 1, LEN).unwrap());
    initiator.run(|me| _ = me.outcome(me.pending[0]).unwrap());
    assert_eq!(Holdings::of(&initiator).regions, before.regions);
}

#[test]
fn a_stopped_peer_is_shut_out_and_its_writes_are_never_replayed() {
    let Some(fabric) = adapters() else { return };
    for is_one in [false, true] {
        let (mut initiator, mut owner) = attached(&fabric);
        initiator.begin(|me| {
            let denial = loop {
                let (access, worker) = (at(me, 0), me.worker());
                let both = [worker.put(access, vec![1; LEN], 0), worker.flush_memory(None, 0)];
                if let Some(error) =
                    both.map(|it| me.outcome(it).err()).into_iter().flatten().next()
                {
                    break error;
                }
            };
            assert_eq!(denial.kind(), ErrorKind::Denied, "{denial}");
            me.send(me.peer(), 1, 8).unwrap();
        });
        let has_put = |me: &mut Node| me.say(region().atomic_u64(0).unwrap().load(SeqCst));
        crate::process::eventually("a put", || owner.run(has_put) != "0");
        initiator.stop();
        owner.set("is_one", is_one).run(|me| {
            let peer = me.peer();
            let request = match me.get("is_one") {
                true => me.worker().revoke_peer(region(), peer, 0),
                false => me.worker().revoke(region(), 0),
            };
            me.outcome(request).unwrap();
            region().write(0, &vec![9; LEN]).unwrap();
        });
        initiator.signal(libc::SIGCONT);
        owner.run(|me| {
            me.receive(me.peer(), 1, 8).unwrap();
            let mut bytes = vec![0; LEN];
            region().read(0, &mut bytes).unwrap();
            assert!(bytes == vec![9; LEN]);
        });
        initiator.finish();
    }
}
