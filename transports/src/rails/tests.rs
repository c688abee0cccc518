//! Upkeep against scripted dials and a clock of the test's own, and the pairing of addresses.

use std::net::IpAddr;
use std::time::Instant;

use super::*;
use crate::liveness::Timing;
use crate::path::PEER_LEFT;
use crate::socket::Ends;

const TIMEOUT: Duration = Duration::from_secs(10);

fn ends() -> Ends {
    Ends { local: "10.0.0.1:5000".parse().unwrap(), remote: "10.0.0.2:7400".parse().unwrap() }
}

struct Script {
    state: DialState,
    made: u64,
}

impl Dialler for Script {
    fn dial(&mut self, _: Route) -> u64 {
        self.made += 1;
        self.made
    }

    fn state(&self, _: u64) -> DialState {
        self.state
    }

    fn abort(&mut self, _: u64) {}

    fn interfaces(&self) -> Vec<Interface> {
        Vec::new()
    }
}

/// Loses the only lane, and gives when and why the peer fails, if it does within a minute.
fn verdict(
    (dialled, is_direct): (bool, bool),
    breakage: Breakage,
    answer: Result<DialState, Rebuff>,
) -> Option<(Duration, String)> {
    let whereabouts = Whereabouts { port: 9000, ips: Vec::new() };
    let dialled = dialled.then_some(ends().remote);
    let mut upkeep =
        Upkeep::new((ends(), is_direct), dialled, whereabouts, Timing::new(TIMEOUT), true);
    let mut script = Script { state: answer.clone().unwrap_or(DialState::Unanswered), made: 0 };
    let (start, mut answered) = (Instant::now(), 0);
    let mut now = start;
    upkeep.note_loss(ends(), &breakage, &[], now);
    while now < start + Duration::from_secs(60) {
        upkeep.stir(now);
        if upkeep.is_examination_due(now) {
            upkeep.note_findings(std::iter::empty(), now);
        }
        let next = match upkeep.tend(&[], false, now, &mut script) {
            Ok(next) => next.unwrap(),
            Err(cause) => return Some((now - start, cause)),
        };
        match &answer {
            Err(rebuff) if answered < script.made => {
                answered += 1;
                upkeep.note_rebuff(answered, rebuff.clone(), now);
            }
            _ => now = next,
        }
    }
    assert!(script.made < 200, "{} dials", script.made);
    None
}

#[test]
fn a_new_queue_pair_is_asked_for_at_the_workers_own_port_unless_a_proxy_is_between() {
    for (is_direct, port) in [(true, 9000), (false, 7400)] {
        let whereabouts = Whereabouts { port: 9000, ips: Vec::new() };
        let upkeep = Upkeep::new(
            (ends(), is_direct),
            Some(ends().remote),
            whereabouts,
            Timing::new(TIMEOUT),
            true,
        );
        assert_eq!(upkeep.best_route(&[ends()]).unwrap().remote.port(), port);
    }
}

const RESET: Breakage = Breakage::Failed(Errno::CONNRESET);

#[test]
fn a_refusal_where_the_peer_has_been_reached_is_its_end() {
    for side in [(true, true), (true, false), (false, true)] {
        let (after, cause) = verdict(side, RESET, Err(Rebuff::Vacant)).unwrap();
        assert!(after < Duration::from_millis(50) && cause == PEER_LEFT, "{side:?}: {after:?}");
    }
}

#[test]
fn silence_or_the_wrong_host_is_an_end_only_past_the_timeout() {
    let cases = [
        ((true, true), Ok(DialState::Unanswered)),
        ((false, false), Err(Rebuff::Vacant)),
        ((true, false), Err(Rebuff::Stranger)),
    ];
    for (side, answer) in cases {
        let (after, cause) = verdict(side, RESET, answer).unwrap();
        assert!((TIMEOUT..TIMEOUT * 3 / 2).contains(&after), "{side:?}: {after:?}");
        assert!(cause.contains("for 14.5 s") && cause.contains("it was reset"), "{cause}");
    }
}

#[test]
fn a_peer_whose_kernel_accepts_is_only_busy() {
    for breakage in [RESET, Breakage::Closed] {
        assert_eq!(verdict((true, true), breakage, Ok(DialState::Waiting(Duration::ZERO))), None);
    }
}

#[test]
fn a_peer_that_closes_from_behind_a_nat_gets_a_second() {
    let verdict = verdict((false, false), Breakage::Closed, Ok(DialState::Unanswered));
    assert_eq!(verdict, Some((Duration::from_secs(1), PEER_LEFT.into())));
}

#[test]
fn each_interface_is_one_rail() {
    let ip = |text: &str| text.parse::<IpAddr>().unwrap();
    let own = [
        ("eth0", "10.0.0.1"),
        ("eth1", "10.1.0.1"),
        ("eth2", "10.1.0.3"),
        ("eth3", "10.8.0.1"),
        ("docker0", "172.17.0.1"),
    ];
    let interfaces = own.map(|(name, own)| Interface {
        name: name.into(),
        ip: ip(own),
        prefix_len: 24,
        adapter_speed: None,
    });
    let theirs = [
        "10.0.0.2",
        "10.0.0.9",
        "10.1.0.2",
        "10.1.0.4",
        "172.17.0.1",
        "10.9.0.2",
        "10.7.0.2",
        "fd00::2",
    ];
    let peer = Whereabouts { port: 1, ips: theirs.map(ip).into() };
    let routing = [(ip("10.9.0.2"), ip("10.8.0.1")), (ip("10.7.0.2"), ip("10.0.0.1"))];
    let source_for = |to| routing.iter().find(|(other, _)| *other == to).map(|(_, source)| *source);
    let found = routes::survey(ends(), &peer, &interfaces, source_for).into_iter();
    let found = found.map(|(route, is_rail)| {
        format!("{} {} {is_rail}", route.source.unwrap(), route.remote.ip())
    });
    let expected = [
        "10.0.0.1 10.0.0.9 false",
        "10.1.0.1 10.1.0.2 true",
        "10.1.0.3 10.1.0.4 true",
        "10.8.0.1 10.9.0.2 true",
        "10.0.0.1 10.7.0.2 false",
    ];
    assert_eq!(found.collect::<Vec<_>>(), expected);
}
