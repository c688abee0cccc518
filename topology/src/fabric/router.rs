//! Wires the parallel lines of a partition, which must all visit its positions in one order.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::Form;
use super::walk::{self, Cables, Goal, Patience, Positions, Walk};
use super::wiring::Cabling;

const MOST_REMEMBERED: usize = 1 << 16;

/// Which positions of a line a partition may have.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Spread {
    Any,
    /// Side by side, where the last is beside the first.
    Arcs,
    Intervals,
}

/// Positions that can be joined when the whole line is free.
pub(super) struct Choice {
    pub positions: Positions,
    /// The cables that it then takes, or on a crossbar how far it stretches.
    pub cost: usize,
    ideal: Arc<Walk>,
}

/// The units of a line, what to make of them, and the free cables of each line to be wired.
type Question = (Positions, Form, Vec<Cables>);
type Walks = Option<Vec<Arc<Walk>>>;

/// One for each dimension.
pub(super) struct Router {
    pub cabling: Cabling,
    is_crossbar: bool,
    spread: Spread,
    /// By extent, for meshes and for tori.
    choices: Vec<[OnceLock<Vec<Choice>>; 2]>,
    /// A scheduler asks the same questions over and over.
    answers: Mutex<HashMap<Question, Walks>>,
}

impl Router {
    pub fn new(cabling: Cabling, is_crossbar: bool, spread: Spread) -> Self {
        let choices = (0..=cabling.length).map(|_| Default::default()).collect();
        Self { cabling, is_crossbar, spread, choices, answers: Mutex::default() }
    }

    /// Cheapest first.
    pub fn choices(&self, extent: usize, form: Form) -> &[Choice] {
        self.choices[extent][form as usize].get_or_init(|| {
            let choose = |positions: Positions| self.choice(positions, form);
            let mut choices: Vec<_> = self.sets(extent).into_iter().filter_map(choose).collect();
            choices.sort_by_key(|choice| (choice.cost, span(choice.positions), choice.positions));
            choices
        })
    }

    fn sets(&self, extent: usize) -> Vec<Positions> {
        let length = self.cabling.length;
        let arc =
            |start: usize| (start..start + extent).fold(0, |set, at| set | 1 << (at % length));
        match self.spread {
            Spread::Any => (0..1 << length).filter(|&set| count(set) == extent).collect(),
            Spread::Arcs if extent < length => (0..length).map(arc).collect(),
            Spread::Arcs | Spread::Intervals => (0..=length - extent).map(arc).collect(),
        }
    }

    fn choice(&self, positions: Positions, form: Form) -> Option<Choice> {
        if self.is_crossbar || count(positions) == 1 {
            let order = super::bits(positions).map(|at| at as u8).collect();
            let ideal = Arc::new(Walk { order, ..Walk::default() });
            return Some(Choice { positions, cost: span(positions), ideal });
        }
        let ideal = self.search(positions, form, &[Cables::MAX])?.pop()?;
        Some(Choice { positions, cost: ideal.hops.len(), ideal })
    }

    /// A walk for each of the lines, which have these cables to spare.
    pub fn wire(&self, choice: &Choice, form: Form, lines: &[Cables]) -> Walks {
        match choice.ideal.cables & !common(lines) {
            0 => Some(vec![choice.ideal.clone(); lines.len()]),
            _ => self.wire_anyhow(choice.positions, form, lines),
        }
    }

    pub fn wire_anyhow(&self, positions: Positions, form: Form, lines: &[Cables]) -> Walks {
        if let Some(walks) = self.recall(positions, form, vec![common(lines)]) {
            return Some(vec![walks[0].clone(); lines.len()]);
        }
        let mut distinct = lines.to_vec();
        distinct.sort_unstable_by_key(|&cables| (cables.count_ones(), cables));
        distinct.dedup();
        distinct.iter().try_for_each(|&line| self.recall(positions, form, vec![line]).map(drop))?;
        let walks = self.recall(positions, form, distinct.clone())?;
        let walk_on = |line: &Cables| distinct.iter().position(|other| other == line);
        lines.iter().map(|line| Some(walks[walk_on(line)?].clone())).collect()
    }

    pub fn wire_in_order(&self, order: &[u8], form: Form, lines: &[Cables]) -> Walks {
        if self.is_crossbar || order.len() == 1 {
            let walk = Arc::new(Walk { order: order.to_vec(), ..Walk::default() });
            return Some(vec![walk; lines.len()]);
        }
        lines.iter().map(|&line| self.follow(order, form, line, &Patience::new())).collect()
    }

    fn follow(&self, order: &[u8], form: Form, line: Cables, left: &Patience) -> Option<Arc<Walk>> {
        let goal = (Goal::InOrder(order), form);
        walk::find(&self.cabling, line, goal, left, &mut |_| true).map(Arc::new)
    }

    fn recall(&self, positions: Positions, form: Form, lines: Vec<Cables>) -> Walks {
        let mut answers = self.answers.lock().unwrap_or_else(PoisonError::into_inner);
        if answers.len() == MOST_REMEMBERED {
            answers.clear();
        }
        let entry = answers.entry((positions, form, lines));
        entry.or_insert_with_key(|(.., lines)| self.search(positions, form, lines)).clone()
    }

    /// Tries each order that the first line allows on the others.
    fn search(&self, positions: Positions, form: Form, lines: &[Cables]) -> Walks {
        let (&first, others) = lines.split_first()?;
        let goal = if others.is_empty() { Goal::Any } else { Goal::EveryOrder };
        let (patience, mut tried, mut rest) = (Patience::new(), HashSet::new(), None);
        let mut suits_others = |Walk { order, .. }: &Walk| {
            if tried.insert(order.clone()) {
                let walks = others.iter().map(|&line| self.follow(order, form, line, &patience));
                rest = walks.collect::<Walks>();
            }
            rest.is_some()
        };
        let goal = (goal(positions), form);
        let walk = walk::find(&self.cabling, first, goal, &patience, &mut suits_others)?;
        Some([Arc::new(walk)].into_iter().chain(rest?).collect())
    }
}

fn count(positions: Positions) -> usize {
    positions.count_ones() as usize
}

fn span(positions: Positions) -> usize {
    (positions.ilog2() - positions.trailing_zeros()) as usize
}

fn common(lines: &[Cables]) -> Cables {
    lines.iter().fold(Cables::MAX, |common, line| common & line)
}
