//! Random atomic updates to a table that is spread over the ranks, from several threads in each.
//!
//! ```sh
//! cargo build --release --workspace --bins --example gups
//! target/release/selvedge run -n 4 -- target/release/examples/gups
//! ```

use std::error::Error;
use std::process::ExitCode;
use std::sync::atomic::Ordering::Acquire;
use std::time::{Duration, Instant};
use std::{result, thread};

use selvedge::{Atomic, Context, Job, Reduction, Rights, Symmetric, Team};

type Result<T = ()> = result::Result<T, Box<dyn Error + Send + Sync>>;

const THREADS: usize = 3;
const WORDS_PER_RANK: usize = 1 << 14;
/// Of the whole job.
const UPDATES: usize = 1 << 19;
/// The most that a thread has waiting to be sent.
const BATCH: u64 = 4096;

struct Update {
    rank: usize,
    word: usize,
    amount: u64,
}

impl Update {
    /// It depends only on its number, so any rank can work out what its words should hold.
    fn numbered(number: usize, ranks: usize) -> Self {
        let stir = |bits: u64| (bits ^ bits >> 29).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let amount = stir(stir(number as u64 + 1));
        let place = (amount >> 32) as usize % (ranks * WORDS_PER_RANK);
        Self { rank: place / WORDS_PER_RANK, word: place % WORDS_PER_RANK, amount }
    }
}

fn main() -> ExitCode {
    if let Err(error) = run() {
        eprintln!("gups: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run() -> Result {
    let context = Context::new()?;
    let mut worker = context.worker()?;
    let job = Job::from_env(&mut worker)?;
    let team = Team::new(&mut worker, &job)?;
    let table = worker.allocate_symmetric_blocking(&team, 8 * WORDS_PER_RANK, Rights::ATOMIC)?;

    let start = Instant::now();
    thread::scope(|scope| {
        let (context, team, table) = (&context, &team, &table);
        let spawn = |thread| scope.spawn(move || update(context, team, table, thread));
        let threads: Vec<_> = (0..THREADS).map(spawn).collect();
        // Every rank's threads reach this rank's words through this worker, so it must be driven.
        while !threads.iter().all(|thread| thread.is_finished()) {
            worker.wait(Some(Duration::from_millis(1)));
        }
        threads.into_iter().try_for_each(|thread| thread.join().expect("a thread panicked"))
    })?;
    worker.barrier_blocking(&team)?;
    let took = start.elapsed();

    let mut wrong = [count_wrong_words(&team, &table)?];
    worker.all_reduce_blocking(&team, Reduction::Sum, &mut wrong)?;
    if wrong != [0] {
        return Err(format!("{} words are wrong", wrong[0]).into());
    }
    if team.rank() == 0 {
        let ranks = team.size();
        println!("{UPDATES} updates in {took:.1?} (ranks: {ranks}); the answer is right");
    }
    Ok(())
}

/// One thread's share. It has a worker of its own, and so takes no lock.
fn update(context: &Context, team: &Team, table: &Symmetric, thread: usize) -> Result {
    let mut worker = context.worker()?;
    // A tally counts the updates, which would otherwise each make a completion.
    let tally = worker.new_tally();
    let share = (team.rank() * THREADS + thread..UPDATES).step_by(team.size() * THREADS);
    for (number, started) in share.zip(1..) {
        let Update { rank, word, amount } = Update::numbered(number, team.size());
        let access = table.access(&mut worker, rank, 8 * word as u64)?;
        worker.atomic(access, Atomic::add(amount), tally);
        if started % BATCH == 0 {
            let sent = worker.watch_tally(tally, started, 0);
            worker.wait_for(sent).result?;
        }
    }
    // The tally says that they have left, and only a flush that they have taken effect.
    let flush = worker.flush_memory(None, 0);
    worker.wait_for(flush).result?;
    Ok(worker.tally(tally).map(drop)?)
}

fn count_wrong_words(team: &Team, table: &Symmetric) -> Result<u64> {
    let mut expected = vec![0_u64; WORDS_PER_RANK];
    let updates = (0..UPDATES).map(|number| Update::numbered(number, team.size()));
    for Update { word, amount, .. } in updates.filter(|update| update.rank == team.rank()) {
        expected[word] = expected[word].wrapping_add(amount);
    }
    let mut wrong = 0;
    for (sum, offset) in expected.into_iter().zip((0..).step_by(8)) {
        wrong += u64::from(table.region().atomic_u64(offset)?.load(Acquire) != sum);
    }
    Ok(wrong)
}
