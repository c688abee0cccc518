//! Every kind of buffer works on either side, and comes back.

use bytes::Bytes;
use selvedge::*;

use crate::rig::*;

#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Vec,
    Shared,
    SharedTail,
    Raw,
    List,
    Bytes,
    SharedBytes,
}

pub const WRITABLE: [Kind; 5] = [Kind::Vec, Kind::Shared, Kind::SharedTail, Kind::Raw, Kind::List];

/// A buffer that holds `bytes`, and has no more room. A raw one points into `backing`.
pub fn make(kind: Kind, bytes: &[u8], context: &Context, backing: &mut Vec<u8>) -> Buffer {
    let shared = |offset: usize, bytes: &[u8]| {
        let mut buffer = context.allocate(offset + bytes.len()).unwrap();
        buffer[offset..].copy_from_slice(bytes);
        buffer
    };
    match kind {
        Kind::Vec => bytes.to_vec().into(),
        Kind::Shared => shared(0, bytes).into(),
        Kind::SharedTail => shared(4099, bytes).split_off(4099).into(),
        Kind::Bytes => Bytes::copy_from_slice(bytes).into(),
        Kind::SharedBytes => Bytes::from(shared(13, bytes)).slice(13..).into(),
        Kind::Raw => {
            *backing = bytes.to_vec();
            // SAFETY: the caller leaves `backing` alone until the buffer is dropped.
            unsafe {
                Buffer::from_raw(
                    std::ptr::NonNull::new(backing.as_mut_ptr()).unwrap(),
                    backing.len(),
                )
            }
        }
        Kind::List => {
            let (front, back) = bytes.split_at(bytes.len() / 3);
            let empty = Buffer::default;
            let parts = [empty(), front.to_vec().into(), empty(), shared(0, back).into(), empty()];
            parts.into_iter().collect()
        }
    }
}

pub fn start_of(buffer: &Buffer) -> Option<*const u8> {
    buffer.as_slice().map(<[u8]>::as_ptr)
}

pub fn every_kind_reaches_every_kind_and_comes_back_with_its_token(link: Link) {
    let mut p = link.pair();
    let mut seed = 0;
    for len in [0, SHORT, p.eager_max(), 300_001] {
        for from in WRITABLE.into_iter().chain([Kind::Bytes, Kind::SharedBytes]) {
            for into in WRITABLE {
                println!("{len} bytes from {from:?} into {into:?}");
                seed += 1;
                let (mut source, mut sink) = (Vec::new(), Vec::new());
                let sent = make(from, &pattern(seed, len), &p.contexts[0], &mut source);
                let room = make(into, &vec![0; len + 9], &p.contexts[1], &mut sink);
                let starts = (start_of(&sent), start_of(&room));
                let receive = p.b.receive(Selector::tag(1), room, !seed);
                let send = p.a.worker.send(p.a.to(1), sent, seed);
                let (sent, got) = (p.on_a(send), p.on_b(receive));
                assert_eq!((sent.token, got.token), (seed, !seed));
                assert_eq!((start_of(&sent.buffer), start_of(&got.buffer)), starts);
                check(sent, seed, len);
                check(got, seed, len);
            }
        }
    }
}

pub fn lists_of_no_parts_and_of_thousands_gather_and_scatter(link: Link) {
    let mut p = link.pair();
    for len in [0, SHORT, 200_000] {
        let bytes = pattern(1, len);
        p.a.put(1, bytes.chunks(37).map(<[u8]>::to_vec).collect::<Buffer>());
        let room = (0..len.div_ceil(23)).map(|_| Vec::with_capacity(23));
        let receive = p.b.receive(Selector::tag(1), room.collect::<Buffer>(), 0);
        check(p.on_b(receive), 1, len);
    }
}

pub fn a_received_buffer_can_be_posted_again_as_it_is(link: Link) {
    let mut p = link.pair();
    for kind in WRITABLE {
        let mut backing = Vec::new();
        let mut room = make(kind, &vec![0; LONG], &p.contexts[1], &mut backing);
        for len in [SHORT, LONG, 0, LONG - 1] {
            p.a.put(1, pattern(2, len));
            let receive = p.b.receive(Selector::tag(1), room, 0);
            let done = p.on_b(receive);
            assert_eq!((done.result.unwrap().len, done.buffer.len()), (len, len));
            room = done.buffer;
        }
        assert!(room.into_vec() == pattern(2, LONG - 1), "{kind:?}");
    }
}

pub fn a_read_only_buffer_is_refused_and_uses_up_no_message(link: Link) {
    let mut p = link.pair();
    p.a.put(1, pattern(1, SHORT));
    p.settle();
    let frozen = || Buffer::from(Bytes::from_static(&[7; 100]));
    for buffer in [frozen(), [Buffer::default(), frozen()].into_iter().collect()] {
        let receive = p.b.receive(Selector::tag(1), buffer, 0);
        let done = p.on_b(receive);
        assert_eq!(done.result.unwrap_err().kind(), ErrorKind::InvalidInput);
        assert_eq!(done.buffer.into_vec(), [7; 100]);
    }
    check(p.take(Selector::tag(1)), 1, SHORT);
}

pub fn long_messages_are_copied_as_the_path_says(link: Link) {
    let mut p = link.pair();
    let long = *p.a.path(p.a.other).unwrap().sizes.last().unwrap();
    assert_eq!(long.shared == Method::MappedCopy, link.transport() == Transport::Shm);
    let is_verbs = link.transport() == Transport::Verbs;
    assert!(link == Link::Shm || is_verbs || long.plain == Method::Streamed);
    // An adapter reads the shorter ones only into a registered buffer, which this receive lacks.
    let ranges = p.a.path(p.a.other).unwrap().sizes.into_iter();
    for range in ranges.filter(|range| !is_verbs || range.to.is_none()) {
        let len = range.to.unwrap_or(LONG);
        for (kind, method) in [(Kind::Vec, range.plain), (Kind::SharedBytes, range.shared)] {
            let before = p.b.counts().received_directly;
            p.a.put(1, make(kind, &pattern(1, len), &p.contexts[0], &mut Vec::new()));
            check(p.take(Selector::any()), 1, len);
            let is_direct = p.b.counts().received_directly > before;
            let is_framed = matches!(method, Method::Eager | Method::Streamed);
            assert_eq!(is_direct, !is_framed, "{len} bytes of {kind:?} by {method}");
        }
    }
}

#[test]
fn a_shortened_shared_buffer_sends_its_front_and_comes_back_whole() {
    let mut p = Link::Shm.pair();
    let mut shared = p.contexts[0].allocate(2 * SHORT).unwrap();
    shared.set_len(SHORT);
    shared.copy_from_slice(&pattern(1, SHORT));
    let start = shared.as_ptr();
    let send = p.a.worker.send(Envelope::new(p.a.other, 1), shared, 0);
    let receive = p.b.get(1, 2 * SHORT);
    check(p.on_b(receive), 1, SHORT);
    let back = p.on_a(send).buffer.into_shared().unwrap();
    assert_eq!((back.as_ptr(), back.len(), back.capacity()), (start, SHORT, 2 * SHORT));
    assert_eq!(Buffer::from(vec![7]).into_shared().unwrap_err().into_vec(), [7]);
}
