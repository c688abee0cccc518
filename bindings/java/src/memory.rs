//! Java's memory: part of a direct buffer, which is used in place, or part of an array.

use std::ptr::NonNull;

use jni::JNIEnv;
use jni::objects::{GlobalRef, JByteArray, JByteBuffer, ReleaseMode};
use jni::sys::jint;
use selvedge::Buffer;

use crate::boundary::{Fault, Result};

/// Invariant: the part lies inside the buffer or the array.
pub struct Bytes<'a> {
    home: Home<'a>,
    len: usize,
}

enum Home<'a> {
    Direct(JByteBuffer<'a>, NonNull<u8>),
    Array(JByteArray<'a>, usize),
}

/// Keeps a direct buffer from being collected. Drop it on a Java thread, after the completion.
pub type Loan = Option<GlobalRef>;

impl<'a> Bytes<'a> {
    /// One of `direct` and `array` is null. Java has refused a read-only buffer as a destination.
    #[inline]
    pub fn new(
        env: &JNIEnv<'_>,
        direct: JByteBuffer<'a>,
        array: JByteArray<'a>,
        offset: jint,
        length: jint,
    ) -> Result<Self> {
        let capacity = match direct.is_null() {
            true => env.get_array_length(&array)? as usize,
            false => env.get_direct_buffer_capacity(&direct)?,
        };
        let (start, len) = (offset as usize, length as usize);
        if offset < 0 || length < 0 || start + len > capacity {
            let text = format!("{length} bytes at {offset} do not fit in a buffer of {capacity}");
            return Err(Fault::invalid(text));
        }
        let home = if direct.is_null() {
            Home::Array(array, start)
        } else if len == 0 {
            // An empty mapping has no address.
            Home::Direct(direct, NonNull::dangling())
        } else {
            let first = env.get_direct_buffer_address(&direct)?.wrapping_add(start);
            Home::Direct(direct, NonNull::new(first).expect("the JVM gave an address"))
        };
        Ok(Self { home, len })
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_direct(&self) -> bool {
        matches!(self.home, Home::Direct(..))
    }

    /// The bytes of a direct buffer, which need no pinning.
    pub fn direct(&self) -> Option<&[u8]> {
        let Home::Direct(_, first) = &self.home else { return None };
        // SAFETY: as in `view`, and this holds a reference to the buffer.
        Some(unsafe { std::slice::from_raw_parts(first.as_ptr(), self.len) })
    }

    /// Lends the bytes to `read`, which must not wait: for an array, the collector is held off.
    #[inline]
    pub fn view<T>(&self, env: &mut JNIEnv<'_>, read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        self.pin(env, ReleaseMode::NoCopyBack, |first| {
            // SAFETY: the type's invariant. Bytes that another Java thread changes meanwhile are
            // only ever copied, so the race spoils that program's data and nothing else.
            read(unsafe { std::slice::from_raw_parts(first, self.len) })
        })
    }

    /// As [`view`](Self::view), for writing.
    #[inline]
    pub fn fill<T>(&self, env: &mut JNIEnv<'_>, write: impl FnOnce(&mut [u8]) -> T) -> Result<T> {
        self.pin(env, ReleaseMode::CopyBack, |first| {
            // SAFETY: as in `view`.
            write(unsafe { std::slice::from_raw_parts_mut(first, self.len) })
        })
    }

    #[inline]
    fn pin<T>(
        &self,
        env: &mut JNIEnv<'_>,
        mode: ReleaseMode,
        body: impl FnOnce(*mut u8) -> T,
    ) -> Result<T> {
        match &self.home {
            Home::Direct(_, first) => Ok(body(first.as_ptr())),
            Home::Array(array, start) => {
                // SAFETY: `env` is borrowed until the release, so `body` makes no JNI call.
                let elements = unsafe { env.get_array_elements_critical(array, mode) }?;
                Ok(body(elements.as_ptr().cast::<u8>().wrapping_add(*start)))
            }
        }
    }

    /// A direct buffer's own memory, for an operation.
    ///
    /// # Safety
    /// The loan must be kept until the operation has completed, or its worker has been dropped.
    pub unsafe fn lend(&self, env: &JNIEnv<'_>) -> Result<Option<(Buffer, Loan)>> {
        let Home::Direct(buffer, first) = &self.home else { return Ok(None) };
        let loan = env.new_global_ref(buffer)?;
        // SAFETY: a direct buffer does not move, and the caller keeps it alive.
        Ok(Some((unsafe { Buffer::from_raw(*first, self.len) }, Some(loan))))
    }

    /// For a send. An array may move, so it is copied.
    ///
    /// # Safety
    /// As for [`lend`](Self::lend).
    pub unsafe fn lend_or_copy(&self, env: &mut JNIEnv<'_>) -> Result<(Buffer, Loan)> {
        // SAFETY: the caller keeps the loan until the operation completes or its worker is dropped.
        unsafe { self.lend(env) }?.map_or_else(|| Ok((self.to_vec(env)?.into(), None)), Ok)
    }

    pub fn to_vec(&self, env: &mut JNIEnv<'_>) -> Result<Vec<u8>> {
        let mut copy = try_with_capacity(self.len)?;
        self.view(env, |bytes| copy.extend_from_slice(bytes))?;
        Ok(copy)
    }
}

/// An allocation that fails must not abort the JVM.
pub fn try_with_capacity(len: usize) -> Result<Vec<u8>> {
    let mut buffer = Vec::new();
    buffer.try_reserve_exact(len).map_err(|_| {
        let text = format!("no memory for a copy of {len} bytes; use a direct buffer");
        Fault::new(selvedge::ErrorKind::OutOfMemory, text)
    })?;
    Ok(buffer)
}
