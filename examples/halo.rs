//! A Jacobi stencil on a field that wraps round. `Job::grid` gives each rank a tile, and it puts its
//! edges into its neighbours' memory with a signal. The result is compared with the serial one.
//!
//! ```sh
//! cargo build --release --workspace --bins --example halo
//! target/release/selvedge run -n 4 -- target/release/examples/halo
//! ```

use std::error::Error;
use std::process::ExitCode;
use std::result;

use selvedge::fabric::Form;
use selvedge::{Context, Job, Reduction, Rights, Team};

type Result<T = ()> = result::Result<T, Box<dyn Error>>;

/// It is rounded up, so that the ranks' tiles are equal.
const SIDE: usize = 96;
const STEPS: u64 = 200;
const EDGE_BYTES: u64 = (SIDE * size_of::<f64>()) as u64;
const INBOX_BYTES: u64 = 8 + 2 * EDGE_BYTES;

/// One of a tile's four sides. A rank's region has an inbox for each.
#[derive(Clone, Copy)]
struct Side {
    dimension: usize,
    step: isize,
}

const SIDES: [Side; 4] = [
    Side { dimension: 0, step: -1 },
    Side { dimension: 0, step: 1 },
    Side { dimension: 1, step: -1 },
    Side { dimension: 1, step: 1 },
];

impl Side {
    fn opposite(self) -> Self {
        Self { step: -self.step, ..self }
    }

    /// The word that counts the edges that have arrived.
    fn signal(self) -> u64 {
        (2 * self.dimension as u64 + u64::from(self.step > 0)) * INBOX_BYTES
    }

    /// A neighbour can be one step ahead, so odd and even steps have a place each.
    fn inbox(self, step: u64) -> u64 {
        self.signal() + 8 + step % 2 * EDGE_BYTES
    }
}

#[derive(PartialEq)]
struct Tile {
    size: [usize; 2],
    points: Vec<f64>,
}

impl Tile {
    fn new(size @ [rows, columns]: [usize; 2], point: impl Fn(usize, usize) -> f64) -> Self {
        Self {
            size,
            points: (0..rows * columns).map(|at| point(at / columns, at % columns)).collect(),
        }
    }

    fn at(&self, y: usize, x: usize) -> f64 {
        self.points[y * self.size[1] + x]
    }

    fn edge(&self, Side { dimension, step }: Side) -> Vec<f64> {
        let outer = if step < 0 { 0 } else { self.size[dimension] - 1 };
        let point =
            |along| if dimension == 0 { self.at(outer, along) } else { self.at(along, outer) };
        (0..self.size[1 - dimension]).map(point).collect()
    }

    /// Replaces each point with the mean of its four neighbours.
    fn relax(&self, [above, below, left, right]: &[Vec<f64>; 4]) -> Self {
        Self::new(self.size, |y, x| {
            let north = if y == 0 { above[x] } else { self.at(y - 1, x) };
            let south = if y + 1 == self.size[0] { below[x] } else { self.at(y + 1, x) };
            let west = if x == 0 { left[y] } else { self.at(y, x - 1) };
            let east = if x + 1 == self.size[1] { right[y] } else { self.at(y, x + 1) };
            (north + south + west + east) / 4.0
        })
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
    let inboxes =
        worker.allocate_symmetric_blocking(&team, 4 * INBOX_BYTES as usize, Rights::WRITE)?;

    let grid = job.grid(&[0, 0])?;
    let (shape, own) = (grid.shape(), grid.coordinates());
    let size = [0, 1].map(|dimension| SIDE.div_ceil(shape.extents()[dimension]));
    let [top, left] = [own[0] * size[0], own[1] * size[1]];
    let mut tile = Tile::new(size, |y, x| first_value(top + y, left + x));
    for step in 0..STEPS {
        for side in SIDES {
            let neighbour = grid.neighbour(side.dimension, side.step, Form::Torus);
            let (neighbour, theirs) = (neighbour.ok_or("a torus has no edge")?, side.opposite());
            let access = inboxes.access(&mut worker, neighbour, theirs.inbox(step))?;
            let bytes: Vec<u8> = tile.edge(side).into_iter().flat_map(f64::to_le_bytes).collect();
            // The signal takes effect after the bytes, so no flush or barrier is needed.
            worker.put_blocking(access.signal(theirs.signal(), 1), &bytes)?;
        }
        let mut halo: [Vec<f64>; 4] = Default::default();
        for (side, edge) in SIDES.into_iter().zip(&mut halo) {
            let arrival = worker.watch(inboxes.region(), side.signal(), step + 1, 0);
            worker.wait_for(arrival).result?;
            let mut bytes = vec![[0; 8]; size[1 - side.dimension]];
            inboxes.region().read(side.inbox(step), bytes.as_flattened_mut())?;
            edge.extend(bytes.into_iter().map(f64::from_le_bytes));
        }
        tile = tile.relax(&halo);
    }

    // The same sums in the same order give the same bits.
    let whole =
        solve_serially([0, 1].map(|dimension| size[dimension] * shape.extents()[dimension]));
    let mut wrong = [u64::from(tile != Tile::new(size, |y, x| whole.at(top + y, left + x)))];
    worker.all_reduce_blocking(&team, Reduction::Sum, &mut wrong)?;
    if wrong != [0] {
        return Err(format!("{} tiles differ from the serial result", wrong[0]).into());
    }
    if job.rank() == 0 {
        let ([rows, columns], ranks) = (whole.size, job.size());
        println!("tiles: {shape}; links between hosts: {}", grid.links_between_hosts(Form::Torus));
        println!("{STEPS} steps on {rows} by {columns} (ranks: {ranks}); the answer is right");
    }
    Ok(())
}

fn first_value(y: usize, x: usize) -> f64 {
    ((x * x + 7 * y * y + x * y) % 101) as f64
}

fn solve_serially(size: [usize; 2]) -> Tile {
    let step = |field: Tile, _| field.relax(&SIDES.map(|side| field.edge(side.opposite())));
    (0..STEPS).fold(Tile::new(size, first_value), step)
}
