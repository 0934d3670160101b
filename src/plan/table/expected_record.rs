//! Renders a row as its record would be decoded, without a registry.

use super::planner::Planner;
use super::row::{AllowedMissing, Row};
use crate::codec::connect::Kind;
use crate::codec::{self, DatumReader};
use crate::config::{Converter, Tables};
use crate::model::{Cell, TableSchema};
use crate::plan::table_topic::topic_of;

/// Renders the expected JSON of a record's key, or of the row inside its value.
pub struct ExpectedRecord {
    /// The names of the fields, in order.
    pub names: Vec<String>,
    row: Row,
    read: DatumReader,
}

impl ExpectedRecord {
    /// Returns one for the key and one for the row. `None` if the table's rows cannot be encoded.
    pub(in crate::plan) fn of(
        tables: &Tables,
        table_schema: &TableSchema,
    ) -> Option<(ExpectedRecord, ExpectedRecord)> {
        let planner =
            Planner { tables, table_schema, topic: &topic_of(tables, &table_schema.table) };
        let (key, (value, _)) = (planner.key().ok()?, planner.value().ok()?);
        ExpectedRecord::new(key.row, tables.records.key_format)
            .zip(ExpectedRecord::new(value.row, tables.records.format))
    }

    fn new(row: Row, converter: Converter) -> Option<ExpectedRecord> {
        let whole = row.schema("Row");
        let Kind::Struct(fields) = &whole.kind else { return None };
        let names = fields.iter().map(|(name, _)| name.to_string()).collect();
        Some(ExpectedRecord { names, row, read: codec::of(converter).datum_reader(&whole)? })
    }

    /// Renders a JSON object, or a string for a text key. `None` if a cell does not fit its column.
    pub fn json(&self, cells: &[Cell]) -> Option<String> {
        let mut bytes = Vec::new();
        self.row.write(cells, AllowedMissing::Any, &mut bytes).ok()?;
        (self.read)(bytes)
    }
}
