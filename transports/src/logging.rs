//! Diagnostics. They always go to the `log` crate, and to standard error if a setting asks.
//!
//! A logger adds the time itself, so only standard error is given it.

use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

pub use log::{Level, LevelFilter};
use rustix::io::retry_on_intr;

use crate::contain;
use crate::signals::without_sigpipe;

static TO_STDERR: AtomicUsize = AtomicUsize::new(LevelFilter::Off as usize);

/// Applies to the whole process.
pub fn copy_to_stderr(level: LevelFilter) {
    TO_STDERR.store(level as usize, Ordering::Relaxed);
}

#[cold]
pub fn write(level: Level, text: fmt::Arguments<'_>) {
    contain(|| log::log!(target: "selvedge", level, "{text}"));
    if level as usize <= TO_STDERR.load(Ordering::Relaxed) {
        // The formatter panics on a clock that is set before 1970.
        let time = humantime::format_rfc3339_millis(SystemTime::now().max(UNIX_EPOCH));
        let line = format!("selvedge: {}: {time}: {text}\n", level.as_str().to_ascii_lowercase());
        // One write keeps the line whole among other processes', and failure is no one's concern.
        // It goes past the standard library's lock, which a fork can leave held.
        let stderr = std::io::stderr();
        without_sigpipe(|| retry_on_intr(|| rustix::io::write(&stderr, line.as_bytes())).map(drop));
    }
}

#[macro_export]
macro_rules! note {
    ($level:ident, $($text:tt)+) => {
        $crate::logging::write($crate::logging::Level::$level, format_args!($($text)+))
    };
}
