//! Finds a process's workers, and asks them for their snapshots.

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
use serde_json::{Map, Value};

pub struct Answer {
    pub text: String,
    pub snapshot: Map<String, Value>,
    pub prometheus: String,
}

pub enum Reply {
    Answer(Answer),
    /// It is not being driven, for this reason.
    Silence(&'static str),
}

/// A process that had workers when it was opened.
pub struct Target(Process);

impl Target {
    pub fn open(pid: i32) -> Result<Self> {
        let process = Process::new(pid).map_err(|cause| explain(pid, cause))?;
        ensure!(
            !socket_names(&process).map_err(|cause| explain(pid, cause))?.is_empty(),
            "process {pid} has no Selvedge worker; give the id of a rank, and not its launcher's"
        );
        join_network_of(pid)?;
        Ok(Self(process))
    }

    pub fn has_ended(&self) -> bool {
        // A main thread that has exited alone is a zombie too.
        self.0.stat().map_or(true, |it| matches!(it.state, 'Z' | 'X') && it.num_threads <= 1)
    }

    /// Each worker that it has now, with its reply.
    pub fn ask(&self, timeout: Duration) -> Result<Vec<(String, Result<Reply>)>> {
        let names = socket_names(&self.0).map_err(|cause| explain(self.0.pid, cause))?;
        let reason = match self.0.stat()?.state()? {
            ProcState::Stopped | ProcState::Tracing => {
                "the process is stopped, by a signal or a debugger"
            }
            _ => "its thread is computing or blocked elsewhere, or has no descriptor to spare",
        };
        let sockets: Vec<_> = names.iter().map(|name| ask(name)).collect();
        let start = Instant::now();
        let replies = names.iter().zip(sockets).map(|(name, socket)| {
            let worker = &name["selvedge-".len()..][..8];
            let reply =
                match socket.and_then(|it| hear(it, timeout.saturating_sub(start.elapsed()))) {
                    Ok(bytes) => understand(worker, &bytes).map(Reply::Answer),
                    Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
                        Ok(Reply::Silence(reason))
                    }
                    Err(cause) => {
                        Err(anyhow!("cannot ask worker {worker} ({cause}); it may have just ended"))
                    }
                };
            (worker.to_owned(), reply)
        });
        Ok(replies.collect())
    }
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

fn understand(worker: &str, bytes: &[u8]) -> Result<Answer> {
    let mut answer: Value = serde_json::from_slice(bytes).with_context(|| {
        format!("worker {worker} hung up; it answers only its own user and root, four at a time")
    })?;
    let (Value::String(text), Value::Object(snapshot), Value::String(prometheus)) =
        (answer["text"].take(), answer["snapshot"].take(), answer["prometheus"].take())
    else {
        bail!("worker {worker} answered in an unknown form; use the command of its own release");
    };
    Ok(Answer { text, snapshot, prometheus })
}
