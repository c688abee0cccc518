//! Registered memory, which is all that the model's adapters may touch.

use std::collections::HashMap;

use selvedge_core::memory::Span;
use selvedge_core::remote::RemotePlace;

#[derive(Default)]
pub struct Registry {
    regions: HashMap<u32, Vec<u64>>,
    last_key: u32,
}

pub fn place_of(span: Span, key: u32) -> RemotePlace {
    RemotePlace::new(span.as_ptr().addr() as u64, key)
}

impl Registry {
    /// Zeroed, aligned bytes, which stay until `free`.
    pub fn allocate(&mut self, len: usize) -> (Span, u32) {
        self.last_key += 1;
        let words = self.regions.entry(self.last_key).or_insert(vec![0; len.div_ceil(8)]);
        (Span::new(words.as_mut_ptr().cast(), len), self.last_key)
    }

    pub fn free(&mut self, key: u32) {
        self.regions.remove(&key);
    }

    pub fn bytes(&mut self, place: RemotePlace, len: usize) -> &mut [u8] {
        let words = self.regions.get_mut(&place.key).expect("the memory is not registered");
        let offset = (place.address as usize).wrapping_sub(words.as_ptr().addr());
        assert!(offset.saturating_add(len) <= words.len() * 8, "it is outside its registration");
        // SAFETY: the bytes are inside the vector, and no queue set runs while they are borrowed.
        unsafe { std::slice::from_raw_parts_mut(words.as_mut_ptr().cast::<u8>().add(offset), len) }
    }
}

/// Bytes that differ with the seed, and from any shifted copy of themselves.
pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}
