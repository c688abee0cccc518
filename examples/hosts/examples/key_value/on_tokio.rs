//! The two ways to run a worker under tokio.

use std::io;
use std::os::fd::AsFd;

use anyhow::Result;
use selvedge::{Address, Context, Driver, Engine, Handle, Worker};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use crate::client;

/// Drives a worker from a task, which sleeps in tokio's reactor.
pub fn spawn_driver(worker: Worker) -> io::Result<Handle> {
    let driver = Driver::new(worker);
    let handle = driver.handle();
    let fd = driver.as_fd().try_clone_to_owned()?;
    // SAFETY: an `OwnedFd` stays open, and the same, for as long as tokio has it.
    let fd = unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }?;
    tokio::spawn(driver.run(move |cx| fd.poll_read_ready(cx).map_ok(|mut fd| fd.clear_ready())));
    Ok(handle)
}

#[tokio::main(flavor = "current_thread")]
pub async fn with_driver(name: &str, server: &Address) -> Result<()> {
    client::exercise(name, spawn_driver(Context::new()?.worker()?)?, server).await
}

#[tokio::main(flavor = "current_thread")]
pub async fn with_engine(name: &str, server: &Address) -> Result<()> {
    let engine = Engine::new(&Context::new()?)?;
    client::exercise(name, engine.handle(), server).await
}
