//! The two ways to run a worker under tokio.

use anyhow::Result;
use selvedge::{Address, Context, Driver, Engine, Handle, Worker};

use crate::client;

/// Drives a worker from a task, which sleeps in tokio's reactor.
pub fn spawn_driver(worker: Worker) -> Handle {
    let driver = Driver::new(worker);
    let handle = driver.handle();
    tokio::spawn(driver.run_on_tokio());
    handle
}

#[tokio::main(flavor = "current_thread")]
pub async fn with_driver(name: &str, server: &Address) -> Result<()> {
    client::exercise(name, spawn_driver(Context::new()?.worker()?), server).await
}

#[tokio::main(flavor = "current_thread")]
pub async fn with_engine(name: &str, server: &Address) -> Result<()> {
    let engine = Engine::new(&Context::new()?)?;
    client::exercise(name, engine.handle(), server).await
}
