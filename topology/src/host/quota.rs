//! The cgroup limit on CPU time, which neither hwloc nor the affinity mask shows.

use std::fs;
use std::path::{Component, Path, PathBuf};

#[derive(Clone, Copy)]
enum Version {
    V1,
    V2,
}

/// A mounted cgroup hierarchy that can limit CPU time.
struct Mount {
    version: Version,
    /// The group that appears at `point`. A container often mounts only its own.
    top_group: PathBuf,
    point: PathBuf,
}

/// The tightest quota, in CPUs, of this process's group and its visible ancestors.
/// `root` is the root of the file system.
pub(super) fn read(root: &Path) -> Option<f64> {
    let groups = read_text(&root.join("proc/self/cgroup"))?;
    let mounts = read_text(&root.join("proc/self/mountinfo"))?;
    let quota_in = |mount: Mount| {
        let group = own_group(&groups, mount.version)?.strip_prefix(&mount.top_group).ok()?;
        if group.components().any(|part| part == Component::ParentDir) {
            return None;
        }
        let top = root.join(mount.point.strip_prefix("/").ok()?);
        let quotas =
            group.ancestors().filter_map(|group| quota_of(&top.join(group), mount.version));
        quotas.min_by(f64::total_cmp)
    };
    mounts.lines().filter_map(parse_mount).filter_map(quota_in).min_by(f64::total_cmp)
}

fn own_group(groups: &str, version: Version) -> Option<&Path> {
    groups.lines().find_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let matches = match version {
            Version::V1 => names_cpu(controllers),
            Version::V2 => controllers.is_empty(),
        };
        matches.then_some(Path::new(group))
    })
}

fn parse_mount(line: &str) -> Option<Mount> {
    let (place, file_system) = line.split_once(" - ")?;
    let version = match file_system.split(' ').collect::<Vec<_>>()[..] {
        ["cgroup2", ..] => Version::V2,
        ["cgroup", _, options] if names_cpu(options) => Version::V1,
        _ => return None,
    };
    // The kernel escapes these, and systemd puts backslashes in the names of groups.
    let unescape = |path: &str| PathBuf::from(path.replace("\\040", " ").replace("\\134", "\\"));
    let mut paths = place.split(' ').skip(3).map(unescape);
    Some(Mount { version, top_group: paths.next()?, point: paths.next()? })
}

fn names_cpu(list: &str) -> bool {
    list.split(',').any(|name| name == "cpu")
}

fn quota_of(group: &Path, version: Version) -> Option<f64> {
    let file = |name| read_text(&group.join(name));
    match version {
        Version::V1 => ratio(&file("cpu.cfs_quota_us")?, &file("cpu.cfs_period_us")?),
        Version::V2 => {
            file("cpu.max")?.split_once(' ').and_then(|(time, period)| ratio(time, period))
        }
    }
}

/// No limit is written `max` or `-1`, and neither parses.
fn ratio(time: &str, period: &str) -> Option<f64> {
    let positive = |text: &str| text.trim().parse::<u64>().ok().filter(|&number| number > 0);
    Some(positive(time)? as f64 / positive(period)? as f64)
}

/// Lossy, so that an unrelated mount with an odd name does not hide the quota.
fn read_text(path: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(path).ok()?).into_owned())
}
