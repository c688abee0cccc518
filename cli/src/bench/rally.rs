//! The ping-pong that every latency test plays.

use std::time::Instant;

use anyhow::Result;

/// One way to pass numbered messages to and fro.
pub trait Rally {
    /// What is left of a send that has begun. The default is nothing.
    type Sending: Default;

    fn serve(&mut self, number: u64) -> Result<Self::Sending>;

    /// Receives a message, and sees out the send before it.
    fn take(&mut self, number: u64, sending: Self::Sending) -> Result<()>;

    /// Sees out a send that gets no answer.
    fn finish(&mut self, _sending: Self::Sending) -> Result<()> {
        Ok(())
    }
}

/// Adds each round trip's time, in ns, to `trips` while that has room.
#[inline(never)]
pub fn ping(mut rally: impl Rally, count: u64, trips: &mut Vec<u64>) -> Result<()> {
    let mut last = None;
    for number in 0..count {
        let sending = rally.serve(2 * number)?;
        // The clock is read while the message is on its way, where it delays nothing.
        if trips.len() < trips.capacity() {
            let now = Instant::now();
            trips.extend(last.replace(now).map(|last| (now - last).as_nanos() as u64));
        }
        rally.take(2 * number + 1, sending)?;
    }
    Ok(())
}

#[inline(never)]
pub fn pong(mut rally: impl Rally, count: u64) -> Result<()> {
    let mut sending = Default::default();
    for number in 0..count {
        rally.take(2 * number, sending)?;
        sending = rally.serve(2 * number + 1)?;
    }
    rally.finish(sending)
}
