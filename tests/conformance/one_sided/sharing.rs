//! Many workers, threads and transports on one context's regions.

use std::thread;

use super::*;
use crate::alone::in_a_process_of_its_own;

/// A new worker of each context, linked.
fn ends(link: Link, [of_a, of_b]: [&Context; 2]) -> (End, End) {
    let (mut a, mut b) = (of_a.worker().unwrap(), of_b.worker().unwrap());
    let (to_b, to_a) = (a.peer(b.address()), b.peer(a.address()));
    let mut p = Pair {
        a: End::new(a, to_b),
        b: End::new(b, to_a),
        contexts: [of_a.clone(), of_b.clone()],
        cable: None,
    };
    p.succeed(|a| a.connect(to_b, 0));
    assert_eq!(p.a.path(to_b).unwrap().transport, link.transport());
    (p.a, p.b)
}

/// Takes `count` tickets from the word, some hundreds at a time.
fn draw(end: &mut End, key: RemoteKey, count: usize) -> Vec<u64> {
    let (place, mut tickets) = (Access::new(end.other, key, 0), Vec::new());
    while tickets.len() < count {
        for fetch in [(); 200].map(|()| end.fetch(place, increment(), 0)) {
            tickets.push(end.finish(fetch).result.unwrap().immediate.unwrap());
        }
    }
    tickets
}

/// Has each initiator and the owner's own thread take tickets at once, and checks that each ticket
/// was given once. Each keeps on until all have had a share, so they overlap on any machine.
fn contend(region: &Region, links: Vec<(End, End)>) {
    let (initiators, targets): (Vec<_>, Vec<_>) = links.into_iter().unzip();
    let hungry = &std::sync::atomic::AtomicUsize::new(initiators.len());
    let mut tickets = serving(targets, || {
        thread::scope(|scope| {
            let threads = initiators.into_iter().map(|mut end| {
                scope.spawn(move || {
                    let (mut tickets, give_up) = (draw(&mut end, region.key(), 4000), far());
                    hungry.fetch_sub(1, SeqCst);
                    while hungry.load(SeqCst) > 0 && std::time::Instant::now() < give_up {
                        tickets.extend(draw(&mut end, region.key(), 1));
                        thread::yield_now();
                    }
                    tickets
                })
            });
            let (threads, mut tickets) = (threads.collect::<Vec<_>>(), Vec::new());
            while !threads.iter().all(|thread| thread.is_finished()) {
                tickets
                    .extend((0..200).map(|_| region.atomic_u64(0).unwrap().fetch_add(1, SeqCst)));
                thread::yield_now();
            }
            tickets.extend(threads.into_iter().flat_map(|thread| thread.join().unwrap()));
            tickets
        })
    });
    tickets.sort_unstable();
    assert!(tickets.into_iter().eq(0..word(region, 0)), "a ticket was lost or given twice");
}

pub fn threads_with_a_worker_each_share_a_region(link: Link) {
    let contexts = link.contexts(NO_SPIN);
    for backing in BACKINGS {
        let region = backing.make(&contexts[1], 8, Rights::ATOMIC);
        contend(&region, (0..4).map(|_| ends(link, contexts.each_ref())).collect());
    }
}

/// A peer on this link contends with one that maps the word.
pub fn one_word_stays_atomic_between_frames_stores_and_its_owner(link: Link) {
    let transports = format!("shm,{}", link.transport());
    let [_, owner] = link.contexts(&[("transports", &transports), ("spin", "0")]);
    let region = owner.allocate_region(8, Rights::ATOMIC).unwrap();
    let links = [Link::Shm, link].map(|link| ends(link, [&link.contexts(NO_SPIN)[0], &owner]));
    contend(&region, links.into());
}

pub fn regions_come_and_go_while_threads_use_them(link: Link) {
    let contexts = link.contexts(NO_SPIN);
    let (initiators, targets): (Vec<_>, Vec<_>) =
        (0..3).map(|_| ends(link, contexts.each_ref())).unzip();
    let (key, is_over) = (RemoteKey::from_bits(1), &AtomicBool::new(false));
    let mut owner = contexts[1].worker().unwrap();
    let (counted, found) = serving(targets, || {
        thread::scope(|scope| {
            let threads = initiators.into_iter().map(|mut end| {
                scope.spawn(move || {
                    let (place, mut count) = (Access::new(end.other, key, 0).deadline(far()), 0);
                    spin_until(|| {
                        match end.fetch_blocking(place, increment()) {
                            Ok(_) => count += 1,
                            Err(error) => assert_eq!(error.kind(), ErrorKind::Denied),
                        }
                        end.step();
                        thread::yield_now();
                        is_over.load(SeqCst)
                    });
                    count
                })
            });
            let (threads, mut found) = (threads.collect::<Vec<_>>(), Vec::new());
            for backing in BACKINGS.repeat(15) {
                let region =
                    backing.make(&contexts[1], 8, RegionOptions::from(Rights::ALL).key(key));
                spin_until(|| {
                    thread::yield_now();
                    word(&region, 0) > 10
                });
                let revoke = owner.revoke(&region, 0);
                owner.set_deadline(revoke, far());
                owner.wait_for(revoke).result.unwrap();
                found.push((word(&region, 0), region));
            }
            is_over.store(true, SeqCst);
            (threads.into_iter().map(|thread| thread.join().unwrap()).sum::<u64>(), found)
        })
    });
    assert!(found.iter().all(|(at_revocation, region)| *at_revocation == word(region, 0)));
    assert_eq!(counted, found.iter().map(|(count, _)| count).sum());
}

pub fn a_loop_of_blocking_accesses_still_serves_other_peers(link: Link) {
    let Site { p: Pair { mut a, mut b, .. }, region, .. } =
        Site::new(link.pair(), Backing::Allocated, 8);
    let address = b.address().clone();
    let own = Access::new(b.peer(&address), region.key(), 0);
    b.fetch_blocking(own, Atomic::or(0_u64)).unwrap();
    let place = Access::new(a.other, region.key(), 0).deadline(far());
    let releaser = thread::spawn(move || a.put_blocking(place, &ONE).map(|()| a));
    spin_until(|| b.fetch_blocking(own, Atomic::or(0_u64)).unwrap() == 1);
    releaser.join().unwrap().unwrap();
}

/// How many descriptors and mappings of regions the process has.
fn holdings() -> usize {
    let targets =
        std::fs::read_dir("/proc/self/fd").unwrap().flat_map(|it| it.unwrap().path().read_link());
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let files = targets.filter(|target| target.to_string_lossy().contains("selvedge-region"));
    files.count() + maps.matches("selvedge-region").count()
}

#[test]
fn a_region_leaves_no_descriptor_or_mapping_however_it_ends() {
    let endings: [fn(&mut Pair); 4] = [
        |_| {},
        Pair::fail_a,
        |p| _ = p.a.close_other(),
        |p| p.b.worker = p.contexts[1].worker().unwrap(),
    ];
    in_a_process_of_its_own(|| {
        for ending in endings {
            let Site { mut p, region, .. } =
                Site::new(Link::Shm.pair(), Backing::Allocated, 8).attached();
            assert_eq!(holdings(), 3);
            // The file of this one is on its way.
            let other = p.contexts[1].allocate_region(8, Rights::ALL).unwrap();
            p.a.worker.attach(p.a.other, other.key(), 0);
            p.step();
            ending(&mut p);
            drop((region, other));
            p.until(|_| holdings() == 0);
        }
    });
}
