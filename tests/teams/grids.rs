use selvedge::fabric::{Fabric, Form, Partition, Wiring};
use selvedge::{ErrorKind, Job};

use crate::rig::{Hosts, context, on_host};

/// The job as each of its ranks sees it.
fn jobs(size: usize, hosts: Hosts) -> Vec<Job> {
    let worker = context("shm").worker().unwrap();
    let addresses: Vec<_> = (0..size).map(|rank| on_host(worker.address(), hosts(rank))).collect();
    (0..size).map(|rank| Job::new(rank, addresses.clone()).unwrap()).collect()
}

fn links_between_hosts_in_rank_order(hosts: Hosts, form: Form) -> usize {
    let crosses = |rank: usize, stride: usize| match rank / stride % 4 {
        3 => form == Form::Torus && hosts(rank) != hosts(rank - 3 * stride),
        _ => hosts(rank) != hosts(rank + stride),
    };
    (0..64).map(|rank| [1, 4, 16].into_iter().filter(|&it| crosses(rank, it)).count()).sum()
}

#[test]
fn sixty_four_ranks_on_eight_hosts_have_fewer_links_between_hosts_than_in_rank_order() {
    let forms = [Form::Mesh, Form::Torus];
    let spreads: [(Hosts, _); 2] = [(|rank| rank / 8, [64, 96]), (|rank| rank % 8, [96, 128])];
    for (hosts, in_rank_order) in spreads {
        assert_eq!(forms.map(|it| links_between_hosts_in_rank_order(hosts, it)), in_rank_order);
        let grids: Vec<_> =
            jobs(64, hosts).iter().map(|job| job.grid(&[4, 4, 4]).unwrap()).collect();
        let counted = forms.map(|form| {
            let abroad = |rank: usize| {
                let next = (0..3).filter_map(|it| grids[rank].neighbour(it, 1, form));
                next.filter(|&next| hosts(next) != hosts(rank)).count()
            };
            (0..64).map(abroad).sum::<usize>()
        });
        assert_eq!(counted, [48, 96]);
        assert_eq!(forms.map(|form| grids[0].links_between_hosts(form)), counted);
    }
}

#[test]
fn ranks_follow_the_wired_order_of_a_partition_that_came_as_text() {
    let mut fabric = Fabric::new("8x2".parse().unwrap(), &Wiring::Ladder).unwrap();
    let text = fabric.allocate("8x1".parse().unwrap(), Form::Torus).unwrap().to_json();
    let partition: Partition = text.parse().unwrap();
    let units: Vec<_> = (0..8).map(|x| 2 * x).collect();
    let grid = jobs(32, |rank| rank / 4)[5].grid_on(&[0, 0], &partition, &units).unwrap();
    assert_eq!(grid.shape().extents(), [16, 2]);
    let hosts: Vec<_> = (0..16).map(|x| grid.rank_at(&[x, 1]).unwrap() / 4).collect();
    assert_eq!(hosts, [0, 0, 1, 1, 3, 3, 5, 5, 7, 7, 6, 6, 4, 4, 2, 2]);
}

#[test]
fn a_grid_that_is_not_the_jobs_size_is_refused() {
    let error = jobs(6, |_| 0)[0].grid(&[4, 0]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert!(error.to_string().contains("each of 6 ranks"), "{error}");
}
