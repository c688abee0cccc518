use std::ops::RangeInclusive;
use std::sync::Arc;

use super::{Extent, Route};
use crate::body::Body;
use crate::frame::{Header, kind};
use crate::link::{Incoming, Limits, Link, Put};
use crate::memory::Span;
use crate::remote::{Chunk, Pinned, Rdma, RemotePlace, RemoteRegion, Update, Usage, Way, WrIds};
use crate::{Access, Atomic, Envelope, ErrorKind, Outcome, Peer, Protocol, RemoteKey, Rights};

/// Its adapter takes one piece of one byte at a time, and keeps it until told. Its frames go nowhere.
#[derive(Default)]
struct Stalled {
    started: u64,
    wr_ids: WrIds,
    /// It copies every piece, instead of pinning its buffer.
    copies: bool,
    /// The link ends after this frame.
    last_frame: Option<Option<Header>>,
}

fn up_to(wr_id: u64) -> WrIds {
    WrIds { visible: wr_id, succeeded: wr_id, ended: wr_id }
}

// SAFETY: its one frame has no body.
unsafe impl Link for Stalled {
    fn limits(&self) -> Limits {
        Limits { eager_max: 64, chunk: 64 }
    }
    fn put(&mut self, _: Header, _: impl Body, _: bool) -> Put {
        Put::Sent
    }
    fn has_room(&mut self) -> bool {
        true
    }
    fn peek(&mut self) -> Incoming {
        match self.last_frame {
            Some(Some(header)) => Incoming::Frame(header, Span::EMPTY),
            Some(None) => Incoming::Ended,
            None => Incoming::Nothing,
        }
    }
    fn consume(&mut self, _: Header) {
        self.last_frame = Some(None);
    }
    fn cause(&self) -> String {
        String::new()
    }
    fn rdma(&mut self) -> Option<&mut dyn Rdma> {
        Some(self)
    }
}

// SAFETY: it touches no memory.
unsafe impl Rdma for Stalled {
    fn pin(&mut self, covers: Span, _: Usage) -> Option<Pinned> {
        (!self.copies).then(|| Pinned { key: 0, covers, keeper: Arc::new(()) })
    }
    fn room(&mut self, _: Way, _: usize, _: bool) -> usize {
        (self.started == self.wr_ids.ended).into()
    }
    unsafe fn start(&mut self, _: Chunk) -> u64 {
        self.started += 1;
        self.started
    }
    fn has_atomics(&self) -> bool {
        true
    }
    fn update(&mut self, _: RemotePlace, _: Update, _: bool) -> Option<u64> {
        self.started += 1;
        Some(self.started)
    }
    fn next_old(&mut self) -> Option<u64> {
        None
    }
    fn wr_ids(&mut self) -> WrIds {
        self.wr_ids
    }
    fn hasten(&mut self) {}
    fn release(&mut self, wr_ids: RangeInclusive<u64>) -> Option<u64> {
        wr_ids.last().filter(|&last| !self.copies && last > self.wr_ids.ended)
    }
}

#[test]
fn a_put_waits_for_the_adapter_even_if_its_key_is_revoked_and_granted_again() {
    let mut protocol = Protocol::<Stalled, Vec<u8>>::new(1 << 20, 0);
    let (peer, key) = (protocol.add_peer(String::new()), RemoteKey::from_bits(1));
    protocol.attach(peer, Stalled::default(), String::new());
    let region = RemoteRegion { start: RemotePlace::default(), has_atomics: false };
    let grant = || Some((Extent::of(Span::of(&[0; 8]), Rights::ALL), Route::Adapter(region)));

    let put = protocol.put(Access::new(peer, key, 0), vec![0; 8], 0.into());
    protocol.attached(peer, grant());
    protocol.progress();
    assert_eq!(protocol.link_mut(peer).unwrap().started, 1);

    protocol.detach(peer, Header::new(kind::REVOKE, key.0, 0)).unwrap();
    protocol.attached(peer, grant());
    protocol.progress();
    assert!(protocol.is_pending(put));

    protocol.link_mut(peer).unwrap().wr_ids = up_to(1);
    protocol.progress();
    assert_eq!(protocol.take_finished(put).unwrap().result.unwrap_err().kind(), ErrorKind::Denied);
}

fn attached_by_rdma() -> (Protocol<Stalled, Vec<u8>>, Peer, RemoteKey) {
    let mut protocol = Protocol::new(1 << 20, 0);
    let (peer, key) = (protocol.add_peer(String::new()), RemoteKey::from_bits(1));
    protocol.attach(peer, Stalled::default(), String::new());
    protocol.attach_region(peer, key, 0);
    let word = 0_u64;
    let bytes = Span::new((&raw const word).cast_mut().cast(), 8);
    let region = RemoteRegion { start: RemotePlace::default(), has_atomics: true };
    protocol.attached(peer, Some((Extent::of(bytes, Rights::ALL), Route::Adapter(region))));
    protocol.progress();
    (protocol, peer, key)
}

#[test]
fn a_try_that_succeeded_is_written_whole_even_if_its_key_is_revoked() {
    let (mut protocol, peer, key) = attached_by_rdma();
    protocol.try_put(Access::new(peer, key, 0), &[0; 8]).unwrap();
    protocol.detach(peer, Header::new(kind::REVOKE, key.0, 0)).unwrap();
    for piece in 1..=8 {
        let link = protocol.link_mut(peer).unwrap();
        assert_eq!(link.started, piece);
        link.wr_ids = up_to(piece);
        protocol.progress();
    }
}

#[test]
fn a_fence_holds_a_put_until_the_one_before_it_is_visible() {
    let (mut protocol, peer, key) = attached_by_rdma();
    protocol.try_put(Access::new(peer, key, 0), &[0]).unwrap();
    protocol.fence(Some(peer));
    protocol.put(Access::new(peer, key, 1), vec![0], 0.into());
    for (wr_ids, started) in [(WrIds { visible: 0, ..up_to(1) }, 1), (up_to(1), 2)] {
        protocol.link_mut(peer).unwrap().wr_ids = wr_ids;
        protocol.progress();
        assert_eq!(protocol.link_mut(peer).unwrap().started, started);
    }
}

#[test]
fn a_get_and_a_fetch_that_the_link_copies_are_cancelled_at_once() {
    let (mut protocol, peer, key) = attached_by_rdma();
    protocol.link_mut(peer).unwrap().copies = true;
    let get = protocol.get(Access::new(peer, key, 0), vec![0], 0.into());
    let fetch = protocol.fetch_atomic(Access::new(peer, key, 0), Atomic::add(1_u64), 0);
    assert_eq!(protocol.link_mut(peer).unwrap().started, 2);
    for (request, outcome) in [(fetch, Outcome::Unknown), (get, Outcome::NotDone)] {
        protocol.cancel(request, ErrorKind::Cancelled);
        assert_eq!(protocol.take_finished(request).unwrap().result.unwrap_err().outcome(), outcome);
    }
}

#[test]
fn only_the_atomics_that_another_adapter_performs_are_refused() {
    let (mut protocol, peer, _) = attached_by_rdma();
    let (key, word) = (RemoteKey::from_bits(2), 0_u64);
    let extent = Extent::of(Span::new((&raw const word).cast_mut().cast(), 8), Rights::ALL);
    protocol.attach_region(peer, key, 0);
    let told = Extent::from_header(extent.refusing_updates(true).header());
    protocol.attached(peer, Some((told, Route::Frames)));
    protocol.progress();
    let access = Access::new(peer, key, 0);
    for atomic in [Atomic::add(1_u64), Atomic::compare_swap(0_u64, 1)] {
        let error = protocol.try_atomic(access, atomic).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Denied);
        assert!(error.to_string().contains("SELVEDGE_DEVICES"), "{error}");
    }
    protocol.try_atomic(access, Atomic::add(1_u32)).unwrap();
    protocol.try_put(access, &[0]).unwrap();
}

#[test]
fn a_message_that_arrived_vouches_for_a_put_before_it_but_not_for_an_atomic() {
    for is_put in [true, false] {
        let (mut protocol, peer, key) = attached_by_rdma();
        let access = Access::new(peer, key, 0);
        match is_put {
            true => protocol.try_put(access, &[0]).unwrap(),
            false => protocol.try_atomic(access, Atomic::add(1_u64)).unwrap(),
        }
        protocol.try_send(Envelope::new(peer, 0), &[]).unwrap();
        protocol.link_mut(peer).unwrap().last_frame = Some(Some(Header::new(kind::CLOSE, 1, 0)));
        (0..2).for_each(|_| _ = protocol.progress());
        let flush = protocol.flush_memory(Some(peer), 0);
        assert_eq!(protocol.take_finished(flush).unwrap().result.is_ok(), is_put);
    }
}
