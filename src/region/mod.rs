//! Memory that peers read, write and update without the program's help.

mod attaching;
mod hosting;
mod registry;
mod tenancy;
mod tenant;
mod users;
mod watches;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

pub(crate) use hosting::Hosting;
pub(crate) use registry::{Backing, Memory, Registry};
use selvedge_core::copy::copy_once;

#[cfg(doc)]
use crate::Context;
use crate::{Error, RemoteKey, Rights};

/// What a new region allows. [`Rights`] alone turn into it.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct RegionOptions {
    pub(crate) rights: Rights,
    pub(crate) key: Option<RemoteKey>,
    pub(crate) adapter_atomics: bool,
}

impl From<Rights> for RegionOptions {
    fn from(rights: Rights) -> Self {
        Self { rights, key: None, adapter_atomics: false }
    }
}

impl RegionOptions {
    /// Gives it this key and not a random one. Any peer that can guess the key can use the region.
    ///
    /// No other region of the context may have it, unless that one's revocation has completed.
    pub fn key(self, key: RemoteKey) -> Self {
        Self { key: Some(key), ..self }
    }

    /// Has the RDMA adapter perform the 64-bit adds and compare-and-swaps of peers on verbs, which
    /// then need no progress from this side.
    ///
    /// Most adapters' atomics are atomic only with each other. So the caller promises that while
    /// such an update of a word may be under way, every other update of that word is one too: it
    /// comes by verbs, from a peer whose adapter has atomics. The adapter here that the first such
    /// peer attaches through performs them all. A peer that comes through another gets
    /// [`Denied`](crate::ErrorKind::Denied) for them.
    ///
    /// All else still works, and a processor still performs it: other kinds and widths, signals,
    /// the updates of peers on shared memory or TCP, and this process's own. If one of those races
    /// with the adapter on one word, either update may be lost, and nothing reports it. Other words
    /// are not affected. If the adapter has no atomics, or the region cannot be registered,
    /// processors perform them all.
    ///
    /// An adapter that declares its atomics to be atomic with a processor's is used without this.
    pub fn adapter_atomics(self) -> Self {
        Self { adapter_atomics: true, ..self }
    }
}

/// Memory that peers may use through its [`RemoteKey`], by way of any of the context's workers.
///
/// A peer may change it at any moment, so it gives out no slices: copy with [`read`](Self::read)
/// and [`write`](Self::write), or use its words as atomics. Copies that race may be torn, unless
/// they are of one aligned word.
///
/// Dropping it starts its revocation, and the memory is freed when that completes.
///
/// In registered memory, which the kernel may copy, even one aligned word can be torn. Use an
/// atomic or a signal there for a word that is read while it changes.
///
/// ```
/// use selvedge::{Access, Atomic, Context, Rights};
///
/// let context = Context::new()?;
/// let region = context.allocate_region(4096, Rights::ALL)?;
/// let mut worker = context.worker()?;
/// let myself = worker.peer(&worker.address().clone());
///
/// let word = Access::new(myself, region.key(), 64);
/// worker.put_blocking(word, &40_u64.to_ne_bytes())?;
/// assert_eq!(worker.fetch_blocking(word, Atomic::add(2_u64))?, 40);
/// assert_eq!(region.atomic_u64(64)?.load(std::sync::atomic::Ordering::Acquire), 42);
/// # Ok::<(), selvedge::Error>(())
/// ```
pub struct Region(pub(crate) Arc<Memory>);

impl Region {
    /// What a peer needs in order to use it.
    pub fn key(&self) -> RemoteKey {
        self.0.key
    }

    /// Its length in bytes.
    pub fn len(&self) -> usize {
        self.0.bytes.len()
    }

    /// Whether its length is zero.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Its first byte. An allocated region is not mapped in a forked child.
    pub fn as_ptr(&self) -> *mut u8 {
        self.0.bytes.as_ptr()
    }

    /// Copies out the bytes at `offset`.
    #[inline]
    pub fn read(&self, offset: u64, buffer: &mut [u8]) -> Result<(), Error> {
        let from = self.0.place(offset, buffer.len(), 1)?;
        // SAFETY: that many bytes lie in the region.
        unsafe { copy_once(from, buffer.as_mut_ptr(), buffer.len()) };
        // It may have seen a signal, and the next read must then see that put's bytes.
        fence(Acquire);
        Ok(())
    }

    /// Copies bytes in at `offset`. Whoever reads them also sees this thread's earlier writes.
    #[inline]
    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<(), Error> {
        let to = self.0.place(offset, bytes.len(), 1)?;
        // It may be a flag, and whoever sees that must see the earlier writes.
        fence(Release);
        // SAFETY: that many bytes lie in the region, to which only atomics refer.
        unsafe { copy_once(bytes.as_ptr(), to, bytes.len()) };
        Ok(())
    }

    /// The aligned word at `offset`. Its operations are atomic with those of peers.
    #[inline]
    pub fn atomic_u64(&self, offset: u64) -> Result<&AtomicU64, Error> {
        // SAFETY: it is an aligned word of the region, which lives as long as `self`.
        self.0.place(offset, 8, 8).map(|word| unsafe { AtomicU64::from_ptr(word.cast()) })
    }

    /// The same for 32 bits.
    #[inline]
    pub fn atomic_u32(&self, offset: u64) -> Result<&AtomicU32, Error> {
        // SAFETY: as above.
        self.0.place(offset, 4, 4).map(|word| unsafe { AtomicU32::from_ptr(word.cast()) })
    }

    /// Revokes it with no wait for any peer's answer, and says whether that has completed. Until then, drive the
    /// workers that peers attached through, and call it again.
    ///
    /// It is for an owner that knows that its peers have finished, and it costs none of them a queue pair. Use
    /// [`revoke`](crate::Worker::revoke) against a peer that may go on: an adapter may give its own key for the region
    /// to later memory. If a later region gets this one's key, a peer's puts and atomics may reach that one before the peer
    /// has heard of this. Its other accesses are denied until it has.
    pub fn try_revoke(&self) -> Result<bool, Error> {
        self.0.try_revoke()
    }

    /// The vector that was registered, or a copy of any other region's bytes.
    ///
    /// It gives the region back unless a [`revoke`](crate::Worker::revoke) has completed, and every
    /// watch has ended.
    pub fn into_vec(self) -> Result<Vec<u8>, Self> {
        self.0.take_vec().ok_or(self)
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        self.0.begin_revoking(None);
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Region({} bytes, {:?})", self.len(), self.0.rights)
    }
}
