//! Text and data that C may read, and need not free.

use std::ffi::{c_char, c_void};
use std::fmt;

use crate::last_error::c_string;

/// What one function has lent. It lasts until that function is next called.
#[derive(Default)]
pub(crate) struct Loans {
    /// Each with its address, and `None` once it has been taken.
    all: Vec<(usize, Option<Vec<u8>>)>,
    is_sorted: bool,
}

impl Loans {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    #[inline(always)]
    pub fn recall(&mut self) -> &mut Self {
        if !self.all.is_empty() {
            self.free_all();
        }
        self
    }

    #[inline(never)]
    fn free_all(&mut self) {
        self.all.clear();
    }

    #[inline(never)]
    pub fn data(&mut self, mut data: Vec<u8>) -> *mut c_void {
        let start = data.as_mut_ptr();
        self.all.push((start.addr(), Some(data)));
        self.is_sorted = false;
        start.cast()
    }

    pub fn text(&mut self, text: impl fmt::Display) -> *const c_char {
        self.data(c_string(text).into_bytes_with_nul()).cast()
    }

    /// Null for `None`.
    pub fn text_if(&mut self, text: Option<impl fmt::Display>) -> *const c_char {
        text.map_or(std::ptr::null(), |text| self.text(text))
    }

    /// Takes what starts at `data` out of the next recall.
    pub fn take(&mut self, data: *const c_void) -> Option<Vec<u8>> {
        if !std::mem::replace(&mut self.is_sorted, true) {
            // An address may have been taken, freed and lent again.
            self.all.retain(|(_, loan)| loan.is_some());
            self.all.sort_unstable_by_key(|&(address, _)| address);
        }
        let at = self.all.binary_search_by_key(&data.addr(), |&(address, _)| address).ok()?;
        self.all[at].1.take()
    }
}
