//! The test oracle for delivery. Writers record what they commit in a ledger, and the checker
//! compares Kafka's records with it. A captured table's topic is compared with the table itself.

mod checker;
mod compacted;
mod ledger;
mod slot_watch;
mod writers;

pub use checker::{CheckResult, Checker, Delivery};
pub use compacted::{Compacted, Difference, Mismatch, Offsets, RecordCounts};
pub use ledger::Ledger;
pub use slot_watch::{SlotSample, SlotWatch};
pub use writers::{EventSource, Load, Writers};
