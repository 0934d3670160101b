//! Encodes a table's rows by its plan, and computes digests to compare with records.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, Hasher, RandomState};

use serde_json::value::RawValue;
use tokio_postgres::SimpleQueryRow;

use crate::catalog::table_schema;
use crate::config::Tables;
use crate::model::CapturedTable;
use crate::model::{Cell, Fault, TableSchema};
use crate::plan::{ExpectedRecord, ExpectedRecords, Shape, TablePlan, ValueLayout};
use crate::postgres::Database;

pub(super) type Members<'a> = HashMap<String, &'a RawValue>;

/// What tells a table's records from others in its topic.
pub enum RecordOrigin {
    /// The topic has no others.
    Topic,
    /// The name and the value of a field in the key.
    KeyField(String, String),
    /// The envelope's source. A flat record has none.
    Source,
}

pub struct RowEncoder {
    pub plan: TablePlan,
    pub table_schema: TableSchema,
    pub key: ExpectedRecord,
    pub row: ExpectedRecord,
    pub values: ValueLayout,
    pub origin: RecordOrigin,
    /// For each field, the placeholder for a TOASTed value that an update left unchanged.
    placeholders: Vec<Option<String>>,
    /// Has a new random key in each run.
    hasher: RandomState,
}

pub fn cells(row: &SimpleQueryRow) -> Vec<Cell<'_>> {
    (0..row.len()).map(|column| row.get(column).into()).collect()
}

impl RowEncoder {
    /// The inner error says why the table cannot be compared, as a phrase to follow its name.
    pub async fn take(
        settings: &Tables,
        database: &Database,
        table: &CapturedTable,
    ) -> Result<Result<RowEncoder, &'static str>, Fault> {
        if table.key_info.key.is_empty() {
            return Ok(Err("has no key, so its records do not identify the row that they replace"));
        }
        let Some(table_schema) = table_schema(database, table).await? else {
            return Ok(Err("was dropped or given another key just now"));
        };
        let plan = TablePlan::for_table(settings, table_schema.clone());
        let ExpectedRecords { key, row, values } = match plan.expected_records(settings) {
            Ok(expected) => expected,
            Err(obstacle) => return Ok(Err(obstacle)),
        };
        let Shape { routing, key: edits, .. } = Shape::of(settings, &table_schema);
        let field = routing
            .table_field
            .and_then(|(name, value)| Some((edits.name_of(&name)?.to_owned(), value)));
        let origin = match field.filter(|(name, _)| key.names.contains(name)) {
            Some((name, value)) => RecordOrigin::KeyField(name, value),
            None if routing.may_share || table.shares_topic => RecordOrigin::Source,
            None => RecordOrigin::Topic,
        };
        // Only variable-length columns are considered. The placeholder of any other column would be
        // an ordinary value, such as 0.
        let statement = "SELECT ARRAY(SELECT attname::text FROM pg_attribute
                                      WHERE attrelid = $1 AND attlen = -1)";
        let large: Vec<String> =
            database.query_one("look up a table", statement, &[&table.oid]).await?.get(0);
        let cell = |name| if large.contains(name) { Cell::Unchanged } else { Cell::Null };
        let untouched: Vec<_> =
            table_schema.columns.iter().map(|column| cell(&column.name)).collect();
        let [untouched, nulls] = [untouched, vec![Cell::Null; table_schema.columns.len()]]
            .map(|cells| row.json(&cells).unwrap_or_default());
        let [untouched, nulls] = [&untouched, &nulls].map(|it| members(it).unwrap_or_default());
        let placeholder = |name: &String| {
            let text = untouched.get(name)?.get();
            (text != nulls.get(name)?.get()).then(|| text.to_owned())
        };
        let placeholders = row.names.iter().map(placeholder).collect();
        Ok(Ok(RowEncoder {
            plan,
            table_schema,
            key,
            row,
            values,
            origin,
            placeholders,
            hasher: RandomState::new(),
        }))
    }

    /// Returns a row with `values` in its key columns and NULL in the others.
    pub fn key_cells<'a>(&self, values: &'a [String]) -> Vec<Cell<'a>> {
        let mut cells = vec![Cell::Null; self.table_schema.columns.len()];
        for (at, value) in self.table_schema.key.iter().zip(values) {
            cells[*at] = Cell::Text(value);
        }
        cells
    }

    /// Formats a key in the form that a dead letter stores.
    pub fn key_text(&self, values: &[String]) -> String {
        self.plan.key_text(&self.key_cells(values)).into_owned()
    }

    pub fn may_share_topic(&self) -> bool {
        !matches!(self.origin, RecordOrigin::Topic)
    }

    pub fn digest_key(&self, key: &str) -> u64 {
        self.hasher.hash_one(key)
    }

    /// Returns the digest of a row's JSON, without the fields whose indexes are in `mask`.
    pub fn digest_row(&self, row: &str, mask: &[u16]) -> Option<u32> {
        Some(self.digest(&members(row)?, mask))
    }

    /// Returns the digest of a record's row, and the indexes of the fields that hold placeholders.
    pub(super) fn digest_record(&self, row: &str) -> Option<(u32, Vec<u16>)> {
        let row = members(row)?;
        let mask: Vec<u16> = (0..)
            .zip(self.row.names.iter().zip(&self.placeholders))
            .filter(|(_, (name, placeholder))| {
                placeholder.as_ref().zip(row.get(*name)).is_some_and(|(it, has)| it == has.get())
            })
            .map(|(index, _)| index)
            .collect();
        Some((self.digest(&row, &mask), mask))
    }

    /// Hashes the table's current columns. A column that was added after the record was written
    /// counts as null, and a dropped column is ignored.
    fn digest(&self, row: &Members<'_>, mask: &[u16]) -> u32 {
        let mut hasher = self.hasher.build_hasher();
        for (_, name) in (0..).zip(&self.row.names).filter(|(index, _)| !mask.contains(index)) {
            row.get(name).map_or("null", |value| value.get()).hash(&mut hasher);
        }
        hasher.finish() as u32
    }
}

pub(super) fn members(object: &str) -> Option<Members<'_>> {
    serde_json::from_str(object).ok()
}
