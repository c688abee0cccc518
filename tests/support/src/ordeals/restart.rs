//! A peer that is killed, and started again at once on the same ports.

use selvedge::{Access, Envelope, ErrorKind, RemoteKey, Rights, Selector};

use super::Start;
use super::operations::start_every_operation;
use crate::flows::assert_blames;
use crate::node::{Node, deadline};
use crate::process::{Process, context};

/// Its worker's own, and its listener's. The caller sees to it that nothing else can have them.
const PORTS: [u16; 2] = [7400, 7401];

/// Gives the process, and the key of its region.
fn start_server(start: Start) -> (Process, String) {
    let mut server = start(&format!("port_range={}", PORTS[0]));
    let key = server.run(|me| {
        me.worker().listen(&format!("127.0.0.1:{}", PORTS[1])).unwrap();
        let region = Box::leak(Box::new(context().allocate_region(8, Rights::ALL).unwrap()));
        let watch = me.worker().watch(region, 0, 1, 0);
        me.pending.push(watch);
        me.say(region.key().to_bits());
    });
    (server, key)
}

fn connect(client: &mut Process, server: &mut Process) {
    client.dial("127.0.0.1", PORTS[1]);
    server.welcome();
    client.talk(server);
}

fn key(me: &Node) -> RemoteKey {
    RemoteKey::from_bits(me.get("key"))
}

pub fn restart(start: Start) {
    let (mut client, (mut server, mut key_bits)) = (start(""), start_server(start));
    connect(&mut client, &mut server);
    // The client hears of the death before the new server is there, or only after.
    for is_busy in [false, true] {
        client.set("key", &key_bits).set("address", &server.address).set("busy", is_busy);
        client.run(|me| {
            let (peer, key) = (me.peer(), key(me));
            let attach = me.worker().attach(peer, key, 0);
            me.outcome(attach).unwrap();
            me.busy = me.get("busy");
        });
        drop(server);
        (server, key_bits) = start_server(start);
        client.run(use_the_old_address);
        connect(&mut client, &mut server);
        client.run(use_the_old_handle_and_key);
        server.run(assert_untouched);
        client.talk(&mut server);
    }
}

fn use_the_old_address(me: &mut Node) {
    let (old, key) = (me.peer(), key(me));
    // Until the death is known, these go where the old process was.
    _ = me.worker().try_send(Envelope::new(old, 9).channel(2), &[1]);
    _ = me.worker().try_put(Access::new(old, key, 0), &[1]);
    assert_blames(&me.receive(old, 0, 0).unwrap_err(), old);

    let address = me.get("address");
    let again = me.worker().peer(&address);
    assert_ne!(again, old);
    for (name, request) in start_every_operation(me.worker(), again, key) {
        let error = me.outcome(request).expect_err(name);
        assert_eq!(error.kind(), ErrorKind::Unreachable, "{name}: {error}");
    }
    me.busy = false;
}

fn use_the_old_handle_and_key(me: &mut Node) {
    let (&[.., old, new], key) = (&me.peers[..], key(me)) else { unreachable!() };
    assert_ne!(old, new);
    for (name, request) in start_every_operation(me.worker(), old, key) {
        let error = me.outcome(request).expect_err(name);
        assert_eq!(error.kind(), ErrorKind::PeerFailed, "{name}: {error}");
    }
    me.worker().try_send(Envelope::new(old, 9).channel(2), &[1]).unwrap_err();
    let close = me.worker().close(old, 0);
    me.outcome(close).unwrap_err();

    let at = Access::new(new, key, 0).deadline(deadline());
    let error = me.worker().put_blocking(at, &[1]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Denied, "{error}");
    let flush = me.worker().flush(new, 0);
    me.outcome(flush).unwrap();
}

fn assert_untouched(me: &mut Node) {
    let (peer, worker) = (me.peer(), me.worker());
    worker.progress();
    assert!(worker.next_completion().is_none(), "its region was written");
    assert_eq!(worker.probe(Selector::any().channel(2)).unwrap(), None);
    assert_eq!(worker.counters(peer).unwrap().unhandled, 0);
    let event = worker.next_event();
    assert!(event.is_none(), "{event:?}");
}
