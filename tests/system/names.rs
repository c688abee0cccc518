//! Spellings of an address, and a name server that is slow. Each test has a host of its own, whose
//! only name server is the test itself.

use std::net::UdpSocket;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use selvedge::{Context, Engine, ErrorKind, Job};

use crate::forked::fork;
use crate::manners::of_progress_threads;
use crate::namespaces::{Hosts, is_root, say_path};
use crate::needs;
use crate::node::Node;
use crate::process::{PATIENCE, Process, assert_has, eventually};

/// The resolver waits longer than any step may take, so a lookup that blocks fails its test.
const SET_UP: &str = r#"
    ip link set lo up
    ip address add fe80::1/64 dev lo
    [ ! -d /var/run/nscd ] || mount -t tmpfs none /var/run/nscd
    put() { file=$(mktemp); printf "$2" > $file; mount --bind $file /etc/$1; rm $file; }
    put resolv.conf 'nameserver 127.0.0.1\noptions timeout:30 attempts:5\n'
    put nsswitch.conf 'hosts: files dns\n'
    put hosts '127.0.0.1 listed.test\n'
    exec "$@"
"#;

static NAME_SERVER: OnceLock<UdpSocket> = OnceLock::new();

fn host() -> Option<Process> {
    let user: &[&str] = if is_root() { &[] } else { &["--user", "--map-root-user"] };
    let wrapper = [&["unshare", "--net", "--mount"], user, &["sh", "-ec", SET_UP, "sh"]].concat();
    needs::command(&[&wrapper[..], &["true"]].concat()).then_some(())?;
    Some(Process::under(&wrapper).with_worker("devices=lo key=k"))
}

/// Its name server answers only when it is told to.
fn slow_host() -> Option<Process> {
    let mut host = host()?;
    host.run(|_| NAME_SERVER.set(UdpSocket::bind("127.0.0.1:53").unwrap()).unwrap());
    Some(host)
}

fn await_query() {
    let server = NAME_SERVER.get().unwrap();
    server.set_read_timeout(Some(PATIENCE)).unwrap();
    server.peek_from(&mut [0]).unwrap();
}

/// From now on every name has the address 127.0.0.1.
fn start_answering() {
    const IPV4: [u8; 4] = [0, 1, 0, 1];
    // The name in the question, its type and class, a time to live, and four bytes of address.
    const RECORD: [u8; 16] = [0xC0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4, 127, 0, 0, 1];
    std::thread::spawn(|| {
        let (server, mut query) = (NAME_SERVER.get().unwrap(), [0; 512]);
        while let Ok((len, asker)) = server.recv_from(&mut query) {
            let mut reply = query[..len].to_vec();
            // It is a reply, and from a server that recurses.
            (reply[2], reply[3]) = (0x81, 0x80);
            if reply.ends_with(&IPV4) {
                reply[7] = 1;
                reply.extend(RECORD);
            }
            server.send_to(&reply, asker).unwrap();
        }
    });
}

fn server_at(me: &Node, host_port: &str) -> Engine {
    let engine = Engine::new(&me.context()).unwrap();
    engine.handle().listen(host_port).wait().unwrap();
    engine
}

fn dial(me: &mut Node, host_port: &str) -> Result<(), selvedge::Error> {
    let request = me.worker().dial(host_port, 0);
    me.outcome(request).map(drop)
}

#[test]
fn a_slow_name_holds_up_only_its_own_dial() {
    let Some(mut host) = slow_host() else { return };
    host.run(|me| {
        let _server = server_at(me, "127.0.0.1:7400");
        let [patient, hasty, cancelled] = [(); 3].map(|()| me.worker().dial("slow.test:7400", 0));
        await_query();
        me.worker().set_deadline(hasty, Instant::now() + Duration::from_millis(10));
        assert_eq!(me.worker().wait_for(hasty).result.unwrap_err().kind(), ErrorKind::TimedOut);
        me.worker().cancel(cancelled);
        assert_eq!(me.outcome(cancelled).unwrap_err().kind(), ErrorKind::Cancelled);
        dial(me, "127.0.0.1:7400").unwrap();
        dial(me, "listed.test:7400").unwrap();
        start_answering();
        me.outcome(patient).unwrap();
    });
}

#[test]
fn an_engine_goes_on_while_it_looks_up_names() {
    let Some(mut host) = slow_host() else { return };
    host.run(|me| {
        let engine = server_at(me, "127.0.0.1:7400");
        let handle = engine.handle();
        let (dialling, stopped) = (handle.dial("slow.test:7400"), handle.listen("slow.test:7401"));
        await_query();
        dial(me, "127.0.0.1:7400").unwrap();
        handle.stop_listening().wait().unwrap();
        assert_eq!(stopped.wait().unwrap_err().kind(), ErrorKind::Cancelled);
        let orphan = handle.listen("slow.test:7401");
        drop(engine);
        assert!(dialling.wait().result.is_err() && orphan.wait().is_err());

        let engine = Engine::new(&me.context()).unwrap();
        let listening = engine.handle().listen("slow.test:7401");
        start_answering();
        assert_eq!(listening.wait().unwrap().to_string(), "127.0.0.1:7401");
    });
}

#[test]
fn a_worker_serves_its_peers_while_it_waits_to_listen() {
    let Some(mut host) = slow_host() else { return };
    host.run(|me| {
        me.worker().listen("127.0.0.1:7400").unwrap();
        let client = Engine::new(&me.context()).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                await_query();
                client.handle().dial("127.0.0.1:7400").wait().result.unwrap();
                start_answering();
            });
            assert_eq!(me.worker().listen("slow.test:7401").unwrap().to_string(), "127.0.0.1:7401");
        });
    });
}

#[test]
fn lookups_take_few_threads_which_block_signals_and_then_end() {
    let Some(mut host) = slow_host() else { return };
    host.run(|me| {
        (0..100).for_each(|number| _ = me.worker().dial(&format!("slow{number}.test:7400"), 0));
        eventually("the threads", || of_progress_threads("SigBlk").len() == 16);
        for mask in of_progress_threads("SigBlk") {
            assert_ne!(u64::from_str_radix(&mask, 16).unwrap() & 1 << (libc::SIGTERM - 1), 0);
        }
        me.worker = None;
        let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
        let before = threads();
        start_answering();
        eventually("the threads to end", || threads() == before + 1 - 16);
    });
}

#[test]
fn a_child_shares_nothing_with_its_parents_lookup() {
    let Some(mut host) = slow_host() else { return };
    host.run(|me| {
        let _server = server_at(me, "127.0.0.1:7400");
        let (parents, context) = (me.worker().dial("slow.test:7400", 0), me.context());
        await_query();
        let child = fork(&mut || {
            let mut worker = context.worker().unwrap();
            let request = worker.dial("slow.test:7400", 0);
            worker.wait_for(request).result.unwrap();
        });
        // After the line of titles come the name server's socket, the parent's and the child's.
        let sockets = || std::fs::read_to_string("/proc/net/udp").unwrap().lines().count() - 1;
        eventually("the child to ask on a socket of its own", || sockets() == 3);
        start_answering();
        child.join();
        me.outcome(parents).unwrap();
    });
}

/// Takes words like `RANK=0` from the value `environment`.
fn set_environment(me: &Node) {
    for (name, value) in me.values["environment"].split(',').filter_map(|it| it.split_once('=')) {
        // SAFETY: no other thread reads the environment yet.
        unsafe { std::env::set_var(name, value) };
    }
}

#[test]
fn the_limit_on_joining_a_job_holds() {
    let master = "WORLD_SIZE=2,MASTER_ADDR=slow.test,MASTER_PORT=7400";
    let [leader, follower] = [0, 1].map(|rank| format!("RANK={rank},{master}"));
    for environment in [&leader, &follower, "PMI_PORT=slow.test:7400,PMI_ID=0"] {
        let Some(mut host) = slow_host() else { return };
        host.set("environment", environment).set("settings", "devices=lo key=k join_timeout=100ms");
        host.run(|me| {
            set_environment(me);
            let error = Job::from_env(&mut me.context().worker().unwrap()).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::TimedOut, "{error}");
            await_query();
        });
    }
}

/// Each with the address that it means.
const SPELLINGS: [(&str, &str); 20] = [
    ("127.1", "127.0.0.1"),
    ("0x7f.1", "127.0.0.1"),
    ("0X7F000002", "127.0.0.2"),
    ("0177.0.0.010", "127.0.0.8"),
    ("2130706433", "127.0.0.1"),
    ("127.0.0.1.", "127.0.0.1"),
    ("[127.0.0.1]", "127.0.0.1"),
    ("[::FFFF:127.0.0.1]", "127.0.0.1"),
    ("::ffff:7f00:1", "127.0.0.1"),
    ("::1", "[::1]"),
    ("[0:0:0:0:0:0:0:1]", "[::1]"),
    ("[fe80::1%lo]", "[fe80::1%1]"),
    ("[FE80::1%25lo]", "[fe80::1%1]"),
    ("[fe80::1%1]", "[fe80::1%1]"),
    ("[fe80::1%251]", "[fe80::1%1]"),
    ("fe80::1%lo", "[fe80::1%1]"),
    ("LocalHost.", "127.0.0.1"),
    ("web.app.localhost", "127.0.0.1"),
    ("LISTED.test", "127.0.0.1"),
    ("listed.test.", "127.0.0.1"),
];

#[test]
fn every_spelling_can_be_listened_on_dialled_and_advertised() {
    let Some(mut host) = host() else { return };
    host.run(|me| {
        let server = Engine::new(&me.context()).unwrap();
        for ((spelling, meant), port) in SPELLINGS.into_iter().zip(7400..) {
            let text = format!(" \t{spelling}:{port}\r\n");
            let bound = server.handle().listen(&text).wait().unwrap();
            assert_eq!(bound.to_string(), format!("{meant}:{port}"));
            dial(me, &text).unwrap();

            let context = Context::builder().set("advertise", spelling).build().unwrap();
            let address = format!("{:?}", context.worker().unwrap().address());
            assert_has(&address, &[&format!("[{}", bound.ip())]);
        }
    });
}

#[test]
fn ranks_meet_at_every_kind_of_spelling() {
    for spelling in [" 0x7f.1 ", "[fe80::1%25lo]", "::ffff:127.0.0.1", "A.localhost."] {
        let Some(mut host) = host() else { return };
        // Loopback needs no key.
        let key = if spelling.contains("fe80") { "key=k" } else { "" };
        let environment = format!("WORLD_SIZE=2,MASTER_ADDR={spelling},MASTER_PORT=7400");
        host.set("environment", environment).set("settings", format!("devices=lo {key}"));
        host.run(|me| {
            set_environment(me);
            let ranks = ["0", "1"].map(|rank| {
                fork(&mut || {
                    // SAFETY: the child has no other thread.
                    unsafe { std::env::set_var("RANK", rank) };
                    assert_eq!(
                        Job::from_env(&mut me.context().worker().unwrap()).unwrap().size(),
                        2
                    );
                })
            });
            ranks.into_iter().for_each(|rank| rank.join());
        });
    }
}

#[test]
fn what_cannot_be_meant_is_refused_with_its_cause() {
    let Some(mut host) = host() else { return };
    host.run(|me| {
        for (text, cause) in [
            ("node7", "no port"),
            ("[::1]", "no port"),
            ("2001:db8::1", "no port"),
            (":7400", "no host"),
            ("node7:65536", "\"65536\" is not a port"),
            ("node7:", "\"\" is not a port"),
            ("tcp://node7:7400", "a URL"),
            ("me@node7:7400", "a user's name"),
            ("node 7:7400", "cannot have ' '"),
            ("node7..test:7400", "stray dot"),
            ("256.0.0.1:7400", "not an IPv4 address"),
            ("[1::2::3]:7400", "no IPv6 address"),
            ("[fe80::1]:7400", "needs its interface"),
            ("[fe80::1%eth9]:7400", "\"eth9\", is no interface"),
            ("[fe80::1%99]:7400", "\"99\", is no interface"),
        ] {
            for error in [dial(me, text).unwrap_err(), me.worker().listen(text).unwrap_err()] {
                assert_has(&format!("{:?} {error}", error.kind()), &["InvalidInput", cause]);
            }
        }
        let secret = me.worker().address().to_text();
        let error = dial(me, &secret).unwrap_err().to_string();
        assert!(error.contains("a worker's address") && !error.contains(&secret[9..30]), "{error}");
        let error = dial(me, "unlisted.test:7400").unwrap_err();
        assert_has(&format!("{:?} {error}", error.kind()), &["Unreachable", "cannot look up"]);
    });
}

/// The zone names the advertiser's interface, and the dialler has to find its own.
#[test]
fn an_advertised_link_local_address_is_reached_from_another_host() {
    let Some(hosts) = Hosts::new() else { return };
    hosts.ip(0, "address add fe80::a/64 dev wire nodad");
    hosts.ip(1, "address add fe80::b/64 dev wire nodad");
    let (mut a, mut b) = (hosts.start(0, ""), hosts.start(1, "advertise=fe80::b%wire"));
    a.link(&mut b);
    a.talk(&mut b);
    assert_has(&a.run(say_path), &[&format!("pid {} ", b.pid)]);
}
