//! Counts system calls with `strace`.

use std::ffi::CStr;
use std::time::{Duration, Instant};

use selvedge::{Envelope, Selector, Transport};
use tempfile::NamedTempFile;

use crate::needs;
use crate::node::Node;
use crate::process::Process;

on_each!(an_idle_progress_makes_very_few => shm, uring, epoll);

const ROUNDS: usize = 100;
const WINDOW: usize = 200;

struct Traced {
    process: Process,
    log: NamedTempFile,
}

#[derive(Debug)]
struct Count {
    /// Looks at the worker's descriptor, which it takes once in each of the kernel's ticks.
    polls: u128,
    others: u128,
    ticks: u128,
    elapsed: Duration,
}

impl Traced {
    fn new(settings: &str) -> Option<Self> {
        let log = NamedTempFile::new().unwrap();
        let strace = ["strace", "-f", "-qq", "-o", log.path().to_str().unwrap()];
        needs::command(&[&strace[..], &["true"]].concat()).then_some(())?;
        let process = Process::under(&strace).with_worker(&format!("devices=lo {settings}"));
        Some(Self { process, log })
    }

    /// Runs a step, and counts the calls in the part of it that is [`counted`].
    fn count(mut self, step: fn(&mut Node)) -> Count {
        let elapsed = Duration::from_nanos(self.process.run(step).parse().unwrap());
        self.process.end();
        let log = std::fs::read_to_string(&self.log).unwrap();
        assert_eq!(log.matches("mark/").count(), 2);
        let calls = log.lines().skip_while(|line| !line.contains("mark/begin")).skip(1);
        let calls = calls.take_while(|line| !line.contains("mark/end"));
        let (polls, others): (Vec<_>, Vec<_>) =
            calls.partition(|line| line.contains("epoll_") && line.contains("wait"));
        let mut tick = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the call writes one `timespec`.
        unsafe { libc::clock_getres(libc::CLOCK_MONOTONIC_COARSE, &mut tick) };
        let ticks = elapsed.as_nanos() / tick.tv_nsec as u128 + 3;
        let count = Count { polls: polls.len() as _, others: others.len() as _, ticks, elapsed };
        println!("{count:?}, starting with {:?}", &others[..others.len().min(4)]);
        count
    }
}

impl Count {
    /// Whether the calls are those that time alone accounts for. A link that stalls for 400 ms,
    /// as on a loaded machine, is parked and woken again.
    fn is_only_housekeeping(&self) -> bool {
        self.polls <= self.ticks && self.others <= 12 * (1 + self.elapsed.as_millis() / 400)
    }
}

fn counted(me: &mut Node, work: impl FnOnce(&mut Node)) {
    // SAFETY: the path is a C string. The call is there only to show in the log.
    let mark = |path: &CStr| unsafe { libc::access(path.as_ptr(), libc::F_OK) };
    let start = Instant::now();
    mark(c"mark/begin");
    work(me);
    mark(c"mark/end");
    me.say(start.elapsed().as_nanos());
}

/// Each side sends a window of messages and receives the other's.
fn exchange(me: &mut Node, rounds: usize) {
    let (peer, mut room) = (me.peer(), [0; 100]);
    for _ in 0..rounds {
        let lens = (0..WINDOW).map(|n| n % 2 * 92 + 8);
        for len in lens.clone() {
            let envelope = Envelope::new(peer, 0);
            while let Err(error) = me.worker().try_send(envelope, &room[..len]) {
                assert_eq!(error.kind(), selvedge::ErrorKind::WouldBlock);
                me.worker().progress();
            }
        }
        for len in lens {
            assert_eq!(me.worker().receive_blocking(Selector::tag(0), &mut room).unwrap().len, len);
        }
    }
}

fn count_messages(transport: Transport, rounds: usize) -> Option<Count> {
    // A sleep is a system call, so neither side may take one.
    let settings = format!("transports={transport} spin=60s");
    let (mut traced, mut peer) = (Traced::new(&settings)?, Process::new(&settings));
    traced.process.link(&mut peer);
    traced.process.set("rounds", rounds);
    peer.set("rounds", rounds).begin(|me| exchange(me, 10 + me.get::<usize>("rounds")));
    Some(traced.count(|me| {
        exchange(me, 10);
        counted(me, |me| exchange(me, me.get("rounds")));
    }))
}

#[test]
fn an_eager_message_on_shm_makes_none() {
    let Some(count) = count_messages(Transport::Shm, ROUNDS) else { return };
    assert!(count.is_only_housekeeping(), "{count:?} for {} messages", 2 * ROUNDS * WINDOW);
}

#[test]
fn the_same_count_does_see_the_calls_of_tcp() {
    let Some(count) = count_messages(Transport::Epoll, 5) else { return };
    assert!(count.others >= 5 * WINDOW as u128 && !count.is_only_housekeeping(), "{count:?}");
}

fn an_idle_progress_makes_very_few(transport: Transport) {
    let Some(mut traced) = Traced::new(&format!("transports={transport}")) else { return };
    let mut peer = Process::on(transport);
    traced.process.link(&mut peer);
    traced.process.talk(&mut peer);
    // A connection that never says anything must not cost more than none.
    let port = traced.process.listen("127.0.0.1");
    let _silent = std::net::TcpStream::connect(("127.0.0.1", port)).unwrap();
    let count = traced.count(|me| {
        while me.worker().wait(Some(Duration::from_secs(1))) {}
        let idle = |me: &mut Node| (0..2_000_000).for_each(|_| _ = me.worker().progress());
        idle(me);
        counted(me, idle);
    });
    // Under epoll, nothing but asking tells of a message. It is asked every 200 us.
    let asks = if transport == Transport::Epoll { count.elapsed.as_micros() / 200 + 1 } else { 0 };
    let count = Count { polls: count.polls.saturating_sub(asks), ..count };
    assert!(count.is_only_housekeeping(), "{count:?}");
}
