//! Turns an outbox row or a table's change into a record. Nothing here does I/O.

pub mod changes;
mod converter;
#[cfg(test)]
mod encoding_tests;
mod headers;
mod inferred;
mod json;
mod layout;
mod message;
mod outbox_columns;
mod resent;
mod router;
mod stored_change;
mod table;
pub mod template;
mod timestamp;

pub use layout::{Captured, Layout, Message, Origin};
pub use outbox_columns::{is_blank, tombstone_warning, used_columns};
pub use resent::{
    REMOVAL_MEMBER, RESENDS_TABLE, RESENT_HEADER, Removal, ResendRequest, TOPIC_COLUMN,
};
pub use stored_change::{CHANGE_COLUMN, StoredChange};
pub use table::{ExpectedRecord, TableFormat};
pub use timestamp::to_millis;
