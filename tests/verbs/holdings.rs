//! What a process holds of the adapter and the kernel, as the kernel tells it.

use std::process::Command;
use std::time::{Duration, Instant};

use crate::process::{PATIENCE, Process};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Holdings {
    pub queue_pairs: usize,
    pub regions: usize,
    pub registered_bytes: usize,
    pub pinned_bytes: usize,
    pub descriptors: usize,
}

/// The process's lines of `rdma resource show`, as words.
fn resources(process: &Process, kind: &str) -> Vec<Vec<String>> {
    let output = Command::new("rdma").args(["resource", "show", kind]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    // Kernels differ in whether they give the process or the thread.
    let ids = [process.status("Tgid"), process.status("Pid")];
    let text = String::from_utf8(output.stdout).unwrap();
    let lines = text.lines().map(|line| line.split(' ').map(String::from).collect::<Vec<_>>());
    lines.filter(|words| field(words, "pid").is_some_and(|pid| ids.contains(pid))).collect()
}

fn field<'a>(words: &'a [String], name: &str) -> Option<&'a String> {
    words.iter().skip_while(|&word| word != name).nth(1)
}

/// How many completions its queues hold.
pub fn completion_entries(process: &Process) -> usize {
    let entries = |words: &Vec<String>| field(words, "cqe").unwrap().parse::<usize>().unwrap();
    resources(process, "cq").iter().map(entries).sum()
}

impl Holdings {
    pub fn of(process: &Process) -> Self {
        let regions = resources(process, "mr");
        let len = |words: &Vec<String>| field(words, "mrlen").unwrap().parse::<usize>().unwrap();
        let pinned: usize = process.status("VmPin").trim_end_matches(" kB").parse().unwrap();
        Self {
            queue_pairs: resources(process, "qp").len(),
            regions: regions.len(),
            registered_bytes: regions.iter().map(len).sum(),
            pinned_bytes: pinned << 10,
            descriptors: std::fs::read_dir(format!("/proc/{}/fd", process.pid)).unwrap().count(),
        }
    }

    /// Teardown waits for the adapter, so it is not over when the program hears of an end.
    #[track_caller]
    pub fn await_return(self, process: &Process) {
        let give_up = Instant::now() + PATIENCE;
        loop {
            let now = Self::of(process);
            if now == self {
                return;
            }
            assert!(Instant::now() < give_up, "it held {self:?}, and now holds {now:?}");
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}
