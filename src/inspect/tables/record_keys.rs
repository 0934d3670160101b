//! Identifies a table's keys as Kafka does: by their bytes and their partition.

use std::hash::{BuildHasher, RandomState};

use crate::kafka::ConsumerRecord;
use crate::model::{Cell, partition_of};
use crate::plan::TablePlan;

#[derive(Clone)]
pub struct RecordKeys {
    /// The schema id that the relay writes into keys.
    schema_id: u32,
    partitions: usize,
    /// Has a new random key in each run.
    hasher: RandomState,
}

impl RecordKeys {
    /// Without a `schema_id`, no record has a key that needs one.
    pub fn new(schema_id: Option<u32>, partitions: usize) -> RecordKeys {
        RecordKeys {
            schema_id: schema_id.unwrap_or(u32::MAX),
            partitions,
            hasher: RandomState::new(),
        }
    }

    /// The digest of the key that the relay writes for this row. `None` if that cannot be encoded.
    pub fn of_row(&self, plan: &TablePlan, cells: &[Cell<'_>]) -> Option<u64> {
        let bytes = plan.key_bytes(cells, self.schema_id)?;
        Some(self.hasher.hash_one((&bytes[..], partition_of(&bytes, self.partitions))))
    }

    pub fn of_record(&self, record: &ConsumerRecord<'_>) -> Option<u64> {
        Some(self.hasher.hash_one((record.key()?, record.partition())))
    }
}
