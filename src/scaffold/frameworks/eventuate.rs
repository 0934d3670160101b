//! Eventuate Tram. Its consumers read `{"payload": "…", "headers": {…}}`, and no Kafka header.

use super::{Found, Profile};
use crate::model::Fault;
use crate::scaffold::section::{Section, placeholder};

pub(super) const PROFILE: Profile = Profile {
    title: "Eventuate Tram",
    table: ("eventuate", "message"),
    columns: &["id", "destination", "headers", "payload", "published", "creation_time"],
    newer_columns: &[],
    other_tables: &[],
    configure,
    limits: &[
        "Stop the Eventuate CDC service, or each message is sent twice. The relay does not set the \
         column published.",
        "Ids that the database generates (eventuate.outbox.id) are not supported: such a row lacks \
         the header ID, which consumers need, and becomes a dead letter.",
    ],
};

fn configure(found: &Found) -> Result<Vec<Section>, Fault> {
    let headers = found.column("headers");
    let mut section = (found.section(&placeholder(found.column("destination"))).headers([]))
        .text("wrap.payload", "text")
        .text("wrap.headers", "json");
    if found.has_row_filters {
        section = section.text("where", &format!("{} = 0", found.sql("published")));
    }
    // Beside `dbid`, the column `id` may be empty in every row.
    let section = match found.optional("dbid") {
        Some(_) => section.member("id", headers, &["/ID"]),
        None => section.column("id", found.column("id")),
    };
    let section = (section.member("key", headers, &["/PARTITION_ID", "/ID"]))
        .member("type", headers, &["/event-type", "/command_type", "/reply_type"])
        .column("payload", found.column("payload"))
        .column("headers", None)
        .column("created_at", found.column("creation_time"));
    Ok(vec![section])
}
