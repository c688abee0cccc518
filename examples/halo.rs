//! A Jacobi stencil on a grid that wraps round. Each rank has a band of rows, and puts its edges
//! into its neighbours' memory with a signal. The result is compared with the serial one.
//!
//! ```sh
//! cargo build --release --workspace --bins --example halo
//! target/release/selvedge run -n 4 -- target/release/examples/halo
//! ```

use std::error::Error;
use std::process::ExitCode;
use std::{array, result};

use selvedge::{Context, Job, Reduction, Rights, Team};

type Result<T = ()> = result::Result<T, Box<dyn Error>>;
type Row = [f64; WIDTH];

const WIDTH: usize = 64;
/// It is rounded up, so that the ranks' bands are equal.
const HEIGHT: usize = 96;
const STEPS: u64 = 200;
const ROW_BYTES: usize = size_of::<Row>();

/// A rank's region has one of these for the row above its band, and one for the row below.
#[derive(Clone, Copy)]
struct Inbox(u64);

impl Inbox {
    const BYTES: usize = 8 + 2 * ROW_BYTES;
    const ABOVE: Self = Self(0);
    const BELOW: Self = Self(Self::BYTES as u64);

    /// The word that counts the rows that have arrived.
    fn signal(self) -> u64 {
        self.0
    }

    /// A neighbour can be one step ahead, so odd and even steps have a row each.
    fn row(self, step: u64) -> u64 {
        self.0 + 8 + step % 2 * ROW_BYTES as u64
    }
}

fn main() -> ExitCode {
    if let Err(error) = run() {
        eprintln!("halo: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn run() -> Result {
    let mut worker = Context::new()?.worker()?;
    let job = Job::from_env(&mut worker)?;
    let team = Team::new(&mut worker, &job)?;
    let inboxes = worker.allocate_symmetric_blocking(&team, 2 * Inbox::BYTES, Rights::WRITE)?;

    let (rank, ranks) = (team.rank(), team.size());
    let (up, down) = ((rank + ranks - 1) % ranks, (rank + 1) % ranks);
    let rows = HEIGHT.div_ceil(ranks);
    let own = rank * rows..(rank + 1) * rows;
    let mut band: Vec<Row> = own.clone().map(first_row).collect();
    for step in 0..STEPS {
        let edges = [(band[0], up, Inbox::BELOW), (band[rows - 1], down, Inbox::ABOVE)];
        for (edge, neighbour, inbox) in edges {
            let access = inboxes.access(&mut worker, neighbour, inbox.row(step))?;
            // The signal takes effect after the bytes, so no flush or barrier is needed.
            let bytes = edge.map(f64::to_le_bytes);
            worker.put_blocking(access.signal(inbox.signal(), 1), bytes.as_flattened())?;
        }
        let mut receive = |inbox: Inbox| -> Result<Row> {
            let arrival = worker.watch(inboxes.region(), inbox.signal(), step + 1, 0);
            worker.wait_for(arrival).result?;
            let mut bytes = [[0; 8]; WIDTH];
            inboxes.region().read(inbox.row(step), bytes.as_flattened_mut())?;
            Ok(bytes.map(f64::from_le_bytes))
        };
        band = relax(&receive(Inbox::ABOVE)?, &band, &receive(Inbox::BELOW)?);
    }

    // The same sums in the same order give the same bits.
    let expected = solve_serially(ranks * rows);
    let mut wrong = [band.iter().zip(&expected[own]).filter(|(a, b)| a != b).count() as u64];
    worker.all_reduce_blocking(&team, Reduction::Sum, &mut wrong)?;
    if wrong != [0] {
        return Err(format!("{} rows differ from the serial result", wrong[0]).into());
    }
    if rank == 0 {
        let height = expected.len();
        println!("{STEPS} steps on {WIDTH} by {height} (ranks: {ranks}); the answer is right");
    }
    Ok(())
}

fn first_row(y: usize) -> Row {
    array::from_fn(|x| ((x * x + 7 * y * y + x * y) % 101) as f64)
}

/// Replaces each point with the mean of its four neighbours.
fn relax(above: &Row, band: &[Row], below: &Row) -> Vec<Row> {
    let mean = |x: usize, y: usize| {
        let up = y.checked_sub(1).map_or(above, |y| &band[y]);
        let down = band.get(y + 1).unwrap_or(below);
        (up[x] + down[x] + band[y][(x + WIDTH - 1) % WIDTH] + band[y][(x + 1) % WIDTH]) / 4.0
    };
    (0..band.len()).map(|y| array::from_fn(|x| mean(x, y))).collect()
}

fn solve_serially(height: usize) -> Vec<Row> {
    let grid: Vec<Row> = (0..height).map(first_row).collect();
    (0..STEPS).fold(grid, |grid, _| relax(&grid[height - 1], &grid, &grid[0]))
}
