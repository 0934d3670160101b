//! Relates table rows, which have no LSN, to WAL positions by their transaction IDs.

use std::time::Duration;

use super::Database;
use crate::model::{Cutoff, Fault, Lsn};

/// Beyond this many transactions, a row's 32-bit `xmin` no longer tells which came first.
pub const COMPARABLE_XIDS: u64 = 2_000_000_000;

/// A transaction snapshot's xmin and xmax, and the WAL insert position read after it.
#[derive(Clone, Copy, Debug)]
pub struct Horizon {
    /// Every transaction before this one has ended.
    pub oldest_running_xid: u64,
    /// No transaction from this one on is in the snapshot.
    pub next_xid: u64,
    /// Every transaction in the snapshot has committed before this.
    pub lsn: Lsn,
    /// How long a transaction that committed asynchronously can take to reach the disk.
    pub flush_delay: Duration,
    pub time_ms: i64,
}

impl Horizon {
    /// Uses the snapshot of the open transaction on `database`, or else a new one.
    pub async fn take(database: &Database) -> Result<Horizon, Fault> {
        let statement = "
            SELECT pg_snapshot_xmin(s)::text::int8, pg_snapshot_xmax(s)::text::int8,
                   (pg_current_wal_insert_lsn() - '0/0')::int8,
                   (SELECT 3 * setting::int8 FROM pg_settings WHERE name = 'wal_writer_delay'),
                   (extract(epoch FROM clock_timestamp()) * 1000)::int8
            FROM pg_current_snapshot() s";
        let row = database.query_one("take a snapshot", statement, &[]).await?;
        let number = |column| row.get::<_, i64>(column).cast_unsigned();
        Ok(Horizon {
            oldest_running_xid: number(0),
            next_xid: number(1),
            lsn: Lsn(number(2)),
            flush_delay: Duration::from_millis(number(3)),
            time_ms: row.get(4),
        })
    }

    pub fn cutoff(self) -> Cutoff {
        Cutoff { xid: Some(self.next_xid), time_ms: self.time_ms }
    }
}

/// Returns an SQL condition: the row of `alias` was written by a transaction older than `xid`.
/// `xid` must be within [`COMPARABLE_XIDS`] of the current one. The condition is never true for a
/// newer row. It is also false for the few rows so old that their `xmin` has wrapped around.
pub fn written_before(alias: &str, xid: u32) -> String {
    // A row that was updated since this statement began has a negative age.
    format!("age({alias}.xmin) NOT BETWEEN -1000000 AND age('{xid}'::xid)")
}
