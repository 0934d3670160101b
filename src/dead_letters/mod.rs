//! Keeping bad events in PostgreSQL, and releasing them.
//!
//! The table and Kafka do not commit together, so three rules tie them:
//! - A letter is written before a checkpoint passes its position.
//! - A position that has a letter is never published from the WAL.
//! - A replayed letter is named in the checkpoint that covers its record, and closed after that.
//!
//! Letters come in floods, so the planner's statistics tend to say that none is open, and a join
//! planned on that takes minutes. Each statement is left one sensible plan: `closed_at IS NULL`
//! invites the index of open letters, and `closed_as IS NULL`, which means the same, keeps it out.

mod desk;
mod holds;
mod letter;
pub mod migrations;
mod payload;
mod register;
mod store;

pub use desk::{Corrections, Desk, Filter, Summary};
pub use holds::{Holds, Lane};
pub use letter::{NewLetter, StoredLetter};
pub use payload::OutboxColumns;
pub use register::Register;
pub use store::{Asked, Claim, Page, Store};
