//! The two ways to run a worker under smol.

use std::os::fd::AsFd;

use anyhow::Result;
use selvedge::{Address, Context, Driver, Engine};
use smol::{Async, future};

use crate::client;

pub fn with_driver(name: &str, server: &Address) -> Result<()> {
    let driver = Driver::new(Context::new()?.worker()?);
    let work = client::exercise(name, driver.handle(), server);
    let fd = Async::new(driver.as_fd().try_clone_to_owned()?)?;
    // smol never drops its global tasks, so a driver that was spawned would not close its links.
    let drive = async { Ok(driver.run(|cx| fd.poll_readable(cx)).await?) };
    smol::block_on(future::or(work, drive))
}

pub fn with_engine(name: &str, server: &Address) -> Result<()> {
    let engine = Engine::new(&Context::new()?)?;
    smol::block_on(client::exercise(name, engine.handle(), server))
}
