//! What the two sides say to each other between measurements.

use anyhow::{Context as _, Result};
use selvedge::{Address, Envelope, Peer, Selector, Worker};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::options::{Buffers, Test};
use super::session::WINDOW;
use super::trial::Trial;

const CHANNEL: u16 = 1;
const LONGEST: usize = 8 << 10;
/// Checked messages need a slot each, and get fewer slots once they would take more than this.
const CHECKED_BYTES: usize = 8 << 20;

/// Asks the follower, over the first link, for a worker that is held to one transport.
/// `None` in its place ends the benchmark.
#[derive(Serialize, Deserialize)]
pub struct Open {
    pub transport: String,
    pub idle_peers: u16,
    pub trial: Option<Trial>,
}

/// The answer to an open: the new worker's address, or why there is none. The follower also sends
/// an error unasked, as its last word.
pub type Opened = Result<String, String>;

/// What the leader says over the link that is measured.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// Starts a row, with engines or regions if its test has any.
    Begin(Pass),
    Run(Pass),
    EndSession,
}

/// One timed or untimed run of messages.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Pass {
    pub test: Test,
    pub size: usize,
    /// For each thread.
    pub count: u64,
    pub threads: u16,
    pub buffers: Buffers,
    pub verify: bool,
}

impl Pass {
    /// How many messages have memory of their own.
    pub fn slots(&self) -> usize {
        let floods = matches!(self.test, Test::Rate | Test::Bandwidth | Test::ActiveRate)
            || matches!(self.test, Test::PutRate | Test::PutBandwidth | Test::GetBandwidth);
        if floods && self.verify { (CHECKED_BYTES / self.size.max(1)).clamp(1, WINDOW) } else { 1 }
    }
}

/// An address is a secret, and no link is encrypted. Between hosts the leader dials instead.
pub fn unless_remote(address: &Address, listens_at: Option<&str>) -> String {
    if listens_at.is_some() { String::new() } else { address.to_text() }
}

pub fn tell(worker: &mut Worker, peer: Peer, message: &impl Serialize) -> Result<()> {
    Ok(worker
        .send_blocking(Envelope::new(peer, 0).channel(CHANNEL), &serde_json::to_vec(message)?)?)
}

pub fn from(peer: Peer) -> Selector {
    anyone().from(peer)
}

pub fn anyone() -> Selector {
    Selector::tag(0).channel(CHANNEL)
}

pub fn hear<T: DeserializeOwned>(worker: &mut Worker, selector: Selector) -> Result<T> {
    let mut buffer = [0; LONGEST];
    let len = worker.receive_blocking(selector, &mut buffer)?.len;
    serde_json::from_slice(&buffer[..len])
        .context("the other side is not this release's selvedge bench")
}
