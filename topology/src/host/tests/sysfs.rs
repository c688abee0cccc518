use std::fs;
use std::os::unix::fs::symlink;

use super::{cpus, host, machine, seats, write};
use crate::host::{Caches, Policy, sysfs};

#[test]
fn two_sockets_with_smt_and_an_adapter_are_read() {
    let root = tempfile::tempdir().unwrap();
    let sys = root.path();
    let system = |path: &str, line: &str| write(&sys.join("devices/system"), path, line);
    let sockets = ["0-1,4-5", "2-3,6-7"];
    system("cpu/online", "0-7");
    system("node/online", "0-1");
    for (node, distances) in ["10 21", "21 10"].into_iter().enumerate() {
        system(&format!("node/node{node}/cpulist"), sockets[node]);
        system(&format!("node/node{node}/distance"), distances);
    }
    for cpu in 0..8 {
        let file = |path: &str, line: &str| system(&format!("cpu/cpu{cpu}/{path}"), line);
        let socket = sockets[cpu % 4 / 2];
        file("topology/thread_siblings_list", &format!("{},{}", cpu % 4, cpu % 4 + 4));
        file("topology/core_siblings_list", socket);
        file("cache/index3/shared_cpu_list", socket);
        let caches =
            [(1, "Data", 48), (1, "Instruction", 32), (2, "Unified", 512), (3, "Unified", 8192)];
        for (index, (level, kind, size)) in caches.into_iter().enumerate() {
            file(&format!("cache/index{index}/level"), &level.to_string());
            file(&format!("cache/index{index}/type"), kind);
            file(&format!("cache/index{index}/size"), &format!("{size}K"));
        }
    }
    write(sys, "devices/pci/local_cpulist", sockets[1]);
    for folder in ["devices/pci/virtio0", "class/net/eth0", "class/net/lo"] {
        fs::create_dir_all(sys.join(folder)).unwrap();
    }
    symlink(sys.join("devices/pci/virtio0"), sys.join("class/net/eth0/device")).unwrap();

    let read = sysfs::describe(sys, Some(&[1, 3, 7]));
    assert_eq!(read.source, "sysfs");
    assert_eq!(read.cpus, machine(2, 1, 2, 2).cpus);
    assert_eq!(read.caches, Caches { l1d: 48 << 10, l2: 512 << 10, l3: 8 << 20 });
    assert_eq!(read.numa_distances[&(1, 0)], 21);
    assert_eq!(cpus(&seats(&host(read), &Policy::Auto, Some("eth0"), 3)), [3, 1, 7]);
}

#[test]
fn without_sysfs_each_allowed_cpu_is_a_core() {
    let summary =
        host(sysfs::describe(tempfile::tempdir().unwrap().path(), Some(&[2, 5]))).summary();
    assert_eq!(summary.source, "sched_getaffinity");
    assert_eq!((summary.packages, summary.numa_nodes, summary.cores), (1, 1, 2));
    assert_eq!((summary.l3_caches, summary.l3_bytes), (0, 0));
    assert_eq!(summary.allowed_cpus, [2, 5]);
}
