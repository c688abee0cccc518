//! The checks on each completion and event, as it comes.

use selvedge_core::link::Link;
use selvedge_core::{Claim, Error, ErrorKind, Event, Finished, Outcome, Peer, Queue, Request};

use crate::active::Chore;
use crate::ledger::{Wish, payload};
use crate::sights::Sight;
use crate::world::{Pending, World};

pub fn is_given_up(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Cancelled | ErrorKind::TimedOut)
}

pub fn is_of_link(error: &Error) -> bool {
    is_close(error) || matches!(error.kind(), ErrorKind::PeerFailed | ErrorKind::Unreachable)
}

fn is_close(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Closed | ErrorKind::PeerClosed)
}

pub fn node_of(peers: &[Peer], peer: Peer) -> usize {
    peers.iter().position(|&known| known == peer).expect("it is one of the node's peers")
}

impl World {
    /// Takes a node's events and completions, and says whether there were any completions.
    pub fn collect(&mut self, at: usize) -> bool {
        self.accesses.observe(&self.sights);
        let mut any = false;
        while let Some(finished) = self.nodes[at].protocol.next_finished(Queue::PROGRAM) {
            let pending = &mut self.nodes[at].pending;
            let place = pending.iter().position(|(request, _)| *request == finished.request);
            let (_, operation) = pending.remove(place.expect("an operation ends only once"));
            self.judge(at, operation, finished);
            any = true;
        }
        while let Some(event) = self.nodes[at].protocol.next_event() {
            self.judge_event(at, event);
        }
        any
    }

    fn judge_event(&mut self, at: usize, event: Event) {
        let (Event::Closed { peer, .. } | Event::Failed { peer, .. }) = event else { return };
        let other = node_of(&self.nodes[at].peers, peer);
        assert!(!self.nodes[at].ended.contains(&peer), "node {other} ended twice");
        assert!(self.harm.is_broken(at, other) || self.harm.is_closed(at, other), "{event:?}");
        self.nodes[at].ended.push(peer);
        if let Event::Failed { error, .. } = event {
            self.check_error(at, Some(other), &error);
            self.nodes[at].has_seen_failure = true;
        }
    }

    /// A link's error has to be about `to`, if the operation had one peer, and to have a cause.
    pub fn check_error(&self, at: usize, to: Option<usize>, error: &Error) {
        if is_of_link(error) {
            assert!(!error.to_string().contains("broke the protocol"), "{error}");
            let other = node_of(&self.nodes[at].peers, error.peer().expect("it names its peer"));
            assert!(to.is_none_or(|to| to == other), "it was for node {to:?}: {error}");
            let is_closed = is_close(error) && self.harm.is_closed(at, other);
            assert!(is_closed || self.harm.is_broken(at, other), "on a sound link: {error}");
        }
    }

    pub fn reuse(&self, at: usize, buffer: &[u8]) {
        let own = self.cables.iter().filter(|(ends, _)| ends.contains(&at));
        own.for_each(|(_, cable)| cable.reuse(buffer));
    }

    /// That of the operation itself, where the program waits for its tally.
    pub fn own_request(&self, awaited: Request, operation: Pending) -> Request {
        let Pending::Access(id) = operation else { return awaited };
        self.accesses.records[id].counted.map_or(awaited, |(request, _)| request)
    }

    fn target_of(&self, operation: Pending) -> Option<usize> {
        match operation {
            Pending::Send(id) => Some(self.ledger.messages[id].to),
            Pending::Receive { wish, .. } => wish.from,
            Pending::Active(id) => Some(self.actives.records[id].to),
            Pending::Payload(id, _) => Some(self.actives.records[id].from),
            Pending::Access(id) => Some(self.accesses.records[id].plan.to),
            Pending::Flush { to, .. } | Pending::Close { to, .. } | Pending::Connect(to) => {
                Some(to)
            }
            Pending::FlushMemory { to, .. } => to,
        }
    }

    fn judge_failure(&mut self, at: usize, operation: Pending, error: &Error) {
        if let Pending::Close { to, .. } = operation
            && is_given_up(error)
        {
            self.harm.break_link(at, to);
            self.sights.see(Sight::CloseCancelled);
        }
        let to = self.target_of(operation);
        self.check_error(at, to, error);
        let has_other_errors = matches!(
            operation,
            Pending::Receive { .. }
                | Pending::Active(_)
                | Pending::Payload(..)
                | Pending::Access(_)
        );
        let is_flush = matches!(
            operation,
            Pending::Flush { .. } | Pending::Close { .. } | Pending::FlushMemory { .. }
        );
        let tells_of_drop = is_flush
            && error.kind() == ErrorKind::Denied
            && self.accesses.sites.iter().any(|site| site.was_forced);
        assert!(
            has_other_errors || tells_of_drop || is_given_up(error) || is_of_link(error),
            "{error}"
        );
        self.sights.see(match (error.kind(), operation, error.outcome()) {
            (ErrorKind::Cancelled, Pending::Send(_), Outcome::NotDone) => {
                Sight::SendCancelledNotDone
            }
            (ErrorKind::Cancelled, Pending::Send(_), _) => Sight::SendCancelledUnknown,
            (ErrorKind::Cancelled, Pending::Receive { claim: Some(_), .. }, _) => {
                Sight::ClaimGivenUp
            }
            (ErrorKind::TimedOut, ..) => Sight::TimedOut,
            (ErrorKind::Truncated, ..) => Sight::Truncated,
            (ErrorKind::Withdrawn, ..) => Sight::Withdrawn,
            (ErrorKind::Unreachable, ..) => Sight::Unreachable,
            (ErrorKind::PeerFailed, ..) => match to {
                Some(to) if self.nodes[to].is_dead => Sight::FailedByDeath,
                Some(_) => Sight::FailedByCut,
                None => return,
            },
            _ => return,
        });
    }

    fn judge(&mut self, at: usize, operation: Pending, finished: Finished<Vec<u8>>) {
        let Finished { request, result, memory, .. } = &finished;
        self.reuse(at, memory);
        let error = result.as_ref().err();
        let kind = error.map(Error::kind);
        self.history.push((at, *request, kind));
        let was_cancelled = self.nodes[at].cancelled.contains(request);
        assert!(
            was_cancelled || kind != Some(ErrorKind::Cancelled),
            "nobody cancelled {operation:?}"
        );
        if kind == Some(ErrorKind::TimedOut) {
            let timed = self.own_request(*request, operation);
            assert!(self.nodes[at].overdue.contains(&timed), "{operation:?} timed out early");
        }
        error.into_iter().for_each(|error| self.judge_failure(at, operation, error));
        match operation {
            Pending::Active(id) => self.judge_active(id, finished),
            Pending::Payload(id, claim) if error.is_some_and(is_given_up) => {
                self.nodes[at].chores.push(Chore::Receive(id, claim));
            }
            Pending::Payload(id, _) => self.judge_payload(id, &finished),
            Pending::Access(id) => self.judge_access(id, finished),
            Pending::FlushMemory { to, count } => self.judge_flush_of_memory(at, to, count, error),
            Pending::Send(id) => {
                let message = &mut self.ledger.messages[id];
                assert!(memory == payload(id, message.len), "a send's buffer was changed");
                message.outcome = Some(error.map_or(Outcome::Done, Error::outcome));
                self.sights.see_if(message.promised && error.is_none(), Sight::SynchronousSendDone);
            }
            Pending::Receive { wish, room, claim } => {
                self.judge_receive(wish, room, claim, finished)
            }
            Pending::Flush { to, count } | Pending::Close { to, count } => match error {
                None => {
                    self.ledger.promise(at, to, count[0]);
                    self.actives.promise(at, to, count[1]);
                    self.accesses.promise(at, to, count[2]);
                    let is_close = matches!(operation, Pending::Close { .. });
                    self.sights.see(if is_close { Sight::CloseDone } else { Sight::FlushDone });
                }
                Some(error) if error.kind() == ErrorKind::Denied => self.accesses.doubt(at),
                Some(error) => {
                    assert!(is_given_up(error) || self.harm.is_broken(at, to), "{error}");
                }
            },
            Pending::Connect(_) => {}
        }
    }

    fn judge_receive(
        &mut self,
        wish: Wish,
        room: usize,
        claim: Option<Claim>,
        Finished { result, memory, arrival, .. }: Finished<Vec<u8>>,
    ) {
        let Some(status) = result.as_ref().map_or_else(Error::status, |status| Some(*status))
        else {
            match claim {
                _ if !result.is_err_and(|error| is_given_up(&error)) => {}
                Some(claim) => self.nodes[wish.node].claims.push((claim, wish)),
                None => self.ledger.give_up(wish),
            }
            return;
        };
        let (id, kind) = (self.ledger.identify(&wish, &status), result.err().map(|it| it.kind()));
        let from = self.ledger.messages[id].from;
        self.sights.see_if(self.nodes[from].is_dead, Sight::ReceivedFromTheDead);
        let node = &mut self.nodes[wish.node];
        assert_eq!(status.peer, node.peers[from]);
        assert_eq!(kind, (status.len > room).then_some(ErrorKind::Truncated));
        assert!(memory == payload(id, status.len.min(room)), "message {id} is damaged");

        let is_spared = node.has_seen_failure && !self.harm.is_broken(from, wish.node);
        self.sights.see_if(is_spared, Sight::ReceivedAfterAnotherFailed);
        self.sights.see_if(claim.is_some(), Sight::ClaimReceived);
        if node.protocol.counters(status.peer).is_some_and(|it| it.received_directly > 0)
            && let Some(link) = node.protocol.link_mut(status.peer)
        {
            self.sights.see(link.remote().map_or(Sight::CopiedDirectly, |_| Sight::ReadByRdma));
        }
        if self.puts_back && kind.is_none() && self.rng.u8(..4) == 0 {
            self.ledger.give_up(wish);
            self.sights.see(Sight::PutBack);
            node.protocol.put_back(status, arrival, memory);
        } else {
            self.ledger.messages[id].taker = Some(wish);
        }
    }
}
