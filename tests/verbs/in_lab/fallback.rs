//! Adapters that cannot reach each other, while TCP can.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;

use crate::flows::exchange;
use crate::holdings::Holdings;
use crate::process::{Process, assert_has, eventually};
use crate::rig::{link_by_verbs, say_why_tcp, whole_lab};
use crate::wire::{BOTH_WAYS, Loss};

/// The probe takes about 3 s. The adapter's own retries would take the peer timeout.
const SOON: Duration = Duration::from_secs(30);
const SETTINGS: &str = "peer_timeout=10min log=warn";

fn record_standard_error(process: &mut Process) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    process.set("file", file.path().display()).run(|me| {
        let file = File::create(me.get::<String>("file")).unwrap();
        // SAFETY: both descriptors are open, and the standard one stays so.
        assert_eq!(unsafe { libc::dup2(file.as_raw_fd(), 2) }, 2);
    });
    file
}

fn falls_back_when_silent(interfaces: &'static [&'static str]) {
    let Some(lab) = whole_lab() else { return };
    let (mut a, mut b) = lab.start_both(&format!("transports=verbs,tcp {SETTINGS}"));
    let logs = [&mut a, &mut b].map(record_standard_error);
    let (loss, start) = (Loss::total(interfaces), Instant::now());
    // This waits for the link, and must not be lost with the one that was tried first.
    a.meet(&b).begin(|me| me.send(me.peer(), 1, 100).unwrap());
    b.meet(&a).run(|me| me.receive(me.peer(), 1, 100).unwrap());
    a.finish();
    assert!(start.elapsed() < SOON, "it took {:?}", start.elapsed());
    exchange(&mut a, &mut b, 5);
    assert!(loss.packets().dropped > 0);
    for (side, log) in [&mut a, &mut b].into_iter().zip(logs) {
        let reason = side.run(say_why_tcp);
        assert_has(&reason, &["rxe", "cannot reach"]);
        let log = std::fs::read_to_string(log).unwrap();
        assert_eq!(log.lines().count(), 1, "{log}");
        assert_has(&log, &["selvedge: warn", &reason]);
        eventually("the queue pair to go", || Holdings::of(side).queue_pairs == 0);
    }

    drop(loss);
    let mut newcomer = lab.start(1, "transports=verbs,tcp");
    link_by_verbs(&mut a, &mut newcomer);
}

#[test]
fn tcp_is_taken_soon_with_one_warning_and_the_reason() {
    falls_back_when_silent(BOTH_WAYS);
}

#[test]
fn both_sides_agree_when_only_one_is_heard() {
    falls_back_when_silent(&["lab0"]);
    falls_back_when_silent(&["lab1"]);
}

#[test]
fn with_verbs_alone_it_is_an_error_that_names_the_adapter() {
    let Some(lab) = whole_lab() else { return };
    let (mut a, b) = lab.start_both("peer_timeout=10min");
    let (_loss, start) = (Loss::total(BOTH_WAYS), Instant::now());
    let error = a.meet(&b).run(|me| {
        let error = me.connect().unwrap_err();
        me.say(error);
    });
    assert!(start.elapsed() < SOON, "it took {:?}", start.elapsed());
    assert_has(&error, &["verbs", "rxe", "cannot reach"]);
}
