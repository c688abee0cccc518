//! Text and data that C may read, and need not free.

use std::ffi::{c_char, c_void};
use std::fmt;

use crate::arguments::c_string;

/// What one function has lent. It lasts until that function is next called.
#[derive(Default)]
pub(crate) struct Loans(Vec<Vec<u8>>);

impl Loans {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline(always)]
    pub fn recall(&mut self) -> &mut Self {
        if !self.0.is_empty() {
            self.free_all();
        }
        self
    }

    #[inline(never)]
    fn free_all(&mut self) {
        self.0.clear();
    }

    #[inline(never)]
    pub fn data(&mut self, mut data: Vec<u8>) -> *mut c_void {
        let start = data.as_mut_ptr();
        self.0.push(data);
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
        let index = self.0.iter().position(|loan| loan.as_ptr() == data.cast())?;
        Some(self.0.swap_remove(index))
    }
}
