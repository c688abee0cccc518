//! Copies a file between hosts, in bounded memory and with several chunks in flight.
//!
//! ```sh
//! export SELVEDGE_KEY=...   # the same on both hosts, unless the address is loopback
//! cargo run --release --example file_copy receive 0.0.0.0:7400 copy.bin
//! cargo run --release --example file_copy send the-receiver:7400 original.bin
//! ```
//!
//! The copy gets its name only once it is whole, and never replaces a file. Until then it is a
//! hidden `.partial` file beside that name, which stays only if the receiver itself is killed.

use std::collections::VecDeque;
use std::error::Error;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{self, ExitCode};
use std::{env, result};

use selvedge::{Context, Envelope, Event, Selector};

type Result<T = ()> = result::Result<T, Box<dyn Error>>;

/// A chunk that is shorter than this, or empty, is the last.
const CHUNK_LEN: usize = 1 << 20;
const IN_FLIGHT: usize = 4;

const CHUNK: u64 = 0;
/// The receiver's word that the file is stored. Its immediate data is the length.
const STORED: u64 = 1;

fn main() -> ExitCode {
    let args: Vec<_> = env::args_os().skip(1).collect();
    let result = match args.iter().map(|arg| arg.to_str()).collect::<Vec<_>>()[..] {
        [Some("send"), Some(host_port), _] => send(host_port, args[2].as_ref()),
        [Some("receive"), Some(host_port), _] => receive(host_port, args[2].as_ref()),
        _ => Err("usage: file_copy receive HOST:PORT DEST | send HOST:PORT SOURCE".into()),
    };
    if let Err(error) = result {
        eprintln!("file_copy: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn send(host_port: &str, source: &Path) -> Result {
    let mut file = File::open(source).map_err(cannot("read", source))?;
    if source.is_dir() {
        return Err(format!("{} is a folder; name a file", source.display()).into());
    }
    let mut worker = Context::new()?.worker()?;
    let dial = worker.dial(host_port, 0);
    let peer = worker.wait_for(dial).result?.peer;
    let unconfirmed = |error| format!("the receiver did not confirm the file: {error}");

    let (mut sends, mut total) = (VecDeque::new(), 0);
    loop {
        let mut chunk = Vec::new();
        if sends.len() == IN_FLIGHT
            && let Some(oldest) = sends.pop_front()
        {
            let sent = worker.wait_for(oldest);
            sent.result.map_err(unconfirmed)?;
            chunk = sent.buffer.into_vec();
            chunk.clear();
        }
        chunk.reserve_exact(CHUNK_LEN);
        let len = (&mut file).take(CHUNK_LEN as u64).read_to_end(&mut chunk);
        let len = len.map_err(cannot("read", source))?;
        total += len as u64;
        sends.push_back(worker.send(Envelope::new(peer, CHUNK), chunk, 0));
        if len < CHUNK_LEN {
            break;
        }
    }

    // Waiting for the answer also sees the last sends out.
    let stored = worker.receive_blocking(Selector::tag(STORED).from(peer), &mut []);
    if stored.map_err(unconfirmed)?.immediate != Some(total) {
        return Err("the receiver stored a file of another length".into());
    }
    println!("sent {total} bytes, and the receiver has stored them");
    Ok(())
}

fn receive(host_port: &str, dest: &Path) -> Result {
    if dest.symlink_metadata().is_ok() {
        return Err(format!("{} exists; remove it or choose another name", dest.display()).into());
    }
    // This finds a bad DEST at once. It is not kept, so an interrupted wait leaves nothing.
    drop(Partial::beside(dest)?);
    let mut worker = Context::new()?.worker()?;
    println!("listening on {}", worker.listen(host_port)?);
    let peer = loop {
        match worker.next_event() {
            Some(Event::Arrived { peer, .. }) => break peer,
            Some(_) => {}
            None => _ = worker.wait(None),
        }
    };
    worker.stop_listening();

    // One peer's messages match in order, so the oldest receive always has the next chunk.
    let next = Selector::tag(CHUNK).from(peer);
    let mut receives: VecDeque<_> =
        (0..IN_FLIGHT).map(|_| worker.receive(next, Vec::with_capacity(CHUNK_LEN), 0)).collect();
    let (mut partial, mut total) = (Partial::beside(dest)?, 0);
    while let Some(oldest) = receives.pop_front() {
        let received = worker.wait_for(oldest);
        received.result.map_err(|error| format!("the copy broke off, and was dropped: {error}"))?;
        let chunk = received.buffer.into_vec();
        partial.file.write_all(&chunk).map_err(cannot("write", dest))?;
        total += chunk.len() as u64;
        if chunk.len() < CHUNK_LEN {
            break;
        }
        receives.push_back(worker.receive(next, chunk, 0));
    }
    partial.publish(dest).map_err(cannot("write", dest))?;
    println!("received {total} bytes into {}", dest.display());
    Ok(worker.send_blocking(Envelope::new(peer, STORED).immediate(total), &[])?)
}

/// A file under a passing name, which goes when this is dropped.
struct Partial {
    file: File,
    path: PathBuf,
}

impl Partial {
    fn beside(dest: &Path) -> Result<Self> {
        let path = dest.with_file_name(format!(".file_copy-{}.partial", process::id()));
        Ok(Self { file: File::create_new(&path).map_err(cannot("write", dest))?, path })
    }

    fn publish(self, dest: &Path) -> io::Result<()> {
        self.file.sync_all()?;
        // Unlike a rename, this fails if someone has taken the name meanwhile.
        fs::hard_link(&self.path, dest)
    }
}

impl Drop for Partial {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}

fn cannot(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> String {
    move |error| format!("cannot {verb} {}: {error}", path.display())
}
