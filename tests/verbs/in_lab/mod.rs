//! Tests that change or watch the network, or know its addresses. They run only in the lab.

mod capture;
mod choice;
mod failover;
mod fallback;
mod faults;
mod rails;
mod starving;
