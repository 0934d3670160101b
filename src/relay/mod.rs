//! The relay itself: election, recovery, and the leader's loop. It uses only the ports.

mod chunk_reader;
mod first_reader;
mod first_snapshot;
pub mod hanging;
mod leader;
mod leadership;
mod lookups;
mod pace;
mod parallel_rows;
mod pipeline;
mod process;
pub mod recovery;
mod replica_watch;
mod requests;
pub mod skipped;
mod snapshot_reader;
mod stream_reader;
mod ticks;

pub use process::{Relay, lock_is_taken};
