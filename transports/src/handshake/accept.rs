//! The acceptor's half of authentication.

use std::time::Instant;

use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use super::attempt::{Attempt, Known, Next, Setback, Step};
use super::auth::Session;
use super::channel::Channel;
use super::connector::Connector;
use super::listeners::Door;
use super::message::{Bytes, Hello, Message};
use crate::Key;
use crate::identity::random;
use crate::os_error::explain;
use crate::roster::Roster;

/// The most sockets that may wait to authenticate, if the process has descriptors to spare.
const MAX_STRANGERS: u64 = 256;
/// Few enough that a crowd at the door leaves time for the handshakes under way.
const ACCEPTS_PER_TURN: usize = 16;

impl Connector {
    pub fn accept(&mut self, listener: u64, roster: &Roster) {
        let most = (getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 4).min(MAX_STRANGERS);
        for turn in 0..ACCEPTS_PER_TURN {
            let (socket, door, from) = match self.listeners.accept(listener) {
                Ok(accepted) => accepted,
                // The kernel wants a free descriptor even when no connection waits.
                Err(cause @ (Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::NOBUFS))
                    if turn == 0 =>
                {
                    if !self.evict_stranger() {
                        self.bear_shortage(listener, cause);
                    }
                    return;
                }
                Err(_) => return,
            };
            self.shortage.end();
            if self.strangers.len() as u64 >= most {
                self.evict_stranger();
            }
            let (id, control) = (self.number(), Channel::new(socket, from.is_none()));
            let mut attempt = Attempt { id, control: Box::new(control), dial: None };
            if attempt.control.watch(&self.poller, id, EventFlags::IN).is_ok() {
                self.strangers.insert(id);
                self.greet(attempt, door, from.is_none_or(|ip| ip.is_loopback()), roster);
            }
        }
    }

    /// Rests the listeners for a while, and after that tells those who wait why they cannot come in.
    fn bear_shortage(&mut self, listener: u64, cause: Errno) {
        let now = Instant::now();
        let turn_away = || {
            let reason = format!("the listener cannot accept a connection: {}", explain(cause));
            let (socket, _, from) = self.listeners.accept(listener).ok()?;
            Some(Channel::new(socket, from.is_none()).refuse(false, reason))
        };
        if !self.shortage.has_lasted(now, cause) || self.shortage.with_spare(turn_away).is_none() {
            self.listeners.pause(now);
        }
    }

    fn evict_stranger(&mut self) -> bool {
        self.strangers.pop_first().and_then(|id| self.attempts.remove(&id)).is_some()
    }

    /// Reads the first message on an accepted socket.
    pub(super) fn greet(
        &mut self,
        mut attempt: Attempt,
        door: Door,
        from_this_host: bool,
        roster: &Roster,
    ) {
        let next = match attempt.control.receive() {
            Ok(None) => Ok(Next::Wait(Step::Hello { door, from_this_host })),
            Ok(Some((Message::Hello(hello), bytes))) => self
                .key_for(&mut attempt.control, door, from_this_host, &hello)
                .and_then(|key| self.challenge(&mut attempt, &bytes, key)),
            Ok(Some((Message::Join { attempt_id, proof }, _))) if attempt.control.unix => {
                self.strangers.remove(&attempt.id);
                return self.on_join(*attempt.control, attempt_id, &proof, roster);
            }
            Ok(Some(_)) => Err(Setback::garbled()),
            Err(setback) => Err(setback),
        };
        // Files belong only with a join, which comes in one piece. A stranger must not pin any.
        attempt.control.files.clear();
        self.settle(attempt, next, roster);
    }

    fn key_for(
        &self,
        channel: &mut Channel,
        door: Door,
        from_this_host: bool,
        hello: &Hello,
    ) -> Result<Key, Setback> {
        let config = &self.host.config;
        let (wrong_worker, reason) = match (door, hello.to, &config.key) {
            (_, Some(to), _) if to == self.id && hello.link != 0 => {
                return self.links.key_of(hello.link).ok_or_else(|| {
                    // The peer counts a link as up a little sooner than this side.
                    let answer = if self.awaits_go() { Message::Busy } else { Message::NoLink };
                    _ = channel.send(&answer.encode());
                    Setback::Disowned
                });
            }
            _ if hello.link != 0 => (true, "another worker listens there"),
            (Door::Address, Some(to), _) if to == self.id => {
                return Ok(Key::new(&self.host.secret));
            }
            (_, Some(_), _) => (true, "another worker listens there"),
            (Door::Address, None, _) => (
                false,
                "that port is a worker's own, and needs its address; dial a port that it listens on",
            ),
            (Door::Named, None, Some(key)) => return Ok(key.clone()),
            _ if from_this_host || config.allow_keyless => return Ok(Key::default()),
            _ => (
                false,
                "the listener has no key, so it serves loopback only; set the same SELVEDGE_KEY \
                 on both sides, or SELVEDGE_ALLOW_KEYLESS=on on the listener",
            ),
        };
        Err(channel.refuse(wrong_worker, reason.into()))
    }

    fn challenge(&self, attempt: &mut Attempt, hello: &Bytes, key: Key) -> Result<Next, Setback> {
        let wants_tls = attempt.control.wants_tls(self.host.config.encryption)?;
        let session = Session::accept(hello, key, self.id, wants_tls, random()?)
            .map_err(|reason| attempt.control.refuse(false, reason))?;
        attempt.control.send(session.challenge())?;
        self.open_session(attempt, session)
    }

    pub(super) fn on_diallers_proof(
        &mut self,
        attempt: &mut Attempt,
        mut session: Session,
        bytes: &Bytes,
    ) -> Result<Next, Setback> {
        let Some(profile) = session.check(bytes) else {
            let reason = "the two sides' keys differ; give both the same SELVEDGE_KEY";
            return Err(attempt.control.refuse(false, reason.into()));
        };
        self.strangers.remove(&attempt.id);
        self.watch_liveness(attempt)?;
        self.prove(attempt, &mut session)?;
        if session.link != 0 && !profile.wants_pair {
            return self.on_lane_proved(attempt, session.link);
        }
        Ok(Next::Wait(Step::Join(Known::new(session, profile))))
    }
}
