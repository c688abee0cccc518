//! An echo server that serves many clients from one worker, on one thread.
//!
//! ```sh
//! cargo run --release --example server                          # a demonstration on loopback
//! cargo run --release --example server listen 127.0.0.1:7400
//! cargo run --release --example server client 127.0.0.1:7400
//! ```
//!
//! Between hosts, give both sides the same `SELVEDGE_KEY`.

use std::error::Error;
use std::process::{Command, ExitCode};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, process, result, thread};

use selvedge::{Context, Envelope, Event, Selector, Worker};

type Result<T = ()> = result::Result<T, Box<dyn Error>>;

/// The server's memory is fixed: each buffer is always in one receive or one echo.
const BUFFERS: usize = 32;
const LONGEST: usize = 1 << 18;
/// A client that stops receiving keeps a buffer for no longer than this.
const PATIENCE: Duration = Duration::from_secs(30);

/// Tokens, which say what a completion is the end of.
const RECEIVED: u64 = 0;
const ECHOED: u64 = 1;

fn main() -> ExitCode {
    let args: Vec<String> = env::args().skip(1).collect();
    let result = match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => demonstrate(),
        ["listen", host_port] => listen(host_port),
        ["client", host_port] => client(host_port),
        _ => Err("usage: server [listen HOST:PORT | client HOST:PORT]".into()),
    };
    if let Err(error) = result {
        eprintln!("server: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

struct Server {
    worker: Worker,
    host_port: String,
    clients: usize,
}

impl Server {
    fn start(host_port: &str) -> Result<Self> {
        let mut worker = Context::new()?.worker()?;
        let host_port = worker.listen(host_port)?.to_string();
        println!("listening on {host_port}");
        for _ in 0..BUFFERS {
            worker.receive(Selector::any(), Vec::with_capacity(LONGEST), RECEIVED);
        }
        Ok(Self { worker, host_port, clients: 0 })
    }

    /// Sleeps until there is news, and handles it. No client can make this fail.
    fn turn(&mut self) {
        self.worker.wait(None);
        while let Some(done) = self.worker.next_completion() {
            match done.result {
                Ok(status) if done.token == RECEIVED => {
                    let reply = Envelope::new(status.peer, status.tag);
                    self.worker.send(reply.deadline(Instant::now() + PATIENCE), done.buffer, ECHOED)
                }
                result => {
                    if let Err(error) = result {
                        eprintln!("dropped a message: {error}");
                    }
                    self.worker.receive(Selector::any(), done.buffer, RECEIVED)
                }
            };
        }
        while let Some(event) = self.worker.next_event() {
            let (change, news) = match event {
                Event::Arrived { peer, .. } => (1, format!("{peer:?} arrived")),
                Event::Closed { peer, .. } => (-1, format!("{peer:?} left")),
                Event::Failed { peer, error, .. } => (-1, format!("{peer:?} was lost: {error}")),
                _ => continue,
            };
            self.clients = self.clients.saturating_add_signed(change);
            println!("{news} ({} connected)", self.clients);
        }
    }
}

fn listen(host_port: &str) -> Result {
    let mut server = Server::start(host_port)?;
    loop {
        server.turn();
    }
}

fn client(host_port: &str) -> Result {
    let mut worker = Context::new()?.worker()?;
    let dial = worker.dial(host_port, 0);
    let server = worker.wait_for(dial).result?.peer;

    let lengths = (0..=LONGEST.ilog2()).map(|power| 1 << power);
    for len in lengths.clone() {
        let message: Vec<u8> = process::id().to_le_bytes().into_iter().cycle().take(len).collect();
        let tag = len as u64;
        worker.send_blocking(Envelope::new(server, tag), &message)?;
        let receive = worker.receive_vec(Selector::tag(tag).from(server), 0);
        let echo = worker.wait_for(receive);
        echo.result?;
        if echo.buffer.into_vec() != message {
            return Err(format!("the echo of {len} bytes is wrong").into());
        }
    }
    let close = worker.close(server, 0);
    worker.wait_for(close).result?;
    println!("client {}: all {} echoes are right", process::id(), lengths.count());
    Ok(())
}

fn demonstrate() -> Result {
    let mut server = Server::start("127.0.0.1:0")?;
    let mut command = Command::new(env::current_exe()?);
    command.args(["client", &server.host_port]);
    let children = (0..4).map(|_| command.spawn()).collect::<result::Result<Vec<_>, _>>()?;

    // A waker lets another thread end the server's sleep.
    let (waker, (report, reports)) = (server.worker.waker(), mpsc::channel());
    thread::spawn(move || {
        let mut ends = children.into_iter().map(|mut child| child.wait());
        _ = report.send(ends.all(|end| end.is_ok_and(|status| status.success())));
        waker.wake();
    });
    let all_succeeded = loop {
        server.turn();
        if let Ok(verdict) = reports.try_recv() {
            break verdict;
        }
    };
    if !all_succeeded {
        return Err("a client failed".into());
    }
    while server.clients > 0 {
        server.turn();
    }
    Ok(())
}
