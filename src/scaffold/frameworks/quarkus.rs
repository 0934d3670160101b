//! Debezium's outbox extension for Quarkus.

use super::{Found, Profile};
use crate::model::Fault;
use crate::scaffold::section::{Section, placeholder};
use crate::scaffold::survey::{Table, plain};

const TRACE_COLUMN: &str = "tracingspancontext";

pub(super) const PROFILE: Profile = Profile {
    title: "Debezium's Quarkus extension",
    table: ("public", "outboxevent"),
    columns: &["id", "aggregatetype", "aggregateid", "type", "timestamp", "payload"],
    newer_columns: &[TRACE_COLUMN],
    other_tables: &[],
    configure,
    limits: &[
        "Key and payload are sent as they are, as Debezium sends them with the StringConverter. For \
         the records of another converter, use `postrider import-debezium`.",
        "The extension deletes each row as soon as it is inserted, so audit and resend find none. To \
         keep them, set quarkus.debezium-outbox.remove-after-insert=false.",
    ],
};

/// Many hand-written outboxes have the same columns.
pub fn is_distinct(table: &Table) -> bool {
    plain(&table.name.name) == PROFILE.table.1 || table.column(TRACE_COLUMN).is_some()
}

fn configure(found: &Found) -> Result<Vec<Section>, Fault> {
    let topic = format!("outbox.event.{}", placeholder(found.column("aggregatetype")));
    let section = (found.section(&topic).headers([(found.column("type"), "type")]))
        .column("id", found.column("id"))
        .column("key", found.column("aggregateid"))
        .column("type", found.column("type"))
        .column("payload", found.column("payload"))
        .column("created_at", found.column("timestamp"))
        .column("trace_context", found.column(TRACE_COLUMN));
    Ok(vec![section])
}
