use std::io::{self, BufRead, BufReader};
use std::os::unix::net::UnixDatagram;
use std::process::{Command, Stdio};
use std::sync::Barrier;
use std::time::{Duration, Instant};
use std::{env, thread};

use super::{cpus, host, host_in, machine, private_prefix, seats};
use crate::host::{Host, Policy};

/// Another test's child holds a copy of every descriptor until it execs, which delays a release.
fn wait_for_claims(host: &Host, count: usize) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while host.claims.survey(&host.machine).unwrap().len() != count {
        assert!(Instant::now() < deadline, "a claim was not released");
        thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn another_process_holds_its_core_until_it_is_killed() {
    const CHILD_PREFIX: &str = "TOPOLOGY_TEST_CHILD_PREFIX";
    if let Ok(prefix) = env::var(CHILD_PREFIX) {
        let seat = host_in(&prefix, machine(1, 1, 2, 2)).place(&Policy::Auto, None).unwrap();
        eprintln!("{:?}", seat.cpu());
        io::stdin().read_line(&mut String::new()).unwrap();
        return;
    }

    let prefix = private_prefix();
    let this_test = "host::tests::claims::another_process_holds_its_core_until_it_is_killed";
    let mut child = Command::new(env::current_exe().unwrap())
        .args(["--exact", this_test, "--nocapture"])
        .env(CHILD_PREFIX, &prefix)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut report = String::new();
    BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut report).unwrap();
    let host = host_in(&prefix, machine(1, 1, 2, 2));
    let ours = host.place(&Policy::Auto, None).unwrap();
    child.kill().unwrap();
    child.wait().unwrap();

    assert_eq!((report.trim(), ours.cpu()), ("Some(1)", Some(0)));
    assert_eq!(host.place(&Policy::Auto, None).unwrap().cpu(), Some(1));
}

#[test]
fn a_claim_does_not_survive_exec() {
    let host = host(machine(1, 1, 1, 1));
    let seat = host.place(&Policy::Auto, None).unwrap();
    let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    wait_for_claims(&host, 1);
    drop(seat);
    wait_for_claims(&host, 0);
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_core_stays_claimed_after_its_first_thread_leaves() {
    // The thread that stays is on a sibling of CPU 1, and then on CPU 1 itself.
    for stays_on in [3, 1] {
        let host = host(machine(1, 1, 2, 2));
        let first = host.place(&Policy::Cpus(vec![1]), None).unwrap();
        let _second = host.place(&Policy::Cpus(vec![stays_on]), None).unwrap();
        drop(first);
        wait_for_claims(&host, 1);
        assert_eq!(host.place(&Policy::Auto, None).unwrap().cpu(), Some(0));
    }
}

#[test]
fn a_claim_on_a_forbidden_sibling_counts() {
    let prefix = private_prefix();
    let _theirs =
        host_in(&prefix, machine(1, 1, 2, 2)).place(&Policy::Cpus(vec![3]), None).unwrap();
    let mut host = host_in(&prefix, machine(1, 1, 2, 2));
    host.machine.allowed = vec![0, 1];
    assert_eq!(cpus(&seats(&host, &Policy::Auto, None, 2)), [0, 1]);
}

#[test]
fn a_core_won_by_a_rival_after_the_survey_is_passed_over() {
    let host = host(machine(1, 1, 2, 2));
    let _rival = UnixDatagram::bind_addr(&host.claims.core_name(1).unwrap()).unwrap();
    assert_eq!(host.place(&Policy::Auto, None).unwrap().cpu(), Some(0));
}

#[test]
fn racing_threads_each_get_a_core() {
    for _ in 0..20 {
        let host = host(machine(2, 2, 2, 2));
        let start = Barrier::new(8);
        let race = || {
            start.wait();
            host.place(&Policy::Auto, None).unwrap()
        };
        let seats = thread::scope(|scope| {
            [(); 8].map(|()| scope.spawn(race)).map(|racer| racer.join().unwrap())
        });
        let mut cores: Vec<usize> = cpus(&seats).iter().map(|cpu| cpu % 8).collect();
        cores.sort();
        assert_eq!(cores, [0, 1, 2, 3, 4, 5, 6, 7]);
    }
}

#[test]
fn when_claims_fail_auto_does_not_pin_and_on_is_an_error() {
    let host = host_in(&"too long for a socket name".repeat(9), machine(1, 1, 2, 1));
    let seat = host.place(&Policy::Auto, None).unwrap();
    assert_eq!(seat.cpu(), None);
    assert!(seat.reason().contains("claiming a CPU"));
    assert!(host.place(&Policy::On, None).unwrap_err().to_string().contains("Unix socket"));
}
