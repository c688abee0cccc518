//! The sides of the race.

use std::time::Duration;

use anyhow::Result;
use rustix::time::{ClockId, clock_gettime};
use selvedge::{Context, Driver, Engine, Handle};

use crate::rows::Row;

pub const PORT: u16 = 1;
pub const ECHO: u16 = 1;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Side {
    Sockets,
    Shm,
    Tcp,
}

impl Side {
    pub fn name(self) -> &'static str {
        ["sockets", "shm", "tcp"][self as usize]
    }

    /// Selvedge with its default settings, unless this side is the sockets.
    pub fn start(self, row: &Row) -> Result<Option<(Handle, Option<Engine>)>> {
        if self == Self::Sockets {
            return Ok(None);
        }
        let context = Context::builder().force("transports", self.name()).force("devices", "lo");
        let context = context.build()?;
        if row.has_engine {
            let engine = Engine::new(&context)?;
            return Ok(Some((engine.handle(), Some(engine))));
        }
        let driver = Driver::new(context.worker()?);
        let handle = driver.handle();
        tokio::spawn(driver.run_on_tokio());
        Ok(Some((handle, None)))
    }
}

/// Of all this process's threads.
pub fn processor_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().expect("it is not negative")
}
