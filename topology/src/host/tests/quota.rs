use super::write;
use crate::host::quota;

const V2_MOUNT: &str = "30 20 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate";

fn quota_with(groups: &str, mounts: &str, files: &[(&str, &str)]) -> Option<f64> {
    let root = tempfile::tempdir().unwrap();
    write(root.path(), "proc/self/cgroup", groups);
    write(root.path(), "proc/self/mountinfo", mounts);
    for (path, line) in files {
        write(root.path(), path, line);
    }
    quota::read(root.path())
}

#[test]
fn the_tightest_nested_v2_limit_wins() {
    let files = [
        ("cg/pod/cpu.max", "150000 100000"),
        ("cg/pod/app/cpu.max", "200000 50000"),
        ("cg/pod/app/task/cpu.max", "max 100000"),
        ("cg/other/cpu.max", "1000 100000"),
    ];
    assert_eq!(quota_with("0::/pod/app/task", V2_MOUNT, &files), Some(1.5));
}

#[test]
fn a_cgroup_namespace_has_its_limit_at_the_top() {
    let files = [("cg/cpu.max", "50000 100000")];
    assert_eq!(quota_with("0::/", V2_MOUNT, &files), Some(0.5));
    assert_eq!(quota_with("0::/../elsewhere", V2_MOUNT, &files), None);
}

#[test]
fn v1_is_read_through_a_mount_of_the_containers_own_group() {
    let groups = "5:cpuset:/other\n4:cpu,cpuacct:/my\\x2dbox/job\n0::/";
    let v1_mount = r"31 20 0:27 /my\134x2dbox /v\0401 rw - cgroup cgroup rw,cpu,cpuacct";
    let files = [
        ("v 1/cpu.cfs_quota_us", "250000"),
        ("v 1/cpu.cfs_period_us", "100000"),
        ("v 1/job/cpu.cfs_quota_us", "-1"),
        ("v 1/job/cpu.cfs_period_us", "100000"),
    ];
    assert_eq!(quota_with(groups, &format!("{V2_MOUNT}\n{v1_mount}"), &files), Some(2.5));
}

#[test]
fn unlimited_malformed_and_missing_files_give_no_quota() {
    for line in ["max 100000", "", "100000", "100000 0", "NaN 1"] {
        assert_eq!(quota_with("0::/", V2_MOUNT, &[("cg/cpu.max", line)]), None, "{line}");
    }
    assert_eq!(quota_with("nonsense", "nonsense - cgroup2", &[]), None);
    assert_eq!(quota::read(tempfile::tempdir().unwrap().path()), None);
}
