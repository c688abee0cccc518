//! Jobs under the real launchers. Each runs in namespaces of its own, which have no way out.

#[allow(dead_code, reason = "the other suites use the rest")]
#[path = "../system/needs.rs"]
mod needs;
mod rank;
mod script;

mod hosts;
mod master;
mod mpi;
mod slurm;
mod tracer;

/// The source of a stand-in for PMIx, quoted for a script.
const PMIX_MOCK: &str = concat!("'", env!("CARGO_MANIFEST_DIR"), "/tests/launchers/pmix_mock.c'");
