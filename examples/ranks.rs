//! The smallest job: each rank checks a message from its neighbour.
//!
//! ```sh
//! cargo build --release --workspace --bins --examples
//! target/release/selvedge run -n 4 -- target/release/examples/ranks
//! mpiexec -n 4 target/release/examples/ranks 100   # joins 100 times, each with a new worker
//! ```

use std::error::Error;
use std::process::ExitCode;

use selvedge::{Context, Envelope, Job, Selector};

fn main() -> ExitCode {
    if let Err(error) = run() {
        eprintln!("ranks: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run() -> Result<(), Box<dyn Error>> {
    let joins = std::env::args().nth(1).map_or(Ok(1), |text| text.parse::<u32>());
    let joins = joins.map_err(|_| "its one argument is how many times to join")?;
    let context = Context::new()?;
    (0..joins).try_for_each(|_| greet(&context))
}

pub fn greet(context: &Context) -> Result<(), Box<dyn Error>> {
    let mut worker = context.worker()?;
    let job = Job::from_env(&mut worker)?;
    let (rank, size) = (job.rank(), job.size());
    let before = (rank + size - 1) % size;
    let next = job.peer(&mut worker, (rank + 1) % size)?;
    let previous = job.peer(&mut worker, before)?;

    let send = worker.send(Envelope::new(next, 0), rank.to_le_bytes().to_vec(), 0);
    let mut heard = [0; size_of::<usize>()];
    worker.receive_blocking(Selector::tag(0).from(previous), &mut heard)?;
    worker.wait_for(send).result?;
    if heard != before.to_le_bytes() {
        return Err(format!("rank {rank} got {heard:?} from rank {before}").into());
    }
    let path = worker.path(previous).ok_or("the link is not known")?;
    println!("rank {rank} of {size} heard from rank {before} by {}", path.transport);
    Ok(())
}
