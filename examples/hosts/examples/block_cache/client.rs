//! The client. Each batch is one call for a lease, and one list whose notification returns it.

use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use selvedge::{
    Access, AccessList, Active, Buffer, Context, Envelope, Handle, Peer, Piece, RemoteKey,
};

use crate::wire::{BATCH, BLOCK, DONE, MISSING, READ, WRITE, decode, encode};

/// How long a batch is tried again, through a restart or a lost lease.
const PATIENCE: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(50);

pub struct Client {
    handle: Handle,
    host_port: String,
    server: Option<Peer>,
    /// Registered once. An operation has it until that ends.
    pool: Buffer,
}

pub struct Lease {
    place: Access,
    id: u64,
    slots: Vec<u64>,
}

impl Client {
    pub fn new(context: &Context, handle: Handle, host_port: &str) -> Result<Self> {
        let pool = context.register(vec![0_u8; BATCH * BLOCK])?.into();
        Ok(Self { handle, host_port: host_port.into(), server: None, pool })
    }

    /// Where a batch's blocks are stored from, and loaded to.
    pub fn blocks_mut(&mut self) -> impl Iterator<Item = &mut [u8]> {
        self.pool.as_mut_slice().unwrap_or_default().chunks_mut(BLOCK)
    }

    pub async fn store(&mut self, ids: &[u64]) -> Result<()> {
        self.persist(WRITE, ids).await.map(drop)
    }

    /// Says which of the blocks the cache had.
    pub async fn load(&mut self, ids: &[u64]) -> Result<Vec<bool>> {
        self.persist(READ, ids).await
    }

    async fn persist(&mut self, kind: u16, ids: &[u64]) -> Result<Vec<bool>> {
        ensure!(ids.len() <= BATCH, "a batch has at most {BATCH} blocks");
        let give_up = Instant::now() + PATIENCE;
        loop {
            match self.transfer(kind, ids).await {
                Err(_) if Instant::now() < give_up => tokio::time::sleep(PAUSE).await,
                result => return result.context("the cache stays out of reach"),
            }
            // Dialling gives the same link while that lives, and a new one after a restart.
            self.server = None;
        }
    }

    pub async fn lease(&mut self, kind: u16, ids: &[u64]) -> Result<Lease> {
        let server = match self.server {
            Some(server) => server,
            None => *self.server.insert(self.handle.dial(&self.host_port).await.result?.peer),
        };
        let deadline = Instant::now() + PATIENCE;
        let reply =
            self.handle.call(Active::new(server, kind).deadline(deadline), encode(ids)).await;
        reply.result?;
        let [key, id, slots @ ..] = &decode(&reply.buffer.into_vec())[..] else {
            bail!("the server's reply is too short");
        };
        let place = Access::new(server, RemoteKey::from_bits(*key), 0).deadline(deadline);
        Ok(Lease { place, id: *id, slots: slots.into() })
    }

    async fn transfer(&mut self, kind: u16, ids: &[u64]) -> Result<Vec<bool>> {
        let Lease { place, id, slots } = self.lease(kind, ids).await?;
        let piece =
            |(at, &slot)| Piece { local: at * BLOCK, remote: slot * BLOCK as u64, len: BLOCK };
        let pieces = slots.iter().enumerate().filter(|(_, slot)| **slot != MISSING).map(piece);
        let server = self.server.context("a lease has a server")?;
        let list =
            AccessList::from_iter(pieces).then_send(Envelope::new(server, DONE), encode(&[id]));
        let pool = std::mem::take(&mut self.pool);
        let done = match kind {
            WRITE => self.handle.put_list(place, pool, list).await,
            _ => self.handle.get_list(place, pool, list).await,
        };
        self.pool = done.buffer;
        done.result?;
        Ok(slots.iter().map(|&slot| slot != MISSING).collect())
    }
}
