//! Validates a sample payload against its schema, exactly as the relay would encode it.

use serde::Serialize;

use super::report::no_schemas;
use crate::codec::avro::Scratch;
use crate::codec::options;
use crate::config::{Config, Encoding};
use crate::model::Fault;
use crate::registry::catalog::{Catalog, Declared};
use crate::registry::folder::Files;

#[derive(Serialize)]
pub struct Validation {
    pub valid: bool,
    pub record: String,
    /// The JSON path and what was expected there.
    pub reason: Option<String>,
}

/// Without `event_type`, the record is the one that the sample's file is named after, or else
/// the only one. No server is asked.
pub fn validate(
    config: &Config,
    event_type: Option<&str>,
    file_stem: &str,
    payload: &[u8],
) -> Result<Validation, Fault> {
    let mut catalogs = Vec::new();
    for encoding in config.outboxes.iter().map(|outbox| &outbox.encoding) {
        if let Some(folder) = &encoding.schemas {
            catalogs.push((encoding, Catalog::load(&Files::read(folder)?)?));
        }
    }
    let (encoding, record) = match event_type {
        Some(event_type) => find(&catalogs, event_type)?,
        None => find(&catalogs, file_stem).or_else(|_| only_event(&catalogs))?,
    };
    let (options, mut scratch) = (options(encoding), Scratch::default());
    let mismatch =
        record.schema.plan.encode(payload, &options, &mut scratch, &mut Vec::new()).err();
    let reason = mismatch.map(|mismatch| mismatch.to_string());
    Ok(Validation { valid: reason.is_none(), record: record.name.clone(), reason })
}

type Found<'a> = Result<(&'a Encoding, &'a Declared), Fault>;

fn find<'a>(catalogs: &'a [(&Encoding, Catalog)], event_type: &str) -> Found<'a> {
    let mut fault = no_schemas();
    for (encoding, catalog) in catalogs {
        match catalog.find(encoding.types.get(event_type).map_or(event_type, String::as_str)) {
            Ok(record) => return Ok((encoding, record)),
            Err(reason) => fault = Fault::config(reason.to_string()),
        }
    }
    Err(fault)
}

fn only_event<'a>(catalogs: &'a [(&Encoding, Catalog)]) -> Found<'a> {
    let events: Vec<_> = catalogs
        .iter()
        .flat_map(|(encoding, catalog)| catalog.records().map(move |record| (*encoding, record)))
        .filter(|(_, record)| !record.shared)
        .collect();
    let first = *events.first().ok_or_else(no_schemas)?;
    if events.iter().all(|(_, record)| record.name == first.1.name) {
        return Ok(first);
    }
    Err(Fault::config("there are several schemas that the payload could be meant for")
        .fix(format!("name one, as in --type {}", first.1.name)))
}
