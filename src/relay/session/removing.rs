//! Deletes a key from a table's topic on request, when the relay never saw the row's delete.

use std::pin::pin;

use futures_util::TryStreamExt;
use tokio_postgres::SimpleQueryRow;

use super::changes::Followed;
use super::{Halt, Session};
use crate::capture::{Origin, Removal, changes};
use crate::encode::Likeness;
use crate::model::{Cell, Change, Fault, Provenance, Shape, Side, SqlState};
use crate::relay::suspects::Subject;

impl<'a> Session<'a> {
    /// Publishes the delete or the tombstone for a key. A request that cannot be served is skipped,
    /// since the next audit finds the key again.
    pub(super) async fn remove_key(
        &mut self,
        table: &str,
        removal: &Removal,
        origin: Origin<'_>,
    ) -> Result<(), Halt> {
        let followed = match self.unless_row_exists(table, removal).await {
            Ok(Some(followed)) => followed,
            Ok(None) => return Ok(()),
            // A value or a name is invalid for the table, or a privilege is missing.
            Err(fault)
                if fault.is_data_exception()
                    || fault.sqlstate.is_some_and(SqlState::is_syntax_or_access_error) =>
            {
                tracing::warn!("cannot remove a key from the topic of {table}: {fault}");
                return Ok(());
            }
            Err(fault) => return Err(fault.into()),
        };
        let shape = followed.shape();
        let change = Change { is_insert: false, before: Some(cells(shape, removal)), after: None };
        let Origin { position, commit_time_ms, .. } = origin;
        let provenance = Provenance {
            commit_time_us: commit_time_ms * 1000,
            lsn: position.lsn,
            ..Provenance::default()
        };
        let records = changes::records(followed.tables, shape, &change, provenance);
        if let Some(record) = &records[usize::from(removal.is_tombstone)] {
            self.publish_record(&followed.format, record, position, Subject::Change(position))
                .await?;
        }
        self.table_work.removing_from = Some(followed);
        Ok(())
    }

    /// Returns the table's layout unless the key has a row, which may be newer than the request. A
    /// row that this lookup misses follows the request in the stream, or is waiting for a
    /// synchronous standby and will be in the snapshot that follows.
    async fn unless_row_exists(
        &mut self,
        table: &str,
        removal: &Removal,
    ) -> Result<Option<Followed<'a>>, Fault> {
        let chosen = self.table_work.chosen.iter().find(|it| it.name.to_string() == table);
        let Some((chosen, tables)) = chosen.zip(self.relay.config.tables.as_ref()) else {
            return Ok(None);
        };
        let earlier = self.table_work.removing_from.take();
        let followed = match earlier.filter(|it| it.shape().table == chosen.name) {
            Some(followed) => followed,
            None => match chosen.shape(&self.database).await? {
                Some(shape) => Followed::new(tables, shape),
                None => return Ok(None),
            },
        };
        let key: Option<Vec<_>> =
            followed.shape().key_names().map(|name| removal.key.get(name).cloned()).collect();
        let Some(key) = key.filter(|key| !key.is_empty() && key.len() == removal.key.len()) else {
            tracing::warn!("cannot remove a key from the topic of {table}: its key has changed");
            return Ok(None);
        };
        let exists = async {
            let rows = chosen.rows(&self.database).find(followed.shape(), |_| false, &key).await?;
            let row = pin!(rows).try_next().await?;
            Ok::<_, Fault>(row.is_some_and(|row| !has_another_key(&followed, &row, removal)))
        };
        let deadline = self.relay.config.postgres.timeout;
        let locked = |_| {
            Fault::wait(
                Side::Other,
                format!("cannot look for a row of {table}, which may be locked"),
            )
        };
        let exists = tokio::time::timeout(deadline, exists).await.map_err(locked)??;
        Ok((!exists).then_some(followed))
    }
}

/// A row with the removal's key, and no other values.
fn cells<'r>(shape: &Shape, removal: &'r Removal) -> Vec<Cell<'r>> {
    let cell = |name: &String| Cell::from(removal.key.get(name).map(String::as_str));
    shape.columns.iter().map(|column| cell(&column.name)).collect()
}

/// Whether the row that was found has a different record key from the removal. In PostgreSQL `Ann`
/// may equal `ann` and 1.0 equals 1.00, but in the topic they are different keys.
fn has_another_key(followed: &Followed<'_>, row: &SimpleQueryRow, removal: &Removal) -> bool {
    let shape = followed.shape();
    let Some((key, _)) = Likeness::of(followed.tables, shape) else { return false };
    let found: Vec<Cell<'_>> = (0..row.len()).map(|at| row.get(at).into()).collect();
    key.json(&found).zip(key.json(&cells(shape, removal))).is_some_and(|(own, asked)| own != asked)
}
