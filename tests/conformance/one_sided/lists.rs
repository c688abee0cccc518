//! Lists of puts and gets, and their notifications.

use quickcheck::{Arbitrary, Gen};

use super::*;

/// Blocks in one order here and in another there, with a gap after each on both sides.
fn scattered(count: usize, len: usize) -> Vec<Piece> {
    let remote = |at: usize| (at * 7919 % count * (len + 3)) as u64;
    (0..count).map(|at| Piece { local: at * (len + 1), remote: remote(at), len }).collect()
}

fn placed(pieces: &[Piece], from: &[u8], mut into: Vec<u8>, is_put: bool) -> Vec<u8> {
    for &Piece { local, remote, len } in pieces {
        let (source, sink) =
            if is_put { (local, remote as usize) } else { (remote as usize, local) };
        into[sink..sink + len].copy_from_slice(&from[source..source + len]);
    }
    into
}

/// Puts the pieces and gets them back, and checks every byte on both sides.
fn put_and_get(s: &mut Site, pieces: &[Piece], is_registered: bool) {
    let size = pieces.iter().map(|it| it.local + it.len).max().unwrap_or(0) + 5;
    let (at, context) = (s.places(), s.p.contexts[0].clone());
    let buffer = |bytes: Vec<u8>| match is_registered {
        true => Buffer::from(context.register(bytes).unwrap()),
        false => bytes.into(),
    };
    let (bytes, total) =
        (pattern(pieces.len() as u64, size), pieces.iter().map(|it| it.len).sum::<usize>());
    let expected = placed(pieces, &bytes, contents(&s.region), true);
    let put = s.p.succeed(|a| a.put_list(at(0), buffer(bytes), pieces.to_vec(), 0));
    s.p.flush_memory();
    assert!(put.len == total && contents(&s.region) == expected);
    let got = s.p.run(|a| a.get_list(at(0), buffer(vec![9; size]), pieces.to_vec(), 0));
    assert_eq!(got.result.unwrap().len, total);
    assert!(got.buffer.into_vec() == placed(pieces, &expected, vec![9; size], false));
}

pub fn scattered_pieces_land_in_their_places_and_nowhere_else(link: Link) {
    for mut s in link.sites(3 << 20) {
        for is_registered in [false, true] {
            for (count, len) in [(0, 0), (1, 1), (700, 5), (300, 4096), (3, 700_000)] {
                put_and_get(&mut s, &scattered(count, len), is_registered);
            }
        }
    }
}

pub fn pieces_of_any_mixture_of_lengths_land(link: Link) {
    let random = &mut Gen::from_size_and_seed(100, 18);
    for mut s in link.far_sites(4 << 20) {
        for round in 0..12 {
            let (mut pieces, mut local, mut remote) = (Vec::new(), 0, 0);
            while remote < (round + 1) * 200_000 && pieces.len() < 3000 {
                let most = *random.choose(&[1, 9, 9, 300, 5000, 5000, 150_000]).unwrap();
                let len = usize::from(u16::arbitrary(random)) * 5 % most;
                pieces.push(Piece { local, remote, len });
                local += len + usize::from(bool::arbitrary(random));
                remote += (len + usize::from(bool::arbitrary(random))) as u64;
            }
            put_and_get(&mut s, &pieces, round % 2 == 0);
        }
    }
}

pub fn a_list_takes_a_million_pieces_and_no_more(link: Link) {
    let mut s = Site::new(link.pair(), Backing::Registered, 4 * MAX_PIECES);
    put_and_get(&mut s, &scattered(MAX_PIECES, 1), false);
    let at = s.places();
    let refused =
        s.p.run(|a| a.put_list(at(0), vec![1], vec![Piece::default(); MAX_PIECES + 1], 0));
    assert!(refused.result.unwrap_err().to_string().contains("split these 1048577"));
    assert_eq!(refused.buffer.into_vec(), [1]);
}

pub fn one_bad_piece_fails_a_list_before_any_moves_or_notifies(link: Link) {
    let good = Piece { local: 0, remote: 0, len: 8 };
    for mut s in link.far_sites(64) {
        let at = s.places();
        for (bad, kind) in [
            (Piece { remote: 57, ..good }, ErrorKind::Denied),
            (Piece { remote: u64::MAX - 2, ..good }, ErrorKind::Denied),
            (Piece { local: 1, ..good }, ErrorKind::InvalidInput),
        ] {
            let to = s.p.a.to(1);
            let list = || AccessList::from(vec![good, bad, good]).then_send(to, vec![1]);
            let put = s.p.run(|a| a.put_list(at(0), vec![1; 8], list(), 0));
            assert_eq!(failure(put), (kind, Outcome::NotDone));
            let get = s.p.run(|a| a.get_list(at(0), vec![1; 8], list(), 0));
            assert_eq!(get.result.unwrap_err().kind(), kind);
            assert_eq!(get.buffer.into_vec(), [1; 8]);
        }
        s.p.flush_memory();
        assert!(contents(&s.region) == [0; 64] && s.p.b.probe(Selector::tag(1)).unwrap().is_none());
    }
}

pub fn a_notification_comes_only_once_every_byte_has_landed(link: Link) {
    let (pieces, size) = (scattered(500, 4096), 500 * 4099);
    for mut s in link.far_sites(size) {
        let (at, to) = (s.places(), s.p.a.to(1));
        let list = || AccessList::from(pieces.clone()).then_send(to, b"done".to_vec());
        let expected = placed(&pieces, &pattern(1, size), vec![0; size], true);
        let put = s.p.a.put_list(at(0), pattern(1, size), list(), 0);
        assert_eq!(s.p.take(Selector::tag(1)).buffer.into_vec(), b"done");
        assert!(contents(&s.region) == expected);
        s.p.on_a(put).result.unwrap();

        // The owner of a get's blocks may use them again as soon as it is told.
        let get = s.p.a.get_list(at(0), vec![0; size], list(), 0);
        s.p.take(Selector::tag(1)).result.unwrap();
        s.region.write(0, &vec![0; size]).unwrap();
        assert!(
            s.p.on_a(get).buffer.into_vec() == placed(&pieces, &expected, vec![0; size], false)
        );
    }
}

pub fn a_list_that_is_stopped_halfway_lets_go_of_its_buffer_and_does_not_notify(link: Link) {
    let (pieces, size) = (scattered(6000, 4096), 6000 * 4099);
    for mut s in link.far_sites(size).map(Site::attached) {
        let (at, to) = (s.places(), s.p.a.to(1));
        let list = || AccessList::from(pieces.clone()).then_send(to, vec![]);
        s.region.write(0, &vec![1; size]).unwrap();
        for steps in [0, 1, 3] {
            let get = s.p.a.get_list(at(0), vec![0; size], list(), 0);
            (0..steps).for_each(|_| s.p.step());
            s.p.a.cancel(get);
            let done = s.p.a.finish(get);
            assert_eq!(done.result.unwrap_err().kind(), ErrorKind::Cancelled);
            let mut room = done.buffer.into_vec();
            room.fill(2);
            s.p.flush_memory();
            assert!(room == vec![2; size]);
        }
        let put = s.p.a.put_list(at(0).signal(0, 1), vec![3; size], list(), 0);
        s.p.a.step();
        s.p.a.set_deadline(put, std::time::Instant::now());
        assert_eq!(failure(s.p.a.finish(put)), (ErrorKind::TimedOut, Outcome::Unknown));
        s.p.flush_memory();
        assert!(s.p.b.probe(Selector::tag(1)).unwrap().is_none());
        put_and_get(&mut s, &scattered(300, 4096), false);
    }
}

pub fn a_short_access_and_a_message_pass_a_long_list(link: Link) {
    let (pieces, size) = (scattered(6000, 4096), 6000 * 4099);
    for mut s in link.far_sites(size).map(Site::attached) {
        let at = s.places();
        let long = s.p.a.get_list(at(0), vec![0; size], pieces.clone(), 0);
        s.p.step();
        s.p.succeed(|a| a.get(at(0), vec![0; 8], 0));
        s.p.a.put(1, vec![1]);
        s.p.take(Selector::tag(1)).result.unwrap();
        assert!(!s.p.a.has_ended(long));
        s.p.on_a(long).result.unwrap();
    }
}

pub fn a_flush_and_a_close_cover_the_notifications_of_earlier_lists(link: Link) {
    for end in [End::flush_other, End::close_other] {
        for mut s in link.far_sites(300 * 4099) {
            let (at, to) = (s.places(), s.p.a.to(1));
            let list = || AccessList::from(scattered(300, 4096)).then_send(to, vec![1]);
            let a = &mut s.p.a;
            let lists = [
                a.put_list(at(0), vec![1; 300 * 4097], list(), 0),
                a.get_list(at(0), vec![1; 300 * 4097], list(), 0),
            ];
            let end = end(a);
            s.p.on_a(end).result.unwrap();
            for list in lists {
                assert!(s.p.b.claim(Selector::tag(1)).unwrap().is_some());
                s.p.on_a(list).result.unwrap();
            }
        }
    }
}
