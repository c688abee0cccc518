//! Reads the fuzzer's bytes as values. Past the end, everything is zero.

use selvedge_core::frame::{Header, flag, kind};
use selvedge_core::{Access, Atomic, MAX_CHANNEL, Peer, RemoteKey};

pub type Frame = (Header, Vec<u8>);

pub struct Input<'a>(pub &'a [u8]);

impl Input<'_> {
    pub fn is_spent(&self) -> bool {
        self.0.is_empty()
    }

    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub fn below(&mut self, limit: usize) -> usize {
        usize::from(self.byte()) % limit
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// One of the last eight.
    pub fn recent<'a, T>(&mut self, all: &'a [T]) -> Option<&'a T> {
        all.iter().rev().nth(self.below(all.len().clamp(1, 8)))
    }

    pub fn length(&mut self) -> usize {
        let byte = usize::from(self.byte());
        if byte < 128 { byte } else { (byte - 127) * 100 }
    }

    /// A small number, one of the words that were `heard`, one at an edge, or anything at all.
    pub fn word(&mut self, heard: &[u64]) -> u64 {
        match self.byte() {
            small @ 0..128 => small.into(),
            128..192 => self.recent(heard).copied().unwrap_or_default(),
            192..216 => 1 << self.below(64),
            216..240 => self.length() as u64,
            240..248 => u64::MAX - u64::from(self.byte()),
            _ => u64::from_le_bytes(std::array::from_fn(|_| self.byte())),
        }
    }

    /// Mostly a word that is nearly `old`.
    pub fn instead_of(&mut self, old: u64, heard: &[u64]) -> u64 {
        match self.below(4) {
            0 => old ^ 1 << self.below(64),
            1 => old.wrapping_add(self.word(&[])),
            2 => old.wrapping_sub(self.word(&[])),
            _ => self.word(heard),
        }
    }

    pub fn key(&mut self) -> RemoteKey {
        RemoteKey::from_bits(self.below(4) as u64)
    }

    pub fn access(&mut self, peer: Peer) -> Access {
        let access = Access::new(peer, self.key(), self.word(&[]));
        match self.byte() {
            ..192 => access,
            192..208 => access.more(),
            _ => access.signal(self.word(&[]), 1),
        }
    }

    pub fn atomic(&mut self) -> Atomic {
        let (add, swap) = (Atomic::add(1_u64), Atomic::compare_swap(0_u64, 1));
        self.pick(&[add, swap, Atomic::xor(1_u32), Atomic::min(-1_i32), Atomic::max(1_i64)])
    }

    /// A frame of any kind. Most have their kind's shape, or a link would end at the first.
    pub fn frame(&mut self, heard: &[u64]) -> Frame {
        let frame_kind = match self.byte() {
            plain @ ..120 => plain % (kind::NUDGE + 1),
            later @ ..144 => kind::NUDGE + 1 + later % (kind::REPORT - kind::NUDGE),
            raised @ ..247 => kind::RAISED + raised % (kind::BLAME - kind::RAISED + 1),
            rails @ ..=254 => kind::ASK_RAILS + rails % 2,
            _ => self.byte(),
        };
        let flags = self.byte();
        let channel = match self.byte() {
            ..128 => 0,
            low @ ..192 => u16::from(low - 128),
            own @ ..224 => MAX_CHANNEL + 1 + u16::from(own % 3),
            _ => u16::from_le_bytes([self.byte(), self.byte()]),
        };
        let header = Header::new(frame_kind, self.word(heard), self.word(heard));
        let header = header.with_flags(flags).with_channel(channel);
        let is_misshapen = flags >= 128;
        let body = match words_in_body(header).filter(|_| !is_misshapen) {
            Some(count) => {
                let label = if frame_kind == kind::ACTIVE_RTS { header.b % 128 } else { 0 };
                let words = (0..count).flat_map(|_| self.word(heard).to_le_bytes());
                std::iter::repeat_n(1, label as usize).chain(words).collect()
            }
            None => vec![1; self.length()],
        };
        (header.with_body_len(body.len()), body)
    }
}

/// `None` for a body that is payload.
fn words_in_body(header: Header) -> Option<usize> {
    Some(match header.kind() {
        kind::EAGER | kind::EAGER_ACKED | kind::DATA | kind::ACTIVE | kind::BYTES => return None,
        kind::PUT | kind::ARRAY_ATOMIC => return None,
        // The flag means nothing here, and only chooses an array atomic's answer.
        kind::FETCHED if header.has(flag::IMMEDIATE) => return None,
        kind::RTS | kind::ACTIVE_RTS if header.has(flag::REMOTE) => 4,
        kind::RTS | kind::ACTIVE_RTS | kind::INVITE | kind::ATOMIC => 3,
        // A table of one place, or of several.
        kind::GET | kind::PUT_LIST => 3 + 2 * usize::from(header.channel() % 4),
        kind::REPORT => 1,
        kind::CTS | kind::SIGNAL | kind::OPEN | kind::ACCEPT | kind::REFUSE => 1,
        kind::ATTACHED => header.has(flag::MAPPED | flag::REMOTE).into(),
        _ => 0,
    })
}

/// The words of a frame by which an answer may name an operation. The input could not guess them.
pub fn names_in(header: Header, body: &[u8]) -> Vec<u64> {
    let word = |at: usize| body.get(at..)?.first_chunk().copied().map(u64::from_le_bytes);
    let is_for_team = header.channel() == MAX_CHANNEL + 3;
    let names = match header.kind() {
        kind::EAGER if is_for_team => [Some(header.a), Some(header.b)],
        kind::GET | kind::PUT_LIST => [Some(header.b), None],
        kind::ARRAY_ATOMIC => [word(body.len().saturating_sub(8)), None],
        kind::RTS => [word(0), is_for_team.then_some(header.a)],
        kind::ACTIVE_RTS => [word(header.b as usize), header.has(flag::CALL).then_some(header.a)],
        kind::ACTIVE => [header.has(flag::CALL).then_some(header.a), None],
        kind::CTS => [Some(header.b), None],
        kind::ATOMIC => [word(16).filter(|_| header.has(flag::CALL)), None],
        _ => [None; 2],
    };
    names.into_iter().flatten().collect()
}
