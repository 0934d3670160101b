//! Determines which of the stream's transactions are visible to a query.

use std::time::{Duration, Instant};

use super::{Database, Params};
use crate::model::{Fault, Lsn};

/// How long the stream pauses for its latest commits to become visible.
const VISIBILITY_TIMEOUT: Duration = Duration::from_millis(500);

/// A transaction snapshot, in the 32-bit transaction IDs that the stream uses.
#[derive(Clone, Debug)]
pub struct XidSnapshot {
    pub next_xid: u32,
    running: Vec<u32>,
    /// Every visible transaction committed before this LSN.
    pub lsn: Lsn,
}

impl XidSnapshot {
    /// Uses the snapshot of the open transaction on `database`, or else a new one.
    pub async fn take(database: &Database) -> Result<XidSnapshot, Fault> {
        let statement = "
            SELECT pg_snapshot_xmax(s)::text::int8, ARRAY(SELECT pg_snapshot_xip(s)::text::int8),
                   (pg_current_wal_insert_lsn() - '0/0')::int8
            FROM pg_current_snapshot() s";
        let row = database.query_one("take a snapshot", statement, &[]).await?;
        Ok(XidSnapshot {
            next_xid: row.get::<_, i64>(0) as u32,
            running: row.get::<_, Vec<i64>>(1).into_iter().map(|xid| xid as u32).collect(),
            lsn: Lsn(row.get::<_, i64>(2).cast_unsigned()),
        })
    }

    /// Takes a snapshot in which `xids` have ended. On timeout, returns the last one taken.
    pub async fn after(database: &Database, xids: &[u32]) -> Result<XidSnapshot, Fault> {
        let deadline = Instant::now() + VISIBILITY_TIMEOUT;
        loop {
            let xid_snapshot = XidSnapshot::take(database).await?;
            if xids.iter().all(|xid| xid_snapshot.sees(*xid)) || Instant::now() >= deadline {
                return Ok(xid_snapshot);
            }
            tokio::time::sleep(VISIBILITY_TIMEOUT / 100).await;
        }
    }

    /// Whether the transaction had ended at the snapshot. A transaction can reach the stream before
    /// that, while it waits for a synchronous standby.
    pub fn sees(&self, xid: u32) -> bool {
        xid.wrapping_sub(self.next_xid).cast_signed() < 0 && !self.running.contains(&xid)
    }

    /// Gets the WAL flushed up to this snapshot's LSN, so that the stream can reach it. On a quiet
    /// server that takes a commit. Call this outside a transaction.
    pub async fn flush_wal(&self, database: &Database) -> Result<(), Fault> {
        let statement = format!(
            "SELECT pg_current_xact_id() WHERE pg_current_wal_flush_lsn() < '{}'",
            self.lsn
        );
        database.run("flush the WAL", &statement).await
    }
}

/// Returns the open transactions that have written to `table` or its partitions, or with `None` to
/// any table in this database.
pub async fn writers(database: &Database, table: Option<u32>) -> Result<Vec<u32>, Fault> {
    let statement = "
        WITH RECURSIVE locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted),
        family (oid) AS (
            SELECT $1::oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = oid)
        SELECT transactionid::text::int8 FROM locks
        WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock' AND virtualtransaction IN (
            SELECT virtualtransaction FROM locks
            WHERE mode IN ('RowExclusiveLock', 'AccessExclusiveLock')
              AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
              AND ($1 IS NULL OR relation IN (SELECT oid FROM family)))";
    let rows = database.query("look for open transactions", statement, &[&table]).await?;
    Ok(rows.iter().map(|row| row.get::<_, i64>(0) as u32).collect())
}

/// Whether the transaction is still open, and has created or altered the table.
pub async fn is_altering(database: &Database, xid: u32, table: u32) -> Result<bool, Fault> {
    let statement = "
        WITH locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted)
        SELECT EXISTS (
            SELECT FROM locks own JOIN locks other USING (virtualtransaction)
            WHERE own.transactionid::text::int8 = $1 AND own.mode = 'ExclusiveLock' AND other.relation = $2
              AND other.mode NOT IN ('AccessShareLock', 'RowShareLock', 'RowExclusiveLock'))";
    let params: &Params<'_> = &[&i64::from(xid), &table];
    Ok(database.query_one("look for open transactions", statement, params).await?.get(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn transaction_numbers_are_compared_across_their_wraparound() {
        let xid_snapshot = XidSnapshot { next_xid: 5, running: vec![u32::MAX - 1], lsn: Lsn(0) };
        let seen =
            [u32::MAX - 2, u32::MAX - 1, u32::MAX, 4, 5, 6].map(|xid| xid_snapshot.sees(xid));
        assert_eq!(seen, [true, false, true, true, false, false]);
    }
}
