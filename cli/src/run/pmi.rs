//! Serves the PMI-1 wire protocol to the ranks: a store of values, a barrier, and aborts.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;

use rustix::event::epoll::{self, EventData, EventFlags};

/// Long enough that a rank reads several hundred addresses at a time.
const MAX_VALUE: usize = 32 << 10;
const MAX_LINE: usize = MAX_VALUE + 1024;

struct Client {
    /// `None` once the rank has closed it, or has broken the protocol.
    socket: Option<UnixStream>,
    unread: Vec<u8>,
    /// A script may run one program after another as a rank, and each turn has its own store.
    programs: u64,
}

#[derive(Default)]
pub struct Server {
    clients: Vec<Client>,
    values: HashMap<(u64, String), String>,
    /// Names each store at random. An MPI library may name files in `/dev/shm` after it, and a
    /// process id comes round again while those of a killed job are still there.
    names: RandomState,
    at_barrier: Vec<usize>,
    /// A rank that has ended, after which no barrier can be passed.
    ended: Option<usize>,
    abort: Option<Abort>,
}

/// A rank's request to end the job, as from `MPI_Abort`. It gets no reply.
pub struct Abort {
    pub rank: usize,
    pub code: i64,
}

impl Server {
    /// Adds the next rank, whose number is its key in `poller`.
    pub fn add(&mut self, socket: UnixStream, poller: BorrowedFd) -> io::Result<()> {
        socket.set_nonblocking(true)?;
        let key = EventData::new_u64(self.clients.len() as u64);
        epoll::add(poller, &socket, key, EventFlags::IN)?;
        self.clients.push(Client { socket: Some(socket), unread: Vec::new(), programs: 0 });
        Ok(())
    }

    /// Reads once from a rank, and answers. False if there was nothing to read.
    pub fn serve(&mut self, rank: usize) -> bool {
        let (client, mut buffer) = (&mut self.clients[rank], [0; 4096]);
        match client.socket.as_ref().map(|mut socket| socket.read(&mut buffer)) {
            Some(Ok(len @ 1..)) if client.unread.len() <= MAX_LINE => {
                client.unread.extend(&buffer[..len])
            }
            Some(Err(cause)) if cause.kind() == io::ErrorKind::WouldBlock => return false,
            _ => {
                client.socket = None;
                return false;
            }
        }
        while let Some(end) = self.clients[rank].unread.iter().position(|&byte| byte == b'\n') {
            let line: Vec<u8> = self.clients[rank].unread.drain(..=end).collect();
            self.answer(rank, &String::from_utf8_lossy(&line));
        }
        true
    }

    /// Reads what a rank wrote before it ended. Its children may go on writing, hence the bound.
    pub fn drain(&mut self, rank: usize) {
        (0..64).take_while(|_| self.serve(rank)).for_each(drop);
    }

    pub fn take_abort(&mut self) -> Option<Abort> {
        self.abort.take()
    }

    /// Fails the ranks that wait for this one, now or later.
    pub fn note_end(&mut self, rank: usize) {
        self.ended.get_or_insert(rank);
        self.settle_barrier();
    }

    fn answer(&mut self, rank: usize, request: &str) {
        let word = |name: &str| {
            let mut words = request.split_whitespace();
            words.find_map(|word| word.strip_prefix(name)?.strip_prefix('=')).unwrap_or_default()
        };
        let key = (self.clients[rank].programs, word("key").to_owned());
        let reply = match word("cmd") {
            "init" => {
                self.clients[rank].programs += 1;
                let code = if word("pmi_version") == "1" { 0 } else { -1 };
                format!("response_to_init pmi_version=1 pmi_subversion=1 rc={code}")
            }
            "get_maxes" => format!("maxes kvsname_max=256 keylen_max=256 vallen_max={MAX_VALUE}"),
            "get_universe_size" => format!("universe_size size={}", self.clients.len()),
            "get_appnum" => "appnum appnum=0".into(),
            "get_my_kvsname" => {
                format!("my_kvsname kvsname=selvedge-{:016x}", self.names.hash_one(key.0))
            }
            "put" => {
                self.values.insert(key, word("value").into());
                "put_result rc=0".into()
            }
            "get" => match self.values.get(&key) {
                Some(value) => format!("get_result rc=0 value={value}"),
                None => "get_result rc=-1 msg=no_such_key".into(),
            },
            "barrier_in" => {
                self.at_barrier.push(rank);
                return self.settle_barrier();
            }
            "abort" => {
                self.abort
                    .get_or_insert(Abort { rank, code: word("exitcode").parse().unwrap_or(1) });
                return;
            }
            "finalize" => "finalize_ack".into(),
            _ => "error rc=-1 msg=selvedge_run_does_not_serve_this_request".into(),
        };
        self.reply(rank, &reply);
    }

    fn settle_barrier(&mut self) {
        let reply = match self.ended {
            Some(rank) => format!("barrier_out rc=-1 msg=rank_{rank}_ended_without_joining"),
            None if self.at_barrier.len() == self.clients.len() => "barrier_out".into(),
            None => return,
        };
        std::mem::take(&mut self.at_barrier).into_iter().for_each(|rank| self.reply(rank, &reply));
    }

    /// A client reads each reply before it asks again, so its socket always has room.
    fn reply(&mut self, rank: usize, reply: &str) {
        let line = format!("cmd={reply}\n");
        self.clients[rank].socket.take_if(|socket| socket.write_all(line.as_bytes()).is_err());
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::os::fd::AsFd;

    use super::*;

    fn names_told_to_two_ranks() -> [String; 2] {
        let poller = epoll::create(epoll::CreateFlags::CLOEXEC).unwrap();
        let mut server = Server::default();
        [0, 1].map(|rank| {
            let (ours, mut theirs) = UnixStream::pair().unwrap();
            server.add(ours, poller.as_fd()).unwrap();
            theirs.write_all(b"cmd=get_my_kvsname\n").unwrap();
            assert!(server.serve(rank));
            BufReader::new(theirs).lines().next().unwrap().unwrap()
        })
    }

    #[test]
    fn ranks_share_a_store_name_that_no_other_job_of_this_process_id_has() {
        let (first, second) = (names_told_to_two_ranks(), names_told_to_two_ranks());
        assert_eq!(first[0], first[1]);
        assert_ne!(first[0], second[0]);
    }
}
