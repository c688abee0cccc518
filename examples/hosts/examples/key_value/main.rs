//! A key-value service made of active messages. One server on tokio has four clients, which run
//! the same code on tokio and on smol, each with an `Engine` and with a `Driver`.
//!
//! ```sh
//! cargo run --release -p selvedge-hosts --example key_value
//! ```

mod client;
mod on_smol;
mod on_tokio;
mod server;

use std::{env, fs, io};

use anyhow::{Result, bail};
use selvedge::Address;
use selvedge_hosts::Process;

/// The handlers. Each takes the key as its header. An empty value is the same as none.
const PUT: u16 = 1;
const GET: u16 = 2;
const WAIT: u16 = 3;
/// The server declines a value that is longer.
const LONGEST_VALUE: usize = 4 << 20;

type RunClient = fn(name: &str, server: &Address) -> Result<()>;

const CLIENTS: [(&str, RunClient); 4] = [
    ("tokio-engine", on_tokio::with_engine),
    ("tokio-driver", on_tokio::with_driver),
    ("smol-engine", on_smol::with_engine),
    ("smol-driver", on_smol::with_driver),
];

fn main() -> Result<()> {
    let Some(role) = env::args().nth(1) else { return demonstrate() };
    match CLIENTS.iter().find(|(name, _)| *name == role) {
        Some((name, run)) => run(name, &io::read_to_string(io::stdin())?.trim().parse()?),
        None if role == "serve" => server::run(),
        None => bail!("key_value takes no arguments"),
    }
}

fn demonstrate() -> Result<()> {
    let mut server = Process::start(&["serve"])?;
    let address = server.hear()?;
    let mut clients = Vec::new();
    for (name, _) in CLIENTS {
        let mut client = Process::start(&[name])?;
        client.tell(&address)?;
        clients.push(client);
    }
    clients.into_iter().try_for_each(Process::finish)?;
    Ok(server.finish()?)
}

fn thread_count() -> io::Result<usize> {
    Ok(fs::read_dir("/proc/self/task")?.count())
}
