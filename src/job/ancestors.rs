//! What can be read about the processes that started this one.

use std::fs;

fn read(process: u32, file: &str) -> Option<String> {
    let bytes = fs::read(format!("/proc/{process}/{file}")).ok()?;
    Some(String::from_utf8_lossy(&bytes).into())
}

/// The first number on a line of a process's status.
fn status(process: u32, name: &str) -> Option<u32> {
    let status = read(process, "status")?;
    status.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}

/// The nearest ancestor whose environment cannot be read, or is not one that `is_passed` picks.
/// Another user's init is none: all of this user's processes descend from it.
pub(super) fn nearest_but(is_passed: impl Fn(&str) -> bool) -> Option<u32> {
    let parent = std::os::unix::process::parent_id();
    std::iter::successors(Some(parent), |&process| status(process, "PPid:"))
        .find(|&process| !read(process, "environ").is_some_and(|text| is_passed(&text)))
        .filter(|&process| process > 1 || read(process, "environ").is_some())
}

/// One `/proc` file of each ancestor, nearest first, as far as this process may read them. It ends
/// at another user's process, which must not choose what a privileged descendant loads.
pub(super) fn files(file: &str) -> impl Iterator<Item = String> {
    let parent = std::os::unix::process::parent_id();
    let trusted = [0, rustix::process::geteuid().as_raw()].map(Some);
    std::iter::successors(Some(parent), |&process| status(process, "PPid:"))
        .take_while(move |&process| trusted.contains(&status(process, "Uid:")))
        .map_while(move |process| read(process, file))
}
