//! Jobs under the real launchers. Each runs in namespaces of its own, which have no way out.

mod hosts;
mod master;
mod mpi;
mod slurm;
mod tracer;

use selvedge_test_support::{rank, script};

/// The source of a stand-in for PMIx, quoted for a script.
const PMIX_MOCK: &str = concat!("'", env!("CARGO_MANIFEST_DIR"), "/tests/launchers/pmix_mock.c'");

/// A launcher starts this program with arguments that choose this test. With none, it is a job of one.
#[test]
fn every_join_gives_the_whole_job() {
    rank::join_and_check();
}
