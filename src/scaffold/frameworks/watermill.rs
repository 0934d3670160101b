//! Watermill's SQL publisher. It has a table for each topic, or with the forwarder one table of
//! envelopes that name their topics.

use super::{Found, Profile};
use crate::config::spelling;
use crate::model::Fault;
use crate::scaffold::section::Section;
use crate::scaffold::survey::Table;

const PREFIX: &str = "watermill_";
const UUID_HEADER: &str = "_watermill_message_uuid";

pub(super) const PROFILE: Profile = Profile {
    title: "Watermill",
    table: ("public", "watermill_forwarder_topic"),
    columns: &["offset", "uuid", "created_at", "payload", "metadata"],
    newer_columns: &[],
    other_tables: &[],
    configure,
    limits: &[
        "Stop the forwarder, or whatever else copies these tables to Kafka, or each message is sent \
         twice. The relay neither acknowledges a row nor moves a subscriber's offset.",
        "A delayed message (_watermill_delayed_until) is published at once.",
    ],
};

fn configure(found: &Found) -> Result<Vec<Section>, Fault> {
    let (forwarders, topics): (Vec<_>, Vec<_>) =
        found.tables.iter().partition(|it| is_forwarder(it));
    if found.is_assumed {
        // A pattern, unlike a name, may stand for no table.
        let forwarder = pattern(PROFILE.table.0, PROFILE.table.1);
        return Ok(vec![
            of_envelopes(forwarder),
            of_topics(pattern(PROFILE.table.0, "watermill_.+")),
        ]);
    }
    let mut sections = Vec::new();
    let mut add = |mut section: Section, table: &Table| match sections
        .iter_mut()
        .find(|it: &&mut Section| it.table == section.table)
    {
        Some(earlier) => earlier.has_rows |= table.has_rows,
        None => {
            section.has_rows = table.has_rows;
            sections.push(section);
        }
    };
    for table in forwarders {
        let name = found.pattern.filter(|_| topics.is_empty()).map(String::from);
        add(of_envelopes(name.unwrap_or_else(|| spelling::table(&table.name))), table);
    }
    for table in topics {
        let (schema, name) = (&table.name.schema, &table.name.name);
        let section = match found.pattern {
            Some(pattern) => of_topics(pattern.into()),
            None if name.starts_with(PREFIX) && !found.is_named => {
                of_topics(pattern(schema, "watermill_.+"))
            }
            None => with_columns(Section::new(
                spelling::table(&table.name),
                name.strip_prefix(PREFIX).unwrap_or(name),
            )),
        };
        add(section, table);
    }
    Ok(sections)
}

/// The forwarder's topic can have any name, so a row decides if there is one.
fn is_forwarder(table: &Table) -> bool {
    match &table.sample {
        Some(payload) => ["\"destination_topic\"", "\"uuid\"", "\"payload\""]
            .iter()
            .all(|it| payload.contains(it)),
        None => table.name.name.contains("forward"),
    }
}

fn pattern(schema: &str, name: &str) -> String {
    format!("/{}\\.{name}/", regex::escape(schema))
}

fn of_topics(pattern: String) -> Section {
    with_columns(Section::new(pattern, "{table}").rewrite_topic("watermill_(.+)", "$1"))
}

fn with_columns(section: Section) -> Section {
    (section.headers([("uuid", UUID_HEADER)]).column("id", "uuid"))
        .column("key", None)
        .column("type", None)
        .column("payload", "payload")
        .column("headers", "metadata")
}

fn of_envelopes(table: String) -> Section {
    (Section::new(table, "{destination}").headers([("id", UUID_HEADER)]))
        .member("destination", "payload", &["/destination_topic"])
        .member("id", "payload", &["/uuid"])
        .column("key", None)
        .column("type", None)
        .base64_payload("payload", "/payload")
        .member("headers", "payload", &["/metadata"])
}
