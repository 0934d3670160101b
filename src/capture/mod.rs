//! An outbox row or a table's change becomes an event. Nothing here does I/O.

pub mod changes;
mod headers;
mod layout;
mod parked_change;
mod resent;
mod timestamp;

pub use layout::{Captured, Layout, Origin, used_columns};
pub use parked_change::ParkedChange;
pub use resent::{RESENDS_TABLE, RESENT_HEADER, Resent, TOPIC_COLUMN};
pub use timestamp::to_millis;
