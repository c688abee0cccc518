//! Two hosts, played by network namespaces that have no name and end with their processes.

use std::process::Command;

use selvedge::{Address, Transport};

use crate::needs;
use crate::node::Node;
use crate::process::{Process, assert_has, eventually};

on_each! {
    by_address,
    by_host_and_port_with_a_key
    => uring, epoll
}

pub const IPS: [&str; 2] = ["192.0.2.1", "192.0.2.2"];
pub const SECOND_IPS: [&str; 2] = ["198.51.100.1", "198.51.100.2"];
pub const WIRES: [&str; 2] = ["wire", "wire2"];

/// Each process holds one namespace open.
pub struct Hosts([Process; 2]);

pub fn is_root() -> bool {
    // SAFETY: the call has no arguments and cannot fail.
    unsafe { libc::geteuid() == 0 }
}

/// The command that runs another in a process's namespaces.
fn enter(pid: &str) -> Vec<&str> {
    let user: &[&str] = if is_root() { &[] } else { &["--user", "--preserve-credentials"] };
    [&["nsenter", "--target", pid, "--net"], user].concat()
}

impl Hosts {
    pub fn new() -> Option<Self> {
        let user: &[&str] = if is_root() { &[] } else { &["--user", "--map-root-user"] };
        let unshare = [&["unshare", "--net"], user].concat();
        if !needs::command(&[&unshare[..], &["ip", "link", "add", "type", "veth"]].concat()) {
            return None;
        }
        let first = Process::under(&unshare);
        let second =
            Process::under(&[enter(&first.pid.to_string()), vec!["unshare", "--net"]].concat());
        let hosts = Self([first, second]);
        (0..2).for_each(|host| _ = hosts.ip(host, "link set lo up"));
        hosts.add_wire(0);
        Some(hosts)
    }

    pub fn with_two_wires() -> Option<Self> {
        Self::new().inspect(|hosts| hosts.add_wire(1))
    }

    fn add_wire(&self, number: usize) {
        // High numbers, so that an interface that is added later can be listed first.
        let (wire, index) = (WIRES[number], 100 + 2 * number);
        let far_end = format!("peer name {wire} index {} netns {}", index + 1, self.0[1].pid);
        self.ip(0, &format!("link add {wire} index {index} type veth {far_end}"));
        for (host, ip) in [IPS, SECOND_IPS][number].iter().enumerate() {
            self.ip(host, &format!("address add {ip}/24 dev {wire}"));
            self.ip(host, &format!("link set {wire} up"));
        }
        let is_up = |host| self.ip(host, &format!("link show {wire}")).contains("state UP");
        eventually("the wire to come up", || is_up(0) && is_up(1));
    }

    /// Has packets go out on a wire where nobody takes them, or ends that.
    pub fn silence(&self, number: usize, is_silent: bool) {
        for host in [0, 1] {
            let far = format!("{} dev {}", [IPS, SECOND_IPS][number][1 - host], WIRES[number]);
            match is_silent {
                true => self.ip(host, &format!("neighbour replace {far} lladdr 02:00:00:00:00:09")),
                false => self.ip(host, &format!("neighbour delete {far}")),
            };
        }
    }

    pub fn reset_connections(&self, host: usize) {
        self.run(host, "ss --kill --tcp state established");
    }

    pub fn ip(&self, host: usize, arguments: &str) -> String {
        self.run(host, &format!("ip {arguments}"))
    }

    pub fn run(&self, host: usize, line: &str) -> String {
        let pid = self.0[host].pid.to_string();
        let words = enter(&pid);
        let output =
            Command::new(words[0]).args(&words[1..]).args(line.split(' ')).output().unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// A process with no worker yet, run on a host by `wrapper`.
    pub fn enter(&self, host: usize, wrapper: &[&str]) -> Process {
        Process::under(&[&enter(&self.0[host].pid.to_string()), wrapper].concat())
    }

    pub fn start(&self, host: usize, settings: &str) -> Process {
        self.enter(host, &[]).with_worker(settings)
    }

    fn start_both(&self, settings: &str) -> (Process, Process) {
        (self.start(0, settings), self.start(1, settings))
    }
}

/// io_uring is what no settings at all should give.
pub fn settings_for(transport: Transport) -> &'static str {
    if transport == Transport::Uring { "" } else { "transports=shm,epoll" }
}

pub fn say_path(me: &mut Node) {
    let path = me.path();
    me.say(path);
}

fn by_address(transport: Transport) {
    let Some(hosts) = Hosts::new() else { return };
    let (mut a, mut b) = hosts.start_both(settings_for(transport));
    a.link(&mut b);
    a.talk(&mut b);
    for side in [&mut a, &mut b] {
        assert_has(&side.run(say_path), &[&format!(" by {transport}"), "SELVEDGE_SOCKET_DIR"]);
    }
}

fn by_host_and_port_with_a_key(transport: Transport) {
    let Some(hosts) = Hosts::new() else { return };
    let (mut server, mut client) = hosts.start_both(&format!("key=k {}", settings_for(transport)));
    let port = server.listen("0.0.0.0");
    assert_has(&hosts.start(1, "key=other").dial(IPS[0], port), &["Refused", "keys differ"]);
    assert_has(&client.dial(IPS[0], port), &[&format!(" by {transport}")]);
    server.welcome();
    client.talk(&mut server);
}

#[test]
fn a_keyless_listener_refuses_other_hosts_unless_told_otherwise() {
    let Some(hosts) = Hosts::new() else { return };
    let (mut wary, mut client) = hosts.start_both("");
    let port = wary.listen("0.0.0.0");
    assert_has(&client.dial(IPS[0], port), &["Refused", "loopback only", "SELVEDGE_ALLOW_KEYLESS"]);
    assert_has(&hosts.start(0, "").dial("127.0.0.1", port), &[" by shm"]);

    let mut open = hosts.start(0, "allow_keyless=on");
    let port = open.listen("0.0.0.0");
    assert_has(&client.dial(IPS[0], port), &[&format!("pid {} ", open.pid)]);
    open.welcome();
    client.talk(&mut open);
}

#[test]
fn a_socket_folder_gives_shm_across_networks() {
    let Some(hosts) = Hosts::new() else { return };
    let folder = tempfile::tempdir().unwrap();
    let settings = format!("key=k socket_dir={}", folder.path().display());
    let (mut a, mut b) = hosts.start_both(&settings);
    a.link(&mut b);
    a.talk(&mut b);
    assert_has(&a.run(say_path), &[" by shm"]);
    let mut c = hosts.start(1, &settings);
    assert_has(&c.dial(IPS[0], a.listen("0.0.0.0")), &[" by shm"]);
    for mut side in [a, b, c] {
        side.run(|me| me.worker = None);
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn a_candidate_that_never_answers_does_not_hold_up_the_next() {
    let Some(hosts) = Hosts::new() else { return };
    // Packets for this address go out on the wire, where nobody takes them.
    hosts.ip(0, "neighbour add 192.0.2.9 lladdr 02:00:00:00:00:09 dev wire");
    let mut a = hosts.start(0, "peer_timeout=1h");
    let mut b = hosts.start(1, &format!("advertise=192.0.2.9,{}", IPS[1]));
    a.link(&mut b);
    a.talk(&mut b);
}

/// The TCP port in a worker's address.
pub fn port_of(process: &Process) -> u16 {
    let bytes = process.address.parse::<Address>().unwrap().to_bytes();
    u16::from_le_bytes([bytes[30], bytes[31]])
}

/// As Docker's is, on every host that has it.
#[test]
fn a_bridge_with_the_same_address_on_both_hosts_misleads_nobody() {
    let Some(hosts) = Hosts::new() else { return };
    for host in [0, 1] {
        hosts.ip(host, "link add private index 10 up type bridge");
        hosts.ip(host, "link add inner up master private type veth peer name outer");
        hosts.ip(host, "link set outer up");
        hosts.ip(host, "address add 172.17.0.1/16 dev private");
        eventually("the bridge", || hosts.ip(host, "link show private").contains("state UP"));
    }
    for behind_it in ["nothing", "a worker", "a listener", "a stopped worker"] {
        let mut right = hosts.start(1, "");
        let address = format!("{:?}", right.address.parse::<Address>().unwrap());
        assert_has(&address, &[&format!("[172.17.0.1, {}]", IPS[1])]);
        let port = port_of(&right);
        let mut wrong = match behind_it {
            "nothing" | "a listener" => hosts.start(0, "port_range=7400 allow_keyless=on"),
            _ => hosts.start(0, &format!("port_range={port}")),
        };
        match behind_it {
            "a listener" => {
                _ = wrong.set("at", format!("0.0.0.0:{port}")).run(|me| {
                    let at: String = me.get("at");
                    me.worker().listen(&at).unwrap();
                })
            }
            "a stopped worker" => wrong.stop(),
            _ => {}
        }
        let mut dialler = hosts.start(0, "");
        dialler.link(&mut right);
        dialler.talk(&mut right);
        assert_has(&dialler.run(say_path), &[&format!("pid {} ", right.pid)]);
        wrong.signal(libc::SIGCONT);
        wrong.run(|me| assert!(me.worker().next_event().is_none()));
    }
}

/// Only in a namespace is it certain which ports are free.
#[test]
fn workers_keep_to_the_port_range() {
    let Some(hosts) = Hosts::new() else { return };
    let settings = "port_range=7400-7401";
    let (mut first, mut second) = (hosts.start(0, settings), hosts.start(0, settings));
    let mut client = hosts.start(1, "");
    for port in [7400, 7401] {
        assert_has(&client.dial(IPS[0], port), &["Refused", "a worker's own"]);
    }
    first.run(|me| {
        let error = me.context().worker().unwrap_err();
        assert_has(&format!("{error:?}"), &["InvalidSetting", "SELVEDGE_PORT_RANGE"]);
    });
    client.link(&mut second);
    client.talk(&mut second);
}

#[test]
fn a_worker_on_loopback_opens_no_port_to_other_hosts() {
    let Some(hosts) = Hosts::new() else { return };
    let _worker = hosts.start(0, "devices=lo port_range=7400");
    assert_has(&hosts.start(0, "").dial("127.0.0.1", 7400), &["Refused", "a worker's own"]);
    assert_has(&hosts.start(1, "").dial(IPS[0], 7400), &["Unreachable"]);
}

#[test]
fn the_address_with_the_default_route_fits_the_short_form_among_many() {
    let Some(hosts) = Hosts::new() else { return };
    for number in 10..27 {
        let far_end = format!("peer name w{number} index {}", number + 50);
        hosts.ip(1, &format!("link add v{number} index {number} up type veth {far_end}"));
        hosts.ip(1, &format!("link set w{number} up"));
        hosts.ip(1, &format!("address add 172.20.{number}.1/24 dev v{number}"));
    }
    hosts.ip(1, &format!("route add default via {}", IPS[0]));
    eventually("them to come up", || hosts.ip(1, "link show v26").contains("state UP"));
    let short = hosts.start(1, "").address.parse::<Address>().unwrap().to_short_bytes();
    assert_has(&format!("{:?}", Address::from_bytes(&short).unwrap()), &["172.20.", IPS[1]]);
}

#[test]
fn a_host_that_was_cloned_from_the_same_image_is_reached() {
    let Some(hosts) = Hosts::new() else { return };
    let (mut a, mut b) = hosts.start_both("");
    let [own, mut other] = [&a, &b].map(|side| side.address.parse::<Address>().unwrap().to_bytes());
    // The hash of the boot id and the network namespace.
    other[22..30].copy_from_slice(&own[22..30]);
    b.address = Address::from_bytes(&other).unwrap().to_text();
    a.link(&mut b);
    a.talk(&mut b);
}

#[test]
fn a_new_worker_has_the_addresses_that_came_after_its_context() {
    let Some(hosts) = Hosts::new() else { return };
    let mut early = hosts.start(0, "");
    hosts.add_wire(1);
    let address = early
        .run(|me| me.say(format!("{:?}", crate::process::context().worker().unwrap().address())));
    assert_has(&address, &[SECOND_IPS[0]]);
}

#[test]
fn a_listener_on_the_hosts_own_name_is_reached_though_that_means_loopback_there() {
    let Some(hosts) = Hosts::new() else { return };
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "127.0.1.1 node7\n").unwrap();
    let script = format!(
        r#"hostname node7 && mount --bind {} /etc/hosts && exec "$@""#,
        file.path().display()
    );
    let mut server = hosts
        .enter(0, &["unshare", "--uts", "--mount", "sh", "-c", &script, "sh"])
        .with_worker("key=k");
    let port = server.listen("node7");
    assert_has(&hosts.start(1, "key=k").dial(IPS[0], port), &[&format!("pid {} ", server.pid)]);
}
