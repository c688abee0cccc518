//! This process's children. As a subreaper it inherits every descendant whose parent ends.
//!
//! Only children are ever signalled, since a child's pid cannot be reused until it is waited for.

use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, WaitOptions, kill_process, waitid, waitpid,
};

fn exists(child: WaitId) -> bool {
    waitid(child, WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT).is_ok()
}

pub fn children() -> Vec<Pid> {
    let processes = exists(WaitId::All).then(|| std::fs::read_dir("/proc").ok()).flatten();
    (processes.into_iter().flatten())
        .filter_map(|entry| Pid::from_raw(entry.ok()?.file_name().to_str()?.parse().ok()?))
        .filter(|&pid| exists(WaitId::Pid(pid)))
        .collect()
}

/// Kills one generation after another, until none is left that can be killed.
pub fn kill_all_but(spared: &[Pid]) {
    loop {
        let mut killed = children();
        killed
            .retain(|child| !spared.contains(child) && kill_process(*child, Signal::KILL).is_ok());
        if killed.is_empty() {
            return;
        }
        for child in killed {
            _ = waitpid(Some(child), WaitOptions::empty());
        }
    }
}
