//! django-outbox-pattern, whose destinations are written for STOMP.

use super::{Found, Profile};
use crate::model::Fault;
use crate::scaffold::section::{Section, placeholder};

pub(super) const PROFILE: Profile = Profile {
    title: "django-outbox-pattern",
    table: ("public", "published"),
    columns: &["id", "destination", "body", "added", "expires_at", "retry", "status"],
    newer_columns: &["headers"],
    other_tables: &[],
    configure,
    limits: &[
        "The library's own consumers speak STOMP, and cannot read Kafka. A Kafka consumer gets the \
         body as JSON, with the row's headers. The destination /topic/orders.v1 is the topic \
         orders.v1.",
        "The relay does not set the column status, and publishes an expired row all the same.",
    ],
};

fn configure(found: &Found) -> Result<Vec<Section>, Fault> {
    let (id, destination) = (found.column("id"), found.column("destination"));
    let headers = found.optional("headers");
    // Older versions do not store the headers, and make them as they send.
    let made = [(id, "dop-msg-id"), (destination, "dop-msg-destination")];
    let section = (found.section(&placeholder(destination)))
        .rewrite_topic("/(?:topic|queue|amq/queue|exchange/[^/]+)/(.+)", "$1")
        .headers(made.into_iter().filter(|_| headers.is_none()))
        .column("id", id)
        .column("key", None)
        .column("type", None)
        .column("payload", found.column("body"))
        .column("headers", headers)
        .column("created_at", found.column("added"));
    Ok(vec![section])
}
