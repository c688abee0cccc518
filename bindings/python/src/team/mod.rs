//! Teams and their collectives.

mod operands;

use std::sync::Arc;

use operands::{Operands, block_lens};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::error::invalid;
use crate::host::{Host, Peer};
use crate::job::Job;
use crate::memory::{Loans, Use, View};
use crate::region::{Region, parse_rights};
use crate::remote::RemoteRegion;
use crate::wait::{Transfer, deadline, twins};

/// Ranks that run collectives together. Each starts the same ones in the same order.
///
/// A timeout, a cancellation or a rank's death breaks the team. `subset` makes one of the rest.
/// One rank's bad argument raises an error on the other ranks too.
///
/// A reduction takes its type from the buffer: integers, `float16` to `float64`, `bfloat16` through
/// `__dlpack__`, booleans, or, for sums and averages, complex numbers. An input that overlaps the
/// output is copied first, as is the root's input when `reduce` has no `out`.
#[pyclass(frozen, module = "selvedge")]
#[derive(Clone)]
pub struct Team {
    job: Job,
    team: selvedge::Team,
}

impl Team {
    fn new(job: &Job, team: selvedge::Team) -> Self {
        Self { job: job.clone(), team }
    }

    /// Starts a collective. If its arguments are refused here, the other ranks still hear of it.
    fn start(
        &self,
        timeout: Option<f64>,
        start: impl FnOnce(&Arc<Host>, &selvedge::Team) -> PyResult<Transfer>,
    ) -> PyResult<Transfer> {
        let host = &self.job.host;
        let started = deadline(timeout).and_then(|when| Ok(start(host, &self.team)?.until(when)));
        started.inspect_err(|_| self.refuse_collective())
    }

    fn at_root<T>(&self, root: usize, argument: Option<T>) -> Option<T> {
        argument.filter(|_| root == self.team.rank())
    }
}

/// PyO3 would reject a negative `usize` before [`Team::start`] could tell the other ranks.
fn not_negative(number: isize, name: &str) -> PyResult<usize> {
    usize::try_from(number).map_err(|_| invalid(format!("`{name}` is {number}; give 0 or more")))
}

#[pymethods]
impl Job {
    /// A new team of all the ranks. Each of them makes its teams in the same order.
    fn team(&self, py: Python<'_>) -> PyResult<Team> {
        Ok(Team::new(self, self.host.answer(py, self.host.handle.team(&self.job))?))
    }
}

#[pymethods]
impl Team {
    #[getter]
    fn rank(&self) -> usize {
        self.team.rank()
    }

    #[getter]
    fn size(&self) -> usize {
        self.team.size()
    }

    /// The rank that broke the team, once a collective has failed for that reason.
    #[getter]
    fn broken_by(&self) -> Option<usize> {
        self.team.broken_by()
    }

    fn peer(&self, py: Python<'_>, rank: usize) -> PyResult<Peer> {
        let in_job = self.team.job_rank(rank).ok_or_else(|| {
            invalid(format!("the team has no rank {rank}; use 0 to {}", self.size() - 1))
        })?;
        self.job.peer(py, in_job)
    }

    /// A new team of these ranks, in this order. Only they call it, each with the same list.
    fn subset(&self, py: Python<'_>, ranks: Vec<usize>) -> PyResult<Self> {
        let host = &self.job.host;
        Ok(Self::new(&self.job, host.answer(py, host.handle.subset(&self.team, &ranks))?))
    }

    /// Takes the place of a collective that this rank cannot start. The other ranks' calls raise
    /// `InvalidInput`, as for any bad argument, and are not paired with this rank's next.
    fn refuse_collective(&self) {
        drop(self.job.host.handle.refuse_collective(&self.team));
    }

    fn __repr__(&self) -> String {
        format!("<selvedge.Team: rank {} of {}>", self.rank(), self.size())
    }
}

twins!(
    impl Team {
        /// Waits until every rank has called it.
        #[twin(barrier_async)]
        #[pyo3(signature = (*, timeout=None))]
        fn barrier(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<impl Work> {
            self.start(timeout, |host, team| Ok(Transfer::bare(host, host.handle.barrier(team), None)))
        }

        /// Copies the root's buffer into everyone's.
        #[twin(broadcast_async)]
        #[pyo3(signature = (buffer, root=0, *, timeout=None))]
        fn broadcast(
            &self,
            py: Python<'_>,
            buffer: &Bound<'_, PyAny>,
            root: isize,
            timeout: Option<f64>,
        ) -> PyResult<impl Work> {
            self.start(timeout, |host, team| {
                let root = not_negative(root, "root")?;
                let purpose = if root == team.rank() { Use::Read } else { Use::Write };
                let loans = Loans::of(View::of(buffer, purpose)?);
                Ok(Transfer::new(host, loans, |handle, buffer| handle.broadcast(team, root, buffer)))
            })
        }

        /// Lays every rank's `data` end to end in the root's `out`.
        #[twin(gather_async)]
        #[pyo3(signature = (data, out=None, root=0, *, timeout=None))]
        fn gather(
            &self,
            py: Python<'_>,
            data: &Bound<'_, PyAny>,
            out: Option<&Bound<'_, PyAny>>,
            root: isize,
            timeout: Option<f64>,
        ) -> PyResult<impl Work> {
            self.start(timeout, |host, team| {
                let root = not_negative(root, "root")?;
                let operands = Operands::new(Some(data), self.at_root(root, out))?;
                Ok(operands.start(host, |handle, input, output| handle.gather(team, root, input, output)))
            })
        }

        /// Gives each rank its block of the root's `data`.
        #[twin(scatter_async)]
        #[pyo3(signature = (data, out, root=0, *, timeout=None))]
        fn scatter(
            &self,
            py: Python<'_>,
            data: Option<&Bound<'_, PyAny>>,
            out: &Bound<'_, PyAny>,
            root: isize,
            timeout: Option<f64>,
        ) -> PyResult<impl Work> {
            self.start(timeout, |host, team| {
                let root = not_negative(root, "root")?;
                let operands = Operands::new(self.at_root(root, data), Some(out))?;
                Ok(operands.start(host, |handle, input, output| handle.scatter(team, root, input, output)))
            })
        }

        /// Lays every rank's `data` end to end in everyone's `out`. If their lengths differ,
        /// `counts` has each one's, in items of `out`.
        #[twin(all_gather_async)]
        #[pyo3(signature = (data, out, *, counts=None, timeout=None))]
        fn all_gather(
            &self,
            py: Python<'_>,
            data: &Bound<'_, PyAny>,
            out: &Bound<'_, PyAny>,
            counts: Option<&Bound<'_, PyAny>>,
            timeout: Option<f64>,
        ) -> PyResult<impl Work> {
            self.start(timeout, |host, team| {
                let operands = Operands::new(Some(data), Some(out))?;
                let lens = counts.map(|_| block_lens(operands.output.as_ref(), counts, "counts", team.size()));
                let lens = lens.transpose()?;
                Ok(operands.start(host, |handle, input, output| match lens {
                    Some(lens) => handle.all_gather_uneven(team, input, output, &lens),
                    None => handle.all_gather_into(team, input, output),
                }))
            })
        }

        /// Block `i` of `data` goes to rank `i`, and block `i` of `out` comes from it. `counts` and
        /// `out_counts` give uneven blocks' lengths in items, and every rank then gives one or both.
        #[twin(all_to_all_async)]
        #[pyo3(signature = (data, out, *, counts=None, out_counts=None, timeout=None))]
        fn all_to_all(
            &self,
            py: Python<'_>,
            data: &Bound<'_, PyAny>,
            out: &Bound<'_, PyAny>,
            counts: Option<&Bound<'_, PyAny>>,
            out_counts: Option<&Bound<'_, PyAny>>,
            timeout: Option<f64>,
        ) -> PyResult<impl Work> {
            self.start(timeout, |host, team| {
                let operands = Operands::new(Some(data), Some(out))?;
                if counts.is_none() && out_counts.is_none() {
                    return Ok(operands.start(host, |handle, input, output| handle.all_to_all(team, input, output)));
                }
                let input_lens = block_lens(operands.input.as_ref(), counts, "counts", team.size())?;
                let output_lens = block_lens(operands.output.as_ref(), out_counts, "out_counts", team.size())?;
                Ok(operands.start(host, |handle, input, output| handle.all_to_all_uneven(team, input, &input_lens, output, &output_lens)))
            })
        }

        /// Reduces every rank's `data` into everyone's `out`, or else in place. All get the same bits.
        #[twin(all_reduce_async)]
        #[pyo3(signature = (data, out=None, *, op="sum", timeout=None))]
        fn all_reduce(
            &self,
            py: Python<'_>,
            data: &Bound<'_, PyAny>,
            out: Option<&Bound<'_, PyAny>>,
            op: &str,
            timeout: Option<f64>,
        ) -> PyResult<impl Work> {
            self.start(timeout, |host, team| {
                let out = out.filter(|out| !out.is(data));
                let operands = Operands::new(out.and(Some(data)), out.or(Some(data)))?;
                let (reduction, scalar) = operands.reduction(op)?;
                Ok(operands.start(host, |handle, input, output| match out {
                    Some(_) => handle.all_reduce_into(team, reduction, scalar, input, output),
                    None => handle.all_reduce(team, reduction, scalar, output),
                }))
            })
        }

        /// Reduces every rank's `data` into the root's `out`, or else into the root's `data`.
        #[twin(reduce_async)]
        #[pyo3(signature = (data, out=None, root=0, *, op="sum", timeout=None))]
        fn reduce(
            &self,
            py: Python<'_>,
            data: &Bound<'_, PyAny>,
            out: Option<&Bound<'_, PyAny>>,
            root: isize,
            op: &str,
            timeout: Option<f64>,
        ) -> PyResult<impl Work> {
            self.start(timeout, |host, team| {
                let root = not_negative(root, "root")?;
                let operands = Operands::new(Some(data), self.at_root(root, out.or(Some(data))))?;
                let (reduction, scalar) = operands.reduction(op)?;
                Ok(operands.start(host, |handle, input, output| handle.reduce(team, root, reduction, scalar, input, output)))
            })
        }

        /// Reduces block `i` of every rank's `data` into rank `i`'s `out`.
        #[twin(reduce_scatter_async)]
        #[pyo3(signature = (data, out, *, op="sum", timeout=None))]
        fn reduce_scatter(
            &self,
            py: Python<'_>,
            data: &Bound<'_, PyAny>,
            out: &Bound<'_, PyAny>,
            op: &str,
            timeout: Option<f64>,
        ) -> PyResult<impl Work> {
            self.start(timeout, |host, team| {
                let operands = Operands::new(Some(data), Some(out))?;
                let (reduction, scalar) = operands.reduction(op)?;
                Ok(operands.start(host, |handle, input, output| handle.reduce_scatter(team, reduction, scalar, input, output)))
            })
        }

        /// Allocates a region of `size` bytes on every rank.
        #[twin(allocate_symmetric_async)]
        #[pyo3(signature = (size, rights="rwa", *, timeout=None))]
        fn allocate_symmetric(&self, py: Python<'_>, size: isize, rights: &str, timeout: Option<f64>) -> PyResult<impl Work> {
            let (mut part, team) = (None, self.clone());
            let transfer = self.start(timeout, |host, team| {
                let size = not_negative(size, "size")?;
                let (own, collective) = host.handle.allocate_symmetric(team, size, parse_rights(rights)?);
                part = Some(own);
                Ok(Transfer::bare(host, collective, None))
            })?;
            Ok(transfer.giving(move |py, host, _, _| {
                let symmetric = Arc::new(host.answer(py, part.expect("the collective has started"))?);
                let local = Py::new(py, Region::of_symmetric(host, symmetric.clone()))?;
                Symmetric { team, symmetric, local }.into_py_any(py)
            }))
        }
    }
);

/// A region on every rank of a team. Pass a barrier before dropping it.
#[pyclass(frozen, module = "selvedge")]
pub struct Symmetric {
    team: Team,
    symmetric: Arc<selvedge::Symmetric>,
    /// This rank's region.
    #[pyo3(get)]
    local: Py<Region>,
}

#[pymethods]
impl Symmetric {
    /// That rank's region.
    fn remote(&self, py: Python<'_>, rank: usize) -> PyResult<RemoteRegion> {
        let owner = self.team.peer(py, rank)?;
        Ok(RemoteRegion::new(owner, self.symmetric.key(rank).expect("the team has that rank")))
    }
}
