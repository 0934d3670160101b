//! Runs real Debezium and compares its records with the relay's.

mod comparison;
mod connector;
mod parity;
mod worker;

pub use comparison::Comparison;
pub use connector::Connector;
pub use parity::{Pair, Parity};
pub use worker::Worker;
