//! All of a job's addresses as one word of text.

use selvedge_core::error;

use super::environment::Seat;
use crate::{Address, Error, ErrorKind, Job};

pub(super) fn pack(addresses: &[String]) -> String {
    addresses.join(",")
}

pub(super) fn unpack(table: &str, Seat { rank, size }: Seat) -> Result<Job, Error> {
    let addresses: Vec<Address> = table.split(',').map(str::parse).collect::<Result<_, _>>()?;
    if addresses.len() != size {
        let text = format!(
            "rank 0 counts {} ranks, and rank {rank} counts {size}; give them all the same size",
            addresses.len()
        );
        return Err(error::new(ErrorKind::InvalidSetting, text));
    }
    Job::new(rank, addresses)
}
