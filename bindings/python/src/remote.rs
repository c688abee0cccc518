//! One-sided access to a peer's region.

use std::sync::Arc;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use selvedge::{Access, Atomic, MAX_PIECES, Piece, RemoteKey, Word};

use crate::error::invalid;
use crate::host::{Host, Peer};
use crate::memory::{Loans, Use, View, integers, new_bytes};
use crate::wait::{Transfer, WhenDropped, Work, deadline, twins};

/// A peer's region. Offsets and sizes are in bytes.
#[pyclass(frozen, module = "selvedge")]
pub struct RemoteRegion {
    host: Arc<Host>,
    owner: selvedge::Peer,
    key: RemoteKey,
}

/// A list's pieces. One size stands for all, and with no local offsets they lie end to end.
fn pieces(
    offsets: &Bound<'_, PyAny>,
    sizes: &Bound<'_, PyAny>,
    local_offsets: Option<&Bound<'_, PyAny>>,
) -> PyResult<Vec<Piece>> {
    let remote = integers(offsets, "offsets", MAX_PIECES)?;
    let as_many = |object, name| {
        let numbers = integers(object, name, MAX_PIECES)?;
        if numbers.len() != remote.len() {
            let (count, wanted) = (numbers.len(), remote.len());
            return Err(invalid(format!(
                "`{name}` has {count} numbers; give {wanted}, as `offsets` has"
            )));
        }
        Ok(numbers)
    };
    let lens = match sizes.len() {
        Ok(_) => as_many(sizes, "sizes")?,
        Err(_) => vec![sizes.extract()?; remote.len()],
    };
    let local = local_offsets.map(|it| as_many(it, "local_offsets")).transpose()?;
    let mut end = 0_usize;
    let piece = |(at, (&remote, len)): (usize, (&usize, usize))| {
        let local = local.as_ref().map_or(end, |local| local[at]);
        end = local.saturating_add(len);
        Piece { local, remote: remote as u64, len }
    };
    Ok(remote.iter().zip(lens).enumerate().map(piece).collect())
}

#[derive(Clone, Copy)]
enum Update<'a> {
    Named(&'a str),
    /// With the value that the word has to have.
    CompareSwap(i128),
}

/// Reads the bits that a fetch gives.
type OldValue = fn(u64) -> i128;

fn atomic<W>(update: Update<'_>, value: i128, dtype: &str) -> PyResult<(Atomic, OldValue)>
where
    W: Word + TryFrom<i128>,
{
    let word = |value: i128| {
        W::try_from(value)
            .map_err(|_| invalid(format!("{value} is no {dtype}; give another `dtype`")))
    };
    let atomic = match update {
        Update::CompareSwap(expected) => Atomic::compare_swap(word(expected)?, word(value)?),
        Update::Named("add") => Atomic::add(word(value)?),
        Update::Named("min") => Atomic::min(word(value)?),
        Update::Named("max") => Atomic::max(word(value)?),
        Update::Named("and") => Atomic::and(word(value)?),
        Update::Named("or") => Atomic::or(word(value)?),
        Update::Named("xor") => Atomic::xor(word(value)?),
        Update::Named("swap") => Atomic::swap(word(value)?),
        Update::Named(other) => {
            return Err(invalid(format!(
                "`op` is {other:?}; use add, min, max, and, or, xor or swap"
            )));
        }
    };
    // The bits come zero-extended, so a negative number is too great by the type's whole range.
    let old = |bits| match W::try_from(i128::from(bits)) {
        Ok(_) => i128::from(bits),
        Err(_) => i128::from(bits) - (1 << (8 * size_of::<W>())),
    };
    Ok((atomic, old))
}

impl RemoteRegion {
    pub fn new(owner: Peer, key: RemoteKey) -> Self {
        Self { host: owner.host, owner: owner.id, key }
    }

    fn at(&self, offset: u64, timeout: Option<f64>) -> PyResult<Access> {
        let access = Access::new(self.owner, self.key, offset);
        Ok(deadline(timeout)?.map_or(access, |when| access.deadline(when)))
    }

    fn getting(&self, access: Access, room: View) -> Transfer {
        Transfer::new(&self.host, Loans::of(room), |handle, room| handle.get(access, room))
            .when_dropped(WhenDropped::IsCancelled)
    }

    fn updating(
        &self,
        access: Access,
        update: Update<'_>,
        value: i128,
        dtype: &str,
    ) -> PyResult<impl Work + use<>> {
        let (atomic, old) = match dtype {
            "uint64" => atomic::<u64>(update, value, dtype),
            "int64" => atomic::<i64>(update, value, dtype),
            "uint32" => atomic::<u32>(update, value, dtype),
            "int32" => atomic::<i32>(update, value, dtype),
            _ => Err(invalid(format!("`dtype` is {dtype:?}; use uint64, int64, uint32 or int32"))),
        }?;
        Ok(Transfer::bare(&self.host, self.host.handle.fetch(access, atomic), None)
            .giving(move |py, _, status, _| status.immediate.map(old).into_py_any(py)))
    }
}

twins!(
    impl RemoteRegion {
        /// Writes a buffer, or a list of them. It ends when they may be reused, and `flush_memory`
        /// when the bytes have landed. After them, 1 is added to the 64-bit word at the offset `signal`.
        #[twin(put_async)]
        #[pyo3(signature = (data, offset=0, *, signal=None, timeout=None))]
        fn put(
            &self,
            py: Python<'_>,
            data: &Bound<'_, PyAny>,
            offset: u64,
            signal: Option<u64>,
            timeout: Option<f64>,
        ) -> PyResult<impl Work> {
            let (access, loans) = (self.at(offset, timeout)?, Loans::of_parts(data, Use::Read)?);
            let access = signal.map_or(access, |word| access.signal(word, 1));
            Ok(Transfer::new(&self.host, loans, |handle, data| handle.put(access, data)))
        }

        /// Reads `size` bytes.
        #[twin(get_async)]
        #[pyo3(signature = (size, offset=0, *, timeout=None))]
        fn get(&self, py: Python<'_>, size: usize, offset: u64, timeout: Option<f64>) -> PyResult<impl Work> {
            let bytes = new_bytes(py, size)?;
            let get = self.getting(self.at(offset, timeout)?, View::of_new_bytes(&bytes, size));
            let bytes = bytes.into_any().unbind();
            Ok(get.giving(|_, _, _, _| Ok(bytes)))
        }

        /// Fills a buffer.
        #[twin(get_into_async)]
        #[pyo3(signature = (buffer, offset=0, *, timeout=None))]
        fn get_into(
            &self,
            py: Python<'_>,
            buffer: &Bound<'_, PyAny>,
            offset: u64,
            timeout: Option<f64>,
        ) -> PyResult<impl Work> {
            Ok(self.getting(self.at(offset, timeout)?, View::of(buffer, Use::Write)?))
        }

        /// Writes pieces of one buffer to many `offsets`. `sizes` is one number or an array. The
        /// pieces lie end to end in the buffer, unless `local_offsets` says where.
        #[twin(put_list_async)]
        #[pyo3(signature = (data, offsets, sizes, *, local_offsets=None, timeout=None))]
        fn put_list(
            &self,
            py: Python<'_>,
            data: &Bound<'_, PyAny>,
            offsets: &Bound<'_, PyAny>,
            sizes: &Bound<'_, PyAny>,
            local_offsets: Option<&Bound<'_, PyAny>>,
            timeout: Option<f64>,
        ) -> PyResult<impl Work> {
            let (access, pieces) = (self.at(0, timeout)?, pieces(offsets, sizes, local_offsets)?);
            let loans = Loans::of(View::of(data, Use::Read)?);
            Ok(Transfer::new(&self.host, loans, |handle, data| handle.put_list(access, data, pieces)))
        }

        /// Reads pieces at many `offsets` into one buffer, which `put_list` describes.
        #[twin(get_list_async)]
        #[pyo3(signature = (buffer, offsets, sizes, *, local_offsets=None, timeout=None))]
        fn get_list(
            &self,
            py: Python<'_>,
            buffer: &Bound<'_, PyAny>,
            offsets: &Bound<'_, PyAny>,
            sizes: &Bound<'_, PyAny>,
            local_offsets: Option<&Bound<'_, PyAny>>,
            timeout: Option<f64>,
        ) -> PyResult<impl Work> {
            let (access, pieces) = (self.at(0, timeout)?, pieces(offsets, sizes, local_offsets)?);
            let loans = Loans::of(View::of(buffer, Use::Write)?);
            Ok(Transfer::new(&self.host, loans, |handle, room| handle.get_list(access, room, pieces)).when_dropped(WhenDropped::IsCancelled))
        }

        /// Updates an aligned word atomically, and gives its old value.
        #[twin(fetch_async)]
        #[pyo3(signature = (op, offset, value, *, dtype="uint64", timeout=None))]
        fn fetch(
            &self,
            py: Python<'_>,
            op: &str,
            offset: u64,
            value: i128,
            dtype: &str,
            timeout: Option<f64>,
        ) -> PyResult<impl Work> {
            self.updating(self.at(offset, timeout)?, Update::Named(op), value, dtype)
        }

        /// Sets an aligned word to `value` if it is `expected`, and gives its old value.
        #[twin(compare_swap_async)]
        #[pyo3(signature = (offset, expected, value, *, dtype="uint64", timeout=None))]
        fn compare_swap(
            &self,
            py: Python<'_>,
            offset: u64,
            expected: i128,
            value: i128,
            dtype: &str,
            timeout: Option<f64>,
        ) -> PyResult<impl Work> {
            self.updating(self.at(offset, timeout)?, Update::CompareSwap(expected), value, dtype)
        }

        /// Waits until all earlier puts to the region's owner have landed.
        #[twin(flush_memory_async)]
        #[pyo3(signature = (*, timeout=None))]
        fn flush_memory(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<impl Work> {
            let deadline = deadline(timeout)?;
            Ok(Transfer::bare(&self.host, self.host.handle.flush_memory(Some(self.owner)), deadline))
        }
    }
);

#[pymethods]
impl RemoteRegion {
    /// Has the puts so far land before any later access to the region's owner. It does not wait.
    fn fence(&self) {
        drop(self.host.handle.fence(Some(self.owner)));
    }
}
