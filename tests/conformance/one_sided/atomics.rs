//! Each atomic does what the integer's own arithmetic does, and to its own word alone.

use super::*;

/// For every operation and pair of awkward values: the atomic, and the word before and after.
macro_rules! cases {
    ($word:ty) => {{
        let values = [0, 5, <$word>::MAX, <$word>::MIN.wrapping_add(6), !2];
        let pairs = values.into_iter().flat_map(|old| values.map(|operand| (old, operand)));
        let cases = pairs.flat_map(|(old, it): ($word, $word)| {
            [
                (Atomic::add(it), old.wrapping_add(it)),
                (Atomic::min(it), old.min(it)),
                (Atomic::max(it), old.max(it)),
                (Atomic::and(it), old & it),
                (Atomic::or(it), old | it),
                (Atomic::xor(it), old ^ it),
                (Atomic::swap(it), it),
                (Atomic::compare_swap(it, 9), if old == it { 9 } else { old }),
            ]
            .map(|(atomic, new)| (atomic, old.to_ne_bytes().to_vec(), new.to_ne_bytes().to_vec()))
        });
        cases.collect::<Vec<_>>()
    }};
}

fn bits(word: &[u8]) -> u64 {
    match word.try_into() {
        Ok(narrow) => u32::from_ne_bytes(narrow).into(),
        Err(_) => u64::from_ne_bytes(word.try_into().unwrap()),
    }
}

pub fn every_atomic_works_in_each_width_and_sign_fetching_or_not(link: Link) {
    const STRIDE: usize = 24;
    let cases = [cases!(u32), cases!(i32), cases!(u64), cases!(i64)].concat();
    // A narrow word is at an odd multiple of its width.
    let offset = |case: usize| case * STRIDE + cases[case].1.len();
    let [mut before, mut after] = [(); 2].map(|()| pattern(1, cases.len() * STRIDE));
    for (case, (_, old, new)) in cases.iter().enumerate() {
        before[offset(case)..][..old.len()].copy_from_slice(old);
        after[offset(case)..][..new.len()].copy_from_slice(new);
    }
    for mut s in link.sites(before.len()) {
        let at = s.places();
        for form in ["fetch", "atomic", "try_atomic"] {
            s.region.write(0, &before).unwrap();
            let mut started = Vec::new();
            for (case, &(atomic, ref old, _)) in cases.iter().enumerate() {
                let place = at(offset(case) as u64);
                match form {
                    "fetch" => started.push((s.p.a.fetch(place, atomic, 0), Some(bits(old)))),
                    "atomic" => started.push((s.p.a.atomic(place, atomic, 0), None)),
                    _ => s.p.retry(|a| a.try_atomic(place, atomic)),
                }
            }
            s.p.flush_memory();
            let found = contents(&s.region);
            for (case, pair) in cases.iter().zip(found.chunks(STRIDE).zip(after.chunks(STRIDE))) {
                assert_eq!(pair.0, pair.1, "{form} of {case:?}");
            }
            for ((request, old), case) in started.into_iter().zip(&cases) {
                assert_eq!(s.p.on_a(request).result.unwrap().immediate, old, "{case:?}");
            }
        }
    }
}

pub fn more_fetches_than_may_be_in_flight_each_get_their_own_answer(link: Link) {
    const COUNT: u64 = 70_000;
    let mut s = link.framed_site(8);
    let (at, Pair { a, b, .. }) = (s.places(), &mut s.p);
    (0..COUNT).for_each(|token| _ = a.fetch(at(0), increment(), token));
    let mut answered = 0;
    spin_until(|| {
        a.progress();
        b.progress();
        while let Some(done) = a.next_completion() {
            assert_eq!(done.result.unwrap().immediate, Some(done.token));
            answered += 1;
        }
        answered == COUNT
    });
}
