//! MassTransit's Entity Framework outbox. The table has an envelope, and a Kafka topic endpoint
//! reads the bare message, with its ids in headers.

use super::{Found, Profile};
use crate::model::Fault;
use crate::scaffold::section::Section;

const HEADERS: [&str; 5] =
    ["MessageId", "CorrelationId", "ConversationId", "InitiatorId", "SourceAddress"];

pub(super) const PROFILE: Profile = Profile {
    title: "MassTransit",
    table: ("public", "OutboxMessage"),
    columns: &[
        "SequenceNumber",
        "MessageId",
        "CorrelationId",
        "ConversationId",
        "InitiatorId",
        "SourceAddress",
        "SentTime",
        "EnqueueTime",
        "Body",
    ],
    newer_columns: &[],
    other_tables: &[],
    configure,
    limits: &[
        "The table names no Kafka topic. The topic is the message's namespace and type, as in \
         Shop.Contracts.OrderCreated, until you change outbox.topic or its pattern.",
        "A delayed message (EnqueueTime) is published at once, and an expired one all the same.",
        "MassTransit's delivery service still sends each row to the bus, and deletes it. If you \
         disable that service, set outbox.retention.",
    ],
};

fn configure(found: &Found) -> Result<Vec<Section>, Fault> {
    let body = found.column("Body");
    let section = (found.section("{type}").rewrite_topic("urn:message:([^:]+):(.+)", "$1.$2"))
        .headers(HEADERS.map(|name| (found.column(name), name)))
        .column("id", found.column("MessageId"))
        .column("key", None)
        // Older versions have no column for the type.
        .member("type", body, &["/messageType/0"])
        .member("payload", body, &["/message"])
        .member("headers", body, &["/headers"])
        .column("created_at", found.column("SentTime"))
        .column("timestamp", found.column("SentTime"));
    Ok(vec![section])
}
