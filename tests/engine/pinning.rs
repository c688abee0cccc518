//! Where progress threads run.

use std::os::unix::process::CommandExt;
use std::process::Command;

use selvedge::*;

use crate::rig::*;

fn own_cpus() -> Vec<usize> {
    // SAFETY: zero is an empty set, the call writes one set, and each index is within it.
    unsafe {
        let mut set = std::mem::zeroed();
        assert_eq!(libc::sched_getaffinity(0, size_of::<libc::cpu_set_t>(), &mut set), 0);
        (0..libc::CPU_SETSIZE as usize).filter(|&cpu| libc::CPU_ISSET(cpu, &set)).collect()
    }
}

#[test]
fn pinned_threads_stay_inside_the_cpu_set() {
    let context = builder("shm").force("pin", "on").build().unwrap();
    let allowed = own_cpus();
    let engine = Engine::with_threads(&context, 3).unwrap();
    assert!(engine.placements()[0].cpu().is_some(), "{:?}", engine.placements());
    for (handle, placement) in engine.handles().iter().zip(engine.placements()) {
        let expected = placement.cpu().map_or(allowed.clone(), |cpu| vec![cpu]);
        assert_eq!(on_progress_thread(handle, own_cpus), expected);
        assert!(expected.iter().all(|cpu| allowed.contains(cpu)));
    }
    assert_eq!(own_cpus(), allowed);
}

#[test]
fn a_narrow_cpu_set_is_inherited_and_kept_to() {
    // SAFETY: zero is an empty set, and the index is within it.
    let set = unsafe {
        let mut set = std::mem::zeroed();
        libc::CPU_SET(*own_cpus().last().unwrap(), &mut set);
        set
    };
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", "pinning::pinned_threads_stay_inside_the_cpu_set"]);
    // SAFETY: between fork and exec the closure makes one system call, on a valid set.
    unsafe {
        child.pre_exec(move || match libc::sched_setaffinity(0, size_of_val(&set), &set) {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error()),
        });
    }
    let report = String::from_utf8(child.output().unwrap().stdout).unwrap();
    assert!(report.contains("ok. 1 passed"), "{report}");
}

#[test]
fn with_pinning_off_a_thread_keeps_every_cpu() {
    let engine = Engine::new(&builder("shm").build().unwrap()).unwrap();
    assert_eq!(engine.placements()[0].cpu(), None);
    assert_eq!(on_progress_thread(&engine.handle(), own_cpus), own_cpus());
}
