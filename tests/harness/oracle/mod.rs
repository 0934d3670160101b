//! The one judge of delivery: writers note in a ledger what they commit, and the checker holds
//! Kafka's records against it.

mod checker;
mod ledger;
mod writers;

pub use checker::{Checker, Delivery, Verdict};
pub use ledger::Ledger;
pub use writers::{Commit, Load, Writers};
