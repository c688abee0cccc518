//! A limit on locked memory that binds root too.

const CAPABILITY_VERSION_3: u32 = 0x2008_0522;
const CAP_IPC_LOCK: u32 = 1 << 14;

/// Applies to this thread and those that it starts, until it is dropped.
///
/// It has to come before an adapter is opened, which the kernel ties to the opener's credentials.
pub struct Limit {
    old_limit: libc::rlimit,
    old_capabilities: Capabilities,
}

/// The effective, permitted and inheritable sets: their low words, and then their high words.
type Capabilities = [u32; 6];

fn capability_call(call: libc::c_long, sets: &mut Capabilities) {
    let mut header = [CAPABILITY_VERSION_3, 0];
    // SAFETY: both arrays have the layout that this version of the call expects.
    assert_eq!(unsafe { libc::syscall(call, header.as_mut_ptr(), sets.as_mut_ptr()) }, 0);
}

fn set_limit(limit: libc::rlimit) {
    // SAFETY: the call reads one valid structure.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_MEMLOCK, &limit) }, 0);
}

/// For a thread that is under a `Limit` already.
pub fn lower_to_nothing() {
    set_limit(libc::rlimit { rlim_cur: 0, rlim_max: 0 });
}

impl Limit {
    pub fn new(bytes: u64) -> Self {
        let mut old_limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the call fills one valid structure.
        assert_eq!(unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut old_limit) }, 0);
        set_limit(libc::rlimit { rlim_cur: bytes.min(old_limit.rlim_max), ..old_limit });
        let mut old_capabilities = [0; 6];
        capability_call(libc::SYS_capget, &mut old_capabilities);
        let mut fewer = old_capabilities;
        fewer[0] &= !CAP_IPC_LOCK;
        capability_call(libc::SYS_capset, &mut fewer);
        Self { old_limit, old_capabilities }
    }
}

impl Drop for Limit {
    fn drop(&mut self) {
        capability_call(libc::SYS_capset, &mut self.old_capabilities);
        set_limit(self.old_limit);
    }
}
