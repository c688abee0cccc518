//! Agrees on two RDMA ports, connects a queue pair between them, and finds out whether it works.
//!
//! Each wait for the peer is for a message on the socket, and may last for ever. Only the probe has
//! a time limit, and the adapters answer it by themselves, so a busy peer never causes a fallback.

use std::time::Instant;

use super::attempt::{Attempt, Known, Next, Setback, Step};
use super::connector::Connector;
use super::message::{Message, Profile, Reasons};
use crate::roster::Roster;
use crate::stack::with_large_stack;
use crate::transport::Carrier;
use crate::verbs::{Candidate, Driver, PendingQp, PortInfo, Terms};

/// What an attempt waits for while it sets up verbs.
pub(super) enum Stage {
    /// The dialler has listed its ports.
    Choice(Vec<Candidate>),
    /// The acceptor has chosen, and made its pair.
    Terms(PendingQp),
    /// The acceptor's probe is on its way.
    Probe { pending: PendingQp, theirs: Terms, give_up: Instant },
    /// The dialler's pair is connected.
    Result(PendingQp),
}

impl Stage {
    pub fn due(&self) -> Option<Instant> {
        if let Self::Probe { give_up, .. } = self { Some(*give_up) } else { None }
    }
}

/// A reason that the peer gave, as this side tells it.
fn at_peer(why: &str) -> String {
    format!("at the peer, {why}")
}

fn wait(known: Box<Known>, stage: Stage) -> Result<Next, Setback> {
    Ok(Next::Wait(Step::Verbs(known, Box::new(stage))))
}

impl Connector {
    /// The ports that a link to this peer could use.
    fn candidates_for(&self, peer: &Profile) -> Result<Vec<Candidate>, String> {
        self.host.rdma_candidates().and_then(|found| match peer.verbs {
            true => Ok(found),
            false => Err("the peer has it turned off".into()),
        })
    }

    /// The acceptor's reasons for a link on TCP, given the dialler's.
    pub(super) fn merge_reasons(&self, known: &mut Known, theirs: Reasons) {
        let no_shm = self.rules_out_shm(&known.profile).unwrap_or(theirs.no_shm);
        let ours = &mut known.reasons;
        (ours.no_shm, ours.verbs_failed) = (no_shm, ours.verbs_failed | theirs.verbs_failed);
        if ours.no_verbs.is_empty() {
            let own = self.candidates_for(&known.profile).err();
            ours.no_verbs = own.unwrap_or_else(|| at_peer(&theirs.no_verbs));
        }
    }

    /// The dialler's first step, once shared memory is ruled out.
    pub(super) fn offer_verbs(
        &self,
        attempt: &mut Attempt,
        known: Box<Known>,
        roster: &Roster,
    ) -> Result<Next, Setback> {
        match self.candidates_for(&known.profile) {
            Ok(candidates) => {
                let port_infos = candidates.iter().map(|candidate| candidate.port_info).collect();
                attempt.control.send(&Message::Ports(port_infos).encode())?;
                wait(known, Stage::Choice(candidates))
            }
            Err(why) => self.open_tcp(attempt, known, why, roster),
        }
    }

    /// The acceptor's first step.
    pub(super) fn on_ports(
        &mut self,
        attempt: &mut Attempt,
        known: Box<Known>,
        theirs: &[PortInfo],
    ) -> Result<Next, Setback> {
        with_large_stack(|| self.make_pair(attempt, known, theirs))
    }

    fn make_pair(
        &mut self,
        attempt: &mut Attempt,
        known: Box<Known>,
        theirs: &[PortInfo],
    ) -> Result<Next, Setback> {
        let ours = match self.candidates_for(&known.profile) {
            Ok(ours) => ours,
            Err(why) => return self.decline(attempt, known, why, false),
        };
        let opened = Driver::choose(&ours, theirs).and_then(|(own, choice)| {
            Ok((self.drivers.verbs.open(&ours[own], attempt.id)?, choice as u8))
        });
        match opened {
            Ok((pending, choice)) => {
                let answer = Message::Pair { choice, terms: pending.terms, no_shm: String::new() };
                attempt.control.send(&answer.encode())?;
                wait(known, Stage::Terms(pending))
            }
            Err(why) => self.decline(attempt, known, why, true),
        }
    }

    /// The acceptor gives verbs up. It has `failed` if both sides have adapters.
    fn decline(
        &self,
        attempt: &mut Attempt,
        mut known: Box<Known>,
        reason: String,
        failed: bool,
    ) -> Result<Next, Setback> {
        attempt.control.send(&Message::NoVerbs { failed, reason: reason.clone() }.encode())?;
        (known.reasons.no_verbs, known.reasons.verbs_failed) = (reason, failed);
        Ok(Next::Wait(Step::Join(known)))
    }

    /// libibverbs and the adapter's provider make and connect the queue pair.
    pub(super) fn step_verbs(
        &mut self,
        attempt: &mut Attempt,
        known: Box<Known>,
        stage: Stage,
        roster: &Roster,
    ) -> Result<Next, Setback> {
        with_large_stack(|| self.set_up_pair(attempt, known, stage, roster))
    }

    fn set_up_pair(
        &mut self,
        attempt: &mut Attempt,
        mut known: Box<Known>,
        stage: Stage,
        roster: &Roster,
    ) -> Result<Next, Setback> {
        match (attempt.control.receive()?.map(|(message, _)| message), stage) {
            (None, Stage::Probe { pending, theirs, give_up }) => {
                self.await_probe(attempt, known, pending, (theirs, give_up), roster)
            }
            (None, stage) => wait(known, stage),
            (Some(Message::Pair { choice, terms, .. }), Stage::Choice(candidates)) => {
                let candidate = candidates.get(usize::from(choice)).ok_or_else(Setback::garbled)?;
                let opened = self.drivers.verbs.open(candidate, attempt.id);
                match opened.and_then(|mut pending| pending.connect(&terms).map(|()| pending)) {
                    Ok(pending) => {
                        let no_shm = known.reasons.no_shm.clone();
                        let answer = Message::Pair { choice, terms: pending.terms, no_shm };
                        attempt.control.send(&answer.encode())?;
                        wait(known, Stage::Result(pending))
                    }
                    Err(why) => {
                        known.reasons.verbs_failed = true;
                        self.open_tcp(attempt, known, why, roster)
                    }
                }
            }
            (Some(Message::Pair { terms, no_shm, .. }), Stage::Terms(mut pending)) => {
                known.reasons.no_shm = self.rules_out_shm(&known.profile).unwrap_or(no_shm);
                match pending.connect(&terms).and_then(|()| pending.probe(&terms)) {
                    Ok(give_up) => {
                        self.await_probe(attempt, known, pending, (terms, give_up), roster)
                    }
                    Err(why) => self.decline(attempt, known, why, true),
                }
            }
            // The dialler could not connect its queue pair.
            (Some(Message::Tcp(reasons)), Stage::Terms(_)) => {
                self.on_tcp(attempt, known, reasons, roster)
            }
            (Some(Message::Crossed), Stage::Result(pending)) => {
                self.await_verdict(attempt, known, Carrier::Verbs(Box::new(pending)), roster)
            }
            (Some(Message::NoVerbs { failed, reason }), Stage::Choice(_) | Stage::Result(_)) => {
                known.reasons.verbs_failed = failed;
                self.open_tcp(attempt, known, at_peer(&reason), roster)
            }
            _ => Err(Setback::garbled()),
        }
    }

    fn await_probe(
        &self,
        attempt: &mut Attempt,
        known: Box<Known>,
        mut pending: PendingQp,
        (theirs, give_up): (Terms, Instant),
        roster: &Roster,
    ) -> Result<Next, Setback> {
        match pending.has_crossed(&theirs, give_up) {
            Ok(true) => {
                attempt.control.send(&Message::Crossed.encode())?;
                self.await_verdict(attempt, known, Carrier::Verbs(Box::new(pending)), roster)
            }
            Ok(false) => wait(known, Stage::Probe { pending, theirs, give_up }),
            Err(why) => self.decline(attempt, known, why, true),
        }
    }
}
