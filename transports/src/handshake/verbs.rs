//! Agrees on two RDMA ports, connects a queue pair between them, and finds out whether it works.
//!
//! Each wait for the peer is for a message on the socket, and may last for ever. Only the probe has
//! a time limit, and the adapters answer it by themselves, so a busy peer never causes a fallback.

use std::time::{Duration, Instant};

use super::attempt::{Attempt, Known, Next, Setback, Step};
use super::connector::Connector;
use super::message::{Message, Reasons};
use crate::fork::lock;
use crate::roster::Roster;
use crate::stack::with_large_stack;
use crate::transport::Carrier;
use crate::verbs::{Candidate, Driver, Pairing, PendingQp, PortInfo, Terms};

/// What an attempt waits for while it sets up verbs.
pub(super) enum Stage {
    /// The dialler has listed its ports, and has connected a pair if the acceptor has chosen one.
    Choice(Vec<Candidate>, Option<PendingQp>),
    /// The dialler is to connect its pair, to the acceptor's with these terms.
    Answer {
        candidates: Vec<Candidate>,
        pending: PendingQp,
        choice: u8,
        theirs: Terms,
        at: Instant,
    },
    /// The acceptor has chosen, and made its pair.
    Terms(Trial),
    /// The acceptor is to connect its pair.
    Connect { trial: Trial, theirs: Terms, at: Instant },
    /// The acceptor's probe is on its way.
    Probe { trial: Trial, theirs: Terms, give_up: Instant },
}

impl Stage {
    pub fn due(&self) -> Option<Instant> {
        match self {
            Self::Answer { at, .. } | Self::Connect { at, .. } => Some(*at),
            Self::Probe { give_up, .. } => Some(*give_up),
            Self::Choice(..) | Self::Terms(_) => None,
        }
    }
}

/// The acceptor's try of one pair of ports.
pub(super) struct Trial {
    pairing: Pairing,
    pending: PendingQp,
}

/// The pause before a queue pair whose next hop was not found is connected again.
const PAUSE: Duration = Duration::from_millis(100);

/// A reason that the peer gave, as this side tells it.
fn at_peer(why: &str) -> String {
    format!("at the peer, {why}")
}

fn wait(known: Box<Known>, stage: Stage) -> Result<Next, Setback> {
    Ok(Next::Wait(Step::Verbs(known, Box::new(stage))))
}

impl Connector {
    /// The ports that a link to this peer could use.
    fn candidates_for(&self, known: &Known) -> Result<Vec<Candidate>, String> {
        self.free_ports(known.session.link).and_then(|found| match known.profile.verbs {
            true => Ok(found),
            false => Err("the peer has it turned off".into()),
        })
    }

    /// Whether a new link could use a port of this host's if that came up.
    fn has_ports_down(&self, known: &Known) -> bool {
        known.session.link == 0 && known.profile.verbs && self.host.rdma.has_ports_down()
    }

    /// The acceptor's reasons for a link on TCP, given the dialler's.
    pub(super) fn merge_reasons(&self, known: &mut Known, theirs: Reasons) {
        let no_shm = self.rules_out_shm(&known.profile).unwrap_or(theirs.no_shm);
        let own = self.candidates_for(known).err();
        let ours = &mut known.reasons;
        (ours.no_shm, ours.verbs_failed) = (no_shm, ours.verbs_failed | theirs.verbs_failed);
        if ours.no_verbs.is_empty() {
            ours.no_verbs = own.unwrap_or_else(|| at_peer(&theirs.no_verbs));
        }
    }

    /// The dialler's first step, once shared memory is ruled out.
    pub(super) fn offer_verbs(
        &self,
        attempt: &mut Attempt,
        mut known: Box<Known>,
        roster: &Roster,
    ) -> Result<Next, Setback> {
        match self.candidates_for(&known) {
            Ok(candidates) => {
                let port_infos = candidates.iter().map(|candidate| candidate.port_info).collect();
                attempt.control.send(&Message::Ports(port_infos).encode())?;
                wait(known, Stage::Choice(candidates, None))
            }
            Err(why) if self.has_ports_down(&known) => {
                attempt.control.send(&Message::Ports(Vec::new()).encode())?;
                known.reasons.no_verbs = why;
                wait(known, Stage::Choice(Vec::new(), None))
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
        with_large_stack(|| {
            let ours = match self.candidates_for(&known) {
                Ok(_) if theirs.is_empty() => {
                    return self.decline(attempt, known, String::new(), true);
                }
                Ok(ours) => ours,
                Err(why) => {
                    // Where neither host has a port up, the adapters are probably not in use.
                    let may_pass = !theirs.is_empty() && self.has_ports_down(&known);
                    return self.decline(attempt, known, why, may_pass);
                }
            };
            match Driver::pair(known.profile.kernel, ours, theirs.into()) {
                Ok(pairing) => self.try_next_pair(attempt, known, pairing),
                Err(why) => self.decline(attempt, known, why, true),
            }
        })
    }

    fn try_next_pair(
        &mut self,
        attempt: &mut Attempt,
        mut known: Box<Known>,
        mut pairing: Pairing,
    ) -> Result<Next, Setback> {
        let next = pairing.next(&lock(&self.host.rdma.adapters.experience));
        let Some((candidate, choice)) = next else {
            let why = std::mem::take(&mut known.reasons.no_verbs);
            return self.decline(attempt, known, why, true);
        };
        match self.drivers.verbs.open(candidate, attempt.id) {
            Ok(pending) => {
                let (choice, terms) = (choice as u8, pending.terms);
                let answer = Message::Pair { choice, terms, no_shm: String::new() };
                attempt.control.send(&answer.encode())?;
                wait(known, Stage::Terms(Trial { pairing, pending }))
            }
            Err(why) => self.pass_over(attempt, known, pairing, why),
        }
    }

    /// If no pair works, the reason that is told is the best pair's.
    fn pass_over(
        &mut self,
        attempt: &mut Attempt,
        mut known: Box<Known>,
        pairing: Pairing,
        why: String,
    ) -> Result<Next, Setback> {
        crate::note!(Debug, "a pair of RDMA ports is passed over: {why}");
        pairing.report(false, &mut lock(&self.host.rdma.adapters.experience));
        if known.reasons.no_verbs.is_empty() {
            known.reasons.no_verbs = why;
        }
        self.try_next_pair(attempt, known, pairing)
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
            (None, Stage::Answer { candidates, pending, choice, theirs, at })
                if at <= Instant::now() =>
            {
                self.answer(attempt, known, candidates, Ok(pending), (choice, theirs))
            }
            (None, Stage::Connect { trial, theirs, at }) if at <= Instant::now() => {
                self.connect_pair(attempt, known, trial, theirs, roster)
            }
            (None, Stage::Probe { trial, theirs, give_up }) => {
                self.await_probe(attempt, known, trial, (theirs, give_up), roster)
            }
            (None, stage) => wait(known, stage),
            (Some(Message::Pair { choice, terms, .. }), Stage::Choice(candidates, earlier)) => {
                drop(earlier);
                let candidate = candidates.get(usize::from(choice)).ok_or_else(Setback::garbled)?;
                let opened = self.drivers.verbs.open(candidate, attempt.id);
                self.answer(attempt, known, candidates, opened, (choice, terms))
            }
            (Some(Message::Pair { terms, no_shm, .. }), Stage::Terms(trial)) => {
                known.reasons.no_shm = self.rules_out_shm(&known.profile).unwrap_or(no_shm);
                self.connect_pair(attempt, known, trial, terms, roster)
            }
            (Some(Message::NoVerbs { reason, .. }), Stage::Terms(trial)) => {
                self.pass_over(attempt, known, trial.pairing, at_peer(&reason))
            }
            (Some(Message::Crossed), Stage::Choice(_, Some(pending))) => {
                self.await_verdict(attempt, known, Carrier::Verbs(Box::new(pending)), roster)
            }
            (Some(Message::NoVerbs { failed, reason }), Stage::Choice(candidates, _)) => {
                known.reasons.verbs_failed = failed;
                let own = match candidates.is_empty() {
                    true => Some(std::mem::take(&mut known.reasons.no_verbs)),
                    // The acceptor may be quoting this side.
                    false => reason.strip_prefix(&at_peer("")).map(str::to_owned),
                };
                self.open_tcp(attempt, known, own.unwrap_or_else(|| at_peer(&reason)), roster)
            }
            _ => Err(Setback::garbled()),
        }
    }

    /// The dialler connects its pair, and tells how that went.
    fn answer(
        &self,
        attempt: &mut Attempt,
        known: Box<Known>,
        candidates: Vec<Candidate>,
        opened: Result<PendingQp, String>,
        (choice, theirs): (u8, Terms),
    ) -> Result<Next, Setback> {
        let (message, pending) = match opened.and_then(|mut it| Ok((it.connect(&theirs)?, it))) {
            Ok((true, pending)) => {
                let no_shm = known.reasons.no_shm.clone();
                (Message::Pair { choice, terms: pending.terms, no_shm }, Some(pending))
            }
            Ok((false, pending)) => {
                let at = Instant::now() + PAUSE;
                return wait(known, Stage::Answer { candidates, pending, choice, theirs, at });
            }
            Err(reason) => (Message::NoVerbs { failed: true, reason }, None),
        };
        attempt.control.send(&message.encode())?;
        wait(known, Stage::Choice(candidates, pending))
    }

    fn connect_pair(
        &mut self,
        attempt: &mut Attempt,
        known: Box<Known>,
        mut trial: Trial,
        theirs: Terms,
        roster: &Roster,
    ) -> Result<Next, Setback> {
        let connected = trial.pending.connect(&theirs);
        match connected.and_then(|is| is.then(|| trial.pending.probe(&theirs)).transpose()) {
            Ok(Some(give_up)) => self.await_probe(attempt, known, trial, (theirs, give_up), roster),
            Ok(None) => wait(known, Stage::Connect { trial, theirs, at: Instant::now() + PAUSE }),
            Err(why) => self.pass_over(attempt, known, trial.pairing, why),
        }
    }

    fn await_probe(
        &mut self,
        attempt: &mut Attempt,
        mut known: Box<Known>,
        mut trial: Trial,
        (theirs, give_up): (Terms, Instant),
        roster: &Roster,
    ) -> Result<Next, Setback> {
        match trial.pending.has_crossed(&theirs, give_up) {
            Ok(true) => {
                trial.pairing.report(true, &mut lock(&self.host.rdma.adapters.experience));
                known.reasons.no_verbs.clear();
                attempt.control.send(&Message::Crossed.encode())?;
                self.await_verdict(attempt, known, Carrier::Verbs(Box::new(trial.pending)), roster)
            }
            Ok(false) => wait(known, Stage::Probe { trial, theirs, give_up }),
            Err(why) => self.pass_over(attempt, known, trial.pairing, why),
        }
    }
}
