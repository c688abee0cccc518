//! Address vectors, and the names that go in them.
//!
//! A name is a worker's 64-byte address. One with several contexts is a zero, their number, and the
//! address of each.

use std::collections::BTreeSet;
use std::ffi::{c_char, c_int, c_void};
use std::sync::{Arc, RwLock, RwLockReadGuard};

use selvedge::Address;

use crate::abi::*;
use crate::boundary::{Result, checked, counted, ensure, explained, slice, write_name, write_text};
use crate::domain::DomainHandle;
use crate::object::{Body, Object, Out, table, unsupported};

const SEVERAL: u8 = 0;

pub fn name_len(contexts: usize) -> usize {
    contexts * Address::SHORT_LEN + if contexts > 1 { 2 } else { 0 }
}

pub fn name_of<'a>(contexts: impl ExactSizeIterator<Item = &'a Address>) -> Vec<u8> {
    let mut name =
        if contexts.len() > 1 { vec![SEVERAL, contexts.len() as u8] } else { Vec::new() };
    name.extend(contexts.flat_map(Address::to_short_bytes));
    name
}

/// Reads a name, and moves past it.
///
/// # Safety
/// `name` must point to a whole one.
unsafe fn take_name(name: &mut *const u8) -> std::result::Result<Box<[Address]>, selvedge::Error> {
    // SAFETY: every name is longer than this.
    let (skipped, count) = match unsafe { slice(*name, 2) } {
        &[SEVERAL, count] if count > 1 => (2, usize::from(count)),
        _ => (0, 1),
    };
    // SAFETY: the name says that it is this long.
    let bytes = unsafe { slice(name.add(skipped), count * Address::SHORT_LEN) };
    *name = bytes.as_ptr_range().end;
    bytes.chunks(Address::SHORT_LEN).map(Address::from_bytes).collect()
}

/// Both types of vector are tables.
pub struct Vector {
    pub domain: DomainHandle,
    /// How many of an `fi_addr_t`'s top bits choose a context.
    pub context_bits: u32,
    entries: RwLock<Entries>,
}

#[derive(Default)]
pub struct Entries {
    /// The contexts at each index, of which a removed entry has none.
    pub names: Vec<Box<[Address]>>,
    free: BTreeSet<usize>,
}

impl Vector {
    pub fn entries(&self) -> RwLockReadGuard<'_, Entries> {
        self.entries.read().expect("no call gets in after a panic")
    }

    fn change<T>(&self, change: impl FnOnce(&mut Entries) -> T) -> T {
        change(&mut self.entries.write().expect("no call gets in after a panic"))
    }
}

/// The index and the context that an `fi_addr_t` names.
#[inline(always)]
pub fn split(address: u64, context_bits: u32) -> (usize, usize) {
    let index = address & (u64::MAX >> context_bits);
    (index as usize, (address ^ index).rotate_left(context_bits) as usize)
}

pub type VectorHandle = Arc<Vector>;

impl Body for VectorHandle {
    type Head = *const c_void;
}

table!(
    /// `fi_ops_av`, without insertion by node and service, and without sets.
    TABLE = [insert, unsupported, unsupported, remove, look_up, describe, unsupported]
);

pub extern "C" fn open(
    domain: &Object<DomainHandle>,
    attr: &mut AvAttr,
    out: Out<VectorHandle>,
    context: Context,
) -> c_int {
    checked(|| {
        ensure(attr.name.is_null() && attr.flags & FI_EVENT == 0, libc::ENOSYS)?;
        ensure(attr.flags & !FI_SYMMETRIC == 0, FI_EBADFLAGS)?;
        ensure((0..=32).contains(&attr.rx_ctx_bits), libc::EINVAL)?;
        if attr.r#type != FI_AV_MAP {
            attr.r#type = FI_AV_TABLE;
        }
        let (parent, context_bits) = (domain.fid(), attr.rx_ctx_bits as u32);
        let domain = Arc::clone(domain);
        let vector = Vector { domain, context_bits, entries: RwLock::default() };
        Object::open((out, parent), FI_CLASS_AV, context, TABLE.address(), Arc::new(vector))
    })
}

unsafe extern "C" fn insert(
    vector: &Object<VectorHandle>,
    mut names: *const u8,
    count: usize,
    addresses: *mut u64,
    flags: u64,
    errors: *mut c_int,
) -> c_int {
    counted(|| {
        ensure(flags & !(FI_MORE | FI_SYNC_ERR) == 0, FI_EBADFLAGS)?;
        ensure(count == 0 || !names.is_null(), libc::EINVAL)?;
        let (workers, mut inserted) = (vector.domain.workers(), 0);
        for at in 0..count {
            // SAFETY: the program gave that many names.
            let name = unsafe { take_name(&mut names) }.map_err(explained);
            let index = name.map(|name| vector.change(|entries| entries.insert(name)));
            if let Ok(index) = index {
                inserted += 1;
                workers.iter().for_each(|worker| worker.learn_peer(vector, index as usize));
            }
            if !addresses.is_null() {
                // SAFETY: it has room for as many.
                unsafe { addresses.add(at).write(index.unwrap_or(FI_ADDR_NOTAVAIL)) };
            }
            if flags & FI_SYNC_ERR != 0 && !errors.is_null() {
                // SAFETY: with that flag, so has this.
                unsafe { errors.add(at).write(index.err().unwrap_or(0)) };
            }
        }
        Ok(inserted)
    }) as c_int
}

impl Entries {
    fn insert(&mut self, name: Box<[Address]>) -> u64 {
        let index = self.free.pop_first().unwrap_or(self.names.len());
        self.names.resize_with(self.names.len().max(index + 1), Box::default);
        self.names[index] = name;
        index as u64
    }

    fn erase(&mut self, index: usize) -> Result {
        let name = self.names.get_mut(index).map(std::mem::take);
        ensure(name.is_some_and(|contexts| !contexts.is_empty()), libc::EINVAL)
    }
}

/// Links stay, since the peer may still have this side's name.
unsafe extern "C" fn remove(
    vector: &Object<VectorHandle>,
    addresses: *const u64,
    count: usize,
    flags: u64,
) -> c_int {
    checked(|| {
        ensure(flags == 0, FI_EBADFLAGS)?;
        let workers = vector.domain.workers();
        // SAFETY: the program gave that many.
        unsafe { slice(addresses, count) }.iter().try_for_each(|&address| {
            let (index, _) = split(address, vector.context_bits);
            vector.change(|entries| entries.erase(index))?;
            workers.iter().for_each(|worker| worker.forget_peer(vector, index));
            // Only now, or another thread could be given the index and reach the old peer by it.
            vector.change(|entries| entries.free.insert(index));
            Ok(())
        })
    })
}

unsafe extern "C" fn look_up(
    vector: &Object<VectorHandle>,
    address: u64,
    to: *mut u8,
    len: &mut usize,
) -> c_int {
    checked(|| -> Result {
        let (entries, (index, _)) = (vector.entries(), split(address, vector.context_bits));
        let contexts = entries.names.get(index).filter(|it| !it.is_empty()).ok_or(libc::EINVAL)?;
        // SAFETY: the program's buffer is that long. The length tells it if that was too short.
        unsafe { write_name(&name_of(contexts.iter()), to, len) };
        Ok(())
    })
}

/// Leaves out the secret, since this is what programs log.
unsafe extern "C" fn describe(
    _: &Object<VectorHandle>,
    mut name: *const u8,
    to: *mut c_char,
    len: &mut usize,
) -> *const c_char {
    checked(|| {
        // SAFETY: the program gave a name.
        let text = match unsafe { take_name(&mut name) } {
            Ok(contexts) => format!("selvedge:{contexts:?}"),
            Err(error) => error.to_string(),
        };
        // SAFETY: its buffer is that long.
        unsafe { write_text(text.as_bytes(), to, *len) };
        *len = text.len() + 1;
        Ok(())
    });
    to
}
