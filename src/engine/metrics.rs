//! A worker's metrics, from any thread.

use super::{Handle, Operation};
use crate::Error;
use crate::metrics::Metrics;

impl Handle {
    /// See [`Worker::metrics`](crate::Worker::metrics).
    pub fn metrics(&self) -> Operation<Result<Metrics, Error>> {
        self.ask(|worker| Ok(worker.metrics()))
    }
}
