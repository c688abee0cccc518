//! Arrivals, failovers and failures are logged, with the time.

use std::time::{Duration, SystemTime};

use selvedge::Event;

use crate::manners::redirect;
use crate::namespaces::Hosts;
use crate::process::assert_has;

#[test]
fn a_peers_arrival_failover_and_death_are_each_logged_and_counted_once() {
    let Some(hosts) = Hosts::new() else { return };
    // The log's times are cut to milliseconds.
    let start = SystemTime::now() - Duration::from_millis(1);
    let (mut a, mut b) = (hosts.start(0, "log=info"), hosts.start(1, ""));
    a.run(|_| redirect(&tempfile::tempfile().unwrap(), &[2]));
    a.link(&mut b);
    let name = a.run(|me| {
        let name = me.path().peer_name;
        me.say(name);
    });
    hosts.reset_connections(0);
    a.talk(&mut b);
    a.run(|me| me.event(|event| matches!(event, Event::Failover { .. }).then_some(())));
    b.signal(libc::SIGKILL);
    let log = a.run(|me| {
        me.event(|event| matches!(event, Event::Failed { .. }).then_some(()));
        me.worker().progress();
        let (metrics, failovers) = (me.worker().metrics(), me.path().failovers);
        assert_eq!([metrics.peers_arrived, metrics.peers_failed], [1, 1]);
        assert_eq!(metrics.total.failovers, failovers);
        let log = std::fs::read_to_string("/proc/self/fd/2").unwrap();
        assert_eq!(log.matches("failed over").count() as u64, failovers, "{log}");
        me.say(log.replace('\n', "\t"));
    });

    let mut earliest = start;
    for what in ["linked to", "failed over", "lost a peer"] {
        let line = log.split('\t').find(|line| line.contains(what)).expect(&log);
        let (time, text) = line.strip_prefix("selvedge: info: ").unwrap().split_once(": ").unwrap();
        let time = humantime::parse_rfc3339(time).unwrap();
        assert!((earliest..=SystemTime::now()).contains(&time), "{log}");
        assert_has(text, &[&name]);
        earliest = time;
    }
}
