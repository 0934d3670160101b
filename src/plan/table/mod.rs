//! The plan for encoding one table's changes as keys and values. It is valid for one table schema.

mod envelope;
mod expected_record;
mod planner;
mod row;

pub use expected_record::ExpectedRecord;
pub use planner::key_mark;
use planner::{Plan, Planner, Value};
use row::AllowedMissing;

use crate::codec::{Buffers, EncodeError, Encoder, WriterSpec};
use crate::config::Tables;
use crate::model::{BadEvent, Cell, Operation, Record, RowChange, TableSchema};
use crate::plan::table_topic::topic_of;

pub struct TableFormat {
    table_schema: TableSchema,
    topic: String,
    plan: Result<Plan, BadEvent>,
}

impl TableFormat {
    /// Builds the plan. If the table schema cannot be encoded, each change becomes a bad event.
    pub fn new(tables: &Tables, table_schema: TableSchema) -> TableFormat {
        let topic = topic_of(tables, &table_schema.table);
        let plan = Planner { tables, table_schema: &table_schema, topic: &topic }.plan();
        TableFormat { table_schema, topic, plan }
    }

    pub fn table_schema(&self) -> &TableSchema {
        &self.table_schema
    }

    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// `now_ns` is the time that an envelope gives for its own making.
    pub fn encode<'a>(
        &'a self,
        encoder: &'a mut Encoder,
        change: &RowChange<'_>,
        now_ns: i64,
    ) -> Result<Record<'a>, EncodeError> {
        let plan = self.plan.as_ref().map_err(Clone::clone)?;
        let Buffers { key: key_out, value: value_out, header, schemas } = encoder.buffers();

        let mut record = Record { key: None, value: None, extra_header: None };
        if let Some((key, cells)) = plan.key.as_ref().zip(change.keyed_row()) {
            let write = |_: &_, out: &mut _| key.row.write(cells, AllowedMissing::None, out);
            record.key = Some(key.frame.write(schemas, key_out, write)?);
            if let Some(counterpart) = change.counterpart {
                key.in_header.write(counterpart, AllowedMissing::None, header)?;
                let text = str::from_utf8(header).expect("a header is made of text");
                let name = match change.operation {
                    Operation::Create => "__debezium.oldkey",
                    _ => "__debezium.newkey",
                };
                record.extra_header = Some((name, text));
            }
        }

        let Value { row, envelope } = &plan.value;
        let write = |optional: &_, out: &mut _| match envelope {
            Some(envelope) => envelope.write(row, optional, change, now_ns, out),
            None => {
                let after = change.after.unwrap_or_default();
                row.write_with_optional(after, AllowedMissing::UnchangedValues, optional, out)
            }
        };
        record.value = match change.operation {
            Operation::Tombstone => None,
            _ if change.after.is_none() && envelope.is_none() => plan.deleted_row.as_deref(),
            _ => Some(plan.value_frame.write(schemas, value_out, write)?),
        };
        Ok(record)
    }

    /// The key's bytes, with this id if the format has one. `None` if the key cannot be encoded.
    pub fn key_bytes(&self, cells: &[Cell<'_>], schema_id: u32) -> Option<Vec<u8>> {
        let (key, mut bytes) = (self.plan.as_ref().ok()?.key.as_ref()?, Vec::new());
        let write = |out: &mut _| key.row.write(cells, AllowedMissing::None, out);
        key.frame.write_with_id(schema_id, &mut bytes, write).ok().map(|()| bytes)
    }

    pub fn can_write(&self, column: usize, cell: Cell<'_>) -> bool {
        self.plan.as_ref().is_ok_and(|plan| plan.value.row.can_write(column, cell))
    }

    /// The schemas to register, the key's first. Each error is why no change can be encoded.
    pub fn generated_schemas(&self) -> Result<Vec<&Result<WriterSpec, BadEvent>>, &BadEvent> {
        let plan = self.plan.as_ref()?;
        let frames = plan.key.iter().map(|key| &key.frame).chain([&plan.value_frame]);
        Ok(frames.filter_map(|frame| frame.spec.as_ref()).collect())
    }
}
