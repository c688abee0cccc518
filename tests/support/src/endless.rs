//! Checked traffic between two processes that never ends, and that a test watches from outside.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use selvedge::{Transport, Worker};
use tempfile::TempDir;

use crate::flows::{self, TRANSFERS};
use crate::node::Node;
use crate::process::{PATIENCE, Process};

const TICK: Duration = Duration::from_millis(2);

/// How one side's flow stands.
#[derive(Clone, Copy, Debug, Default)]
pub struct Report {
    rounds: u64,
    succeeded: u64,
    pub failovers: u64,
    /// The number that ends its adapter's name, while it has a queue pair.
    pub adapter: Option<u64>,
}

fn flow_and_report(me: &mut Node) {
    let (peer, file, mut rounds) = (me.peer(), me.get::<String>("file"), 0_u64);
    let flow = TRANSFERS[me.get::<usize>("transfer")].flow(me, me.get("leads"));
    let (nap, mut reported) = (|worker: &mut Worker| _ = worker.wait(Some(TICK)), Instant::now());
    flows::drive(me.worker(), &mut [flow], nap, |worker, flows| {
        assert!(flows[0].error.is_none(), "{:?}", flows[0].error);
        if reported.elapsed() >= TICK {
            let path = worker.path(peer).unwrap();
            assert!(path.adapter.is_none() || path.transport == Transport::Verbs);
            let device = path.adapter.as_deref().and_then(|name| name.split(':').next());
            let adapter = device.unwrap_or_default().trim_start_matches(char::is_alphabetic);
            let text = format!("{rounds} {} {} {adapter}", flows[0].succeeded, path.failovers);
            std::fs::write(format!("{file}.new"), text).unwrap();
            std::fs::rename(format!("{file}.new"), &file).unwrap();
            (rounds, reported) = (rounds + 1, Instant::now());
        }
    });
}

pub struct Endless {
    sides: [Process; 2],
    transfer: usize,
    files: [PathBuf; 2],
    _folder: TempDir,
}

impl Drop for Endless {
    /// Neither is to see the other's end.
    fn drop(&mut self) {
        self.sides.iter().for_each(|side| side.signal(libc::SIGSTOP));
    }
}

impl Endless {
    /// `transfer` is a place in `TRANSFERS`. The first side leads.
    pub fn begin((a, b): (Process, Process), transfer: usize) -> Self {
        let (folder, mut sides) = (tempfile::tempdir().unwrap(), [a, b]);
        let files = ["leader", "follower"].map(|name| folder.path().join(name));
        for ((side, file), leads) in sides.iter_mut().zip(&files).zip([true, false]) {
            side.set("file", file.display()).set("transfer", transfer).set("leads", leads);
            side.begin(flow_and_report);
        }
        Self { sides, transfer, files, _folder: folder }
    }

    pub fn reports(&self) -> [Report; 2] {
        self.files.each_ref().map(|file| {
            let text = std::fs::read_to_string(file).unwrap_or_default();
            let mut words = text.split(' ').map_while(|word| word.parse().ok());
            let [rounds, succeeded, failovers] = [(); 3].map(|()| words.next().unwrap_or(0));
            Report { rounds, succeeded, failovers, adapter: words.next() }
        })
    }

    /// Gives the time until both sides' reports are as `holds` wants, and `more` further operations have succeeded.
    #[track_caller]
    pub fn await_traffic(&mut self, more: u64, holds: impl Fn(&Report) -> bool) -> Duration {
        let (began, mut before) = (Instant::now(), self.reports());
        loop {
            let now = self.reports();
            let has_moved = |at: usize| now[at].rounds > before[at].rounds + 1;
            if !now.iter().all(&holds) {
                before = now;
            } else if now[0].succeeded > before[0].succeeded + more && has_moved(0) && has_moved(1)
            {
                return began.elapsed();
            }
            if began.elapsed() > PATIENCE / 2 {
                let (transfer, stuck) = (TRANSFERS[self.transfer], self.stuck_side());
                assert!(stuck.is_some(), "{transfer:?} does not get on: {now:?}");
                panic!("{transfer:?} has stopped: {}", self.sides[stuck.unwrap()].finish());
            }
            std::thread::sleep(TICK);
        }
    }

    fn stuck_side(&self) -> Option<usize> {
        let before = self.reports();
        std::thread::sleep(Duration::from_secs(1));
        (0..2).find(|&at| self.reports()[at].rounds == before[at].rounds)
    }
}
