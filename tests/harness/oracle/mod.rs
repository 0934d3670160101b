//! The one judge of delivery: writers note in a ledger what they commit, and the checker holds
//! Kafka's records against it.

mod checker;
mod ledger;
mod slot_watch;
mod writers;

pub use checker::{Checker, Delivery, Verdict};
pub use ledger::Ledger;
pub use slot_watch::{Sighting, SlotWatch};
pub use writers::{Load, Writers};
