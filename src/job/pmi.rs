//! A client of the PMI-1 wire protocol, which `selvedge run`, MPICH's `mpiexec` and `srun` serve.
//!
//! A request is a line of `name=value` words, and so is its reply.

use std::ffi::c_int;
use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::time::{Duration, Instant};

use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, FdFlags, fcntl_getfd, fcntl_setfd};
use rustix::net::{
    AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, connect, recv, send, socket_with,
    sockopt,
};
use selvedge_core::error;
use selvedge_transports::fork::Parental;
use selvedge_transports::names::Lookup;
use selvedge_transports::stdio;

use super::abort::Abort;
use super::environment::{Seat, invalid};
use super::patience::Patience;
use super::session::Exchange;
use super::table;
use crate::{Address, Error, ErrorKind, Job};

/// Some launchers' longest line is no longer than their longest value, so this is left for the rest.
const LINE_OVERHEAD: usize = 256;
const MAX_LINE: usize = 1 << 20;
/// The longest that an exit waits for the launcher.
const EXIT_TIMEOUT: Duration = Duration::from_secs(10);
/// Ends the table's last part.
const END: char = '.';

fn broken(why: impl std::fmt::Display) -> Error {
    let text = format!("cannot join the job: {why}; see the launcher's output for the cause");
    error::new(ErrorKind::PeerFailed, text)
}

fn is_ready(socket: &impl AsFd, flags: PollFlags, timeout: Duration) -> bool {
    let timeout = Timespec::try_from(timeout).ok();
    poll(&mut [PollFd::new(socket, flags)], timeout.as_ref()) == Ok(1)
}

/// Connects to the first of a name's addresses that answers. `None` if the time is up.
fn reach(host_port: &str, patience: &mut Patience) -> io::Result<Option<OwnedFd>> {
    let lookup = Lookup::start(host_port).map_err(io::Error::other)?;
    let found = patience.until(|slice| {
        lookup.bell().inspect(|bell| _ = is_ready(bell, PollFlags::IN, slice));
        lookup.result()
    });
    let Some(found) = found else { return Ok(None) };
    let mut result = Err(io::Error::other("the name has no address"));
    for address in found.map_err(io::Error::other)? {
        result = result.or_else(|_| connect_to(address, patience));
    }
    result
}

/// A blocking connect would outlast the limit, and leave the worker undriven.
fn connect_to(address: SocketAddr, patience: &mut Patience) -> io::Result<Option<OwnedFd>> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = stdio::open(|| socket_with(family, SocketType::STREAM, flags, None))?;
    match connect(&socket, &address) {
        Ok(()) | Err(Errno::INPROGRESS) => {}
        Err(cause) => return Err(cause.into()),
    }
    let answered = patience.until(|slice| is_ready(&socket, PollFlags::OUT, slice).then_some(()));
    sockopt::socket_error(&socket)??;
    Ok(answered.map(|()| socket))
}

struct Reply(String);

impl Reply {
    fn word(&self, name: &str) -> Option<&str> {
        self.0.split_whitespace().find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
    }

    fn parsed<T: std::str::FromStr>(&self, name: &str) -> Result<T, Error> {
        let value = self.word(name).and_then(|text| text.parse().ok());
        value.ok_or_else(|| broken(format!("the launcher's reply has no usable `{name}`")))
    }
}

struct Line {
    socket: Parental<OwnedFd>,
    unread: Vec<u8>,
}

impl Line {
    fn over(socket: BorrowedFd) -> Result<Self, Error> {
        let socket = Parental::new(|| socket.try_clone_to_owned(), |socket| vec![socket.as_fd()]);
        Ok(Self { socket: socket.map_err(broken)?, unread: Vec::new() })
    }

    fn write(&self, unsent: &mut &[u8], timeout: Duration) -> Option<Result<(), Error>> {
        loop {
            match send(&self.socket, unsent, SendFlags::NOSIGNAL | SendFlags::DONTWAIT) {
                Ok(len) if len == unsent.len() => return Some(Ok(())),
                Ok(len) => *unsent = &unsent[len..],
                Err(Errno::AGAIN) if is_ready(&self.socket, PollFlags::OUT, timeout) => {}
                Err(Errno::AGAIN | Errno::INTR) => return None,
                Err(cause) => return Some(Err(broken(format!("the launcher is gone ({cause})")))),
            }
        }
    }

    fn read(&mut self, timeout: Duration) -> Option<Result<Reply, Error>> {
        loop {
            if let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
                let line: Vec<u8> = self.unread.drain(..=end).collect();
                return Some(Ok(Reply(String::from_utf8_lossy(&line).into())));
            }
            if self.unread.len() > MAX_LINE {
                return Some(Err(broken("the launcher does not speak PMI-1")));
            }
            is_ready(&self.socket, PollFlags::IN, timeout).then_some(())?;
            self.unread.reserve(8192);
            match recv(&self.socket, spare_capacity(&mut self.unread), RecvFlags::DONTWAIT) {
                Ok((1.., _)) => {}
                Err(Errno::AGAIN | Errno::INTR) => return None,
                _ => return Some(Err(broken("the launcher hung up"))),
            }
        }
    }

    fn expect(&mut self, command: &str, patience: &mut Patience) -> Result<Reply, Error> {
        let awaited = if command == "barrier_out" { "the other ranks" } else { "the launcher" };
        let reply = patience.until(|timeout| self.read(timeout));
        let reply = reply.ok_or_else(|| patience.ran_out(awaited))??;
        if reply.word("cmd") != Some(command) {
            return Err(broken(format!("the launcher did not answer with `{command}`")));
        }
        match reply.word("rc") {
            None | Some("0") => Ok(reply),
            Some(code) => Err(broken(match reply.word("msg") {
                Some(message) => message.replace('_', " "),
                None => format!("the launcher's `{command}` has error {code}"),
            })),
        }
    }

    fn ask(&mut self, request: &str, reply: &str, patience: &mut Patience) -> Result<Reply, Error> {
        let line = format!("cmd={request}\n");
        let mut unsent = line.as_bytes();
        let sent = patience.until(|timeout| self.write(&mut unsent, timeout));
        sent.ok_or_else(|| patience.ran_out("the launcher"))??;
        self.expect(reply, patience)
    }

    /// An abort has no reply. This waits until it has been read, since a launcher whose last rank
    /// on a host has ended stops reading.
    fn abort(&self, status: c_int) {
        let (request, start) = (format!("cmd=abort exitcode={status}\n"), Instant::now());
        if let Some(Ok(())) = self.write(&mut request.as_bytes(), EXIT_TIMEOUT) {
            while !self.has_been_read() && start.elapsed() < EXIT_TIMEOUT {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
    }

    fn has_been_read(&self) -> bool {
        let mut unread: c_int = 0;
        // SAFETY: this request writes one `int`.
        let result =
            unsafe { libc::ioctl(self.socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut unread) };
        result == 0 && unread == 0
    }
}

pub(super) struct Pmi {
    line: Line,
    seat: Seat,
    /// The name of the job's store of values.
    store: String,
    part_len: usize,
}

impl Pmi {
    /// The launcher's socket stays open, and this takes a copy of it.
    pub fn inherit(fd: RawFd, seat: Seat, patience: &mut Patience) -> Result<Self, Error> {
        // SAFETY: the number is only asked about, unless it proves to be an inherited socket,
        // which the launcher gave to this process for its whole life.
        let socket = (fd >= 0).then(|| unsafe { BorrowedFd::borrow_raw(fd) });
        // One that closes on exec was opened by this process, and only happens to have the number.
        let is_inherited = |socket: &BorrowedFd| {
            fcntl_getfd(socket) == Ok(FdFlags::empty())
                && sockopt::socket_type(socket) == Ok(SocketType::STREAM)
        };
        let socket = socket.filter(is_inherited).ok_or_else(|| {
            invalid(format!(
                "PMI_FD is {fd}, but no such socket was inherited; have whatever stands between \
                 the launcher and this program keep it open, or unset PMI_FD and PMI_SIZE to run \
                 as a job of one"
            ))
        })?;
        fcntl_setfd(socket, FdFlags::CLOEXEC).map_err(broken)?;
        Self::start(Line::over(socket)?, seat, patience)
    }

    pub fn dial(host_port: &str, id: usize, patience: &mut Patience) -> Result<Self, Error> {
        let socket = reach(host_port, patience).map_err(|cause| {
            let text = format!(
                "cannot reach the launcher at PMI_PORT, {host_port:?}: {cause}; if it is left \
                 from an earlier job, unset it"
            );
            error::new(ErrorKind::Unreachable, text)
        })?;
        let socket = socket.ok_or_else(|| patience.ran_out("the launcher at PMI_PORT"))?;
        let mut line = Line::over(socket.as_fd())?;
        line.ask(&format!("initack pmiid={id}"), "initack", patience)?;
        let mut setting = |name| line.expect("set", patience)?.parsed::<usize>(name);
        let (size, rank, _) = (setting("size")?, setting("rank")?, setting("debug")?);
        let seat = Seat::new(rank, size).ok_or_else(|| broken("the launcher gave no rank"))?;
        Self::start(line, seat, patience)
    }

    fn start(mut line: Line, seat: Seat, patience: &mut Patience) -> Result<Self, Error> {
        line.ask("init pmi_version=1 pmi_subversion=1", "response_to_init", patience)?;
        let longest: usize = line.ask("get_maxes", "maxes", patience)?.parsed("vallen_max")?;
        let store = line.ask("get_my_kvsname", "my_kvsname", patience)?.parsed("kvsname")?;
        let part_len = longest.saturating_sub(LINE_OVERHEAD).max(longest / 2).max(1);
        Ok(Self { line, seat, store, part_len })
    }

    /// Stores ASCII text of any length, in as many values as it takes.
    fn put(&mut self, key: &str, text: &str, patience: &mut Patience) -> Result<(), Error> {
        for (index, part) in format!("{text}{END}").as_bytes().chunks(self.part_len).enumerate() {
            let part = String::from_utf8_lossy(part);
            let request = format!("put kvsname={} key={key}-{index} value={part}", self.store);
            self.line.ask(&request, "put_result", patience)?;
        }
        Ok(())
    }

    fn get(&mut self, key: &str, patience: &mut Patience) -> Result<String, Error> {
        let (mut text, mut index) = (String::new(), 0);
        while !text.ends_with(END) {
            let request = format!("get kvsname={} key={key}-{index}", self.store);
            text += &self.line.ask(&request, "get_result", patience)?.parsed::<String>("value")?;
            index += 1;
        }
        text.pop();
        Ok(text)
    }

    fn barrier(&mut self, patience: &mut Patience) -> Result<(), Error> {
        self.line.ask("barrier_in", "barrier_out", patience).map(drop)
    }
}

impl Exchange for Pmi {
    /// Rank 0 packs the addresses, which spares every other rank a round trip for each of them.
    fn all_gather(
        &mut self,
        round: u64,
        own: &Address,
        patience: &mut Patience,
    ) -> Result<Job, Error> {
        let Seat { rank, size } = self.seat;
        let key_of = |rank| format!("selvedge-{round}-{rank}");
        let table_key = format!("selvedge-{round}-all");
        self.put(&key_of(rank), &own.to_text(), patience)?;
        self.barrier(patience)?;
        if rank == 0 {
            let all = (0..size).map(|rank| self.get(&key_of(rank), patience));
            let table = table::pack(&all.collect::<Result<Vec<_>, _>>()?);
            self.put(&table_key, &table, patience)?;
        }
        self.barrier(patience)?;
        table::unpack(&self.get(&table_key, patience)?, self.seat)
    }

    fn abort(&self) -> Option<Abort> {
        // Slurm names the store JOB.STEP. Its variables prove nothing: `mpiexec` inherits them.
        let (job, step) = self.store.split_once('.')?;
        job.parse::<u32>().and(step.parse::<u32>()).ok()?;
        let line = Line::over(self.line.socket.as_fd()).ok()?;
        Some(Box::new(move |status| line.abort(status)))
    }

    fn finalize(&mut self) {
        let start = Instant::now();
        if let Some(Ok(())) = self.line.write(&mut &b"cmd=finalize\n"[..], EXIT_TIMEOUT) {
            while self.line.read(EXIT_TIMEOUT).is_none() && start.elapsed() < EXIT_TIMEOUT {}
        }
    }
}
