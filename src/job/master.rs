//! Ranks with no launcher to ask meet at rank 0's `MASTER_ADDR:MASTER_PORT`.
//!
//! They meet on workers of their own, which end with the meeting, so the program's worker gets no
//! link, message or event from it. Every message is sealed under the key.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use rustix::process::{Resource, getrlimit};
use selvedge_core::error;
use selvedge_topology::host::Policy;
use selvedge_transports::names::HostName;
use selvedge_transports::stack::with_large_stack;
use selvedge_transports::{Config, Host, Key};

use super::environment::{Seat, invalid};
use super::patience::Patience;
use super::table;
use crate::settings::{STREAM_BUFFERS, Tuning};
use crate::{
    Address, Completion, Envelope, Error, ErrorKind, Event, Job, Peer, Request, Selector,
    Transport, Worker,
};

/// To rank 0: a rank, its size and its address, between spaces.
const ARRIVAL: u64 = 0;
/// From rank 0: all the addresses.
const TABLE: u64 = 1;
/// From rank 0: why there is no job.
const FAILURE: u64 = 2;

const DESCRIPTORS_PER_RANK: u64 = 2;
const DESCRIPTORS_BESIDES: u64 = 32;
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

pub(super) struct Meeting<'a, 'w> {
    worker: Box<Worker>,
    key: Key,
    seat: Seat,
    host_port: String,
    /// Where rank 0 tries to listen, in order.
    doors: Vec<String>,
    patience: &'a mut Patience<'w>,
}

impl<'a, 'w> Meeting<'a, 'w> {
    pub fn new(
        config: Config,
        (host, port): (&str, u16),
        seat: Seat,
        patience: &'a mut Patience<'w>,
    ) -> Result<Self, Error> {
        let is_loopback = HostName::parse(host).is_ok_and(|host| host.is_loopback());
        if config.key.is_none() && !config.allow_keyless && !is_loopback {
            return Err(invalid(format!(
                "ranks that meet at MASTER_ADDR {host} need a key; give them all the same \
                 SELVEDGE_KEY, such as the output of `openssl rand -hex 32`"
            )));
        }
        let host_port =
            if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
        // On its own host a name often means loopback, and a service's address is no interface's.
        let doors = match is_loopback || config.devices == ["lo"] {
            true => vec![host_port.clone()],
            false => vec![format!("[::]:{port}"), format!("0.0.0.0:{port}")],
        };
        let key = config.key.clone().unwrap_or_default();
        let worker = with_large_stack(|| plain_worker(config).map(Box::new))?;
        Ok(Self { worker, key, seat, host_port, doors, patience })
    }

    pub fn hold(mut self, own: &Address) -> Result<Job, Error> {
        let table = if self.seat.rank == 0 { self.lead(own) } else { self.attend(own) }?;
        table::unpack(&table, self.seat)
    }

    fn seal(&self, text: &str) -> Result<Bytes, Error> {
        self.key.seal(text.as_bytes()).map(Bytes::from)
    }

    fn open(&self, message: Completion) -> Option<String> {
        String::from_utf8(self.key.open(&message.buffer.into_vec())?).ok()
    }

    fn finish(&mut self, request: Request) -> Option<Completion> {
        self.patience.until(|timeout| {
            let is_done = |worker: &mut Worker| !worker.network.protocol.is_pending(request);
            self.worker.wait_until(Some(timeout), is_done).then(|| self.worker.wait_for(request))
        })
    }

    fn attend(&mut self, own: &Address) -> Result<String, Error> {
        let leader = self.reach_leader()?;
        let Seat { rank, size } = self.seat;
        let arrival = self.seal(&format!("{rank} {size} {}", own.to_text()))?;
        self.worker.send(Envelope::new(leader, ARRIVAL), arrival, 0);
        let request = self.worker.receive_vec(Selector::any().from(leader), 0);
        let reply = self.finish(request).ok_or_else(|| self.patience.ran_out("the other ranks"))?;
        let failed = |why: &str| error::new(ErrorKind::PeerFailed, why);
        let tag = reply.result.as_ref().map(|status| status.tag).map_err(|cause| {
            failed(&format!("rank 0 left before the job had formed ({cause}); see its output"))
        })?;
        match (tag, self.open(reply)) {
            (TABLE, Some(table)) => Ok(table),
            (FAILURE, Some(why)) => Err(failed(&format!("rank 0 could not form the job: {why}"))),
            _ => Err(failed("what listens at MASTER_PORT is not rank 0; choose a free port")),
        }
    }

    /// Rank 0 may not have started yet, and its name may not resolve until it has.
    fn reach_leader(&mut self) -> Result<Peer, Error> {
        let (mut pause, mut why) =
            (Duration::from_millis(1), "nothing answers, or the name server is slow".to_owned());
        loop {
            let dial = self.worker.dial(&self.host_port, 0);
            match self.finish(dial).map(|dial| dial.result) {
                Some(Ok(status)) => return Ok(status.peer),
                Some(Err(cause)) if cause.kind() == ErrorKind::Unreachable => {
                    why = cause.to_string()
                }
                Some(Err(cause)) => {
                    return Err(error::new(cause.kind(), format!("cannot join rank 0: {cause}")));
                }
                None => break,
            }
            if !self.patience.pause(pause) {
                break;
            }
            pause = (2 * pause).min(LONGEST_PAUSE);
        }
        Err(self.patience.ran_out(&format!("rank 0 at {} ({why})", self.host_port)))
    }

    fn lead(&mut self, own: &Address) -> Result<String, Error> {
        self.listen()?;
        let mut roll = Roll::default();
        roll.addresses.insert(0, own.to_text());
        let table = self.gather(&mut roll);
        // A rank that joins again at once must find the next meeting, and not this one.
        self.worker.stop_listening();
        let (tag, reply) = match &table {
            Ok(table) => (TABLE, self.seal(table)?),
            Err(why) => (FAILURE, self.seal(&why.to_string())?),
        };
        let send = |&peer| self.worker.send(Envelope::new(peer, tag), reply.clone(), 0);
        for request in roll.ranks.keys().map(send).collect::<Vec<_>>() {
            // A rank that has died since is found out when it is first used.
            drop(self.finish(request));
        }
        table
    }

    fn listen(&mut self) -> Result<(), Error> {
        let needed = DESCRIPTORS_PER_RANK * self.seat.size as u64 + DESCRIPTORS_BESIDES;
        if let Some(limit) = getrlimit(Resource::Nofile).current.filter(|&limit| limit < needed) {
            let text = format!(
                "rank 0 needs {needed} descriptors to meet {} ranks, and may have {limit}; raise \
                 the limit with `ulimit -n`",
                self.seat.size
            );
            return Err(error::new(ErrorKind::System, text));
        }
        let (mut why, mut os_error) = (String::new(), None);
        for door in &self.doors {
            let bound = self.worker.begin_listening(door);
            let found = self.patience.until(|timeout| {
                self.worker.wait_until(Some(timeout), |_| bound.get().is_some());
                bound.get()
            });
            match found.ok_or_else(|| self.patience.ran_out(&format!("the lookup of {door}")))? {
                Ok(_) => return Ok(()),
                Err(cause) => (why, os_error) = (cause.to_string(), cause.raw_os_error()),
            }
        }
        Err(error::system(os_error, format!("rank 0 cannot use MASTER_PORT: {why}")))
    }

    fn gather(&mut self, roll: &mut Roll) -> Result<String, Error> {
        while roll.addresses.len() < self.seat.size {
            self.worker.receive_vec(Selector::tag(ARRIVAL), 0);
            let arrival = self.patience.until(|timeout| {
                self.worker.wait(Some(timeout));
                let loss = std::iter::from_fn(|| self.worker.next_event())
                    .find_map(|event| roll.loss(&event));
                loss.map(Err).or_else(|| self.worker.next_completion().map(Ok))
            });
            let arrival =
                arrival.ok_or_else(|| self.patience.ran_out(&roll.absent(self.seat.size)))??;
            let peer = arrival.result.as_ref().map_err(Error::clone)?.peer;
            // Anything else is from a program that has the key and dialled the wrong port.
            if let Some(text) = self.open(arrival) {
                roll.enter(peer, &text, self.seat.size)?;
            }
        }
        Ok(table::pack(&std::mem::take(&mut roll.addresses).into_values().collect::<Vec<_>>()))
    }
}

/// A worker with a secret of its own, which uses none of the job's ports, adapters or rings.
fn plain_worker(config: Config) -> Result<Worker, Error> {
    let config = Config {
        transports: vec![Transport::Epoll],
        // It is reached only at the port that it listens on by name.
        devices: Vec::new(),
        advertise: vec![std::net::Ipv4Addr::LOCALHOST.into()],
        ports: None,
        socket_dir: None,
        ..config
    };
    let tuning = Tuning {
        budget: 1 << 20,
        stream_buffer: *STREAM_BUFFERS.start(),
        pin: Policy::Off,
        spin: Some(Duration::ZERO),
        linger: config.peer_timeout,
        join_timeout: Duration::ZERO,
    };
    Worker::new(Arc::new(Host::new(config, Box::new(|_| 0))?), Arc::default(), &tuning, None)
}

/// The ranks that have arrived.
#[derive(Default)]
struct Roll {
    ranks: HashMap<Peer, usize>,
    addresses: BTreeMap<usize, String>,
}

impl Roll {
    fn enter(&mut self, peer: Peer, arrival: &str, our_size: usize) -> Result<(), Error> {
        let mut words = arrival.split(' ');
        let mut number = || words.next()?.parse().ok();
        let seat = number().zip(number()).and_then(|(rank, size)| Seat::new(rank, size));
        let (Seat { rank, size }, address) = seat.zip(words.next()).ok_or_else(|| {
            invalid(
                "a rank's arrival cannot be read; give all ranks one release of Selvedge".into(),
            )
        })?;
        self.ranks.insert(peer, rank);
        if size != our_size {
            return Err(invalid(format!(
                "WORLD_SIZE is {our_size} at rank 0 and {size} at rank {rank}; give all ranks the \
                 same, and each job its own MASTER_PORT"
            )));
        }
        if self.addresses.insert(rank, address.into()).is_some() {
            return Err(invalid(format!(
                "two processes have RANK {rank}; give each its own, and each job its own \
                 MASTER_PORT"
            )));
        }
        Ok(())
    }

    fn loss(&self, event: &Event) -> Option<Error> {
        let (Event::Closed { peer, .. } | Event::Failed { peer, .. }) = event else { return None };
        let rank = self.ranks.get(peer)?;
        let text = format!("rank {rank} left before the job had formed; see its output");
        Some(error::new(ErrorKind::PeerFailed, text))
    }

    fn absent(&self, size: usize) -> String {
        let first = (0..size).find(|rank| !self.addresses.contains_key(rank)).unwrap_or(0);
        match size - self.addresses.len() - 1 {
            0 => format!("rank {first}"),
            more => format!("rank {first} and {more} more"),
        }
    }
}
