//! Puts, gets and atomics, on mapped regions and in frames.

use bytes::Bytes;
use selvedge::*;

use crate::rig::*;

fn on_each_region(test: impl Fn(&mut Worker, &mut Worker, Access, &Region)) {
    for Pair { mut a, mut b, peer, context, .. } in pairs("0") {
        let allocated = context.allocate_region(LONG, Rights::ALL);
        for region in [allocated, context.register_region(&mut vec![0; LONG], Rights::ALL)]
            .map(Result::unwrap)
        {
            a.attach(peer, region.key(), 0);
            finish(&mut a, &mut b);
            test(&mut a, &mut b, Access::new(peer, region.key(), 0), &region);
        }
    }
}

#[test]
fn puts_gets_and_fences_allocate_nothing() {
    on_each_region(|a, b, place, _| {
        for len in [SHORT, MEDIUM, LONG] {
            let mut buffer = Buffer::from(vec![1; len]);
            assert_settles(here, || {
                a.put(place, std::mem::take(&mut buffer), 0);
                buffer = finish(a, b);
                a.fence(None);
                a.get(place.deadline(far()), std::mem::take(&mut buffer), 0);
                buffer = finish(a, b);
            });
        }
    });
}

#[test]
fn atomics_tries_and_flushes_allocate_nothing() {
    on_each_region(|a, b, place, _| {
        let peer = a.peer(b.address());
        assert_settles(here, || {
            for peer in [Some(peer), None] {
                a.try_put(place, &[1; SHORT]).unwrap();
                a.try_atomic(place, Atomic::add(1_u64)).unwrap();
                a.atomic(place, Atomic::xor(1_u32), 0);
                a.fetch(place, Atomic::max(1_i64), 0);
                a.flush_memory(peer, 0);
                (0..3).for_each(|_| drop(finish(a, b)));
            }
        });
    });
}

#[test]
fn signals_watches_and_tallies_allocate_nothing() {
    on_each_region(|a, b, place, region| {
        let (tally, mut count) = (a.new_tally(), 0);
        assert_settles(here, || {
            count += 1;
            b.watch(region, 8, count, 0);
            a.watch_tally(tally, count, 0);
            a.put(place.signal(8, 1), Bytes::from_static(&[1; SHORT]), tally);
            finish(a, b);
            finish(b, a);
        });
    });
}
