use hwlocality::Topology;

use super::{cpus, host, machine, seats};
use crate::host::machine::Machine;
use crate::host::{Policy, binding, hwloc};

/// Two sockets of two L3s of two cores. CPUs `n` and `n + 8` are siblings.
fn two_sockets() -> Machine {
    let description = "pack:2 [numa] l3:2(size=16777216) l2:2(size=524288) l1d:1(size=32768) \
                       core:1 pu:2(indexes=0,8,1,9,2,10,3,11,4,12,5,13,6,14,7,15)";
    hwloc::describe(Topology::builder().from_synthetic(description).unwrap(), Some(&[0])).unwrap()
}

/// Four sockets, each a NUMA node with two cores; CPUs `n` and `n + 8` are siblings. The adapter
/// is on socket 3, from which socket 1 is nearest, then 2, then 0.
fn four_sockets(allowed_mask: u32) -> Machine {
    let object = |kind: &str, index: u32, cpus: u32, nodes: u32, inside: &str| {
        let allowed = match kind {
            "Machine" => format!(r#" allowed_cpuset="{allowed_mask:#x}" allowed_nodeset="0xf""#),
            _ => String::new(),
        };
        format!(
            "<object type=\"{kind}\" os_index=\"{index}\" cpuset=\"{cpus:#x}\" \
             complete_cpuset=\"{cpus:#x}\" nodeset=\"{nodes:#x}\" \
             complete_nodeset=\"{nodes:#x}\"{allowed}>\n{inside}</object>\n"
        )
    };
    let adapter = r#"<object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[80-80]">
        <object type="PCIDev" pci_busid="0000:80:00.0" pci_type="0207 [15b3:101b] [15b3:0007] 00">
        <object type="OSDev" name="mlx5_0" osdev_type="3"/></object></object>"#;
    let socket = |socket: u32| {
        let (cpus, nodes) = (0x303 << (2 * socket), 1 << socket);
        let mut inside = object("NUMANode", socket, cpus, nodes, "");
        for core in [2 * socket, 2 * socket + 1] {
            let units = [core, core + 8].map(|cpu| object("PU", cpu, 1 << cpu, nodes, ""));
            inside += &object("Core", core, 0x101 << core, nodes, &units.concat());
        }
        if socket == 3 {
            inside += adapter;
        }
        object("Package", socket, cpus, nodes, &inside)
    };
    let root = object("Machine", 0, 0xffff, 0xf, &[0, 1, 2, 3].map(socket).concat());
    let xml = format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<topology version="2.0">{root}
<distances2 type="NUMANode" nbobjs="4" kind="5" indexing="os">
<indexes length="8">0 1 2 3 </indexes>
<u64values length="48">10 30 20 40 30 10 40 20 20 40 10 30 40 20 30 10 </u64values>
</distances2></topology>"#
    );
    hwloc::describe(Topology::builder().from_xml(&xml).unwrap(), None).unwrap()
}

#[test]
fn sockets_l3s_and_scattered_siblings_reach_the_model() {
    assert_eq!(two_sockets().cpus, machine(2, 2, 2, 2).cpus);
    let summary = host(two_sockets()).summary();
    assert!(summary.source.contains("synthetic"));
    assert_eq!((summary.packages, summary.numa_nodes, summary.l3_caches), (2, 2, 4));
    assert_eq!((summary.cores, summary.cpus, summary.allowed_cpus.len()), (8, 16, 16));
    let sizes = (summary.l1d_bytes, summary.l2_bytes, summary.l3_bytes);
    assert_eq!(sizes, (32 << 10, 512 << 10, 16 << 20));
}

#[test]
fn an_imaginary_cpu_is_chosen_but_not_bound() {
    let before = binding::affinity().unwrap();
    let seat = host(two_sockets()).place(&Policy::Cpus(vec![1]), None).unwrap();
    seat.occupy().unwrap();
    assert_eq!(seat.cpu(), Some(1));
    assert_eq!(binding::affinity().unwrap(), before);
    assert!(seat.reason().contains("not really bound"));
}

#[test]
fn seats_start_at_an_adapter_on_the_far_socket_and_move_outwards() {
    let seats = seats(&host(four_sockets(0xffff)), &Policy::Auto, Some("mlx5_0"), 10);
    assert_eq!(cpus(&seats), [6, 7, 2, 3, 4, 5, 1, 0, 14, 15]);
    assert_eq!((seats[0].numa_node(), seats[2].numa_node()), (Some(3), Some(1)));
    assert!(seats[0].reason().contains("local to mlx5_0"));
    assert!(seats[2].reason().contains("nearest such CPU to mlx5_0"));
}

#[test]
fn a_cpuset_that_excludes_the_adapters_socket_gets_the_nearest_allowed_one() {
    let machine = four_sockets(0x3300);
    assert_eq!(machine.allowed, [8, 9, 12, 13]);
    assert_eq!(machine.cpu(12).unwrap().core, 4, "a core keeps the name of its forbidden CPU");
    assert_eq!(cpus(&seats(&host(machine), &Policy::Auto, Some("mlx5_0"), 4)), [12, 13, 9, 8]);
}
