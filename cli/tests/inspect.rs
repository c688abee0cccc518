//! `selvedge inspect`, on this process.

#[allow(dead_code)]
mod running;

use std::io::Read;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::thread;

use running::{fails, objects, succeeds};
use selvedge::{Context, Engine, Envelope, Selector, Worker};
use serde_json::Value;

fn context() -> Context {
    Context::builder().force("devices", "lo").force("pin", "off").build().unwrap()
}

/// Runs the command on this process while `meanwhile` goes on.
fn inspect(flags: &'static str, mut meanwhile: impl FnMut()) -> String {
    let command =
        thread::spawn(move || succeeds(&format!("inspect {} {flags}", std::process::id()), &[]));
    while !command.is_finished() {
        meanwhile();
        thread::yield_now();
    }
    command.join().unwrap().0
}

fn only_worker(json: &str) -> Value {
    let mut answer: Value = serde_json::from_str(json).unwrap();
    assert_eq!(answer["workers"].as_array().unwrap().len(), 1);
    answer["workers"][0].take()
}

fn socket_for_inspectors(worker: &mut Worker) -> SocketAddr {
    let (all, start) =
        (std::fs::read_to_string("/proc/net/unix").unwrap(), worker.snapshot().worker);
    let mut names = all.lines().filter_map(|line| line.rsplit_once(" @")).map(|(_, name)| name);
    let name = names.find(|name| name.contains(&start) && name.ends_with("-inspect"));
    SocketAddr::from_abstract_name(name.unwrap()).unwrap()
}

/// One test, since the command sees every worker in the process.
#[test]
fn a_process_shows_what_it_waits_for_or_is_said_to_make_no_progress() {
    let pid = std::process::id();
    assert!(fails(&format!("inspect {pid}"), &[]).contains("has no Selvedge worker"));

    let mut worker = context().worker().unwrap();
    let myself = worker.peer(&worker.address().clone());
    worker.send_blocking(Envelope::new(myself, 41), b"lost").unwrap();
    // Enough that the answer is longer than a socket holds.
    (0..1500).for_each(|token| _ = worker.receive_vec(Selector::tag(u64::MAX - 1), token));

    let text = inspect("--timeout 0.1", || {});
    assert!(text.contains("is not calling progress()"), "{text}");
    let silent = only_worker(&inspect("--json --timeout 50MS", || {}));
    assert_eq!(
        (&silent["progressing"], &silent["worker"]),
        (&false.into(), &worker.snapshot().worker.into())
    );

    // Those that ask and never read hold nothing up.
    let address = socket_for_inspectors(&mut worker);
    let mut idlers: Vec<_> = (0..20).map(|_| UnixStream::connect_addr(&address).unwrap()).collect();
    let text = inspect("--timeout 1min", || _ = worker.progress());
    assert!(
        text.contains("Pending: 1500") && text.contains("tag 41 (0x29), channel 0, 4 B"),
        "{text}"
    );
    assert_eq!(idlers[0].read(&mut [0]).unwrap(), 0);
    let seen = only_worker(&inspect("--json --timeout 60", || _ = worker.progress()));
    assert_eq!((&seen["progressing"], &seen["unmatched"][0]["tag"]), (&true.into(), &"41".into()));
    assert_eq!(
        (&seen["pending_count"], &seen["pending"][999]["tag"]),
        (&1500.into(), &(u64::MAX - 1).to_string().into())
    );
    assert_eq!(seen["unmatched"][0]["peer"], seen["peers"][0]["peer"]);
    drop(worker);

    // A worker that is asleep wakes to answer.
    let engine = Engine::new(&context()).unwrap();
    let _waiting = engine.handle().receive_vec(Selector::tag(5));
    assert_eq!(engine.handle().snapshot().wait().unwrap().pending_count, 1);
    let seen = &objects(&format!("inspect {pid} --json --timeout 60"), &[])[0]["workers"][0];
    assert_eq!(seen["pending"][0]["tag"], "5");
}

#[test]
fn bad_arguments_name_their_cause() {
    assert!(fails("inspect 2147483647", &[]).contains("there is no process 2147483647"));
    assert!(fails("inspect me", &[]).contains("invalid value 'me'"));
    assert!(fails("inspect 1 --timeout soon", &[]).contains("--timeout"));
}
