//! Renders a row as its record would be decoded, without a registry.

use super::Planner;
use super::row::{AllowedMissing, Row};
use crate::codec::connect::Kind;
use crate::codec::{avro, schema};
use crate::config::{Converter, Tables};
use crate::model::{Cell, TableSchema};

/// Renders the expected JSON of a record's key, or of the row inside its value.
pub struct ExpectedRecord {
    /// The names of the fields, in order.
    pub names: Vec<String>,
    row: Row,
    converter: Converter,
    plan: Option<avro::Plan>,
}

impl ExpectedRecord {
    /// Returns one for the key and one for the row. `None` if the table's rows cannot be encoded.
    pub fn of(
        tables: &Tables,
        table_schema: &TableSchema,
    ) -> Option<(ExpectedRecord, ExpectedRecord)> {
        let planner = Planner { tables, table_schema, topic: &tables.topic(&table_schema.table) };
        let (key, (value, _)) = (planner.key().ok()?, planner.value().ok()?);
        ExpectedRecord::new(key.row, tables.records.key_format)
            .zip(ExpectedRecord::new(value.row, tables.records.format))
    }

    fn new(row: Row, converter: Converter) -> Option<ExpectedRecord> {
        let whole = row.schema("Row");
        let Kind::Struct(fields) = &whole.kind else { return None };
        let names = fields.iter().map(|(name, _)| name.to_string()).collect();
        let plan = (converter == Converter::Avro).then(|| schema::compile(&whole.to_avro()));
        Some(ExpectedRecord { names, row, converter, plan: plan.transpose().ok()? })
    }

    /// Renders a JSON object, or a string for a text key. `None` if a cell does not fit its column.
    pub fn json(&self, cells: &[Cell]) -> Option<String> {
        let mut bytes = Vec::new();
        self.row.write(cells, AllowedMissing::Any, &mut bytes).ok()?;
        match &self.plan {
            Some(plan) => plan.decode(&bytes).ok(),
            None if self.converter == Converter::Text => {
                serde_json::to_string(str::from_utf8(&bytes).ok()?).ok()
            }
            None => String::from_utf8(bytes).ok(),
        }
    }
}
