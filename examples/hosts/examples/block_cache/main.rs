//! A block cache on tokio. Clients read and write blocks straight in the server's pool, under leases.
//! The server evicts blocks, shuts out a client that outstays a lease, and may be restarted.
//!
//! ```sh
//! cargo run --release -p selvedge-hosts --example block_cache                        # a demonstration
//! cargo run --release -p selvedge-hosts --example block_cache serve 127.0.0.1:7500
//! ```
//!
//! Between hosts, give both sides the same `SELVEDGE_KEY`.

mod client;
mod index;
mod server;
mod wire;

use std::env;

use anyhow::{Result, bail, ensure};
use selvedge::{Context, Engine};
use selvedge_hosts::Process;

use client::Client;
use wire::BLOCK;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args: Vec<String> = env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => demonstrate().await,
        ["serve", host_port] => server::run(host_port).await,
        _ => bail!("usage: block_cache [serve HOST:PORT]"),
    }
}

fn contents(id: u64) -> Vec<u8> {
    id.to_le_bytes().repeat(BLOCK / 8)
}

async fn store(client: &mut Client, ids: std::ops::Range<u64>) -> Result<()> {
    let ids = Vec::from_iter(ids);
    for (&id, block) in ids.iter().zip(client.blocks_mut()) {
        block.copy_from_slice(&contents(id));
    }
    client.store(&ids).await
}

/// How many of the blocks the cache has. Each of those must be right.
async fn count_hits(client: &mut Client, ids: std::ops::Range<u64>) -> Result<usize> {
    let ids = Vec::from_iter(ids);
    client.blocks_mut().for_each(|block| block.fill(0));
    let hits = client.load(&ids).await?;
    for ((&id, block), &is_hit) in ids.iter().zip(client.blocks_mut()).zip(&hits) {
        ensure!(!is_hit || *block == contents(id), "block {id} is wrong");
    }
    Ok(hits.into_iter().filter(|&is_hit| is_hit).count())
}

async fn demonstrate() -> Result<()> {
    let mut server = Process::start(&["serve", "127.0.0.1:0"])?;
    let host_port = server.hear()?;
    let context = Context::new()?;
    let engines = [Engine::new(&context)?, Engine::new(&context)?];
    let [client, idler] =
        engines.each_ref().map(|it| Client::new(&context, it.handle(), &host_port));
    let (mut client, mut idler) = (client?, idler?);

    store(&mut client, 0..200).await?;
    println!("stored 200 blocks: {} hits", count_hits(&mut client, 0..200).await?);
    store(&mut client, 200..400).await?;
    println!("stored 200 more: {} of the first are left", count_hits(&mut client, 0..200).await?);

    // These leases are never used or returned, so the next store has to wait until they have run out.
    idler.lease(wire::WRITE, &Vec::from_iter(1000..1200)).await?;
    store(&mut client, 400..600).await?;
    println!(
        "stored past a client that stalled: {} hits",
        count_hits(&mut client, 400..600).await?
    );
    println!("that client is served again: {} hits", count_hits(&mut idler, 400..600).await?);

    drop(server);
    let mut server = Process::start(&["serve", &host_port])?;
    server.hear()?;
    println!("after a restart: {} hits", count_hits(&mut client, 400..600).await?);
    store(&mut client, 400..600).await?;
    println!("stored again: {} hits", count_hits(&mut client, 400..600).await?);
    Ok(())
}
