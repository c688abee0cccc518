//! Address vectors.

use std::ffi::{c_char, c_int, c_void};
use std::sync::Arc;

use crate::abi::*;
use crate::boundary::{Result, checked, counted, ensure, explained, slice, write_name, write_text};
use crate::domain::DomainHandle;
use crate::names::{Names, name_of, split, take_name};
use crate::object::{Body, Object, Out, table, unsupported};

/// Both types of vector are tables.
pub struct Vector {
    pub domain: DomainHandle,
    pub names: Arc<Names>,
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
        let vector = Vector { domain, names: Arc::new(Names::new(context_bits)) };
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
            let index = name.map(|name| vector.names.change(|entries| entries.insert(name)));
            if let Ok(index) = index {
                inserted += 1;
                workers.iter().for_each(|worker| worker.learn_peer(&vector.names, index as usize));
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
            let (index, _) = split(address, vector.names.context_bits);
            vector.names.change(|entries| entries.erase(index))?;
            workers.iter().for_each(|worker| worker.forget_peer(&vector.names, index));
            // Only now, or another thread could be given the index and reach the old peer by it.
            vector.names.change(|entries| entries.free(index));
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
        let (entries, (index, _)) =
            (vector.names.entries(), split(address, vector.names.context_bits));
        let contexts =
            entries.contexts.get(index).filter(|it| !it.is_empty()).ok_or(libc::EINVAL)?;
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
