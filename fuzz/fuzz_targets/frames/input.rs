//! Reads the fuzzer's bytes as values. Past the end, everything is zero.

use selvedge_core::MAX_CHANNEL;
use selvedge_core::frame::{Header, flag, kind};

pub struct Input<'a>(pub &'a [u8]);

impl Input<'_> {
    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub fn length(&mut self) -> usize {
        let byte = usize::from(self.byte());
        if byte < 128 { byte } else { (byte - 127) * 100 }
    }

    /// A small number, one of the words that were `heard`, or anything at all.
    pub fn word(&mut self, heard: &[u64]) -> u64 {
        match self.byte() {
            small @ 0..128 => small.into(),
            pick @ 128..224 => {
                heard.iter().rev().nth(usize::from(pick) % 8).copied().unwrap_or_default()
            }
            224..240 => self.length() as u64,
            240..248 => u64::MAX - u64::from(self.byte()),
            _ => u64::from_le_bytes(std::array::from_fn(|_| self.byte())),
        }
    }

    pub fn frame(&mut self, heard: &[u64]) -> (Header, Vec<u8>) {
        let frame_kind = match self.byte() {
            raised @ 192.. => kind::RAISED + raised % 2,
            raised @ 176.. => kind::RAISED + raised % 16,
            plain => plain % 17,
        };
        let flags = self.byte();
        let channel = match self.byte() {
            own @ 96..128 => MAX_CHANNEL + 1 + u16::from(own % 2),
            plain => u16::from(plain / 128),
        };
        let header = Header::new(frame_kind, self.word(heard), self.word(heard));
        let header = header.with_flags(flags).with_channel(channel);
        let misshapen = flags >= 128;
        let words = match frame_kind {
            kind::OFFER | kind::ACTIVE_OFFER if header.has(flag::REMOTE) => 4,
            kind::OFFER | kind::ACTIVE_OFFER | kind::INVITE => 3,
            kind::FETCH => 1,
            _ => 0,
        };
        let body = if misshapen || matches!(frame_kind, kind::EAGER | kind::DATA | kind::ACTIVE) {
            vec![1; self.length()]
        } else {
            let label = if frame_kind == kind::ACTIVE_OFFER { header.b % 128 } else { 0 };
            let words = (0..words).flat_map(|_| self.word(heard).to_le_bytes());
            std::iter::repeat_n(1, label as usize).chain(words).collect()
        };
        (header.with_body_len(body.len()), body)
    }
}
