//! Brings a run to rest, and checks its whole history.

use selvedge_core::{CREDIT_FLOOR, ErrorKind};

use crate::sights::Sight;
use crate::world::{Node, Pending, World};

impl World {
    fn living(&self) -> Vec<usize> {
        (0..self.nodes.len()).filter(|&at| !self.nodes[at].is_dead).collect()
    }

    /// Runs until nothing moves, with programs that receive all that comes. Idle links are parked.
    fn settle(&mut self) {
        let (living, mut idle_rounds) = (self.living(), 0);
        for _ in 0..1_000_000 {
            let moved =
                living.iter().filter(|&&at| self.progress(at) | self.receive_what_waits(at));
            idle_rounds = if moved.count() == 0 { idle_rounds + 1 } else { 0 };
            match idle_rounds {
                // Parking may do work of its own, which the next rounds follow up.
                1 => living.iter().for_each(|&at| self.others(at).for_each(|to| self.park(at, to))),
                0 | 2 => {}
                _ => return,
            }
        }
        panic!("the workers never came to rest");
    }

    fn check_that_nothing_hangs(&self) {
        for (at, node) in self.nodes.iter().enumerate().filter(|(_, node)| !node.is_dead) {
            let waits = |(_, op): &&_| !matches!(op, Pending::Receive { claim: None, .. });
            let stuck: Vec<_> = node.pending.iter().filter(waits).collect();
            assert!(stuck.is_empty(), "node {at} hangs on {stuck:?}");
            assert_eq!(node.refused, None, "node {at} never heard of room for its try-send");
            assert!(node.refused_access.is_none(), "node {at} never heard of room for its access");
            let keeps = node.peers.iter().any(|&peer| node.protocol.has_messages_from(peer));
            assert!(!keeps, "node {at} keeps a message that nothing can receive");
            for dead in self.others(at).filter(|&other| self.nodes[other].is_dead) {
                assert!(node.ended.contains(&node.peers[dead]), "node {at} missed a death");
            }
        }
    }

    /// A leak would take far longer than a run to starve its sender.
    fn check_that_no_credit_is_lost(&self) {
        let accounts = |at: usize, other: usize| {
            self.nodes[at].protocol.credit_accounts(self.nodes[at].peers[other])
        };
        for from in self.living() {
            for to in self.others(from).filter(|&to| !self.harm.is_closed(from, to)) {
                if let (Some([held, _]), Some([_, due])) = (accounts(from, to), accounts(to, from))
                {
                    assert_eq!(held, due, "the credit of node {from} with node {to} is wrong");
                    self.sights.see_if(held > CREDIT_FLOOR, Sight::CreditGrew);
                }
            }
        }
    }

    /// Has the dead, with no link left, tell what they had been given. The ledgers need that.
    fn question_the_dead(&mut self) {
        let mut any = false;
        for at in 0..self.nodes.len() {
            let others = self.others(at);
            let Node { protocol, peers, is_dead, .. } = &mut self.nodes[at];
            if std::mem::take(is_dead) {
                let kind = ErrorKind::PeerClosed;
                others.for_each(|other| protocol.fail_peer(peers[other], kind, "it died".into()));
                any = true;
            }
        }
        if any {
            self.settle();
            self.check_that_nothing_hangs();
        }
    }

    fn close_everything(&mut self) {
        for at in 0..self.nodes.len() {
            let closes = |&to: &usize| (at + to) % 2 == 0 || at < to;
            self.others(at).filter(closes).for_each(|to| self.close(at, to));
        }
        self.settle();
        for (at, node) in self.nodes.iter().enumerate() {
            assert_eq!(node.protocol.present_peers(), [node.peers[at]]);
            assert_eq!(node.ended.len(), self.nodes.len() - 1, "node {at} missed an event");
            assert_eq!(node.protocol.free_budget(), node.budget, "node {at} lost budget");
            for (_, op) in &node.pending {
                let open = matches!(op, Pending::Receive { wish, .. } if wish.from.is_none());
                assert!(open, "node {at} hangs on {op:?}");
            }
        }
    }

    fn note_counters(&self) {
        for Node { protocol, peers, .. } in &self.nodes {
            for counters in peers.iter().filter_map(|&peer| protocol.counters(peer)) {
                self.sights.see_if(counters.arrived_unmatched > 0, Sight::ArrivedUnmatched);
                self.sights.see_if(counters.sent_without_credit > 0, Sight::OutOfCredit);
                self.sights.see_if(counters.rendezvous_received > 0, Sight::Rendezvous);
            }
        }
    }

    pub fn finish(&mut self) {
        self.puts_back = false;
        (0..self.nodes.len()).for_each(|a| (0..a).for_each(|b| self.link(a, b)));
        self.settle();
        self.check_that_nothing_hangs();
        self.check_that_no_credit_is_lost();
        self.question_the_dead();
        self.actives.check(&self.harm);
        self.check_streams();
        self.accesses.check_revocations();
        for (edge, cable) in &self.cables {
            assert_eq!(cable.exposures(), 0, "sends between {edge:?} were never concealed");
            self.sights.see_if(cable.has_released_credit(), Sight::CreditRecalled);
            let (losses, has_striped) = cable.lane_history();
            let is_whole = !self.harm.is_broken(edge[0], edge[1]);
            self.sights.see_if(losses > 3 && is_whole, Sight::SurvivedLostLanes);
            self.sights.see_if(has_striped, Sight::Striped);
        }
        self.note_counters();

        // Crossed closes are to be found among the random ones, and not only among these.
        let sights = std::mem::take(&mut self.sights);
        self.close_everything();
        self.ledger.check_delivery(|a, b| self.harm.is_broken(a, b));
        self.ledger.check_order();
        self.accesses.check(&self.harm);
        for at in 0..self.nodes.len() {
            let Node { protocol, pending, cancelled, .. } = &mut self.nodes[at];
            cancelled.extend(pending.iter().map(|(request, _)| request));
            protocol.cancel_receives(ErrorKind::Cancelled);
            self.collect(at);
            assert!(self.nodes[at].pending.is_empty());
        }
        self.sights = sights;
    }
}
