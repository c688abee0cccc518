//! Picks the transport, and sets it up on a second socket that is tied to the first by a proof.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::event::epoll::EventFlags;

use super::attempt::{Attempt, Joined, Known, Next, Setback, Step};
use super::channel::Channel;
use super::connector::Connector;
use super::message::{Message, Profile, Reasons};
use crate::Arena;
use crate::host::explain;
use crate::identity::Proof;
use crate::roster::Roster;
use crate::shm::{Half, ShmLink};
use crate::socket::Endpoint;

const NO_SOCKET: &str = "the two workers share a kernel but no Unix socket; for containers with \
                         their own networks, set SELVEDGE_SOCKET_DIR to a folder that both mount";

fn no_shm(cause: io::Error) -> Setback {
    Setback::NoShm(format!("setting up shared memory failed: {}", explain(cause)))
}

impl Connector {
    /// Why shared memory is out of the question, as this side would put it.
    pub(super) fn rules_out_shm(&self, peer: &Profile) -> Option<String> {
        match &self.shm {
            Err(why) => Some(why.clone()),
            Ok(_) if self.site.is_apart_from(peer.kernel) => {
                Some("the peer is on another host".into())
            }
            Ok(_) if !peer.shm => Some("the peer has it turned off, or cannot use it".into()),
            Ok(_) => None,
        }
    }

    fn shm_files(&self) -> Result<(&OwnedFd, &Arc<Arena>), Setback> {
        let files = self.shm.as_ref().and_then(|bell| Ok((bell, self.host.arena.as_ref()?)));
        files.map_err(|why| Setback::NoShm(why.clone()))
    }

    /// The dialler goes on to the best transport that is left.
    pub(super) fn open_second(
        &self,
        attempt: &Attempt,
        mut known: Box<Known>,
    ) -> Result<Next, Setback> {
        let earlier = self.dial_of(attempt)?.no_shm.clone();
        let why = match self.rules_out_shm(&known.profile).or(earlier) {
            Some(why) => why,
            None => match self.connect_unix(&known)? {
                Some(second) => return self.join_by_shm(attempt, known, second),
                // The socket that led to it has just closed, and another try will say so.
                None if attempt.control.unix => return Err(Setback::Dropped),
                None => attempt.control.check_open().map(|()| NO_SOCKET.into())?,
            },
        };
        if attempt.control.unix {
            return Err(Setback::NoShm(why));
        }
        known.reasons.no_shm = why;
        self.offer_verbs(attempt, known)
    }

    pub(super) fn open_tcp(
        &self,
        attempt: &Attempt,
        mut known: Box<Known>,
        no_verbs: String,
    ) -> Result<Next, Setback> {
        let (_, endpoint) = attempt.dial.as_ref().ok_or(Setback::Dropped)?;
        let peers_excuse = (!known.profile.tcp).then(|| "the peer has it turned off".to_owned());
        if let Some(no_tcp) = self.no_tcp.clone().or(peers_excuse) {
            return Err(Setback::Incompatible(format!(
                "no transport in common; not shm: {}; not verbs: {no_verbs}; not TCP: {no_tcp}",
                known.reasons.no_shm
            )));
        }
        known.reasons.no_verbs = no_verbs;
        let mut second = Box::new(Channel::new(endpoint.connect()?, false));
        second.watch(&self.poller, attempt.id, EventFlags::OUT)?;
        self.join_by_tcp(attempt, known, second)
    }

    fn connect_unix(&self, known: &Known) -> Result<Option<Box<Channel>>, Setback> {
        for endpoint in Endpoint::unix(known.session.peer, &self.host.config) {
            match endpoint.connect() {
                Ok(socket) => return Ok(Some(Box::new(Channel::new(socket, true)))),
                Err(cause) => match cause.kind() {
                    io::ErrorKind::ConnectionRefused | io::ErrorKind::NotFound => {}
                    io::ErrorKind::WouldBlock => return Err(Setback::Dropped),
                    _ => return Err(no_shm(cause)),
                },
            }
        }
        Ok(None)
    }

    fn send_join(
        &self,
        attempt: &Attempt,
        known: &Known,
        second: &mut Channel,
        files: &[BorrowedFd<'_>],
    ) -> Result<(), Setback> {
        let (ticket, proof) = (known.profile.ticket, known.session.prove_join(second.unix));
        let reasons = known.reasons.clone();
        second.send_with(&Message::Join { ticket, proof, reasons }.encode(), files)?;
        second.watch(&self.poller, attempt.id, EventFlags::IN)
    }

    fn join_by_shm(
        &self,
        attempt: &Attempt,
        known: Box<Known>,
        mut second: Box<Channel>,
    ) -> Result<Next, Setback> {
        let (doorbell, arena) = self.shm_files()?;
        let (half, file) = Half::create(&second.socket).map_err(no_shm)?;
        let files = [&[file.as_fd()], &half.files(doorbell, arena)[..]].concat();
        self.send_join(attempt, &known, &mut second, &files)?;
        Ok(Next::Wait(Step::Joined(known, second, Some(half))))
    }

    pub(super) fn join_by_tcp(
        &self,
        attempt: &Attempt,
        known: Box<Known>,
        mut second: Box<Channel>,
    ) -> Result<Next, Setback> {
        if !second.is_connected()? {
            attempt.control.check_open()?;
            return Ok(Next::Wait(Step::SecondConnection(known, second)));
        }
        self.send_join(attempt, &known, &mut second, &[])?;
        Ok(Next::Wait(Step::Joined(known, second, None)))
    }

    /// The acceptor pairs a second socket with its handshake. One that fits none is just closed.
    pub(super) fn on_join(
        &mut self,
        second: Channel,
        ticket: u64,
        proof: &Proof,
        reasons: Reasons,
        roster: &Roster,
    ) {
        // A dialler that cannot connect its queue pair says so by joining.
        let fits = matches!(self.attempts.get(&ticket),
            Some((first, Step::Join(known) | Step::Verbs(known, _))) if first.dial.is_none()
                && known.session.check_join(second.unix, proof)
                && (second.unix || !first.control.unix));
        let Some((attempt, Step::Join(mut known) | Step::Verbs(mut known, _))) =
            fits.then(|| self.attempts.remove(&ticket)).flatten()
        else {
            return;
        };
        if !second.unix {
            self.merge_reasons(&mut known, reasons);
        }
        let next = self.answer_join(&attempt, &known, second);
        let next = next.and_then(|joined| self.await_verdict(&attempt, known, joined, roster));
        self.settle(attempt, next, roster);
    }

    fn answer_join(
        &self,
        attempt: &Attempt,
        known: &Known,
        mut second: Channel,
    ) -> Result<Joined, Setback> {
        let joined = Message::Joined { proof: known.session.prove_join(second.unix) }.encode();
        if !second.unix {
            if let Some(why) = &self.no_tcp {
                return Err(second.refuse(false, format!("the listener has no TCP: {why}")));
            }
            second.send(&joined)?;
            return self.finish(second, None);
        }
        let (doorbell, arena) = self.shm_files()?;
        let opened = second.all_files().and_then(|files| Half::open(&files[0], &second.socket));
        let half = opened.map_err(|cause| second.refuse(false, explain(cause)))?;
        second.send_with(&joined, &half.files(doorbell, arena)).map_err(|cause| {
            match cause.into() {
                Setback::NoShm(why) => second.refuse(false, why),
                setback => setback,
            }
        })?;
        second.files.remove(0);
        self.finish(second, Some(half)).inspect_err(|setback| {
            if let Setback::NoShm(why) = setback {
                attempt.control.refuse(false, why.clone());
            }
        })
    }

    /// The dialler reads the answer on the second socket.
    pub(super) fn on_joined(
        &self,
        attempt: &Attempt,
        known: Box<Known>,
        mut second: Box<Channel>,
        half: Option<Half>,
        roster: &Roster,
    ) -> Result<Next, Setback> {
        match second.receive() {
            Ok(None) => {
                attempt.control.check_open()?;
                Ok(Next::Wait(Step::Joined(known, second, half)))
            }
            Ok(Some((Message::Joined { proof }, _)))
                if known.session.check_join(second.unix, &proof) =>
            {
                if second.unix {
                    second.all_files().map_err(no_shm)?;
                }
                let joined = self.finish(*second, half)?;
                self.await_verdict(attempt, known, joined, roster)
            }
            Ok(Some(_)) => Err(Setback::garbled()),
            Err(Setback::Refused(why)) if second.unix => {
                Err(Setback::NoShm(format!("the listener could not set it up: {why}")))
            }
            Err(setback) => Err(setback),
        }
    }

    fn finish(&self, mut second: Channel, half: Option<Half>) -> Result<Joined, Setback> {
        // The peer may start to use it before this side has the verdict.
        second.socket.unwatch();
        let Some(half) = half else { return Ok(Joined::Tcp(second.socket)) };
        let (_, arena) = self.shm_files()?;
        let link = ShmLink::new(half, second.socket, &second.files, arena, &self.host.config);
        link.map(Box::new).map(Joined::Shm).map_err(no_shm)
    }
}
