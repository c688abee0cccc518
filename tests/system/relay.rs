//! A relay on loopback that sees, and may change, what crosses it.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

/// Is given what a connection's dialler sends, and how much it has sent before.
pub type Meddler = fn(&mut Vec<u8>, usize);

pub struct Relay {
    pub port: u16,
    pub connections: Arc<AtomicUsize>,
    /// All that the diallers have sent.
    pub seen: Arc<Mutex<Vec<u8>>>,
}

fn pump(
    mut from: TcpStream,
    mut to: TcpStream,
    mut look: impl FnMut(&mut Vec<u8>) + Send + 'static,
) {
    std::thread::spawn(move || {
        let mut room = vec![0; 1 << 16];
        while let Ok(len @ 1..) = from.read(&mut room) {
            let mut bytes = room[..len].to_vec();
            look(&mut bytes);
            if to.write_all(&bytes).is_err() {
                break;
            }
        }
        [from, to].iter().for_each(|socket| _ = socket.shutdown(Shutdown::Both));
    });
}

impl Relay {
    /// Deals connections to the ports in turn, and meddles with the first.
    pub fn new(ports: Vec<u16>, meddle: Meddler) -> Self {
        let door = TcpListener::bind("127.0.0.1:0").unwrap();
        let (connections, seen) = Default::default();
        let relay = Self { port: door.local_addr().unwrap().port(), connections, seen };
        let (connections, seen) = (relay.connections.clone(), relay.seen.clone());
        std::thread::spawn(move || {
            for near in door.incoming().flatten() {
                let number = connections.fetch_add(1, SeqCst);
                let Ok(far) = TcpStream::connect(("127.0.0.1", ports[number % ports.len()])) else {
                    continue;
                };
                [&near, &far].iter().for_each(|socket| socket.set_nodelay(true).unwrap());
                pump(far.try_clone().unwrap(), near.try_clone().unwrap(), |_| {});
                let (seen, mut count) = (seen.clone(), 0);
                pump(near, far, move |bytes| {
                    seen.lock().unwrap().extend(&*bytes);
                    let before = count;
                    count += bytes.len();
                    if number == 0 {
                        meddle(bytes, before);
                    }
                });
            }
        });
        relay
    }
}
