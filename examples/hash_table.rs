//! A hash table that is spread over the ranks, and has no locks: a compare-and-swap claims a slot
//! for a key. Two ranks race to insert each key, and each adds to its value.
//!
//! ```sh
//! cargo build --release --workspace --bins --example hash_table
//! target/release/selvedge run -n 4 -- target/release/examples/hash_table
//! ```

use std::error::Error;
use std::process::ExitCode;
use std::result;

use selvedge::{Access, Atomic, Context, Job, Reduction, Rights, Symmetric, Team, Worker};

type Result<T = ()> = result::Result<T, Box<dyn Error>>;

/// The keys are 1 to this.
const KEYS: u64 = 1500;
const EMPTY: u64 = 0;
/// A slot is two words.
const SLOT_BYTES: u64 = 16;
const KEY_AT: u64 = 0;
const VALUE_AT: u64 = 8;

/// Slots are dealt to the ranks in turn. A key is in the first free one from where it hashes to.
struct Table {
    memory: Symmetric,
    ranks: u64,
    slots: u64,
}

impl Table {
    fn new(worker: &mut Worker, team: &Team, slots: u64) -> Result<Self> {
        let ranks = team.size() as u64;
        let len = (slots.div_ceil(ranks) * SLOT_BYTES) as usize;
        let rights = Rights::READ | Rights::ATOMIC;
        let memory = worker.allocate_symmetric_blocking(team, len, rights)?;
        Ok(Self { memory, ranks, slots })
    }

    fn slots_for(&self, key: u64) -> impl Iterator<Item = u64> {
        let first = (key.wrapping_mul(0x9E37_79B9_7F4A_7C15).wrapping_pow(2) >> 32) % self.slots;
        (first..self.slots).chain(0..first)
    }

    fn word(&self, worker: &mut Worker, slot: u64, at: u64) -> Result<Access> {
        let (rank, offset) = (slot % self.ranks, slot / self.ranks * SLOT_BYTES + at);
        Ok(self.memory.access(worker, rank as usize, offset)?)
    }

    /// Adds to a key's value, and says whether this call inserted the key.
    fn add(&self, worker: &mut Worker, key: u64, amount: u64) -> Result<bool> {
        for slot in self.slots_for(key) {
            let holder = self.word(worker, slot, KEY_AT)?;
            let found = worker.fetch_blocking(holder, Atomic::compare_swap(EMPTY, key))?;
            if found == EMPTY || found == key {
                let value = self.word(worker, slot, VALUE_AT)?;
                worker.fetch_blocking(value, Atomic::add(amount))?;
                return Ok(found == EMPTY);
            }
        }
        Err("the table is full".into())
    }

    /// One get reads a whole slot, so no rank may be adding meanwhile.
    fn get(&self, worker: &mut Worker, key: u64) -> Result<Option<u64>> {
        for slot in self.slots_for(key) {
            let (access, mut words) = (self.word(worker, slot, KEY_AT)?, [[0; 8]; 2]);
            worker.get_blocking(access, words.as_flattened_mut())?;
            match words.map(u64::from_ne_bytes) {
                [EMPTY, _] => break,
                [found, value] if found == key => return Ok(Some(value)),
                _ => {}
            }
        }
        Ok(None)
    }
}

fn main() -> ExitCode {
    if let Err(error) = run() {
        eprintln!("hash_table: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run() -> Result {
    let mut worker = Context::new()?.worker()?;
    let job = Job::from_env(&mut worker)?;
    let team = Team::new(&mut worker, &job)?;
    let table = Table::new(&mut worker, &team, 2 * KEYS)?;
    let (rank, ranks) = (team.rank() as u64, team.size());

    // Turns 2k and 2k + 1 are both for key k, and fall to neighbouring ranks.
    let mut inserted = 0;
    for key in (2 + rank..2 * KEYS + 2).step_by(ranks).map(|turn| turn / 2) {
        inserted += u64::from(table.add(&mut worker, key, 10 * key)?);
    }
    // A fetch has taken effect when it returns, so there is nothing to flush.
    worker.barrier_blocking(&team)?;

    let mut wrong = 0;
    for key in (1 + rank..=KEYS + 100).step_by(ranks) {
        wrong += u64::from(table.get(&mut worker, key)? != (key <= KEYS).then_some(20 * key));
    }
    // This also keeps each rank's part of the table alive until all have finished with it.
    let mut totals = [inserted, wrong];
    worker.all_reduce_blocking(&team, Reduction::Sum, &mut totals)?;
    let [inserted, wrong] = totals;
    if inserted != KEYS || wrong != 0 {
        return Err(format!("{KEYS} keys took {inserted} slots, and {wrong} were wrong").into());
    }
    if rank == 0 {
        println!("{KEYS} keys inserted and found (ranks: {ranks}); the answer is right");
    }
    Ok(())
}
