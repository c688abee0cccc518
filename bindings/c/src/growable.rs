//! Structs that the program and the library may know at different sizes.

use std::mem::MaybeUninit;
use std::ptr::NonNull;

use crate::arguments::required;
use crate::error::{Failed, Result};

/// No struct will grow past this, so a larger size is one that was never set.
const MAX_SIZE: usize = 4096;

/// A struct that later releases may add fields to, at its end.
///
/// # Safety
/// It must be `repr(C)` with no padding, and any bytes must be a valid value.
pub(crate) unsafe trait Growable: Copy {
    /// Its size when it was first released. It never changes.
    const FIRST_SIZE: usize;
}

/// Reads options, whose first field is their size.
///
/// # Safety
/// Unless it is null, `options` must be readable for that size, or for the first size if it is 0.
#[inline(always)]
pub(crate) unsafe fn read<T: Growable>(options: *const T) -> Result<T> {
    // SAFETY: `options` is null or readable for the size that it states, and any bytes are a `T`.
    unsafe {
        if options.is_null() {
            Ok(std::mem::zeroed())
        } else if options.cast::<usize>().read() == size_of::<T>() {
            Ok(options.read())
        } else {
            read_resized(options)
        }
    }
}

/// # Safety
/// As for [`read`], and it is not null.
#[cold]
unsafe fn read_resized<T: Growable>(options: *const T) -> Result<T> {
    // SAFETY: `options` is not null, and starts with its size, which the caller keeps readable.
    let size = unsafe { options.cast::<usize>().read() };
    if size != 0 {
        check_size::<T>(size)?;
    }
    // SAFETY: the caller keeps `options` readable for `size`, or for the first size if that is 0.
    let given =
        unsafe { std::slice::from_raw_parts(options.cast::<u8>(), size.max(T::FIRST_SIZE)) };
    let (known, unknown) = given.split_at(size.min(size_of::<T>()));
    if unknown.iter().any(|&byte| byte != 0) {
        return Err(Failed::invalid(match size {
            0 => "the options' `size` is 0, but other fields are set; set it to their sizeof",
            _ => "the options set a field that this library lacks; upgrade it, or leave that zero",
        }));
    }
    let mut value = MaybeUninit::<T>::zeroed();
    // SAFETY: `known` is no longer than a `T`, and any bytes are one.
    unsafe {
        value.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(known.as_ptr(), known.len());
        Ok(value.assume_init())
    }
}

#[cold]
fn check_size<T: Growable>(size: usize) -> Result<()> {
    if (T::FIRST_SIZE..=MAX_SIZE).contains(&size) {
        return Ok(());
    }
    let name = std::any::type_name::<T>().rsplit("::").next().unwrap_or_default();
    Err(Failed::invalid(format_args!("{size} is not the size of a {name}; give sizeof({name})")))
}

/// Where the program wants a struct, which it knows as `size` bytes.
#[derive(Clone, Copy)]
pub(crate) struct Place<T> {
    /// Invariant: it is aligned, and writable for `size` bytes.
    start: NonNull<T>,
    size: usize,
}

impl<T: Growable> Place<T> {
    /// # Safety
    /// Unless it is null, `start` must be aligned and writable for `size` bytes while this lives.
    #[inline(always)]
    pub unsafe fn optional(start: *mut T, size: usize) -> Result<Option<Self>> {
        let Some(start) = NonNull::new(start) else { return Ok(None) };
        if size != size_of::<T>() {
            check_size::<T>(size)?;
        }
        Ok(Some(Self { start, size }))
    }

    /// # Safety
    /// As for [`optional`](Self::optional).
    #[inline(always)]
    pub unsafe fn new(start: *mut T, size: usize, name: &'static str) -> Result<Self> {
        // SAFETY: `start` is null, or aligned and writable for `size` bytes while the place lives.
        required(unsafe { Self::optional(start, size) }?, name)
    }

    /// # Safety
    /// `value` must outlive this, and not be used meanwhile.
    pub unsafe fn whole(value: &mut T) -> Self {
        Self { start: value.into(), size: size_of::<T>() }
    }

    /// # Safety
    /// This must be the first of an array of more than `index` places.
    #[inline(always)]
    pub unsafe fn at(&self, index: usize) -> Self {
        // SAFETY: the array that starts here has more than `index` places, each of `size` bytes.
        Self { start: unsafe { self.start.byte_add(index * self.size) }, size: self.size }
    }

    #[inline(always)]
    pub fn fill(self, value: T) {
        if self.size == size_of::<T>() {
            // SAFETY: the invariant.
            unsafe { self.start.write(value) }
        } else {
            // A copy, so that the usual case needs none in memory.
            self.fill_resized(&{ value });
        }
    }

    #[cold]
    fn fill_resized(self, value: &T) {
        let (start, known) = (self.start.cast::<u8>(), self.size.min(size_of::<T>()));
        // SAFETY: the invariant, and `known` is within both.
        unsafe {
            start.write_bytes(0, self.size);
            start.copy_from_nonoverlapping(NonNull::from(value).cast(), known);
        }
    }

    /// Changes what was filled in.
    pub fn amend(self, change: impl FnOnce(&mut T)) {
        let mut value = MaybeUninit::<T>::zeroed();
        let known = self.size.min(size_of::<T>());
        // SAFETY: the invariant, `known` is within both, and any bytes are a `T`.
        let mut value = unsafe {
            self.start
                .cast::<u8>()
                .as_ptr()
                .copy_to_nonoverlapping(value.as_mut_ptr().cast(), known);
            value.assume_init()
        };
        change(&mut value);
        self.fill(value);
    }

    /// Fills the place if there is a value, and says whether there was.
    pub fn fill_if(self, value: Option<T>) -> bool {
        value.map(|value| self.fill(value)).is_some()
    }
}

/// Declares that each struct is [`Growable`], with its first size in 64-bit words.
macro_rules! growable {
    ($($name:ty: $words:literal),+) => {$(
        // SAFETY: it has only integers and raw pointers, and the header's test forbids padding.
        unsafe impl $crate::growable::Growable for $name {
            const FIRST_SIZE: usize = $words * 8;
        }
        const _: () = assert!(size_of::<$name>() >= $words * 8);
    )+};
}
pub(crate) use growable;
