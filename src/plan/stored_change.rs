//! How a dead letter stores a change to a captured table.
//!
//! The dead letter's columns are the row's, so that a replay can fix them. Everything else is in
//! one extra column, [`CHANGE_COLUMN`].

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::model::{Cell, DataType, Operation, RowChange, SourceInfo, TableSchema};

pub const CHANGE_COLUMN: &str = "postrider.change";
const FORMAT_VERSION: u64 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum StoredCell {
    Text(String),
    Unchanged { unchanged: bool },
    Null,
}

impl StoredCell {
    fn borrowed(&self) -> Cell<'_> {
        match self {
            StoredCell::Text(text) => Cell::Text(text),
            StoredCell::Unchanged { .. } => Cell::Unchanged,
            StoredCell::Null => Cell::Null,
        }
    }
}

type StoredRow = Option<Vec<StoredCell>>;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredChange {
    version: u64,
    #[serde(rename = "shape")]
    pub table_schema: TableSchema,
    pub(super) operation: Operation,
    before: StoredRow,
    after: StoredRow,
    counterpart: StoredRow,
    #[serde(rename = "provenance")]
    pub(super) source_info: SourceInfo,
}

impl StoredChange {
    /// A column that is not `kept` is stored only if it is in the key.
    pub fn new(
        table_schema: &TableSchema,
        change: &RowChange<'_>,
        kept: impl Fn(&str) -> bool,
    ) -> StoredChange {
        let is_stored =
            |at: &usize| table_schema.key.contains(at) || kept(&table_schema.columns[*at].name);
        let store = |row: Option<&[Cell<'_>]>| {
            let cell = |(at, cell): (usize, &Cell<'_>)| match cell {
                Cell::Text(text) if is_stored(&at) => StoredCell::Text((*text).to_owned()),
                Cell::Null if is_stored(&at) => StoredCell::Null,
                _ => StoredCell::Unchanged { unchanged: true },
            };
            row.map(|row| row.iter().enumerate().map(cell).collect())
        };
        StoredChange {
            version: FORMAT_VERSION,
            table_schema: table_schema.clone(),
            operation: change.operation,
            before: store(change.before),
            after: store(change.after),
            counterpart: store(change.counterpart),
            source_info: change.source_info,
        }
    }

    /// Replaces each cell for which `new` has a text. It is given the column's index.
    pub(super) fn replace_cells(&mut self, new: impl Fn(usize, Cell<'_>) -> Option<String>) {
        for row in [&mut self.before, &mut self.after, &mut self.counterpart].into_iter().flatten()
        {
            for (at, cell) in row.iter_mut().enumerate() {
                if let Some(text) = new(at, cell.borrowed()) {
                    *cell = StoredCell::Text(text);
                }
            }
        }
    }

    /// Returns the dead letter's columns.
    pub fn columns(mut self) -> Vec<(String, Option<String>)> {
        let values = Vec::from_iter(self.keyed_row().iter_mut().map(|cell| match cell {
            StoredCell::Unchanged { .. } => None,
            StoredCell::Text(text) => Some(Some(std::mem::take(text))),
            StoredCell::Null => Some(None),
        }));
        let mut columns: Vec<_> = (self.table_schema.columns.iter().zip(values))
            .filter_map(|(column, value)| Some((column.name.clone(), value?)))
            .collect();
        let rest = serde_json::to_string(&self).expect("it has only text keys");
        columns.push((CHANGE_COLUMN.to_owned(), Some(rest)));
        columns
    }

    fn keyed_row(&mut self) -> &mut [StoredCell] {
        self.after.as_deref_mut().or(self.before.as_deref_mut()).unwrap_or_default()
    }

    /// Parses a dead letter's columns. `None` if it is not a change to a captured table.
    pub fn read(columns: &Map<String, Value>) -> Option<Result<StoredChange, &'static str>> {
        let stored_change =
            serde_json::from_str::<StoredChange>(columns.get(CHANGE_COLUMN)?.as_str()?);
        let Some(mut stored_change) = stored_change.ok().filter(StoredChange::is_valid) else {
            return Some(Err("the stored change is damaged, or is from a later release"));
        };
        let values: Vec<_> =
            stored_change.table_schema.columns.iter().map(|it| columns.get(&it.name)).collect();
        for (cell, value) in stored_change.keyed_row().iter_mut().zip(values) {
            if let Some(value) = value {
                *cell =
                    value.as_str().map_or(StoredCell::Null, |text| StoredCell::Text(text.into()));
            }
        }
        Some(Ok(stored_change))
    }

    fn is_valid(&self) -> bool {
        let width = self.table_schema.columns.len();
        let rows = [&self.before, &self.after, &self.counterpart];
        self.version == FORMAT_VERSION
            && self.table_schema.key.iter().all(|at| *at < width)
            && rows.into_iter().flatten().all(|row| row.len() == width)
    }

    /// Returns the new row's columns that were not `kept`, whose values a replay would have to
    /// invent. Columns of an update that may be unchanged TOASTed values are not listed, since
    /// their placeholder says so.
    pub fn left_out_columns(&self) -> impl Iterator<Item = &str> {
        let is_update = self.operation == Operation::Update || self.counterpart.is_some();
        let cells = self.table_schema.columns.iter().zip(self.after.iter().flatten());
        cells
            .filter(|(_, cell)| matches!(cell, StoredCell::Unchanged { .. }))
            .filter(move |(column, _)| !is_update || is_always_small(&column.data_type))
            .map(|(column, _)| column.name.as_str())
    }

    /// Applies the `corrected` columns to an update's old row too, where that has a value that no
    /// record `can_carry`.
    pub fn correct_old_row(
        &mut self,
        corrected: &[String],
        can_carry: impl Fn(usize, Cell<'_>) -> bool,
    ) {
        let (Some(before), Some(after)) = (&mut self.before, &self.after) else { return };
        for (at, column) in self.table_schema.columns.iter().enumerate() {
            let is_bad =
                matches!(&before[at], StoredCell::Text(text) if !can_carry(at, Cell::Text(text)));
            if is_bad && corrected.contains(&column.name) {
                before[at] = after[at].clone();
            }
        }
    }

    /// Removes the named columns, except key columns.
    pub fn without(self, names: &[String]) -> StoredChange {
        let (table_schema, indexes) = self.table_schema.without(names);
        let select = |row: StoredRow| {
            let cells = row?.into_iter().enumerate().filter(|(at, _)| indexes.contains(at));
            Some(cells.map(|(_, cell)| cell).collect())
        };
        let [before, after, counterpart] = [self.before, self.after, self.counterpart].map(select);
        StoredChange { table_schema, before, after, counterpart, ..self }
    }

    /// Returns the rows that [`Self::change`] borrows.
    pub fn rows(&self) -> [Option<Vec<Cell<'_>>>; 3] {
        [&self.before, &self.after, &self.counterpart]
            .map(|row| Some(row.as_ref()?.iter().map(StoredCell::borrowed).collect()))
    }

    pub fn change<'a>(&self, rows: &'a [Option<Vec<Cell<'a>>>; 3]) -> RowChange<'a> {
        RowChange::of(self.operation, rows, self.source_info)
    }
}

/// Whether PostgreSQL never stores values of this type out of line, so that the WAL always has
/// them.
fn is_always_small(data_type: &DataType) -> bool {
    let fixed = "bool int2 int4 int8 oid float4 float8 money date time timetz timestamp timestamptz \
                 interval uuid point";
    data_type.array.is_none()
        && (data_type.labels.is_some() || fixed.split(' ').any(|name| name == data_type.name))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const VERSION_1: &str = r#"{"version":1,"shape":{"database":"shop","table":{"schema":"public","name":"t"},"columns":[{"name":"id","not_null":true,"data_type":{"name":"int4","modifier":-1}},{"name":"big","not_null":false,"data_type":{"name":"text","modifier":-1},"default":"'a'::text"},{"name":"note","not_null":false,"data_type":{"name":"text","modifier":-1}}],"key":[0]},"operation":"create","before":null,"after":["",{"unchanged":true},null],"counterpart":["1",null,null],"provenance":{"commit_time_us":5,"xid":6,"lsn":"0/7","last_commit_lsn":null}}"#;

    fn read(change: &str) -> Result<StoredChange, &'static str> {
        let columns = json!({"id": "2", "note": null, CHANGE_COLUMN: change});
        StoredChange::read(columns.as_object().unwrap()).unwrap()
    }

    #[test]
    fn version_1_is_read_whole_and_written_back_unchanged() {
        let stored_change = read(VERSION_1).unwrap();
        let rows = stored_change.rows();
        let change = stored_change.change(&rows);
        assert_eq!(change.after.unwrap(), [Cell::Text("2"), Cell::Unchanged, Cell::Null]);
        let expected = [("id", Some("2")), ("note", None), (CHANGE_COLUMN, Some(VERSION_1))];
        let expected = expected.map(|(name, value)| (name.to_owned(), value.map(String::from)));
        assert_eq!(
            StoredChange::new(&stored_change.table_schema, &change, |_| true).columns(),
            expected
        );
    }

    #[test]
    fn a_damaged_or_newer_change_is_refused() {
        for (part, damage) in [(":1,", ":2,"), ("[0]", "[3]"), (r#""1",null,"#, ""), ("{", "")] {
            assert!(read(&VERSION_1.replacen(part, damage, 1)).is_err(), "{part}");
        }
    }
}
