//! Checked traffic of the kinds that need more of the system than a link: library buffers,
//! streams and regions.

use std::io::{Read, Write};
use std::sync::{Mutex, OnceLock};

use selvedge::{
    Access, Atomic, Context, Envelope, ErrorKind, Method, Region, RemoteKey, Rights, Selector,
};

use crate::node::{Node, deadline, payload};
use crate::process::{PATIENCE, Process};

/// A rendezvous, and more than a stream's buffer.
pub const LEN: usize = (1 << 20) + 8;

static CONTEXT: OnceLock<Context> = OnceLock::new();
static REGION: Mutex<Option<Region>> = Mutex::new(None);

/// That of the worker in a [`furnished`] process.
pub fn context() -> &'static Context {
    CONTEXT.get().unwrap()
}

/// Gives a process a worker whose context is kept, and a region.
pub fn furnished(mut process: Process, settings: &str) -> Process {
    process.address = process.set("settings", settings).run(|me| {
        let worker = CONTEXT.get_or_init(|| me.context()).worker().unwrap();
        me.say(worker.address().to_text());
        me.worker = Some(worker);
        *REGION.lock().unwrap() = Some(context().allocate_region(LEN, Rights::ALL).unwrap());
    });
    process
}

/// Every kind, both ways, between two [`furnished`] processes' newest peers.
pub fn everything(a: &mut Process, b: &mut Process) {
    a.talk(b);
    both_ways(a, b, &[buffers, stream, region]);
}

pub fn both_ways(a: &mut Process, b: &mut Process, parts: &[fn(&mut Process, &mut Process)]) {
    for part in parts {
        part(a, b);
        part(b, a);
    }
}

pub fn send_buffer(me: &mut Node) {
    let mut buffer = context().allocate(LEN).unwrap();
    buffer.copy_from_slice(&payload(1, LEN));
    let envelope = Envelope::new(me.peer(), 1);
    let request = me.worker().send(envelope, buffer, 0);
    me.outcome(request).unwrap();
}

/// Also checks that a library buffer and a vector each travel as the path says.
fn buffers(sender: &mut Process, receiver: &mut Process) {
    sender.begin(|me| {
        send_buffer(me);
        me.send(me.peer(), 1, LEN).unwrap();
    });
    receiver.run(|me| {
        let (peer, long) = (me.peer(), *me.path().sizes.last().unwrap());
        for method in [long.shared, long.plain] {
            let before = me.worker().counters(peer).unwrap().received_directly;
            let selector = Selector::tag(1).from(peer).deadline(deadline());
            let request = me.worker().receive(selector, context().allocate(LEN).unwrap(), 0);
            let completion = me.worker().wait_for(request);
            completion.result.unwrap();
            assert!(completion.buffer.as_slice().unwrap() == payload(1, LEN));
            let was_direct = me.worker().counters(peer).unwrap().received_directly > before;
            assert_eq!(was_direct, method != Method::Streamed, "the path says {method}");
        }
    });
    sender.finish();
}

pub fn stream(opener: &mut Process, acceptor: &mut Process) {
    acceptor.begin(|me| {
        let listener = me.worker().bind(1).unwrap();
        me.send(me.peer(), 0, 0).unwrap();
        let stream = listener.accept().wait_on(me.worker(), Some(PATIENCE)).unwrap();
        let (mut stream, mut bytes) = (stream.driven_by(me.worker()), vec![0; LEN]);
        stream.read_exact(&mut bytes).unwrap();
        stream.write_all(&bytes).unwrap();
    });
    opener.run(|me| {
        let peer = me.peer();
        me.receive(peer, 0, 0).unwrap();
        let stream = me.worker().open_stream(peer, 1).wait_on(me.worker(), Some(PATIENCE)).unwrap();
        let (mut stream, mut echo) = (stream.driven_by(me.worker()), Vec::new());
        stream.write_all(&payload(2, LEN)).unwrap();
        stream.read_to_end(&mut echo).unwrap();
        assert!(echo == payload(2, LEN));
    });
    acceptor.finish();
}

pub fn region(initiator: &mut Process, owner: &mut Process) {
    let key = owner.run(|me| {
        let region = REGION.lock().unwrap();
        region.as_ref().unwrap().write(0, &payload(3, LEN)).unwrap();
        me.say(region.as_ref().unwrap().key().to_bits());
    });
    initiator.set("key", key).run(|me| {
        let start = Access::new(me.peer(), RemoteKey::from_bits(me.get("key")), 0);
        let (start, mut found) = (start.deadline(deadline()), vec![0; LEN]);
        me.worker().get_blocking(start, &mut found).unwrap();
        assert!(found == payload(3, LEN));
        let word = me.worker().fetch_blocking(start, Atomic::add(1_u64)).unwrap();
        assert_eq!(word.to_ne_bytes(), found[..8]);
        me.worker().put_blocking(start, &payload(4, LEN)).unwrap();
        let flush = me.worker().flush_memory(None, 0);
        me.outcome(flush).unwrap();
    });
    owner.run(|_| {
        let mut found = vec![0; LEN];
        REGION.lock().unwrap().as_ref().unwrap().read(0, &mut found).unwrap();
        assert!(found == payload(4, LEN));
    });
}

/// Kills the survivor's newest peer while a receive waits for it.
pub fn death(survivor: &mut Process, victim: Process) {
    survivor.begin(|me| {
        assert_eq!(me.receive(me.peer(), 0, 8).unwrap_err().kind(), ErrorKind::PeerFailed);
    });
    victim.signal(libc::SIGKILL);
    survivor.finish();
}
