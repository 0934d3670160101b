//! Finds out what the keys without a row are, and how to remove each from its topic.

use crate::config::Config;
use crate::inspect::EventStatus;
use crate::inspect::tables::{KeyIndex, LatestRecord, Reader, TableComparison, key_values};
use crate::kafka::{ConsumerRecord, OffsetRange};
use crate::model::Fault;
use crate::plan::{Removal, Shape, TableRequest, Tombstone};

/// The most keys in one batch.
pub const BATCH_KEYS: usize = 100_000;

/// A key that has a row in Kafka, and none in the table.
pub struct AbsentRow {
    /// As a dead letter has it, or else as JSON or in hexadecimal.
    pub text: String,
    pub status: EventStatus,
    pub is_unreadable: bool,
    /// `None` if the configuration allows no record that would remove it.
    pub removal: Option<KeyRemoval>,
}

#[derive(Clone)]
pub enum KeyRemoval {
    /// The relay looks the key up, and publishes a delete unless it has a row by then.
    Delete(Removal),
    /// The relay no longer writes this key. A sink that decodes it may get a live row's key if it
    /// `is_confusable`.
    Former { tombstone: Tombstone, is_confusable: bool },
}

impl KeyRemoval {
    /// A delete and its tombstone are two requests, since a request has one position.
    pub fn requests(&self) -> Vec<TableRequest> {
        match self.clone() {
            KeyRemoval::Delete(delete) => {
                let tombstone = Removal { is_tombstone: true, ..delete.clone() };
                vec![TableRequest::Removal(delete), TableRequest::Removal(tombstone)]
            }
            KeyRemoval::Former { tombstone, .. } => vec![TableRequest::Tombstone(tombstone)],
        }
    }
}

/// A key as the topic has it.
struct Found {
    digest: u64,
    tombstone: Tombstone,
    json: Option<String>,
    last: LatestRecord,
}

/// Takes a batch of keys out of `key_index`. That has only their digests, so this reads the topic.
/// A key stays if its records do not say which table they are of.
pub async fn next_batch(
    config: &Config,
    comparison: &TableComparison<'_>,
    offset_ranges: &[OffsetRange],
    key_index: KeyIndex,
) -> Result<(KeyIndex, Vec<AbsentRow>), Fault> {
    let TableComparison { baseline, topic, .. } = comparison;
    let (record_keys, row_encoder) =
        (comparison.record_keys.clone(), comparison.row_encoder.clone());
    let visit = move |(reader, key_index, found): &mut (Reader, KeyIndex, Vec<Found>),
                      record: &ConsumerRecord<'_>| {
        if let Some(digest) =
            record_keys.of_record(record).filter(|it| key_index.keys.contains_key(it))
            && let Some(is_own) = reader.is_of(record, &row_encoder)
            && let Some(last) = key_index.keys.remove(&digest).filter(|_| is_own)
        {
            let key = record.key().unwrap_or_default().to_vec();
            let tombstone = Tombstone { key, partition: record.partition() };
            found.push(Found { digest, tombstone, json: reader.key(record), last });
        }
        reader.can_continue() && !key_index.keys.is_empty() && found.len() < BATCH_KEYS
    };
    let state = (Reader::new(config, topic)?, key_index, Vec::new());
    let (reader, key_index, found) =
        baseline.kafka.observer.scan(topic, offset_ranges, state, visit).await?;
    reader.check_outage()?;
    let has_tombstones = config.tables.as_ref().is_some_and(|it| {
        Shape::of(it, &comparison.row_encoder.table_schema).options.has_tombstones()
    });
    Ok((key_index, found.into_iter().map(|it| describe(comparison, it, has_tombstones)).collect()))
}

fn describe(comparison: &TableComparison<'_>, found: Found, has_tombstones: bool) -> AbsentRow {
    let (Found { digest, tombstone, json, last }, row_encoder) = (found, &comparison.row_encoder);
    let values = json.as_ref().and_then(|json| key_values(row_encoder, json));
    let is_unreadable = json.is_none();
    let text = values.as_ref().map(|it| row_encoder.key_text(it)).or(json);
    let text = text.unwrap_or_else(|| format!("\\x{}", hex::encode(&tombstone.key)));
    // A hashed key cannot be looked up, so its row may have come back by the time it is removed.
    let is_confusable = values.is_some() || row_encoder.plan.has_masked_key();
    let current = values.filter(|it| comparison.key_of(&row_encoder.key_cells(it)) == digest);
    let status = comparison.absent_row_status(&text, &last, current.is_none());
    let removal = match current {
        Some(values) => {
            let key = row_encoder.table_schema.key_names().cloned().zip(values).collect();
            Some(KeyRemoval::Delete(Removal { key, is_tombstone: false }))
        }
        None => has_tombstones.then_some(KeyRemoval::Former { tombstone, is_confusable }),
    };
    AbsentRow {
        text,
        status,
        is_unreadable,
        removal: removal.filter(|_| status == EventStatus::Surplus),
    }
}
