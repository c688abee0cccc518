//! The client. It names no executor: the worker keeps the deadlines.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use bytes::Bytes;
use selvedge::{Active, Address, Error, ErrorKind, Handle, Peer};

use crate::{GET, LONGEST_VALUE, PUT, WAIT, thread_count};

const PATIENCE: Duration = Duration::from_secs(60);

struct Client {
    handle: Handle,
    server: Peer,
}

/// An answer that is on its way, whether or not it is awaited yet. Dropping it cancels the call.
trait Answer: Future<Output = Result<Vec<u8>, Error>> {}
impl<F: Future<Output = Result<Vec<u8>, Error>>> Answer for F {}

impl Client {
    fn call(&self, id: u16, key: &str, value: Bytes, patience: Duration) -> impl Answer {
        let request = Active::new(self.server, id).header(key.as_bytes());
        let call = self.handle.call(request.deadline(Instant::now() + patience), value);
        async {
            let done = call.await;
            done.result.map(|_| done.buffer.into_vec())
        }
    }

    fn put(&self, key: &str, value: Bytes) -> impl Answer {
        self.call(PUT, key, value, PATIENCE)
    }

    fn get(&self, key: &str) -> impl Answer {
        self.call(GET, key, Bytes::new(), PATIENCE)
    }

    /// Gets a value once there is one.
    fn wait(&self, key: &str, patience: Duration) -> impl Answer {
        self.call(WAIT, key, Bytes::new(), patience)
    }
}

/// Uses each of the service's calls, and checks the answers.
pub async fn exercise(name: &str, handle: Handle, server: &Address) -> Result<()> {
    let client = Client { server: handle.peer(server).await?, handle };

    for len in [1, 1000, 300_000, LONGEST_VALUE] {
        let key = format!("{name}/{len}");
        let value: Bytes = key.bytes().cycle().take(len).collect();
        ensure!(client.get(&key).await?.is_empty(), "{key} has a value too soon");
        let waiting = client.wait(&key, PATIENCE);
        client.put(&key, value.clone()).await?;
        ensure!(client.get(&key).await? == value, "{key} has the wrong value");
        ensure!(waiting.await? == value, "the wait for {key} got the wrong value");
    }

    let too_long = client.put("too long", vec![0; LONGEST_VALUE + 1].into()).await;
    let error = too_long.err().context("an over-long value was taken")?;
    ensure!(error.kind() == ErrorKind::Declined, error);
    println!("{name}: an over-long value: {error}");

    let in_vain = client.wait("never put", Duration::from_millis(20)).await;
    let error = in_vain.err().context("a value came from nowhere")?;
    ensure!(error.kind() == ErrorKind::TimedOut, error);
    println!("{name}: a wait in vain: {error}");

    let path = client.handle.path(client.server).await?.context("no link")?;
    println!("{name}: reaches {path}");
    println!("{name}: every answer is right; threads: {}", thread_count()?);
    Ok(())
}
