//! What an initiator asks of a target: the header of an active message.
//!
//! It is five little-endian words, and a sixth if there is completion data. The answer is a message
//! whose tag is `reply_tag`. Its payload is what was read, and its immediate data any error.

use std::ffi::c_int;

use crate::abi::*;
use crate::arithmetic::Family;

pub const HANDLER: u16 = 0;

#[derive(Clone, Copy)]
pub enum Opcode {
    Write,
    Read,
    Atomic { family: Family, datatype: c_int, op: c_int },
}

impl Opcode {
    /// Whether the initiator gets bytes back.
    #[inline]
    pub fn reads(self) -> bool {
        !matches!(self, Self::Write | Self::Atomic { family: Family::Plain, .. })
    }

    #[inline]
    pub fn writes(self) -> bool {
        !matches!(self, Self::Read | Self::Atomic { op: FI_ATOMIC_READ, .. })
    }

    #[inline]
    pub fn kind(self) -> u64 {
        if matches!(self, Self::Atomic { .. }) { FI_ATOMIC } else { FI_RMA }
    }
}

#[derive(Clone, Copy)]
pub struct RmaHeader {
    pub opcode: Opcode,
    pub key: u64,
    pub address: u64,
    /// Zero asks for no answer.
    pub reply_tag: u64,
    /// Of the target's bytes.
    pub len: usize,
    pub data: Option<u64>,
}

const FAMILIES: [Family; 3] = [Family::Plain, Family::Fetching, Family::Comparing];

impl RmaHeader {
    #[inline(always)]
    pub fn encode<'a>(&self, words: &'a mut [[u8; 8]; 6]) -> &'a [u8] {
        let opcode = match self.opcode {
            Opcode::Write => 0,
            Opcode::Read => 1,
            Opcode::Atomic { family, datatype, op } => {
                (2 + family as u64) | (datatype as u64) << 8 | (op as u64) << 16
            }
        };
        let Self { key, address, reply_tag, len, data, .. } = *self;
        *words =
            [opcode, key, address, reply_tag, len as u64, data.unwrap_or(0)].map(u64::to_le_bytes);
        words[..5 + usize::from(data.is_some())].as_flattened()
    }

    #[inline(always)]
    pub fn decode(header: &[u8]) -> Option<Self> {
        let (words, rest) = header.as_chunks().0.split_first_chunk()?;
        let [opcode, key, address, reply_tag, len] = words.map(u64::from_le_bytes);
        let opcode = match opcode.to_le_bytes() {
            [0, ..] => Opcode::Write,
            [1, ..] => Opcode::Read,
            [family, datatype, op, ..] => {
                let family = *FAMILIES.get(usize::from(family - 2))?;
                Opcode::Atomic { family, datatype: datatype.into(), op: op.into() }
            }
        };
        let data = rest.first().copied().map(u64::from_le_bytes);
        Some(Self { opcode, key, address, reply_tag, len: len.try_into().ok()?, data })
    }
}
