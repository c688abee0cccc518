//! How an MPJ message is labelled.
//!
//! Its packed section goes on channel 0, with the context and the tag as the tag. Serialized
//! objects, whose length no receive can know, follow as a message of their own on channel 1.

use selvedge::Selector;

pub const OBJECTS_CHANNEL: u16 = 1;
/// MPJ's value, for a tag or a rank.
pub const ANY: i32 = -2;
const SERIAL_BITS: u32 = 24;

pub fn tag(context: i32, tag: i32) -> u64 {
    u64::from(context as u32) << 32 | u64::from(tag as u32)
}

pub fn selector(context: i32, wanted: i32) -> Selector {
    Selector::tag(tag(context, wanted)).ignore(if wanted == ANY { u32::MAX.into() } else { 0 })
}

/// The immediate data, which a probe sees even before a rendezvous.
#[derive(Clone, Copy, Default)]
pub struct Summary {
    /// The first section's type and number of elements.
    pub kind: u8,
    pub count: i32,
    /// The tag of the message with the objects, or 0 if there is none.
    pub serial: u32,
}

impl Summary {
    pub fn of(section: &[u8]) -> Self {
        let Some(&[kind, _, _, _, count @ ..]) = section.first_chunk::<8>() else {
            return Self::default();
        };
        Self { kind, count: i32::from_be_bytes(count), serial: 0 }
    }

    pub fn serial_after(serial: u32) -> u32 {
        serial % ((1 << SERIAL_BITS) - 1) + 1
    }

    pub fn to_bits(self) -> u64 {
        u64::from(self.serial) << 40 | u64::from(self.kind) << 32 | u64::from(self.count as u32)
    }

    pub fn from_bits(bits: Option<u64>) -> Self {
        let bits = bits.unwrap_or_default();
        Self { kind: (bits >> 32) as u8, count: bits as i32, serial: (bits >> 40) as u32 }
    }
}
