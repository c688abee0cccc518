use quickcheck::{Gen, QuickCheck};

use super::{cpus, host, machine, seats};
use crate::host::Policy;
use crate::host::choice::{Load, Request, adapter_distance, choose};

#[test]
fn cores_fill_before_siblings_and_then_auto_stops_pinning() {
    let host = host(machine(1, 1, 3, 2));
    let seats = seats(&host, &Policy::Auto, None, 7);
    assert_eq!(cpus(&seats[..6]), [1, 2, 0, 4, 5, 3]);
    assert!(seats[2].reason().contains("free core"));
    assert!(seats[3].reason().contains("SMT sibling"));
    assert_eq!((seats[6].cpu(), seats[6].numa_node()), (None, None));
    assert!(seats[6].reason().contains("SELVEDGE_PIN to on"));
}

#[test]
fn on_and_lists_spread_evenly_once_every_cpu_is_claimed() {
    let listed = Policy::Cpus(vec![3, 0]);
    for (policy, expected) in [(Policy::On, [10, 10, 10, 10]), (listed, [20, 0, 0, 20])] {
        let cpus = cpus(&seats(&host(machine(1, 1, 2, 2)), &policy, None, 40));
        let counts = [0, 1, 2, 3].map(|cpu| cpus.iter().filter(|&&used| used == cpu).count());
        assert_eq!(counts, expected);
    }
}

#[test]
fn seats_start_away_from_cpu_zero_and_fill_an_l3_and_then_its_package() {
    let seats = seats(&host(machine(2, 2, 2, 1)), &Policy::Auto, None, 8);
    assert_eq!(cpus(&seats), [2, 3, 1, 0, 4, 5, 6, 7]);
}

#[test]
fn a_list_is_followed_in_order_but_free_cores_come_first() {
    let seats = seats(&host(machine(1, 1, 4, 2)), &Policy::Cpus(vec![0, 4, 3, 1]), None, 4);
    assert_eq!(cpus(&seats), [0, 3, 1, 4]);
}

#[test]
fn a_list_outside_the_allowed_set_names_the_cpu_and_the_set() {
    let mut machine = machine(1, 1, 8, 1);
    machine.allowed = vec![2, 3, 4];
    let host = host(machine);
    let error = |cpus| host.place(&Policy::Cpus(cpus), None).unwrap_err().to_string();
    assert!(error(vec![2, 7]).starts_with("cannot pin to CPU 7: this process may only use 2-4;"));
    assert!(error(vec![]).contains("empty list"));
}

#[test]
fn off_claims_nothing() {
    let host = host(machine(1, 1, 1, 1));
    let seat = host.place(&Policy::Off, None).unwrap();
    assert_eq!(seat.cpu(), None);
    assert_eq!(host.place(&Policy::Auto, None).unwrap().cpu(), Some(0));
}

#[test]
fn only_auto_gives_way_to_a_quota_below_the_allowed_cpus() {
    let mut host = host(machine(1, 1, 4, 1));
    host.cpu_quota = Some(3.5);
    let seat = host.place(&Policy::Auto, None).unwrap();
    assert_eq!(seat.cpu(), None);
    assert!(seat.reason().contains("quota of 3.5") && seat.reason().contains("SELVEDGE_PIN"));
    assert!(host.place(&Policy::On, None).unwrap().cpu().is_some());
    assert_eq!(host.place(&Policy::Cpus(vec![2]), None).unwrap().cpu(), Some(2));
    host.cpu_quota = Some(4.0);
    assert!(host.place(&Policy::Auto, None).unwrap().cpu().is_some());
}

#[test]
fn an_adapter_is_nearest_to_its_own_cpus_and_furthest_from_another_package() {
    let mut machine = machine(2, 2, 2, 1);
    machine.adapters.insert("mlx5_0".into(), vec![4, 5]);
    let distances = |adapter| [5, 6, 0].map(|cpu| adapter_distance(&machine, adapter, cpu));
    assert_eq!((distances("mlx5_0"), distances("rxe0")), ([0, 1, 2], [1; 3]));
}

#[test]
fn an_unknown_adapter_changes_only_the_reason() {
    let seat = host(machine(1, 1, 2, 1)).place(&Policy::Auto, Some("veth0")).unwrap();
    assert_eq!(seat.cpu(), Some(1));
    assert!(seat.reason().contains("veth0 has no known location"));
}

#[test]
fn no_allowed_cpu_is_less_loaded_or_nearer_than_the_chosen_one() {
    fn property(shape: (u8, u8, u8, u8), forbidden: u64, busy: Vec<u8>, adapter_node: u8) {
        let up_to = |limit: u8, seed: u8| usize::from(seed % limit + 1);
        let packages = up_to(3, shape.0);
        let mut machine =
            machine(packages, up_to(2, shape.1), up_to(3, shape.2), up_to(3, shape.3));
        machine.allowed.retain(|cpu| (forbidden >> cpu) & 1 == 0);
        let node = Some(usize::from(adapter_node) % packages);
        let local = machine.cpus.iter().filter(|cpu| cpu.numa_node == node);
        machine.adapters.insert("eth0".into(), local.map(|cpu| cpu.index).collect());
        let mut load = Load::new();
        for cpu in busy {
            *load.entry(usize::from(cpu) % machine.cpus.len()).or_default() += 1;
        }

        let request = Request { listed: None, adapter: Some("eth0"), may_share_cpu: false };
        while let Some(choice) = choose(&machine, &load, &request) {
            let cost = |index: usize| {
                let cpu = machine.cpus[index];
                let on_core = load.iter().filter(|&(&busy, _)| machine.cpus[busy].core == cpu.core);
                (on_core.map(|(_, threads)| threads).sum::<usize>(), cpu.numa_node != node)
            };
            let chosen = choice.cpu.index;
            let mut free = machine.allowed.iter().filter(|cpu| !load.contains_key(cpu));
            assert!(free.all(|&other| cost(chosen) <= cost(other)));
            assert!(machine.allowed.contains(&chosen));
            assert_eq!(load.insert(chosen, 1), None);
        }
        assert!(machine.allowed.iter().all(|cpu| load.contains_key(cpu)));
    }
    let mut check = QuickCheck::new().rng(Gen::from_size_and_seed(16, 0x5e1f)).tests(300);
    check.quickcheck(property as fn(_, _, _, _));
}
