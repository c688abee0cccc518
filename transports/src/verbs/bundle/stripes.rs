//! How an RTS says that its payload lies on several rails.
//!
//! A stripe is its rail's name and its key, in 4 bytes each, and its length in 8. The stripes lie end
//! to end at the payload's end, and the main pair has what is before them.

use std::ops::Range;

const STRIPE_LEN: usize = 16;

/// A part of a payload, and the pair that reads it.
pub struct Stripe {
    pub pair: usize,
    /// The main pair's part has the RTS's own.
    pub key: Option<u32>,
    pub bytes: Range<usize>,
}

/// Cuts up a payload of `len` bytes as a peer's `stripes` say. `None` unless there are some, each fits,
/// and each names another rail among the `pairs`, of which the first is the main one.
pub fn read_stripes(stripes: &[u8], len: usize, pairs: &[u64]) -> Option<Vec<Stripe>> {
    let (mut end, mut parts) = (len, Vec::<Stripe>::new());
    for stripe in stripes.as_chunks::<STRIPE_LEN>().0.iter().rev() {
        let stripe = u128::from_le_bytes(*stripe);
        let (name, key, len) = (stripe as u32, (stripe >> 32) as u32, (stripe >> 64) as usize);
        let is_new = |at: &usize| *at > 0 && parts.iter().all(|other| other.pair != *at);
        let pair = pairs.iter().position(|&it| it == u64::from(name)).filter(is_new)?;
        let start = end.checked_sub(len)?;
        parts.push(Stripe { pair, key: Some(key), bytes: start..end });
        end = start;
    }
    parts.first()?;
    parts.extend((end > 0).then_some(Stripe { pair: 0, key: None, bytes: 0..end }));
    Some(parts)
}
