//! Turns an outbox row or a table's change into a record. Nothing here does I/O.

pub mod changes;
mod cloudevents;
mod converter;
mod derived;
#[cfg(test)]
mod encoding_tests;
pub mod exclusions;
mod headers;
mod inferred;
mod json;
mod layout;
mod letter_payload;
pub mod mask;
mod message;
mod outbox_columns;
mod outbox_headers;
mod planned_row;
mod resent;
mod router;
mod shape;
mod stored_change;
mod stored_row;
mod table;
mod table_plan;
mod table_topic;
pub mod template;
mod timestamp;
mod wrap;

pub use layout::{Captured, Origin};
pub use letter_payload::OutboxColumns;
pub use outbox_columns::{is_blank, tombstone_warning, used_columns};
pub use planned_row::{PlannedRow, ReservedTopics};
pub use resent::{
    RESENDS_TABLE, RESENT_HEADER, Removal, ResendRequest, TOPIC_COLUMN, TableRequest, Tombstone,
};
pub use shape::Shape;
pub use stored_change::{CHANGE_COLUMN, StoredChange};
pub use stored_row::StoredRow;
pub use table::{
    Boundary, ExpectedRecord, ExpectedRecords, TransactionFormat, ValueContent, ValueLayout,
    check_rules, key_mark,
};
// Only for the benchmarks. Everything else goes through `TablePlan`.
pub use table::{Occasion, TableFormat};
pub use table_plan::TablePlan;
pub use table_topic::{may_be_table_topic, routed_topics, table_in_topic, topic_prefix};
pub use timestamp::to_millis;
