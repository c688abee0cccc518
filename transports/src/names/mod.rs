//! Turns what people write for a host into socket addresses.

mod lookup;
mod spelling;

pub use lookup::Lookup;
pub use spelling::{HostName, host_and_port};
