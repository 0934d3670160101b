//! Spring Modulith's event publication registry, which has a row for each event and listener.

use super::{Found, Profile};
use crate::model::Fault;
use crate::scaffold::section::{Section, placeholder};

/// The listener that sends events to a broker. Its class differs between versions.
const EXTERNALIZER: &str = "org.springframework.modulith.events.%.externalize(%";

pub(super) const PROFILE: Profile = Profile {
    title: "Spring Modulith",
    table: ("public", "event_publication"),
    columns: &["id", "listener_id", "event_type", "serialized_event", "publication_date"],
    newer_columns: &[],
    other_tables: &["archive"],
    configure,
    limits: &[
        "The table has a row for each listener of an event. Only the rows of the listener that \
         externalizes events are published. It must stay registered, and must no longer send to \
         Kafka itself, or each event is sent twice.",
        "The topic and the key in @Externalized are not in the table, nor is any mapping of the \
         event. The topic is the event's class name until you change outbox.topic or its pattern.",
    ],
};

fn configure(found: &Found) -> Result<Vec<Section>, Fault> {
    if !found.has_row_filters {
        return Err(Fault::config(
            "Spring Modulith's table needs a row filter, which this PostgreSQL lacks",
        )
        .why("It has a row for each listener, so an event would be published once for each.")
        .fix("upgrade to PostgreSQL 15 or later"));
    }
    let event_type = found.column("event_type");
    let listener = found.sql("listener_id");
    let section = (found.section(&placeholder(event_type)))
        // A topic cannot have the `$` of a nested class.
        .rewrite_topic("(.+)[$](.+)", "$1.$2")
        .text("where", &format!("{listener} LIKE '{EXTERNALIZER}'"))
        .headers([(event_type, "__TypeId__")])
        .column("id", found.column("id"))
        .column("key", None)
        .column("type", event_type)
        .column("payload", found.column("serialized_event"))
        .column("created_at", found.column("publication_date"));
    Ok(vec![section])
}
