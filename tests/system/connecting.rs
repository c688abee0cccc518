//! Finding a peer, choosing a transport, and saying why when that fails.

use std::io::Write;
use std::net::{TcpListener, TcpStream};

use selvedge::{Address, ErrorKind, Event, Transport};

use crate::needs;
use crate::node::payload;
use crate::process::{Process, assert_has, pair};

on_each! {
    by_an_address_as_text,
    by_an_address_as_short_bytes,
    by_host_and_port,
    both_dial_at_once,
    a_dead_workers_address_is_unreachable,
    a_closed_link_can_be_made_again,
    a_worker_changes_threads_with_many_links
    => shm, uring, epoll
}

const GONE: &str = ": it has most likely exited";

fn by_an_address_as_text(transport: Transport) {
    let (mut a, mut b) = pair(transport);
    a.talk(&mut b);
    let better = Transport::CHOICES.iter().take_while(|&&choice| choice != transport);
    let expected: Vec<_> = better.map(|choice| choice.name()).chain([transport.name()]).collect();
    for side in [&mut a, &mut b] {
        let said = side.run(|me| {
            let path = me.path();
            assert_has(&path.peer_name, &[&format!("pid {} ", me.get::<i32>("pid"))]);
            for passed in &path.passed_over {
                assert_has(&passed.reason, &["SELVEDGE_TRANSPORTS"]);
            }
            let passed = path.passed_over.iter().map(|passed| passed.transport);
            me.say(
                passed.chain([path.transport]).map(Transport::name).collect::<Vec<_>>().join(" "),
            );
        });
        assert_eq!(said, expected.join(" "));
    }
}

fn by_an_address_as_short_bytes(transport: Transport) {
    let (mut a, mut b) = (Process::on(transport), Process::on(transport));
    let bytes = b.run(|me| {
        let bytes = me.worker().address().to_short_bytes();
        me.say(bytes.map(|byte| byte.to_string()).join(","));
    });
    a.set("bytes", bytes).run(|me| {
        let bytes: Vec<u8> = me.values["bytes"].split(',').map(|n| n.parse().unwrap()).collect();
        let peer = me.worker().peer(&Address::from_bytes(&bytes).unwrap());
        me.peers.push(peer);
        me.connect().unwrap();
    });
    b.welcome();
    a.talk(&mut b);
}

fn by_host_and_port(transport: Transport) {
    // The listener could use anything, so the dialler's choice decides.
    let allowed = if transport == Transport::Shm { "all" } else { transport.name() };
    let mut server = Process::new("");
    for host in ["localhost", "127.0.0.1", "[::1]"] {
        if host == "[::1]" && !needs::that(TcpListener::bind("[::1]:0").is_ok(), "IPv6") {
            continue;
        }
        let (port, mut client) =
            (server.listen(host), Process::new(&format!("transports={allowed}")));
        assert_has(&client.dial(host, port), &[&format!(" by {transport}")]);
        server.welcome();
        client.talk(&mut server);
    }
}

fn both_dial_at_once(transport: Transport) {
    // Which side decides depends on their random identities.
    for _ in 0..8 {
        let (mut a, mut b) = (Process::on(transport), Process::on(transport));
        a.meet(&b).run(|me| me.busy = true);
        b.meet(&a).run(|me| me.busy = true);
        for side in [&mut a, &mut b] {
            side.run(|me| {
                let peer = me.peer();
                me.pending = vec![me.worker().connect(peer, 0)];
                me.worker().progress();
            });
        }
        a.talk(&mut b);
        for side in [&mut a, &mut b] {
            side.run(|me| {
                me.outcome(me.pending[0]).unwrap();
                let events: Vec<_> = std::iter::from_fn(|| me.worker().next_event()).collect();
                assert!(matches!(events[..], [Event::Arrived { .. }]), "{events:?}");
            });
        }
    }
}

#[test]
fn dialling_twice_gives_one_peer() {
    for settings in ["", "transports=tcp"] {
        let (mut a, mut b) = (Process::new(settings), Process::new(settings));
        let port = b.listen("127.0.0.1");
        a.set("target", format!("127.0.0.1:{port}")).run(|me| {
            let target: String = me.get("target");
            let together = [(); 2].map(|()| me.worker().dial(&target, 0));
            let together = together.map(|request| me.outcome(request).unwrap().peer);
            assert_eq!(together, [me.dial().unwrap(); 2]);
        });
        a.meet(&b).run(|me| assert_eq!(me.peers[0], me.peers[1]));
        b.welcome();
        a.talk(&mut b);
        b.run(|me| assert!(me.worker().next_event().is_none()));
    }
}

#[test]
fn dialling_oneself_gives_ones_own_handle() {
    Process::new("").run(|me| {
        let (at, address) =
            (me.worker().listen("127.0.0.1:0").unwrap(), me.worker().address().clone());
        me.values.insert("target".into(), at.to_string());
        let peer = me.dial().unwrap();
        assert_eq!(peer, me.worker().peer(&address));
        me.send(peer, 1, 100).unwrap();
        me.receive(peer, 1, 100).unwrap();
        assert_eq!(me.path().transport, Transport::Local);
    });
}

#[test]
fn nothing_listens() {
    // The near end of a connection is a port that nobody else can take meanwhile.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let holder = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let port = holder.local_addr().unwrap().port();
    let said = Process::new("").dial("127.0.0.1", port);
    assert_has(&said, &["Unreachable", &format!("127.0.0.1:{port}"), "refused"]);
}

#[test]
fn something_else_listens() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let server = std::thread::spawn(move || {
        let (mut socket, _) = listener.accept().unwrap();
        socket.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").unwrap();
        socket
    });
    assert_has(&Process::new("").dial("127.0.0.1", port), &["Unreachable", "does not speak"]);
    server.join().unwrap();
}

fn a_dead_workers_address_is_unreachable(transport: Transport) {
    let (mut a, b) = (Process::on(transport), Process::on(transport));
    a.meet(&b);
    drop(b);
    a.run(|me| {
        let error = me.send(me.peer(), 0, 8).unwrap_err();
        assert_eq!((error.kind(), error.peer()), (ErrorKind::Unreachable, Some(me.peer())));
        assert_has(&error.to_string(), &[GONE]);
        assert!(matches!(me.worker().next_event(), Some(Event::Failed { .. })));
    });
}

#[test]
fn a_peer_that_exits_during_the_handshake_is_said_to_have() {
    for steps in 1..=2 {
        let (mut a, mut b) = (Process::on(Transport::Shm), Process::on(Transport::Shm));
        b.run(|me| me.busy = true);
        a.meet(&b).run(|me| {
            let peer = me.peer();
            (me.pending, me.busy) = (vec![me.worker().connect(peer, 0)], true);
        });
        // Each turn reads what the other side has sent, and answers it.
        for _ in 0..steps {
            for side in [&mut a, &mut b] {
                side.run(|me| {
                    while !me.worker().arm() {}
                    me.worker().progress();
                });
            }
        }
        drop(b);
        a.run(|me| {
            let error = me.outcome(me.pending[0]).unwrap_err().to_string();
            assert!(error.contains(GONE) && !error.contains("containers"), "{error}");
        });
    }
}

fn a_closed_link_can_be_made_again(transport: Transport) {
    let (mut a, mut b) = pair(transport);
    a.run(|me| {
        let peer = me.peer();
        let request = me.worker().close(peer, 0);
        me.outcome(request).unwrap();
    });
    b.run(|me| me.event(|event| matches!(event, Event::Closed { .. }).then_some(())));
    a.link(&mut b);
    a.run(|me| assert_ne!(me.peers[0], me.peers[1]));
    a.talk(&mut b);
}

/// An io_uring belongs to one thread, and there are more links here than it queues requests for.
fn a_worker_changes_threads_with_many_links(transport: Transport) {
    Process::on(transport).run(|me| {
        let (context, address) = (me.context(), me.worker().address().clone());
        let mut others: Vec<_> = (0..80).map(|_| context.worker().unwrap()).collect();
        for other in &mut others {
            let peer = other.peer(&address);
            other.connect(peer, 0);
            while other.next_completion().map(|done| done.result.unwrap()).is_none() {
                other.progress();
                me.worker().progress();
            }
            me.welcome();
        }
        for tag in 0..12 {
            for other in &mut others {
                let envelope = selvedge::Envelope::new(other.peer(&address), tag);
                other.send_blocking(envelope, &payload(tag, 16 << 10 >> (tag % 2 * 8))).unwrap();
                other.progress();
            }
            let receive_all = || {
                for peer in me.peers.clone() {
                    me.receive(peer, tag, 16 << 10 >> (tag % 2 * 8)).unwrap();
                }
                me.worker().progress();
            };
            std::thread::scope(|scope| _ = scope.spawn(receive_all));
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
    });
}

#[test]
fn no_transport_in_common() {
    let (mut a, mut b) = (Process::on(Transport::Shm), Process::on(Transport::Epoll));
    let explain = |me: &mut crate::node::Node| {
        let error = me.connect().unwrap_err();
        me.say(format!("{error:?}"));
    };
    assert_has(&a.meet(&b).run(explain), &["Unreachable", "shm", "SELVEDGE_TRANSPORTS"]);
    assert_has(&b.meet(&a).run(explain), &["Unreachable", "TCP", "SELVEDGE_TRANSPORTS"]);
    let ports = (a.listen("127.0.0.1"), b.listen("127.0.0.1"));
    assert_has(&a.dial("127.0.0.1", ports.1), &["Unreachable", "no transport in common"]);
    assert_has(&b.dial("127.0.0.1", ports.0), &["Unreachable", "no transport in common"]);
}

#[test]
fn a_peer_without_shm_is_reached_by_tcp_with_the_reason() {
    let (mut a, mut b) = (Process::new(""), Process::on(Transport::Epoll));
    a.link(&mut b);
    a.run(|me| assert_has(&me.path().to_string(), &["not shm: the peer has it turned off"]));
    a.talk(&mut b);
}

#[test]
fn any_peer_timeout_can_be_used() {
    for timeout in ["2s", "3s", "1min", "24h"] {
        let settings = format!("transports=tcp peer_timeout={timeout}");
        let (mut a, mut b) = (Process::new(&settings), Process::new(&settings));
        a.link(&mut b);
        a.talk(&mut b);
    }
}
