use std::path::Path;
use std::thread;

use super::private_prefix;
use crate::host::claim::Namespace;
use crate::host::{Caches, Host, Policy, binding, sysfs};

fn detect() -> Host {
    Host {
        claims: Namespace::new(&private_prefix()),
        ..Host::detect(|warning| panic!("{warning}"))
    }
}

/// Keeps bindings off the test's own thread, which may go on to run other tests.
fn on_new_thread(body: impl FnOnce() + Send) {
    thread::scope(|scope| scope.spawn(body).join().unwrap());
}

#[test]
fn detection_agrees_with_the_kernel() {
    let host = detect();
    let summary = host.summary();
    assert_eq!(summary.source == "hwloc", cfg!(feature = "hwloc"));
    assert_eq!(summary.allowed_cpus, binding::affinity().unwrap());
    let caches = Caches { l1d: summary.l1d_bytes, l2: summary.l2_bytes, l3: summary.l3_bytes };
    assert_eq!(caches, sysfs::caches(Path::new("/sys"), 0));
    // Builds with and without hwloc must claim a core by the same name.
    for cpu in sysfs::describe(Path::new("/sys"), None).cpus {
        assert_eq!(host.machine.cpu(cpu.index).unwrap().core, cpu.core);
    }
}

#[test]
fn occupying_binds_only_the_calling_thread_and_it_can_still_place_others() {
    let host = detect();
    let before = binding::affinity().unwrap();
    let seat = host.place(&Policy::On, Some("lo")).unwrap();
    on_new_thread(|| {
        host.place(&Policy::Off, None).unwrap().occupy().unwrap();
        assert_eq!(binding::affinity().unwrap(), before);
        seat.occupy().unwrap();
        assert_eq!(binding::affinity().unwrap(), [seat.cpu().unwrap()]);

        let next = host.place(&Policy::On, None).unwrap();
        assert_eq!(next.cpu() == seat.cpu(), before.len() == 1);
        next.occupy().unwrap();
        assert_eq!(binding::affinity().unwrap(), [next.cpu().unwrap()]);
    });
    assert_eq!(binding::affinity().unwrap(), before);
}

#[test]
fn an_inherited_affinity_is_respected() {
    on_new_thread(|| {
        let all = binding::affinity().unwrap();
        let (&only, others) = all.split_first().unwrap();
        binding::set_affinity(&[only]).unwrap();
        let host = detect();
        assert_eq!(binding::affinity().unwrap(), [only]);
        assert_eq!(host.summary().allowed_cpus, [only]);
        assert_eq!(super::cpus(&super::seats(&host, &Policy::On, None, 2)), [only, only]);
        for &other in others {
            assert!(host.place(&Policy::Cpus(vec![other]), None).is_err());
        }
    });
}

#[test]
fn local_memory_is_preferred_unless_the_launcher_chose_a_policy() {
    on_new_thread(|| {
        let host = detect();
        let seat = host.place(&Policy::On, None).unwrap();
        seat.occupy().unwrap();
        let after_occupying = binding::memory_policy();
        let interleave = |node| binding::set_memory_policy(libc::MPOL_INTERLEAVE, node).is_ok();
        if host.launcher_set_memory_policy || !seat.numa_node().is_some_and(interleave) {
            eprintln!("skipped: the memory policy is not this process's to set");
            return;
        }
        assert_eq!(after_occupying.unwrap(), libc::MPOL_PREFERRED);
        detect().place(&Policy::On, None).unwrap().occupy().unwrap();
        assert_eq!(binding::memory_policy().unwrap(), libc::MPOL_INTERLEAVE);
    });
}
