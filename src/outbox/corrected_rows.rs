//! Reads dead letters' rows from their outbox again.

use std::collections::HashMap;

use futures_util::TryStreamExt;
use tokio_postgres::types::Type;

use super::{Selection, Table};
use crate::dead_letters::Corrections;
use crate::model::{Fault, StoredLetter};
use crate::plan::used_columns;
use crate::postgres::Database;

/// For each letter, its row's columns and payload as they are now, or why they cannot be had.
pub async fn corrections_from_rows(
    database: &Database,
    table: &Table<'_>,
    letters: &[StoredLetter],
) -> Result<Vec<Result<Corrections, &'static str>>, Fault> {
    let columns = &table.outbox.columns;
    let payload = table.find(&columns.payload);
    let is_member = payload.is_some_and(|it| columns.derived(&it.name).is_some());
    let names = table.relation.columns.iter().map(|column| &column.name);
    let names = Vec::from_iter(names.filter(|name| payload.is_none_or(|it| it.name != **name)));
    let texts = names.iter().map(|name| format!(", {}", table.text(name)));
    let ids = Selection {
        ids: Some(letters.iter().map(|it| it.event_id.clone()).collect()),
        ..Selection::default()
    };
    let statement = format!(
        "SELECT {}, {}{} FROM {} WHERE {}",
        table.text_of(&columns.id),
        table.text_of(&columns.payload),
        String::from_iter(texts),
        table.source(),
        ids.resolve(database, table).await?.condition(table)?
    );
    let rows = database.stream(format!("read the rows of {}", table.name()), &statement).await?;
    let (rows, mut by_id) = (rows.try_collect::<Vec<_>>().await?, HashMap::<_, Vec<_>>::new());
    rows.iter().for_each(|row| by_id.entry(row.get(0)).or_default().push(row));

    let used = Vec::from_iter(used_columns(table.outbox));
    let corrections = |letter: &StoredLetter| {
        let row = match by_id.get(&Some(&*letter.event_id)).map(Vec::as_slice) {
            Some([row]) => row,
            Some(_) => return Err("several rows have its id"),
            None => return Err("no row has its id"),
        };
        // A column that the letter lacks may be one that the publication withholds.
        let values = names.iter().zip((2..).map(|at| row.get(at)));
        let values = values.filter(|(name, _)| {
            letter.columns.contains_key(**name) || used.contains(&name.as_str())
        });
        let is_binary = payload.is_some_and(|it| it.type_oid == Type::BYTEA.oid());
        let payload = match row.get(1) {
            // The member is in one of the columns.
            _ if is_member && !letter.has_corrected_payload => None,
            None if letter.payload.is_some() => return Err("its row has lost its payload"),
            Some(text) if is_binary => text.strip_prefix("\\x").and_then(|it| hex::decode(it).ok()),
            text => text.map(Into::into),
        };
        Ok(Corrections {
            payload,
            columns: values.map(|(name, text)| (name.to_string(), text.into())).collect(),
        })
    };
    Ok(letters.iter().map(corrections).collect())
}
