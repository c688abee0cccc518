//! Faults in the wire between the lab's adapters. Each is mended when it is dropped.

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::fabric::is_lab;

pub const BOTH_WAYS: &[&str] = &["lab0", "lab1"];
/// The opcodes of their first, middle and last packets.
const LONG_READ_RESPONSES: [&str; 3] = ["0x0d", "0x0e", "0x0f"];

/// Runs `ip`, `rdma` or `tc` once for all the lines, since a process is slow to start in the lab.
fn batch(program: &str, lines: impl Iterator<Item = String>) -> String {
    assert!(is_lab(), "only the lab's network may be changed");
    let mut command = Command::new(program);
    command
        .args((program == "tc").then_some("-s"))
        .args(["-b", "/dev/stdin"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let script: String = lines.map(|line| line + "\n").collect();
    child.stdin.take().unwrap().write_all(script.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{program} failed on: {script}");
    String::from_utf8(output.stdout).unwrap()
}

/// Puts long responses to reads in band 2 and all else in band 1, and gives one of those a discipline.
fn in_two_bands(name: &str, band: u8, discipline: &str) -> impl Iterator<Item = String> + use<> {
    let all_to_the_first = " 0".repeat(16);
    let bands = [
        format!("qdisc add dev {name} root handle 1: prio bands 2 priomap{all_to_the_first}"),
        format!("qdisc add dev {name} parent 1:{band} {discipline}"),
    ];
    // The opcode follows the IPv4 and UDP headers.
    let filters = LONG_READ_RESPONSES.map(|opcode| {
        format!("filter add dev {name} protocol ip u32 match u8 {opcode} 0xff at 28 flowid 1:2")
    });
    bands.into_iter().chain(filters)
}

/// Random loss of the packets that some interfaces send.
pub struct Loss(&'static [&'static str]);

#[derive(Debug)]
pub struct Packets {
    pub passed: u64,
    pub dropped: u64,
}

impl Loss {
    pub fn total(interfaces: &'static [&'static str]) -> Self {
        batch(
            "tc",
            interfaces.iter().map(|name| format!("qdisc add dev {name} root netem loss 100%")),
        );
        Self(interfaces)
    }

    /// It spares the responses to reads of several packets. Soft-RoCE breaks its queue pair when it
    /// resumes such a read while responses to the last try still arrive, whatever the program.
    pub fn one_percent() -> Self {
        let lines = BOTH_WAYS.iter().flat_map(|name| in_two_bands(name, 1, "netem loss 1%"));
        batch("tc", lines);
        Self(BOTH_WAYS)
    }

    /// Ends a total loss under traffic. While a discipline is being removed, sends fail, and
    /// Soft-RoCE breaks their queue pair.
    pub fn relent(&self) {
        batch(
            "tc",
            self.0.iter().map(|name| format!("qdisc change dev {name} root netem loss 0%")),
        );
    }

    /// Of those that were at risk.
    pub fn packets(&self) -> Packets {
        let shown = batch("tc", self.0.iter().map(|name| format!("qdisc show dev {name}")));
        let shown: String = shown.split("qdisc ").filter(|one| one.starts_with("netem")).collect();
        // As in "Sent 5712 bytes 84 pkt (dropped 1, overlimits 0 requeues 0)".
        let words: Vec<_> = shown.split([' ', ',']).collect();
        let sum = |offset: usize| {
            let counts = words.windows(4).filter(|four| four[1..3] == ["pkt", "(dropped"]);
            let counts: Vec<u64> = counts.map(|four| four[offset].parse().unwrap()).collect();
            assert_eq!(counts.len(), self.0.len(), "{shown}");
            counts.iter().sum()
        };
        Packets { passed: sum(0), dropped: sum(3) }
    }
}

impl Drop for Loss {
    fn drop(&mut self) {
        batch("tc", self.0.iter().map(|name| format!("qdisc delete dev {name} root")));
    }
}

/// A limit on the responses to reads that one interface sends. The other rail's requests pass them.
pub struct Throttle(&'static str);

impl Throttle {
    pub fn new(interface: &'static str, megabits: u32) -> Self {
        let shape = format!("tbf rate {megabits}mbit burst 64kb limit 16mb");
        batch("tc", in_two_bands(interface, 2, &shape));
        Self(interface)
    }
}

impl Drop for Throttle {
    fn drop(&mut self) {
        batch("tc", std::iter::once(format!("qdisc delete dev {} root", self.0)));
    }
}

/// `lab1` is down, so `lab0` has no carrier.
pub struct Outage(());

impl Outage {
    pub fn new() -> Self {
        batch("ip", std::iter::once("link set lab1 down".into()));
        Self(())
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        batch("ip", std::iter::once("link set lab1 up".into()));
        await_repair();
    }
}

/// A third adapter, `rxe2`, whose port is down until it is plugged in. No process may outlive it.
pub struct Spare(());

impl Spare {
    pub fn new() -> Self {
        let lines = ["link add lab2 type veth peer name lab3", "address add 10.78.0.1/24 dev lab2"];
        batch("ip", lines.into_iter().chain(["link set lab2 up"]).map(String::from));
        batch("rdma", std::iter::once("link add rxe2 type rxe netdev lab2".into()));
        Self(())
    }

    pub fn plug_in(&self) {
        batch("ip", std::iter::once("link set lab3 up".into()));
    }
}

impl Drop for Spare {
    fn drop(&mut self) {
        batch("rdma", std::iter::once("link delete rxe2".into()));
        batch("ip", std::iter::once("link delete lab2".into()));
    }
}

/// The adapters have only their IPv6 addresses.
pub struct NoIpv4(());

fn change_ipv4(verb: &str) {
    batch("ip", (0..2).map(|end| format!("address {verb} 10.77.0.{}/24 dev lab{end}", end + 1)));
}

impl NoIpv4 {
    pub fn new() -> Self {
        change_ipv4("delete");
        await_both_ports(|end| gid_index(end, &ipv4_gid(end)).is_none());
        Self(())
    }
}

impl Drop for NoIpv4 {
    fn drop(&mut self) {
        change_ipv4("add");
        await_repair();
    }
}

fn await_repair() {
    await_both_ports(|end| {
        port_file(end, "state").contains("ACTIVE")
            && [ipv4_gid(end), ipv6_gid(end)].iter().all(|gid| gid_index(end, gid).is_some())
    });
}

/// A port follows its interface a moment later.
fn await_both_ports(holds: impl Fn(usize) -> bool) {
    let give_up = Instant::now() + Duration::from_secs(60);
    while !(holds(0) && holds(1)) {
        assert!(Instant::now() < give_up, "the lab's ports did not follow their interfaces");
        std::thread::sleep(Duration::from_millis(20));
    }
}

fn port_file(end: usize, name: &str) -> String {
    let path = format!("/sys/class/infiniband/rxe{end}/ports/1/{name}");
    std::fs::read_to_string(path).unwrap_or_default()
}

pub fn ipv4_gid(end: usize) -> String {
    format!("::ffff:10.77.0.{}", end + 1)
}

pub fn ipv6_gid(end: usize) -> String {
    format!("fd77::{}", end + 1)
}

/// An outage can put the table in another order.
pub fn gid_index(end: usize, gid: &str) -> Option<usize> {
    let gid: std::net::Ipv6Addr = gid.parse().unwrap();
    (0..8).find(|index| port_file(end, &format!("gids/{index}")).trim().parse() == Ok(gid))
}
