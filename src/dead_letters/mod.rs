//! Stores bad events in PostgreSQL as dead letters, and replays or discards them.
//!
//! The table and Kafka do not commit together, so three rules keep them consistent:
//! - A dead letter is written before a checkpoint passes its position.
//! - A position that has a dead letter is never published from the WAL.
//! - A replayed dead letter is listed in the checkpoint that covers its record, and then closed.
//!
//! Dead letters come in bursts, so the planner's statistics often say that none is open, and a join
//! planned on that takes minutes. Each statement is therefore written to have one sensible plan:
//! `closed_at IS NULL` allows the partial index of open dead letters, and the equivalent
//! `closed_as IS NULL` rules it out.

mod admin;
pub mod causes;
mod columns;
pub mod migrations;
mod query;
pub mod removal;
pub mod renaming;
mod staging;
mod store;

pub use admin::{Corrections, DeadLetterAdmin, Filter, Summary, with_letters};
pub use query::DeadLetterQuery;
pub use staging::Staging;
pub use store::{Claim, Store};
