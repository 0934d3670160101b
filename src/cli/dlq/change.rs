//! Dead letters that hold a captured table's change.

use serde_json::{Map, Value, json};

use crate::dead_letters::Corrections;
use crate::model::{Cell, Fault};
use crate::plan::{CHANGE_COLUMN, StoredChange};

/// Removes the internal change column from a dead letter's `columns`, and returns it decoded.
/// Returns `None` if the dead letter is not a table change.
pub fn extract(columns: &mut Value) -> Option<Value> {
    let columns = columns.as_object_mut()?;
    let stored_change = StoredChange::read(columns)?;
    columns.shift_remove(CHANGE_COLUMN);
    let stored_change = match stored_change {
        Ok(stored_change) => stored_change,
        Err(reason) => return Some(json!({"problem": reason})),
    };
    let (table_schema, rows) = (&stored_change.table_schema, stored_change.rows());
    let named = |row: &[Cell<'_>]| -> Map<_, _> {
        let known =
            table_schema.columns.iter().zip(row).filter(|(_, cell)| **cell != Cell::Unchanged);
        known.map(|(column, cell)| (column.name.clone(), cell.text().into())).collect()
    };
    let change = stored_change.change(&rows);
    Some(json!({
        "key_columns": table_schema.key_names().collect::<Vec<_>>(),
        "before": change.before.filter(|_| change.after.is_some()).map(named),
        "other_key": change.counterpart.map(|row| {
            let mut row = named(row);
            row.retain(|name, _| table_schema.key_names().any(|key| key == name));
            row
        }),
    }))
}

/// Every column of the change's table, those that were not stored included.
pub fn column_names(columns: &Map<String, Value>) -> Vec<String> {
    let stored_change = StoredChange::read(columns).and_then(Result::ok);
    stored_change
        .into_iter()
        .flat_map(|stored_change| stored_change.table_schema.columns)
        .map(|column| column.name)
        .collect()
}

pub fn no_payload() -> Fault {
    Fault::config("a table's change has no payload")
        .why("Its record is made from the row's columns.")
        .fix("`postrider dlq show ID` lists them, and `dlq replay --set COLUMN=VALUE` corrects one")
}

/// Rejects corrections that a table change does not allow. Other dead letters always pass.
pub fn check_corrections(
    columns: &Map<String, Value>,
    corrections: &Corrections,
    by: &str,
) -> Result<(), Fault> {
    let Some(stored_change) = StoredChange::read(columns) else {
        return Ok(());
    };
    if corrections.payload.is_some() {
        return Err(no_payload());
    }
    let refuse = |column: &str| Fault::config(format!("{by} cannot change {column}"));
    if corrections.columns.contains_key(CHANGE_COLUMN) {
        return Err(refuse(CHANGE_COLUMN)
            .why("It is the relay's own record of the change, and no column of the table."));
    }
    let mut masked = stored_change.iter().flat_map(|it| it.table_schema.masked.keys());
    if let Some(column) = masked.find(|column| corrections.columns.contains_key(*column)) {
        return Err(refuse(column)
            .why("It is masked, and the dead letter would hold the value in the clear.")
            .fix("change the row in the table, and discard the letter"));
    }
    let mut key =
        stored_change.iter().flat_map(|stored_change| stored_change.table_schema.key_names());
    match key.find(|column| corrections.columns.contains_key(*column)) {
        Some(column) => Err(refuse(column)
            .why("It is in the key, and the change would overwrite another row's record.")
            .fix("change the row in the table, and discard the letter")),
        None => Ok(()),
    }
}
