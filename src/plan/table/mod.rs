//! The plan for encoding one table's changes as keys and values. It is valid for one table schema.

mod envelope;
mod expected_record;
mod metadata;
mod planner;
mod row;
mod rule_check;
mod transaction;

use envelope::in_old_row;
pub use expected_record::{
    ExpectedRecord, ExpectedRecords, UNENCODABLE, ValueContent, ValueLayout,
};
pub use metadata::Occasion;
pub use planner::key_mark;
use planner::{Plan, Planner, Value};
use row::AllowedMissing;
pub use rule_check::check_rules;
pub use transaction::{Boundary, TransactionFormat};

use super::mask::Masked;
use super::shape::Shape;
use crate::codec::{Buffers, EncodeError, Encoder, WriterSpec};
use crate::config::Tables;
use crate::model::{BadEvent, BadKind, Cell, Header, Operation, Record, TableSchema, printable};

pub struct TableFormat {
    table_schema: TableSchema,
    topic: String,
    plan: Result<Plan, BadEvent>,
    has_quirks: bool,
}

impl TableFormat {
    /// Builds the plan. If the table schema cannot be encoded, each change becomes a bad event.
    pub fn new(tables: &Tables, table_schema: TableSchema) -> TableFormat {
        TableFormat::of_shape(&Shape::of(tables, &table_schema), table_schema)
    }

    pub(super) fn of_shape(shape: &Shape<'_>, table_schema: TableSchema) -> TableFormat {
        let plan = Planner { shape, table_schema: &table_schema }.plan().map_err(|fault| {
            let reason = format!("{}; {}", fault.what, fault.fix.unwrap_or_default());
            BadEvent::new(BadKind::SchemaRefused, printable(&reason))
        });
        TableFormat {
            table_schema,
            topic: shape.routing.topic.clone(),
            plan,
            has_quirks: shape.mapping.debezium_quirks,
        }
    }

    /// Each column under its mask. One whose mask does not suit its type is redacted instead.
    pub(super) fn masked_columns(
        shape: &Shape<'_>,
        table_schema: &TableSchema,
    ) -> Vec<Option<Masked>> {
        let masked = |index: usize| {
            Planner { shape, table_schema }.masked(index).unwrap_or_else(|_| {
                Masked::new(
                    &crate::config::Mask::Redact(None),
                    &shape.tables.mask_key,
                    &table_schema.columns[index],
                    &shape.mapping,
                )
                .ok()
            })
        };
        (0..table_schema.columns.len()).map(masked).collect()
    }

    pub fn table_schema(&self) -> &TableSchema {
        &self.table_schema
    }

    pub fn topic(&self) -> &str {
        &self.topic
    }

    pub(super) fn has_quirks(&self) -> bool {
        self.has_quirks
    }

    /// The headers that rules add.
    pub(super) fn headers(&self, occasion: &Occasion<'_>) -> Vec<Header<'_>> {
        let added = self.plan.as_ref().map_or(&[][..], |plan| &plan.headers);
        // Debezium's tombstone shares the delete's headers, and gets the operation once more.
        let is_repeated = |value: &metadata::Value| {
            self.has_quirks
                && occasion.change.operation == Operation::Tombstone
                && matches!(value, metadata::Value::Variable(metadata::Variable::Operation))
        };
        let all = added.iter().chain(added.iter().filter(|(.., value)| is_repeated(value)));
        all.map(|(name, _, value)| Header { name: name.into(), value: value.at(occasion).text() })
            .collect()
    }

    /// `topic` differs from the table's own if it comes from a column.
    pub fn encode<'a>(
        &'a self,
        encoder: &'a mut Encoder,
        topic: &str,
        occasion: &Occasion<'_>,
    ) -> Result<Record<'a>, EncodeError> {
        let (plan, change) = (self.plan.as_ref().map_err(Clone::clone)?, occasion.change);
        let Buffers { key: key_out, value: value_out, header, schemas } = encoder.buffers();
        let mut record = Record { key: None, value: None, extra_header: None };
        if let Some((key, cells)) = plan
            .key
            .as_ref()
            .zip(change.keyed_row())
            .filter(|(key, cells)| !key.row.is_absent(cells))
        {
            // Debezium makes up a key's column that is outside the replica identity.
            let has_own_key = self
                .table_schema
                .key
                .iter()
                .all(|at| cells.get(*at).is_some_and(|it| it.text().is_some()));
            let allowed = if change.after.is_none() && self.has_quirks && has_own_key {
                AllowedMissing::Any
            } else {
                AllowedMissing::None
            };
            let write = |_: &_, out: &mut _| key.row.write(cells, allowed, out);
            record.key = Some(key.frame.write((schemas, topic), key_out, write)?);
            if let Some(counterpart) = change.counterpart {
                plan.key_in_header.write(counterpart, AllowedMissing::Any, header)?;
                let text = str::from_utf8(header).expect("a header is made of text");
                let name = match change.operation {
                    Operation::Create => "__debezium.oldkey",
                    _ => "__debezium.newkey",
                };
                record.extra_header = Some((name, text));
            }
        }
        let Value { row, envelope, marks_deletes } = &plan.value;
        let write = |optional: &_, out: &mut _| match (envelope, change.after) {
            (Some(envelope), _) => envelope.write(row, optional, occasion, out),
            (None, Some(after)) => row.write_value(
                after,
                AllowedMissing::UnchangedValues,
                optional,
                Some(occasion),
                out,
            ),
            (None, None) => {
                let before = change.before.unwrap_or_default();
                row.write_value(before, AllowedMissing::Any, optional, Some(occasion), out)
                    .map_err(in_old_row)
            }
        };
        record.value = match change.operation {
            Operation::Tombstone => None,
            _ if change.after.is_none() && envelope.is_none() && !marks_deletes => {
                plan.deleted_row.as_deref()
            }
            _ if change.keyed_row().is_some_and(|cells| row.is_absent(cells)) => None,
            _ => Some(plan.value_frame.write((schemas, topic), value_out, write)?),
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
