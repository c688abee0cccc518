//! What can be read about the processes that started this one.

use std::fs;

fn read(process: u32, file: &str) -> Option<String> {
    let bytes = fs::read(format!("/proc/{process}/{file}")).ok()?;
    Some(String::from_utf8_lossy(&bytes).into())
}

fn parent_of(process: u32) -> Option<u32> {
    let status = read(process, "status")?;
    status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
}

/// One `/proc` file of each ancestor, nearest first, as far as this process may read them.
pub(super) fn files(file: &str) -> impl Iterator<Item = String> {
    let parent = std::os::unix::process::parent_id();
    std::iter::successors(Some(parent), |&process| parent_of(process))
        .map_while(move |process| read(process, file))
}
