//! What someone on the path can read and change, and when TLS is used.

use std::sync::atomic::Ordering::SeqCst;

use selvedge::{Event, Transport};

use crate::namespaces::Hosts;
use crate::node::{Node, payload};
use crate::process::{Process, assert_has};
use crate::relay::{Meddler, Relay};

on_each! {
    the_path_sees_payloads_only_without_it,
    a_byte_that_is_altered_dropped_or_replayed_never_arrives
    => uring, epoll
}

/// Well inside the last of the messages that `talk` sends.
const MIDWAY: usize = 1 << 20;

fn say_whether_encrypted(me: &mut Node) {
    let path = me.path();
    me.say(path.lanes.iter().map(|lane| lane.is_encrypted.to_string()).collect::<String>());
}

fn through_a_relay(settings: [&str; 2], meddle: Meddler) -> (Process, Process, Relay, String) {
    let [mut client, mut server] = settings.map(Process::new);
    let relay = Relay::new(vec![server.listen("127.0.0.1")], meddle);
    let outcome = client.dial("127.0.0.1", relay.port);
    (client, server, relay, outcome)
}

fn the_path_sees_payloads_only_without_it(transport: Transport) {
    for (mode, is_seen) in [("auto", true), ("required", false)] {
        let settings = format!("transports={transport} encryption={mode}");
        let (mut client, mut server, relay, _) = through_a_relay([&settings; 2], |_, _| {});
        server.welcome();
        client.talk(&mut server);
        let (seen, sent) = (relay.seen.lock().unwrap(), payload(2, 1000));
        assert_eq!(seen.windows(32).any(|bytes| bytes == &sent[..32]), is_seen, "{mode}");
        assert_eq!(relay.connections.load(SeqCst), 1);
    }
}

fn a_byte_that_is_altered_dropped_or_replayed_never_arrives(transport: Transport) {
    fn at_midway(bytes: &mut Vec<u8>, before: usize, change: fn(&mut Vec<u8>)) {
        if (before..before + bytes.len()).contains(&MIDWAY) {
            change(bytes);
        }
    }
    let meddlers: [Meddler; 3] = [
        |bytes, before| at_midway(bytes, before, |bytes| *bytes.last_mut().unwrap() ^= 1),
        |bytes, before| at_midway(bytes, before, |bytes| _ = bytes.remove(bytes.len() / 2)),
        |bytes, before| at_midway(bytes, before, |bytes| bytes.extend_from_within(..)),
    ];
    for meddle in meddlers {
        let settings = format!("transports={transport} encryption=required");
        let (mut client, mut server, ..) = through_a_relay([&settings; 2], meddle);
        server.welcome();
        client.talk(&mut server);
        server.run(|me| {
            let cause = me.event(|event| match event {
                Event::Failover { cause, .. } => Some(cause),
                _ => None,
            });
            assert_has(&cause, &["altered on the way"]);
        });
    }
}

#[test]
fn nobody_on_the_path_can_force_plain_tcp() {
    // The Hello's byte that asks for TLS.
    let strip: Meddler = |bytes, before| {
        bytes.iter_mut().skip(66).take(usize::from(before == 0)).for_each(|it| *it = 0)
    };
    let settings = ["transports=epoll encryption=required", "transports=epoll encryption=off"];
    let (_client, _server, relay, outcome) = through_a_relay(settings, strip);
    assert_has(&outcome, &["Unreachable"]);
    assert_eq!(relay.seen.lock().unwrap().len(), 512, "it went on after its Hello");
}

#[test]
fn plain_tcp_between_hosts_needs_off_on_both_sides() {
    let Some(hosts) = Hosts::new() else { return };
    for modes in
        [["auto", "auto"], ["off", "auto"], ["auto", "off"], ["off", "required"], ["off", "off"]]
    {
        let [mut a, mut b] =
            [0, 1].map(|host| hosts.start(host, &format!("encryption={}", modes[host])));
        a.link(&mut b);
        a.talk(&mut b);
        for side in [&mut a, &mut b] {
            assert_eq!(
                side.run(say_whether_encrypted),
                (modes != ["off"; 2]).to_string(),
                "{modes:?}"
            );
        }
    }
}

#[test]
fn a_balancer_that_deals_connections_in_turn_gives_a_link_to_one_server() {
    let [mut client, mut first, mut second] = [(); 3].map(|()| Process::on(Transport::Epoll));
    let relay = Relay::new(vec![first.listen("127.0.0.1"), second.listen("127.0.0.1")], |_, _| {});
    assert_has(&client.dial("127.0.0.1", relay.port), &[&format!("pid {} ", first.pid)]);
    first.welcome();
    client.talk(&mut first);
}
