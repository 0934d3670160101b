//! Dead letters that hold a captured table's change.

use serde_json::{Map, Value, json};

use crate::capture::{CHANGE_COLUMN, ParkedChange};
use crate::dead_letters::Corrections;
use crate::model::{Cell, Fault};

/// Removes the internal change column from a dead letter's `columns`, and returns it decoded.
/// Returns `None` if the dead letter is not a table change.
pub fn extract(columns: &mut Value) -> Option<Value> {
    let columns = columns.as_object_mut()?;
    let parked = ParkedChange::read(columns)?;
    columns.shift_remove(CHANGE_COLUMN);
    let parked = match parked {
        Ok(parked) => parked,
        Err(reason) => return Some(json!({"problem": reason})),
    };
    let (shape, rows) = (&parked.shape, parked.rows());
    let named = |row: &[Cell<'_>]| -> Map<_, _> {
        let known = shape.columns.iter().zip(row).filter(|(_, cell)| **cell != Cell::Unchanged);
        known.map(|(column, cell)| (column.name.clone(), cell.text().into())).collect()
    };
    let change = parked.change(&rows);
    Some(json!({
        "key_columns": shape.key_names().collect::<Vec<_>>(),
        "before": change.before.filter(|_| change.after.is_some()).map(named),
        "other_key": change.counterpart.map(|row| {
            let mut row = named(row);
            row.retain(|name, _| shape.key_names().any(|key| key == name));
            row
        }),
    }))
}

/// Every column of the change's table, those that were not stored included.
pub fn column_names(columns: &Value) -> Vec<String> {
    let parked = columns.as_object().and_then(ParkedChange::read).and_then(Result::ok);
    parked.into_iter().flat_map(|parked| parked.shape.columns).map(|column| column.name).collect()
}

pub fn no_payload() -> Fault {
    Fault::config("a table's change has no payload")
        .why("Its record is made from the row's columns.")
        .fix("`postrider dlq show ID` lists them, and `dlq replay --set COLUMN=VALUE` corrects one")
}

/// Rejects corrections that a table change does not allow. Other dead letters always pass.
pub fn check_corrections(columns: &Value, corrections: &Corrections) -> Result<(), Fault> {
    let Some(parked) = columns.as_object().and_then(ParkedChange::read) else { return Ok(()) };
    if corrections.payload.is_some() {
        return Err(no_payload());
    }
    let refuse = |column: &str| Fault::config(format!("--set cannot change {column}"));
    if corrections.columns.contains_key(CHANGE_COLUMN) {
        return Err(refuse(CHANGE_COLUMN)
            .why("It is the relay's own record of the change, and no column of the table."));
    }
    let mut key = parked.iter().flat_map(|parked| parked.shape.key_names());
    match key.find(|column| corrections.columns.contains_key(*column)) {
        Some(column) => Err(refuse(column)
            .why("It is in the key, and the change would overwrite another row's record.")
            .fix("change the row in the table, and discard the letter")),
        None => Ok(()),
    }
}
