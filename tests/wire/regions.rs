//! One-sided accesses that travel as frames.

use selvedge::{Access, Atomic, ErrorKind, Piece, RemoteKey, Rights};

use crate::far_end::{FarEnd, frame};
use crate::words;

const KEY: u64 = 0x0102_0304_0506_0708;

/// The worker has attached a region of the far end's. The access is at offset 16.
fn attached() -> (FarEnd, Access) {
    let (mut far, key) = (FarEnd::new(), RemoteKey::from_bits(KEY));
    far.worker.attach(far.peer, key, 0);
    assert_eq!(far.hear(), frame(74, KEY, 0, &[]));
    far.say(frame(75, 0, 64, &[]).channel(7));
    far.completion().result.unwrap();
    let access = Access::new(far.peer, key, 16);
    (far, access)
}

#[test]
fn a_worker_puts_signals_gets_and_detaches() {
    let (mut far, access) = attached();
    far.worker.try_put(access.signal(8, 3), b"bytes").unwrap();
    assert_eq!(far.hear(), frame(16, KEY, 16, b"bytes"));
    assert_eq!(far.hear(), frame(17, KEY, 8, &words([3])));

    far.worker.get(access, vec![0; 5], 0);
    let get = far.hear();
    assert_eq!(get, frame(19, KEY, get.b, &words([0, 16, 5])));
    far.say(frame(4, get.b, 0, b"there"));
    assert_eq!(far.completion().buffer.into_vec(), b"there");

    far.say(frame(76, KEY, 0, &[]));
    assert_eq!(far.hear(), frame(77, KEY, 0, &[]));
}

#[test]
fn a_worker_sends_a_list_as_a_table_and_its_bytes_and_hears_of_denials() {
    let (mut far, access) = attached();
    let pieces = vec![Piece { local: 0, remote: 9, len: 2 }, Piece { local: 2, remote: 0, len: 3 }];
    far.worker.put_list(access, b"bytes".to_vec(), pieces, 0);
    let table = far.hear();
    assert_eq!(table, frame(26, KEY, table.b, &words([0, 25, 2, 16, 3])).flags(64));
    assert_eq!(far.hear(), frame(4, 0, 0, b"bytes").flags(128));
    far.say(frame(20, table.b, 0, &[]).flags(16));
    assert_eq!(far.completion().result.unwrap_err().kind(), ErrorKind::Denied);

    far.worker.flush_memory(Some(far.peer), 0);
    assert_eq!(far.hear(), frame(13, 0, 0, &[]));
    far.say(frame(27, 0, 0, &[]));
    far.say(frame(14, 1, 0, &[]));
    assert_eq!(far.completion().result.unwrap_err().kind(), ErrorKind::Denied);
}

#[test]
fn a_worker_asks_for_each_atomic() {
    let (mut far, access) = attached();
    for (atomic, code, expected) in [
        (Atomic::add(5u32), 0, 0),
        (Atomic::min(5i32), 1 + 32, 0),
        (Atomic::max(5i64), 2 + 16 + 32, 0),
        (Atomic::and(5u64), 3 + 16, 0),
        (Atomic::or(5u32), 4, 0),
        (Atomic::xor(5u32), 5, 0),
        (Atomic::swap(5u32), 6, 0),
        (Atomic::compare_swap(9u64, 5), 7 + 16, 9),
    ] {
        far.worker.try_atomic(access, atomic).unwrap();
        let quiet = far.hear();
        let asking = |id| frame(18, KEY, 16, &words([5, expected, id])).channel(code);
        assert_eq!(quiet, asking(quiet.word_at(16)));

        far.worker.fetch(access, atomic, 0);
        let fetch = far.hear();
        assert_eq!(fetch, asking(fetch.word_at(16)).flags(64));
        far.say(frame(20, fetch.word_at(16), 33, &[]));
        assert_eq!(far.completion().result.unwrap().immediate, Some(33));
    }
}

#[test]
fn a_worker_describes_its_regions() {
    let mut far = FarEnd::new();
    far.say(frame(74, KEY, 0, &[]));
    assert_eq!(far.hear(), frame(75, 0, 0, &[]).flags(16));
    for (rights, bits) in [(Rights::READ, 1), (Rights::WRITE, 2), (Rights::ATOMIC, 4)] {
        let mut far = FarEnd::new();
        let region = far.context.allocate_region(64, rights).unwrap();
        far.say(frame(74, region.key().to_bits(), 0, &[]));
        assert_eq!(far.hear(), frame(75, 0, 64, &[]).channel(bits));
    }
}

#[test]
fn a_worker_serves_accesses_counts_them_and_revokes() {
    let mut far = FarEnd::new();
    let region = far.context.allocate_region(64, Rights::ALL).unwrap();
    let key = region.key().to_bits();
    far.say(frame(74, key, 0, &[]));
    assert_eq!(far.hear(), frame(75, 0, 64, &[]).channel(7));

    far.say(frame(16, key, 16, b"8 bytes."));
    far.say(frame(17, key, 8, &words([3])));
    far.say(frame(18, key, 8, &words([5, 3, 55])).flags(64).channel(7 + 16));
    assert_eq!(far.hear(), frame(20, 55, 3, &[]));
    far.say(frame(19, key, 56, &words([0, 8, 16])));
    assert_eq!(far.hear(), frame(4, 56, 0, &[&5u64.to_ne_bytes()[..], b"8 bytes."].concat()));
    far.say(frame(13, 0, 0, &[]));
    assert_eq!(far.hear(), frame(14, 4, 0, &[]));

    far.worker.revoke(&region, 0);
    assert_eq!(far.hear(), frame(76, key, 0, &[]));
    far.say(frame(77, key, 0, &[]));
    far.completion().result.unwrap();
}
