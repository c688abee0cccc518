//! Regions on both sides, and the program's accesses to the script's.

use std::sync::atomic::{AtomicU32, AtomicU64};

use selvedge_core::frame::{Header, flag, kind};
use selvedge_core::memory::Span;
use selvedge_core::remote::RemoteRegion;
use selvedge_core::{
    AccessList, ArrayAtomic, ArrayOp, Extent, Mapped, Notify, Peer, Piece, RemoteKey, Request,
    Rights, Route, Scalar, Tally, Violation,
};

use super::Worker;
use super::memory::Capped;
use super::rdma::start_of_region;
use crate::input::Input;

const WORDS: usize = 32;
/// Each one's key is its place here.
const RIGHTS: [Rights; 4] = [Rights::ALL, Rights::READ, Rights::WRITE, Rights::ATOMIC];
const READ_ONLY: usize = 1;
/// That region starts this far into its words, and ends as far from their end.
const SKEW: [usize; 4] = [0, 0, 8, 3];

fn zeros(words: usize) -> Vec<AtomicU64> {
    (0..words).map(|_| AtomicU64::new(0)).collect()
}

fn span_of(words: &[AtomicU64]) -> Span {
    Span::new(words.as_ptr().cast_mut().cast(), size_of_val(words))
}

pub struct Regions {
    /// Emptied when revoked, so that a late access is a bad one.
    own: [Vec<AtomicU64>; 4],
    tally: Tally,
    tallied: u64,
}

impl Regions {
    pub fn expose(protocol: &mut Worker, peer: Peer) -> Self {
        let own = [WORDS; 4].map(zeros);
        for (key, words) in own.iter().enumerate() {
            let bytes = span_of(words).part(SKEW[key], 8 * WORDS - 2 * SKEW[key]);
            // SAFETY: the words are freed only once revoked, or when the protocol has no script.
            unsafe { protocol.grant(peer, RemoteKey::from_bits(key as u64), bytes, RIGHTS[key]) };
        }
        Self { own, tally: protocol.new_tally(), tallied: 0 }
    }

    pub fn act(&mut self, protocol: &mut Worker, peer: Peer, input: &mut Input) -> Option<Request> {
        let (action, access) = (input.below(16), input.access(peer));
        let is_tallied = action >= 13;
        let notify = if is_tallied { Notify::Tally(self.tally) } else { Notify::Token(0) };
        self.tallied += u64::from(is_tallied);
        let mut buffer = || Capped(vec![2; input.length()]);
        let mut request = None;
        match action {
            // SAFETY: the lists are not raw.
            13 | 14 => unsafe {
                let buffer = buffer();
                let half = buffer.0.len() / 2;
                let pieces = [(half, 0), (0, half as u64)].map(|(local, remote)| Piece {
                    local,
                    remote,
                    len: half,
                });
                let list = AccessList { pieces: pieces.into(), is_raw: false, notification: None };
                let call = if action == 13 { Worker::put_list } else { Worker::get_list };
                call(protocol, access, buffer, list, notify);
            },
            0 => request = Some(protocol.put(access, buffer(), notify)),
            1 => request = Some(protocol.get(access, buffer(), notify)),
            15 => {
                let (buffer, fetches) = (buffer(), input.below(2) == 0);
                let add = ArrayAtomic::new(ArrayOp::Sum, Scalar::U8).expect("it is not bitwise");
                protocol.array_atomic(access, (add, fetches), buffer, notify);
            }
            2 => request = Some(protocol.atomic(access, input.atomic(), notify)),
            3 => request = Some(protocol.fetch_atomic(access, input.atomic(), 0)),
            4 => _ = protocol.try_put(access, &buffer().0),
            5 => _ = protocol.try_atomic(access, input.atomic()),
            6 | 7 => protocol.fence((action == 6).then_some(peer)),
            8 | 9 => request = Some(protocol.flush_memory((action == 8).then_some(peer), 0)),
            12 if input.below(2) == 0 => {
                request = Some(protocol.flush_region(peer, input.key(), 0))
            }
            10 => request = Some(protocol.attach_region(peer, input.key(), 0)),
            11 => request = Some(protocol.watch_tally(self.tally, self.tallied, 0)),
            _ => {
                let key = input.below(RIGHTS.len());
                self.check_bounds();
                protocol.revoke(peer, RemoteKey::from_bits(key as u64), None);
                self.own[key] = Vec::new();
            }
        }
        request.filter(|_| !is_tallied)
    }

    fn check_bounds(&self) {
        for (key, words) in self.own.iter().enumerate().filter(|(_, words)| !words.is_empty()) {
            // SAFETY: nothing writes the words meanwhile.
            let bytes = unsafe { span_of(words).as_slice() };
            let margin = if key == READ_ONLY { bytes.len() } else { SKEW[key] };
            let mut kept = bytes[..margin].iter().chain(&bytes[bytes.len() - margin..]);
            assert!(kept.all(|&byte| byte == 0), "a peer wrote where its key does not allow");
        }
    }

    /// For when every access has ended.
    pub fn check(&self, protocol: &mut Worker) {
        self.check_bounds();
        if let Ok(count) = protocol.tally(self.tally) {
            assert_eq!(count, self.tallied, "an access was not counted once");
        }
    }
}

/// Takes the script's word about its own regions, as a worker would.
pub fn on_frame(protocol: &mut Worker, peer: Peer, header: Header) -> Result<(), Violation> {
    static WATCHES: AtomicU32 = AtomicU32::new(1);
    if header.kind() == kind::REVOKE {
        return protocol.detach(peer, header);
    }
    let extent = protocol.key_asked_of(peer).map(|_| Extent::from_header(header))?;
    let mapped = header.has(flag::MAPPED).then(|| {
        let words = zeros(extent.size().div_ceil(8).min(WORDS as u64) as usize);
        // SAFETY: the keeper owns the bytes, and the other word is static.
        unsafe { Mapped::new(span_of(&words), &WATCHES, Box::new(words)) }
    });
    let route = match (mapped, extent.size().try_into()) {
        (Some(mapped), _) => Route::Mapped(mapped),
        (None, Ok(size)) if header.has(flag::REMOTE) => Route::Adapter(RemoteRegion {
            start: start_of_region(size),
            has_atomics: header.has(flag::CALL),
        }),
        _ => Route::Frames,
    };
    protocol.attached(peer, (!header.has(flag::DECLINED)).then_some((extent, route)));
    Ok(())
}
