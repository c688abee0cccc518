//! Tables like those of real hosts.
