//! Turns an outbox row or a table's change into a record. Nothing here does I/O.

pub mod changes;
mod converter;
#[cfg(test)]
mod encoding_tests;
pub mod exclusions;
mod headers;
mod inferred;
mod json;
mod layout;
mod letter_payload;
mod message;
mod outbox_columns;
mod planned_row;
mod resent;
mod router;
mod stored_change;
mod stored_row;
mod table;
mod table_plan;
mod table_topic;
pub mod template;
mod timestamp;

pub use layout::{Captured, Origin};
pub use letter_payload::OutboxColumns;
pub use outbox_columns::{is_blank, tombstone_warning, used_columns};
pub use planned_row::{PlannedRow, ReservedTopics};
pub use resent::{
    RESENDS_TABLE, RESENT_HEADER, Removal, ResendRequest, TOPIC_COLUMN, TableRequest, Tombstone,
};
pub use stored_change::{CHANGE_COLUMN, StoredChange};
pub use stored_row::StoredRow;
pub use table::{ExpectedRecord, key_mark};
// Only for the benchmarks. Everything else goes through `TablePlan`.
pub use table::TableFormat;
pub use table_plan::TablePlan;
pub use table_topic::{table_in_topic, topic_of, topic_prefix};
pub use timestamp::to_millis;
