//! A client of PMIx, which Open MPI's `mpirun` serves, through a library that is loaded at run time.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::ptr::{null, null_mut};
use std::sync::{Arc, OnceLock};
use std::task::{self, Poll};
use std::time::Instant;

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY, RTLD_LOCAL};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::getpeername;
use selvedge_core::error;
use selvedge_transports::signals;
use selvedge_transports::stack::with_large_stack;

use super::abort::Abort;
use super::ancestors;
use super::environment::Seat;
use super::patience::Patience;
use super::session::Exchange;
use crate::parking::{Tasks, block_on};
use crate::{Address, Error, ErrorKind, Job};

const LIBRARY: &str = "libpmix.so.2";
/// The files that hold PMIx in a launcher, and how to load each. Open MPI 4 bundles it in a
/// component, whose own plugins do not link to it, and find its symbols only if they are global.
const LAUNCHERS_COPIES: [(&str, c_int); 2] =
    [("/libpmix.so", RTLD_LOCAL), ("/mca_pmix_pmix3x.so", RTLD_GLOBAL)];
const SLURM_NAMESPACE: &[u8] = b"slurm.pmix.";

const SUCCESS: c_int = 0;
/// A non-blocking call was done at once, and its callback will not run.
const DONE_ALREADY: c_int = -157;
const ALL_RANKS: u32 = u32::MAX - 1;
const GLOBAL: u8 = 3;
const BOOL: u16 = 1;
const STRING: u16 = 3;
const UINT32: u16 = 14;

#[repr(C)]
#[derive(Clone, Copy)]
struct Process {
    namespace: [u8; 256],
    rank: u32,
}

#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

#[repr(C)]
union Data {
    flag: bool,
    string: *mut c_char,
    uint32: u32,
    largest_member: [u64; 3],
}

#[repr(C)]
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

type Callback = extern "C" fn(c_int, *mut c_void);

/// The library's functions. It is never unloaded, since its thread runs until exit.
struct Calls {
    init: unsafe extern "C" fn(*mut Process, *const Info, usize) -> c_int,
    put: unsafe extern "C" fn(u8, *const c_char, *const Value) -> c_int,
    commit: unsafe extern "C" fn() -> c_int,
    fence: unsafe extern "C" fn(
        *const Process,
        usize,
        *const Info,
        usize,
        Callback,
        *mut c_void,
    ) -> c_int,
    get: unsafe extern "C" fn(
        *const Process,
        *const c_char,
        *const Info,
        usize,
        *mut *mut Value,
    ) -> c_int,
    finalize: unsafe extern "C" fn(*const Info, usize) -> c_int,
    abort: unsafe extern "C" fn(c_int, *const c_char, *const Process, usize) -> c_int,
    error_string: unsafe extern "C" fn(c_int) -> *const c_char,
}

impl Calls {
    /// The launcher's own copy is sure to understand it, and is often not on the loader's path.
    fn load() -> Result<Self, Error> {
        let launchers = ancestors::files("maps").find_map(|maps| {
            LAUNCHERS_COPIES.into_iter().find_map(|(name, scope)| {
                let line = maps.lines().find(|line| line.contains(name))?;
                Self::load_from(&line[line.find('/')?..], scope).ok()
            })
        });
        launchers.map_or_else(|| Self::load_from(LIBRARY, RTLD_LOCAL), Ok).map_err(|cause| {
            let text = format!(
                "the launcher speaks PMIx, but its library cannot be loaded ({cause}); install \
                 {LIBRARY}, or add its folder to LD_LIBRARY_PATH"
            );
            error::new(ErrorKind::System, text)
        })
    }

    fn load_from(path: &str, scope: c_int) -> Result<Self, libloading::Error> {
        // SAFETY: these names have had these types since version 2 of the PMIx standard.
        unsafe {
            let library = ManuallyDrop::new(Library::open(Some(path), RTLD_LAZY | scope)?);
            Ok(Self {
                init: *library.get(b"PMIx_Init")?,
                put: *library.get(b"PMIx_Put")?,
                commit: *library.get(b"PMIx_Commit")?,
                fence: *library.get(b"PMIx_Fence_nb")?,
                get: *library.get(b"PMIx_Get")?,
                finalize: *library.get(b"PMIx_Finalize")?,
                abort: *library.get(b"PMIx_Abort")?,
                error_string: *library.get(b"PMIx_Error_string")?,
            })
        }
    }

    fn check(&self, doing: &str, status: c_int) -> Result<(), Error> {
        if status == SUCCESS {
            return Ok(());
        }
        // SAFETY: it gives a static string for any number.
        let name = unsafe { CStr::from_ptr((self.error_string)(status)) };
        let text = format!(
            "cannot join the job: PMIx could not {doing} ({}); see the launcher's output for the \
             cause, or unset PMIX_NAMESPACE if it is left from an earlier job",
            name.to_string_lossy()
        );
        Err(error::new(ErrorKind::PeerFailed, text))
    }
}

pub(super) struct Pmix {
    calls: Calls,
    own: Process,
}

/// What `PMIx_Get` allocated.
struct Found(*mut Value);

impl Found {
    fn data(&self, kind: u16) -> Option<&Data> {
        // SAFETY: it is null, or a value that this owns.
        unsafe { self.0.as_ref() }.filter(|value| value.kind == kind).map(|value| &value.data)
    }

    fn number(&self) -> Option<u32> {
        // SAFETY: the kind says which member is set.
        self.data(UINT32).map(|data| unsafe { data.uint32 })
    }

    fn string(&self) -> Option<*mut c_char> {
        // SAFETY: the kind says which member is set.
        self.data(STRING).map(|data| unsafe { data.string }).filter(|string| !string.is_null())
    }

    fn text(&self) -> Option<&str> {
        // SAFETY: the string is terminated, and lives as long as the value.
        unsafe { CStr::from_ptr(self.string()?) }.to_str().ok()
    }
}

impl Drop for Found {
    fn drop(&mut self) {
        // SAFETY: both came from `malloc`, and are the caller's to free.
        unsafe {
            libc::free(self.string().unwrap_or(null_mut()).cast());
            libc::free(self.0.cast());
        }
    }
}

#[derive(Default)]
struct Outcome {
    status: OnceLock<c_int>,
    waiting: Tasks,
}

impl Outcome {
    fn poll(&self, context: &task::Context<'_>) -> Poll<c_int> {
        self.waiting.add(context.waker());
        self.status.get().map_or(Poll::Pending, |&status| Poll::Ready(status))
    }
}

/// What a fence needs until its callback has run, which may be after the wait was given up.
struct Fence {
    ranks: Process,
    collect: Info,
    outcome: Arc<Outcome>,
}

extern "C" fn on_fence(status: c_int, fence: *mut c_void) {
    // SAFETY: this is the box that `Pmix::start_fence` gave up, and the callback runs once.
    let fence = unsafe { Box::from_raw(fence.cast::<Fence>()) };
    _ = fence.outcome.status.set(status);
    fence.outcome.waiting.wake();
}

/// The library leaves its socket open across exec. It is known by the server that it leads to.
fn keep_socket_from_children() {
    let servers: Vec<SocketAddr> = std::env::vars_os()
        .filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PMIX_SERVER_URI"))
        .filter_map(|(_, uri)| uri.to_str()?.rsplit_once("://")?.1.parse().ok())
        .collect();
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    for fd in entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
        // SAFETY: any descriptor but the library's, which stays open, is only asked about.
        let fd = unsafe { BorrowedFd::borrow_raw(fd) };
        let peer = getpeername(fd).ok().flatten().and_then(|peer| peer.try_into().ok());
        if peer.is_some_and(|peer| servers.contains(&peer)) {
            _ = fcntl_setfd(fd, FdFlags::CLOEXEC);
        }
    }
}

impl Pmix {
    pub fn open() -> Result<Self, Error> {
        with_large_stack(Self::initialize)
    }

    fn initialize() -> Result<Self, Error> {
        let calls = Calls::load()?;
        let mut own = Process { namespace: [0; 256], rank: 0 };
        // SAFETY: it fills in `own`, and is given no options.
        let status = signals::deaf(|| unsafe { (calls.init)(&mut own, null(), 0) });
        calls.check("reach the launcher", status)?;
        keep_socket_from_children();
        Ok(Self { calls, own })
    }

    fn get(&self, rank: u32, key: &CStr) -> Result<Found, Error> {
        let (process, mut value) = (Process { rank, ..self.own }, null_mut());
        // SAFETY: the arguments outlive the call.
        let status = unsafe { (self.calls.get)(&process, key.as_ptr(), null(), 0, &mut value) };
        self.calls.check("read a rank's value", status).map(|()| Found(value))
    }

    fn publish(&self, key: &CStr, own: &Address) -> Result<Seat, Error> {
        let size = self.get(ALL_RANKS, c"pmix.job.size")?.number().unwrap_or(0);
        let seat = Seat::new(self.own.rank as usize, size as usize).ok_or_else(|| {
            let text = "PMIx gave this process no rank; start it with mpirun or srun";
            error::new(ErrorKind::PeerFailed, text)
        })?;
        let text = terminated(own.to_text());
        let value = Value { kind: STRING, data: Data { string: text.as_ptr().cast_mut() } };
        // SAFETY: the library copies the key and the value.
        let status = unsafe { (self.calls.put)(GLOBAL, key.as_ptr(), &value) };
        self.calls.check("publish this rank's address", status)?;
        // SAFETY: the library has been initialized.
        self.calls.check("publish this rank's address", unsafe { (self.calls.commit)() })?;
        Ok(seat)
    }

    /// The fence ends when all ranks have come, and their values are on this host.
    fn start_fence(&self) -> Arc<Outcome> {
        let value = Value { kind: BOOL, data: Data { flag: true } };
        let key = std::array::from_fn(|at| b"pmix.collect".get(at).copied().unwrap_or(0));
        let outcome = Arc::<Outcome>::default();
        let ranks = Process { rank: ALL_RANKS, ..self.own };
        let fence =
            Fence { ranks, collect: Info { key, flags: 0, value }, outcome: outcome.clone() };
        let fence = Box::into_raw(Box::new(fence));
        // SAFETY: the box lives until the callback takes it.
        let status = unsafe {
            let (ranks, collect) = (&raw const (*fence).ranks, &raw const (*fence).collect);
            (self.calls.fence)(ranks, 1, collect, 1, on_fence, fence.cast())
        };
        if status != SUCCESS {
            on_fence(if status == DONE_ALREADY { SUCCESS } else { status }, fence.cast());
        }
        outcome
    }
}

fn terminated(text: String) -> CString {
    CString::new(text).expect("it has only letters, digits and signs")
}

impl Exchange for Pmix {
    fn all_gather(
        &mut self,
        round: u64,
        own: &Address,
        patience: &mut Patience,
    ) -> Result<Job, Error> {
        let key = terminated(format!("selvedge.{round}"));
        let seat = with_large_stack(|| self.publish(&key, own))?;
        let outcome = with_large_stack(|| self.start_fence());
        // The program's handlers run meanwhile, and belong on its own stack.
        let wait = |timeout| block_on(Some(Instant::now() + timeout), |task| outcome.poll(task));
        let status = patience.until(wait).ok_or_else(|| patience.ran_out("the other ranks"))?;
        self.calls.check("wait for the other ranks", status)?;
        let address_of = |rank| self.get(rank as u32, &key)?.text().unwrap_or_default().parse();
        let addresses =
            with_large_stack(|| (0..seat.size).map(address_of).collect::<Result<_, _>>());
        Job::new(seat.rank, addresses?)
    }

    fn abort(&self) -> Option<Abort> {
        let is_slurm = self.own.namespace.starts_with(SLURM_NAMESPACE);
        let abort = self.calls.abort;
        is_slurm.then(|| -> Abort {
            Box::new(move |status| {
                // SAFETY: the library stays initialized in a rank that fails. No list of
                // processes means the whole job.
                unsafe { abort(status, c"a rank exited with a failure".as_ptr(), null(), 0) };
            })
        })
    }

    fn finalize(&mut self) {
        // SAFETY: the library has been initialized, and is not used again.
        unsafe { (self.calls.finalize)(null(), 0) };
    }
}
