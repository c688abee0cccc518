//! Looks names up on short-lived threads, since the system's resolver blocks and cannot be stopped.
//!
//! A thread holds only weak references to those who asked. Giving up is therefore just a drop, and
//! nothing ever waits for a thread to end.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};

use selvedge_core::{Error, ErrorKind, error};

use super::spelling::{HostName, host_and_port};
use crate::fork::{Parental, PerProcess, lock};
use crate::os_error::system_error;
use crate::stack::with_large_stack;
use crate::{signals, stay_loaded, stdio};

/// For the process. Further names wait their turn.
const MAX_THREADS: usize = 16;
const STACK_LEN: usize = 1 << 20;

/// The ports are zero. An error is a phrase.
type Found = Result<Vec<SocketAddr>, String>;

impl HostName {
    /// The host's addresses, with a port of zero. A name takes as long as the resolver does.
    pub fn resolve(&self) -> Found {
        match self {
            Self::Ip(address) => Ok(vec![*address]),
            Self::Localhost => {
                Ok(vec![(Ipv4Addr::LOCALHOST, 0).into(), (Ipv6Addr::LOCALHOST, 0).into()])
            }
            Self::Name(name) => ask_resolver(name),
        }
    }
}

fn ask_resolver(name: &str) -> Found {
    stdio::reserve();
    let ask = |name: &str| (name, 0).to_socket_addrs();
    // `/etc/hosts` does not match a name that has its trailing dot.
    let found = ask(name).or_else(|cause| name.strip_suffix('.').map_or(Err(cause), ask));
    found.map(Iterator::collect).map_err(|cause| match name.is_ascii() {
        true => cause.to_string(),
        false => format!("{cause}; write an international name in its xn-- form"),
    })
}

/// The search for a `host:port`'s addresses.
pub struct Lookup {
    text: String,
    port: u16,
    answer: Arc<Answer>,
}

struct Answer {
    found: OnceLock<Found>,
    /// `None` if the answer was known at once.
    bell: Option<crate::EventFd>,
}

impl Lookup {
    /// Only a name needs a thread. An IP address and `localhost` have their result on return.
    pub fn start(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        let (host, port) = host_and_port(text).map_err(|why| misspelt(text, &why))?;
        let answer = match host {
            HostName::Ip(SocketAddr::V6(address))
                if address.ip().is_unicast_link_local() && address.scope_id() == 0 =>
            {
                let why = "a link-local address needs its interface, as in [fe80::1%eth0]:7400";
                return Err(misspelt(text, why));
            }
            HostName::Name(name) => {
                let bell = crate::EventFd::new();
                let bell = bell.map_err(|cause| system_error("look up a name", cause))?;
                let answer = Arc::new(Answer { found: OnceLock::new(), bell: Some(bell) });
                with_large_stack(|| submit(name, Arc::downgrade(&answer)));
                answer
            }
            known => Arc::new(Answer { found: known.resolve().into(), bell: None }),
        };
        Ok(Self { text: text.into(), port, answer })
    }

    /// The `host:port` as it was given.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Turns readable once there is a result. `None` if there was one from the start.
    pub fn bell(&self) -> Option<BorrowedFd<'_>> {
        self.answer.bell.as_ref().map(AsFd::as_fd)
    }

    pub fn result(&self) -> Option<Result<Vec<SocketAddr>, Error>> {
        let found = self.answer.found.get()?.clone().map_err(|why| {
            let text = format!("cannot look up {:?}: {why}; check the host's name", self.text);
            error::new(ErrorKind::Unreachable, text)
        });
        Some(found.map(|mut addresses| {
            addresses.iter_mut().for_each(|address| address.set_port(self.port));
            addresses
        }))
    }
}

fn misspelt(text: &str, why: &str) -> Error {
    let rest =
        text.split_at_checked(9).filter(|(start, _)| start.eq_ignore_ascii_case("selvedge:"));
    // A worker's address holds a secret, which `why` may quote too.
    let subject = match rest {
        Some((_, rest)) if rest.len() > 16 => "a worker's address here".into(),
        _ => format!("{text:?}: {why}"),
    };
    let hint = "write HOST:PORT, such as node7:7400, 0.0.0.0:7400 or [::1]:7400";
    error::new(ErrorKind::InvalidInput, format!("cannot use {subject}; {hint}"))
}

/// All who want one name share a job, so retrying a slow name never takes a second thread.
struct Job {
    name: String,
    is_running: bool,
    askers: Vec<Weak<Answer>>,
}

#[derive(Default)]
struct Pool {
    /// Oldest first.
    jobs: Vec<Job>,
    threads: usize,
}

/// A forked child has none of the threads, and starts with a pool of its own.
fn pool() -> MutexGuard<'static, Pool> {
    static POOL: PerProcess<Mutex<Pool>> = PerProcess::new();
    lock(POOL.get_or_init(Mutex::default))
}

impl Pool {
    /// Says whether the caller is to start a thread, which is then counted.
    fn add(&mut self, name: String, asker: Weak<Answer>) -> bool {
        self.forget_abandoned();
        if let Some(job) = self.jobs.iter_mut().find(|job| job.name == name) {
            job.askers.push(asker);
            return false;
        }
        self.jobs.push(Job { name, is_running: false, askers: vec![asker] });
        let has_room = self.threads < MAX_THREADS;
        self.threads += usize::from(has_room);
        has_room
    }

    fn forget_abandoned(&mut self) {
        self.jobs.retain_mut(|job| {
            job.askers.retain(|asker| asker.strong_count() > 0);
            job.is_running || !job.askers.is_empty()
        });
    }

    /// `None` ends the calling thread, which is no longer counted.
    fn next_name(&mut self) -> Option<String> {
        self.forget_abandoned();
        let Some(job) = self.jobs.iter_mut().find(|job| !job.is_running) else {
            self.threads -= 1;
            return None;
        };
        job.is_running = true;
        Some(job.name.clone())
    }

    fn finish(&mut self, name: &str) -> Vec<Weak<Answer>> {
        self.jobs.extract_if(.., |job| job.name == name).flat_map(|job| job.askers).collect()
    }
}

fn submit(name: String, asker: Weak<Answer>) {
    if !pool().add(name, asker) {
        return;
    }
    // The thread may outlive every worker.
    stay_loaded();
    let builder = std::thread::Builder::new().name("selvedge-lookup".into()).stack_size(STACK_LEN);
    if let Err(cause) = signals::deaf(|| builder.spawn(serve)) {
        crate::note!(Warn, "cannot start a thread, so a name lookup blocks its worker: {cause}");
        serve();
    }
}

/// Has a forked child forget this thread's resolver state, as glibc does when a thread ends.
///
/// A child's new thread takes over a lost thread's stack, and that state with it. It would go on
/// using the parent's socket, and the two processes would take each other's replies.
#[cfg(target_env = "gnu")]
fn keep_resolver_from_children() -> Parental<()> {
    /// The start of `struct __res_state` in `<resolv.h>`.
    #[repr(C)]
    struct State {
        retries: [libc::c_int; 2],
        /// Zero means that the rest is not set up.
        options: libc::c_ulong,
    }
    unsafe extern "C" {
        safe fn __res_state() -> *mut State;
    }
    let options = __res_state().expose_provenance() + std::mem::offset_of!(State, options);
    let make = || Ok::<_, std::convert::Infallible>(());
    // SAFETY: the word lasts as long as this thread, which drops the guard before it ends.
    let Ok(guard) =
        unsafe { Parental::holding(make, |()| vec![crate::fork::Holding::Word(options)]) };
    guard
}

fn serve() {
    #[cfg(target_env = "gnu")]
    let _guard = keep_resolver_from_children();
    loop {
        let Some(name) = pool().next_name() else { return };
        let found = ask_resolver(&name);
        let askers = pool().finish(&name);
        for answer in askers.iter().filter_map(Weak::upgrade) {
            _ = answer.found.set(found.clone());
            answer.bell.iter().for_each(crate::EventFd::ring);
        }
    }
}
