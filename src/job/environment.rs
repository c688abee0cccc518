//! Reads the launchers' variables, and finds out which launcher started this process.

use std::collections::HashMap;
use std::os::fd::RawFd;
use std::str::FromStr;

use selvedge_core::error;
use selvedge_transports::names::HostName;

use super::ancestors;
use crate::{Error, ErrorKind};

/// More ranks than any machine has, so that a slip cannot ask for all the memory.
const MAX_RANKS: usize = 1 << 24;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Launcher {
    None,
    PmiSocket { fd: RawFd, seat: Seat },
    PmiPort { host_port: String, id: usize },
    Pmix,
    Master { host: String, port: u16, seat: Seat },
}

/// A rank, which is below the size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Seat {
    pub rank: usize,
    pub size: usize,
}

impl Seat {
    pub fn new(rank: usize, size: usize) -> Option<Self> {
        (rank < size && size <= MAX_RANKS).then_some(Self { rank, size })
    }
}

/// One way of launching. Its first variable shows that it is there.
struct Convention {
    variables: &'static [&'static str],
    read: fn(&Variables) -> Result<Launcher, Error>,
}

/// Of two that are equally near, the earlier is taken.
const CONVENTIONS: [Convention; 4] = [
    Convention { variables: &["PMI_FD", "PMI_RANK", "PMI_SIZE"], read: Variables::pmi_socket },
    Convention { variables: &["PMI_PORT", "PMI_ID"], read: Variables::pmi_port },
    Convention { variables: &["PMIX_NAMESPACE", "PMIX_RANK"], read: |_| Ok(Launcher::Pmix) },
    Convention { variables: &["RANK", "WORLD_SIZE", "MASTER_PORT"], read: Variables::master },
];

pub(super) fn invalid(text: String) -> Error {
    error::new(ErrorKind::InvalidSetting, text)
}

pub(super) fn launcher() -> Result<Launcher, Error> {
    Variables::own().launcher(|| {
        let environments = ancestors::files("environ");
        environments.map(|text| Variables::parse(text.split('\0'))).collect()
    })
}

/// The process on this host that gave this rank its variables. Those between the two, such as
/// wrapper scripts, have the same ones.
pub(super) fn launchers_pid() -> Option<u32> {
    let own = Variables::own();
    let is_whole = |it: &&Convention| it.variables.iter().all(|name| own.get(name).is_some());
    let present: Vec<_> = CONVENTIONS.iter().filter(is_whole).collect();
    present.first()?;
    ancestors::nearest_but(|environment| {
        let other = Variables::parse(environment.split('\0'));
        present.iter().flat_map(|it| it.variables).all(|name| other.get(name) == own.get(name))
    })
}

struct Variables(HashMap<String, String>);

impl Variables {
    fn own() -> Self {
        let text = |os: std::ffi::OsString| os.to_string_lossy().into();
        Self(std::env::vars_os().map(|(name, value)| (text(name), text(value))).collect())
    }

    fn parse<'a>(entries: impl Iterator<Item = &'a str>) -> Self {
        let pairs = entries.filter_map(|entry| entry.split_once('='));
        Self(pairs.map(|(name, value)| (name.into(), value.into())).collect())
    }

    /// An empty value counts as none. An env-file leaves its quotes in the value.
    fn get(&self, name: &str) -> Option<&str> {
        let value = self.0.get(name)?.trim().trim_matches(['"', '\'']).trim();
        (!value.is_empty()).then_some(value)
    }

    /// The innermost launcher is the one whose variables the fewest ancestors have too.
    fn launcher(&self, ancestors: impl FnOnce() -> Vec<Self>) -> Result<Launcher, Error> {
        let is_present = |convention: &&Convention| self.get(convention.variables[0]).is_some();
        let present: Vec<_> = CONVENTIONS.iter().filter(is_present).collect();
        let ancestors = if present.len() > 1 { ancestors() } else { Vec::new() };
        let age = |convention: &&Convention| {
            let agrees = |other: &&Self| {
                convention.variables.iter().all(|name| other.get(name) == self.get(name))
            };
            ancestors.iter().take_while(agrees).count()
        };
        match present.into_iter().min_by_key(age) {
            Some(convention) => (convention.read)(self),
            None => self.alone(),
        }
    }

    /// Several processes that each took themselves for the whole job would seem to work.
    fn alone(&self) -> Result<Launcher, Error> {
        let is_several = |name| self.get(name).is_some_and(|size| size.parse() != Ok(1));
        // A shell from `srun --pty` has the step's variables, but is its only task that runs.
        if is_several("SLURM_STEP_NUM_TASKS") && self.get("SLURM_PTY_PORT").is_none() {
            let text = "srun started several tasks, and gave them no way to meet; add --mpi=pmi2 \
                        or --mpi=pmix, or unset SLURM_STEP_NUM_TASKS to make each a job of one";
            return Err(invalid(text.into()));
        }
        let halves = [
            ("WORLD_SIZE", "RANK"),
            ("PMI_SIZE", "PMI_FD"),
            ("OMPI_COMM_WORLD_SIZE", "PMIX_NAMESPACE"),
        ];
        match halves.into_iter().find(|(size, _)| is_several(size)) {
            Some((size, missing)) => Err(invalid(format!(
                "{size} is set, but {missing} is not; give each rank its {missing}, or unset \
                 {size} to run as a job of one"
            ))),
            None => Ok(Launcher::None),
        }
    }

    fn required(&self, name: &str, beside: &str, takes: &str) -> Result<&str, Error> {
        self.get(name).ok_or_else(|| {
            invalid(format!(
                "{beside} is set, but {name} is not; set it to {takes}, or unset {beside}"
            ))
        })
    }

    fn number<T: FromStr>(&self, name: &str, beside: &str, takes: &str) -> Result<T, Error> {
        let text = self.required(name, beside, takes)?;
        text.parse().map_err(|_| invalid(format!("{name} cannot be {text:?}; set it to {takes}")))
    }

    fn seat(&self, rank_name: &str, size_name: &str, beside: &str) -> Result<Seat, Error> {
        let rank = self.number(rank_name, beside, "this process's number, counted from 0")?;
        let size = self.number(size_name, beside, "the number of ranks")?;
        Seat::new(rank, size).ok_or_else(|| {
            invalid(format!(
                "{rank_name} cannot be {rank} when {size_name} is {size}; count ranks from 0, and \
                 set {size_name} to their number, from 1 to {MAX_RANKS}"
            ))
        })
    }

    fn pmi_socket(&self) -> Result<Launcher, Error> {
        let fd = self.number("PMI_FD", "PMI_FD", "the number of the launcher's socket")?;
        Ok(Launcher::PmiSocket { fd, seat: self.seat("PMI_RANK", "PMI_SIZE", "PMI_FD")? })
    }

    fn pmi_port(&self) -> Result<Launcher, Error> {
        let host_port = self.required("PMI_PORT", "PMI_PORT", "the launcher's host:port")?.into();
        let id = self.number("PMI_ID", "PMI_PORT", "the launcher's number for this process")?;
        Ok(Launcher::PmiPort { host_port, id })
    }

    fn master(&self) -> Result<Launcher, Error> {
        let seat = self.seat("RANK", "WORLD_SIZE", "RANK")?;
        if seat.size == 1 {
            return Ok(Launcher::None);
        }
        let text = self.required("MASTER_ADDR", "RANK", "the name or address of rank 0's host")?;
        HostName::parse(text).map_err(|why| {
            invalid(format!(
                "MASTER_ADDR cannot be {text:?}: {why}; set it to one host's name or IP address, \
                 and put the port in MASTER_PORT"
            ))
        })?;
        let host = text.trim_matches(['[', ']']);
        let takes = "a port from 1 to 65535 that is free on rank 0's host, such as 29500";
        let port: std::num::NonZeroU16 = self.number("MASTER_PORT", "RANK", takes)?;
        Ok(Launcher::Master { host: host.into(), port: port.get(), seat })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PMI: &str = "PMI_FD=5 PMI_RANK=1 PMI_SIZE=2";
    const PMIX: &str = "PMIX_NAMESPACE=a PMIX_RANK=0";
    const RANKED: &str = "RANK=0 WORLD_SIZE=2 MASTER_ADDR=h MASTER_PORT=1";

    fn under(own: &str, ancestors: &[&str]) -> Result<Launcher, Error> {
        let parse = |text: &&str| Variables::parse(text.split(' '));
        parse(&own).launcher(|| ancestors.iter().map(parse).collect())
    }

    #[test]
    fn values_are_read_as_people_type_them() {
        let found = under("RANK=01\r WORLD_SIZE=\"2\" MASTER_ADDR=[::1] MASTER_PORT=\t80", &[]);
        let seat = Seat { rank: 1, size: 2 };
        assert_eq!(found.unwrap(), Launcher::Master { host: "::1".into(), port: 80, seat });
    }

    #[test]
    fn leftovers_that_name_no_other_rank_give_a_job_of_one() {
        let pty = "SLURM_STEP_NUM_TASKS=4 SLURM_PTY_PORT=9";
        for own in ["", "RANK= WORLD_SIZE=", "RANK=0 WORLD_SIZE=1", "MASTER_ADDR=h", pty] {
            assert_eq!(under(own, &[]).unwrap(), Launcher::None, "{own}");
        }
    }

    #[test]
    fn bad_and_contradictory_values_are_named() {
        for (own, saying) in [
            ("RANK=0", "WORLD_SIZE is not"),
            ("WORLD_SIZE=2", "RANK is not"),
            ("RANK=-1 WORLD_SIZE=2", "RANK cannot be \"-1\""),
            ("RANK=2 WORLD_SIZE=2", "count ranks from 0"),
            ("RANK=0 WORLD_SIZE=99999999999", "from 1 to"),
            ("RANK=0 WORLD_SIZE=2", "MASTER_ADDR is not"),
            ("RANK=0 WORLD_SIZE=2 MASTER_ADDR=h:1", "the port in MASTER_PORT"),
            ("RANK=0 WORLD_SIZE=2 MASTER_ADDR=node[1-4]", "one host's name"),
            ("RANK=0 WORLD_SIZE=2 MASTER_ADDR=h MASTER_PORT=0", "MASTER_PORT cannot be"),
            ("PMI_FD=5", "PMI_RANK is not"),
            ("SLURM_STEP_NUM_TASKS=2", "--mpi=pmi2"),
        ] {
            let text = under(own, &[]).unwrap_err().to_string();
            assert!(text.contains(saying), "{own}: {text}");
        }
    }

    #[test]
    fn the_innermost_launcher_is_taken() {
        let all = format!("{PMI} {PMIX} {RANKED}");
        let without = |inner: &str| under(&all, &[&all, &all.replace(inner, "")]).unwrap();
        assert!(matches!(without(PMI), Launcher::PmiSocket { .. }));
        assert!(matches!(without(PMIX), Launcher::Pmix));
        assert!(matches!(without(RANKED), Launcher::Master { .. }));
    }
}
