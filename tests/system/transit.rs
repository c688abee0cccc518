//! `ulimit -n` also bounds the descriptors that all of a user's processes have sent, and that nobody
//! has received yet. Root is exempt.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Mutex;

use rustix::process::Resource;
use selvedge::{Access, NewStream, RemoteKey, Rights};

use crate::containers::as_user;
use crate::limits::limit;
use crate::namespaces::{is_root, say_path};
use crate::process::{Process, assert_has, eventually};
use crate::shortage::{ALLOWED, REMEDY, assert_sleeps, send_with_files, try_link};
use crate::{needs, tour};

static CLOG: Mutex<Option<(UnixStream, UnixStream)>> = Mutex::new(None);

/// Each test has a user of its own, and so a count of its own.
fn pair(user: u32) -> Option<[Process; 2]> {
    let start = |()| tour::furnished(as_user(Process::under(&[]), user), "devices=lo");
    needs::that(is_root(), "root").then(|| [(); 2].map(start))
}

fn clog(process: &mut Process) {
    process.run(|_| {
        let (ends, file) = (UnixStream::pair().unwrap(), File::open("/dev/null").unwrap());
        send_with_files(&ends.0, &[0], &[file.as_fd(); 2 * ALLOWED as usize]);
        *CLOG.lock().unwrap() = Some(ends);
        limit(Resource::Nofile, ALLOWED);
    });
}

/// Nothing tells the worker when the shortage ends, so it has to wake by itself.
fn wait_and_relieve(process: &mut Process) {
    process.run(assert_sleeps);
    process.run(|_| *CLOG.lock().unwrap() = None);
}

/// How many of the library's files with that name are mapped.
fn mapped(name: &str) -> usize {
    std::fs::read_to_string("/proc/self/maps").unwrap().matches(name).count()
}

#[test]
fn a_link_waits_out_a_shortage_on_either_side() {
    for starved in [0, 1] {
        let Some(mut sides) = pair(60_010) else { return };
        clog(&mut sides[starved]);
        let [dialler, acceptor] = &mut sides;
        dialler.meet(acceptor).run(|me| {
            let peer = me.peer();
            me.pending = vec![me.worker().connect(peer, 0)];
        });
        wait_and_relieve(&mut sides[starved]);
        sides[0].run(|me| _ = me.outcome(me.pending[0]).unwrap());
        assert_has(&sides[0].run(say_path), &[" by shm"]);
    }
}

/// Their joins carry several times as many files as may be in transit.
#[test]
fn ranks_that_all_connect_at_once_all_get_shm() {
    const RANKS: u64 = 24;
    if !needs::that(is_root(), "root") {
        return;
    }
    let start = |_| as_user(Process::under(&[]), 60_015).with_worker("devices=lo");
    let mut ranks: Vec<_> = (0..RANKS).map(start).collect();
    let addresses = ranks.iter().map(|rank| &*rank.address).collect::<Vec<_>>().join(",");
    for rank in &mut ranks {
        rank.set("addresses", &addresses).run(|_| limit(Resource::Nofile, 8 * RANKS));
    }
    for rank in &mut ranks {
        rank.begin(|me| {
            let own = me.worker().address().to_text();
            for address in me.get::<String>("addresses").split(',').filter(|&it| it != own) {
                let peer = me.worker().peer(&address.parse().unwrap());
                let request = me.worker().connect(peer, 0);
                me.pending.push(request);
            }
            for request in std::mem::take(&mut me.pending) {
                let peer = me.outcome(request).unwrap().peer;
                assert_has(&me.worker().path(peer).unwrap().to_string(), &[" by shm"]);
            }
        });
    }
    ranks.iter_mut().for_each(|rank| _ = rank.finish());
}

#[test]
fn a_stream_waits_out_a_shortage() {
    static OPENING: Mutex<Option<NewStream>> = Mutex::new(None);
    let Some([mut opener, mut acceptor]) = pair(60_011) else { return };
    opener.link(&mut acceptor);
    acceptor.run(|me| std::mem::forget(me.worker().bind(1).unwrap()));
    clog(&mut opener);
    opener.run(|me| {
        let peer = me.peer();
        *OPENING.lock().unwrap() = Some(me.worker().open_stream(peer, 1));
    });
    wait_and_relieve(&mut opener);
    eventually("the stream's file to be mapped", || {
        acceptor.run(|me| me.say(mapped("selvedge-stream"))) == "1"
    });
}

#[test]
fn a_region_waits_out_a_shortage() {
    let Some([mut initiator, mut owner]) = pair(60_012) else { return };
    initiator.link(&mut owner);
    let key = owner.run(|me| {
        let region = tour::context().allocate_region(8, Rights::ALL).unwrap();
        me.say(u64::from_le_bytes(region.key().to_bytes()));
        std::mem::forget(region);
    });
    clog(&mut owner);
    initiator.set("key", key).run(|me| {
        let key = RemoteKey::from_bytes(me.get::<u64>("key").to_le_bytes());
        let access = Access::new(me.peer(), key, 0);
        me.values.insert("before".into(), mapped("selvedge-region").to_string());
        me.pending = vec![me.worker().put(access, vec![7; 8], 0)];
    });
    wait_and_relieve(&mut owner);
    initiator.run(|me| {
        me.outcome(me.pending[0]).unwrap();
        assert_eq!(mapped("selvedge-region"), me.get::<usize>("before") + 1);
    });
}

#[test]
fn a_shortage_that_lasts_ends_in_tcp_with_the_reason() {
    let Some(mut sides) = pair(60_013).zip(pair(60_014)).map(<[_; 2]>::from) else { return };
    std::thread::scope(|scope| {
        for (starved, sides) in sides.iter_mut().enumerate() {
            clog(&mut sides[starved]);
            let [dialler, acceptor] = sides;
            let reason = ["not shm", "in transit", REMEDY];
            scope.spawn(move || assert_has(&try_link(dialler, acceptor).unwrap(), &reason));
        }
    });
}
