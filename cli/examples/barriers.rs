//! Times a team's barriers, for `benchmarks/compare`. `native/mpi_barriers.c` is its counterpart.
//!
//! ```sh
//! selvedge run -n 2 -- barriers UNTIMED TIMED
//! ```

use std::time::Instant;

use anyhow::{Result, bail};
use selvedge::{Context, Job, Team};

fn main() -> Result<()> {
    let counts = std::env::args().skip(1).map(|count| count.parse());
    let Ok(&[untimed, timed]) = counts.collect::<Result<Vec<u64>, _>>().as_deref() else {
        bail!("usage: barriers UNTIMED TIMED");
    };
    let mut worker = Context::new()?.worker()?;
    let job = Job::from_env(&mut worker)?;
    let team = Team::new(&mut worker, &job)?;
    let mut pass = |count| (0..count).try_for_each(|_| worker.barrier_blocking(&team));
    pass(untimed)?;
    let start = Instant::now();
    pass(timed)?;
    let seconds = start.elapsed().as_secs_f64();
    if team.rank() == 0 {
        println!("ranks={}\nmessages={timed} seconds={seconds:.9}", team.size());
    }
    Ok(())
}
