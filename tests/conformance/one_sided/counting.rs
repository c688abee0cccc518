//! Metrics count each access once, whichever way it goes, and snapshots say where one is aimed.

use selvedge::snapshot::region_name;
use selvedge::*;

use super::*;
use crate::metrics::{errors, moved};

pub fn each_access_that_succeeds_is_counted_once(link: Link) {
    for mut site in link.far_sites(LONG) {
        let (at, p) = (site.places(), &mut site.p);
        let pieces = || {
            vec![Piece { local: 0, remote: 64, len: 10 }, Piece { local: 10, remote: 0, len: 20 }]
        };
        let sum = ArrayAtomic::new(ArrayOp::Sum, Scalar::U32).unwrap();
        // The first has to attach. On a mapped region the later short ones need no request.
        for len in [8, 100, LONG] {
            p.succeed(|a| a.put(at(0), vec![1; len], 0));
            p.succeed(|a| a.get(at(0), vec![0; len], 0));
        }
        for _ in 0..2 {
            assert_eq!(p.verdict(|a| a.try_put(at(0), &[2; 16])), None);
            assert_eq!(p.verdict(|a| a.try_atomic(at(0), increment())), None);
        }
        p.fetch(at(0), Atomic::add(1_u32));
        p.succeed(|a| a.array_fetch(at(0), sum, vec![0; 12], 0));
        p.succeed(|a| a.put_list(at(0), vec![3; 30], pieces(), 0));
        p.succeed(|a| a.get_list(at(0), vec![0; 30], pieces(), 0));
        p.run(|a| a.get(at(LONG as u64), vec![0; 8], 0)).result.unwrap_err();
        assert_eq!(p.verdict(|a| a.try_put(at(LONG as u64), &ONE)), Some(ErrorKind::Denied));
        p.flush_memory();

        let (a, b) = (p.a.metrics_of_other(), p.b.metrics_of_other());
        let expected = [
            ("put", [5, 0, LONG + 140, 0]),
            ("get", [3, 0, 0, LONG + 108]),
            ("atomic", [4, 0, 32, 0]),
            ("list", [2, 0, 30, 30]),
        ];
        assert_eq!((moved(&a), errors(&a)), (expected.into(), vec![(ErrorKind::Denied, 2)]));
        assert_eq!(b.tagged, Default::default());
        if matches!(link, Link::Uring | Link::Epoll) {
            let served = [b.puts.bytes_received, b.gets.bytes_sent, b.atomics.bytes_received];
            assert_eq!(served.map(|bytes| bytes as usize), [LONG + 170, LONG + 138, 32]);
            assert_eq!(b.atomics.received, 4);
        }
    }
}

#[test]
fn a_snapshot_groups_like_accesses_and_names_their_region_but_not_its_key() {
    let mut site = Link::Epoll.framed_site(4096);
    let (at, key, a) = (site.places(), site.region.key(), &mut site.p.a);
    (0..2000).for_each(|token| _ = a.receive_vec(Selector::tag(token + 1), token));
    (1..=5).for_each(|word| _ = a.worker.get(at(8 * word), vec![0; 8], 0));
    a.fetch(at(128), increment(), 77);

    let (snapshot, peer) = (a.snapshot(), a.path(a.other).unwrap().peer_name);
    let (text, region) = (snapshot.to_string(), region_name(key));
    for part in [
        "Pending: 2006\n".into(),
        "2000 × receive from any peer, tags 1 to 2000, channel 0; waits".into(),
        format!("5 × get from {peer}, region {region}, offsets 8 to 40, 40 B in all; waits"),
        format!("atomic to {peer}, region {region}, offset 128, token 77; waits"),
    ] {
        assert!(text.contains(&part), "{part} in {text}");
    }
    let all = format!("{text} {snapshot:?} {}", snapshot.to_json());
    assert!(
        !all.contains(&key.to_bits().to_string()) && !all.contains(&format!("{:x}", key.to_bits()))
    );
}

#[test]
fn a_snapshot_names_the_peer_that_holds_up_a_revocation() {
    let mut site = Link::Epoll.framed_site(8);
    let (owner, region) = site.owner();
    // Nothing drives the owner from here on, so the peer's time to answer cannot run out.
    owner.revoke(region, 0);
    let (snapshot, peer) = (owner.snapshot(), owner.path(owner.other).unwrap().peer_name);
    let [revoke] = &snapshot.pending[..] else { panic!("{snapshot}") };
    assert_eq!((revoke.region, &revoke.held_up_by[..]), (Some(region.key()), &[peer.clone()][..]));
    assert!(snapshot.to_string().contains(&format!("held up by {peer}")), "{snapshot}");
}
