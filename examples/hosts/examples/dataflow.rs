//! A timely dataflow job in several processes, on Selvedge's streams and then on timely's own TCP.
//!
//! ```sh
//! cargo run --release -p selvedge-hosts --example dataflow
//! ```
//!
//! The job counts the pairs of records that have the same key. Every process makes records of
//! every key, so the count is right only if an all-to-all exchange brings each key to one process.

use std::cell::RefCell;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Error, Result, bail, ensure};
use selvedge::{Context, Engine};
use selvedge_hosts::Process;
use timely::communication::allocator::ProcessBuilder;
use timely::communication::allocator::zero_copy::initialize::initialize_networking_from_sockets;
use timely::communication::allocator::zero_copy::stream::Stream as TimelyStream;
use timely::communication::{AllocatorBuilder, Hooks};
use timely::dataflow::InputHandle;
use timely::dataflow::operators::{Exchange, Input, Inspect, Probe};

const ROUNDS: u64 = 50;
const RECORDS_PER_ROUND: u64 = 60_000;
const KEYS: u64 = 1 << 16;
const PORT: u16 = 1;

/// All that timely needs in order to run on Selvedge.
struct Socket(selvedge::Stream);

impl TimelyStream for Socket {
    fn try_clone(&self) -> io::Result<Self> {
        Ok(Self(self.0.clone()))
    }

    fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
        self.0.set_nonblocking(nonblocking);
        Ok(())
    }

    fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        self.0.shutdown(how)
    }
}

impl Read for Socket {
    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        self.0.read(room)
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => [2, 3].into_iter().try_for_each(compare),
        ["selvedge", index] => on_selvedge(index.parse()?),
        ["tcp", index] => on_tcp(index.parse()?),
        _ => bail!("dataflow takes no arguments"),
    }
}

fn compare(processes: usize) -> Result<()> {
    let mut alone = Tally::new();
    (0..ROUNDS * RECORDS_PER_ROUND).for_each(|record| alone.add(key_of(record)));
    for network in ["selvedge", "tcp"] {
        let (pairs, time) = launch(network, processes)?;
        println!("{processes} processes on {network}: {pairs} pairs in {time:.1?}");
        ensure!(pairs == alone.pairs, "one process alone finds {} pairs", alone.pairs);
    }
    Ok(())
}

/// Gives the job's answer, and the time of its slowest process.
fn launch(network: &str, processes: usize) -> Result<(u64, Duration)> {
    let start = |index: usize| Process::start(&[network, &index.to_string()]);
    let mut job = (0..processes).map(start).collect::<io::Result<Vec<_>>>()?;
    let addresses = job.iter_mut().map(Process::hear).collect::<io::Result<Vec<_>>>()?;
    job.iter_mut().try_for_each(|process| process.tell(&addresses.join(" ")))?;

    let (mut pairs, mut slowest) = (0, Duration::ZERO);
    for mut process in job {
        pairs += process.hear()?.parse::<u64>()?;
        slowest = slowest.max(Duration::from_nanos(process.hear()?.parse()?));
        process.finish()?;
    }
    Ok((pairs, slowest))
}

fn on_selvedge(index: u8) -> Result<()> {
    // timely's threads block in `read` and `write`, so an engine drives the worker.
    let engine = Engine::new(&Context::new()?)?;
    let handle = engine.handle();
    let listener = handle.bind(PORT).wait()?;
    let open = |address: &str| {
        let peer = handle.peer(&address.parse()?).wait()?;
        Ok(Socket(handle.open_stream(peer, PORT).wait()?))
    };
    let accept = || Ok(Socket(listener.accept().wait_timeout(Duration::from_secs(60))?));
    let sockets = connect(index, &handle.address().to_text(), open, accept)?;

    let path_of = |Socket(stream): &Socket| handle.path(stream.peer()).wait()?.context("no link");
    let paths = sockets.iter().flatten().map(path_of).collect::<Result<Vec<_>>>()?;
    run(index, sockets)?;
    paths.iter().for_each(|path| println!("process {index} reaches {path}"));
    Ok(())
}

/// timely's own set-up wants ports chosen in advance, so only the connecting is done here.
fn on_tcp(index: u8) -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let without_delay = |socket: TcpStream| Ok(socket.set_nodelay(true).map(|()| socket)?);
    let open = |address: &str| without_delay(TcpStream::connect(address)?);
    let accept = || without_delay(listener.accept()?.0);
    run(index, connect(index, &listener.local_addr()?.to_string(), open, accept)?)
}

/// Gives a socket for each other process. The later of each two opens it, and says who it is.
fn connect<S: Read + Write>(
    index: u8,
    own_address: &str,
    open: impl Fn(&str) -> Result<S>,
    accept: impl Fn() -> Result<S>,
) -> Result<Vec<Option<S>>> {
    println!("{own_address}");
    let addresses = io::read_to_string(io::stdin())?;
    let addresses: Vec<&str> = addresses.split_whitespace().collect();
    let mut sockets: Vec<Option<S>> = addresses.iter().map(|_| None).collect();
    for (socket, address) in sockets.iter_mut().zip(addresses).take(index.into()) {
        socket.insert(open(address)?).write_all(&[index])?;
    }
    for _ in usize::from(index) + 1..sockets.len() {
        let (mut socket, mut opener) = (accept()?, [0]);
        socket.read_exact(&mut opener)?;
        *sockets.get_mut(usize::from(opener[0])).context("no such process")? = Some(socket);
    }
    Ok(sockets)
}

/// Runs this process's share of the job, with one timely worker.
fn run(index: u8, sockets: Vec<Option<impl TimelyStream + 'static>>) -> Result<()> {
    let hooks = Hooks::default();
    let local = ProcessBuilder::new_typed_vector(1, hooks.refill.clone(), hooks.spill.clone());
    let (builders, network) =
        initialize_networking_from_sockets(local, sockets, index.into(), 1, hooks)?;
    let builders = builders.into_iter().map(AllocatorBuilder::Tcp).collect();
    let workers =
        timely::execute::execute_from(builders, Box::new(network), <_>::default(), count_pairs);
    for result in workers.map_err(Error::msg)?.join() {
        let (pairs, time) = result.map_err(Error::msg)?;
        println!("{pairs}\n{}", time.as_nanos());
    }
    Ok(())
}

fn count_pairs(worker: &mut timely::worker::Worker) -> (u64, Duration) {
    let tally = Rc::new(RefCell::new(Tally::new()));
    let mut input = InputHandle::new();
    let probe = worker.dataflow(|scope| {
        let tally = tally.clone();
        let keys = scope.input_from(&mut input).container::<Vec<u64>>();
        keys.exchange(|&key| key).inspect(move |&key| tally.borrow_mut().add(key)).probe().0
    });

    // An empty round starts the processes' clocks together.
    input.advance_to(1);
    worker.step_or_park_while(None, || probe.less_than(input.time()));
    let start = Instant::now();
    for round in 0..ROUNDS {
        let records = round * RECORDS_PER_ROUND..(round + 1) * RECORDS_PER_ROUND;
        for record in records.skip(worker.index()).step_by(worker.peers()) {
            input.send(key_of(record));
        }
        input.advance_to(round + 2);
        worker.step_or_park_while(None, || probe.less_than(input.time()));
    }
    (tally.borrow().pairs, start.elapsed())
}

/// Scatters the records unevenly over the keys.
fn key_of(record: u64) -> u64 {
    (record.wrapping_mul(record).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) % KEYS
}

struct Tally {
    seen: Vec<u64>,
    pairs: u64,
}

impl Tally {
    fn new() -> Self {
        Self { seen: vec![0; KEYS as usize], pairs: 0 }
    }

    fn add(&mut self, key: u64) {
        self.pairs += self.seen[key as usize];
        self.seen[key as usize] += 1;
    }
}
