//! How a process ended, as a shell would report it.

use std::ffi::CStr;

use rustix::process::WaitStatus;

pub fn code_of_signal(signal: i32) -> u8 {
    128 + signal as u8
}

/// A status has eight bits, and a code such as 256 must not pass for success.
pub fn code_of_abort(code: i64) -> u8 {
    if code as u8 == 0 { u8::from(code != 0) } else { code as u8 }
}

pub fn code(status: WaitStatus) -> u8 {
    status.terminating_signal().map_or(status.exit_status().unwrap_or(1) as u8, code_of_signal)
}

/// Whether it ended in a way that another rank's death does not bring about.
pub fn is_crash(status: WaitStatus) -> bool {
    let crashes = [libc::SIGKILL, libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE];
    status.terminating_signal().is_some_and(|signal| crashes.contains(&signal))
}

pub fn describe(status: WaitStatus) -> String {
    let Some(signal) = status.terminating_signal() else {
        return format!("exited with status {}", code(status));
    };
    // SAFETY: it gives a string for any number, and no other thread can overwrite it.
    let name = unsafe { CStr::from_ptr(libc::strsignal(signal)) };
    format!("was ended by signal {signal} ({})", name.to_string_lossy())
}
