//! The bodies of the fuzz targets. tests/corpus.rs compiles them too, and replays their seeds.

pub mod addresses;
mod allocator;
pub mod frames;
pub mod handshake;
pub mod hosts;
pub mod input;
pub mod lanes;
pub mod live;
pub mod rings;
pub mod settings;
pub mod verbs;
pub mod worker;
