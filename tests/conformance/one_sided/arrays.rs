//! Array atomics. The provider's tests hold each operation on each type to its definition in C.

use super::*;

fn on_u16(op: ArrayOp) -> ArrayAtomic {
    ArrayAtomic::new(op, Scalar::U16).unwrap()
}

fn bytes_of(numbers: &[u16]) -> Vec<u8> {
    numbers.iter().flat_map(|it| it.to_ne_bytes()).collect()
}

pub fn numbers_are_updated_in_order_and_their_old_values_come_back(link: Link) {
    for mut s in link.sites(16) {
        // The second place is not aligned.
        for offset in [0, 7] {
            let (at, store) = (s.places()(offset), on_u16(ArrayOp::Swap));
            assert_eq!(s.p.verdict(|a| a.try_array_atomic(at, store, &bytes_of(&[1, 2, 3]))), None);
            let add =
                s.p.a.array_atomic(at, on_u16(ArrayOp::Sum), bytes_of(&[u16::MAX, 10, 10]), 0);
            let operands = bytes_of(&[7, 8, 9, 1, 12, 14]);
            let fetched = s.p.run(|a| a.array_fetch(at, on_u16(ArrayOp::SwapIfLess), operands, 0));
            s.p.on_a(add).result.unwrap();
            fetched.result.unwrap();
            assert_eq!(fetched.buffer.into_vec()[..6], bytes_of(&[0, 12, 13]));
            assert_eq!(
                contents(&s.region)[offset as usize..][..7],
                [bytes_of(&[7, 12, 9]), vec![0]].concat()
            );
        }
    }
}

pub fn a_bad_array_atomic_changes_nothing(link: Link) {
    assert_eq!(ArrayAtomic::new(ArrayOp::Xor, Scalar::F32), None);
    for mut s in link.sites(2 * MAX_ARRAY_BYTES) {
        let (at, add, swap) = (s.places(), on_u16(ArrayOp::Sum), on_u16(ArrayOp::SwapIfUnequal));
        let end = 2 * MAX_ARRAY_BYTES as u64;
        for (offset, atomic, len, kind) in [
            (0, add, 3, ErrorKind::InvalidInput),
            (0, add, MAX_ARRAY_BYTES + 2, ErrorKind::InvalidInput),
            (0, swap, 6, ErrorKind::InvalidInput),
            (end - 2, add, 4, ErrorKind::Denied),
            (end - 2, swap, 8, ErrorKind::Denied),
        ] {
            assert_eq!(
                s.p.verdict(|a| a.try_array_atomic(at(offset), atomic, &vec![1; len])),
                Some(kind)
            );
            let fetch = s.p.run(|a| a.array_fetch(at(offset), atomic, vec![1; len], 0));
            assert_eq!(failure(fetch), (kind, Outcome::NotDone));
        }
        for (rights, op, is_allowed) in [
            (Rights::READ, ArrayOp::Load, true),
            (Rights::READ | Rights::WRITE, ArrayOp::Or, false),
            (Rights::ATOMIC, ArrayOp::Or, false),
        ] {
            let region = s.another(2, rights);
            let place = s.p.places(&region)(0);
            assert_eq!(
                s.p.run(|a| a.array_fetch(place, on_u16(op), vec![1; 2], 0)).result.is_ok(),
                is_allowed
            );
            assert_eq!(contents(&region), [0, 0]);
        }
        assert!(contents(&s.region).iter().all(|&byte| byte == 0));
    }
}

pub fn more_old_values_than_the_link_holds_all_come_back(link: Link) {
    let mut s = link.framed_site(MAX_ARRAY_BYTES);
    let (at, ones) = (s.places()(0), bytes_of(&[1; MAX_ARRAY_BYTES / 2]));
    let fetches: Vec<_> =
        (0..600).map(|_| s.p.a.array_fetch(at, on_u16(ArrayOp::Sum), ones.clone(), 0)).collect();
    for (count, fetch) in (0..).zip(fetches) {
        // The owner gets far ahead of the reader of its answers.
        s.p.b.step_alone();
        assert!(s.p.on_a(fetch).buffer.into_vec() == bytes_of(&[count; MAX_ARRAY_BYTES / 2]));
    }
}
