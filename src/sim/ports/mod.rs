//! The ports of one simulated process.

mod database;
mod env;
mod host;
mod kafka;
mod letters;
mod replication;

pub use env::SimEnv;
pub use host::Host;
