//! Turns an outbox row or a table's change into an event. Nothing here does I/O.

pub mod changes;
mod converter;
mod headers;
mod inferred;
mod json;
mod layout;
mod message;
mod parked_change;
mod resent;
mod router;
mod timestamp;

pub use layout::{Captured, Layout, Origin, is_blank, used_columns, warning_of_tombstones};
pub use message::Message;
pub use parked_change::{CHANGE_COLUMN, ParkedChange};
pub use resent::{REMOVAL_MEMBER, RESENDS_TABLE, RESENT_HEADER, Removal, Resent, TOPIC_COLUMN};
pub use timestamp::to_millis;
