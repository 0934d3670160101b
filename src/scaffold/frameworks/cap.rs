//! DotNetCore.CAP, which stores a message's headers and value in one JSON document.

use super::{Found, Profile};
use crate::model::Fault;
use crate::scaffold::section::{Section, placeholder};

pub(super) const PROFILE: Profile = Profile {
    title: "CAP",
    table: ("cap", "published"),
    columns: &["Id", "Name", "Content", "Retries", "Added", "StatusName"],
    newer_columns: &[],
    other_tables: &["received"],
    configure,
    limits: &[
        "CAP also sends each message itself. Give the publishing application a transport that sends \
         nothing, or each message is sent twice.",
        "A delayed message (PublishDelay) is published at once.",
        "A message without the header cap-kafka-key has its id as its key, as in CAP, and so no order.",
    ],
};

fn configure(found: &Found) -> Result<Vec<Section>, Fault> {
    let content = found.column("Content");
    // The application's JSON options may put the two members in camel case.
    let key = [
        "/Headers/cap-kafka-key",
        "/headers/cap-kafka-key",
        "/Headers/cap-msg-id",
        "/headers/cap-msg-id",
    ];
    let section = (found.section(&placeholder(found.column("Name"))).headers([]))
        .column("id", found.column("Id"))
        .member("key", content, &key)
        .member("type", content, &["/Headers/cap-msg-type", "/headers/cap-msg-type"])
        .member("payload", content, &["/Value", "/value"])
        .member("headers", content, &["/Headers", "/headers"])
        .column("created_at", found.column("Added"));
    Ok(vec![section])
}
