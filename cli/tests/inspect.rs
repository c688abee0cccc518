//! `selvedge inspect`, on this process.

#[allow(dead_code)]
mod running;

use std::io::{BufRead, BufReader, Read};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::process::{Child, Stdio};
use std::sync::mpsc;
use std::thread;

use running::{Listener, fails, objects, selvedge, succeeds, unread};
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
        text.contains("1500 × receive") && text.contains("tag 41 (0x29), channel 0, 4 B"),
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
    drop(engine);

    two_workers_show_their_rates_and_metrics();
}

/// Starts a watch, and passes on each line that it prints.
fn watch(pid: u32, flags: &str) -> (Child, mpsc::Receiver<String>) {
    let arguments = format!("inspect {pid} --watch --interval 10ms --timeout 60 {flags}");
    let mut child = selvedge(&arguments, &[]).stdout(Stdio::piped()).spawn().unwrap();
    let (mut lines, (tell, heard)) =
        (BufReader::new(child.stdout.take().unwrap()).lines(), mpsc::channel());
    // The watch ends when this does, since its output then has no reader.
    thread::spawn(move || lines.try_for_each(|line| tell.send(line.unwrap())));
    (child, heard)
}

fn two_workers_show_their_rates_and_metrics() {
    let context =
        Context::builder().force("devices", "lo").force("transports", "epoll").force("linger", 0);
    let context = context.build().unwrap();
    let mut workers = vec![context.worker().unwrap(), context.worker().unwrap()];
    let [sender, receiver] = [0, 1].map(|at| workers[at].metrics().worker);
    let (mut child, frames) = watch(std::process::id(), "--json");
    let next = |workers: &mut [Worker], name: &str| loop {
        workers.iter_mut().for_each(|worker| _ = worker.progress());
        match frames.try_recv() {
            Ok(frame) => {
                let frame: Value = serde_json::from_str(&frame).unwrap();
                let mut all = frame["workers"].as_array().unwrap().iter();
                break all.find(|it| it["worker"] == name).unwrap().clone();
            }
            Err(cause) => assert_eq!(cause, mpsc::TryRecvError::Empty),
        }
        thread::yield_now();
    };
    assert_eq!(next(&mut workers, &sender)["rates"]["total"]["bytes_sent"], 0.0);

    let address = workers[1].address().clone();
    let to_receiver = workers[0].peer(&address);
    (0..20).for_each(|_| _ = workers[0].send(Envelope::new(to_receiver, 1), vec![0; 1000], 0));
    // Each rate times its interval gives back what was sent in it.
    let (mut sums, mut has_settled) = ([0.0_f64; 3], false);
    while !has_settled {
        has_settled = sums[0] > 19.5;
        let rates = next(&mut workers, &sender)["rates"].take();
        let peer = &rates["peers"][0];
        let seen = [
            &peer["sent"],
            &peer["traffic"]["tagged"]["bytes_sent"],
            &peer["lanes"][0]["bytes_sent"],
        ];
        for (sum, rate) in sums.iter_mut().zip(seen) {
            *sum += rate.as_f64().unwrap_or(0.0) * rates["seconds"].as_f64().unwrap();
        }
    }
    let lane = workers[0].path(to_receiver).unwrap().lanes[0].clone();
    assert_eq!([sums[0].round(), sums[1].round()], [20.0, 20_000.0]);
    assert!((20_000..=lane.bytes_sent).contains(&(sums[2].round() as u64)), "{sums:?}");

    let mut drive = || workers.iter_mut().for_each(|worker| _ = worker.progress());
    let text = inspect("--watch --interval 10ms --count 2 --timeout 60", &mut drive);
    assert_eq!(
        text.matches(&format!("lane {} to {}", lane.local, lane.remote)).count(),
        2,
        "{text}"
    );
    assert!(!text.contains('\x1b'), "{text}");
    let page = inspect("--prometheus --timeout 60", &mut drive);
    assert_eq!(page.matches("# TYPE selvedge_bytes_total ").count(), 1, "{page}");
    let sample = format!(
        r#"selvedge_bytes_total{{worker="{sender}",kind="tagged",direction="sent"}} 20000"#
    );
    let alive = format!(r#"selvedge_progressing{{worker="{receiver}"}} 1"#);
    assert!([sample, alive].iter().all(|line| page.lines().any(|it| it == line)), "{page}");
    assert_eq!(page.matches("\nselvedge_peers_arrived_total{").count(), 2, "{page}");

    workers.pop();
    while next(&mut workers, &receiver)["state"] != "ended" {}
    child.kill().and_then(|()| child.wait()).unwrap();
}

#[test]
fn a_watch_ends_with_its_process_or_its_reader() {
    let listener = Listener::start(&[]);
    assert!(
        unread(&format!("inspect {} --watch --interval 10ms", listener.child.id()))
            .status
            .success()
    );
    let (mut child, lines) = watch(listener.child.id(), "");
    lines.iter().find(|line| line.contains("all peers")).unwrap();
    drop(listener);
    assert!(child.wait().unwrap().success());
}

#[test]
fn bad_arguments_name_their_cause() {
    assert!(fails("inspect 2147483647", &[]).contains("there is no process 2147483647"));
    assert!(fails("inspect me", &[]).contains("invalid value 'me'"));
    assert!(fails("inspect 1 --timeout soon", &[]).contains("--timeout"));
    assert!(fails("inspect 1 --watch --interval 0", &[]).contains("give 10ms or more"));
    assert!(fails("inspect 1 --count 3", &[]).contains("--watch"));
    assert!(fails("inspect 1 --prometheus --json", &[]).contains("cannot be used with"));
}
