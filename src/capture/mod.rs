//! An outbox row becomes an event. Nothing here does I/O.

mod headers;
mod layout;
mod resent;
mod timestamp;

pub use layout::{Captured, Layout, Origin, used_columns};
pub use resent::{RESENDS_TABLE, RESENT_HEADER, Resent, TOPIC_COLUMN};
pub use timestamp::to_millis;
