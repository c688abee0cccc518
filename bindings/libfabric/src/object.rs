//! The shape of every object that the program holds, and of the tables that it calls through.

use std::ffi::{c_int, c_void};
use std::ops::Deref;

use crate::abi::*;
use crate::boundary::{Result, checked, ensure};
use crate::ties;

/// One of libfabric's `fi_ops_*` structs: its size, and then its functions.
#[repr(C)]
pub struct Table<const N: usize> {
    pub size: usize,
    pub functions: [*const (); N],
}

// SAFETY: it is never changed, and points only to code.
unsafe impl<const N: usize> Sync for Table<N> {}

/// Declares a table, given its functions in the order of libfabric's struct.
macro_rules! table {
    ($(#[$doc:meta])* $vis:vis $name:ident = [$($function:expr),* $(,)?]) => {
        $(#[$doc])*
        $vis static $name: $crate::object::Table<{ [$(stringify!($function)),*].len() }> = {
            let functions = [$($function as *const ()),*];
            $crate::object::Table { size: size_of::<usize>() + size_of_val(&functions), functions }
        };
    };
}
pub(crate) use table;

impl<const N: usize> Table<N> {
    pub fn address(&'static self) -> *const c_void {
        std::ptr::from_ref(self).cast()
    }
}

/// Fills any slot that returns an `int` or an `ssize_t`. In C the caller cleans up the arguments.
pub extern "C" fn unsupported() -> isize {
    -libc::ENOSYS as isize
}

/// The provider's part of an object.
pub trait Body: Sized {
    /// What follows the `fid` in libfabric's struct.
    type Head;

    /// The object is gone afterwards, even if this fails.
    fn close(self) -> Result {
        Ok(())
    }

    /// # Safety
    /// `other` must be an object of this provider's.
    unsafe fn bind(&self, _other: *const Fid, _flags: u64) -> Result {
        Err(libc::ENOSYS)
    }

    /// # Safety
    /// `argument` must be as the command requires.
    unsafe fn control(&self, _command: c_int, _argument: *mut c_void) -> Result {
        Err(libc::ENOSYS)
    }
}

#[repr(C)]
pub struct Object<T: Body> {
    fid: Fid,
    head: T::Head,
    body: T,
}

/// Where a call that opens an object puts it.
pub type Out<'a, T> = &'a mut std::mem::MaybeUninit<*mut Object<T>>;

impl<T: Body> Object<T> {
    /// `fi_ops`: the last three are `ops_open`, `tostr` and `ops_set`.
    const TABLE: Table<6> = Table {
        size: size_of::<Table<6>>(),
        functions: [
            Self::close as _,
            Self::bind as _,
            Self::control as _,
            unsupported as _,
            std::ptr::null(),
            unsupported as _,
        ],
    };

    /// It keeps `parent` from being closed.
    pub fn open(
        (out, parent): (Out<T>, Option<&Fid>),
        fclass: usize,
        context: Context,
        head: T::Head,
        body: T,
    ) -> Result {
        let fid = Fid { fclass, context, ops: Table::address(const { &Self::TABLE }) };
        let object = *out.write(Box::into_raw(Box::new(Self { fid, head, body })));
        parent.inspect(|&parent| ties::tie(object.cast(), parent));
        Ok(())
    }

    pub fn fid(&self) -> Option<&Fid> {
        Some(&self.fid)
    }

    /// # Safety
    /// `fid` must be an open object of this type.
    pub unsafe fn body_of<'a>(fid: *const Fid) -> &'a T {
        // SAFETY: `fid` starts an open object of this type.
        unsafe { &(*fid.cast::<Self>()).body }
    }

    unsafe extern "C" fn close(object: *mut Self) -> c_int {
        checked(|| {
            ties::untie(object.cast())?;
            // SAFETY: `open` made it, and the program gives it up.
            unsafe { Box::from_raw(object) }.body.close()
        })
    }

    unsafe extern "C" fn bind(object: &Self, other: *const Fid, flags: u64) -> c_int {
        checked(|| {
            ensure(!other.is_null(), libc::EINVAL)?;
            // SAFETY: the contract of `fi_ep_bind` and its kin.
            unsafe { object.body.bind(other, flags) }?;
            // SAFETY: the same. Nothing here depends on an endpoint that a region is bound to.
            if !matches!(unsafe { (*other).fclass }, FI_CLASS_EP | FI_CLASS_SEP | FI_CLASS_RX_CTX) {
                ties::tie(&object.fid, other);
            }
            Ok(())
        })
    }

    unsafe extern "C" fn control(object: &Self, command: c_int, argument: *mut c_void) -> c_int {
        // SAFETY: the contract of `fi_control`.
        checked(|| unsafe { object.body.control(command, argument) })
    }
}

impl<T: Body> Deref for Object<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.body
    }
}
