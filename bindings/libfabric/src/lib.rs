//! Selvedge as an external libfabric provider. docs/libfabric.md says what it offers.
//!
//! libfabric's inline functions jump straight into this library's tables. So every `extern "C"`
//! function here has the same safety contract: its arguments are as libfabric's manual requires,
//! and its first is an object of the kind whose table it is in.

mod abi;
mod addresses;
mod boundary;
mod calls;
mod counter;
mod domain;
mod endpoint;
mod events;
mod fabric;
mod getinfo;
mod limits;
mod loader;
mod lock;
mod memory;
mod object;
mod parts;
mod queue;
// The library's own rules, which are no part of its public interface.
#[path = "../../../transports/src/signals.rs"]
mod signals;
#[path = "../../../transports/src/stack.rs"]
mod stack;
mod ties;
mod waiting;
mod worker;

use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;

use loader::Loader;

/// Of the provider, its fabric and its domain.
const NAME: &CStr = c"selvedge";

/// `struct fi_provider`
#[repr(C)]
struct Provider {
    version: u32,
    fi_version: u32,
    /// libfabric writes here.
    context: [usize; 4],
    name: *const c_char,
    getinfo: *const (),
    fabric: *const (),
    cleanup: extern "C" fn(),
}

/// Objects belong to the program, and the library is never unloaded.
extern "C" fn clean_up() {}

/// What libfabric calls when it has loaded the library.
#[unsafe(no_mangle)]
extern "C" fn fi_prov_ini() -> *mut c_void {
    let Some(loader) = Loader::get() else {
        boundary::complain("libfabric.so.1 is not loaded; use a program that links it dynamically");
        return null_mut();
    };
    let number = |digits: &str| digits.parse::<u32>().unwrap_or(0);
    let provider = Provider {
        version: number(env!("CARGO_PKG_VERSION_MAJOR")) << 16
            | number(env!("CARGO_PKG_VERSION_MINOR")),
        // libfabric passes over a provider that is older than the program's request.
        fi_version: loader.version(),
        context: [0; 4],
        name: NAME.as_ptr(),
        getinfo: getinfo::get_info as _,
        fabric: fabric::open as _,
        cleanup: clean_up,
    };
    let provider = Box::into_raw(Box::new(provider)).cast();
    // SAFETY: it is one, and is never freed.
    unsafe { loader.define_variables(provider) };
    provider
}
