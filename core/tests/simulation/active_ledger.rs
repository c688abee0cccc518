//! A record of the active messages and calls, and the promises that it must satisfy.

use selvedge_core::{Error, ErrorKind, Outcome};

use crate::world::Harm;

/// What a message's handler does with its payload.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Taking {
    Leaves,
    Receives,
    Claims,
}

/// What a call's handler does about the reply.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Replying {
    Never,
    AtOnce,
    Twice,
    Later,
}

/// Its index starts its header.
#[derive(Debug)]
pub struct Record {
    pub from: usize,
    pub to: usize,
    pub header_len: usize,
    pub len: usize,
    pub taking: Taking,
    /// For a call, also the reply's length.
    pub replying: Option<(Replying, usize)>,
    /// The handler ends as if it had panicked.
    pub panics: bool,
    /// The handler sends another message.
    pub forwards: bool,
    /// A send with no completion has `Done` once it is accepted.
    pub result: Option<Result<(), Error>>,
    pub has_completion: bool,
    /// Once its handler has run, whether the payload was in place.
    pub was_in_place: Option<bool>,
    pub has_landed: bool,
}

impl Record {
    fn is_answered(&self) -> bool {
        match self.replying {
            Some((Replying::AtOnce | Replying::Twice, _)) => true,
            Some((Replying::Later, _)) => !self.panics,
            _ => false,
        }
    }

    fn is_taken(&self) -> bool {
        self.taking == Taking::Receives || (self.taking == Taking::Claims && !self.panics)
    }

    /// `is_closed` says whether either end began to close before the last round.
    fn check(&self, is_broken: bool, is_closed: bool) {
        let result = self.result.as_ref().expect("every send and call has ended");
        let (has_run, is_long) = (self.was_in_place.is_some(), self.was_in_place == Some(false));
        match result.as_ref().map_err(|error| (error.kind(), error.outcome())) {
            Ok(()) if self.replying.is_some() => assert!(has_run && self.is_answered(), "{self:?}"),
            Ok(()) => {
                assert!(has_run || is_broken, "{self:?} was lost");
                let must_land = is_long && (self.has_completion || !(is_broken || is_closed));
                assert!(self.has_landed || !must_land || !self.is_taken(), "{self:?} was lost");
                assert!(self.has_landed || !(is_long && self.has_completion), "{self:?}");
            }
            Err((ErrorKind::Declined, _)) if self.replying.is_some() => {
                assert!(has_run && !self.is_answered(), "{self:?}");
            }
            Err((ErrorKind::Declined, _)) => {
                assert!(is_long && !self.has_landed && (is_closed || !self.is_taken()), "{self:?}");
            }
            Err((kind, outcome)) => {
                let is_given_up = matches!(
                    kind,
                    ErrorKind::Cancelled | ErrorKind::TimedOut | ErrorKind::WouldBlock
                );
                assert!(is_given_up || is_broken || is_closed, "{self:?}");
                let was_seen = self.has_landed || self.was_in_place == Some(true);
                assert!(outcome != Outcome::NotDone || !was_seen, "{self:?} came all the same");
            }
        }
    }
}

#[derive(Default)]
pub struct ActiveLedger {
    pub records: Vec<Record>,
}

impl ActiveLedger {
    pub fn note_run(&mut self, id: usize, is_in_place: bool) {
        let Record { from, to, .. } = self.records[id];
        let mut since = self.records[id..].iter().filter(|it| (it.from, it.to) == (from, to));
        assert!(since.all(|it| it.was_in_place.is_none()), "{id} ran twice, or out of order");
        self.records[id].was_in_place = Some(is_in_place);
    }

    /// A flush or a close, begun when there were `count` records, has succeeded.
    pub fn promise(&self, from: usize, to: usize, count: usize) {
        for record in self.records[..count].iter().filter(|it| (it.from, it.to) == (from, to)) {
            let is_sent = record.result.as_ref().map_or(record.replying.is_some(), Result::is_ok);
            assert!(record.result.is_some() || is_sent, "a flush or close overtook {record:?}");
            assert!(record.was_in_place.is_some() || !is_sent, "a flush overtook {record:?}");
        }
    }

    pub fn check(&self, harm: &Harm) {
        for record @ &Record { from, to, .. } in &self.records {
            record.check(harm.is_broken(from, to), harm.is_closed(from, to));
        }
    }
}
