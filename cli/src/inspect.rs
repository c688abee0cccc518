//! `selvedge inspect`: what a running process's workers are waiting for.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use procfs::ProcError;
use procfs::process::{FDTarget, ProcState, Process};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use rustix::thread::move_into_link_name_space;
use serde_json::{Value, json};

use crate::output;

pub const EXAMPLES: &str = "\
Examples:
  selvedge inspect 4242
  selvedge inspect 4242 --json | jq '.workers[].unmatched'";

#[derive(clap::Args)]
pub struct Options {
    /// The process, which must be this user's
    #[arg(value_parser = clap::value_parser!(i32).range(1..))]
    pid: i32,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// How long to wait for the process to make progress
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = crate::arguments::time)]
    timeout: Duration,
}

pub fn run(&Options { pid, json, timeout }: &Options) -> Result<()> {
    let process = Process::new(pid).map_err(|cause| explain(pid, cause))?;
    let names = socket_names(&process).map_err(|cause| explain(pid, cause))?;
    ensure!(
        !names.is_empty(),
        "process {pid} has no Selvedge worker; give the id of a rank, and not its launcher's"
    );
    let is_stopped = matches!(process.stat()?.state()?, ProcState::Stopped | ProcState::Tracing);
    join_network_of(pid)?;
    let sockets: Vec<_> = names.iter().map(|name| ask(name)).collect();
    let start = Instant::now();

    let mut workers = Vec::new();
    for (name, socket) in names.iter().zip(sockets) {
        let worker = &name["selvedge-".len()..][..8];
        let answer =
            socket.and_then(|socket| hear(socket, timeout.saturating_sub(start.elapsed())));
        workers.push(match answer {
            Ok(bytes) => understand(worker, &bytes)?,
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
                silent(worker, timeout, is_stopped)
            }
            Err(cause) => bail!("cannot ask worker {worker} ({cause}); it may have just ended"),
        });
    }
    if json {
        let workers: Value = workers.into_iter().map(|(_, value)| value).collect();
        return Ok(output::line(json!({ "pid": pid, "workers": workers }))?);
    }
    let lines = workers.iter().flat_map(|(text, _)| text.lines());
    Ok(output::table(lines.map(|line| [line.to_owned()]))?)
}

fn explain(pid: i32, cause: ProcError) -> anyhow::Error {
    match cause {
        ProcError::NotFound(_) => anyhow!("there is no process {pid}; `ps` lists them"),
        ProcError::PermissionDenied(_) => {
            anyhow!("process {pid} is not open to this user; run this as its user, or as root")
        }
        _ => anyhow!("cannot look at process {pid}: {cause}"),
    }
}

/// Where the process's workers listen for inspectors.
fn socket_names(process: &Process) -> Result<Vec<String>, ProcError> {
    let inodes: HashSet<u64> = (process.fd()?.flatten())
        .filter_map(|fd| if let FDTarget::Socket(inode) = fd.target { Some(inode) } else { None })
        .collect();
    let own = process.unix()?.into_iter().filter(|socket| inodes.contains(&socket.inode));
    let names = own.filter_map(|socket| Some(socket.path?.to_str()?.strip_prefix('@')?.to_owned()));
    let is_for_inspectors = |name: &String| {
        let id = name.strip_prefix("selvedge-").and_then(|rest| rest.strip_suffix("-inspect"));
        id.is_some_and(|id| id.len() == 32 && id.is_ascii())
    };
    let mut names: Vec<_> = names.filter(is_for_inspectors).collect();
    names.sort_unstable();
    names.dedup();
    Ok(names)
}

/// Those sockets can be reached only from the process's own network namespace.
fn join_network_of(pid: i32) -> Result<()> {
    let open = |kind| File::open(format!("/proc/{pid}/ns/{kind}"));
    let join = |kind| io::Result::Ok(move_into_link_name_space(open(kind)?.as_fd(), None)?);
    if open("net")?.metadata()?.ino() == std::fs::metadata("/proc/self/ns/net")?.ino() {
        return Ok(());
    }
    // The owner of a rootless container has the right only within its user namespace.
    join("net").or_else(|_| join("user").and_then(|()| join("net"))).with_context(|| {
        format!("process {pid} is in another network namespace; run this there, or as root")
    })
}

/// It does not wait, even if so many have asked in vain that the worker's queue is full.
fn ask(name: &str) -> io::Result<UnixStream> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    net::connect(&socket, &SocketAddrUnix::new_abstract_name(name.as_bytes())?)?;
    Ok(socket.into())
}

fn hear(mut socket: UnixStream, patience: Duration) -> io::Result<Vec<u8>> {
    socket.set_nonblocking(false)?;
    // A long answer needs the worker again once its start has been read.
    socket.set_read_timeout(Some(patience.max(Duration::from_millis(100))))?;
    let mut bytes = Vec::new();
    socket.read_to_end(&mut bytes).map(|_| bytes)
}

fn understand(worker: &str, bytes: &[u8]) -> Result<(String, Value)> {
    let mut answer: Value = serde_json::from_slice(bytes).with_context(|| {
        format!("worker {worker} hung up; it answers only its own user and root, four at a time")
    })?;
    let (Value::String(text), Value::Object(mut snapshot)) =
        (answer["text"].take(), answer["snapshot"].take())
    else {
        bail!("worker {worker} answered in an unknown form; use the command of its own release");
    };
    snapshot.shift_insert(0, "progressing".into(), true.into());
    Ok((text, snapshot.into()))
}

fn silent(worker: &str, timeout: Duration, is_stopped: bool) -> (String, Value) {
    let reason = match is_stopped {
        true => "the process is stopped, by a signal or a debugger",
        false => "its thread is computing or blocked elsewhere, or has no descriptor to spare",
    };
    let timeout = humantime::format_duration(timeout);
    let text = format!(
        "Worker {worker} is not calling progress(): it gave no answer in {timeout}.\n  \
         Peers that need it are waiting: {reason}."
    );
    (text, json!({ "progressing": false, "worker": worker, "reason": reason }))
}
