//! Slurm, which ends a job step only if a rank asks it to. The tests play its part.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

use crate::{rank, script};

/// Slurm names a step's store `JOB.STEP`.
const STEP: &str = "812.0";

/// Serves PMI-1 to one rank. Gives its last request, and what it had printed by then.
fn serve(store: &str, size: usize, variables: &str) -> (String, String) {
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    let mut output = tempfile::NamedTempFile::new().unwrap();
    let start = format!(
        "PMI_FD=5 PMI_RANK=0 PMI_SIZE={size} JOINS=0 {variables} exec {} 5<&0 </dev/null",
        rank::command()
    );
    let mut rank = Command::new("sh")
        .args(["-c", &start])
        .stdin(Stdio::from(OwnedFd::from(theirs)))
        .stdout(output.reopen().unwrap())
        .spawn()
        .unwrap();
    let (mut last, mut value) = (String::new(), String::new());
    let mut requests = BufReader::new(ours.try_clone().unwrap()).lines().map_while(Result::ok);
    for request in &mut requests {
        last = request;
        let reply = match last.split([' ', '=']).nth(1).unwrap() {
            "init" => "response_to_init rc=0".into(),
            "get_maxes" => "maxes rc=0 vallen_max=1024".into(),
            "get_my_kvsname" => format!("my_kvsname rc=0 kvsname={store}"),
            "put" => {
                value = last.split_once("value=").unwrap().1.into();
                "put_result rc=0".into()
            }
            "get" => format!("get_result rc=0 value={value}"),
            "barrier_in" if size == 1 => "barrier_out rc=0".into(),
            "barrier_in" => "barrier_out rc=1".into(),
            "finalize" => "finalize_ack rc=0".into(),
            _ => break,
        };
        writeln!(ours, "cmd={reply}").unwrap();
    }
    let mut printed = String::new();
    output.read_to_string(&mut printed).unwrap();
    rank.wait().unwrap();
    (last, printed)
}

#[test]
fn a_rank_that_fails_aborts_the_step_once_its_exit_handlers_have_printed() {
    let (request, printed) = serve(STEP, 1, "FAILING=0");
    assert_eq!(request, "cmd=abort exitcode=3");
    assert!(printed.ends_with(rank::LAST_WORDS.to_str().unwrap()), "{printed}");
}

#[test]
fn a_rank_that_fails_to_join_aborts_the_step() {
    assert_eq!(serve(STEP, 2, "").0, "cmd=abort exitcode=1");
}

#[test]
fn no_abort_follows_a_success_or_goes_to_another_launcher() {
    assert_eq!(serve(STEP, 1, "").0, "cmd=finalize");
    assert!(serve("kvs_812_0", 1, "FAILING=0").0.starts_with("cmd=get "));
}

#[test]
fn under_pmix_too_a_rank_that_fails_aborts_the_step() {
    for (namespace, failing, aborts, finalizes) in [
        ("slurm.pmix.812.0", "FAILING=0", 1, 0),
        ("slurm.pmix.812.0", "", 0, 1),
        ("prterun-812@1", "FAILING=0", 0, 0),
    ] {
        let script = format!(
            "cc -shared -fPIC {} -o libpmix.so.2
            LD_LIBRARY_PATH=$PWD PMIX_NAMESPACE={namespace} JOINS=0 {failing} $RUN",
            crate::PMIX_MOCK
        );
        let Some(ran) = script::run(&["cc"], &script) else { return };
        ran.says("PMIx_Abort with 3", aborts).says("PMIx_Finalize", finalizes);
    }
}
