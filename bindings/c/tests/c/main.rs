//! The C library, as its users meet it.

mod header;
mod installed;

use selvedge_test_support::needs;

use std::process::Command;

const CRATE: &str = env!("CARGO_MANIFEST_DIR");
const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// Runs a command that must succeed, and gives its standard output.
#[track_caller]
fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{command:?}: {}\n{out}{err}", output.status);
    out
}

/// The header as it is checked in.
fn header_text() -> String {
    std::fs::read_to_string(format!("{CRATE}/include/selvedge.h")).unwrap()
}

/// The functions that the header declares.
fn declared_functions() -> std::collections::BTreeSet<String> {
    let name = |line: &str| {
        let (before, _) = line.split_once('(')?;
        let name = before.rsplit([' ', '*']).next()?;
        (!line.starts_with([' ', '/']) && name.starts_with("selvedge_")).then(|| name.to_owned())
    };
    header_text().lines().filter_map(name).collect()
}
