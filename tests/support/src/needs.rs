//! What a test needs from the machine. Without it the test says so, and in CI it fails.

use std::io::Write;
use std::process::Command;

use selvedge::{Context, Transport};

pub fn that(present: bool, what: &str) -> bool {
    if !present {
        assert!(std::env::var_os("CI").is_none(), "CI is set, and this test needs {what}");
        // The harness would hide `eprintln!` for a test that passes.
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        _ = writeln!(std::io::stderr(), "SKIPPED {test}: it needs {what}");
    }
    present
}

pub fn transport(transport: Transport) -> bool {
    let context = Context::builder().force("transports", "all").force("devices", "lo").build();
    let found = context.unwrap().transports().into_iter().find(|one| one.transport == transport);
    let why = found.unwrap().unusable;
    that(why.is_none(), &format!("{transport}: {}", why.unwrap_or_default()))
}

pub fn command(words: &[&str]) -> bool {
    let output = Command::new(words[0]).args(&words[1..]).output();
    that(output.is_ok_and(|output| output.status.success()), &format!("`{}`", words.join(" ")))
}
