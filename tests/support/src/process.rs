//! Child processes, each with a worker, that run the steps which a test hands them.
//!
//! A child is this same program, so a step can be named by where its code lies. A step is a
//! closure that captures nothing: it gets values by [`Process::set`] and gives one back by
//! [`Node::say`]. Between steps the child keeps its worker going, as a host's event loop would.

use std::any::Any;
use std::fmt::Display;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use selvedge::{Context, Transport};

use crate::node::Node;

/// Only turns a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(60);
const ROLE: &str = "SYSTEM_TEST_ROLE";

static CONTEXT: OnceLock<Context> = OnceLock::new();

/// In a child, the context of its worker. Only that one's buffers are the library's to the worker.
pub fn context() -> &'static Context {
    CONTEXT.get().unwrap()
}

pub type Step = fn(&mut Node);

pub struct Process {
    child: Child,
    socket: BufReader<UnixStream>,
    pub pid: i32,
    /// The thread that runs the steps, which is not the main one.
    thread: String,
    /// Its worker's address, as text.
    pub address: String,
}

impl Process {
    /// A child that has no worker yet, run by a command such as `strace`, if one is given.
    pub fn under(wrapper: &[&str]) -> Self {
        let program = std::env::current_exe().unwrap();
        let words = [wrapper, &[program.to_str().unwrap()]].concat();
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).args(["--exact", "process_entry_point", "--ignored"]);
        command.args(["--nocapture", "--test-threads=1"]).env(ROLE, "child");
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"SELVEDGE_") {
                command.env_remove(name);
            }
        }
        let (ours, theirs) = UnixStream::pair().unwrap();
        // A step's own deadline gives the better message, so it comes first.
        ours.set_read_timeout(Some(PATIENCE + Duration::from_secs(10))).unwrap();
        let child = command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).spawn().unwrap();
        drop(command);
        let socket = BufReader::new(ours);
        let mut process =
            Self { child, socket, pid: 0, thread: String::new(), address: String::new() };
        // Unlike `getpid`, this gives the test's own numbers for a child in a pid namespace.
        let ids =
            process.run(|me| me.say(std::fs::read_link("/proc/thread-self").unwrap().display()));
        let (pid, thread) = ids.split_once("/task/").unwrap();
        (process.pid, process.thread) = (pid.parse().unwrap(), thread.into());
        process
    }

    /// A child whose worker keeps to loopback. `settings` is like `key=k spin=0`.
    pub fn new(settings: &str) -> Self {
        Self::under(&[]).with_worker(&format!("devices=lo {settings}"))
    }

    pub fn on(transport: Transport) -> Self {
        Self::new(&format!("transports={transport}"))
    }

    pub fn with_worker(mut self, settings: &str) -> Self {
        self.address = self.set("settings", settings).run(|me| {
            me.worker = Some(CONTEXT.get_or_init(|| me.context()).worker().unwrap());
            let address = me.worker().address().to_text();
            me.say(address);
        });
        self
    }

    pub fn set(&mut self, name: &str, value: impl Display) -> &mut Self {
        writeln!(self.socket.get_mut(), "{name} {value}").unwrap();
        self
    }

    /// Starts a step, which [`finish`](Self::finish) waits for.
    pub fn begin(&mut self, step: Step) {
        self.set("step", (step as usize).wrapping_sub(anchor()));
    }

    #[track_caller]
    pub fn finish(&mut self) -> String {
        let mut line = String::new();
        let read = self.socket.read_line(&mut line);
        match line.trim_end_matches('\n').strip_prefix("ok ") {
            Some(said) => said.into(),
            None => panic!("process {} did not finish its step ({read:?}): {line}", self.pid),
        }
    }

    #[track_caller]
    pub fn run(&mut self, step: Step) -> String {
        self.begin(step);
        self.finish()
    }

    /// Adds `other` to this one's [`Node::peers`], which makes no link yet.
    pub fn meet(&mut self, other: &Self) -> &mut Self {
        self.set("pid", other.pid).set("address", &other.address).run(|me| {
            let address = me.get("address");
            let peer = me.worker().peer(&address);
            me.peers.push(peer);
        });
        self
    }

    /// Has the two meet, and this one dial.
    pub fn link(&mut self, other: &mut Self) {
        other.meet(self);
        self.meet(other).run(|me| me.connect().unwrap());
        other.run(|me| me.connect().unwrap());
    }

    /// Opens a port, and gives it.
    pub fn listen(&mut self, host: &str) -> u16 {
        let port = self.set("host", host).run(|me| {
            let at = format!("{}:0", me.get::<String>("host"));
            let port = me.worker().listen(&at).unwrap().port();
            me.say(port);
        });
        port.parse().unwrap()
    }

    /// Gives the new peer's path as text, or the error with its kind.
    pub fn dial(&mut self, host: &str, port: u16) -> String {
        self.set("target", format!("{host}:{port}")).run(|me| match me.dial() {
            Ok(peer) => {
                let path = me.worker().path(peer).unwrap();
                me.say(path);
            }
            Err(error) => me.say(format!("{error:?}")),
        })
    }

    /// Adds the first peer that arrived to [`Node::peers`].
    pub fn welcome(&mut self) {
        self.run(Node::welcome);
    }

    /// Has checked messages of every protocol go both ways between each side's newest peer.
    #[track_caller]
    pub fn talk(&mut self, other: &mut Self) {
        other.begin(Node::answer);
        self.run(Node::ask);
        other.finish();
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: no memory is involved, and the pid is still the child's as it is not reaped.
        assert_eq!(unsafe { libc::kill(self.pid, signal) }, 0);
    }

    pub fn await_death(&self) {
        let stat = format!("/proc/{}/stat", self.pid);
        eventually("the process to die", || {
            std::fs::read_to_string(&stat).unwrap().contains(") Z")
        });
    }

    pub fn stop(&self) {
        self.signal(libc::SIGSTOP);
        self.await_state('T');
    }

    /// Waits for a state as `ps` shows it.
    pub fn await_state(&self, state: char) {
        eventually("the process to change state", || self.status("State").starts_with(state));
    }

    pub fn status(&self, field: &str) -> String {
        let status =
            std::fs::read_to_string(format!("/proc/{}/task/{}/status", self.pid, self.thread))
                .unwrap();
        field_of(&status, field)
    }

    /// Has the child exit in good order.
    pub fn end(mut self) {
        self.socket.get_ref().shutdown(std::net::Shutdown::Both).unwrap();
        eventually("the process to exit", || self.child.try_wait().unwrap().is_some());
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

pub fn pair(transport: Transport) -> (Process, Process) {
    let (mut a, mut b) = (Process::on(transport), Process::on(transport));
    a.link(&mut b);
    (a, b)
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let give_up = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < give_up, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in {text:?}");
    }
}

/// A value from a `status` file in `/proc`.
pub fn field_of(status: &str, field: &str) -> String {
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    value.unwrap().trim().into()
}

/// A panic's message, on one line.
pub fn text_of(panic: &(dyn Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    format!("{:?}", text.or(panic.downcast_ref().copied()))
}

/// Each process loads the program at another address, so steps are counted from here.
fn anchor() -> usize {
    static ANCHOR: fn() = serve_parent;
    *std::hint::black_box(&ANCHOR) as usize
}

/// What a child process does. A suite calls it from an ignored test named `process_entry_point`.
pub fn serve_parent() {
    if std::env::var_os(ROLE).is_none() {
        return;
    }
    // SAFETY: this only sets a flag. It ends the child even if the test itself is killed.
    unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) };
    let socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned().unwrap());
    let (mut orders, mut node) = (BufReader::new(&socket), Node::default());
    loop {
        if orders.buffer().is_empty() {
            node.serve_until_readable(socket.as_fd());
        }
        let mut line = String::new();
        _ = orders.read_line(&mut line);
        match line.trim_end_matches('\n').split_once(' ') {
            None => std::process::exit(0),
            Some(("step", offset)) => {
                let address = anchor().wrapping_add(offset.parse().unwrap());
                // SAFETY: the parent runs this same program, and measured a `Step` from the anchor.
                let step = unsafe { std::mem::transmute::<usize, Step>(address) };
                let reply = match catch_unwind(AssertUnwindSafe(|| step(&mut node))) {
                    Ok(()) => format!("ok {}", std::mem::take(&mut node.said)),
                    Err(panic) => text_of(&*panic),
                };
                _ = writeln!(&socket, "{reply}");
            }
            Some((name, value)) => _ = node.values.insert(name.into(), value.into()),
        }
    }
}
