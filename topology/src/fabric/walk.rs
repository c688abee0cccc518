//! Finds a walk along one line that enters some positions and takes no cable twice.
//!
//! The search deepens iteratively, so the first walk that it finds has the fewest cables.

use std::cell::Cell;

use super::wiring::Cabling;
use super::{Form, bits};

/// A bit for each position of a line.
pub(super) type Positions = u64;
/// A bit for each cable of a line.
pub(super) type Cables = u128;

pub(super) const MAX_LENGTH: usize = Positions::BITS as usize;
const UNREACHED: usize = 1 << 16;

#[derive(Clone, Copy)]
pub(super) struct Hop {
    pub cable: u8,
    /// Which end of the cable it leaves by.
    pub end: u8,
    /// Otherwise it only crosses the switch that it comes to.
    pub enters: bool,
}

#[derive(Clone, Default)]
pub(super) struct Walk {
    /// The positions, as they are entered.
    pub order: Vec<u8>,
    pub hops: Vec<Hop>,
    pub cables: Cables,
}

#[derive(Clone, Copy)]
pub(super) enum Goal<'a> {
    /// Enter each of these when it is first met.
    Any(Positions),
    /// Enter these in every order that the cables allow.
    EveryOrder(Positions),
    InOrder(&'a [u8]),
}

/// Steps that nested searches share. The general problem is NP-hard, so they have to give up.
pub(super) struct Patience(Cell<u32>);

impl Patience {
    pub fn new() -> Self {
        Self(Cell::new(300_000))
    }

    fn spend(&self) -> bool {
        self.0.replace(self.0.get().saturating_sub(1)) > 0
    }
}

/// The shortest walk over `available` that `accept` takes.
pub(super) fn find(
    cabling: &Cabling,
    available: Cables,
    (goal, form): (Goal, Form),
    patience: &Patience,
    accept: &mut dyn FnMut(&Walk) -> bool,
) -> Option<Walk> {
    // Callers keep masks of what is taken, so the bits past the last cable may be set.
    let available = available & cabling.all();
    let mut search = Search {
        graph: Graph::new(cabling, available),
        goal,
        is_closed: form == Form::Torus,
        patience,
        accept,
        walk: Walk::default(),
        beyond: Vec::new(),
        limit: 0,
        next_limit: 0,
    };
    let (all, starts) = match goal {
        Goal::InOrder(order) => {
            search.beyond = search.distances_beyond(order);
            (order.iter().fold(0, |all, at| all | 1 << at), 1 << order[0])
        }
        // A ring is the same from wherever it starts.
        Goal::Any(all) | Goal::EveryOrder(all) if search.is_closed => {
            (all, all & all.wrapping_neg())
        }
        Goal::Any(all) | Goal::EveryOrder(all) => (all, all),
    };
    while search.next_limit <= available.count_ones() as usize {
        search.limit = std::mem::replace(&mut search.next_limit, UNREACHED);
        if bits(starts).any(|start| search.enter(start, all)) {
            return Some(search.walk);
        }
    }
    None
}

/// The cables that the walk has not taken, seen from each position.
struct Graph {
    /// For each position: where it leads, lowest first, and by which hop.
    exits: Vec<Vec<(usize, Hop)>>,
    forward: Vec<Positions>,
    backward: Vec<Positions>,
}

impl Graph {
    fn new(cabling: &Cabling, available: Cables) -> Self {
        let mut exits = vec![Vec::new(); cabling.length];
        for cable in bits(available) {
            let positions = cabling.cables[cable].positions;
            for end in 0..if cabling.is_one_way { 1 } else { 2 } {
                let hop = Hop { cable: cable as u8, end: end as u8, enters: false };
                exits[positions[end]].push((positions[1 - end], hop));
            }
        }
        exits.iter_mut().for_each(|exits| exits.sort_by_key(|&(to, _)| to));
        Self { exits, forward: vec![0; cabling.length], backward: vec![0; cabling.length] }
    }

    fn leave_out(&mut self, taken: Cables) {
        self.forward.fill(0);
        self.backward.fill(0);
        for (from, exits) in self.exits.iter().enumerate() {
            for &(to, _) in exits.iter().filter(|(_, hop)| taken >> hop.cable & 1 == 0) {
                self.forward[from] |= 1 << to;
                self.backward[to] |= 1 << from;
            }
        }
    }

    /// Into how many pieces some positions fall, without the others.
    fn pieces(&self, mut rest: Positions) -> usize {
        let mut count = 0;
        while rest != 0 {
            let mut edge = rest & rest.wrapping_neg();
            while edge != 0 {
                rest &= !edge;
                edge =
                    rest & bits(edge).fold(0, |to, at| to | self.forward[at] | self.backward[at]);
            }
            count += 1;
        }
        count
    }
}

fn distances(neighbours: &[Positions], from: usize) -> [usize; MAX_LENGTH] {
    let mut distances = [UNREACHED; MAX_LENGTH];
    let (mut edge, mut seen, mut distance): (Positions, Positions, usize) = (1 << from, 0, 0);
    while edge != 0 {
        bits(edge).for_each(|at| distances[at] = distance);
        seen |= edge;
        edge = !seen & bits(edge).fold(0, |to, at| to | neighbours[at]);
        distance += 1;
    }
    distances
}

struct Search<'a> {
    graph: Graph,
    goal: Goal<'a>,
    is_closed: bool,
    patience: &'a Patience,
    accept: &'a mut dyn FnMut(&Walk) -> bool,
    walk: Walk,
    /// With a given order, the fewest hops from each of its positions to the walk's end.
    beyond: Vec<usize>,
    limit: usize,
    /// The least that any walk needed which this round cut short.
    next_limit: usize,
}

impl Search<'_> {
    fn distances_beyond(&mut self, order: &[u8]) -> Vec<usize> {
        self.graph.leave_out(0);
        let mut beyond = vec![0; order.len() + 1];
        for index in (0..order.len() - usize::from(!self.is_closed)).rev() {
            let (from, to) = (order[index], order[(index + 1) % order.len()]);
            let leg = distances(&self.graph.forward, from.into())[usize::from(to)];
            beyond[index] = leg + beyond[index + 1];
        }
        beyond
    }

    fn enter(&mut self, at: usize, rest: Positions) -> bool {
        self.walk.order.push(at as u8);
        let rest = rest & !(1 << at);
        let is_found = match rest == 0 && !self.is_closed {
            true => (self.accept)(&self.walk),
            false => self.leave(at, rest, 1 << at),
        };
        if !is_found {
            self.walk.order.pop();
        }
        is_found
    }

    /// `crossed` are the switches since the last unit, to which it would be wasteful to return.
    fn leave(&mut self, at: usize, rest: Positions, crossed: Positions) -> bool {
        if !self.patience.spend() {
            return false;
        }
        let needed = self.walk.hops.len() + self.fewest_hops(at, rest);
        if needed > self.limit {
            self.next_limit = self.next_limit.min(needed);
            return false;
        }
        for index in 0..self.graph.exits[at].len() {
            let (to, hop) = self.graph.exits[at][index];
            if self.walk.cables >> hop.cable & 1 == 1 || crossed >> to & 1 == 1 {
                continue;
            }
            self.walk.cables ^= 1 << hop.cable;
            if self.arrive(hop, to, rest, crossed | 1 << to) {
                return true;
            }
            self.walk.cables ^= 1 << hop.cable;
        }
        false
    }

    fn arrive(&mut self, hop: Hop, at: usize, rest: Positions, crossed: Positions) -> bool {
        let is_wanted = match self.goal {
            _ if rest == 0 => at == usize::from(self.walk.order[0]),
            Goal::InOrder(order) => at == usize::from(order[self.walk.order.len()]),
            Goal::Any(_) | Goal::EveryOrder(_) => rest >> at & 1 == 1,
        };
        let may_cross = !is_wanted || (rest != 0 && matches!(self.goal, Goal::EveryOrder(_)));
        for enters in [is_wanted.then_some(true), may_cross.then_some(false)].into_iter().flatten()
        {
            self.walk.hops.push(Hop { enters, ..hop });
            let is_found = match enters {
                true if rest == 0 => (self.accept)(&self.walk),
                true => self.enter(at, rest),
                false => self.leave(at, rest, crossed),
            };
            if is_found {
                return true;
            }
            self.walk.hops.pop();
        }
        false
    }

    /// Never more than the rest of the walk really needs.
    fn fewest_hops(&mut self, at: usize, rest: Positions) -> usize {
        self.graph.leave_out(self.walk.cables);
        let (out, start) = (distances(&self.graph.forward, at), usize::from(self.walk.order[0]));
        if rest == 0 {
            return out[start];
        }
        if let Goal::InOrder(order) = self.goal {
            let next = self.walk.order.len();
            return out[usize::from(order[next])] + self.beyond[next];
        }
        let back = self.is_closed.then(|| distances(&self.graph.backward, start));
        let farthest =
            bits(rest).map(|to| out[to] + back.as_ref().map_or(0, |back| back[to])).max();
        // Each step from one piece to another crosses a switch that it does not enter.
        let pieces = self.graph.pieces(rest | 1 << at | Positions::from(self.is_closed) << start);
        let entries = rest.count_ones() as usize + usize::from(self.is_closed);
        farthest.unwrap_or(0).max(entries + pieces - 1)
    }
}
