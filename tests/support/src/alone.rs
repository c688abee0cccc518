//! Runs the calling test again, in another process.

use std::process::Command;

/// The command for a process in which the calling test is the only one.
pub fn this_test_alone() -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap()]);
    command
}

/// For tests that count what the whole process holds.
pub fn in_a_process_of_its_own(test: impl FnOnce()) {
    const IS_ALONE: &str = "TEST_IS_ALONE";
    if std::env::var_os(IS_ALONE).is_some() {
        return test();
    }
    let output = this_test_alone().env(IS_ALONE, "1").output().unwrap();
    let report = String::from_utf8(output.stdout).unwrap();
    assert!(report.contains("ok. 1 passed"), "{report}");
}
