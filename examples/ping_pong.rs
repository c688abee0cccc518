//! Bounces a short message between two processes, and prints the mean round trip.
//!
//! ```sh
//! cargo run --release --example ping_pong
//! SELVEDGE_TRANSPORTS=tcp cargo run --release --example ping_pong
//! ```

use std::error::Error;
use std::io::{self, Write};
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};
use std::{env, result};

use selvedge::{Address, Context, Envelope, Selector};

type Result<T = ()> = result::Result<T, Box<dyn Error>>;

const HELLO: u64 = 0;
const BALL: u64 = 1;
const ROUNDS: u32 = 10_000;

fn main() -> ExitCode {
    let result = match env::args().nth(1).as_deref() {
        None => ping(),
        Some("pong") => pong(),
        Some(_) => Err("it takes no arguments".into()),
    };
    if let Err(error) = result {
        eprintln!("ping_pong: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn ping() -> Result {
    let mut worker = Context::new()?.worker()?;

    // An address holds a secret, so it goes through a pipe: anyone can read a command line.
    let mut child = Command::new(env::current_exe()?).arg("pong").stdin(Stdio::piped()).spawn()?;
    let address = worker.address().to_text();
    child.stdin.take().ok_or("no pipe to the second process")?.write_all(address.as_bytes())?;

    // Until there is a link, nothing would tell us if the other process died.
    let hello = Selector::tag(HELLO).deadline(Instant::now() + Duration::from_secs(60));
    let peer = worker.receive_blocking(hello, &mut [])?.peer;
    if let Some(path) = worker.path(peer) {
        println!("path: {path}");
    }

    let start = Instant::now();
    for round in 0..ROUNDS {
        let mut ball = [0; 4];
        worker.send_blocking(Envelope::new(peer, BALL), &round.to_le_bytes())?;
        worker.receive_blocking(Selector::tag(BALL).from(peer), &mut ball)?;
        assert_eq!(u32::from_le_bytes(ball), round);
    }
    println!("mean of {ROUNDS} round trips: {:.2?}", start.elapsed() / ROUNDS);

    drop(worker);
    if !child.wait()?.success() {
        return Err("the second process failed".into());
    }
    Ok(())
}

fn pong() -> Result {
    let address: Address = io::read_to_string(io::stdin())?.parse()?;
    let mut worker = Context::new()?.worker()?;
    let peer = worker.peer(&address);
    worker.send_blocking(Envelope::new(peer, HELLO), &[])?;

    let mut ball = [0; 4];
    for _ in 0..ROUNDS {
        worker.receive_blocking(Selector::tag(BALL).from(peer), &mut ball)?;
        worker.send_blocking(Envelope::new(peer, BALL), &ball)?;
    }
    Ok(())
}
