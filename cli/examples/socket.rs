//! A plain `TcpStream` on loopback, for `benchmarks/compare` to set beside Selvedge's streams.
//!
//! ```text
//! socket ping-pong|flood blocking|polling SIZE COUNT -p PORT [HOST]
//! ```
//!
//! Without a host it serves one client. It uses only `std`, so that `rustc` alone can build it.

use std::error::Error;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::Instant;

const USAGE: &str = "usage: socket ping-pong|flood blocking|polling SIZE COUNT -p PORT [HOST]";

/// A socket whose calls are repeated until they do something. A blocking one's always do.
struct Insistent(TcpStream);

fn insist(mut call: impl FnMut() -> io::Result<usize>) -> io::Result<usize> {
    loop {
        match call() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            result => return result,
        }
    }
}

impl Read for Insistent {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        insist(|| self.0.read(buffer))
    }
}

impl Write for Insistent {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        insist(|| self.0.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

struct Side<'a> {
    socket: Insistent,
    message: &'a mut [u8],
    leads: bool,
    ping_pong: bool,
}

impl Side<'_> {
    /// Moves `len` bytes from the leader, or else to it.
    fn carry(&mut self, from_leader: bool, len: usize) -> io::Result<()> {
        let bytes = &mut self.message[..len];
        if from_leader == self.leads {
            self.socket.write_all(bytes)
        } else {
            self.socket.read_exact(bytes)
        }
    }

    /// Gives the number of messages, once the leader knows that they have all been read.
    fn pass(&mut self, count: u64) -> io::Result<u64> {
        let size = self.message.len();
        for _ in 0..count {
            self.carry(true, size)?;
            if self.ping_pong {
                self.carry(false, size)?;
            }
        }
        if self.ping_pong { Ok(2 * count) } else { self.carry(false, 1).map(|()| count) }
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let words: Vec<&str> = words.iter().map(String::as_str).collect();
    let [
        pattern @ ("ping-pong" | "flood"),
        waiting @ ("blocking" | "polling"),
        size,
        count,
        "-p",
        port,
        ref host @ ..,
    ] = words[..]
    else {
        return Err(USAGE.into());
    };
    let (size, count, port): (usize, u64, u16) = (size.parse()?, count.parse()?, port.parse()?);
    if size == 0 {
        return Err("a byte stream has no empty messages; give a size of 1 or more".into());
    }
    let socket = match host {
        [] => TcpListener::bind((Ipv4Addr::LOCALHOST, port))?.accept()?.0,
        [host] => TcpStream::connect((*host, port))?,
        _ => return Err(USAGE.into()),
    };
    socket.set_nodelay(true)?;
    socket.set_nonblocking(waiting == "polling")?;

    // One warm, page-aligned buffer, as in `selvedge bench`.
    let mut memory = vec![1; size + 4096];
    let start = memory.as_ptr().align_offset(4096);
    let (message, leads) = (&mut memory[start..start + size], !host.is_empty());
    let mut side =
        Side { socket: Insistent(socket), message, leads, ping_pong: pattern == "ping-pong" };
    side.pass(count / 4 + 1)?;
    let began = Instant::now();
    let messages = side.pass(count)?;
    println!("messages={messages} seconds={}", began.elapsed().as_secs_f64());
    Ok(())
}
