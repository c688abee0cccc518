//! `selvedge run`, with shell scripts and this test program as its ranks.

use selvedge_test_support::rank;

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use rustix::thread::sched_getaffinity;

/// It only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(60);
/// Leaves a grandchild in a session of its own, which ignores polite requests.
const STRAY: &str = "(setsid sh -c 'trap \"\" TERM; echo ready; exec sleep 100' &)";

struct Job {
    child: Child,
    /// Both outputs. They end only when every process that inherited them has.
    lines: Receiver<String>,
}

fn selvedge_run(args: &[&str]) -> Job {
    let (output, writer) = std::io::pipe().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_selvedge"));
    command.arg("run").args(args).process_group(0);
    command.env("RUN", rank::command()).env("SELVEDGE_DEVICES", "lo");
    command.stdin(Stdio::piped()).stdout(writer.try_clone().unwrap()).stderr(writer);
    let (sender, lines) = mpsc::channel();
    let mut output = BufReader::new(output).lines().map_while(Result::ok);
    std::thread::spawn(move || output.try_for_each(|line| sender.send(line)));
    Job { child: command.spawn().unwrap(), lines }
}

fn start(flags: &str, script: &str) -> Job {
    selvedge_run(&flags.split(' ').chain(["--", "sh", "-c", script]).collect::<Vec<_>>())
}

impl Job {
    fn line(&self) -> Option<String> {
        let line = self.lines.recv_timeout(PATIENCE);
        assert_ne!(line, Err(RecvTimeoutError::Timeout), "a process of the job is still there");
        line.ok()
    }

    fn says(self, line: &str, times: usize) -> Self {
        (0..times).for_each(|_| assert_eq!(self.line().unwrap(), line));
        self
    }

    fn signal(self, signal: Signal) -> Self {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        self
    }

    /// Gives the rest of the output, in sorted lines.
    #[track_caller]
    fn ends(mut self, code: impl Into<Option<i32>>) -> String {
        let mut lines: Vec<_> = std::iter::from_fn(|| self.line()).collect();
        lines.sort();
        assert_eq!(self.child.wait().unwrap().code(), code.into(), "{lines:#?}");
        lines.join("\n")
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

#[test]
fn more_ranks_than_cores_join_and_talk() {
    let output = start("-n 24", "SIZE=24 JOINS=1 exec $RUN").ends(0);
    assert_eq!(output.matches("of 24 heard from").count(), 24, "{output}");
}

#[test]
fn a_rank_can_join_many_times_and_run_one_program_after_another() {
    let output = start("-n 2", "export SIZE=2; JOINS=150 $RUN && JOINS=1 $RUN").ends(0);
    assert_eq!(output.matches("rank 1 of 2 heard from rank 0").count(), 151, "{output}");
}

#[test]
fn a_job_inside_a_job_is_its_own() {
    let inner = format!("SIZE=3 {} run -n 3 $RUN", env!("CARGO_BIN_EXE_selvedge"));
    let output = start("-n 2", &format!("RANK=5 WORLD_SIZE=6 {inner}")).ends(0);
    assert_eq!(output.matches("this rank passed").count(), 6, "{output}");
}

#[test]
fn a_rank_that_ends_without_joining_fails_those_that_wait() {
    let output = start("-n 2", "[ $PMI_RANK = 1 ] || exec $RUN").ends(1);
    assert!(output.contains("rank 1 ended without joining"), "{output}");
}

#[test]
fn a_failing_rank_is_named_ends_the_job_and_gives_its_status() {
    let failing = |how| start("-n 3", &format!("[ $PMI_RANK = 1 ] && {how}; exec sleep 100"));
    assert_eq!(failing("exit 7").ends(7), "selvedge: rank 1 exited with status 7");
    let output = failing("kill -KILL $$").ends(137);
    assert_eq!(output, "selvedge: rank 1 was ended by signal 9 (Killed)");
    let output = start("-n 3", "SIZE=3 FAILING=2 exec $RUN").ends(3);
    assert!(output.contains("rank 2 exited with status 3"), "{output}");
}

#[test]
fn an_abort_ends_the_job_with_its_code_whatever_the_rank_does_next() {
    for (code, status) in [(7, 7), (-1, 255), (256, 1), (0, 0)] {
        for next in ["read reply <&$PMI_FD; echo answered", "exit 0", "exit 9"] {
            let abort = format!("echo cmd=abort exitcode={code} message=why >&$PMI_FD; {next}");
            let script = format!("[ $PMI_RANK = 1 ] && {{ {abort}; }}; exec sleep 100");
            let output = selvedge_run(&["-n3", "--grace=1min", "bash", "-c", &script]).ends(status);
            assert_eq!(output, format!("selvedge: rank 1 aborted the job with code {code}"));
        }
    }
}

#[test]
fn signals_reach_every_rank() {
    let script = "trap 'echo usr1' USR1; trap 'echo term; exit 0' TERM; echo ready
        while :; do sleep 0.1 & wait; done";
    let job = start("-n 2 --grace 1min", script).says("ready", 2);
    job.signal(Signal::USR1).says("usr1", 2).signal(Signal::TERM).says("term", 2).ends(0);
    start("-n 2", "echo ready; exec sleep 100").says("ready", 2).signal(Signal::TERM).ends(143);
}

#[test]
fn ranks_that_ignore_the_end_are_killed() {
    let job = start("-n 2 --grace 0.05", "trap '' TERM; echo ready; sleep 100").says("ready", 2);
    assert!(job.signal(Signal::TERM).ends(143).contains("killing the ranks"));
}

#[test]
fn no_process_outlives_a_job_that_ends_well() {
    let mut job = start("-n 1 --grace 50ms", &format!("{STRAY}; read go")).says("ready", 1);
    writeln!(job.child.stdin.take().unwrap()).unwrap();
    job.ends(0);
}

#[test]
fn no_process_outlives_the_command_or_its_keeper_being_killed() {
    let job = || start("-n 2", &format!("{STRAY}; sleep 100")).says("ready", 2);
    job().signal(Signal::KILL).ends(None);

    // Only once it has started the ranks does the keeper serve them, from a group of its own.
    let served = format!("echo cmd=get_appnum >&$PMI_FD; read reply <&$PMI_FD; {STRAY}; sleep 100");
    let group = selvedge_run(&["-n2", "bash", "-c", &served]).says("ready", 2);
    kill_process_group(Pid::from_child(&group.child), Signal::KILL).unwrap();
    group.ends(None);

    let script = format!("{STRAY}; read go; kill -KILL $PPID; sleep 100");
    let mut job = start("-n 1", &script).says("ready", 1);
    writeln!(job.child.stdin.take().unwrap()).unwrap();
    job.ends(137);
}

#[test]
fn only_rank_0_reads_the_input() {
    let mut job = start("-n 3", "echo $PMI_RANK/$PMI_SIZE $(cat)");
    writeln!(job.child.stdin.take().unwrap(), "input").unwrap();
    assert_eq!(job.ends(0), "0/3 input\n1/3\n2/3");
}

#[test]
fn each_rank_is_bound_to_its_share_unless_that_is_turned_off() {
    let counts = |flags| start(flags, "echo $PMI_RANK $(env -i nproc)").ends(0);
    let shares = selvedge::Context::new().unwrap().share_cpus(2);
    let all = sched_getaffinity(None).unwrap().count();
    assert_eq!(counts("-n 2"), format!("0 {}\n1 {}", shares[0].len(), shares[1].len()));
    assert_eq!(counts("-n 1"), format!("0 {all}"));
    assert_eq!(counts("-n 2 --no-bind"), format!("0 {all}\n1 {all}"));
}

#[test]
fn bad_arguments_are_named_once() {
    for (args, code, saying) in [
        ("-n 3 -- no-such-program", 127, "cannot start \"no-such-program\""),
        ("-n 3 -- /dev/null", 126, "may be executed"),
        ("-n 0 -- true", 2, "a number of ranks from 1"),
        ("-n -1 -- true", 2, "a number of ranks from 1"),
        ("-n 2 --grace soon -- true", 2, "give a time"),
        ("-n 2", 2, "required arguments"),
    ] {
        let output = selvedge_run(&args.split(' ').collect::<Vec<_>>()).ends(code);
        assert_eq!(output.matches(saying).count(), 1, "{output}");
    }
}

/// A launcher starts this program with arguments that choose this test. With none, it is a job of one.
#[test]
fn every_join_gives_the_whole_job() {
    rank::join_and_check();
}
