//! One peer's routes, and the dials on them. It makes no system call but to look up a route.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::outage::{Outage, Prospects};
use super::routes::{self, Route, Whereabouts};
use super::{Breakage, DialState, Dialler, Finding, MAX_LANES, Rebuff};
use crate::liveness::Health;
use crate::liveness::Timing;
use crate::path::PEER_LEFT;
use crate::socket::Ends;

/// How often lanes with bytes on their way are examined, and those whose peer does not read.
const EXAMINE_EVERY: Duration = Duration::from_millis(100);
const EXAMINE_SHUT_OUT_EVERY: Duration = Duration::from_millis(300);
/// In an outage, the routes that have worked get this head start.
const HEAD_START: Duration = Duration::from_millis(10);
/// A connection that no program has answered for this long shows that the peer is busy.
const BUSY_AFTER: Duration = Duration::from_millis(250);
/// The gaps between tries while another lane works: the first, and the longest for a route that has
/// worked and for one that never has.
const FIRST_GAP: Duration = Duration::from_millis(100);
const LONGEST_GAPS: [Duration; 2] = [Duration::from_secs(4), Duration::from_secs(120)];
const TICK: Duration = Duration::from_millis(20);
const FAILOVERS_KEPT: usize = 8;

struct Way {
    route: Route,
    /// It adds bandwidth to those before it.
    is_rail: bool,
    /// A lane has come this way, so if nothing listens there the peer has gone.
    is_proven: bool,
    /// The dial that is under way, and since when.
    dial: Option<(u64, Instant)>,
    failures: u32,
    failed_at: Option<Instant>,
}

impl Way {
    fn new(route: Route, is_rail: bool, is_proven: bool) -> Self {
        Self { route, is_rail, is_proven, dial: None, failures: 0, failed_at: None }
    }

    fn carries(&self, ends: Ends) -> bool {
        self.route.remote.ip() == ends.remote.ip()
    }

    fn note_failure(&mut self, now: Instant) {
        (self.dial, self.failures, self.failed_at) = (None, self.failures + 1, Some(now));
    }

    fn retry_at(&self, first: Duration, longest: Duration) -> Option<Instant> {
        Some(self.failed_at? + (first * (1 << self.failures.min(12)) / 2).min(longest))
    }
}

pub(crate) struct Upkeep {
    timing: Timing,
    /// This side has the lower id, and so chooses between two lanes on one rail.
    leads: bool,
    first: Ends,
    whereabouts: Whereabouts,
    /// Best first.
    ways: Vec<Way>,
    has_surveyed: bool,
    outage: Option<Outage>,
    is_disowned: bool,
    acknowledged: u64,
    /// When the lanes are next examined. `None` leaves them to the kernel's keepalive.
    examine_at: Option<Instant>,
    /// A loss that has yet to be survived, and the failovers that have yet to be announced.
    loss: Option<String>,
    unannounced: Vec<String>,
    failovers: u64,
    recent_failovers: Vec<String>,
}

impl Upkeep {
    /// `dialled` is where this side reached the peer, if it did. With `is_direct`, the peer's end of
    /// `first` is its own, and no NAT's or proxy's.
    pub fn new(
        (first, is_direct): (Ends, bool),
        dialled: Option<SocketAddr>,
        mut whereabouts: Whereabouts,
        timing: Timing,
        leads: bool,
    ) -> Self {
        let mut own_port = first.remote;
        own_port.set_port(whereabouts.port);
        let route = |remote| Route { source: None, remote };
        let mut ways = Vec::from_iter(dialled.map(|remote| Way::new(route(remote), true, true)));
        if dialled != Some(own_port) && whereabouts.port != 0 {
            ways.push(Way::new(route(own_port), ways.is_empty(), is_direct));
        }
        if is_direct && first.is_loopback() {
            whereabouts.ips.clear();
        }
        Self {
            timing,
            leads,
            first,
            whereabouts,
            ways,
            has_surveyed: false,
            outage: None,
            is_disowned: false,
            acknowledged: 0,
            examine_at: None,
            loss: None,
            unannounced: Vec::new(),
            failovers: 0,
            recent_failovers: Vec::new(),
        }
    }

    pub fn timing(&self) -> &Timing {
        &self.timing
    }

    pub fn leads(&self) -> bool {
        self.leads
    }

    pub fn rank_of(&self, ends: Ends) -> u32 {
        self.ways.iter().position(|way| way.carries(ends)).unwrap_or(self.ways.len()) as u32
    }

    /// How many failovers there have been, and the latest few.
    pub fn failovers(&self) -> (u64, &[String]) {
        (self.failovers, &self.recent_failovers)
    }

    pub fn take_failovers(&mut self) -> Vec<String> {
        std::mem::take(&mut self.unannounced)
    }

    /// A dial by name has reached the peer there.
    pub fn add_route(&mut self, remote: SocketAddr) {
        if let Some(way) = self.ways.iter_mut().find(|way| way.route.remote == remote) {
            (way.is_proven, way.failures, way.failed_at) = (true, 0, None);
        } else if self.ways.len() < 2 * MAX_LANES {
            self.ways.push(Way::new(Route { source: None, remote }, false, true));
        }
    }

    /// Something may have been written, or a lane lost.
    pub fn stir(&mut self, now: Instant) {
        self.examine_at.get_or_insert(now + EXAMINE_EVERY);
    }

    pub fn is_examination_due(&self, now: Instant) -> bool {
        self.examine_at.is_some_and(|at| at <= now)
    }

    pub fn note_findings(&mut self, findings: impl Iterator<Item = Finding>, now: Instant) {
        // The kernel's times are in ticks.
        let is_recent = |heard| self.outage.as_ref().is_none_or(|it| heard + TICK >= it.began);
        let (mut is_well, mut stalled_since, mut gap) = (false, None, None);
        for Finding { health, is_stirred } in findings {
            let (is_proof, again_after) = match health {
                Health::Idle(heard) => (is_recent(heard), is_stirred.then_some(EXAMINE_EVERY)),
                Health::Moving => (true, Some(EXAMINE_EVERY)),
                Health::ShutOut => (true, Some(EXAMINE_SHUT_OUT_EVERY)),
                Health::Waiting | Health::Stalled(_) => (false, Some(EXAMINE_EVERY)),
            };
            if let Health::Stalled(since) = health {
                stalled_since = stalled_since.max(Some(since));
            }
            (is_well, gap) = (is_well | is_proof, gap.into_iter().chain(again_after).min());
        }
        if is_well {
            self.outage = None;
            self.count_failover();
        } else if let Some(since) = stalled_since {
            self.begin_outage(since, Breakage::Stalled.to_string(), now);
        }
        let gap = if self.outage.is_some() { Some(EXAMINE_EVERY) } else { gap };
        self.examine_at = gap.map(|gap| now + gap);
    }

    fn begin_outage(&mut self, heard: Instant, cause: String, now: Instant) -> &mut Outage {
        if self.outage.is_none() {
            self.has_surveyed = false;
            self.ways.iter_mut().for_each(|way| (way.failures, way.failed_at) = (0, None));
        }
        self.outage.get_or_insert_with(|| Outage::new(heard, cause, now))
    }

    /// `sound` are the lanes that are left, and have not stalled.
    pub fn note_loss(&mut self, ends: Ends, breakage: &Breakage, sound: &[Ends], now: Instant) {
        let has_twin = sound.iter().any(|other| other.is_twin_of(ends));
        let was_spare = has_twin && self.outage.is_none() && *breakage != Breakage::Stalled;
        let text = format!("the lane {ends} was lost: {breakage}");
        if !was_spare {
            // It counts once the link is seen to go on: a peer's death ends its lanes one by one.
            self.loss.get_or_insert(text.clone());
        }
        if !sound.is_empty() {
            self.ways.iter_mut().filter(|way| way.carries(ends) && way.dial.is_none()).for_each(
                |way| {
                    (way.failures, way.failed_at) = (1, Some(now));
                },
            );
            return;
        }
        let silence = match breakage {
            Breakage::Failed(Errno::TIMEDOUT | Errno::HOSTUNREACH | Errno::NETUNREACH) => {
                self.timing.keepalive_limit()
            }
            _ => Duration::ZERO,
        };
        let outage = self.begin_outage(now.checked_sub(silence).unwrap_or(now), text, now);
        outage.closed_at = (*breakage == Breakage::Closed).then_some(now);
    }

    fn count_failover(&mut self) {
        self.loss.take().into_iter().for_each(|cause| self.note_failover(cause));
    }

    pub fn note_failover(&mut self, cause: String) {
        self.failovers += 1;
        self.recent_failovers.push(cause.clone());
        self.recent_failovers.drain(..self.recent_failovers.len().saturating_sub(FAILOVERS_KEPT));
        self.unannounced.push(cause);
    }

    /// One that a lane is on, if any is. The worker's own port is the surest, since one that its program named
    /// may have been closed, or lead to other workers too.
    pub fn best_route(&self, sound: &[Ends]) -> Option<Route> {
        let is_in_use = |way: &&Way| sound.iter().any(|&ends| way.carries(ends));
        let is_sure = |way: &Way| way.is_proven && way.route.remote.port() == self.whereabouts.port;
        self.ways.iter().min_by_key(|way| (!is_in_use(way), !is_sure(way))).map(|way| way.route)
    }

    /// The peer has acknowledged the link's bytes up to `offset`.
    pub fn note_acknowledged(&mut self, offset: u64, has_lane: bool) {
        if std::mem::replace(&mut self.acknowledged, offset) < offset && has_lane {
            self.outage = None;
        }
    }

    /// A lane has come, by that dial if this side made it.
    pub fn note_lane(&mut self, dial: Option<u64>, now: Instant) {
        if let Some(way) = self.way_of(dial) {
            // A lane that is lost again before it delivers must not be dialled in a tight loop.
            way.note_failure(now);
            way.is_proven = true;
        }
        if let Some(outage) = &mut self.outage {
            (outage.refused_at, outage.closed_at, outage.lanes) = (None, None, outage.lanes + 1);
            // The acknowledgement of its handshake is not to count as a delivery.
            self.examine_at = Some(now + EXAMINE_EVERY);
        }
        self.count_failover();
    }

    fn way_of(&mut self, dial: Option<u64>) -> Option<&mut Way> {
        self.ways.iter_mut().find(|way| dial.is_some() && way.dial.map(|(id, _)| id) == dial)
    }

    pub fn note_rebuff(&mut self, dial: u64, rebuff: Rebuff, now: Instant) {
        let own_port = self.whereabouts.port;
        let Some(way) = self.way_of(Some(dial)) else { return };
        way.note_failure(now);
        let (remote, is_proven, is_rail) = (way.route.remote, way.is_proven, way.is_rail);
        if is_rail && matches!(rebuff, Rebuff::Vacant) {
            // The program may have stopped listening there, and the worker's own port is on the same rail.
            let own = SocketAddr::new(remote.ip(), own_port);
            self.ways
                .iter_mut()
                .filter(|way| way.route.remote == own)
                .for_each(|way| way.is_rail = true);
        }
        let Some(outage) = &mut self.outage else { return };
        let (is_gone, text) = match rebuff {
            Rebuff::Disowned => return self.is_disowned = true,
            Rebuff::Vacant => (is_proven, "nothing listens there".into()),
            // A port that the program named may lead to several workers in turn.
            Rebuff::Stranger => {
                (is_proven && remote.port() == own_port, "another worker listens there".into())
            }
            Rebuff::Other(why) => (false, why),
        };
        outage.last_rebuff = Some(format!("{remote}: {text}"));
        outage.refused_at = outage.refused_at.or(is_gone.then_some(now));
    }

    /// Starts and ends dials. It gives the time by which to call again, or why the peer has failed.
    pub fn tend(
        &mut self,
        sound: &[Ends],
        wants_rails: bool,
        now: Instant,
        dialler: &mut impl Dialler,
    ) -> Result<Option<Instant>, String> {
        if self.is_disowned {
            return Err(PEER_LEFT.into());
        }
        let is_busy = self.examine_at.is_some();
        if (sound.is_empty() || wants_rails && is_busy) && !self.has_surveyed {
            self.survey(dialler);
        }
        let mut prospects = self.follow_dials(now, dialler);
        let mut next = self.examine_at;
        let best = sound.iter().map(|&ends| self.rank_of(ends)).min();
        for (rank, way) in (0..).zip(&mut self.ways).filter(|(_, way)| way.dial.is_none()) {
            let due = match (&self.outage, best) {
                (Some(outage), None) => {
                    let first =
                        outage.began + if way.is_proven { Duration::ZERO } else { HEAD_START };
                    way.retry_at(HEAD_START, self.timing.connect_patience()).unwrap_or(first)
                }
                (_, Some(best)) if is_busy && way.is_rail && (wants_rails || rank < best) => {
                    if sound.iter().any(|&ends| way.carries(ends)) {
                        continue;
                    }
                    way.retry_at(FIRST_GAP, LONGEST_GAPS[usize::from(!way.is_proven)])
                        .unwrap_or(now)
                }
                _ => continue,
            };
            if due <= now {
                way.dial = Some((dialler.dial(way.route), now));
            } else if best.is_none() {
                next = next.min(Some(due)).or(Some(due));
            }
            if way.dial.is_some() || way.failures == 0 {
                prospects = prospects.max(Prospects::Trying);
            }
        }
        let Some(outage) = &mut self.outage else { return Ok(next) };
        let prospects = if sound.is_empty() { prospects } else { Prospects::Connected };
        let verdict_at = outage.judge(prospects, now, &self.timing)?;
        Ok(Some(next.map_or(verdict_at, |at| at.min(verdict_at))))
    }

    /// Gives up the dials that lead nowhere. A peer's kernel that holds one for it vouches for it.
    fn follow_dials(&mut self, now: Instant, dialler: &mut impl Dialler) -> Prospects {
        let mut prospects = Prospects::None;
        for way in &mut self.ways {
            let Some((dial, since)) = way.dial else { continue };
            // A slow path needs longer, and one that is back should not wait for the kernel's next try.
            let patience =
                self.timing.connect_patience() * if way.failures % 4 == 3 { 3 } else { 1 };
            match dialler.state(dial) {
                DialState::Waiting(silence) if silence < self.timing.longest_silence() => {
                    prospects = Prospects::Connected;
                    if let Some(outage) = self.outage.as_mut().filter(|_| now - since >= BUSY_AFTER)
                    {
                        outage.vouch(now.checked_sub(silence).unwrap_or(now));
                    }
                }
                DialState::Unanswered if now - since < patience => {
                    prospects = prospects.max(Prospects::Trying);
                }
                _ => {
                    dialler.abort(dial);
                    way.note_failure(since);
                    let text = format!("{}: no answer", way.route.remote);
                    self.outage
                        .iter_mut()
                        .for_each(|it| _ = it.last_rebuff.get_or_insert(text.clone()));
                }
            }
        }
        prospects
    }

    /// Addresses and routes may have changed since the link was made.
    fn survey(&mut self, dialler: &impl Dialler) {
        self.has_surveyed = true;
        if self.whereabouts.ips.iter().all(|&ip| ip == self.first.remote.ip()) {
            return;
        }
        let found = routes::survey(
            self.first,
            &self.whereabouts,
            &dialler.interfaces(),
            crate::interfaces::source_for,
        );
        for (route, is_rail) in found {
            match self.ways.iter_mut().find(|way| way.route.remote == route.remote) {
                Some(way) => (way.route, way.is_rail) = (route, way.is_rail | is_rail),
                None => self.ways.push(Way::new(route, is_rail, false)),
            }
        }
    }

    pub fn stop(&mut self, dialler: &mut impl Dialler) {
        self.ways
            .iter_mut()
            .filter_map(|way| way.dial.take())
            .for_each(|(dial, _)| dialler.abort(dial));
        (self.examine_at, self.outage) = (None, None);
    }
}
