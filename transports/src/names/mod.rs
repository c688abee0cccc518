//! Turns what people write for a host into socket addresses.

mod lookup;
mod spelling;

pub use lookup::Lookup;
pub use spelling::HostName;
pub(crate) use spelling::host_and_port;
