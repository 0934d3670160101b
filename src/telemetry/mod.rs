//! The relay's state, its metrics and its log.

pub mod logs;
mod metrics;
mod status;

pub use status::{State, Status};
