//! The libfabric that loaded the provider.
//!
//! Its functions are looked up and not linked, since it may have been opened with `RTLD_LOCAL`.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use libloading::os::unix::Library;

use crate::abi::{FI_PARAM_BOOL, Info};

/// libfabric makes it `FI_SELVEDGE_AUTO_PROGRESS`.
const VARIABLE: &CStr = c"auto_progress";
const HELP: &CStr = c"Gives each endpoint a progress thread, even if the program did not ask for \
    automatic progress (default: no). The SELVEDGE_* variables apply too.";

pub struct Loader {
    version: extern "C" fn() -> u32,
    duplicate_info: unsafe extern "C" fn(*const Info) -> *mut Info,
    define: unsafe extern "C" fn(*mut c_void, *const c_char, c_int, *const c_char, ...) -> c_int,
    read: unsafe extern "C" fn(*mut c_void, *const c_char, *mut c_int) -> c_int,
    forces_threads: AtomicBool,
    /// Keeps the functions valid.
    _library: Library,
}

impl Loader {
    pub fn get() -> Option<&'static Self> {
        static LOADER: OnceLock<Option<Loader>> = OnceLock::new();
        LOADER.get_or_init(|| Self::find().ok()).as_ref()
    }

    fn find() -> Result<Self, libloading::Error> {
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD;
        // SAFETY: nothing is loaded, so no initializer runs.
        let loaded = unsafe { Library::open(Some("libfabric.so.1"), flags) };
        // A program may have libfabric built in.
        let library = loaded.unwrap_or_else(|_| Library::this());
        // SAFETY: these are the types in libfabric's headers.
        unsafe {
            Ok(Self {
                version: *library.get(b"fi_version")?,
                duplicate_info: *library.get(b"fi_dupinfo")?,
                define: *library.get(b"fi_param_define")?,
                read: *library.get(b"fi_param_get")?,
                forces_threads: false.into(),
                _library: library,
            })
        }
    }

    pub fn version(&self) -> u32 {
        (self.version)()
    }

    /// A zeroed one with all its attributes. Only libfabric knows how long they have become.
    pub fn new_info(&self) -> Option<&'static mut Info> {
        // SAFETY: null asks for just that, which is then the caller's.
        unsafe { (self.duplicate_info)(std::ptr::null()).as_mut() }
    }

    /// # Safety
    /// `provider` must be an `fi_provider` that is never freed.
    pub unsafe fn define_variables(&self, provider: *mut c_void) {
        let mut value = 0;
        // SAFETY: the help has no conversions, and a boolean is read as an `int`.
        unsafe {
            (self.define)(provider, VARIABLE.as_ptr(), FI_PARAM_BOOL, HELP.as_ptr());
            (self.read)(provider, VARIABLE.as_ptr(), &mut value);
        }
        if value < 0 {
            crate::boundary::complain("FI_SELVEDGE_AUTO_PROGRESS is ignored; set it to yes or no");
        }
        self.forces_threads.store(value > 0, Relaxed);
    }

    pub fn forces_threads(&self) -> bool {
        self.forces_threads.load(Relaxed)
    }
}
