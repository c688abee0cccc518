//! Ranks in processes of their own, which die or exit.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};

use selvedge::*;

use crate::rig::*;

const TRANSPORTS: &str = "TEAMS_TEST_TRANSPORTS";
const SIZE: usize = 6;
const LONG: usize = 400_000;

/// A child is this same program. Dropping it kills it.
struct Process {
    child: Child,
    socket: BufReader<UnixStream>,
}

impl Process {
    fn new(transports: &str) -> Self {
        let (ours, theirs) = UnixStream::pair().unwrap();
        ours.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", "dying::child", "--ignored", "--nocapture"]);
        command.env(TRANSPORTS, transports).stdin(OwnedFd::from(theirs)).stdout(Stdio::null());
        Self { child: command.spawn().unwrap(), socket: BufReader::new(ours) }
    }

    fn tell(&mut self, line: &str) {
        writeln!(self.socket.get_mut(), "{line}").unwrap();
    }

    fn hear(&mut self) -> String {
        (&mut self.socket).lines().next().unwrap().unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

fn launch(transports: &str, hosts: Hosts) -> Vec<Process> {
    let mut all: Vec<_> = (0..SIZE).map(|_| Process::new(transports)).collect();
    let address = |(rank, one): (usize, &mut Process)| {
        on_host(&one.hear().parse().unwrap(), hosts(rank)).to_text()
    };
    let addresses = all.iter_mut().enumerate().map(address).collect::<Vec<_>>().join(" ");
    all.iter_mut().for_each(|one| one.tell(&addresses));
    all
}

/// Gives each one's answer.
fn order(all: &mut [Process], line: &str) -> Vec<String> {
    all.iter_mut().for_each(|one| one.tell(line));
    all.iter_mut().map(Process::hear).collect()
}

fn cases() -> Vec<Case> {
    let between = [Case::all_between(SIZE, 8), Case::all_between(SIZE, 20_000)].concat();
    let rooted = between.into_iter().filter(|case| case.has_root());
    [Case::all(SIZE, 8), Case::all(SIZE, LONG)].into_iter().flatten().chain(rooted).collect()
}

/// Between orders it does not drive its worker.
#[test]
#[ignore = "the other tests run it as a rank"]
fn child() {
    let Ok(transports) = std::env::var(TRANSPORTS) else { return };
    let mut parent = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned().unwrap());
    let mut orders = std::io::stdin().lines().map(Result::unwrap);
    let mut worker = builder(&transports).build().unwrap().worker().unwrap();
    writeln!(parent, "{}", worker.address().to_text()).unwrap();
    let addresses: Vec<Address> =
        orders.next().unwrap().split(' ').map(|text| text.parse().unwrap()).collect();
    let me = addresses.iter().position(|address| address == worker.address()).unwrap();
    let team = Team::new(&mut worker, &Job::new(me, addresses).unwrap()).unwrap();
    for order in orders {
        let (what, number) = order.split_once(' ').unwrap();
        let case = cases()[number.parse::<usize>().unwrap()];
        let mut run = || {
            let request = case.start(&mut worker, &team, 0);
            let end = worker.wait_for(request);
            end.result.clone().map(|_| case.check(&team, end))
        };
        let mut result = run();
        match what {
            "last" => {
                std::process::exit(result.inspect_err(|error| eprintln!("{error}")).is_err().into())
            }
            "repeat" => {
                writeln!(parent, "going").unwrap();
                while result.is_ok() {
                    result = run();
                }
            }
            _ => {}
        }
        writeln!(parent, "{result:?}").unwrap();
    }
}

#[track_caller]
fn assert_blame(answers: impl IntoIterator<Item = String>, dead: usize) {
    for answer in answers {
        let saying = format!("Err(PeerFailed: the team is broken, since rank {dead} died");
        assert!(answer.starts_with(&saying), "{answer}");
    }
}

/// Every kind of collective, short and long, each on some transport and spread.
fn trials() -> impl Iterator<Item = (usize, Vec<Process>)> {
    (0..cases().len())
        .map(|case| (case, launch(["shm", "tcp", "shm"][case % 3], SPREADS[case % 4])))
}

#[test]
fn a_rank_that_died_before_a_collective_is_named_by_all_with_or_without_a_link() {
    for (case, mut all) in trials() {
        if case % 4 >= 2 {
            assert_eq!(order(&mut all, "once 0"), ["Ok(())"; SIZE]);
        }
        all.remove(case % SIZE);
        let mut answers = order(&mut all, &format!("once {case}"));
        answers.retain(|answer| !(cases()[case].has_root() && answer == "Ok(())"));
        assert_blame(answers, case % SIZE);
        assert_blame(order(&mut all, "once 0"), case % SIZE);
    }
}

#[test]
fn a_rank_that_is_killed_among_collectives_is_named_by_all() {
    for (case, mut all) in trials() {
        order(&mut all, &format!("repeat {case}"));
        let dead = SIZE - 1 - case % SIZE;
        all.remove(dead);
        assert_blame(all.iter_mut().map(Process::hear), dead);
    }
}

#[test]
fn survivors_that_exit_on_the_error_are_not_blamed() {
    for transports in ["shm", "tcp"] {
        let mut all = launch(transports, A_HOST_EACH);
        all.pop();
        all.iter_mut().for_each(|one| one.tell("once 9"));
        assert_blame(all.into_iter().map(|mut one| one.hear()), SIZE - 1);
    }
}

#[test]
fn a_rank_that_exits_straight_after_its_only_collective_fails_nobody() {
    for (case, mut all) in trials() {
        all.iter_mut().for_each(|one| one.tell(&format!("last {case}")));
        for one in &mut all {
            assert_eq!(one.socket.read_line(&mut String::new()).unwrap(), 0);
            assert!(one.child.wait().unwrap().success(), "case {case}");
        }
    }
}
