//! Reads the fuzzer's bytes as values. Past the end, everything is zero.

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
        let [frame_kind, flags, channel] = [self.byte() % 17, self.byte(), self.byte() / 128];
        let first = u32::from_le_bytes([frame_kind, flags, channel, 0]);
        let header = Header::from_words([first.into(), self.word(heard), self.word(heard)]);
        let misshapen = flags >= 128;
        let words = match frame_kind {
            kind::OFFER if header.has(flag::REMOTE) => 4,
            kind::OFFER | kind::INVITE => 3,
            kind::FETCH => 1,
            _ => 0,
        };
        let body = if misshapen || matches!(frame_kind, kind::EAGER | kind::DATA) {
            vec![1; self.length()]
        } else {
            (0..words).flat_map(|_| self.word(heard).to_le_bytes()).collect()
        };
        (header.with_body_len(body.len()), body)
    }
}
