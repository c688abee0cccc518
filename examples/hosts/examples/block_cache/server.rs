//! The server. It hands out leases, and never touches a block's bytes.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Duration;

use anyhow::Result;
use selvedge::{Caller, Context, Engine, Handle, Peer, Region, Rights, Selector};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use crate::index::Index;
use crate::wire::{BATCH, BLOCK, DONE, READ, WRITE, decode, encode};

const SLOTS: usize = 256;
const LEASE: Duration = Duration::from_secs(2);
/// Calls past this many are declined, and their clients try again.
const MOST_WAITING: usize = 1024;

struct Call {
    kind: u16,
    peer: Peer,
    caller: Caller,
    blocks: Vec<u64>,
}

struct Lease {
    peer: Peer,
    slots: Vec<u64>,
    /// The blocks that are being written.
    written: Vec<u64>,
    expiry: Instant,
}

struct Server {
    handle: Handle,
    pool: Region,
    index: Index,
    leases: HashMap<u64, Lease>,
    last_lease: u64,
    /// Writes that wait for free slots.
    waiting: VecDeque<Call>,
    shut_out: HashSet<Peer>,
}

pub async fn run(host_port: &str) -> Result<()> {
    let context = Context::new()?;
    let engine = Engine::new(&context)?;
    let (handle, (sender, mut calls)) = (engine.handle(), mpsc::channel(MOST_WAITING));
    for kind in [READ, WRITE] {
        let sender = sender.clone();
        let handler = handle.set_handler(kind, move |_, message| {
            let blocks = message.payload().map(decode).filter(|it| it.len() <= BATCH);
            if let (Some(blocks), Ok(place)) = (blocks, sender.try_reserve())
                && let Some(caller) = message.promise_reply()
            {
                place.send(Call { kind, peer: message.peer(), caller, blocks });
            }
        });
        handler.await?;
    }
    let pool =
        context.register_region(&mut vec![0; SLOTS * BLOCK], Rights::READ | Rights::WRITE)?;
    println!("{}", handle.listen(host_port).await?);

    let (leases, last_lease, waiting, shut_out) = Default::default();
    let index = Index::new(SLOTS);
    let mut server = Server { handle, pool, index, leases, last_lease, waiting, shut_out };
    let mut returned = server.handle.receive(Selector::tag(DONE), vec![0; 8]);
    loop {
        let expiry = server.leases.values().map(|lease| lease.expiry).min();
        tokio::select! {
            // A client returns one lease before it asks for the next.
            biased;
            done = &mut returned => {
                returned = server.handle.receive(Selector::tag(DONE), vec![0; 8]);
                if let (Ok(status), &[id]) = (done.result, &decode(&done.buffer.into_vec())[..]) {
                    server.take_back(status.peer, id);
                }
            }
            () = sleep_until(expiry.unwrap_or_else(Instant::now)), if expiry.is_some() => {
                server.expire().await?;
            }
            Some(call) = calls.recv(), if server.waiting.len() < MOST_WAITING => {
                server.admit(call).await?;
            }
        }
        server.grant_writes().await?;
    }
}

impl Server {
    async fn admit(&mut self, call: Call) -> Result<()> {
        if call.kind == WRITE {
            self.waiting.push_back(call);
            return Ok(());
        }
        let slots = self.index.find(&call.blocks);
        self.grant(Call { blocks: Vec::new(), ..call }, slots).await
    }

    async fn grant_writes(&mut self) -> Result<()> {
        while let Some(slots) =
            self.waiting.front().and_then(|it| self.index.reserve(it.blocks.len()))
            && let Some(call) = self.waiting.pop_front()
        {
            self.grant(call, slots).await?;
        }
        Ok(())
    }

    async fn grant(
        &mut self,
        Call { peer, caller, blocks, .. }: Call,
        slots: Vec<u64>,
    ) -> Result<()> {
        // A client has one lease at a time, so one that asks again has given up the last.
        if self.shut_out.remove(&peer) && self.handle.readmit(&self.pool, peer).await.is_err() {
            eprintln!("block_cache: {peer:?} has gone");
        }
        self.last_lease += 1;
        let head = [self.pool.key().to_bits(), self.last_lease];
        self.handle.reply(caller, encode(&[&head[..], &slots].concat()));
        let lease = Lease { peer, slots, written: blocks, expiry: Instant::now() + LEASE };
        self.leases.insert(self.last_lease, lease);
        Ok(())
    }

    /// The notification came after the last byte, so the blocks are whole.
    fn take_back(&mut self, peer: Peer, id: u64) {
        if self.leases.get(&id).is_some_and(|lease| lease.peer == peer)
            && let Some(lease) = self.leases.remove(&id)
        {
            self.index.release(&lease.slots, &lease.written);
        }
    }

    /// A client that is only slow could still write, so its slots are reused only once it is shut out.
    async fn expire(&mut self) -> Result<()> {
        let now = Instant::now();
        let expired = Vec::from_iter(self.leases.extract_if(|_, lease| lease.expiry <= now));
        for (_, Lease { peer, slots, .. }) in expired {
            match self.handle.revoke_peer(&self.pool, peer).await.result {
                Ok(_) => _ = self.shut_out.insert(peer),
                // A peer that the worker has forgotten was shut out when its link ended.
                Err(error) => eprintln!("block_cache: {error}"),
            }
            self.index.release(&slots, &[]);
        }
        Ok(())
    }
}
